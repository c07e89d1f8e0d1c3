"""What a compiled program can train on, and what a tick is on each: a JAX environment, or a dataset."""

from typing import Any

import equinox as eqx
import jax
from jaxtyping import Array, Int, Key, PRNGKeyArray, UInt32

from jaxdaw.agents.common.hooks import LearnsFromData, SharesLuck
from jaxdaw.core.hooks import implements
from jaxdaw.core.keys import GENERATOR
from jaxdaw.core.steps import Percept, all_finite
from jaxdaw.datasets.dataset import Steps
from jaxdaw.envs.compiled import CompiledEnv
from jaxdaw.runs.execution.program import Learned, Program, State, first_tick


class EnvSource(eqx.Module):
    """A tick steps every copy of the environment, and hands the step to the agent."""

    env: CompiledEnv = eqx.field(static=True)

    def reset(self, key: PRNGKeyArray, copies: int) -> tuple[Any, Percept]:
        return jax.vmap(self.env.reset)(jax.random.split(key, copies))

    def run_tick(self, program: Program, state: State, tick: Int[Array, ""], learn: bool | None = None) -> State:
        keys = program.keys(state, tick + 1).envs
        state = state._replace(tick=tick)
        restarts = program.next_starts(state)
        action = program.applied_action(state)
        if restarts is None:
            cut = program.agent.pace.restarts_at(program.clock(tick + 1))
            envs, step = jax.vmap(self.env.step, in_axes=(0, 0, 0, None))(keys, state.envs, action, cut)
        else:
            if implements(agent := program.agent, SharesLuck):
                keys = jax.vmap(_keys_of_step)(agent.luck(state.agent), state.envs.elapsed)
            envs, step = self.env.step_from_seeds(keys[:, 0], state.envs, action, restarts.abandoned, restarts.seeds)
        # NaN is allowed in info, where it marks a missing entry.
        is_broken = ~all_finite(step._replace(info=None))
        state = state._replace(envs=envs, env_broke_at=first_tick(state.env_broke_at, is_broken, tick + 1))
        return program.agent_step(state, step, learn=program.learns_next(state) if learn is None else learn)


def _keys_of_step(seed: UInt32[Array, ""], elapsed: Int[Array, ""]) -> Key[Array, "1"]:
    """The seed's own key has started the episode, so its complement makes those of the steps."""
    return jax.random.fold_in(jax.random.key(~seed, impl=GENERATOR), elapsed)[None]


class DatasetSource(eqx.Module):
    """A tick is one update, on a batch that is drawn evenly from the dataset."""

    steps: Steps

    def reset(self, key: PRNGKeyArray, copies: int) -> None:
        return None

    def run_tick(self, program: Program, state: State, tick: Int[Array, ""], learn: bool | None = None) -> State:
        agent = program.agent
        assert implements(agent, LearnsFromData)
        tick = tick + 1
        keys = program.keys(state, tick)
        _, batch = self.steps.sample(keys.act, getattr(program.shape, "batch_size", 1))
        learner, metrics = agent.learn_from(state.agent, batch, program.clock(tick), keys.learn)
        learned = Learned(state.agent, state.metrics, state.diverged_at).after_update(learner, metrics, tick)
        return state._replace(tick=tick, agent=learned.agent, metrics=learned.metrics, diverged_at=learned.diverged_at)
