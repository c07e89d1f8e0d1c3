"""A control law: for each action, a sum of a constant, gains on features, and an integral of the tracked errors."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxdaw.core.naming import component_names
from jaxdaw.core.spaces import Box, RawAction, Spaces
from jaxdaw.core.steps import Percept
from jaxdaw.networks.trees.features import columns_of
from jaxdaw.networks.trees.sparse import clipped, raw_columns
from jaxdaw.policies.branches import ROOT, Branches
from jaxdaw.policies.stateful import StatefulPolicy


class Law(NamedTuple):
    """Its numbers are in the environment's own units. A batch of laws has a further first axis."""

    gains: Any
    """A set that always counts, and one for each branch, which is added where that holds.

    A set has a row for each action: the constant, a gain for each feature, and an integral gain for each tracked pair.
    """
    branches: Branches

    @staticmethod
    def blank(spaces: Spaces, branches: int) -> "Law":
        shape = (1 + branches, math.prod(spaces.action.shape), 1 + spaces.size + len(spaces.tracked))
        return Law(np.zeros(shape), Branches.blank(branches, spaces.size))

    @property
    def numbers(self) -> int:
        return int(np.count_nonzero(self.gains)) + self.branches.size

    def packed(self) -> "Law":
        """The same law, with its unused branches last."""
        tests, limits, inside = self.branches
        order = np.argsort(~self.branches.used, kind="stable")
        branches = Branches(tests[order], limits[order], inside[np.ix_(order, order)])
        return Law(self.gains[np.append(0, 1 + order)], branches)

    def step(
        self, integrals: Float[Array, "batch actions"], percept: Percept, space: Box, error_columns: tuple[int, ...]
    ) -> tuple[Float[Array, "batch actions"], Float[Array, "batch actions"]]:
        """Gives the next integrals and the action. A batch of laws has one for each percept."""
        x = raw_columns(percept.observation)
        width = 1 + x.shape[1]
        holds = self.branches.hold(x)
        gains = self.gains[..., 0, :, :]
        for branch in range(holds.shape[1]):
            gains = gains + jnp.where(holds[:, branch, None, None], self.gains[..., 1 + branch, :, :], 0)
        direct = gains[..., 0] + (gains[..., 1:width] * x[:, None]).sum(axis=2)
        if not error_columns:
            return integrals, clipped(direct, space)
        errors = jnp.stack([x[:, column] for column in error_columns], axis=1)
        integrals = jnp.where(percept.first[:, None], 0, integrals)
        grown = integrals + (gains[..., width:] * errors[:, None]).sum(axis=2)
        # Against windup, an integral grows only until the action reaches its bound.
        _, _, low, high = space.scaling()
        integrals = jnp.clip(grown, jnp.minimum(integrals, low - direct), jnp.maximum(integrals, high - direct))
        return integrals, clipped(direct + integrals, space)


class LawPolicy(eqx.Module):
    """A law has no randomness of its own. Its memory is its integrals, and it has none if it tracks nothing."""

    law: Law
    space: Box = eqx.field(static=True)
    error_columns: tuple[int, ...] = eqx.field(static=True)

    def blank_memory(self, batch: int) -> Float[Array, "batch actions"] | None:
        return self._no_integrals(batch) if self.error_columns else None

    def __call__(self, memory: Any, percept: Percept, key: PRNGKeyArray | None) -> tuple[Any, Any]:
        integrals = self._no_integrals(len(percept.first)) if memory is None else memory
        integrals, action = self.law.step(integrals, percept, self.space, self.error_columns)
        return (integrals if self.error_columns else None), RawAction(action)

    def scores(self, percept: Percept) -> Float[Array, "batch actions"]:
        return self.scores_with_memory(None, percept)

    def scores_with_memory(self, memory: Any, percept: Percept) -> Float[Array, "batch actions"]:
        _, action = self(memory, percept, None)
        return action.values

    def _no_integrals(self, batch: int) -> Float[Array, "batch actions"]:
        return jnp.zeros((batch, math.prod(self.space.shape)))


def error_columns(spaces: Spaces) -> tuple[int, ...]:
    return tuple(pair.error for pair in spaces.tracked)


def text_of_law(policy: Any, spaces: Spaces) -> str | None:
    """`None` unless a stored policy, of a run in these spaces, is a law."""
    if isinstance(policy, StatefulPolicy):
        return text_of_law(policy.inner, policy.spaces)
    return law_text(jax.device_get(policy.law), spaces) if isinstance(policy, LawPolicy) else None


def law_text(law: Law, spaces: Spaces) -> str:
    """Writes a law as an engineer would. `spaces` are the agent's."""
    assert isinstance(spaces.action, Box)
    features = [column.name for column in columns_of(spaces)]
    errors = [features[column] for column in error_columns(spaces)]
    always, *scheduled = np.asarray(law.gains)
    places = ["action"] if len(always) == 1 else [f"action[{place}]" for place in range(len(always))]
    actions = component_names(spaces) or places

    def written(row: np.ndarray) -> str:
        width = 1 + len(features)
        direct = _sum(row[:width], ["", *features])
        if not row[width:].any():
            return direct
        integral = f"integral({_sum(row[width:], errors)})"
        return f"{direct} + {integral}" if row[:width].any() else integral

    def branch_lines(parent: int) -> Iterator[str]:
        for branch in law.branches.children(parent):
            test = law.branches.tests[branch]
            column = int(np.abs(test).argmax())
            limit = _number(test[column] * law.branches.limits[branch])
            yield f"if {features[column]} {'<' if test[column] > 0 else '>'} {limit}:"
            for action, row in zip(actions, scheduled[branch], strict=True):
                if row.any():
                    yield f"    {action} += {written(row)}"
            yield from (f"    {line}" for line in branch_lines(branch))

    lines = []
    for pair, error in zip(spaces.tracked, errors, strict=True):
        wanted = _number(pair.constant) if pair.wanted is None else features[pair.wanted]
        lines.append(f"{error} = {wanted} - {features[pair.measured]}")
    lines += [f"{action} = {written(row)}" for action, row in zip(actions, always, strict=True)]
    lines += branch_lines(ROOT)
    _, _, lows, highs = spaces.action.scaling()
    for action, low, high in zip(actions, lows, highs, strict=True):
        if min(abs(low), abs(high)) < np.finfo(np.float32).max:
            lines.append(f"{action} = clip({action}, {_number(low)}, {_number(high)})")
    return "\n".join(lines) + "\n"


def _sum(gains: Float[np.ndarray, " terms"], names: list[str]) -> str:
    terms = [
        f"{_number(gain)} * {name}" if name else _number(gain) for gain, name in zip(gains, names, strict=True) if gain
    ]
    return " + ".join(terms).replace(" + -", " - ") or "0"


def _number(value: Any) -> str:
    """The fewest digits that give the same float32."""
    return str(np.float32(value) + np.float32(0)).removesuffix(".0")
