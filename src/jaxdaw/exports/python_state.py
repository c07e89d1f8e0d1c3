"""Writes the Python that keeps a tree's added features and its rate limit, as `PolicyState` does."""

import numpy as np

from jaxdaw.core.policy_state import PolicyState
from jaxdaw.core.policy_state.lags import ActionLags, ObservationLags
from jaxdaw.exports.legend import has_whole_actions
from jaxdaw.exports.python_fallback import FALLBACK_PARAMETER
from jaxdaw.exports.python_totals import INFO_PARAMETER, totals_helpers

USAGE = """Call act(observation, state) with a raw observation.

state is a dict that act keeps up to date. Start each episode with an empty one."""

_TABLES = '''# For each tracked pair: the measured place in x, and the wanted place or else the wanted value.
_TRACKED = {tracked}
_SUM_LIMIT = {sum_limit!r}
_LAGS = {lags}
_LAGGED = {lagged}
# The actions that stand for those before an episode, and the most that an action may change in a step.
_RESTING = {resting}
_RATE_LIMIT = {rate_limit}
# The order in which the added features follow the observation in x.
_ORDER = {order}


def _with_added(x, state, totals=()):
    """x with the added features, and the next state but for its actions."""
    added, errors = [], []
    for index, (measured, wanted, constant) in enumerate(_TRACKED):
        error = _float32((constant if wanted is None else x[wanted]) - x[measured])
        last, total, largest = state["errors"][index] if state else (error, 0.0, 0.0)
        largest = max(largest, abs(error))
        limit = _float32(_SUM_LIMIT * largest)
        total = min(max(_float32(total + error), -limit), limit)
        added += [error, _float32(error - last), total]
        errors.append((error, total, largest))
    present = [x[place] for place in _LAGGED]
    observations = state["observations"] if state else [present] * _LAGS
    for earlier in observations + state.get("actions", _RESTING):
        added += earlier
    added += totals
    following = {{"errors": errors, "observations": ([present] + observations)[:_LAGS]}}
    return x + [added[place] for place in _ORDER], following


def _applied(asked, state):
    """The action's numbers, within the rate limit."""
    action = [_float32(number) for number in _flat(asked)[0]]
    for index, limit in enumerate(_RATE_LIMIT if state else []):
        last = state["actions"][0][index]
        action[index] = min(max(action[index], _float32(last - limit)), _float32(last + limit))
    return action


'''

_ACT = """

def act(observation, state{parameters}):
    x, following = _with_added(_read(observation), state)
    action = _applied({asked}, state)
    state.update(following, actions=([action] + state.get("actions", _RESTING))[: len(_RESTING)])
    return {action}
"""

_ACT_WITH_TOTALS = """

def act(observation, state{parameters}):
    x = _read(observation)
    totals = _totals(x, state, info)
    x, following = _with_added(x, state, totals)
    action = _applied({asked}, state)
    state.update(following, actions=([action] + state.get("actions", _RESTING))[: len(_RESTING)])
    state.update(totals=totals, applied=action)
    return {action}
"""


def state_helpers(state: PolicyState) -> str:
    added = state.added
    observations = state.pieces.get("observations")
    actions = state.pieces.get("actions")
    totals = "" if state.limits is None else totals_helpers(state.limits)
    return totals + _TABLES.format(
        tracked=[(pair.measured, pair.wanted, _rounded(pair.constant)) for pair in added.tracked],
        sum_limit=_rounded(added.sum_limit),
        lags=added.lags,
        lagged=observations.places if isinstance(observations, ObservationLags) else [],
        resting=[actions.resting.tolist()] * actions.lags if isinstance(actions, ActionLags) else [],
        rate_limit=[_rounded(limit) for limit in added.rate_limit],
        order=state.order,
    )


def applied_numbers(state: PolicyState) -> list[str]:
    """Returns an expression for each element of the action that `act` gives."""
    space = state.own.action
    template = "round(action[{}])" if has_whole_actions(space) else "action[{}]"
    return [template.format(index) for index in range(int(np.prod(space.shape)))]


def stateful_act(state: PolicyState, mask_parameter: str, action: str, *, hands_over: bool) -> str:
    """Writes `act`, around the tree's `_ask`. `mask_parameter` is empty, or starts with a comma."""
    parameters = mask_parameter if state.limits is None else mask_parameter + INFO_PARAMETER
    asked = f"_ask(observation, x{mask_parameter.removesuffix('=None')})"
    if hands_over:
        parameters += FALLBACK_PARAMETER
        asked = f"fallback(observation) if outside(observation) else {asked}"
    template = _ACT if state.limits is None else _ACT_WITH_TOTALS
    return template.format(parameters=parameters, asked=asked, action=action)


def _rounded(number: float) -> float:
    return float(np.float32(number))
