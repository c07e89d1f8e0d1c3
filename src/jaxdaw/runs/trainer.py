"""Training as pure functions, for people who write their own `jit` and `vmap`."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from jaxdaw.core.clock import ticks_in
from jaxdaw.core.keys import Stream, stream_key
from jaxdaw.core.outputs import MAIN_POLICY
from jaxdaw.core.steps import Episodes, select
from jaxdaw.envs.compiled import CompiledEnv
from jaxdaw.errors import InputError
from jaxdaw.runs.evaluation.compiled_loop import compiled_totals
from jaxdaw.runs.evaluation.limit import tell_of_cut
from jaxdaw.runs.execution.devices import check_fits
from jaxdaw.runs.execution.program import State
from jaxdaw.runs.execution.seed_batch import inheriting
from jaxdaw.runs.fine_tuning import plan_with_origin
from jaxdaw.runs.inert import warn_of_inert_settings
from jaxdaw.runs.objects import read_request
from jaxdaw.settings.episodes import ENDLESS_EPISODE, LONGEST_EPISODE
from jaxdaw.settings.sources import Source


class Trainer:
    """One seed of the very program that `jaxdaw.train` runs. It takes the same arguments.

    >>> trainer = Trainer("dqn/cartpole", steps=20_000)
    >>> def score(seed):
    ...     return trainer.evaluate(trainer.train(trainer.init(seed))).returns.mean()
    >>> scores = jax.jit(jax.vmap(score))(jnp.arange(8))

    States batched by `vmap` must all be at the same step.
    """

    def __init__(self, source: Source, /, env: Any = None, **options: Any) -> None:
        config, objects = read_request(source, {"env": env, **options})
        if config.has_fallback:
            raise InputError("Trainer's functions are compiled, and cannot call a fallback. Use jaxdaw.train.")
        self._plan, self._origin = plan_with_origin(config, objects, one_source=True)
        task = self._plan.task
        if task.dataset is not None:
            raise InputError("Trainer does not read logs. Use jaxdaw.train.")
        if not isinstance(task.source, CompiledEnv):
            raise InputError(f"Trainer needs a JAX environment, and {task.name} is not. Use jaxdaw.train.")
        if self._plan.budget.stage_ends:
            raise InputError(f"{self._plan.config.agent.name} works on the host between stages. Use jaxdaw.train.")
        if self._plan.against is not None:
            raise InputError("against plays a baseline on the host, which Trainer cannot. Use jaxdaw.train.")
        check_fits(self._plan)
        warn_of_inert_settings(self._plan, objects, trainer=True)
        self._env = task.source
        self._has_told = False
        self.config = self._plan.config

    def init(self, seed: Any) -> State:
        """A fresh state, from a whole number or a JAX key. With `init_from`, it has that run's weights."""
        program = self._plan.program
        if self._origin is None:
            return program.init(seed)
        return inheriting(program, program.init(seed), jax.device_put(self._origin.states[self.config.seed]))

    def warmup(self, state: State) -> State:
        """Collects what the agent needs before it can learn. `train` does so too, if this is skipped."""
        ticks = min(self._plan.budget.warmup_ticks, self._plan.ticks)
        return self._plan.program.advance(state, jnp.maximum(ticks - state.tick, 0))

    def train(self, state: State, steps: Int[Array, ""] | int | None = None) -> State:
        """Trains for `steps` more steps, or to the end of the budget."""
        ticks = self._plan.ticks - state.tick if steps is None else ticks_in(steps, self.config.agent.envs)
        return self._plan.program.advance(state, jnp.asarray(ticks, jnp.int32))

    def evaluate(self, state: State, seed: Any = 0, *, episodes: int | None = None, greedy: bool = True) -> Episodes:
        """Plays fresh episodes, seeded by a whole number or a JAX key. It cuts them off as a run does, and says so."""
        play = functools.partial(
            compiled_totals,
            self._plan.program.policies(state)[MAIN_POLICY],
            stream_key(seed, Stream.PLAY),
            env=self._env,
            episodes=episodes or self.config.eval_episodes,
            greedy=greedy,
        )
        limit = self.config.eval_episode_steps
        totals = play(limit)
        if (getattr(self._env.env, "max_steps", None) or math.inf) <= limit:
            return totals.episodes

        ended = totals.terminated | totals.truncated
        is_cut = ~ended.all()
        steps = jnp.int32(limit)
        if limit == LONGEST_EPISODE:
            longest_ended = (totals.lengths * ended).max()
            steps = jnp.where(longest_ended > ENDLESS_EPISODE, jnp.minimum(2 * longest_ended, limit), ENDLESS_EPISODE)
            totals = select(is_cut, play(jnp.where(is_cut, steps, 0)), totals)
        jax.debug.callback(self._tell_if_cut, is_cut, steps)
        return totals.episodes

    def _tell_if_cut(self, is_cut: Bool[Array, ""], steps: Int[Array, ""]) -> None:
        if is_cut and not self._has_told:
            self._has_told = True
            tell_of_cut(self._env.name, int(steps), is_default=self.config.eval_episode_steps == LONGEST_EPISODE)
