"""Puts the behaviours of SYMPOL's published code back, one at a time, to find which gives its score on Pendulum.

    ./run python benchmarks/sympol_ablation.py [VARIANT ...]

A variant is a behaviour's name, several joined by +, or `none`. Each trains `sympol/pendulum-paper`.
"""

import argparse
import contextlib
import tempfile
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp

import jaxdaw
from jaxdaw.agents.ppo import PPOAgent
from jaxdaw.core.clock import when
from jaxdaw.runs.execution.program import Program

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


def run_variant(variant: str, first_seed: int, seeds: int) -> None:
    jax.clear_caches()
    with contextlib.ExitStack() as stack:
        for name in set(variant.split("+")) - {"none"}:
            stack.enter_context(BEHAVIOURS[name]())
        out = stack.enter_context(tempfile.TemporaryDirectory())
        run = jaxdaw.train("sympol/pendulum-paper", seed=first_seed, seeds=seeds, eval_steps=10**6, out=out)
        returns = run.evaluate(100).returns.mean(axis=1)
    print(f"{variant}: {returns.mean():.0f} ({', '.join(f'{score:.0f}' for score in returns)})", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("variants", nargs="*", default=["none", *BEHAVIOURS, "+".join(BEHAVIOURS)])
    parser.add_argument("--seed", type=int, default=100)
    parser.add_argument("--seeds", type=int, default=3)
    parsed = parser.parse_args()
    for each in parsed.variants:
        run_variant(each, parsed.seed, parsed.seeds)
