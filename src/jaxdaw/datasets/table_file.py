"""A CSV or Parquet file, read a batch of rows at a time. Its cells can be named by their row and column."""

import csv
import itertools
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn

from jaxdaw.errors import InputError, import_extra

_SEPARATORS, _MOST_TITLE_LINES = ",;\t|", 50


def arrow(module: str = "") -> Any:
    return import_extra(f"pyarrow.{module}".rstrip("."), "data", "Reading a table")


def folded(name: str) -> str:
    """A trace puts an apostrophe before a name that a spreadsheet would run."""
    return name.strip().removeprefix("'").casefold()


class TableFile:
    def __init__(self, path: Path, expected: Collection[str]) -> None:
        """The header of a CSV file is the line that has the most of the `expected` names."""
        self.path, self.is_parquet, self.used = path, path.suffix.lower() in (".parquet", ".pq"), []
        try:
            if self.is_parquet:
                self.names: list[str] = arrow("parquet").read_schema(path).names
            else:
                self.skipped, self.separator, self.names = self._header(set(map(folded, expected)))
        except UnicodeDecodeError:
            raise InputError(f"{path} is not UTF-8 text. Save it as CSV in UTF-8, or as Parquet.") from None
        except (OSError, csv.Error, arrow().ArrowException) as error:
            raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}") from None

    def batches(self, columns: Sequence[int]) -> Iterator[list[Any]]:
        """Those columns' cells, with null for a blank. Rows that are blank in them all are left out."""
        self.used, compute = list(columns), arrow("compute")
        try:
            for cells in self._parquet(columns) if self.is_parquet else self._csv(columns):
                if all(each.null_count for each in cells):
                    filled = compute.is_valid(compute.coalesce(*(compute.cast(x, "string") for x in cells)))
                    cells = [each.filter(filled) for each in cells]
                yield cells
        except (OSError, arrow().ArrowException) as error:
            self._refuse_ragged_rows()
            raise InputError(f"Cannot read {self.path}: {error}") from None

    def refuse(self, row: int, column: int, problem: str) -> NoReturn:
        """`row` counts those that `batches` gave, from 0. The message counts as a spreadsheet does."""
        if self.is_parquet:
            numbers = (n for n, cells in enumerate(self._parquet_rows(), 1) if any(x is not None for x in cells))
        else:
            numbers = (n for n, cells in self._csv_rows() if any("".join(cells[i : i + 1]).strip() for i in self.used))
        number = next(itertools.islice(numbers, row, None))
        raise InputError(f"{self.path}, row {number}, column {self.names[column].strip()!r}: {problem}")

    def _header(self, expected: set[str]) -> tuple[int, str, list[str]]:
        with self.path.open(encoding="utf-8-sig") as file:
            lines = list(itertools.islice(file, _MOST_TITLE_LINES))
        readings = [
            (number, separator, next(csv.reader([line], delimiter=separator, skipinitialspace=True)))
            for number, line in enumerate(lines, 1)
            for separator in _SEPARATORS
            if line.strip()
        ]
        if not readings:
            raise InputError(f"{self.path} is empty.")
        return max(readings, key=lambda each: (len(expected.intersection(map(folded, each[2]))), len(each[2])))

    def _csv(self, columns: Sequence[int]) -> Iterator[list[Any]]:
        reading, compute, wanted = arrow("csv"), arrow("compute"), list(map(str, columns))
        reader = reading.open_csv(
            self.path,
            reading.ReadOptions(skip_rows=self.skipped, column_names=list(map(str, range(len(self.names))))),
            reading.ParseOptions(
                delimiter=self.separator,
                newlines_in_values=True,
                invalid_row_handler=lambda row: "error" if row.text.strip(f" \t{self.separator}") else "skip",
            ),
            reading.ConvertOptions(include_columns=wanted, column_types=dict.fromkeys(wanted, "string")),
        )
        for batch in reader:
            trimmed = map(compute.ascii_trim_whitespace, batch.columns)
            yield [compute.if_else(compute.equal(cells, ""), None, cells) for cells in trimmed]

    def _parquet(self, columns: Sequence[int]) -> Iterator[list[Any]]:
        names = [self.names[column] for column in columns]
        with arrow("parquet").ParquetFile(self.path) as file:
            yield from ([batch[name] for name in names] for batch in file.iter_batches(columns=names))

    def _parquet_rows(self) -> Iterator[tuple]:
        for cells in self._parquet(self.used):
            yield from zip(*(each.to_pylist() for each in cells), strict=True)

    def _csv_rows(self) -> Iterator[tuple[int, list[str]]]:
        with self.path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
            rows = csv.reader(itertools.islice(file, self.skipped, None), delimiter=self.separator)
            yield from enumerate(rows, self.skipped + 1)

    def _refuse_ragged_rows(self) -> None:
        for number, cells in () if self.is_parquet else self._csv_rows():
            if len(cells) != len(self.names) and any(map(str.strip, cells)):
                hint = " A decimal comma needs another separator." * (
                    self.separator == "," and cells[len(self.names) :] != []
                )
                raise InputError(
                    f"{self.path}, row {number}: it has {len(cells)} cells, but the header has {len(self.names)}.{hint}"
                )
        if not self.is_parquet and not any(any(map(str.strip, cells)) for _, cells in self._csv_rows()):
            raise InputError(f"{self.path} has a header, but no rows.")
