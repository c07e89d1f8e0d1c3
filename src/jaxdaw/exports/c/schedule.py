"""Turns a program into statements. What is read once is computed where it is read, and buffers are used again."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from jaxdaw.exports.c.operations import Operation
from jaxdaw.exports.c.program import Block, Called, Cells, Computed, Copied, Given, LookedUp, Program, Reduced

# A longer expression is hard to read, and C99 promises only 63 levels of brackets.
_MOST_FUSED = 24


class Read(NamedTuple):
    block: Block
    places: Cells
    steps: Cells | None = None
    """In a reduction, the offsets of a row's entries from its place."""


class Apply(NamedTuple):
    operation: Operation
    operands: list["Expression"]


class LookUp(NamedTuple):
    table: Block
    offset: int
    place: "Expression"


class Reduce(NamedTuple):
    kind: str
    operands: list[Read]


class Call(NamedTuple):
    template: str
    operands: list[Read]
    """The first entry of each argument."""


Expression = Read | Apply | LookUp | Reduce


class Statement(NamedTuple):
    """It sets the target at each of the places to the value's entry for that place."""

    target: Block
    places: Cells
    value: Expression | Call


def schedule(program: Program, results: Mapping[Given, Cells], memory: Mapping[Given, Cells]) -> list[Statement]:
    """Returns the statements that set the results, and then each field of the memory that they will ever depend on."""
    kept: set[Block] = set()
    while True:
        statements = _statements(program, {**results, **{field: memory[field] for field in memory if field in kept}})
        read = {block for statement in statements for block in blocks_read(statement.value) if block in memory}
        if read <= kept:
            return statements
        kept |= read


def _statements(program: Program, results: Mapping[Given, Cells]) -> list[Statement]:
    needed, fused = _needed_and_fused(program, list(results.values()))

    def read(cells: Cells, steps: Cells | None = None) -> Read:
        block = program.block_of(cells)
        return Read(block, cells - block.start, steps)

    def expression(cells: Cells) -> Expression:
        source = read(cells)
        return definition(source.block, source.places) if source.block in fused else source

    def definition(block: Block, places: Cells) -> Expression:
        if isinstance(block, Computed):
            return Apply(block.operation, [expression(x[places]) for x in block.operands])
        if isinstance(block, LookedUp):
            table = program.block_of(block.table)
            return LookUp(table, int(block.table[0]) - table.start, expression(block.index[places]))
        assert isinstance(block, Reduced)
        return Reduce(block.kind, [read(rows.firsts[places], rows.steps) for rows in block.operands])

    def copies(target: Block, cells: Cells) -> list[Statement]:
        return [Statement(target, places, expression(cells[places])) for places in program.pieces(cells)]

    statements = []
    for block in needed:
        if isinstance(block, Copied):
            statements += copies(block, block.source)
        elif isinstance(block, Called):
            firsts = [read(cells[:1]) for cells in block.arguments]
            statements.append(Statement(block, np.arange(block.size), Call(block.template, firsts)))
        elif isinstance(block, Computed | LookedUp | Reduced) and block not in fused:
            places = np.arange(block.size)
            statements.append(Statement(block, places, definition(block, places)))

    stores = []
    overwritten = set()
    for target, cells in results.items():
        for store in copies(target, cells):
            if _reads_overwritten(store, overwritten):
                spare = Block(store.places.size, target.dtype)
                statements.append(Statement(spare, np.arange(spare.size), store.value))
                store = store._replace(value=Read(spare, np.arange(spare.size)))
            stores.append(store)
        overwritten.add(target)
    return statements + stores


def parts_of(value: Expression | Call) -> Iterator[Expression | Call]:
    """Yields an expression and all that it is made of."""
    yield value
    if isinstance(value, LookUp):
        yield from parts_of(value.place)
    elif not isinstance(value, Read):
        for operand in value.operands:
            yield from parts_of(operand)


def blocks_read(value: Expression | Call) -> Iterator[Block]:
    for part in parts_of(value):
        if isinstance(part, Read):
            yield part.block
        elif isinstance(part, LookUp):
            yield part.table


def buffer_offsets(statements: list[Statement]) -> dict[Block, int]:
    """Places each computed array in the buffer of its type, at the first gap that is free for as long as it is used."""
    last_read = {block: time for time, each in enumerate(statements) for block in blocks_read(each.value)}
    offsets: dict[Block, int] = {}
    for time, (target, _, _) in enumerate(statements):
        if isinstance(target, Given | Called) or target.size == 1 or target in offsets:
            continue
        in_use = [block for block in offsets if block.dtype == target.dtype and last_read[block] >= time]
        offset = 0
        for block in sorted(in_use, key=offsets.__getitem__):
            if offset + target.size > offsets[block]:
                offset = offsets[block] + block.size
        offsets[target] = offset
    return offsets


def _needed_and_fused(program: Program, results: list[Cells]) -> tuple[list[Block], set[Block]]:
    """Returns the blocks that the results depend on, in order, and those of them that need no place in memory."""
    reads: dict[Block, list[Cells]] = {}

    def note(cells: Cells) -> None:
        for places in program.pieces(cells):
            reads.setdefault(program.block_of(cells[places]), []).append(cells[places])

    for cells in results:
        note(cells)
    stored = set()
    for block in reversed(program.blocks):
        if block not in reads:
            continue
        for cells in _elementwise_operands(block):
            note(cells)
        for table in _tables(program, block):
            reads.setdefault(table, [])
            stored.add(table)

    needed = [block for block in program.blocks if block in reads]
    lengths: Counter[Block] = Counter()
    for block in needed:
        if block in stored or not isinstance(block, Computed | LookedUp | Reduced):
            continue
        length = 1 + sum(lengths[program.block_of(cells)] for cells in _elementwise_operands(block))
        cells = np.concatenate(reads[block])
        if length <= _MOST_FUSED and np.unique(cells).size == cells.size:
            lengths[block] = length
    return needed, set(lengths)


def _elementwise_operands(block: Block) -> list[Cells]:
    if isinstance(block, Computed):
        return block.operands
    if isinstance(block, LookedUp):
        return [block.index]
    return [block.source] if isinstance(block, Copied) else []


def _tables(program: Program, block: Block) -> list[Block]:
    """The blocks that this one needs to find in memory."""
    if isinstance(block, Reduced):
        return [program.block_of(rows.firsts) for rows in block.operands]
    if isinstance(block, Called):
        return [program.block_of(cells) for cells in block.arguments]
    return [program.block_of(block.table)] if isinstance(block, LookedUp) else []


def _reads_overwritten(store: Statement, overwritten: set[Block]) -> bool:
    """Says whether a store needs an old value of the state that is gone by then. An entry may read its own."""
    for part in parts_of(store.value):
        if isinstance(part, LookUp) and part.table is store.target:
            return True
        if not isinstance(part, Read) or part.block is not store.target:
            continue
        if part.steps is not None or not np.array_equal(part.places, store.places):
            return True
    return not overwritten.isdisjoint(blocks_read(store.value))
