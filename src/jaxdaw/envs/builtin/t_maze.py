"""The passive T-maze of Ni et al. (2023), which asks nothing of a memory but that it last."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Discrete
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxdaw.core.outputs import Picture
from jaxdaw.envs.builtin.canvas import BLUE, FAINT, GREEN, Canvas
from jaxdaw.envs.options import require_count

_MOVES = {"forward": (1, 0), "up": (0, 1), "back": (-1, 0), "down": (0, -1)}


class Walk(NamedTuple):
    along: Int[Array, ""]
    side: Int[Array, ""]
    cue: Int[Array, ""]
    """The side of the goal, 1 or -1."""
    steps: Int[Array, ""]


@dataclass(frozen=True)
class TMaze:
    """Walk down a corridor, and turn to the side that the first observation showed.

    There are just enough steps to reach the goal, which pays 1. Each step spent behind that pace costs 1 / length.
    """

    length: int = 250
    observation_space = Box(-1, 1, (2,), np.float32)
    action_space = Discrete(len(_MOVES))
    feature_names = ("cue", "at_junction")
    action_names = tuple(_MOVES)

    def __post_init__(self) -> None:
        require_count("length", self.length, 2**20)

    def reset(self, key: PRNGKeyArray) -> tuple[Walk, Array]:
        cue = jax.random.rademacher(key, (), jnp.int32)
        walk = Walk(along=jnp.int32(0), side=jnp.int32(0), cue=cue, steps=jnp.int32(0))
        return walk, self._observe(walk)

    def step(self, key: PRNGKeyArray, walk: Walk, action: Array) -> tuple[Walk, Array, Array, Array]:
        forward, turn = jnp.array(list(_MOVES.values()))[action]
        side = jnp.where(walk.along == self.length, turn, 0)
        along = jnp.clip(walk.along + forward, 0, self.length)
        walk = Walk(along=along, side=side, cue=walk.cue, steps=walk.steps + 1)
        ended = walk.steps > self.length
        at_goal = side == walk.cue
        behind = walk.along < walk.steps
        reward = jnp.where(ended, at_goal, behind / -self.length)
        return walk, self._observe(walk), reward, ended

    def draw(self, walk: Walk) -> Picture:
        canvas = Canvas(x=(-1, 13), y=(-3, 3))
        canvas.rectangle(-0.5, 12.5, -0.5, 0.5, FAINT)
        canvas.rectangle(11.5, 12.5, -2.5, 2.5, FAINT)
        canvas.disc((12, 2 * int(walk.cue)), 0.45, GREEN)
        canvas.disc((12 * int(walk.along) / self.length, 2 * int(walk.side)), 0.3, BLUE)
        return canvas.picture()

    def _observe(self, walk: Walk) -> Float[Array, " 2"]:
        shown_cue = walk.cue * (walk.steps == 0)
        at_junction = walk.along == self.length
        return jnp.array([shown_cue, at_junction], jnp.float32)
