"""Picks from every array of a pytree at once."""

from typing import Any

import jax


def row_of(tree: Any, row: int | slice) -> Any:
    return jax.tree.map(lambda leaf: leaf[row], tree)
