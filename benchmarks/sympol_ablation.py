"""Puts the behaviours of SYMPOL's published code back, to find which gives its score on Pendulum.

./run python benchmarks/sympol_ablation.py [NAME ...]
"""

import contextlib
import sys
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
from measurement import Figures, Measurement, try_out
from trials import figures_of, trained

from jaxdaw.agents.ppo import PPOAgent
from jaxdaw.core.clock import when
from jaxdaw.runs.execution.program import Program
from jaxdaw.settings.sources import build_config

MAX_TORQUE = 2


def whole_actions() -> Any:
    """The update sees each torque cut toward zero, though the old log-probability is of the real one."""
    original = PPOAgent._actor_loss

    def loss(agent: PPOAgent, actor: Any, batch: Any, *rest: Any) -> Any:
        return original(agent, actor, batch._replace(action=jnp.trunc(MAX_TORQUE * batch.action) / MAX_TORQUE), *rest)

    return mock.patch.object(PPOAgent, "_actor_loss", loss)


def double_steps() -> Any:
    """In the first eighth of the run, each of the actor's gradients is applied twice."""
    original = PPOAgent._step_actor

    def step(agent: PPOAgent, learner: Any, gradients: Any, clock: Any, scale: Any) -> Any:
        def once(learner: Any) -> Any:
            return original(agent, learner, gradients, clock, scale)

        return when(clock.tick < clock.horizon // 8, once, once(learner))

    return mock.patch.object(PPOAgent, "_step_actor", step)


def limit_as_end() -> Any:
    """Nothing is bootstrapped at the time limit."""
    original = PPOAgent.observe

    def observe(agent: PPOAgent, state: Any, steps: Any, clock: Any) -> Any:
        return original(agent, state, steps._replace(terminated=steps.terminated | steps.truncated), clock)

    return mock.patch.object(PPOAgent, "observe", observe)


def repeated_starts() -> Any:
    """All of a copy's episodes in one rollout start alike."""
    original = Program._keys

    def keys(program: Program, state: Any, tick: Any) -> Any:
        start = program.agent.pace.rollout_at(program.clock(jnp.maximum(tick - 1, 0))).start
        return original(program, state, tick)._replace(envs=original(program, state, start).envs)

    return mock.patch.object(Program, "_keys", keys)


BEHAVIOURS = {each.__name__: each for each in (whole_actions, double_steps, limit_as_end, repeated_starts)}


def variant(*behaviours: str) -> Measurement:
    config = build_config("sympol/pendulum-paper", {"seed": 100, "seeds": 3, "eval_steps": 10**6})

    def measure(folder: Path) -> Figures:
        with contextlib.ExitStack() as stack:
            for name in behaviours:
                stack.enter_context(BEHAVIOURS[name]())
            figures = figures_of(*trained(config, folder))
        jax.clear_caches()  # What is compiled holds the behaviours.
        return figures

    return Measurement(f"ablation {'+'.join(behaviours) or 'none'}", lambda: [config], measure)


MEASUREMENTS = (variant(), variant("whole_actions"), variant(*list(BEHAVIOURS)[1:]), variant(*BEHAVIOURS))

if __name__ == "__main__":
    sys.exit(try_out(MEASUREMENTS, sys.argv[1:]))
