"""Finds the columns of a table that are known only after the action, and so cannot be features."""

import itertools
from typing import NoReturn

import numpy as np
from jaxtyping import Float

from jaxdaw.core.naming import folded
from jaxdaw.datasets.cells import Cells
from jaxdaw.datasets.column_names import LAGGED, OUTCOME
from jaxdaw.datasets.noisy_outcomes import is_parted_by_a_choice, tied_only_through_the_action
from jaxdaw.datasets.roles import Roles
from jaxdaw.datasets.table_file import TableFile
from jaxdaw.errors import InputError

_MOST_ROWS = 2000
# In fewer rows than so many for each action, a column can follow the action by chance.
_LEAST_REPEATS = 15
_NEARLY_ONE = 0.999
# A column with fewer values, such as a switch or a mode, often agrees with another by design.
_LEAST_VALUES = 10
# With more features, such as pixels, there are too many pairs to compare.
_MOST_PAIRED = 64


def without_outcomes(file: TableFile, roles: Roles, cells: Cells) -> Roles:
    """A column's place, name and values may each mark it as an outcome. One mark is refused, and two drop it."""
    if roles.is_trace or len(roles.features) == 1:
        return roles
    rows = np.random.default_rng(0).choice(cells.rows, min(cells.rows, _MOST_ROWS), replace=False)
    actions = np.stack([cells.numbers[column][rows] for column in roles.action], axis=1)
    reward = cells.numbers[roles.reward][rows]
    late = set(roles.late)
    features = []
    for column in roles.features:
        name = file.names[column]
        values = cells.numbers[column][rows]
        is_late = column in late
        is_named = bool(OUTCOME.fullmatch(folded(name)))
        follows = _follows_action(values, actions, reward, is_suspect=is_late or is_named)
        follows = follows or _is_idle_with_a_choice(values, actions)
        marks = {
            "comes after the action": is_late,
            "is named as an outcome": is_named,
            "follows from the action": follows,
        }
        found = [mark for mark, applies in marks.items() if applies]
        if len(found) == 1:
            _refuse(file, column, found[0])
        if not found:
            features.append(column)
    if not features:
        raise InputError(f"{file.path} has no column that is known before the action. List --columns.features.")
    roles = roles._replace(features=features)
    if len(features) > 1 and cells.rows >= 2 * _LEAST_REPEATS:
        _refuse_derived(file, roles, cells)
        _refuse_noisy(file, {column: cells.numbers[column][rows] for column in features}, actions)
    return roles


def _refuse_derived(file: TableFile, roles: Roles, cells: Cells) -> None:
    """Refuses a feature that is made from what comes later. Values cannot show which of two came first."""
    head = {column: cells.numbers[column][:_MOST_ROWS] for column in (*roles.features, *roles.action, roles.reward)}
    varied = [column for column in roles.features if len(np.unique(head[column])) >= _LEAST_VALUES]
    for column in varied:
        if _are_proportional(head[column], head[roles.reward]):
            _refuse(file, column, "is the reward in other units")
    if len(varied) > _MOST_PAIRED:
        return
    for column, other in itertools.permutations(varied, 2):
        other_name = file.names[other].strip()
        is_lag = any(LAGGED.fullmatch(folded(file.names[each])) for each in (column, other))
        if not is_lag and _is_next_value(head[column], head[other]):
            _refuse(file, column, f"holds what {other_name!r} has in the row below")
        is_product = any(_are_proportional(head[column], head[action] * head[other]) for action in roles.action)
        if is_product and not _are_proportional(head[column], head[other]):
            _refuse(file, column, f"follows from the action times {other_name!r}")


def _refuse_noisy(
    file: TableFile, features: dict[int, Float[np.ndarray, " rows"]], actions: Float[np.ndarray, "rows size"]
) -> None:
    """A reading can make these patterns too, so they never help to drop a column."""
    varied = [column for column, values in features.items() if len(np.unique(values)) >= _LEAST_VALUES]
    for column in varied:
        if is_parted_by_a_choice(features[column], actions):
            _refuse(file, column, "follows from the action, up to noise")
    if not 1 < len(varied) <= _MOST_PAIRED:
        return
    are_tied = tied_only_through_the_action(np.stack([features[column] for column in varied], 1, dtype=float), actions)
    if are_tied.any():
        names = " and ".join(repr(file.names[column].strip()) for column in itertools.compress(varied, are_tied))
        raise InputError(
            f"In {file.path}, only the action ties {names} to the other features, so some feature seems to follow "
            "from the action. List the columns that are known when the policy acts with --columns.features."
        )


def _refuse(file: TableFile, column: int, mark: str) -> NoReturn:
    raise InputError(
        f"The column {file.names[column].strip()!r} of {file.path} {mark}, so it may not be known when the policy "
        "acts. List the columns that are known then with --columns.features."
    )


def _is_next_value(values: Float[np.ndarray, " rows"], other: Float[np.ndarray, " rows"]) -> bool:
    """Whether `values` foretell most changes of `other`. They cannot foretell the start of an episode."""
    changes = np.diff(other) != 0
    return bool((values[:-1] == other[1:])[changes].mean() > 0.5)


def _is_idle_with_a_choice(values: Float[np.ndarray, " rows"], actions: Float[np.ndarray, "rows size"]) -> bool:
    """Whether an amount is 0 under one action, and only then, as the energy that a heater used is."""
    is_zero = values == 0
    if is_zero.sum() < _LEAST_REPEATS or len(np.unique(values)) < _LEAST_VALUES:
        return False
    return any(((action == action[is_zero][0]) == is_zero).all() for action in actions.T)


def _follows_action(
    values: Float[np.ndarray, " rows"],
    actions: Float[np.ndarray, "rows size"],
    reward: Float[np.ndarray, " rows"],
    *,
    is_suspect: bool,
) -> bool:
    """Whether the action alone settles the values.

    A rule that copies a switch, or is proportional to a reading, looks the same. Those count only for a column that
    `is_suspect`, or that is the reward in other units.
    """
    if len(values) < 2 * _LEAST_REPEATS or np.ptp(values) == 0:
        return False
    is_suspect = is_suspect or _are_proportional(values, reward)
    for action in actions.T:
        choices = len(np.unique(action))
        if choices * _LEAST_REPEATS <= len(action):
            is_settled = len(np.unique(action + 1j * values)) == choices
            is_switch = np.isin(values, (0, 1)).all() or (values == action).all()
            if is_settled and (is_suspect or not is_switch):
                return True
        elif is_suspect and any(_are_proportional(values, form) for form in (action, abs(action), action**2)):
            return True
    return False


def _are_proportional(one: Float[np.ndarray, " rows"], other: Float[np.ndarray, " rows"]) -> bool:
    return bool(np.ptp(one) > 0 and np.ptp(other) > 0 and abs(np.corrcoef(one, other)[0, 1]) > _NEARLY_ONE)
