"""Writes statements as lines of C, and keeps count of what they need."""

import textwrap
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from jaxdaw.exports.c.loops import Loops, loops_over
from jaxdaw.exports.c.operations import FLOAT, INT, Binding, Operation, elementwise, type_name, typed_literal
from jaxdaw.exports.c.program import Block, Called, Cells, Constant, Given
from jaxdaw.exports.c.schedule import Apply, Call, Expression, LookUp, Read, Reduce, Statement, buffer_offsets, parts_of

MULTIPLY_ADD = "multiply-add"
OTHER = "other"
_WIDTH = 116


class Code(NamedTuple):
    text: str
    binding: Binding = Binding.ATOM


class Writer:
    """It writes the statements that it was made with, in their order, and any that store only constants."""

    def __init__(self, statements: list[Statement], aliases: Mapping[tuple[Block, int], str]) -> None:
        """`aliases` has names for single entries of what is given, and for blocks of one number."""
        self._offsets = buffer_offsets(statements)
        self._aliases = aliases
        self._names: dict[Block, str] = {}
        self.aliases_used: dict[str, str] = {}
        self.tables: dict[str, np.ndarray] = {}
        self.functions: set[str] = set()
        self.operations: Counter[str] = Counter()
        """How often each kind runs: `MULTIPLY_ADD`, `OTHER`, or the name of a function of math.h."""
        self.variables = 0
        self.loops = 0
        self.terms = 0
        """The operations and the reads of memory that are written out, each counted once."""

    def buffers(self) -> dict[str, Block]:
        """The arrays that hold intermediate results, by their names in the state."""
        sizes: Counter[np.dtype] = Counter()
        for block, offset in self._offsets.items():
            sizes[block.dtype] = max(sizes[block.dtype], offset + block.size)
        return {_buffer_name(dtype): Block(size, dtype) for dtype, size in sizes.items()}

    def lines(self, statements: Iterable[Statement]) -> list[str]:
        return [line for statement in statements for line in self._statement(statement)]

    def _statement(self, statement: Statement) -> list[str]:
        target, places, value = statement
        if isinstance(value, Call):
            return self._call(target, value)
        reads = [part.places for part in parts_of(value) if isinstance(part, Read)]
        loops = self._loops([places, *reads], "i")
        body: list[str] = []
        code = self._expression(value, loops, body)
        if isinstance(target, Given) or target in self._offsets:
            assigned = self._read(Read(target, places), loops).text
        else:
            self._names[target] = self._variable("v", self._aliases.get((target, 0)))
            assigned = f"const {type_name(target.dtype)} {self._names[target]}"
        return loops.around([*body, f"{assigned} = {code.text};"])

    def _call(self, target: Block, call: Call) -> list[str]:
        result = self._names[target] = self._variable("result")
        arguments = ", ".join(map(self._address, call.operands))
        declaration = f"{type_name(target.dtype)} {result}[{target.size}];"
        return [declaration, call.template.format(arguments=arguments, result=result)]

    def _address(self, read: Read) -> str:
        """A feature's own name is a copy of one entry, after which the others do not follow."""
        if isinstance(read.block, Given):
            return f"&{self._entry(read.block, [], int(read.places[0])).text}"
        return f"&{self._read(read, Loops([], [])).text}"

    def _expression(self, value: Expression, loops: Loops, before: list[str]) -> Code:
        """Adds to `before` the lines that must precede the expression."""
        if isinstance(value, Read):
            return self._read(value, loops)
        if isinstance(value, Apply):
            self.operations[value.operation.library_call or OTHER] += loops.turns
            return self._apply(value.operation, *(self._expression(x, loops, before) for x in value.operands))
        if isinstance(value, LookUp):
            index = _bracketed(self._expression(value.place, loops, before), Binding.SUM)
            return self._entry(value.table, [index], value.offset)
        return self._reduce(value, loops, before)

    def _apply(self, operation: Operation, *operands: Code) -> Code:
        self.terms += 1
        if operation.definition:
            self.functions.add(operation.definition)
        texts = [_bracketed(code, need) for code, need in zip(operands, operation.needs, strict=True)]
        return Code(operation.template.format(*texts).replace("+ -", "- "), operation.binding)

    def _reduce(self, value: Reduce, loops: Loops, before: list[str]) -> Code:
        inner = self._loops([x.steps for x in value.operands if x.steps is not None], "k")
        entries = [self._read(x, loops, inner) for x in value.operands]
        entry = entries[0]
        dtype = value.operands[0].block.dtype
        self.operations[MULTIPLY_ADD if len(entries) == 2 else OTHER] += loops.turns * inner.turns
        if value.kind == "Add":
            if len(entries) == 2:
                entry = self._apply(elementwise("Mul", [dtype] * 2), *entries)
            total = self._variable("sum")
            before.append(f"{type_name(dtype)} {total} = {typed_literal(dtype.type(0))};")
            before += inner.around([f"{total} += {entry.text};"])
            return Code(total)

        best = self._variable("best")
        before.append(f"{type_name(dtype)} {best} = {self._read(value.operands[0], loops).text};")
        if value.kind in ("Max", "Min"):
            better = self._apply(elementwise(value.kind, [dtype] * 2), Code(best), entry)
            before += inner.around([f"{best} = {better.text};"])
            return Code(best)

        place = self._variable("place")
        is_better = f"{entry.text} {'>' if value.kind == 'ArgMax' else '<'} {best}"
        if dtype == FLOAT:
            # JAX chooses the first NaN.
            is_better += f" || (isnan({entry.text}) && !isnan({best}))"
        before.append(f"int {place} = 0;")
        update = [f"    {best} = {entry.text};", f"    {place} = {inner.turn()};"]
        before += inner.around([f"if ({is_better}) {{", *update, "}"])
        return Code(place)

    def _read(self, read: Read, loops: Loops, inner: Loops | None = None) -> Code:
        block, places, steps = read
        self.terms += 1
        terms = self._index(places, loops)
        if inner is not None and steps is not None:
            terms += self._index(steps, inner)
        first = int(places[0])
        if terms:
            return self._entry(block, terms, first)
        if isinstance(block, Constant):
            text = typed_literal(block.values[first])
            return Code(text, Binding.UNARY if text.startswith("-") else Binding.ATOM)
        if isinstance(block, Given) and not block.is_array:
            return Code(block.name)
        if not isinstance(block, Given | Called) and block not in self._offsets:
            return Code(self._names[block])
        entry = self._entry(block, [], first)
        if alias := self._aliases.get((block, first)):
            self.aliases_used[alias] = entry.text
            return Code(alias)
        return entry

    def _index(self, places: Cells, loops: Loops) -> list[str]:
        """Returns the terms that add up to each place's distance from the first. Irregular ones are listed."""
        terms = loops.terms(places)
        if terms is None:
            return [f"{self._table('places', (places - places[0]).astype(INT))}[{loops.turn()}]"]
        return terms

    def _entry(self, block: Block, terms: list[str], offset: int) -> Code:
        if isinstance(block, Given):
            name = block.name
        elif isinstance(block, Called):
            name = self._names[block]
        elif isinstance(block, Constant):
            if block not in self._names:
                self._names[block] = self._table("constants", block.values)
            name = self._names[block]
        else:
            name = _buffer_name(block.dtype)
            offset += self._offsets[block]
        if offset or not terms:
            terms = [str(offset), *terms]
        return Code(f"{name}[{' + '.join(terms).replace('+ -', '- ')}]")

    def _loops(self, lists: list[Cells], letter: str) -> Loops:
        loops = loops_over(lists, letter)
        self.loops += len(loops.sizes)
        return loops

    def _table(self, kind: str, values: np.ndarray) -> str:
        name = f"{kind}_{len(self.tables)}"
        self.tables[name] = values
        return name

    def _variable(self, kind: str, name: str | None = None) -> str:
        self.variables += 1
        return name or f"{kind}{self.variables}"


def table_definition(name: str, values: np.ndarray) -> str:
    entries = [typed_literal(value) + "," for value in values]
    per_line = _WIDTH // (1 + max(map(len, entries)))
    rows = "".join(f"    {' '.join(entries[at : at + per_line])}\n" for at in range(0, len(entries), per_line))
    return f"static const {type_name(values.dtype)} {name}[{values.size}] = {{\n{rows}}};\n"


def indented(lines: Iterable[str]) -> str:
    """Joins the lines of a function's body, and breaks those that are long."""
    text = ""
    for line in lines:
        margin = " " * (len(line) - len(line.lstrip()) + 8)
        pieces = textwrap.wrap(
            f"    {line}", _WIDTH, subsequent_indent=margin, break_long_words=False, break_on_hyphens=False
        )
        text += "\n".join(pieces) + "\n"
    return text


def _buffer_name(dtype: np.dtype) -> str:
    return "work" if dtype == FLOAT else f"work_{dtype.name}"


def _bracketed(code: Code, need: Binding) -> str:
    return code.text if code.binding >= need else f"({code.text})"
