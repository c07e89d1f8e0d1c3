"""Which rows of plants' logs a run has learned from at second hand, so that no verdict is given on those rows."""

from pathlib import Path

from jaxdaw.datasets.plants.row_sample import RowSample
from jaxdaw.runs.references import with_run_policy
from jaxdaw.runs.storage.checkpoint import Checkpoint, latest_checkpoint
from jaxdaw.runs.storage.names import CHECKPOINTS
from jaxdaw.runs.task import simulated_rows
from jaxdaw.settings.config import Config

InheritedRows = dict[str, list[RowSample]]
"""They go by the setting that brought them, such as `teacher`."""


def inherited_rows(config: Config) -> InheritedRows:
    """Reads them from the runs that a new one is made from, which may later be moved or deleted."""
    sources = {"teacher": config.teacher, "init_from": config.init_from, "fallback": config.fallback}
    return {setting: samples for setting, source in sources.items() if (samples := _rows_of(source))}


def stored_inherited_rows(checkpoint: Checkpoint) -> InheritedRows:
    stored = checkpoint.manifest.get("inherited_rows", {})
    return {setting: [RowSample(*each) for each in samples] for setting, samples in stored.items()}


def stored_own_rows(checkpoint: Checkpoint) -> RowSample | None:
    stored = checkpoint.manifest.get("row_sample")
    return None if stored is None else RowSample(*stored)


def _rows_of(source: str | None) -> list[RowSample]:
    """A function or an ONNX model does not say what it has learned from."""
    if fitted := simulated_rows(source):
        return [fitted]
    run, _ = with_run_policy(source)
    folder = Path(run or "").expanduser() / CHECKPOINTS
    checkpoint = latest_checkpoint(folder, with_states=False) if run and folder.is_dir() else None
    if checkpoint is None:
        return []
    inherited = [sample for samples in stored_inherited_rows(checkpoint).values() for sample in samples]
    samples = [sample for sample in (stored_own_rows(checkpoint), *inherited) if sample is not None]
    return [sample for place, sample in enumerate(samples) if sample not in samples[:place]]
