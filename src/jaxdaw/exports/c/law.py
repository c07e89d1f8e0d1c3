"""Writes a control law as an engineer would: named errors, a sum for each action, and an integral with anti-windup."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import jax
import numpy as np
from jaxtyping import Float

from jaxdaw.core.naming import component_names
from jaxdaw.core.policy_state.lags import ActionLags
from jaxdaw.core.spaces import Box, Spaces
from jaxdaw.exports.c.costs import code_costs
from jaxdaw.exports.c.operations import FLOAT
from jaxdaw.exports.c.program import Block
from jaxdaw.exports.c.statements import MULTIPLY_ADD, OTHER
from jaxdaw.exports.c.text import distinct, identifier, literal
from jaxdaw.exports.c.translation import Translation
from jaxdaw.policies.branches import ROOT
from jaxdaw.policies.law import Law, LawPolicy
from jaxdaw.policies.protocol import Policy
from jaxdaw.policies.stateful import StatefulPolicy, without_state

_CLAMP = """/* NaN gives the lower bound. */
static float clamp(float value, float low, float high) { return value > low ? (value < high ? value : high) : low; }
"""

_INTEGRATE = """/* Against windup, an integral grows only as far as the room that the action has left. */
static float integrate(float integral, float growth, float lowest, float highest) {
    return clamp(integral + growth, integral < lowest ? integral : lowest, integral > highest ? integral : highest);
}
"""
_CLAMP_OPERATIONS = 4
_INTEGRATE_OPERATIONS = 12


def written_law(policy: Policy, spaces: Spaces, hands_over: bool = False) -> Translation | None:
    """Returns `None` for any other policy, and for a law with lags or whole actions, which is translated instead."""
    inner = without_state(policy)
    if not isinstance(inner, LawPolicy) or not np.issubdtype(inner.space.dtype, np.floating):
        return None
    agent_spaces = policy.spaces if isinstance(policy, StatefulPolicy) else spaces
    law = _NamedLaw(jax.device_get(inner.law), agent_spaces, hands_over)
    return law.translation() if law.used <= law.features.keys() else None


@dataclass(frozen=True)
class _NamedLaw:
    law: Law
    spaces: Spaces
    """The agent's, with the added features."""
    hands_over: bool

    @property
    def actions(self) -> list[str]:
        names = component_names(self.spaces) or [str(place) for place in range(self.law.gains.shape[1])]
        return distinct([identifier(name) for name in names])

    @property
    def rate_limit(self) -> tuple[float, ...]:
        return self.spaces.added.rate_limit if self.spaces.added else ()

    @property
    def features(self) -> dict[int, tuple[str, str]]:
        """The name and the value of each feature that can be written here, by its place."""
        own = self.spaces.own
        labels = own.feature_names if len(own.feature_names) == own.size else map(str, range(own.size))
        labels = distinct([identifier(label) for label in labels])
        features = {place: (f"x_{label}", f"x[{place}]") for place, label in enumerate(labels)}
        tracked = self.spaces.tracked
        for place, label in enumerate(distinct([labels[pair.measured] for pair in tracked])):
            pair = tracked[place]
            wanted = literal(float(pair.constant)) if pair.wanted is None else f"x_{labels[pair.wanted]}"
            features[pair.error] = (f"error_{label}", f"{wanted} - x_{labels[pair.measured]}")
            change = f"state->started ? error_{label} - state->last_error[{place}] : 0.0f"
            features[pair.change] = (f"change_{label}", change)
        if self.spaces.added and self.rate_limit and not self.spaces.added.lags:
            resting = ActionLags(own, 1).resting.tolist()
            for place, name in enumerate(self.actions):
                value = f"state->started ? state->last_action[{place}] : {literal(resting[place])}"
                features[own.size + 3 * len(tracked) + place] = (f"previous_{name}", value)
        return features

    @property
    def used(self) -> set[int]:
        """The places of the features that the law needs, directly or through another."""
        has_gain = np.any(self.law.gains, axis=(0, 1))[1:]
        is_tested = self.law.branches.tests.any(axis=0)
        used = set(np.flatnonzero(has_gain[: self.spaces.size] | is_tested).tolist())
        for pair, is_integrated in zip(self.spaces.tracked, has_gain[self.spaces.size :], strict=True):
            if is_integrated or used & {pair.error, pair.change}:
                used |= {pair.error, pair.measured, pair.measured if pair.wanted is None else pair.wanted}
        return used

    def translation(self) -> Translation:
        features = self.features
        step = [f"const float {features[place][0]} = {features[place][1]};" for place in sorted(self.used)]
        step += self._test_lines(ROOT)
        for place in range(len(self.actions)):
            step += ["", *self._action_lines(place)]
        remembered = [(place, pair) for place, pair in enumerate(self.spaces.tracked) if pair.change in self.used]
        step += ["", *(f"state->last_error[{place}] = {features[pair.error][0]};" for place, pair in remembered)]

        integrals = int(self.law.gains[..., 1 + self.spaces.size :].any(axis=(0, 2)).sum())
        sizes = {
            "integral": len(self.actions) if integrals else 0,
            "last_error": len(self.spaces.tracked) if remembered else 0,
            "last_action": len(self.rate_limit),
        }
        clamps = len(self.actions) + len(self.rate_limit)
        others = (
            len(self.used) + self.law.branches.size + _CLAMP_OPERATIONS * clamps + _INTEGRATE_OPERATIONS * integrals
        )
        operations = Counter({MULTIPLY_ADD: int(np.count_nonzero(self.law.gains[..., 1:])), OTHER: others})
        memory = {name: Block(size, FLOAT) for name, size in sizes.items() if size}
        return Translation(
            reset=[f"for (int i = 0; i < {memory[name].size}; i++) state->{name}[i] = 0.0f;" for name in memory],
            step=step,
            memory=memory,
            buffers={},
            definitions=[_CLAMP, _INTEGRATE] if integrals else [_CLAMP],
            costs=code_costs(operations, terms=2 * operations.total(), variables=len(self.used) + 2 * clamps),
        )

    def _names(self) -> list[str]:
        features = self.features
        return [features[place][0] if place in features else "" for place in range(self.spaces.size)]

    def _test_lines(self, parent: int) -> Iterator[str]:
        branches = self.law.branches
        around = "" if parent == ROOT else f"{_flag(parent)} && "
        for branch in branches.children(parent):
            tested = _sum(branches.tests[branch], self._names(), constant=0)
            yield f"const int {_flag(branch)} = {around}{tested} < {literal(float(branches.limits[branch]))};"
            yield from self._test_lines(branch)

    def _action_lines(self, place: int) -> Iterator[str]:
        assert isinstance(self.spaces.action, Box)
        low, high = map(literal, self.spaces.action.scaling()[2:, place].tolist())
        name = self.actions[place]
        names = self._names()
        errors = [names[pair.error] for pair in self.spaces.tracked]
        direct = self.law.gains[:, place, : 1 + len(names)]
        integral_gains = self.law.gains[:, place, 1 + len(names) :]
        yield from _scheduled_sum(f"u_{name}", direct, names)
        if integral_gains.any():
            without_constants = np.pad(integral_gains, [(0, 0), (1, 0)])
            yield from _scheduled_sum(f"growth_{name}", without_constants, errors)
            integral = f"state->integral[{place}]"
            when = "if (!outside) " if self.hands_over else ""
            yield f"{when}{integral} = integrate({integral}, growth_{name}, {low} - u_{name}, {high} - u_{name});"
            yield f"u_{name} += {integral};"
        if self.hands_over:
            yield f"if (outside) u_{name} = ruled[{place}];"
        yield f"action[{place}] = clamp(u_{name}, {low}, {high});"
        if self.rate_limit:
            last = f"state->last_action[{place}]"
            limit = literal(float(self.rate_limit[place]))
            yield f"if (state->started) action[{place}] = clamp(action[{place}], {last} - {limit}, {last} + {limit});"
            yield f"{last} = action[{place}];"


def _flag(branch: int) -> str:
    return f"in_branch_{branch + 1}"


def _scheduled_sum(variable: str, rows: Float[np.ndarray, "sets terms"], names: Sequence[str]) -> Iterator[str]:
    """Each row starts with its constant."""
    always, *scheduled = rows
    yield f"float {variable} = {_sum(always[1:], names, always[0])};"
    for branch, row in enumerate(scheduled):
        if row.any():
            yield f"if ({_flag(branch)}) {variable} += {_sum(row[1:], names, row[0])};"


def _sum(gains: Float[np.ndarray, " terms"], names: Sequence[str], constant: float) -> str:
    terms = [literal(float(constant))] if constant else []
    for gain, name in zip(gains.tolist(), names, strict=True):
        if gain:
            terms.append({1: name, -1: f"-{name}"}.get(gain, f"{literal(gain)} * {name}"))
    return " + ".join(terms).replace("+ -", "- ") or "0.0f"
