"""Picks from every array of a pytree at once."""

from typing import Any

import jax
import numpy as np


def row_of(tree: Any, row: int | slice | np.ndarray) -> Any:
    return jax.tree.map(lambda leaf: leaf[row], tree)
