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
    """A `VectorEnv` of one game. Images are stacked here, in the layout that lets replay store each once.

    `image_options` go to ALE, in place of the protocol's own size.
    """

    def __init__(
        self,
        rom: str,
        protocol: AtariProtocol,
        threads: int,
        count: int,
        info_names: Sequence[str] = (),
        **image_options: Any,
    ) -> None:
        self.protocol = protocol
        self.info_names = info_names
        self.everyone = np.ones(count, bool)
        image_options = {"img_height": protocol.height, "img_width": protocol.width} | image_options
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
            **image_options,
        )
        self.stacks = [FrameStack(protocol.stack) for _ in range(count)]
        self.rngs: list[Any] = [None] * count
        self.lives = np.zeros(count, int)
        self.steps = np.zeros(count, int)
        self.rewards = np.zeros(count, np.float32)

    def reset(self, seeds: Sequence[int]) -> Percept:
        images = self.start(self.everyone, np.array(seeds))
        return _percept(images, np.zeros_like(self.rewards), self.everyone.copy())

    def move(self, actions: np.ndarray, active: np.ndarray) -> Step:
        """Steps every copy, as ALE must. So those that are not active must be reset before they are read again."""
        images, rewards, terminated, _, info = self.emulators.step(actions.astype(np.int32))
        lost_life = info["lives"] < self.lives
        self.lives = info["lives"].copy()
        self.steps = self.steps + 1
        self.rewards = rewards.astype(np.float32)
        reached = _percept(self._stacked(images, self.everyone), self.rewards, first=~self.everyone)
        truncated: Any = self.steps >= self.protocol.max_steps
        return Step(reached, terminated, truncated, reached, info=self._infos(lost_life), lost_life=lost_life)

    def step(self, actions: np.ndarray, cut: bool, out: Step | None = None) -> Step:
        step = self.move(actions, self.everyone)
        truncated = step.truncated | cut
        following = self.restart(step.reached, step.terminated | truncated)
        return step._replace(truncated=truncated, following=following)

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
        """Starts new games in the chosen copies, and returns their first observations."""
        rows = np.flatnonzero(chosen)
        emulator_seeds = None
        if seeds is not None:
            for row in rows:
                self.rngs[row] = np.random.default_rng(seeds[row])
            emulator_seeds = np.array([self.rngs[row].integers(2**31) for row in rows])
        images, info = self.emulators.reset(seed=emulator_seeds, options={"reset_mask": chosen})
        self.lives = info["lives"].copy()
        self.steps = np.where(chosen, 0, self.steps)
        for row in rows:
            self.stacks[row].clear()
        return self._stacked(images, chosen)

    def _stacked(
        self, images: UInt8[np.ndarray, "copies 1 *image"], chosen: Bool[np.ndarray, " copies"]
    ) -> UInt8[np.ndarray, "chosen *image stack"]:
        observations = []
        for row in np.flatnonzero(chosen):
            is_blank = self.rngs[row].random() < self.protocol.flicker
            # ALE may reuse its buffer, so the stack keeps a copy.
            image = np.zeros_like(images[row, 0]) if is_blank else images[row, 0].copy()
            observations.append(self.stacks[row].push(image))
        return np.stack(observations)

    def _infos(self, lost_life: Bool[np.ndarray, " copies"]) -> Any:
        if not self.info_names:
            return None
        offered = {"lives": self.lives, LOST_LIFE: lost_life}
        absent = np.full(len(lost_life), np.nan)
        return np.stack([offered.get(name, absent) for name in self.info_names], axis=1, dtype=np.float32)


class FastAtari(gymnasium.Env):
    """One copy of an `AtariVectorEnv` as a Gymnasium environment, for GIFs and traces. `vectorised` makes many."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(
        self, game: str, /, *, threads: int | None = None, render_mode: str | None = None, **options: Any
    ) -> None:
        protocol = DEFAULTS["atari-fast"].changed(options)
        rom = rom_of(game)
        if threads is None:
            threads = core_count()
        require_count("threads", threads, 1024)
        self.vectorised = functools.partial(AtariVectorEnv, rom, protocol, threads)
        self.render_mode = render_mode
        self._copies = [self.vectorised(1)]
        self._seeded = False
        if render_mode:
            # ALE's vector environment does not show its screens, so a twin plays the same game in colour.
            unstacked = protocol.changed({"stack": 1, "flicker": 0})
            self._copies.append(AtariVectorEnv(rom, unstacked, threads=1, count=1, **_SCREEN))
        self.frame_stack = FrameStack(protocol.stack)
        self.frames_per_step = protocol.repeat
        self.random_and_human = RANDOM_AND_HUMAN.get(rom)
        self.action_names = tuple(action.name.lower() for action in self._copies[0].emulators.ale.get_action_set())
        self.observation_space = Box(0, 255, (protocol.height, protocol.width, protocol.stack), np.uint8)
        self.action_space = Discrete(len(self.action_names))

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is None and not self._seeded:
            seed = int(self.np_random.integers(2**32))
        self._seeded = True
        seeds = None if seed is None else np.array([seed])
        self._seen = [copy.start(copy.everyone, seeds)[0] for copy in self._copies]
        return self._seen[0], {"lives": int(self._copies[0].lives[0]), LOST_LIFE: False}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        steps: Any = [copy.move(np.array([action]), copy.everyone) for copy in self._copies]
        self._seen = [each.reached.observation[0][0] for each in steps]
        step = steps[0]
        info = {"lives": int(self._copies[0].lives[0]), LOST_LIFE: bool(step.lost_life[0])}
        return self._seen[0], float(step.reached.reward[0]), bool(step.terminated[0]), bool(step.truncated[0]), info

    def render(self) -> Any:
        return self._seen[1][..., 0] if self.render_mode else None

    def close(self) -> None:
        for copy in self._copies:
            copy.close()


def _percept(images: Any, rewards: Any, first: Any) -> Percept:
    return Percept((images,), None, rewards, first)
