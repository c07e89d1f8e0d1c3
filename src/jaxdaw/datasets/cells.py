"""A table's cells as numbers. What could be misread is refused, with its row and column."""

import contextlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxdaw.datasets.table_file import TableFile, arrow
from jaxdaw.errors import InputError

_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_COULD_BE_THOUSANDS = r"^[-+]?[1-9]\d{0,2},\d{3}$"
_WORDS = {"true": "1", "yes": "1", "false": "0", "no": "0"}


class Cells(NamedTuple):
    episode: Int[np.ndarray, " rows"]
    """Numbered in the order in which they first appear."""
    numbers: dict[int, Float[np.ndarray, " rows"]]
    """By column."""


def read_cells(file: TableFile, labels: Sequence[int], numbers: Sequence[int], step: int | None) -> Cells:
    """The `labels` together name an episode. Only `step`, which may be a time, keeps all the digits of float64."""
    reader, episodes, pieces, numbering = _Reader(file), [], {column: [] for column in numbers}, {}
    columns = list(dict.fromkeys((*labels, *numbers)))
    for batch in file.batches(columns):
        cells = dict(zip(columns, batch, strict=True))
        for column in columns:
            reader.refuse_any(cells[column].is_null(), column, cells[column], "the cell is empty")
        compute = arrow("compute")
        names = compute.binary_join_element_wise(*(cells[x].cast("string") for x in labels), "\n").dictionary_encode()
        own = [numbering.setdefault(name, len(numbering)) for name in names.dictionary.to_pylist()]
        episodes.append(np.array(own, np.int32)[names.indices.to_numpy()])
        for column, done in pieces.items():
            own = _as_seconds(cells[column]) if column == step else cells[column]
            done.append(reader.numbers(own, column).astype(float if column == step else np.float32))
        reader.row += len(batch[0])
    if not reader.row:
        raise InputError(f"{file.path} has a header, but no rows.")
    reader.require_one_decimal_mark()
    return Cells(np.concatenate(episodes), {column: np.concatenate(pieces.pop(column)) for column in list(pieces)})


def _as_seconds(cells: Any) -> Any:
    """Times in ISO 8601. Anything else stays as it is."""
    types = arrow().types
    for zone in () if types.is_integer(cells.type) or types.is_floating(cells.type) else (None, "UTC"):
        with contextlib.suppress(arrow().ArrowException):
            # Arrow words an error for every cell that fails, which takes longer than reading the whole table.
            cells[:1].cast(time := arrow().timestamp("ns", zone))
            return arrow("compute").divide(cells.cast(time).cast("int64").cast("float64", safe=False), 1e9)
    return cells


class _Reader:
    def __init__(self, file: TableFile) -> None:
        self.file, self.row, self.compute = file, 0, arrow("compute")
        self.examples: dict[str, tuple[int, int, str]] = {}
        """The first cell with a point, with a comma, and with a comma that can only be a decimal mark."""

    def numbers(self, cells: Any, column: int) -> Float[np.ndarray, " rows"]:
        types, given = arrow().types, cells
        if types.is_nested(cells.type):
            self.file.refuse(self.row, column, f"it holds a {cells.type}. Give each number a column of its own.")
        if types.is_integer(cells.type) or types.is_floating(cells.type) or types.is_boolean(cells.type):
            values = cells.cast("float64", safe=False).to_numpy()
        else:
            values = self._parsed(given := cells.cast("string"), column)
        too_large = ~(np.abs(values) <= np.finfo(np.float32).max)
        self.refuse_any(too_large, column, given, "{} is not a finite number of float32")
        return values

    def refuse_any(self, wrong: Any, column: int, cells: Any, problem: str) -> None:
        if len(places := np.flatnonzero(wrong)):
            self.file.refuse(self.row + places[0], column, f"{problem.format(f'{cells[places[0]].as_py()!r:.60}')}.")

    def require_one_decimal_mark(self) -> None:
        if comma := self.examples.get("comma"):
            row, column, text = comma
            if point := self.examples.get("point"):
                problem = f"{text!r} has a comma, but {point[2]!r} under {self.file.names[point[1]]!r} has a point"
                self.file.refuse(row, column, f"{problem}. Use one decimal mark, and none for thousands.")
            if "decimal comma" not in self.examples:
                problem = f"{text!r} could be {text.replace(',', '.')} or {text.replace(',', '')}"
                self.file.refuse(
                    row, column, f"{problem}. Save the log with decimal points, and no marks for thousands."
                )

    def _parsed(self, texts: Any, column: int) -> Float[np.ndarray, " rows"]:
        compute = self.compute
        if "point" not in self.examples:
            self._note("point", compute.match_substring(texts, "."), column, texts)
        try:
            return texts.cast("float64").to_numpy()
        except arrow().ArrowInvalid:
            commas = compute.match_substring(texts, ",")
        self._note("comma", commas, column, texts)
        if "decimal comma" not in self.examples:
            doubtful = compute.match_substring_regex(texts, _COULD_BE_THOUSANDS)
            self._note("decimal comma", compute.and_not(commas, doubtful), column, texts)
        word = compute.index_in(compute.ascii_lower(texts), arrow().array(_WORDS.keys()))
        plain = compute.coalesce(arrow().array(_WORDS.values()).take(word), compute.replace_substring(texts, ",", "."))
        wrong = compute.invert(compute.match_substring_regex(plain, _NUMBER))
        self.refuse_any(wrong, column, texts, "{} is not a number. If this is no feature, list --columns.features")
        return plain.cast("float64").to_numpy()

    def _note(self, kind: str, found: Any, column: int, texts: Any) -> None:
        if (place := self.compute.index(found, True).as_py()) >= 0:
            self.examples.setdefault(kind, (self.row + place, column, texts[place].as_py()))
