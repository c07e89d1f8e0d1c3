"""Sends the same things to each tracker. One that fails is dropped with a warning, and training goes on."""

import contextlib
import warnings
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxdaw.core.outputs import Outputs
from jaxdaw.errors import RunWarning, import_extra
from jaxdaw.runs.logs.trackers.protocol import Tracker
from jaxdaw.runs.logs.trackers.tensorboard import TensorBoard
from jaxdaw.runs.logs.trackers.wandb import Wandb
from jaxdaw.settings.config import Config

# Each has a setting, an extra and a folder in the run under this name.
_KINDS: dict[str, tuple[str, Callable[[Path, Config, int], Tracker]]] = {
    "tensorboard": ("tensorboardX", TensorBoard),
    "wandb": ("wandb", Wandb),
}
_STATISTICS = {"mean": np.mean, "min": np.min, "max": np.max, "std": np.std, "median": np.median}


def require_trackers(config: Config) -> None:
    """Raises if the config asks for a tracker whose package is not installed."""
    for name, (module, _) in _KINDS.items():
        if getattr(config, name):
            import_extra(module, name, f"--{name}")


class Tracking:
    """All the trackers that a run's config asks for. It is false when there are none."""

    def __init__(self, run: Path, config: Config, step: int) -> None:
        self.trackers: dict[str, Tracker] = {}
        self.seeds = config.seed_values
        for name, (_, make) in _KINDS.items():
            if getattr(config, name):
                with self._guarding(name):
                    self.trackers[name] = make(run / name, config, step)

    def __bool__(self) -> bool:
        return bool(self.trackers)

    def scalars(self, seed: int, step: int, prefix: str, values: Mapping[str, Any]) -> None:
        if not self.trackers:
            return
        known = {prefix + name: value for name, value in values.items() if value is not None}
        self._each(lambda tracker: tracker.scalars(seed, step, known))

    def samples(self, seed: int, step: int, samples: Mapping[str, np.ndarray]) -> None:
        """Sends the statistics and a histogram of each array's finite values."""
        if not self.trackers:
            return
        for name, values in samples.items():
            finite = values[np.isfinite(values)]
            if len(finite) > 0:
                self._distribution(seed, step, name, finite)

    def outputs(self, seed: int, step: int, outputs: Outputs) -> None:
        media: Outputs = {name: value for name, value in outputs.items() if isinstance(value, np.ndarray | str)}
        numbers = {name: value for name, value in outputs.items() if name not in media}
        self.scalars(seed, step, "", numbers)
        self._each(lambda tracker: tracker.media(seed, step, media))

    def table(self, seed: int, step: int, name: str, rows: Sequence[Mapping[str, Any]]) -> None:
        self._each(lambda tracker: tracker.table(seed, step, name, rows))

    def flush(self) -> None:
        self._each(lambda tracker: tracker.flush())

    def close(self, failed: Container[int] = ()) -> None:
        self._each(lambda tracker: tracker.close(failed))

    def _distribution(self, seed: int, step: int, name: str, values: np.ndarray) -> None:
        statistics = {kind: float(statistic(values)) for kind, statistic in _STATISTICS.items()}
        self.scalars(seed, step, f"{name}/", statistics)
        self._each(lambda tracker: tracker.histogram(seed, step, f"{name}_dist", values))

    def _each(self, action: Callable[[Tracker], None]) -> None:
        for name, tracker in list(self.trackers.items()):
            with self._guarding(name):
                action(tracker)

    @contextlib.contextmanager
    def _guarding(self, name: str) -> Iterator[None]:
        """Drops the tracker `name` with a warning if the block raises."""
        try:
            yield
        except Exception as error:
            if tracker := self.trackers.pop(name, None):
                with contextlib.suppress(Exception):
                    tracker.close(failed=self.seeds)
            message = f"{name} failed ({type(error).__name__}: {error}). The run goes on, and its own logs are whole."
            warnings.warn(message, RunWarning, stacklevel=3)
