"""A few of the rows that a run learned from, by which it knows them again in any other log."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

Column = Float[np.ndarray, " rows"]

_ROWS = 256


class RowSample(NamedTuple):
    state: str
    times: list[float]
    """Seconds since 1970, in UTC."""
    values: list[float]
    """Those of the one state."""
    simulator: str | None = None
    """The fingerprint of the simulator that was fitted to the rows, if the run learned from them through one."""

    @staticmethod
    def of(state: str, times: Column, values: Column, simulator: str | None = None) -> "RowSample":
        rows = np.unique(np.linspace(0, len(times) - 1, _ROWS).astype(int))
        return RowSample(state, times[rows].tolist(), values[rows].tolist(), simulator)

    @property
    def end(self) -> np.datetime64:
        return np.datetime64(int(self.times[-1]), "s")

    def is_among(self, times: Column, columns: Mapping[str, Column]) -> bool:
        """Whether some of these rows are the sampled ones. Another plant's log may have the same times."""
        if self.state not in columns:
            return False
        _, ours, theirs = np.intersect1d(self.times, times, return_indices=True)
        # Another export may round a value differently.
        agrees = np.abs(np.take(self.values, ours) - columns[self.state][theirs]) <= 0.02 * np.std(self.values)
        return bool(2 * agrees.sum() > len(agrees))
