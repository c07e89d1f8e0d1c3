"""PPO and PQN optimise the expected return, whatever the unit and the origin of the rewards."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import pytest
from gymnasium.spaces import Box, Discrete
from helpers import SMALL_PPO
from promises.store_runs import HOME

import jaxdaw
from jaxdaw.core.centring import RewardCentre
from jaxdaw.settings.sources import build_config

NARROW = {"ppo": {"actor.hidden": [16], "critic.hidden": [16]}, "pqn": {"network.hidden": [16]}}


@dataclass(frozen=True)
class Shortcut:
    """The shortcut, action 1, saves 1, but one time in 1,000 it costs 4,000."""

    observation_space, action_space = Box(0, 1, (1,)), Discrete(2)

    def reset(self, key):
        return 0, jax.random.uniform(key, (1,))

    def step(self, key, state, action):
        crashes = jax.random.bernoulli(key, 0.001)
        return state, jnp.zeros(1), action * (1.0 - 4000 * crashes), True


@dataclass(frozen=True)
class Signs:
    """Ten steps, each of which gains a thousandth for naming a sign, and costs a thousand times as much."""

    observation_space, action_space = Box(-1, 1, (1,)), Discrete(2)

    def reset(self, key):
        shown = jax.random.uniform(key, (1,), minval=-1)
        return (shown, 0), shown

    def step(self, key, state, action):
        shown, count = state
        _, following = self.reset(key)
        return (following, count + 1), following, 0.001 * (action == (shown[0] > 0)) - 1.0, count == 9


def mean_return(name, env, steps):
    trainer = jaxdaw.Trainer(name, env=env, steps=steps, agent=NARROW[name])
    return jax.jit(lambda: trainer.evaluate(trainer.train(trainer.init(100)), episodes=100).returns.mean())()


@pytest.mark.parametrize("name", NARROW)
def test_a_rare_large_loss_outweighs_a_small_steady_gain(name):
    assert mean_return(name, Shortcut, 100_000) == 0


@pytest.mark.parametrize("name", NARROW)
def test_a_tiny_gain_is_found_beside_a_fixed_cost(name):
    assert 1000 * (mean_return(name, Signs, 30_000) + 10) > 9.5


@pytest.mark.parametrize(("ends", "offset"), [((), -3), ((2, 5), -3), ((0, 5), 0), ((1,), 0)])
def test_a_fixed_cost_is_left_in_once_an_episode_ends_early(ends, offset):
    terminated = jnp.array([[step in ends] for step in range(6)])
    first = jnp.roll(terminated, 1).at[0].set(True)
    assert RewardCentre.start(1).including(jnp.full((6, 1), -3.0), first=first, terminated=terminated).offset == offset


@pytest.mark.parametrize("name", ["distil", "tree-search"])
def test_a_teacher_weighs_a_rare_loss_as_ppo_does(name):
    assert build_config(name).agent.teacher == build_config("ppo").agent


def test_stored_runs_keep_their_clips():
    ppo, distil, pqn = (
        build_config(HOME / name / "config.yaml").agent for name in ("format-1/ppo", "format-1/distil", "format-2/pqn")
    )
    for each in (ppo, distil.teacher):
        assert (each.scaled_reward_clip, each.centre_rewards, each.scale_advantages) == (10, False, False)
    assert not pqn.normalise_rewards


@pytest.mark.parametrize(("doublings", "most"), [(0, 32), (1, 16), (3, 8)])
def test_an_actor_that_would_never_step_is_refused(doublings, most):
    """Four rounds have eight minibatches each."""
    options = {"env": "CartPole-v1", "steps": 128}
    agent = SMALL_PPO | {"batch_doublings": doublings}
    jaxdaw.Trainer("ppo", agent=agent | {"accumulate": most}, **options)
    with pytest.raises(jaxdaw.InputError, match=f"at most {most}. Lower --agent.accumulate"):
        jaxdaw.Trainer("ppo", agent=agent | {"accumulate": most + 1}, **options)


@pytest.mark.parametrize("name", ["distil", "tree-search"])
def test_a_teacher_that_would_never_step_is_refused(name):
    agent = {"teacher_share": 0.01, "teacher.accumulate": 16_000}
    with pytest.raises(jaxdaw.InputError, match=r"Lower --agent\.teacher\.accumulate"):
        jaxdaw.train(name, env="CartPole-v1", agent=agent)
