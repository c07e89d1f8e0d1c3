"""Finds the columns of a table that are known only after the action, and so cannot be features."""

import numpy as np
from jaxtyping import Float

from jaxdaw.core.naming import folded
from jaxdaw.datasets.cells import Cells
from jaxdaw.datasets.column_names import OUTCOME
from jaxdaw.datasets.roles import Roles
from jaxdaw.datasets.table_file import TableFile
from jaxdaw.errors import InputError

_MOST_ROWS = 2000
# In fewer rows than so many for each action, a column can follow the action by chance.
_LEAST_REPEATS = 15
_NEARLY_ONE = 0.999


def without_outcomes(file: TableFile, roles: Roles, cells: Cells) -> Roles:
    """A column's place, name and values may each mark it as an outcome. One mark is refused, and two drop it."""
    if roles.is_trace or len(roles.features) == 1:
        return roles
    rows = np.random.default_rng(0).choice(cells.rows, min(cells.rows, _MOST_ROWS), replace=False)
    actions = np.stack([cells.numbers[column][rows] for column in roles.action], axis=1)
    reward = cells.numbers[roles.reward][rows]
    features = []
    for column in roles.features:
        name = file.names[column].strip()
        is_late = column in roles.late
        is_named = bool(OUTCOME.fullmatch(folded(name)))
        follows = _follows_action(cells.numbers[column][rows], actions, reward, is_suspect=is_late or is_named)
        marks = {
            "comes after the action": is_late,
            "is named as an outcome": is_named,
            "follows from the action": follows,
        }
        found = [mark for mark, applies in marks.items() if applies]
        if len(found) == 1:
            raise InputError(
                f"The column {name!r} of {file.path} {found[0]}, so it may not be known when the policy acts. List "
                "the columns that are known then with --columns.features."
            )
        if not found:
            features.append(column)
    if not features:
        raise InputError(f"{file.path} has no column that is known before the action. List --columns.features.")
    return roles._replace(features=features)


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
    return bool(np.ptp(other) > 0 and abs(np.corrcoef(one, other)[0, 1]) > _NEARLY_ONE)
