"""Reads the exports that have the same tags as one table, with its rows in the order of time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, NoReturn

import numpy as np
from jaxtyping import Int

from jaxdaw.datasets.plants.clocks import in_utc
from jaxdaw.datasets.plants.description import Plant
from jaxdaw.datasets.plants.files import column_of
from jaxdaw.datasets.plants.log import Dropped
from jaxdaw.datasets.plants.long_form import Table
from jaxdaw.datasets.plants.record import Record
from jaxdaw.datasets.plants.sources import Source, find_sources
from jaxdaw.datasets.plants.stamps import Milliseconds, StampReader
from jaxdaw.datasets.plants.tag_cells import CellReader, Cells, TagCells
from jaxdaw.datasets.table_file import arrow
from jaxdaw.errors import InputError

# Units and descriptions may stand below a header, and totals below the last row.
_MOST_ROWS_OF_TITLES = 10
_MOST_UNTIMED_SHARE = 0.05


class _Table(NamedTuple):
    file: Table
    columns: dict[str, int]
    stamps: StampReader


@dataclass(frozen=True, eq=False)
class Exports:
    times: Milliseconds
    """In UTC, from the earliest. Several rows may have one time."""
    rows: Int[np.ndarray, " rows"]
    """The place of each row, counted through all the tables."""
    tables: Sequence[_Table]
    tags: dict[str, TagCells]
    doubtful: Milliseconds
    """The earliest that each row could have been written, of those that are left out for a doubt about their hour."""

    def take(self, tag: str) -> Cells:
        """A tag's cells, which can be taken once."""
        return self.tags[tag].take(self.rows)

    def place(self, row: int) -> str:
        table, row_in_table = self._find(row)
        return table.file.row_place(row_in_table)

    def refuse(self, row: int, tag: str, problem: str) -> NoReturn:
        table, row_in_table = self._find(row)
        table.file.refuse(row_in_table, table.columns[tag], problem)

    def _find(self, row: int) -> tuple[_Table, int]:
        starts = np.cumsum([0, *(table.stamps.rows for table in self.tables)])
        index = np.searchsorted(starts, self.rows[row], side="right") - 1
        return self.tables[index], int(self.rows[row] - starts[index])


def read_exports(plant: Plant, record: Record) -> list[Exports]:
    """There is one for each source, and so only one if every file has all the tags."""
    sources = [_read_source(source, plant, record) for source in find_sources(plant, record)]
    readings = [table.stamps.readings for tables, _ in sources for table in tables]
    known_orders = {next(iter(orders)) for orders in readings if len(orders) == 1}
    return [_in_order(tables, tags, known_orders, plant, record) for tables, tags in sources]


def _in_order(
    tables: list[_Table], tags: dict[str, TagCells], known_orders: set[str], plant: Plant, record: Record
) -> Exports:
    times = []
    rows = []
    doubtful = []
    start = 0
    for file, columns, reader in tables:
        timed = in_utc(reader.stamps(known_orders), plant.written_in or plant.time_zone, file, columns[plant.time[0]])
        record.drop(timed.is_doubtful, timed.times, "could be in either of the hours at which the clocks went back")
        times.append(timed.times[~timed.is_doubtful])
        rows.append(start + timed.rows[~timed.is_doubtful])
        doubtful.append(timed.times[timed.is_doubtful])
        start += reader.rows
    times = np.concatenate(times)
    order = np.argsort(times, kind="stable")
    return Exports(times[order], np.concatenate(rows)[order], tables, tags, np.concatenate(doubtful))


def _read_source(source: Source, plant: Plant, record: Record) -> tuple[list[_Table], dict[str, TagCells]]:
    # An outcome may be a running total, whose rises float32 would round away.
    tags = {tag: TagCells(np.float64 if tag in plant.outcomes.values() else np.float32) for tag in source.tags}
    tables = []
    for file in source.tables:
        columns = {tag: column_of(file, tag) for tag in (*plant.time, *tags)}
        if file.has_rows:
            tables.append(_read_table(file, columns, plant, tags, record))
        else:
            record.add(Dropped("a header, but no rows", 1, "tables", first=file.place))
    tables = [table for table in tables if table.stamps.rows]
    if not tables:
        raise InputError(f"{', '.join(plant.files)} has no rows with the tag {source.tags[0]!r}. Check `files`.")
    return tables, tags


def _read_table(
    file: Table, columns: dict[str, int], plant: Plant, tags: dict[str, TagCells], record: Record
) -> _Table:
    time_column = columns[plant.time[0]]
    stamps = StampReader(file, time_column, plant.date_order)
    cells = CellReader(file, [columns[tag] for tag in tags], list(tags.values()), plant.decimal)
    untimed = []
    read = list(dict.fromkeys(columns.values()))
    for batch in file.batches(read):
        by_tag = {tag: batch[read.index(column)] for tag, column in columns.items()}
        has_time = stamps.add([by_tag[tag] for tag in plant.time])
        untimed.extend(cells.rows + np.flatnonzero(~has_time))
        with_time = arrow().array(np.arange(len(has_time)), mask=~has_time)
        cells.add([by_tag[tag] if has_time.all() else by_tag[tag].take(with_time) for tag in tags])
    if len(untimed) > _MOST_ROWS_OF_TITLES + _MOST_UNTIMED_SHARE * stamps.rows:
        problem = (
            f"this is no date, and nor are {len(untimed) - 1:,} other cells. `time` takes the tag of the date and "
            "time, or a list of two tags if they are apart. Write times such as 2026-01-31 18:00."
        )
        file.refuse(int(untimed[len(untimed) // 2]), time_column, problem)
    if untimed:
        record.add(Dropped("no time, as in a row of units or totals", len(untimed), "rows", first=file.path.name))
    return _Table(file, columns, stamps)
