"""A teacher that the user gave: another run, an ONNX model, a function, or the rule in use in a simulator's log.

It is opened when it is first needed.
"""

import contextlib
import dataclasses
import functools
import itertools
import os
import threading
import zlib
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from jaxdaw.core.outputs import MAIN_POLICY
from jaxdaw.core.packing import Arrays
from jaxdaw.core.policy_state import own_percept
from jaxdaw.core.spaces import Choices, Spaces
from jaxdaw.core.steps import Episodes, Percept
from jaxdaw.envs.registry import Env, open_env
from jaxdaw.envs.simulator.folder import is_simulator, open_simulator
from jaxdaw.errors import EnvError, InputError
from jaxdaw.policies.matching import match_spaces
from jaxdaw.policies.outside import OutsidePlayer, is_onnx, open_outside
from jaxdaw.policies.player import Player, greedy_actions, runs_on_host
from jaxdaw.policies.stateful import StatefulPolicy, without_state
from jaxdaw.policies.translated import translated
from jaxdaw.runs.code_checksum import code_checksum
from jaxdaw.runs.evaluation.recording import Request, open_copies, score
from jaxdaw.runs.evaluation.stepwise_loop import Tick, play_stepwise
from jaxdaw.runs.references import with_run_policy
from jaxdaw.runs.storage.arrays import to_arrays
from jaxdaw.runs.stored import Run, load
from jaxdaw.runs.teacher_sample import Sample, has_room
from jaxdaw.runs.verdicts.panel import read_panel
from jaxdaw.runs.verdicts.rule import RulePlayer
from jaxdaw.settings.onnx_reading import OnnxReading

_TRIAL_STEPS = 1000
_TRIAL_EPISODES = 50


class _Opened(NamedTuple):
    player: Player
    spaces: Spaces
    """The task's, under the rules that the teacher was trained with."""
    checksum: int | None
    """Of the weights or the code."""


class GivenTeacher:
    def __init__(self, source: Any, spaces: Spaces, task_name: str, onnx: OnnxReading | None = None) -> None:
        self.source = source
        self.agent_spaces = spaces
        self.spaces = spaces.own
        self.task_name = task_name
        self.onnx = onnx
        # Seeds ask from several threads, and a user's function may keep state.
        self._lock = threading.Lock()
        self._sample: Sample | None = None

    @property
    def fingerprint(self) -> dict[str, Any]:
        """What a checkpoint keeps, so that a resumed run knows whether the teacher has changed."""
        with self._lock, _blaming_teacher():
            checksum = self._opened.checksum
        return {"checksum": checksum, "sample": None if self._sample is None else self._sample.as_text()}

    def differs_from(self, fingerprint: dict[str, Any]) -> bool:
        checksums = {self.fingerprint["checksum"], fingerprint["checksum"]} - {None}
        if len(checksums) > 1:
            return True
        if self._sample is None or fingerprint["sample"] is None:
            return False
        stored = Sample.from_text(fingerprint["sample"], like=self._sample)
        now = self._repeatable_sample(stored.percepts)
        return now is not None and not stored.agrees_with(now.labels)

    def labels(self, percepts: Percept) -> Float[np.ndarray, "time envs outputs"]:
        """A teacher with a memory starts afresh at each stretch of play, and at each episode in it."""
        with self._lock, _blaming_teacher():
            player, spaces, _ = self._opened
            if self._shares_features(player) and self._are_wide(percepts):
                # The pupil's features are the teacher's too, and hold the past from before this stretch.
                player = without_state(player)
            else:
                percepts = own_percept(percepts, self.spaces)
            raw: Any = greedy_actions(player, percepts, spaces)
        space = self.spaces.action
        if isinstance(space, Choices):
            return space.one_hot(np.asarray(space.to_agent(raw)))
        return np.asarray(space.to_agent(raw), np.float32)

    def try_in(self, env: Env) -> None:
        """Refuses a teacher that cannot play, before anything is trained. It keeps a sample of a rule's play."""
        seen = []
        with _blaming_teacher():
            player = self._opened.player
            if isinstance(player, StatefulPolicy) and player.state.limits and not self._shares_features(player):
                raise InputError(
                    f"it keeps {', '.join(player.state.added.totals)} for its limits, and this run does not keep the "
                    "same. Give this run the teacher's limits, track, lags and rate_limit"
                )
            # A trained policy always gives valid actions, once its spaces fit.
            if not runs_on_host(player):
                return
            try:
                with contextlib.closing(_endless_play(player, env)) as ticks:
                    for tick in itertools.islice(ticks, _TRIAL_STEPS):
                        if has_room(seen):
                            seen.append(_percept_of(tick))
            except EnvError as error:
                raise EnvError(f"The environment {env.name} failed as the teacher played: {error}.") from error
        self._sample = self._repeatable_sample(jax.tree.map(lambda *steps: np.stack(steps), *seen))

    def play(self, env: Env, request: Request) -> Episodes:
        with self._lock, _blaming_teacher():
            return score(env, [self._opened.player], request)

    def _shares_features(self, player: Player) -> bool:
        """What is logged, and the bounds of limits, do not change a feature."""

        def features(spaces: Spaces) -> Spaces:
            return dataclasses.replace(spaces, info_names=(), limits=())

        return isinstance(player, StatefulPolicy) and features(player.spaces) == features(self.agent_spaces)

    def _are_wide(self, percepts: Percept) -> bool:
        return len(percepts.observation) > len(self.spaces.observation)

    def _repeatable_sample(self, percepts: Percept) -> Sample | None:
        """A rule that draws random numbers has none."""
        sample = Sample(percepts, self.labels(percepts))
        return sample if sample.agrees_with(self.labels(percepts)) else None

    @functools.cached_property
    def _opened(self) -> _Opened:
        if is_simulator(self.source):
            return self._rule_in_use()
        folder, name = with_run_policy(self.source) if isinstance(self.source, str) else (None, None)
        if folder is None or not os.path.isdir(folder):  # noqa: PTH112
            player = OutsidePlayer(open_outside(self.source, self.spaces, onnx=self.onnx))
            return _Opened(player, self.spaces, _outside_checksum(self.source))
        run = load(folder)
        match = run.contents.match(self.spaces, self.task_name)
        player = run.contents.player(run.seeds[0], name or MAIN_POLICY, playing_seed=run.seeds[0])
        return _Opened(translated(player, match), match.found, checksum_of_run(run, name or MAIN_POLICY))

    def _rule_in_use(self) -> _Opened:
        simulator = open_simulator(self.source)
        logged = open_env(simulator.environment()).spaces
        match = match_spaces(
            self.spaces, logged, found_in=self.task_name, trained_in=str(simulator.path), inferred=True
        )
        rule = read_panel(simulator).inferred.rule
        return _Opened(translated(RulePlayer(rule), match), match.found, _checksum(rule.network._asdict()))


def checksum_of_run(run: Run, name: str) -> int | None:
    """Of the weights of its first seed's policy, or of a baseline's model or code."""
    if not run.is_baseline:
        return _checksum(to_arrays(run.contents.weights(run.seeds[0], name)))
    if stored_model := run.contents.checkpoint.policies():
        return _checksum(stored_model)
    checksum = code_checksum(run.config.agent.source)
    if checksum is not None and run.config.agent.keywords:
        return zlib.crc32(repr(sorted(run.config.agent.keywords.items())).encode(), checksum)
    return checksum


def _checksum(arrays: Arrays) -> int:
    """Neither the arrays' names nor their order count, since a later release may have others."""
    return sum(zlib.crc32(array.tobytes()) for array in arrays.values())


def _outside_checksum(source: Any) -> int | None:
    """`None` for an object or an inner function, which has no statement of its own in a file."""
    if isinstance(source, str):
        return zlib.crc32(Path(source).expanduser().read_bytes()) if is_onnx(source) else code_checksum(source)
    name = getattr(source, "__qualname__", "")
    return code_checksum(f"{source.__module__}:{name}") if name.isidentifier() else None


def _endless_play(player: Player, env: Env) -> Generator[Tick, None, None]:
    for seed in itertools.count():
        request = Request(_TRIAL_EPISODES, _TRIAL_STEPS, seed, one_copy=True)
        with open_copies(env, request) as (copies, _):
            for batch in copies.batches(one_at_a_time=True):
                yield from play_stepwise(player, copies, batch, request.max_steps)


def _percept_of(tick: Tick) -> Percept:
    """What the one running copy saw, as a batch of one."""
    return jax.tree.map(lambda leaf: np.asarray(leaf)[tick.running], tick.before)


@contextlib.contextmanager
def _blaming_teacher() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"Cannot use the teacher: {error}") from error
