"""A CSV file that grows by rows, and can be cut back to a checkpoint."""

import csv
import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from jaxdaw.errors import InputError
from jaxdaw.runs.storage.files import sync, write_atomically

Row = dict[str, float | None]
_COUNTS = ("step", "seed", "updates", "episodes", "iteration")


class Log:
    def __init__(
        self, path: Path, columns: Sequence[str], keep_until: int, key: str = "step", ending: str = ""
    ) -> None:
        """Opens the log, and drops the rows whose `key` is past `keep_until`. No column is dropped."""
        rows = in_order(read_log(path, key, ending=ending), key)
        self.path, self.columns = path, list(dict.fromkeys([*columns, *(rows[0] if rows else ())]))
        text = self._text(row for row in rows if (row[key] or 0) <= keep_until)
        write_atomically(path, _lines([self.columns]) + text)
        self.last_line = text[:-1].rpartition("\n")[2]

    def append(self, rows: Iterable[Mapping[str, float | None]]) -> None:
        with self.path.open("a", encoding="utf-8", newline="") as file:
            file.write(text := self._text(rows))
        self.last_line = text[:-1].rpartition("\n")[2] or self.last_line

    def sync(self) -> None:
        sync(self.path)

    def _text(self, rows: Iterable[Mapping[str, float | None]]) -> str:
        return _lines([_cell(row.get(column)) for column in self.columns] for row in rows)


def _lines(rows: Iterable[Sequence[str]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()


def read_log(path: Path, key: str = "step", needed: Sequence[str] = (), ending: str = "") -> Iterator[Row]:
    """Empty cells are `None`. A last line that a kill left unfinished is skipped, as are empty rows.

    A cut in the very last cell looks like a lost newline. `ending` is that line as it was written, if it is known.
    """
    if not path.exists():
        return
    lines = path.read_text(encoding="utf-8-sig", errors="replace").split("\n")
    if lines[-1] and ending.startswith(lines[-1]) and ending.count(",") == lines[-1].count(","):
        lines[-1] = ending
    reader, names = csv.reader(lines, skipinitialspace=True), []
    try:
        for cells in ([cell.strip() for cell in line] for line in reader):
            if any(cells) and names:
                yield _row(names, cells, key)
            elif any(cells):
                names = _header(cells, (key, *needed))
    except (ValueError, csv.Error) as error:
        # Only a line without its newline is the last piece of the split.
        if reader.line_num < len(lines) or (not names and reader.line_num > 1):
            remedy = "Mend or remove that line" if names else "Save it as UTF-8, with commas and one line of names"
            raise InputError(f"{path} is damaged at line {reader.line_num}: {error}. {remedy}.") from None


def in_order(rows: Iterable[Row], key: str = "step") -> list[Row]:
    """As they were written, whatever a spreadsheet has sorted them by."""
    return sorted(rows, key=lambda row: (row[key], row.get("seed") or 0))


def _header(names: list[str], needed: Sequence[str]) -> list[str]:
    for name in needed:
        if name not in names:
            raise ValueError(f"{','.join(names)[:40]!r} has no column {name!r}")
    for name in filter(None, names):
        if names.count(name) > 1:
            raise ValueError(f"the column {name!r} comes twice")
    return names


def _row(names: list[str], cells: list[str], key: str) -> Row:
    """A column with no name is pandas's index, or a spreadsheet's padding."""
    if len(cells) < len(names) or any(cells[len(names) :]):
        raise ValueError(f"it has {len(cells)} cells for {len(names)} columns")
    row = {name: _number(name, cell) for name, cell in zip(names, cells, strict=False) if name}
    if not isinstance(row[key], int):
        raise ValueError(f"{key} is {cells[names.index(key)]!r}, which is not a whole number")
    return row


def _cell(value: float | None) -> str:
    return "" if value is None else str(value) if isinstance(value, int) else f"{value:.7g}"


def _number(name: str, cell: str) -> float | None:
    try:
        number = None if cell == "" else int(cell) if cell.isdigit() else float(cell)
    except ValueError:
        raise ValueError(f"{name} is {cell[:40]!r}, which is not a number such as 1234.5") from None
    # As a float, a count would be written back with seven digits.
    return int(number) if name in _COUNTS and isinstance(number, float) and number.is_integer() else number
