"""Turns a table's local times into UTC, through both changes of the clocks."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from jaxdaw.datasets.plants.log import local_time
from jaxdaw.datasets.plants.long_form import Table
from jaxdaw.datasets.plants.stamps import DAY, NO_TIME, Flags, Milliseconds, Stamps
from jaxdaw.datasets.table_file import arrow


class Timed(NamedTuple):
    """The rows of a table that have a time, in the order in which they were written."""

    rows: Int[np.ndarray, " rows"]
    times: Milliseconds
    is_doubtful: Flags
    """Whether the row is in an hour that came twice, and could be in either."""


def in_utc(stamps: Stamps, zone: str, table: Table, column: int) -> Timed:
    rows = np.flatnonzero(stamps.times != NO_TIME).astype(np.int32)
    if _is_newest_first(stamps.times[rows]):
        rows = rows[::-1]
    shown = stamps.times[rows]
    is_utc = stamps.is_utc[rows]
    times = np.where(is_utc, shown, _assuming(shown, zone, "earliest"))
    later = np.where(is_utc, shown, _assuming(shown, zone, "latest"))

    # A time that never was lies between the two instants on either side of the change.
    for place in np.flatnonzero(later - times == 1)[:1]:
        problem = (
            f"there was no {local_time(shown[place], 'UTC')} in {zone}, where the clocks went forward. If the logger's "
            "clock does not change, name its zone, as in `written_in: UTC`, or Etc/GMT-1 for an hour ahead of UTC."
        )
        table.refuse(int(rows[place]), column, problem)

    is_doubtful = np.zeros(len(rows), bool)
    repeated = np.flatnonzero(later != times)
    nights = shown[repeated] // DAY
    for night in np.unique(nights):
        places = repeated[nights == night]
        second_start = _start_of_second_pass(shown[places], places)
        if second_start is None:
            is_doubtful[places] = True
        else:
            times[places[second_start:]] = later[places[second_start:]]
    return Timed(rows, times, is_doubtful)


def _is_newest_first(times: Milliseconds) -> bool:
    strides = np.diff(times)
    return bool((strides < 0).sum() > (strides > 0).sum())


def _assuming(shown: Milliseconds, zone: str, choice: str) -> Milliseconds:
    local = arrow().array(shown, arrow().timestamp("ms"))
    return arrow("compute").assume_timezone(local, zone, ambiguous=choice, nonexistent=choice).cast("int64").to_numpy()


def _start_of_second_pass(shown: Milliseconds, places: Int[np.ndarray, " rows"]) -> int | None:
    """Only rows that stand together, and whose clock falls back once, show which pass through the hour they are in."""
    strides = np.diff(shown)
    falls = np.flatnonzero(strides <= 0 if len(shown) == 2 else strides < 0)
    stand_together = (np.diff(places) == 1).all()
    return int(falls[0]) + 1 if stand_together and len(falls) == 1 else None
