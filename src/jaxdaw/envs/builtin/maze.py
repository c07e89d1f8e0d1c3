"""A point that crosses a maze in small steps, rewarded by its closeness to the goal."""

import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Discrete
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxdaw.core.outputs import EvalContext, Outputs, Picture
from jaxdaw.envs.builtin import maze_pictures
from jaxdaw.envs.builtin.maze_layout import Layout, generate
from jaxdaw.settings.fields import INT32_MAX, setting, settings_class

STRIDE = 0.02
GOAL_RADIUS = 0.03

Position = Float[Array, "2"]


@settings_class
class Maze:
    layout: int = setting(816673, "The seed of the maze generator.", at_least=0, at_most=2**32 - 1)
    actions: int = setting(4, "Evenly spaced directions, anticlockwise from right.", at_least=2, at_most=360)
    max_steps: int = setting(750, "Steps after which an episode is truncated.", at_least=1, at_most=INT32_MAX)

    feature_names = ("x", "y")
    observation_space = Box(np.array([0, -0.25], np.float32), np.array([1, 1.25], np.float32))

    @property
    def action_space(self) -> Discrete:
        return Discrete(self.actions)

    @property
    def action_names(self) -> tuple[str, ...]:
        if self.actions == 4:
            return ("right", "up", "left", "down")
        return tuple(f"{360 * index / self.actions:g}_degrees" for index in range(self.actions))

    @property
    def plan(self) -> Layout:
        return generate(self.layout)

    @property
    def moves(self) -> Float[np.ndarray, "actions 2"]:
        """The move of each action. It is cut toward zero at five decimals, so that none is longer than the stride."""
        angles = 2 * np.pi * np.arange(self.actions) / self.actions
        moves = STRIDE * np.stack([np.cos(angles), np.sin(angles)], axis=1)
        return (np.trunc(np.round(moves * 1e5, 6)) / 1e5).astype(np.float32)

    def reset(self, key: PRNGKeyArray) -> tuple[Position, Position]:
        start = jnp.asarray(self.plan.start)
        return start, start

    def step(
        self, key: PRNGKeyArray, position: Position, action: Int[Array, ""]
    ) -> tuple[Position, Position, Array, Array]:
        moved = position + jnp.asarray(self.moves)[action]
        x, y = moved
        left, right, bottom, top = self.plan.rooms.T
        in_a_room = ((left < x) & (x < right) & (bottom < y) & (y < top)).any()
        position = jnp.where(in_a_room, moved, position)
        distance = jnp.linalg.norm(position - self.plan.goal)
        return position, position, -distance, distance < GOAL_RADIUS

    def draw(self, position: np.ndarray) -> Picture:
        return maze_pictures.walker(self.plan, GOAL_RADIUS, position)

    def outputs(self, context: EvalContext) -> Outputs:
        reached = [row["terminated"] > 0 for row in context.evaluations]
        outputs: Outputs = {"reached_goal": int(reached[-1]), "reached_goal_count": sum(reached)}
        outputs["greedy_policy"] = maze_pictures.path(self.plan, GOAL_RADIUS, context.play())
        if context.final:
            outputs["greedy_actions_map"] = maze_pictures.action_map(
                self.plan, GOAL_RADIUS, lambda places: context.score_actions(list(map(self._on_lattice, places)))
            )
        return outputs

    def _on_lattice(self, place: Float[np.ndarray, "2"]) -> Float[np.ndarray, "2"]:
        """Four actions reach only whole strides from the start, so a policy learns nothing of the places between."""
        return self.plan.start + STRIDE * np.round((place - self.plan.start) / STRIDE)
