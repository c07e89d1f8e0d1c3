"""MiniGrid, with the observations and actions of Marton et al. (2025)."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

from jaxdaw.errors import InputError, import_extra, unknown

_OBJECTS = ("unseen", "empty", "wall", "floor", "door", "key", "ball", "box", "goal", "lava", "agent")
_COLOURS = ("red", "green", "blue", "purple", "yellow", "grey")
_STATES = ("open", "closed", "locked")
_CHANNELS = [(layer, *code) for layer, names in enumerate((_OBJECTS, _COLOURS, _STATES)) for code in enumerate(names)]
_ACTIONS = ("turn_left", "turn_right", "forward", "pick_up", "drop", "toggle", "done")

_MOVES, _ROOM = "turn_left turn_right forward", "unseen empty wall"
_KEYS = f"{_ROOM} door key goal open closed locked"
# The channels and actions that each family needs. Any other family gets them all.
_FAMILIES = {
    family: needs
    for families, needs in {
        "Empty FourRooms SimpleCrossing": (f"{_ROOM} goal", _MOVES),
        "LavaGap LavaCrossing DistShift": (f"{_ROOM} goal lava", _MOVES),
        "DoorKey Unlock-": (_KEYS, f"{_MOVES} pick_up toggle"),
        "UnlockPickup": (f"{_KEYS} box", f"{_MOVES} pick_up drop toggle"),
        "Dynamic-Obstacles": (f"{_ROOM} door ball goal", _MOVES),
        "MultiRoom": (f"{_ROOM} door goal open closed", f"{_MOVES} toggle"),
        "GoToDoor": (f"{_ROOM} door goal {' '.join(_COLOURS)}", f"{_MOVES} done"),
        "RedBlueDoors": (f"{_ROOM} door goal red blue open closed", f"{_MOVES} toggle"),
    }.items()
    for family in families.split()
}
_ROAMING_GOALS = {
    "MiniGrid-DistShift3-v0": "MiniGrid-DistShift1-v0",
    "MiniGrid-DistShift4-v0": "MiniGrid-DistShift2-v0",
}


class RoamingGoal(gymnasium.Wrapper):
    """Moves DistShift's goal to a random empty cell at each reset."""

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        world: Any = self.unwrapped
        info, goal = self.env.reset(seed=seed, options=options)[1], world.grid.get(*world.goal_pos)
        world.grid.set(*world.goal_pos, None)
        world.place_obj(goal)
        return world.gen_obs(), info


class Egocentric(gymnasium.Wrapper):
    """The cells in view, column by column, each as flags of -1 and 1. The mission and the heading are dropped."""

    def __init__(self, env: gymnasium.Env, family: str, view_size: int) -> None:
        super().__init__(env)
        kept, offered = next((needs for name, needs in _FAMILIES.items() if family.startswith(name)), ("", ""))
        channels = [channel for channel in _CHANNELS if not kept or channel[2] in kept.split()]
        self._layers, self._codes = np.array([channel[:2] for channel in channels]).T
        self.action_names = tuple(offered.split()) or _ACTIONS
        places = [_place(column, row, view_size) for column in range(view_size) for row in range(view_size)]
        self.feature_names = tuple(f"{place} is {name}" for place in places for *_, name in channels)
        self.one_hot_groups = [
            cell * len(channels) + np.flatnonzero(self._layers == layer)
            for cell in range(len(places))
            for layer in np.unique(self._layers)
        ]
        self.observation_space = Box(-1, 1, (len(self.feature_names),), np.int8)
        self.action_space = Discrete(len(self.action_names))

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        observation, info = self.env.reset(seed=seed, options=options)
        return self._encode(observation), info

    def step(self, action: Any) -> tuple[np.ndarray, Any, bool, bool, dict]:
        observation, *rest = self.env.step(_ACTIONS.index(self.action_names[action]))
        return self._encode(observation), *rest  # pyright: ignore[reportReturnType]

    def _encode(self, observation: dict[str, Any]) -> np.ndarray:
        return (observation["image"][..., self._layers] == self._codes).ravel().astype(np.int8) * 2 - 1


def make_minigrid(env_id: str, /, view_size: int = 3, **options: Any) -> gymnasium.Env:
    import_extra("minigrid", "minigrid", "MiniGrid")
    registered = _ROAMING_GOALS.get(env_id, env_id)
    if registered not in gymnasium.registry:
        raise unknown("environment", env_id, [name for name in gymnasium.registry if name.startswith("MiniGrid-")])
    if not isinstance(view_size, int) or view_size < 3 or view_size % 2 == 0:
        raise InputError(f"view_size is {view_size!r}, but must be an odd number from 3")
    env = gymnasium.make(registered, disable_env_checker=True, agent_view_size=view_size, **options)
    env = RoamingGoal(env) if env_id in _ROAMING_GOALS else env
    return Egocentric(env, env_id.removeprefix("MiniGrid-"), view_size)


def _place(column: int, row: int, size: int) -> str:
    """A cell's name, such as `ahead_2_left`. The agent's own cell, `here`, shows what it carries."""
    right = column - size // 2
    offsets = {"ahead": size - 1 - row, "left" if right < 0 else "right": abs(right)}
    return "_".join(word if steps == 1 else f"{word}_{steps}" for word, steps in offsets.items() if steps) or "here"
