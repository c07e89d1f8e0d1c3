"""Sorts the cells of a table's tags into numbers, texts and blanks."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxdaw.datasets.plants.long_form import Table
from jaxdaw.datasets.table_file import arrow

BLANK = 0
NUMBER = 1
FIRST_TEXT = 2

_MOST_TEXTS = 1000
_SPACES = " \u00a0\u202f'\u2019"
_OTHER_MARK = {".": ",", ",": "."}
_NUMBERS = {
    mark: rf"^[-+]?((\d+|[1-9]\d?\d?([{other}{_SPACES}]\d\d\d)+)([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?$"
    for mark, other in _OTHER_MARK.items()
}


class Cells(NamedTuple):
    numbers: Float[np.ndarray, " rows"]
    """NaN where the cell is no number."""
    kinds: Int[np.ndarray, " rows"]
    """`BLANK`, `NUMBER`, or the cell's place among the texts, counted from `FIRST_TEXT`."""
    texts: list[str]


class TagCells:
    """The cells of one tag, gathered from every table."""

    def __init__(self, dtype: type) -> None:
        self.dtype = dtype
        # Unlike a list of batches, these need no joining, and go back to the system whole.
        self.numbers = bytearray()
        self.kinds = bytearray()
        self.texts: dict[str, int] = {}

    def take(self, rows: Any) -> Cells:
        """Those rows, counted through all the tables. The cells are given up, so that no tag is held twice."""
        numbers = np.frombuffer(self.numbers, self.dtype)[rows]
        kinds = np.frombuffer(self.kinds, np.int16)[rows]
        self.numbers = bytearray()
        self.kinds = bytearray()
        return Cells(numbers, kinds, list(self.texts))


class CellReader:
    """Reads one table's cells, a batch at a time. Its first numbers with a mark settle which is the decimal mark."""

    def __init__(self, table: Table, columns: Sequence[int], tags: Sequence[TagCells], mark: str | None) -> None:
        self.table = table
        self.columns = columns
        self.tags = tags
        self.mark = mark
        self.rows = 0
        self.compute = arrow("compute")

    def add(self, batch: Sequence[Any]) -> None:
        # A log repeats itself, so each distinct text is looked at once.
        batch = [cells if _is_numeric(cells) else cells.cast("string").dictionary_encode() for cells in batch]
        if self.mark is None:
            self.mark = self._decimal_mark(batch)
        for column, tag, cells in zip(self.columns, self.tags, batch, strict=True):
            if _is_numeric(cells):
                numbers = cells.cast("float64", safe=False).to_numpy(zero_copy_only=False)
                kinds = np.where(np.isnan(numbers), BLANK, NUMBER)
            else:
                numbers, kinds = self._read_texts(cells, column, tag)
            largest = np.finfo(np.float32).max
            tag.numbers += numbers.clip(-largest, largest).astype(tag.dtype).tobytes()
            tag.kinds += kinds.astype(np.int16).tobytes()
        self.rows += len(batch[0])

    def _decimal_mark(self, batch: Sequence[Any]) -> str | None:
        columns = [(column, cells) for column, cells in zip(self.columns, batch, strict=True) if not _is_numeric(cells)]
        votes = dict.fromkeys(_NUMBERS, 0)
        for _, cells in columns:
            with_point, with_comma = (self._matches(cells.dictionary, _NUMBERS[mark]) for mark in ".,")
            votes["."] += (with_point & ~with_comma).sum()
            votes[","] += (with_comma & ~with_point).sum()
        if any(votes.values()):
            return max(votes, key=lambda mark: votes[mark])
        for column, cells in columns:
            for place in np.flatnonzero(self._matches(cells.dictionary, r"^[-+]?\d+,\d+$"))[:1].tolist():
                self._refuse(cells, column, place, 'could be read in two ways. Add `decimal: ","` or `decimal: "."`.')
        has_point = any(self._matches(cells.dictionary, r"^[-+]?\d+\.\d+$").any() for _, cells in columns)
        return "." if has_point else None

    def _read_texts(self, cells: Any, column: int, tag: TagCells) -> tuple[np.ndarray, np.ndarray]:
        mark = self.mark or "."
        texts = self.compute.replace_substring(self.compute.utf8_trim_whitespace(cells.dictionary), "\u2212", "-")
        is_number = self._matches(texts, _NUMBERS[mark])
        # The last place is for blank cells.
        numbers = np.full(len(texts) + 1, np.nan)
        kinds = np.full(len(texts) + 1, BLANK)
        numbers[:-1][is_number] = self._as_numbers(texts.filter(is_number), mark)
        kinds[:-1][is_number] = NUMBER
        for place in np.flatnonzero(~is_number).tolist():
            text = texts[place].as_py()
            if re.match(_NUMBERS[_OTHER_MARK[mark]], text):
                self._refuse(cells, column, place, f"does not have this file's decimal mark, {mark!r}. Use one mark.")
            if len(tag.texts) >= _MOST_TEXTS:
                self._refuse(cells, column, place, "is not a number, nor one of a few words. Export plain numbers.")
            if text:
                kinds[place] = FIRST_TEXT + tag.texts.setdefault(text, len(tag.texts))
        places = cells.indices.fill_null(len(texts)).to_numpy()
        return numbers[places], kinds[places]

    def _as_numbers(self, texts: Any, mark: str) -> Float[np.ndarray, " texts"]:
        plain = self.compute.replace_substring_regex(texts, f"[{_OTHER_MARK[mark]}{_SPACES}]", "")
        return self.compute.replace_substring(plain, ",", ".").cast("float64").to_numpy()

    def _matches(self, texts: Any, pattern: str) -> np.ndarray:
        return self.compute.match_substring_regex(texts, pattern).to_numpy(zero_copy_only=False)

    def _refuse(self, cells: Any, column: int, place: int, problem: str) -> None:
        row = self.compute.index(cells.indices, place).as_py()
        self.table.refuse(self.rows + row, column, f"{cells.dictionary[place].as_py()!r:.60} {problem}")


def _is_numeric(cells: Any) -> bool:
    return arrow().types.is_integer(cells.type) or arrow().types.is_floating(cells.type)
