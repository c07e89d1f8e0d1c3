"""Rows of pytrees, stored so that a read or a write takes few operations."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from jaxdaw.core.steps import repeated

# Arrays this small cost more to address than to move, so they share one row of 32-bit words.
_MAX_PACKED = 64


class Table(eqx.Module):
    words: Int[Array, "rows words"]
    large: list[Array]
    structure: Any = eqx.field(static=True)
    columns: tuple[jax.ShapeDtypeStruct, ...] = eqx.field(static=True)

    @staticmethod
    def of(items: Any) -> "Table":
        """A table with a row for each entry along the first axis of `items`."""
        leaves, structure = jax.tree.flatten(items)
        columns = tuple(jax.ShapeDtypeStruct(leaf.shape[1:], leaf.dtype) for leaf in leaves)
        flat = [leaf.reshape(len(leaf), -1) for leaf in leaves]
        words = jnp.concatenate([_to_words(x) for x in flat if x.shape[1] <= _MAX_PACKED], axis=1)
        return Table(words, [x for x in flat if x.shape[1] > _MAX_PACKED], structure, columns)

    @staticmethod
    def empty(example: Any, rows: int) -> "Table":
        return jax.tree.map(lambda row: jnp.zeros((rows, row.size), row.dtype), Table.of(repeated(example, 1)))

    def write(self, rows: Int[Array, " batch"], items: Any) -> "Table":
        def put(stored: Array, new: Array) -> Array:
            return stored.at[rows].set(new, unique_indices=True, mode="promise_in_bounds")

        return jax.tree.map(put, self, Table.of(items))

    def read(self, rows: Int[Array, "*batch"] | None = None) -> Any:
        """The items in `rows`, or all of them."""

        def get(stored: Array) -> Array:
            return stored if rows is None else stored.at[rows].get(mode="promise_in_bounds")

        words, large, start, leaves = get(self.words), iter(self.large), 0, []
        for column in self.columns:
            if column.size <= _MAX_PACKED:
                flat = _from_words(words[..., start : start + column.size], column.dtype)
                start += column.size
            else:
                flat = get(next(large))
            leaves.append(flat.reshape((*words.shape[:-1], *column.shape)))
        return jax.tree.unflatten(self.structure, leaves)


def _to_words(array: Array) -> Array:
    return array.view(jnp.int32) if array.dtype == jnp.float32 else array.astype(jnp.int32)


def _from_words(words: Array, dtype: Any) -> Array:
    return words.view(jnp.float32) if dtype == jnp.float32 else words.astype(dtype)
