"""Lets a player act in spaces that match its own by name, but not by place."""

import math
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Int, PRNGKeyArray

from jaxdaw.core.spaces import Choices, RawAction
from jaxdaw.core.steps import Percept
from jaxdaw.policies.matching import Match
from jaxdaw.policies.player import Player, hand_overs, runs_on_host


def translated(player: Player, match: Match) -> Player:
    return player if match.is_exact else Translated(player, match)


class Translated(eqx.Module):
    player: Player
    match: Match = eqx.field(static=True)

    @property
    def runs_on_host(self) -> bool:
        return runs_on_host(self.player)

    @property
    def hand_overs(self) -> list[bool] | None:
        return hand_overs(self.player)

    def blank_memory(self, batch: int) -> Any:
        return self.player.blank_memory(batch)

    def __call__(self, memory: Any, percept: Percept, key: PRNGKeyArray | None) -> tuple[Any, Any]:
        xp = np if self.runs_on_host else jnp
        memory, action = self.player(memory, as_trained(percept, self.match, xp), key)
        return memory, as_found(action, self.match, xp)


def as_trained(percept: Percept, match: Match, xp: Any) -> Percept:
    """The percept in the order that the player knows. `xp` is NumPy or `jax.numpy`."""
    if match.actions is not None and percept.action_mask is not None:
        percept = percept._replace(action_mask=percept.action_mask[..., np.array(match.actions)])
    if match.features is None:
        return percept
    batch = np.shape(percept.first)
    # Python's float is float64 to NumPy, which keeps a rule's observations exact, and float32 to JAX.
    flat = xp.concatenate([part.reshape(*batch, -1).astype(float) for part in percept.observation], axis=-1)
    flat = flat[..., np.array(match.features)]
    parts = []
    start = 0
    for space in match.trained.observation:
        stop = start + math.prod(space.shape)
        dtype = space.dtype if xp is np else space.stored_dtype
        parts.append(flat[..., start:stop].reshape((*batch, *space.shape)).astype(dtype))
        start = stop
    return percept._replace(observation=tuple(parts))


def as_found(action: Any, match: Match, xp: Any) -> Any:
    """A batch of the player's actions, as an agent of the spaces that were found would give them."""
    space = match.found.action
    if match.converts_action:
        raw = match.trained.action.from_agent(action)
        raw = raw.reshape(len(raw), -1)
        return space.to_agent(raw if match.actions is None else raw[:, np.argsort(match.actions)])
    if match.actions is None:
        return action
    if isinstance(space, Choices):
        assert isinstance(match.trained.action, Choices)
        chosen = xp.asarray(match.actions, np.int32)[action + _first_choices(match.trained.action)]
        # Choices lie end to end, so sorting them puts the components in the order that was found.
        in_order = chosen if len(space.sizes) == 1 else xp.sort(chosen, axis=-1)
        return in_order - _first_choices(space)
    places = np.argsort(match.actions)
    if isinstance(action, RawAction):
        return RawAction(action.values[:, places])
    return action[:, places]


def _first_choices(space: Choices) -> Int[np.ndarray, " components"]:
    return np.cumsum((0, *space.sizes[:-1]), dtype=np.int32)
