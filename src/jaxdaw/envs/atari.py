"""Atari games on the real emulator, with the preprocessing of Ostrovski et al. (2021). Rewards are raw."""

import re
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete
from PIL import Image

from jaxdaw.envs.atari_scores import RANDOM_AND_HUMAN
from jaxdaw.envs.frame_stack import FrameStack
from jaxdaw.envs.options import require_count
from jaxdaw.errors import InputError, import_extra, unknown

_RED, _GREEN = 0.299, 0.587
_GREY = np.array([_RED, _GREEN, 1 - (_RED + _GREEN)])
# The emulator ends the whole process if it is asked to load one of these.
_FOR_TWO_PLAYERS = ("combat", "joust", "maze_craze", "warlords")
_MAX_NO_OPS, _USUAL_STICKINESS = 30, 0.25


class Atari(gymnasium.Env):
    """An episode is a whole game. A lost life resets nothing."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(
        self,
        game: str,
        /,
        *,
        stack: int = 4,
        repeat: int = 4,
        sticky: float = 0.0,
        height: int = 84,
        width: int = 84,
        max_steps: int = 27_000,
        render_mode: str | None = None,
    ) -> None:
        limits = {"stack": (stack, 16), "repeat": (repeat, 60), "height": (height, 210), "width": (width, 160)}
        for name, (value, largest) in (limits | {"max_steps": (max_steps, 2**30)}).items():
            require_count(name, value, largest)
        sticky = _USUAL_STICKINESS if sticky is True else sticky
        if not isinstance(sticky, int | float) or not 0 <= sticky < 1:
            raise InputError(f"sticky is {sticky!r}, but must be a chance from 0 to below 1")
        library = import_extra("ale_py", "atari", "Atari")
        library.ALEInterface.setLoggerMode(library.LoggerMode.Error)
        game = rom_of(game)
        self._ale, self._rom = library.ALEInterface(), str(library.roms.get_rom_path(game))
        self._ale.setFloat("repeat_action_probability", sticky)
        self._ale.loadROM(self._rom)
        self._actions, self.frames_per_step, self._max_steps = self._ale.getMinimalActionSet(), repeat, max_steps
        self.frame_stack, self.random_and_human = FrameStack(stack), RANDOM_AND_HUMAN.get(game)
        # A few games' own actions do not include it.
        self._no_op = library.Action.NOOP
        self._size, self._steps, self.render_mode = (width, height), 0, render_mode
        self.observation_space = Box(0, 255, (height, width, stack), np.uint8)
        self.action_space = Discrete(len(self._actions))
        self.action_names = tuple(action.name.lower() for action in self._actions)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None:
            # The emulator reads its seed only when it loads a game.
            self._ale.setInt("random_seed", int(self.np_random.integers(2**31)))
            self._ale.loadROM(self._rom)
        self._ale.reset_game()
        for _ in range(self.np_random.integers(1, _MAX_NO_OPS + 1)):
            self._ale.act(self._no_op)
        if self._ale.game_over():
            raise InputError("the game ended during the no-ops that start it")
        self.frame_stack.clear()
        self._steps = 0
        return self._observe([self._ale.getScreenRGB()]), {"lives": self._ale.lives(), "lost_life": False}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        ale, reward, screens, lost_life = self._ale, 0.0, [], False
        for frame in range(self.frames_per_step):
            lives = ale.lives()
            reward += ale.act(self._actions[action])
            lost_life |= ale.lives() < lives
            if frame >= self.frames_per_step - 2:
                screens.append(ale.getScreenRGB())
            if ale.game_over():
                break
        self._steps += 1
        info = {"lives": ale.lives(), "lost_life": lost_life}
        return self._observe(screens), reward, ale.game_over(), self._steps >= self._max_steps, info

    def render(self) -> Any:
        return self._ale.getScreenRGB()

    def _observe(self, screens: list[np.ndarray]) -> np.ndarray:
        """Screens that a game's end cut off count as black."""
        pooled = np.maximum(screens[0], screens[-1]) if screens else np.zeros((1, 1, 3))
        grey = Image.fromarray((pooled @ _GREY).astype(np.uint8))
        return self.frame_stack.push(np.asarray(grey.resize(self._size, Image.Resampling.BILINEAR)))


def rom_of(game: str) -> str:
    """The emulator's name for a game, which may be written as `SpaceInvaders` or `space_invaders`."""
    roms = import_extra("ale_py.roms", "atari", "Atari").get_all_rom_ids()
    rom = {rom.replace("_", ""): rom for rom in roms}.get(re.sub(r"[-_ ]", "", game).lower())
    if rom in _FOR_TWO_PLAYERS:
        raise InputError("the game has no mode for one player")
    if rom is None:
        raise unknown("game", game, [rom for rom in roms if rom not in _FOR_TWO_PLAYERS])
    return rom
