"""`atari-fast/GAME`: ALE's own vector environment, which emulates and resizes on C++ threads. Rewards are raw."""

import functools
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete
from jaxtyping import Bool, Int, UInt8

from jaxdaw.core.cores import core_count
from jaxdaw.core.steps import Percept, Step
from jaxdaw.envs.atari.games import DEFAULTS, MAX_NO_OPS, AtariProtocol, ale, rom_of
from jaxdaw.envs.atari.scores import RANDOM_AND_HUMAN
from jaxdaw.envs.frame_stack import FrameStack
from jaxdaw.envs.host.source import LOST_LIFE
from jaxdaw.envs.options import require_count

_SCREEN = {"img_height": 210, "img_width": 160, "grayscale": False}


class AtariVectorEnv:
    """A `VectorEnv`. Images are stacked here, in the layout that lets replay store each once."""

    def __init__(
        self, rom: str, protocol: AtariProtocol, threads: int, count: int, info_names: Sequence[str] = (), **images: Any
    ) -> None:
        self.protocol, self.info_names, self.everyone = protocol, info_names, np.ones(count, bool)
        self.emulators = ale().AtariVectorEnv(
            rom,
            count,
            num_threads=min(threads, count),
            frameskip=protocol.repeat,
            repeat_action_probability=protocol.sticky,
            noop_max=MAX_NO_OPS,
            stack_num=1,
            reward_clipping=False,
            use_fire_reset=False,
            max_num_frames_per_episode=2**31 - 1,
            **{"img_height": protocol.height, "img_width": protocol.width} | images,
        )
        self.stacks = [FrameStack(protocol.stack) for _ in range(count)]
        self.rngs: list[Any] = [None] * count
        self.lives, self.steps, self.rewards = np.zeros(count, int), np.zeros(count, int), np.zeros(count, np.float32)

    def reset(self, seeds: Sequence[int]) -> Percept:
        images = self.start(self.everyone, np.array(seeds))
        return _percept(images, np.zeros_like(self.rewards), self.everyone.copy())

    def move(self, actions: np.ndarray, active: np.ndarray) -> Step:
        """ALE steps every copy, so those that are not active must be reset before they are read again."""
        images, rewards, terminated, _, info = self.emulators.step(actions.astype(np.int32))
        lost, self.lives = info["lives"] < self.lives, info["lives"].copy()
        self.steps, self.rewards = self.steps + 1, rewards.astype(np.float32)
        reached = _percept(self._stacked(images, self.everyone), self.rewards, ~self.everyone)
        offered, absent = {"lives": self.lives, LOST_LIFE: lost}, np.full(len(lost), np.nan)
        infos: Any = [offered.get(name, absent) for name in self.info_names]
        infos = np.stack(infos, axis=1, dtype=np.float32) if infos else None
        truncated: Any = self.steps >= self.protocol.max_steps
        return Step(reached, terminated, truncated, reached, infos, lost)

    def step(self, actions: np.ndarray, cut: bool) -> Step:
        step = self.move(actions, self.everyone)
        truncated = step.truncated | cut
        return step._replace(truncated=truncated, following=self.restart(step.reached, step.terminated | truncated))

    def restart(self, reached: Percept, ended: Any, seeds: np.ndarray | None = None) -> Percept:
        if not ended.any():
            return reached
        images = np.array(reached.observation[0])
        images[ended] = self.start(ended, seeds)
        return _percept(images, reached.reward * ~ended, ended)

    def scores(self) -> np.ndarray:
        return self.rewards

    def close(self) -> None:
        self.emulators.close()

    def start(
        self, chosen: Bool[np.ndarray, " copies"], seeds: Int[np.ndarray, " copies"] | None
    ) -> UInt8[np.ndarray, "chosen *image stack"]:
        rows, own_seeds = np.flatnonzero(chosen), None
        if seeds is not None:
            for row in rows:
                self.rngs[row] = np.random.default_rng(seeds[row])
            own_seeds = np.array([self.rngs[row].integers(2**31) for row in rows])
        images, info = self.emulators.reset(seed=own_seeds, options={"reset_mask": chosen})
        self.lives, self.steps = info["lives"].copy(), self.steps * ~chosen
        for row in rows:
            self.stacks[row].clear()
        return self._stacked(images, chosen)

    def _stacked(
        self, images: UInt8[np.ndarray, "copies 1 *image"], chosen: Bool[np.ndarray, " copies"]
    ) -> UInt8[np.ndarray, "chosen *image stack"]:
        flicker, rows = self.protocol.flicker, np.flatnonzero(chosen)
        return np.stack([self.stacks[i].push(images[i, 0] * (self.rngs[i].random() >= flicker)) for i in rows])


class FastAtari(gymnasium.Env):
    """One copy of that, for films and traces. A run asks it for many through `vectorised`."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(
        self, game: str, /, *, threads: int | None = None, render_mode: str | None = None, **options: Any
    ) -> None:
        protocol, rom = DEFAULTS["atari-fast"].changed(options), rom_of(game)
        threads = core_count() if threads is None else threads
        require_count("threads", threads, 1024)
        self.vectorised, self.render_mode = functools.partial(AtariVectorEnv, rom, protocol, threads), render_mode
        self._copies, self._seeded = [self.vectorised(1)], False
        if render_mode:
            # ALE's vector environment does not show its screens, so a twin plays the same game in colour.
            self._copies.append(AtariVectorEnv(rom, protocol.changed({"stack": 1, "flicker": 0}), 1, 1, **_SCREEN))
        self.frame_stack, self.frames_per_step = FrameStack(protocol.stack), protocol.repeat
        self.random_and_human = RANDOM_AND_HUMAN.get(rom)
        self.action_names = tuple(action.name.lower() for action in self._copies[0].emulators.ale.get_action_set())
        self.observation_space = Box(0, 255, (protocol.height, protocol.width, protocol.stack), np.uint8)
        self.action_space = Discrete(len(self.action_names))

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        seed = int(self.np_random.integers(2**32)) if seed is None and not self._seeded else seed
        seeds, self._seeded = None if seed is None else np.array([seed]), True
        self._seen = [copy.start(copy.everyone, seeds)[0] for copy in self._copies]
        return self._seen[0], {"lives": int(self._copies[0].lives[0]), LOST_LIFE: False}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        steps: Any = [copy.move(np.array([action]), copy.everyone) for copy in self._copies]
        self._seen, step = [each.reached.observation[0][0] for each in steps], steps[0]
        info = {"lives": int(self._copies[0].lives[0]), LOST_LIFE: bool(step.lost_life[0])}
        return self._seen[0], float(step.reached.reward[0]), bool(step.terminated[0]), bool(step.truncated[0]), info

    def render(self) -> Any:
        return self._seen[1][..., 0] if self.render_mode else None

    def close(self) -> None:
        for copy in self._copies:
            copy.close()


def _percept(images: Any, rewards: Any, first: Any) -> Percept:
    return Percept((images,), None, rewards, first)
