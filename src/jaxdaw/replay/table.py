"""Rows of pytrees, stored so that a read or a write takes few operations."""

import math
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from jaxdaw.core.packing import Arrays, Packed, Packing, named_leaves, reordered
from jaxdaw.core.steps import repeated

# Larger arrays keep their own type, so that an image's bytes do not become words.
_MAX_PACKED = 64


class Table(eqx.Module):
    """A fixed number of rows, each of which holds one pytree. Its small arrays lie side by side in one matrix."""

    arrays: Packed
    packing: Packing = eqx.field(static=True)

    @staticmethod
    def of(items: Any) -> "Table":
        """Returns a table with a row for each entry along the first axis of `items`."""
        packing = Packing.of(items, _MAX_PACKED)
        return Table(packing.pack(items), packing)

    @staticmethod
    def empty(example: Any, rows: int) -> "Table":
        """Returns a table of zeros, for items like `example`."""
        return Table.of(repeated(example, 1)).blank(rows)

    def field_names(self) -> list[str]:
        return list(named_leaves(self.packing.structure.unflatten(self.packing.small)))

    def repacked(self, arrays: Arrays, stored: Sequence[str]) -> Arrays:
        """Brings a checkpoint's arrays, whose fields are in the `stored` order, into this table's order."""
        fields = list(zip(self.field_names(), self.packing.shapes, self.packing.small, strict=True))
        widths = {name: math.prod(shape) for name, shape, small in fields if small}
        stored_large = [name for name in stored if name not in widths]
        large = {name: arrays[f"arrays.{index}"] for index, name in enumerate(stored_large, start=1)}
        ordered = [reordered(arrays["arrays.0"], widths, stored)]
        ordered += [large[name] for name, _, small in fields if not small]
        return {f"arrays.{index}": array for index, array in enumerate(ordered)}

    def blank(self, rows: int) -> "Table":
        """Returns a table of zeros with the same fields and this many rows."""
        return Table([jnp.zeros((rows, *array.shape[1:]), array.dtype) for array in self.arrays], self.packing)

    @property
    def rows(self) -> int:
        return len(self.arrays[0])

    def write(self, rows: Int[Array, " batch"], items: Any, *, unique: bool = True) -> "Table":
        """Writes an item to each of `rows`. Unless they are `unique`, a row may be given more than once."""
        packed = self.packing.pack(items)
        if len(rows) == 1:
            # XLA turns a write of one row into an operation that it may repeat for each reader, on copies of the table.
            rows = jnp.repeat(rows, 2)
            packed = [jnp.repeat(new, 2, axis=0) for new in packed]
            unique = False
        pairs = zip(self.arrays, packed, strict=True)
        arrays = [old.at[rows].set(new, unique_indices=unique, mode="promise_in_bounds") for old, new in pairs]
        return Table(arrays, self.packing)

    def write_block(self, block: Int[Array, ""], items: Any) -> "Table":
        """Writes the `block`th run of as many rows as `items` has."""
        pairs = zip(self.arrays, self.packing.pack(items), strict=True)
        arrays = [jax.lax.dynamic_update_slice_in_dim(old, new, block * len(new), 0) for old, new in pairs]
        return Table(arrays, self.packing)

    def read_block(self, block: Int[Array, ""], rows: int) -> Any:
        """Reads the `block`th run of this many rows."""
        return self.packing.unpack([jax.lax.dynamic_slice_in_dim(array, block * rows, rows) for array in self.arrays])

    def read(self, rows: Int[Array, "*batch"] | None = None) -> Any:
        """Reads the items in `rows`, or all of them."""
        if rows is None:
            return self.packing.unpack(self.arrays)
        return self.packing.unpack([array.at[rows].get(mode="promise_in_bounds") for array in self.arrays])
