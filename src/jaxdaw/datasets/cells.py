"""Reads a table's cells as numbers. What could be misread is refused, with its row and column."""

import contextlib
import re
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxdaw.core.resolution import LARGE
from jaxdaw.datasets.table_file import TableFile, arrow
from jaxdaw.errors import InputError

NUMBER = re.compile(r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$")
LEAST_UNIX_TIME = 1e8
"""A step or a time that is larger is a date."""

_COULD_BE_THOUSANDS = r"^[-+]?[1-9]\d{0,2},\d{3}$"
_WORDS = {"true": "1", "yes": "1", "false": "0", "no": "0"}


class Labels(NamedTuple):
    """A column of text."""

    codes: Int[np.ndarray, " rows"]
    """Each row's place among the texts."""
    texts: list[str]
    """The distinct texts, in the order in which they first appear."""


class Cells(NamedTuple):
    """The contents of a table, in the file's order of rows."""

    rows: int
    labels: dict[int, Labels]
    numbers: dict[int, Float[np.ndarray, " rows"]]
    """The values of each column that holds numbers, by its place in the file."""


class _Cell(NamedTuple):
    row: int
    column: int
    text: str


def read_cells(
    file: TableFile, labels: Sequence[int], numbers: Sequence[int], *, step: int | None, exact: Collection[int]
) -> Cells:
    """Reads the columns `numbers`, and the columns `labels`, which together name an episode.

    The column `step`, which may be a time, keeps all the digits of float64. So does one in `exact` whose values are so
    large that float32 may not tell them apart.
    """
    reader = _BatchReader(file)
    columns = list(dict.fromkeys((*labels, *numbers)))
    label_batches = {column: [] for column in labels}
    number_batches = {column: [] for column in numbers}
    for batch in file.batches(columns):
        cells = dict(zip(columns, batch, strict=True))
        for column in columns:
            reader.refuse_any(cells[column].is_null(), column, cells[column], "the cell is empty")
        for column, batches in label_batches.items():
            batches.append(reader.codes(cells[column], column))
        for column, batches in number_batches.items():
            values = reader.numbers(_times_as_seconds(cells[column]) if column == step else cells[column], column)
            keeps_digits = column == step or (column in exact and np.abs(values).max(initial=0) >= LARGE)
            batches.append(values.astype(float if keeps_digits else np.float32))
        reader.rows_read += len(batch[0])
    if not reader.rows_read:
        raise InputError(f"{file.path} has a header, but no rows.")
    reader.require_one_decimal_mark()
    # Each column's batches are dropped as it is joined, so that the table is never held twice.
    joined = {column: np.concatenate(number_batches.pop(column)) for column in list(number_batches)}
    coded = {column: Labels(np.concatenate(label_batches[column]), list(reader.texts[column])) for column in labels}
    return Cells(reader.rows_read, coded, joined)


def _times_as_seconds(cells: Any) -> Any:
    """Converts times in ISO 8601 to seconds. Any other cells are returned as they are."""
    types = arrow().types
    if types.is_integer(cells.type) or types.is_floating(cells.type):
        return cells
    for zone in (None, "UTC"):
        timestamp = arrow().timestamp("ns", zone)
        with contextlib.suppress(arrow().ArrowException):
            # One cell goes first. Arrow words an error for every cell that fails, which is slower than reading them.
            cells[:1].cast(timestamp)
            nanoseconds = cells.cast(timestamp).cast("int64").cast("float64", safe=False)
            return arrow("compute").divide(nanoseconds, 1e9)
    return cells


class _BatchReader:
    """Converts one batch of cells after another, and keeps what must agree across the batches."""

    def __init__(self, file: TableFile) -> None:
        self.file = file
        self.compute = arrow("compute")
        self.rows_read = 0
        self.texts: dict[int, dict[str, int]] = {}
        self.first_point: _Cell | None = None
        self.first_comma: _Cell | None = None
        self.first_decimal_comma: _Cell | None = None
        """The first cell whose comma cannot be a mark for thousands."""

    def codes(self, cells: Any, column: int) -> Int[np.ndarray, " rows"]:
        names = cells.cast("string").dictionary_encode()
        known = self.texts.setdefault(column, {})
        numbers = [known.setdefault(name, len(known)) for name in names.dictionary.to_pylist()]
        return np.array(numbers, np.int32)[names.indices.to_numpy()]

    def numbers(self, cells: Any, column: int) -> Float[np.ndarray, " rows"]:
        types = arrow().types
        if types.is_nested(cells.type):
            self.file.refuse(self.rows_read, column, f"it holds a {cells.type}. Give each number a column of its own.")
        if types.is_integer(cells.type) or types.is_floating(cells.type) or types.is_boolean(cells.type):
            values = cells.cast("float64", safe=False).to_numpy()
        else:
            cells = cells.cast("string")
            values = self._parse(cells, column)
        fits = np.abs(values) <= np.finfo(np.float32).max
        self.refuse_any(~fits, column, cells, "{} is not a finite number of float32")
        return values

    def refuse_any(self, wrong: Any, column: int, cells: Any, problem: str) -> None:
        """Refuses the first of the cells that is `wrong`. Its content takes the place of any `{}` in `problem`."""
        places = np.flatnonzero(wrong)
        if len(places):
            content = f"{cells[places[0]].as_py()!r:.60}"
            self.file.refuse(self.rows_read + places[0], column, f"{problem.format(content)}.")

    def require_one_decimal_mark(self) -> None:
        comma = self.first_comma
        point = self.first_point
        if comma is None:
            return
        if point is not None:
            problem = (
                f"{comma.text!r} has a comma, but {point.text!r} under {self.file.names[point.column]!r} has a point. "
                "Use one decimal mark, and none for thousands."
            )
            self.file.refuse(comma.row, comma.column, problem)
        if self.first_decimal_comma is None:
            problem = (
                f"{comma.text!r} could be {comma.text.replace(',', '.')} or {comma.text.replace(',', '')}. "
                "Save the log with decimal points, and no marks for thousands."
            )
            self.file.refuse(comma.row, comma.column, problem)

    def _parse(self, texts: Any, column: int) -> Float[np.ndarray, " rows"]:
        if self.first_point is None:
            self.first_point = self._first_cell(self.compute.match_substring(texts, "."), column, texts)
        try:
            return texts.cast("float64").to_numpy()
        except arrow().ArrowInvalid:
            pass
        self._note_commas(texts, column)
        return self._parse_words_and_commas(texts, column)

    def _note_commas(self, texts: Any, column: int) -> None:
        has_comma = self.compute.match_substring(texts, ",")
        if self.first_comma is None:
            self.first_comma = self._first_cell(has_comma, column, texts)
        if self.first_decimal_comma is None:
            ambiguous = self.compute.match_substring_regex(texts, _COULD_BE_THOUSANDS)
            self.first_decimal_comma = self._first_cell(self.compute.and_not(has_comma, ambiguous), column, texts)

    def _parse_words_and_commas(self, texts: Any, column: int) -> Float[np.ndarray, " rows"]:
        compute = self.compute
        word_indices = compute.index_in(compute.ascii_lower(texts), arrow().array(_WORDS.keys()))
        from_words = arrow().array(_WORDS.values()).take(word_indices)
        plain = compute.coalesce(from_words, compute.replace_substring(texts, ",", "."))
        wrong = compute.invert(compute.match_substring_regex(plain, NUMBER.pattern))
        self.refuse_any(wrong, column, texts, "{} is not a number. If this is no feature, list --columns.features")
        return plain.cast("float64").to_numpy()

    def _first_cell(self, chosen: Any, column: int, texts: Any) -> _Cell | None:
        place = self.compute.index(chosen, True).as_py()
        if place < 0:
            return None
        return _Cell(self.rows_read + place, column, texts[place].as_py())
