"""Tells a table's episodes apart, and puts their rows in the order in which they happened."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxdaw.core.naming import folded
from jaxdaw.datasets.cells import LEAST_UNIX_TIME, Cells
from jaxdaw.datasets.roles import Roles, missing_column, unread_times
from jaxdaw.datasets.table_file import TableFile
from jaxdaw.errors import InputError

Flags = Bool[np.ndarray, " rows"]

_HOUR = 3600
_LATEST_CLOCK_CHANGE = 4 * _HOUR
_SWITCH_POSITIONS = {"0", "1", "0.0", "1.0", "false", "true", "no", "yes"}
# A time of day falls back once in a while, in rows that are in order.
_MOST_FALLING_SHARE = 0.25


class Arrangement(NamedTuple):
    order: Int[np.ndarray, " rows"]
    """The rows of the file, episode after episode, and each from its start to its end."""
    first: Flags
    """Whether each row in that order starts an episode."""
    times: Float[np.ndarray, " rows"] | None
    """The step or the time of each row in that order, if a column orders them."""


def readings_among_groups(file: TableFile, roles: Roles, cells: Cells) -> list[int]:
    """The columns called `run`, `seed` or `scenario` that tell no episodes apart, such as a pump's `run` switch."""
    if not roles.groups:
        return []
    episode = _numbered([] if roles.episode is None else [cells.labels[roles.episode].codes], cells.rows)
    same_episode = np.diff(episode) == 0
    readings = []
    for column in roles.groups:
        codes, texts = cells.labels[column]
        changes = np.diff(codes) != 0
        if (changes & same_episode).any():
            is_reading = not _separates_episodes(file, roles, cells, column, episode)
        else:
            is_switch = folded(file.names[column]) == "run" and set(map(folded, texts)) <= _SWITCH_POSITIONS
            episodes_are_unique = (~same_episode).sum() == episode.max()
            is_reading = is_switch and episodes_are_unique and changes.sum() > 1
        if is_reading:
            readings.append(column)
    return readings


def arrange(file: TableFile, roles: Roles, cells: Cells, *, may_lack_time: bool) -> Arrangement:
    """`may_lack_time` says that the file's order holds if no column is found that orders the rows."""
    episode = _numbered([cells.labels[column].codes for column in roles.labels], cells.rows)
    order = np.argsort(episode, kind="stable")
    first = np.diff(episode[order], prepend=-1) != 0
    flagged = _flagged(roles, cells)
    times = None if roles.clock is None else cells.numbers[roles.clock][order]

    if roles.step is None and not may_lack_time:
        times = _trusted_times(file, roles, times, first, flagged[order])
    if times is None:
        arrangement = Arrangement(order, first, None)
        if not may_lack_time:
            _refuse_returning_episodes(file, arrangement, flagged[order])
    else:
        if roles.episode is None:
            first |= _restarts(times, first, flagged[order])
        arrangement = _in_time(Arrangement(order, first, times))
    if roles.episode is not None:
        return arrangement
    if not roles.flags and arrangement.first.sum() == episode.max() + 1:
        raise missing_column(file, "episode", "episode")
    ends = flagged[arrangement.order]
    starts_with_end = ends[0] and not ends[-1] and not (ends[1:] & ends[:-1]).any()
    if starts_with_end and times is None and not may_lack_time:
        raise InputError(
            f"The first row of {file.path} ends an episode and the last does not, so the newest may come first. Name "
            "the column that orders the rows with --columns.step. If they are in order, give --columns.step ''."
        )
    return arrangement._replace(first=arrangement.first | np.roll(ends, 1))


def by_first_date(arrangement: Arrangement) -> Arrangement:
    """Puts dated episodes in the order in which they began."""
    order, first, times = arrangement
    if times is None or not are_dates(times) or (np.diff(times[first]) >= 0).all():
        return arrangement
    began = times[first][np.cumsum(first) - 1]
    rows = np.argsort(began, kind="stable")
    return Arrangement(order[rows], first[rows], times[rows])


def are_dates(times: Float[np.ndarray, " rows"]) -> bool:
    return bool(times[0] >= LEAST_UNIX_TIME)


def _numbered(labels: Sequence[Int[np.ndarray, " rows"]], rows: int) -> Int[np.ndarray, " rows"]:
    """Numbers the combinations of labels in the order in which they first appear."""
    if len(labels) <= 1:
        return labels[0] if labels else np.zeros(rows, np.int32)
    starts = np.flatnonzero(np.any([np.diff(codes, prepend=-1) for codes in labels], axis=0))
    keys = np.ravel_multi_index([codes[starts] for codes in labels], [codes.max() + 1 for codes in labels])
    _, appearances, combinations = np.unique(keys, return_index=True, return_inverse=True)
    numbers = appearances.argsort().argsort()[combinations]
    return np.repeat(numbers.astype(np.int32), np.diff(starts, append=rows))


def _flagged(roles: Roles, cells: Cells) -> Flags:
    flagged = np.zeros(cells.rows, bool)
    for column in roles.flags:
        flagged |= cells.numbers[column] != 0
    return flagged


def _separates_episodes(
    file: TableFile, roles: Roles, cells: Cells, column: int, episode: Int[np.ndarray, " rows"]
) -> bool:
    """Whether the flags or the steps show that there is more than one episode where `column` changes within one."""
    changes = (np.diff(cells.labels[column].codes) != 0) & (np.diff(episode) == 0)
    flagged = _flagged(roles, cells)
    at_an_end = flagged[1:] | flagged[:-1]
    if roles.clock is not None:
        times = cells.numbers[roles.clock]
        strides = np.diff(times)
        if (strides[changes] == 0).any():
            return True
        at_an_end |= strides * _direction(strides) < 0
    if at_an_end[changes].all():
        return True
    if roles.episode is not None and np.bincount(episode, flagged).max() > 1:
        return True
    if roles.episode is not None and roles.step is not None:
        steps = cells.numbers[roles.step]
        order = np.lexsort([steps, episode])
        return bool(((np.diff(steps[order]) == 0) & (np.diff(episode[order]) == 0)).any())
    if roles.clock is None and not roles.flags:
        raise InputError(
            f"The column {file.names[column]!r} of {file.path} changes within an episode. If it is a feature, list it "
            "in --columns.features. If it tells episodes apart, add a step column, or name one with --columns.step."
        )
    return False


def _direction(strides: Float[np.ndarray, " strides"]) -> int:
    """1 if most rows follow the one above them, and -1 if the newest comes first."""
    return -1 if (strides < 0).sum() > (strides > 0).sum() else 1


def _trusted_times(
    file: TableFile, roles: Roles, times: Float[np.ndarray, " rows"] | None, first: Flags, flagged: Flags
) -> Float[np.ndarray, " rows"] | None:
    """The times of a column that the user did not name, if they are to order the rows."""
    if times is not None and are_dates(times):
        return times
    if roles.episode is None:
        flags_confirm_order = flagged[-1] and not flagged[0]
    else:
        flags_confirm_order = (flagged & ~first).any() and not (flagged & ~np.roll(first, -1)).any()
    if flags_confirm_order or first.all():
        return None
    if times is None or roles.time is None:
        doubtful = unread_times(file, roles)
        problem = "is not in ISO 8601, such as 2026-01-31T18:00, so it cannot order the rows"
    elif (np.diff(times)[~first[1:]] < 0).mean() <= _MOST_FALLING_SHARE:
        return None
    elif flagged.any():
        return times
    else:
        doubtful = [roles.time]
        problem = "runs against the order of the rows. If it orders them, name it with --columns.step"
    for column in doubtful:
        raise InputError(
            f"The column {file.names[column]!r} of {file.path} {problem}. If the rows are in order, give "
            "--columns.step ''."
        )
    return None


def _restarts(times: Float[np.ndarray, " rows"], first: Flags, flagged: Flags) -> Flags:
    """The rows at which a count or a clock starts again. There are none if the rows are only shuffled."""
    strides = np.diff(times, prepend=times[0])
    forwards = strides * _direction(strides[~first])
    restarts = ~first & (forwards < 0 if are_dates(times) else forwards <= 0)
    follow_flags = (flagged | np.roll(flagged, 1))[restarts].all()
    if follow_flags or (not are_dates(times) and len(np.unique(times)) < len(times)):
        return restarts
    return np.zeros_like(first)


def _in_time(arrangement: Arrangement) -> Arrangement:
    order, first, times = arrangement
    assert times is not None
    strides = np.diff(times, prepend=times[0])
    if (first | (strides > 0)).all():
        return arrangement
    direction = _direction(strides[~first])
    if are_dates(times):
        # A local time repeats an hour of the night when the clocks go back.
        forwards = direction * strides
        is_an_hour_short = np.isclose(forwards + _HOUR, np.median(forwards[~first]))
        goes_back = ~first & (forwards <= 0) & is_an_hour_short & (times % (24 * _HOUR) < _LATEST_CLOCK_CHANGE)
        times = times + direction * _HOUR * np.cumsum(goes_back)
    # The last key is the one that sorts first.
    rows = np.lexsort([direction * order, times, np.cumsum(first)])
    return Arrangement(order[rows], first, times[rows])


def _refuse_returning_episodes(file: TableFile, arrangement: Arrangement, flagged: Flags) -> None:
    """Rows of one name that lie apart may be one episode or several. They are one if it has one flag, at its end."""
    order, first, _ = arrangement
    returns = ~first & (np.diff(order, prepend=0) != 1)
    # Copies that were logged side by side take turns on nearly every row.
    if not returns.any() or returns.sum() > (~first).sum() / 2:
        return
    ends_with_flag = flagged[np.roll(first, -1)]
    if not ends_with_flag[(np.cumsum(first) - 1)[returns]].all():
        raise InputError(
            f"Episodes of {file.path} come back after others. Give separate ones their own names, or name the column "
            "that orders their rows with --columns.step."
        )
