"""The baseline that a run's margins are over. It plays whichever episodes the run asks about, and each only once."""

import contextlib
import dataclasses
import threading
from collections.abc import Iterator

import numpy as np
from jaxtyping import Float, UInt32

from jaxdaw.core.outputs import MAIN_POLICY
from jaxdaw.envs.host.source import HostEnv
from jaxdaw.envs.registry import Env
from jaxdaw.errors import InputError
from jaxdaw.runs.evaluation.recording import Request, record_cut
from jaxdaw.runs.evaluation.starts import from_seeds
from jaxdaw.runs.references import with_policy
from jaxdaw.runs.stored import Run, load
from jaxdaw.runs.teacher import checksum_of_run

_TRIAL_STEPS = 10


class Against:
    def __init__(self, name: str, given: Run | None) -> None:
        """`name` is a run or one of its policies. It is `given` too if it needs Python objects."""
        folder, policy = with_policy(name)
        self.name = name
        self.policy = policy or MAIN_POLICY
        with _blaming_baseline():
            self.run = given or load(folder)
            self.checksum = None if given else checksum_of_run(self.run, self.policy)
        # Seeds ask from several threads, and a user's rule may keep state.
        self._lock = threading.Lock()
        self._known: dict[tuple, Float[np.ndarray, " episodes"]] = {}

    def try_in(self, env: Env) -> None:
        """Refuses a baseline that cannot play, before anything is trained."""
        draws = env.scenario_draws
        assert draws is not None
        self._play(env, draws.in_turn([0], draws.block_rounds).ravel(), _TRIAL_STEPS)

    def returns(
        self, env: Env, seeds: UInt32[np.ndarray, " episodes"], max_steps: int, *, as_learned: bool = False
    ) -> Float[np.ndarray, " episodes"]:
        """The mean over the baseline's own seeds. `as_learned` leaves any wrapper's scaling of the rewards in."""
        if as_learned and isinstance(env, HostEnv):
            env = dataclasses.replace(env, wrapper_effects=env.wrapper_effects._replace(scored_at=0))
        request = (env.scenario_draws, seeds.tobytes(), max_steps, as_learned)
        with self._lock:
            if request not in self._known:
                self._known[request] = self._play(env, seeds, max_steps)
            return self._known[request]

    def _play(self, env: Env, seeds: UInt32[np.ndarray, " episodes"], max_steps: int) -> Float[np.ndarray, " episodes"]:
        contents = self.run.contents
        # A baseline that draws its own random numbers starts afresh, so that no answer depends on earlier questions.
        request = Request(len(seeds), max_steps, seed=int(seeds[0]))
        with _blaming_baseline():
            env = from_seeds(contents.fitted(env), seeds)
            players = [contents.in_env(contents.player(own, self.policy, request.seed), env) for own in self.run.seeds]
            return np.mean([record_cut(env, player, request).episodes.returns for player in players], 0, float)


@contextlib.contextmanager
def _blaming_baseline() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"Cannot use the baseline that against names: {error}") from error
