"""`atari/GAME`: one emulator, with the preprocessing of Ostrovski et al. (2021). Rewards are raw."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete
from PIL import Image

from jaxdaw.envs.atari.games import DEFAULTS, MAX_NO_OPS, ale, rom_of
from jaxdaw.envs.atari.scores import RANDOM_AND_HUMAN
from jaxdaw.envs.frame_stack import FrameStack
from jaxdaw.errors import InputError

_RED = 0.299
_GREEN = 0.587
_GREY = np.array([_RED, _GREEN, 1 - (_RED + _GREEN)])


class Atari(gymnasium.Env):
    """An Atari game on one emulator. An episode is a whole game, and a lost life resets nothing."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(self, game: str, /, *, render_mode: str | None = None, **options: Any) -> None:
        protocol = DEFAULTS["atari"].changed(options)
        library = ale()
        rom = rom_of(game)
        self._protocol = protocol
        self._rom = str(library.roms.get_rom_path(rom))
        self._ale = library.ALEInterface()
        self._ale.setFloat("repeat_action_probability", protocol.sticky)
        self._ale.loadROM(self._rom)
        self._actions = self._ale.getMinimalActionSet()
        # A few games' own actions do not include the no-op.
        self._no_op = library.Action.NOOP
        self._size = (protocol.width, protocol.height)
        self._steps = 0
        self.render_mode = render_mode
        self.frames_per_step = protocol.repeat
        self.frame_stack = FrameStack(protocol.stack)
        self.random_and_human = RANDOM_AND_HUMAN.get(rom)
        self.observation_space = Box(0, 255, (protocol.height, protocol.width, protocol.stack), np.uint8)
        self.action_space = Discrete(len(self._actions))
        self.action_names = tuple(action.name.lower() for action in self._actions)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None:
            # The emulator reads its seed only when it loads a game.
            self._ale.setInt("random_seed", int(self.np_random.integers(2**31)))
            self._ale.loadROM(self._rom)
        self._ale.reset_game()
        for _ in range(self.np_random.integers(1, MAX_NO_OPS + 1)):
            self._ale.act(self._no_op)
        if self._ale.game_over():
            raise InputError("the game ended during the no-ops that start it")
        self.frame_stack.clear()
        self._steps = 0
        return self._observe([self._ale.getScreenRGB()]), {"lives": self._ale.lives(), "lost_life": False}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        emulator = self._ale
        reward = 0.0
        lost_life = False
        last_screens = []
        for frame in range(self.frames_per_step):
            lives = emulator.lives()
            reward += emulator.act(self._actions[action])
            lost_life |= emulator.lives() < lives
            if frame >= self.frames_per_step - 2:
                last_screens.append(emulator.getScreenRGB())
            if emulator.game_over():
                break
        self._steps += 1
        truncated = self._steps >= self._protocol.max_steps
        info = {"lives": emulator.lives(), "lost_life": lost_life}
        return self._observe(last_screens), reward, emulator.game_over(), truncated, info

    def render(self) -> Any:
        return self._ale.getScreenRGB()

    def _observe(self, screens: list[np.ndarray]) -> np.ndarray:
        """Pools, greys, shrinks and stacks a step's last screens. Those that a game's end cut off count as black."""
        blank = self._protocol.flicker > 0 and self.np_random.random() < self._protocol.flicker
        pooled = np.maximum(screens[0], screens[-1]) if screens and not blank else np.zeros((1, 1, 3))
        grey = Image.fromarray((pooled @ _GREY).astype(np.uint8))
        return self.frame_stack.push(np.asarray(grey.resize(self._size, Image.Resampling.BILINEAR)))
