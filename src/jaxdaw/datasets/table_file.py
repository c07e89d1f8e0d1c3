"""Reads CSV, Parquet or a workbook's sheet, a batch of rows at a time, and names its cells by row and column."""

import contextlib
import csv
import functools
import itertools
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from jaxdaw.core.naming import folded
from jaxdaw.datasets.workbooks import Sheet
from jaxdaw.errors import InputError, import_extra

PARQUET_SUFFIXES = (".parquet", ".pq")

_SEPARATORS = ",;\t|"
_MOST_TITLE_LINES = 50
_FIGURE = re.compile(rf"(^|[{_SEPARATORS}])[\s\"']*[-+.]?\d")
_LEAST_BLOCK_BYTES = 2**20
# Each column of each block has a fixed cost, so the blocks of a wide table must hold as many rows as a narrow one's.
_BLOCK_BYTES_A_COLUMN = 2**12


def arrow(module: str = "") -> Any:
    """Imports `pyarrow`, or one of its modules."""
    name = f"pyarrow.{module}" if module else "pyarrow"
    return import_extra(name, "data", "Reading a table")


class TableFile:
    """A table on disk. Its header is the line that has the most of the `expected` names."""

    def __init__(
        self, path: Path, expected: Collection[str], *, encoding: str = "utf-8", sheet: Sheet | None = None
    ) -> None:
        self.path = path
        self.place = str(path) if sheet is None else f"{path}, sheet {sheet.name!r}"
        self.columns_read: list[int] = []
        try:
            if sheet is not None:
                self._format = _Sheet(sheet.rows, expected)
            elif path.suffix.lower() in PARQUET_SUFFIXES:
                self._format = _Parquet(path)
            else:
                self._format = _Csv(path, expected, encoding)
        except UnicodeError:
            raise InputError(
                f"{path} is not {encoding.upper()} text. Save it as CSV in UTF-8, or as Parquet."
            ) from None
        except (OSError, csv.Error, arrow().ArrowException) as error:
            reason = getattr(error, "strerror", None) or error
            raise InputError(f"Cannot read {path}: {reason}") from None
        self.names = self._format.names

    @property
    def header_place(self) -> str:
        return self.place if isinstance(self._format, _Parquet) else f"{self.place}, row {self._format.header_row}"

    @functools.cached_property
    def first_row(self) -> list[str]:
        """The text of each column's first cell. A fault in the file is left for `batches` to report."""
        cells = []
        with contextlib.suppress(OSError, csv.Error, arrow().ArrowException):
            cells = self._format.first_row()
        return [cell.strip() for cell in cells] + [""] * (len(self.names) - len(cells))

    @property
    def has_rows(self) -> bool:
        return any(self.first_row) or isinstance(self._format, _Parquet)

    def batches(self, columns: Sequence[int]) -> Iterator[list[Any]]:
        """Yields those columns' cells, with null for a blank. Rows that are blank in them all are left out."""
        self.columns_read = list(columns)
        compute = arrow("compute")
        try:
            for batch in self._format.batches(columns):
                if all(cells.null_count for cells in batch):
                    texts = [compute.cast(cells, "string") for cells in batch]
                    filled = compute.is_valid(compute.coalesce(*texts))
                    batch = [cells.filter(filled) for cells in batch]
                yield batch
        except (OSError, UnicodeError, arrow().ArrowException) as error:
            if isinstance(self._format, _Csv):
                self._format.refuse_malformed_rows()
            raise InputError(f"Cannot read {self.path}: {error}") from None

    def refuse(self, row: int, column: int, problem: str) -> NoReturn:
        """Refuses a cell. `row` counts from 0 those that `batches` gave. The message counts as a spreadsheet does."""
        raise InputError(f"{self.row_place(row)}, column {self.names[column].strip()!r}: {problem}")

    def row_place(self, row: int) -> str:
        numbers = self._format.numbers_of_filled_rows(self.columns_read)
        return f"{self.place}, row {next(itertools.islice(numbers, row, None))}"


class _Parquet:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.names: list[str] = arrow("parquet").read_schema(path).names

    def first_row(self) -> list[str]:
        with arrow("parquet").ParquetFile(self.path) as file:
            for batch in file.iter_batches(batch_size=1):
                return [_first_text(cells) for cells in batch.columns]
        return []

    def batches(self, columns: Sequence[int]) -> Iterator[list[Any]]:
        names = [self.names[column] for column in columns]
        with arrow("parquet").ParquetFile(self.path) as file:
            for batch in file.iter_batches(columns=names):
                yield [batch[name] for name in names]

    def numbers_of_filled_rows(self, columns: Sequence[int]) -> Iterator[int]:
        number = 0
        for batch in self.batches(columns):
            for row in zip(*(cells.to_pylist() for cells in batch), strict=True):
                number += 1
                if any(cell is not None for cell in row):
                    yield number


def _first_text(cells: Any) -> str:
    try:
        return cells.cast("string")[0].as_py() or ""
    except arrow().ArrowException:
        return ""


class _Sheet:
    def __init__(self, rows: Sequence[list[str]], expected: Collection[str]) -> None:
        place = max(range(min(len(rows), _MOST_TITLE_LINES)), key=lambda at: _merit(filter(None, rows[at]), expected))
        self.header_row = place + 1
        self.names = rows[place]
        self.rows = rows[self.header_row :]

    def first_row(self) -> list[str]:
        return next(filter(any, self.rows), [])

    def batches(self, columns: Sequence[int]) -> Iterator[list[Any]]:
        yield [arrow().array([row[column] or None for row in self.rows], "string") for column in columns]

    def numbers_of_filled_rows(self, columns: Sequence[int]) -> Iterator[int]:
        return _numbers_of_filled_rows(enumerate(self.rows, start=self.header_row + 1), columns)


def _numbers_of_filled_rows(rows: Iterable[tuple[int, list[str]]], columns: Sequence[int]) -> Iterator[int]:
    for number, cells in rows:
        if any(cells[column].strip() for column in columns if column < len(cells)):
            yield number


def _merit(names: Iterable[str], expected: Collection[str]) -> tuple[int, int]:
    """How much a row is like the header. If no names are expected, that is the row with the most words."""
    names = [folded(name) for name in names]
    if not expected:
        return 0, len({name for name in names if any(map(str.isalpha, name))})
    return len(set(names).intersection(map(folded, expected))), len(names)


class _CsvHeader(NamedTuple):
    row_number: int
    last_line: int
    """It is past `row_number` if a name has a line break."""
    separator: str
    names: list[str]


class _Csv:
    def __init__(self, path: Path, expected: Collection[str], encoding: str) -> None:
        header = _find_header(path, expected, encoding)
        self.path = path
        self.encoding = encoding
        self.header_row = header.row_number
        self.header_line = header.last_line
        self.separator = header.separator
        self.names = header.names

    def first_row(self) -> list[str]:
        return next((cells for _, cells in self._rows() if any(map(str.strip, cells))), [])

    def batches(self, columns: Sequence[int]) -> Iterator[list[Any]]:
        arrow_csv = arrow("csv")
        compute = arrow("compute")
        # Columns go by their numbers, since names may repeat.
        numbers = [str(column) for column in range(len(self.names))]
        wanted = [str(column) for column in columns]
        block_bytes = max(_LEAST_BLOCK_BYTES, _BLOCK_BYTES_A_COLUMN * len(numbers))
        reader = arrow_csv.open_csv(
            self.path,
            arrow_csv.ReadOptions(
                skip_rows=self.header_line,
                column_names=numbers,
                block_size=min(block_bytes, 2**30),
                encoding=self.encoding,
            ),
            arrow_csv.ParseOptions(
                delimiter=self.separator, newlines_in_values=True, invalid_row_handler=self._skip_if_no_row
            ),
            arrow_csv.ConvertOptions(include_columns=wanted, column_types=dict.fromkeys(wanted, "string")),
        )
        blank, null = arrow().array(["", None])
        for batch in reader:
            trimmed = map(compute.utf8_trim_whitespace, batch.columns)
            yield [compute.if_else(compute.equal(cells, blank), null, cells) for cells in trimmed]

    def numbers_of_filled_rows(self, columns: Sequence[int]) -> Iterator[int]:
        return _numbers_of_filled_rows(self._rows(), columns)

    def refuse_malformed_rows(self) -> None:
        """Refuses a row with the wrong number of cells, or a file with no rows. Arrow does not say which row it is."""
        has_rows = False
        for number, cells in self._rows():
            if not any(cell.strip() for cell in cells):
                continue
            has_rows = True
            if len(cells) != len(self.names):
                message = f"{self.path}, row {number}: it has {len(cells)} cells, but the header has {len(self.names)}."
                if self.separator == "," and len(cells) > len(self.names):
                    message += " A decimal comma needs another separator."
                else:
                    message += " Mend the row, or delete it."
                raise InputError(message)
        if not has_rows:
            raise InputError(f"{self.path} has a header, but no rows.")

    def _skip_if_no_row(self, row: Any) -> str:
        is_blank = not row.text.replace(self.separator, "").strip()
        return "skip" if is_blank or self._is_remark(row.text, row.actual_columns) else "error"

    def _is_remark(self, line: str, cells: int) -> bool:
        """Such as "End of report". A row that was cut short, or has another separator, starts a cell with a figure."""
        may_be_dated = cells > 1 and any(map(str.isdigit, line.partition(self.separator)[0]))
        return cells < len(self.names) and not may_be_dated and not _FIGURE.search(line)

    def _rows(self) -> Iterator[tuple[int, list[str]]]:
        """Yields the rows below the header, with their numbers as a spreadsheet counts them."""
        with self.path.open(encoding=self.encoding, errors="replace", newline="") as file:
            rows = csv.reader(itertools.islice(file, self.header_line, None), delimiter=self.separator)
            for number, cells in enumerate(rows, start=self.header_row + 1):
                if not self._is_remark(self.separator.join(cells), len(cells)):
                    yield number, cells


def _find_header(path: Path, expected: Collection[str], encoding: str) -> _CsvHeader:
    """Tries each early line with each separator, and chooses the reading that has the most of the expected names."""
    with path.open(encoding="utf-8-sig" if encoding == "utf-8" else encoding, newline="") as file:
        lines = list(itertools.islice(file, _MOST_TITLE_LINES))
    candidates = []
    for number, line in enumerate(lines, start=1):
        if not line.strip():
            continue
        for separator in _SEPARATORS:
            reader = csv.reader(lines[number - 1 :], delimiter=separator, skipinitialspace=True)
            # A quote that is never closed makes one name of all that follows, which can pass the limit on its size.
            with contextlib.suppress(csv.Error):
                names = next(reader)
                candidates.append(_CsvHeader(number, number + reader.line_num - 1, separator, names))
    if not candidates:
        raise InputError(f"{path} is empty.")
    return max(candidates, key=lambda header: _merit(header.names, expected))
