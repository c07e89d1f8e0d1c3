"""A step as blocks of numbers, each of which is computed from earlier ones.

Every number has a cell, which is its place among all the numbers of the program. An array is a NumPy array of cells,
so reshaping, slicing and joining it are done here in NumPy, and cost the C nothing.
"""

import bisect
import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

import numpy as np
from jaxtyping import Int

from jaxdaw.exports.c.operations import INT, Operation, conversion, elementwise, type_name
from jaxdaw.exports.c.shortcuts import folded, unchanged_operand

Cells = Int[np.ndarray, "..."]

# An array in more pieces is copied together, since each piece would need its own loop in every later operation.
_MOST_PIECES = 3


class Array(NamedTuple):
    cells: Cells
    dtype: np.dtype


@dataclass(eq=False)
class Block:
    size: int
    dtype: np.dtype
    start: int = field(default=0, init=False)
    """Its first cell."""


@dataclass(eq=False)
class Given(Block):
    """An argument of the C function, or a field of its state."""

    name: str
    is_array: bool = True


@dataclass(eq=False)
class Constant(Block):
    values: np.ndarray


@dataclass(eq=False)
class Computed(Block):
    """An elementwise operation. Each operand lies in one block."""

    kind: str
    operation: Operation
    operands: list[Cells]


@dataclass(eq=False)
class LookedUp(Block):
    """The entries of a table at places that are computed. The table is a run of cells."""

    table: Cells
    index: Cells


class Rows(NamedTuple):
    """The operand of a reduction. Its row `i` has the cells `firsts[i] + steps`, which lie in one block."""

    firsts: Cells
    steps: Cells


@dataclass(eq=False)
class Reduced(Block):
    """One number for each row. With two operands, the rows hold their products."""

    kind: str
    """`Add`, `Max`, `Min`, `ArgMax` or `ArgMin`."""
    operands: list[Rows]


@dataclass(eq=False)
class Copied(Block):
    source: Cells


@dataclass(eq=False)
class Called(Block):
    """The array that a C function fills. Each argument is a run of cells."""

    template: str
    arguments: list[Cells]


B = TypeVar("B", bound=Block)


class Program:
    """The blocks of a step. If it is `unrolled`, each number is a block, so that a term of weight 0 drops out."""

    def __init__(self, *, unrolled: bool) -> None:
        self.unrolled = unrolled
        self.blocks: list[Block] = []
        self._starts: list[int] = []
        self._known: dict[tuple, Cells] = {}

    def add(self, block: B) -> B:
        type_name(block.dtype)
        if self.blocks:
            block.start = self.blocks[-1].start + self.blocks[-1].size
        self.blocks.append(block)
        self._starts.append(block.start)
        return block

    def block_of(self, cells: Cells) -> Block:
        """The block of the first cell."""
        return self.blocks[bisect.bisect_right(self._starts, cells.flat[0]) - 1]

    def pieces(self, *operands: Cells) -> list[Cells]:
        """Divides the places of flat arrays into groups, within which each array lies in one block."""
        if not operands[0].size:
            return []
        if all(map(self._is_in_one_block, operands)):
            return [np.arange(operands[0].size)]
        owners = np.searchsorted(self._starts, np.stack(operands), side="right")
        _, firsts, groups = np.unique(owners, axis=1, return_index=True, return_inverse=True)
        return [np.flatnonzero(groups.ravel() == group) for group in np.argsort(firsts)]

    def constant(self, values: np.ndarray) -> Array:
        """Keeps one copy of what is repeated along an axis."""
        kept = values
        for axis in range(values.ndim if values.size else 0):
            first = kept.take([0], axis)
            if (kept == first).all():
                kept = first
        cells = self._once(Constant(kept.size, kept.dtype, kept.ravel()), kept.tobytes())
        return Array(np.broadcast_to(cells.reshape(kept.shape), values.shape), values.dtype)

    def uniform_value(self, cells: Cells) -> np.generic | None:
        """The value of cells in one block, if they all hold the same constant."""
        block = self.block_of(cells)
        if not isinstance(block, Constant):
            return None
        values = block.values[cells.ravel() - block.start]
        return values[0] if (values[1:] == values[0]).all() else None

    def apply(self, kind: str, *operands: Array) -> Array:
        return self._map(kind, elementwise(kind, [x.dtype for x in operands]), operands)

    def cast(self, x: Array, dtype: np.dtype) -> Array:
        return x if x.dtype == dtype else self._map("Cast", conversion(x.dtype, dtype), [x])

    def reduce(self, kind: str, *operands: Array) -> Array:
        """Reduces the last axis of one operand, or of the product of two."""
        *shape, length = np.broadcast_shapes(*(x.cells.shape for x in operands))
        gives_index = kind.startswith("Arg")
        dtype = INT if gives_index else operands[0].dtype
        if not all(x.cells.size for x in operands) or (gives_index and length == 1):
            return self.constant(np.zeros(shape, dtype))
        if length == 1 or (self.unrolled and not gives_index):
            terms = functools.reduce(functools.partial(self.apply, "Mul"), operands)
            columns = [Array(terms.cells[..., place], dtype) for place in range(length)]
            return functools.reduce(functools.partial(self.apply, kind), columns)
        rows = [self._rows(x, shape) for x in operands]
        block = self.add(Reduced(rows[0].firsts.size, dtype, kind, rows))
        return Array(cells_of(block).reshape(shape), dtype)

    def look_up(self, table: Array, index: Array) -> Array:
        """Reads a flattened table at indices that are known to lie within it."""
        entries = table.cells.ravel()
        if (entries == entries[0]).all():
            return Array(np.full(index.cells.shape, entries[0]), table.dtype)
        entries = self._run(table)
        places = index.cells.ravel()
        cells = np.empty_like(places)
        for group in self._groups([places]):
            cells[group] = cells_of(self.add(LookedUp(group.size, table.dtype, entries, places[group])))
        return Array(cells.reshape(index.cells.shape), table.dtype)

    def call(self, arguments: Sequence[Array], *, template: str, size: int, dtype: np.dtype) -> Array:
        block = self.add(Called(size, dtype, template, [self._run(x) for x in arguments]))
        return Array(cells_of(block)[None], dtype)

    def packed(self, x: Array) -> Array:
        """The same numbers, in one block."""
        return x if self._is_in_one_block(x.cells) else self._copy(x)

    def _map(self, kind: str, operation: Operation, operands: Sequence[Array]) -> Array:
        if not self.unrolled:
            operands = [self._copy(x) if len(self.pieces(x.cells.ravel())) > _MOST_PIECES else x for x in operands]
        shaped = np.broadcast_arrays(*(x.cells for x in operands))
        flat = [each.ravel() for each in shaped]
        cells = np.empty_like(flat[0])
        for group in self._groups(flat):
            cells[group] = self._computed(kind, operation, [each[group] for each in flat])
        return Array(cells.reshape(shaped[0].shape), operation.dtype)

    def _groups(self, operands: list[Cells]) -> list[Cells]:
        return list(np.arange(operands[0].size)[:, None]) if self.unrolled else self.pieces(*operands)

    def _computed(self, kind: str, operation: Operation, operands: list[Cells]) -> Cells:
        values = [self.uniform_value(x) for x in operands]
        if (same := unchanged_operand(kind, operands, values)) is not None:
            return operands[same]
        if (value := folded(kind, values, operation.dtype)) is not None:
            return self.constant(np.broadcast_to(value, operands[0].shape)).cells
        source = self.block_of(operands[0])
        if kind == "Not" and isinstance(source, Computed) and source.kind == "Equal":
            compared = [Array(x[operands[0] - source.start], self.block_of(x).dtype) for x in source.operands]
            return self.apply("NotEqual", *compared).cells
        if kind == "Mul" and values[1] is not None:
            # A gain is written before what it multiplies.
            operands = operands[::-1]
        varying = [x for x in operands if (x != x[0]).any()]
        places = order = np.arange(operands[0].size)
        if len(varying) == 1:
            # The patches of an image hold each pixel several times, and it is computed only once.
            _, places, order = np.unique(varying[0], return_index=True, return_inverse=True)
        operands = [x[places] for x in operands]
        block = Computed(places.size, operation.dtype, kind, operation, operands)
        return self._once(block, operation, *(x.tobytes() for x in operands))[order]

    def _rows(self, x: Array, shape: list[int]) -> Rows:
        steps = x.cells - x.cells[..., :1]
        steps = steps.reshape(-1, steps.shape[-1])
        if not self._is_in_one_block(x.cells) or (steps != steps[0]).any():
            return self._rows(self._copy(x), shape)
        return Rows(np.broadcast_to(x.cells[..., 0], shape).ravel(), steps[0])

    def _run(self, x: Array) -> Cells:
        """The same numbers, one after another in one block."""
        cells = x.cells.ravel()
        is_run = self._is_in_one_block(cells) and (np.diff(cells) == 1).all()
        return cells if is_run else self._copy(x).cells.ravel()

    def _copy(self, x: Array) -> Array:
        cells = self._once(Copied(x.cells.size, x.dtype, x.cells.ravel()), x.cells.tobytes())
        return Array(cells.reshape(x.cells.shape), x.dtype)

    def _once(self, block: Block, *content: object) -> Cells:
        """Adds a block unless an equal one is there, and returns its cells."""
        key = (type(block), block.dtype, *content)
        if key not in self._known:
            self._known[key] = cells_of(self.add(block))
        return self._known[key]

    def _is_in_one_block(self, cells: Cells) -> bool:
        block = self.block_of(cells)
        return bool(block.start <= cells.min() and cells.max() < block.start + block.size)


def cells_of(block: Block) -> Cells:
    return np.arange(block.start, block.start + block.size)
