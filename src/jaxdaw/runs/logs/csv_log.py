"""A CSV file that grows by rows, and can be cut back to a checkpoint."""

import csv
import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from jaxdaw.errors import InputError
from jaxdaw.runs.storage.files import sync, write_atomically

Row = dict[str, float | None]


class Log:
    def __init__(self, path: Path, columns: Sequence[str], keep_until: int, key: str = "step") -> None:
        """Opens the log, and drops the rows whose `key` is past `keep_until`. No column is dropped."""
        self.path, self.columns = path, list(dict.fromkeys([*columns, *next(read_log(path, key), ())]))
        kept = (row for row in read_log(path, key) if (row[key] or 0) <= keep_until)
        write_atomically(path, _lines([self.columns]) + self._text(kept))

    def append(self, rows: Iterable[Mapping[str, float | None]]) -> None:
        with self.path.open("a", encoding="utf-8", newline="") as file:
            file.write(self._text(rows))

    def sync(self) -> None:
        sync(self.path)

    def _text(self, rows: Iterable[Mapping[str, float | None]]) -> str:
        return _lines([_cell(row.get(column)) for column in self.columns] for row in rows)


def _lines(rows: Iterable[Sequence[str]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()


def read_log(path: Path, key: str = "step") -> Iterator[Row]:
    """Empty cells are `None`. A last line that a kill left unfinished is skipped."""
    if not path.exists():
        return
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        reader = csv.DictReader(line for line in file if line.endswith("\n"))
        try:
            for row in reader:
                yield {name: _number(row[name]) for name in (*row, key)}
        except (ValueError, TypeError, KeyError, AttributeError, csv.Error):
            raise InputError(f"{path} is damaged at line {reader.line_num}. Mend or remove that line.") from None


def _cell(value: float | None) -> str:
    return "" if value is None else str(value) if isinstance(value, int) else f"{value:.7g}"


def _number(cell: str) -> float | None:
    return None if cell == "" else int(cell) if cell.isdigit() else float(cell)
