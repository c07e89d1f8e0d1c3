"""TensorBoard events, one TensorBoard run for each seed."""

import json
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from jaxdaw.core.outputs import Outputs
from jaxdaw.errors import import_extra
from jaxdaw.settings.config import Config
from jaxdaw.settings.fields import walk

_STATISTICS = {"mean": np.mean, "min": np.min, "max": np.max, "std": np.std, "median": np.median}


def require_tensorboard() -> ModuleType:
    return import_extra("tensorboardX", "tensorboard", "TensorBoard output")


class TensorBoard:
    def __init__(self, path: Path, config: Config, step: int) -> None:
        """Events past `step`, left by a killed run, are hidden."""
        library = require_tensorboard()
        self.writers = {
            seed: library.SummaryWriter(str(path / f"seed-{seed}"), purge_step=step + 1) for seed in config.seed_values
        }
        values = {name: value for name, _, value in walk(config)} | {"agent.name": config.agent.name}
        values = {name: v if isinstance(v, int | float | str) else json.dumps(v) for name, v in values.items()}
        for seed, writer in self.writers.items():
            settings = values | {"seed": seed, "run": path.parent.name}
            for summary in library.summary.hparams(settings, {"eval/return_mean": 0, "eval/length_mean": 0}):
                writer.file_writer.add_summary(summary)

    def scalars(self, seed: int, step: int, prefix: str, values: Mapping[str, Any]) -> None:
        for name, value in values.items():
            if value is not None:
                self.writers[seed].add_scalar(prefix + name, value, step)

    def samples(self, seed: int, step: int, samples: Mapping[str, np.ndarray]) -> None:
        for name, values in samples.items():
            if len(values):
                self.scalars(seed, step, f"{name}/", {kind: of(values) for kind, of in _STATISTICS.items()})
                self.writers[seed].add_histogram(f"{name}_dist", values, step, bins=30)

    def outputs(self, seed: int, step: int, outputs: Outputs) -> None:
        for name, value in outputs.items():
            if isinstance(value, np.ndarray):
                self.writers[seed].add_image(name, value, step, dataformats="HWC")
            elif isinstance(value, str):
                # Indented, so that TensorBoard's Markdown shows it as it is.
                self.writers[seed].add_text(name, "    " + value.replace("\n", "\n    "), step)
            elif value is not None:
                self.writers[seed].add_scalar(name, value, step)

    def flush(self) -> None:
        for writer in self.writers.values():
            writer.flush()

    def close(self) -> None:
        for writer in self.writers.values():
            writer.close()
