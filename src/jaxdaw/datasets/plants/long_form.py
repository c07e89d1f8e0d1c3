"""Shows a table whose readings are all under `Value` as one table for each tag, with the tag in its header."""

import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from jaxdaw.core.naming import folded
from jaxdaw.datasets.table_file import TableFile, arrow

_VALUE = re.compile(r"_?(tag.?)?(value|val|reading|(mess)?wert|valeur|valore?|waarde)", re.I)
_TAG = re.compile(r"(tag|(data.?)?point|item|sensor|signal|variable).?(name|id|path)?|name|metric|_field", re.I)
_QUALITY = re.compile(r"(opc.?)?quality|status|qualität", re.I)
_UNIT = re.compile(r"(eng.?)?units?|uom|einheit", re.I)
_BAD_QUALITY = re.compile(r"bad|uncertain|questionable|doubtful|suspect|invalid|err|fail|fault|schlecht", re.I)
_DATE_AT_END = re.compile(r"[-_ ]+(19|20)\d\d[-_.]?[01]\d[-_.\dT ]*$")
_MOST_TIME_COLUMNS = 2


@dataclass(frozen=True, eq=False)
class TagTable:
    """One tag's rows of a file. It is read as a `TableFile` is."""

    file: TableFile
    names: list[str]
    """The file's, with the tag in place of `Value`, and blanks for the columns that only describe a reading."""
    value_column: int
    tag_column: int | None
    spellings: Collection[str]
    quality_column: int | None
    bad_qualities: Collection[str]

    @property
    def path(self) -> Path:
        return self.file.path

    @property
    def has_rows(self) -> bool:
        return self.file.has_rows

    @property
    def place(self) -> str:
        return self.file.place

    @property
    def header_place(self) -> str:
        return self.file.header_place

    def batches(self, columns: Sequence[int]) -> Iterator[list[Any]]:
        """A value of bad quality is the text `Bad`."""
        for cells, is_own in self._whole_batches(columns):
            own = {column: each.filter(is_own) for column, each in cells.items()}
            if self.quality_column is not None and self.bad_qualities:
                is_bad = _is_among(own[self.quality_column], self.bad_qualities)
                values = own[self.value_column].cast("string")
                own[self.value_column] = arrow("compute").if_else(is_bad, "Bad", values)
            if is_own.any():
                yield [own[column] for column in columns]

    def refuse(self, row: int, column: int, problem: str) -> NoReturn:
        self.file.refuse(self._row_in_file(row), column, problem)

    def row_place(self, row: int) -> str:
        return self.file.row_place(self._row_in_file(row))

    def _whole_batches(self, columns: Sequence[int]) -> Iterator[tuple[dict[int, Any], np.ndarray]]:
        """Each batch of the file by column, and which of its rows are this tag's."""
        read = list(
            dict.fromkeys(each for each in (*columns, self.tag_column, self.quality_column) if each is not None)
        )
        for batch in self.file.batches(read):
            cells = dict(zip(read, batch, strict=True))
            if self.tag_column is None:
                yield cells, np.ones(len(batch[0]), bool)
            else:
                yield cells, _is_among(cells[self.tag_column], self.spellings)

    def _row_in_file(self, row: int) -> int:
        is_own = np.concatenate([flags for _, flags in self._whole_batches(self.file.columns_read)])
        return int(np.flatnonzero(is_own)[row])


Table = TableFile | TagTable


def by_tag(file: TableFile, titles: Sequence[str], wanted: Collection[str]) -> Sequence[Table]:
    """A table for each tag in a column of tags, or else for the one in a title: the name of the sheet or the file.

    A file that has no column of values is given back as it is.
    """
    value, tag, quality, unit = (_column(file, pattern) for pattern in (_VALUE, _TAG, _QUALITY, _UNIT))
    names = ["" if column in (value, tag, quality, unit) else name for column, name in enumerate(file.names)]
    is_wide = tag is None and sum(bool(name.strip()) for name in names) > _MOST_TIME_COLUMNS
    if value is None or is_wide or not file.has_rows:
        return [file]
    tags, qualities = _texts_of(file, tag), _texts_of(file, quality)
    tables = []
    for _, group in itertools.groupby(sorted(tags or [_titled(titles, wanted)], key=folded), key=folded):
        spellings = list(group)
        own_names = [*names[:value], spellings[0], *names[value + 1 :]]
        tables.append(TagTable(file, own_names, value, tag if tags else None, spellings, quality, _bad(qualities)))
    return tables


def _column(file: TableFile, pattern: re.Pattern[str]) -> int | None:
    return next((column for column, name in enumerate(file.names) if pattern.fullmatch(name.strip())), None)


def _texts_of(file: TableFile, column: int | None) -> Counter[str]:
    counts: Counter[str] = Counter()
    for (cells,) in () if column is None else file.batches([column]):
        counts.update({each["values"]: each["counts"] for each in cells.cast("string").value_counts().to_pylist()})
    return counts


def _titled(titles: Sequence[str], wanted: Collection[str]) -> str:
    """A title may end in a date, as `TT-204_2026-01` does."""
    undated = [_DATE_AT_END.sub("", title) for title in titles]
    return next((title for title in (*titles, *undated) if folded(title) in map(folded, wanted)), undated[0])


def _bad(qualities: Counter[str]) -> list[str]:
    """Good is 0 in some systems and 192 in others, so of the codes only the commonest is trusted."""
    codes = [text for text, _ in qualities.most_common() if text.isdecimal()]
    return [*codes[1:], *filter(_BAD_QUALITY.search, qualities)]


def _is_among(cells: Any, texts: Collection[str]) -> np.ndarray:
    flags = arrow("compute").is_in(cells.cast("string"), arrow().array(list(texts), "string"))
    return flags.to_numpy(zero_copy_only=False)
