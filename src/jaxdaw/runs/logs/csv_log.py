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
    """A log that is open for appending. `last_line` is the last row as it was written, for `read_log` to check."""

    def __init__(
        self, path: Path, columns: Sequence[str], keep_until: int, key: str = "step", ending: str = ""
    ) -> None:
        """Opens the log, and drops the rows whose `key` is past `keep_until`. No column is dropped."""
        rows = in_order(read_log(path, key, ending=ending), key)
        stored_columns = list(rows[0]) if rows else []
        self.path = path
        self.columns = list(dict.fromkeys([*columns, *stored_columns]))
        text = self._text(row for row in rows if (row[key] or 0) <= keep_until)
        write_atomically(path, _lines([self.columns]) + text)
        self.last_line = _last_line(text)

    def append(self, rows: Iterable[Mapping[str, float | None]]) -> None:
        text = self._text(rows)
        with self.path.open("a", encoding="utf-8", newline="") as file:
            file.write(text)
        if text:
            self.last_line = _last_line(text)

    def sync(self) -> None:
        sync(self.path)

    def _text(self, rows: Iterable[Mapping[str, float | None]]) -> str:
        return _lines([_cell(row.get(column)) for column in self.columns] for row in rows)


def _lines(rows: Iterable[Sequence[str]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue()


def _last_line(text: str) -> str:
    return text.removesuffix("\n").rpartition("\n")[2]


def read_log(path: Path, key: str = "step", needed: Sequence[str] = (), ending: str = "") -> Iterator[Row]:
    """Yields the rows of a log, which must have the column `key` and those that are `needed`.

    Empty cells are `None`. Empty rows are skipped, as is a last line that a kill left unfinished.
    `ending` is the last line as it was written, if that is known.
    """
    if not path.exists():
        return
    lines = path.read_text(encoding="utf-8-sig", errors="replace").split("\n")
    if _is_cut_in_last_cell(lines[-1], ending):
        lines[-1] = ending
    reader = csv.reader(lines, skipinitialspace=True)
    names: list[str] = []
    try:
        for line in reader:
            cells = [cell.strip() for cell in line]
            if not any(cells):
                continue
            if names:
                yield _row(names, cells, key)
            else:
                names = _header(cells, (key, *needed))
    except (ValueError, csv.Error) as error:
        # Only a line without its newline is the last piece of the split.
        is_unfinished = reader.line_num >= len(lines)
        is_late_header = not names and reader.line_num > 1
        if is_unfinished and not is_late_header:
            return
        remedy = "Mend or remove that line" if names else "Save it as UTF-8, with commas and one line of names"
        raise InputError(f"{path} is damaged at line {reader.line_num}: {error}. {remedy}.") from None


def in_order(rows: Iterable[Row], key: str = "step") -> list[Row]:
    """Returns the rows in the order in which they were written, whatever a spreadsheet has sorted them by."""
    return sorted(rows, key=lambda row: (row[key], row.get("seed") or 0))


def _is_cut_in_last_cell(line: str, written: str) -> bool:
    """Says whether `line` is `written` but for the end of its last cell. It would read as a row with another value."""
    return line != "" and written.startswith(line) and written.count(",") == line.count(",")


def _header(names: list[str], needed: Sequence[str]) -> list[str]:
    for name in needed:
        if name not in names:
            raise ValueError(f"{','.join(names)[:40]!r} has no column {name!r}")
    for name in names:
        if name and names.count(name) > 1:
            raise ValueError(f"the column {name!r} comes twice")
    return names


def _row(names: list[str], cells: list[str], key: str) -> Row:
    """Parses one line. A column with no name is dropped, since it is pandas's index or a spreadsheet's padding."""
    if len(cells) < len(names) or any(cells[len(names) :]):
        raise ValueError(f"it has {len(cells)} cells for {len(names)} columns")
    row = {name: _number(name, cell) for name, cell in zip(names, cells, strict=False) if name}
    if not isinstance(row[key], int):
        raise ValueError(f"{key} is {cells[names.index(key)]!r}, which is not a whole number")
    return row


def _cell(value: float | None) -> str:
    if value is None:
        return ""
    if isinstance(value, int):
        return str(value)
    return f"{value:.7g}"


def _number(name: str, cell: str) -> float | None:
    if cell == "":
        return None
    try:
        if cell.isdigit():
            return int(cell)
        number = float(cell)
    except ValueError:
        raise ValueError(f"{name} is {cell[:40]!r}, which is not a number such as 1234.5") from None
    # As a float, a count would be written back with seven digits.
    if name in _COUNTS and number.is_integer():
        return int(number)
    return number
