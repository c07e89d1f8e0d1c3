"""A run that goes past its horizon keeps learning, or else keeps its policy as it is."""

import jax
import jax.numpy as jnp
import optax
import pytest
from helpers import SMALL_PPO, close

import jaxdaw
from jaxdaw.core.optimiser import ScheduledOptimiser


@pytest.mark.parametrize(
    ("final", "tick", "rate"),
    [(0, 50, 0.5), (0, 100, 0), (0, 101, 0.5), (0, 151, 0.25), (0, 201, 0.5), (0, 361, 0.1), (0.05, 151, 0.05)],
)
def test_only_a_rate_that_fell_to_zero_starts_again(final, tick, rate):
    optimiser = ScheduledOptimiser.of(jaxdaw.Optimiser(kind="sgd", learning_rate=1, final_rate_share=final), {})
    weight, _ = optimiser.step(jnp.zeros(1), optimiser.init(jnp.zeros(1)), -jnp.ones(1), jaxdaw.Clock(tick, 4, 100))
    close(weight, [rate])


@pytest.mark.parametrize(("name", "agent"), [("ppo", SMALL_PPO), ("pqn", {"envs": 2, "network.hidden": [8]})])
def test_statistics_stop_when_a_users_schedule_has(name, agent):
    schedule = optax.linear_schedule(1e-3, 0, 64)
    trainer = jaxdaw.Trainer(name, env="CartPole-v1", agent=agent, steps=128, schedule_steps=64, learning_rate=schedule)
    state = jax.jit(lambda: trainer.train(trainer.init(0)))()
    assert state.tick == 64 and state.agent.normaliser.moments[0].samples == 64
