"""MiniGrid, with the observations and actions of Marton et al. (2025)."""

from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

from jaxdaw.errors import InputError, import_extra, unknown

_OBJECTS = ("unseen", "empty", "wall", "floor", "door", "key", "ball", "box", "goal", "lava", "agent")
_COLOURS = ("red", "green", "blue", "purple", "yellow", "grey")
_STATES = ("open", "closed", "locked")
_ACTIONS = ("turn_left", "turn_right", "forward", "pick_up", "drop", "toggle", "done")


class _Channel(NamedTuple):
    """One flag of a cell, which is set if that layer of MiniGrid's image holds that code."""

    layer: int
    code: int
    name: str


class _Family(NamedTuple):
    """The channels and actions that the tasks need whose ids start in one of these ways."""

    prefixes: tuple[str, ...]
    channels: tuple[str, ...]
    actions: tuple[str, ...]


_CHANNELS = [
    _Channel(layer, code, name)
    for layer, names in enumerate((_OBJECTS, _COLOURS, _STATES))
    for code, name in enumerate(names)
]
_MOVES = ("turn_left", "turn_right", "forward")
_ROOM = ("unseen", "empty", "wall")
_LOCKED_ROOM = (*_ROOM, "door", "key", "goal", "open", "closed", "locked")
_FAMILIES = (
    _Family(("Empty", "FourRooms", "SimpleCrossing"), (*_ROOM, "goal"), _MOVES),
    _Family(("LavaGap", "LavaCrossing", "DistShift"), (*_ROOM, "goal", "lava"), _MOVES),
    _Family(("DoorKey", "Unlock-"), _LOCKED_ROOM, (*_MOVES, "pick_up", "toggle")),
    _Family(("UnlockPickup",), (*_LOCKED_ROOM, "box"), (*_MOVES, "pick_up", "drop", "toggle")),
    _Family(("Dynamic-Obstacles",), (*_ROOM, "door", "ball", "goal"), _MOVES),
    _Family(("MultiRoom",), (*_ROOM, "door", "goal", "open", "closed"), (*_MOVES, "toggle")),
    _Family(("GoToDoor",), (*_ROOM, "door", "goal", *_COLOURS), (*_MOVES, "done")),
    _Family(("RedBlueDoors",), (*_ROOM, "door", "goal", "red", "blue", "open", "closed"), (*_MOVES, "toggle")),
    # Any other task gets every channel and action.
    _Family(("",), (*_OBJECTS, *_COLOURS, *_STATES), _ACTIONS),
)
_ROAMING_GOALS = {
    "MiniGrid-DistShift3-v0": "MiniGrid-DistShift1-v0",
    "MiniGrid-DistShift4-v0": "MiniGrid-DistShift2-v0",
}


class RoamingGoal(gymnasium.Wrapper):
    """Moves DistShift's goal to a random empty cell at each reset."""

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        world: Any = self.unwrapped
        _, info = self.env.reset(seed=seed, options=options)
        goal = world.grid.get(*world.goal_pos)
        world.grid.set(*world.goal_pos, None)
        world.place_obj(goal)
        return world.gen_obs(), info


class Egocentric(gymnasium.Wrapper):
    """Shows the cells in view, column by column, as flags of -1 and 1. The mission and the heading are dropped."""

    def __init__(self, env: gymnasium.Env, task: str, view_size: int) -> None:
        super().__init__(env)
        family = next(family for family in _FAMILIES if task.startswith(family.prefixes))
        channels = [channel for channel in _CHANNELS if channel.name in family.channels]
        self._layers = np.array([channel.layer for channel in channels])
        self._codes = np.array([channel.code for channel in channels])
        cells = [_cell_name(column, row, view_size) for column in range(view_size) for row in range(view_size)]
        self.action_names = family.actions
        self.feature_names = tuple(f"{cell} is {channel.name}" for cell in cells for channel in channels)
        self.one_hot_groups = [
            cell * len(channels) + np.flatnonzero(self._layers == layer)
            for cell in range(len(cells))
            for layer in np.unique(self._layers)
        ]
        self.observation_space = Box(-1, 1, (len(self.feature_names),), np.int8)
        self.action_space = Discrete(len(self.action_names))

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        observation, info = self.env.reset(seed=seed, options=options)
        return self._encode(observation), info

    def step(self, action: Any) -> tuple[np.ndarray, Any, bool, bool, dict]:
        own_action = _ACTIONS.index(self.action_names[action])
        observation, reward, terminated, truncated, info = self.env.step(own_action)
        return self._encode(observation), reward, terminated, truncated, info

    def _encode(self, observation: dict[str, Any]) -> np.ndarray:
        flags = observation["image"][..., self._layers] == self._codes
        return flags.ravel().astype(np.int8) * 2 - 1


def make_minigrid(env_id: str, /, view_size: int = 3, **options: Any) -> gymnasium.Env:
    import_extra("minigrid", "minigrid", "MiniGrid")
    registered = _ROAMING_GOALS.get(env_id, env_id)
    if registered not in gymnasium.registry:
        raise unknown("environment", env_id, [name for name in gymnasium.registry if name.startswith("MiniGrid-")])
    if not isinstance(view_size, int) or view_size < 3 or view_size % 2 == 0:
        raise InputError(f"view_size is {view_size!r}, but must be an odd number from 3")
    env = gymnasium.make(registered, disable_env_checker=True, agent_view_size=view_size, **options)
    if env_id in _ROAMING_GOALS:
        env = RoamingGoal(env)
    return Egocentric(env, env_id.removeprefix("MiniGrid-"), view_size)


def _cell_name(column: int, row: int, size: int) -> str:
    """A cell's name, such as `ahead_2_left`. The agent's own cell, `here`, shows what it carries."""
    right = column - size // 2
    side = "left" if right < 0 else "right"
    words = []
    for direction, steps in (("ahead", size - 1 - row), (side, abs(right))):
        if steps == 1:
            words.append(direction)
        elif steps > 1:
            words.append(f"{direction}_{steps}")
    return "_".join(words) if words else "here"
