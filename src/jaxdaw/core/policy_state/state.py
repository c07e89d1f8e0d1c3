"""All the pieces of a policy's state together, as they stand between an environment and an agent."""

import dataclasses
import functools
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxdaw.core.limits import Limits, told
from jaxdaw.core.naming import all_feature_names
from jaxdaw.core.policy_state.errors import Errors
from jaxdaw.core.policy_state.lags import ActionLags, ObservationLags
from jaxdaw.core.policy_state.protocol import Feature, Piece, columns_at
from jaxdaw.core.policy_state.rate_limit import RateLimit
from jaxdaw.core.policy_state.totals import Totals
from jaxdaw.core.spaces import Added, Box, Choices, RawAction, Spaces
from jaxdaw.core.steps import Percept, Step

Memory = dict[str, Any]
"""Each piece's memory, by the piece's name."""


@dataclass(frozen=True)
class PolicyState:
    own: Spaces
    """The environment's spaces."""
    added: Added

    @staticmethod
    def of(spaces: Spaces) -> "PolicyState | None":
        """The state that an agent's spaces were widened for, if they were."""
        return None if spaces.added is None else PolicyState(spaces.own, spaces.added)

    @property
    def limits(self) -> Limits | None:
        """The limits, if it keeps totals for them."""
        return Limits.of(self.own) if self.added.totals else None

    @functools.cached_property
    def pieces(self) -> dict[str, Piece]:
        """Features are added in this order, and an action passes through the pieces in it."""
        added = self.added
        pieces: dict[str, Piece] = {}
        if added.tracked:
            pieces["errors"] = Errors(added.tracked, added.sum_limit)
        if added.lags:
            pieces["observations"] = ObservationLags(self.own, added.lags)
        if added.lags or added.rate_limit:
            pieces["actions"] = ActionLags(self.own, max(added.lags, 1))
        if self.limits is not None:
            pieces["totals"] = Totals(self.limits)
        if added.rate_limit:
            assert isinstance(self.own.action, Box)
            pieces["reach"] = RateLimit(self.own.action, added.rate_limit)
        return pieces

    @functools.cached_property
    def features(self) -> list[Feature]:
        """In the order of the pieces. An agent finds the numbers among them first, and then the choices."""
        return [feature for piece in self.pieces.values() for feature in piece.features]

    @property
    def order(self) -> list[int]:
        """For each added feature as the agent finds it, its place among `features`."""
        return sorted(range(len(self.features)), key=lambda place: self.features[place].is_choice)

    @property
    def spaces(self) -> Spaces:
        """The agent's spaces."""
        own = self.own
        numbers = [each for each in self.features if not each.is_choice]
        choices = [each for each in self.features if each.is_choice]
        arrays = {}
        if numbers:
            low = tuple(each.low for each in numbers)
            high = tuple(each.high for each in numbers)
            arrays["added"] = Box((len(numbers),), "float32", low, high, own.rules)
        if choices:
            sizes = tuple(int(each.high - each.low) + 1 for each in choices)
            arrays["added_choices"] = Choices((len(choices),), "int64", sizes, tuple(int(each.low) for each in choices))
        return dataclasses.replace(
            own,
            observation=(*own.observation, *arrays.values()),
            paths=(*(("observation", *path) for path in own.paths), *((key,) for key in arrays)),
            feature_names=(*all_feature_names(own), *(each.name for each in numbers + choices)),
            added=self.added,
        )

    def start(self, percept: Percept) -> Memory:
        return {name: piece.start(percept) for name, piece in self.pieces.items()}

    def after(self, memory: Memory, action: Float[Array, "batch size"], percept: Percept) -> Memory:
        """`action` is one that `applied` gave."""
        return {name: piece.after(memory[name], action, percept) for name, piece in self.pieces.items()}

    def restarted(self, memory: Memory, percept: Percept, first: Bool[Array, " batch"]) -> Memory:
        """The memory, in which the rows that are `first` start an episode at `percept`."""

        def restart(fresh: Array, kept: Array) -> Array:
            return jnp.where(first.reshape(-1, *[1] * (kept.ndim - 1)), fresh, kept)

        return jax.tree.map(restart, self.start(percept), memory)

    def widened(self, memory: Memory, percept: Percept) -> Percept:
        """The percept as the agent sees it."""
        pieces = [values for name, piece in self.pieces.items() for values in piece.values(memory[name])]
        values = columns_at(jnp.concatenate(pieces, axis=1), self.order)
        numbers = sum(not each.is_choice for each in self.features)
        arrays = [array for array in (values[:, :numbers], values[:, numbers:].astype(jnp.int32)) if array.shape[1]]
        return percept._replace(observation=(*percept.observation, *arrays), info=None)

    def applied(self, memory: Memory, action: Any) -> Float[Array, "*batch size"]:
        """What an agent's action comes to, in the environment's units."""
        batch = (action.values if isinstance(action, RawAction) else action).shape[:-1]
        raw = self.own.action.from_agent(action).reshape(*batch, -1).astype(jnp.float32)
        for name, piece in self.pieces.items():
            raw = piece.applied(memory[name], raw)
        return raw

    def for_env(self, memory: Memory, action: Any) -> Any:
        """The applied action, in a form that `from_agent` takes."""
        space = self.own.action
        applied = self.applied(memory, action)
        return RawAction(applied) if isinstance(space, Box) else space.to_agent(applied)

    def widened_step(self, memory: Memory, action: Any, step: Step) -> tuple[Memory, Step]:
        """The next memory, and the step as the agent sees it. A final observation keeps its own episode's features."""
        reached = self.after(memory, self.applied(memory, action), told(step.reached, step.info, self.own, jnp))
        following = self.restarted(reached, step.following, step.following.first)
        wide = step._replace(
            reached=self.widened(reached, step.reached), following=self.widened(following, step.following)
        )
        return following, wide


def own_percept(percept: Percept, spaces: Spaces) -> Percept:
    """An agent's percept as the environment gave it."""
    return percept._replace(observation=percept.observation[: len(spaces.own.observation)])
