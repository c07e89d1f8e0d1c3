"""What a tracker provides. It is built as `Tracker(folder, config, step)`, where `step` is where the run stands."""

from collections.abc import Container, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from jaxdaw.core.outputs import Outputs


class Tracker(Protocol):
    def scalars(self, seed: int, step: int, values: Mapping[str, float]) -> None: ...

    def histogram(self, seed: int, step: int, name: str, values: np.ndarray) -> None: ...

    def media(self, seed: int, step: int, outputs: Outputs) -> None:
        """Records pictures and text. A name that ends in `.svg` marks a drawing."""
        ...

    def table(self, seed: int, step: int, name: str, rows: Sequence[Mapping[str, Any]]) -> None: ...

    def flush(self) -> None: ...

    def close(self, failed: Container[int]) -> None:
        """Ends the record. `failed` are the seeds that diverged, or whose training an error or a signal ended."""
        ...
