"""Wall time by purpose. It stays out of the run's state, which must not depend on it."""

import contextlib
import time
from collections.abc import Iterator, Mapping

_PURPOSES = ("compile", "train", "eval")


class Stopwatch:
    """A stopwatch totals the seconds that a run has spent compiling, training and evaluating."""

    def __init__(self, earlier: Mapping[str, float], started: float) -> None:
        """Continues from the `earlier` seconds of a resumed run. `started` is a `time.monotonic`."""
        self._seconds = {purpose: earlier.get(purpose, 0.0) for purpose in _PURPOSES}
        self._started = started - earlier.get("total", 0.0)

    @contextlib.contextmanager
    def timing(self, purpose: str) -> Iterator[None]:
        started = time.monotonic()
        try:
            yield
        finally:
            self._seconds[purpose] += time.monotonic() - started

    def read(self) -> dict[str, float]:
        """Returns the seconds so far for each purpose, and their `total` with everything else."""
        seconds = self._seconds | {"total": time.monotonic() - self._started}
        return {purpose: round(value, 4) for purpose, value in seconds.items()}
