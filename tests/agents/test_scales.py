"""Legal bounds, sizes and shapes of any kind are learned from, or named as the cause."""

import dataclasses

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from helpers import SMALL_DQN, close, quickly
from promises.store_runs import HOME

import jaxdaw
from jaxdaw.agents.common.hooks import unscaled_rewards
from jaxdaw.core import spaces as ours
from jaxdaw.core.normalisation import RewardScale, RunningMeanStd
from jaxdaw.core.steps import Percept, Transition
from jaxdaw.envs.registry import open_env
from jaxdaw.networks.encoder import Encoder, describe_encoders
from jaxdaw.runs.execution.health import divergence
from jaxdaw.runs.execution.metrics import MetricAccumulator
from jaxdaw.runs.execution.seed_batch import Report
from jaxdaw.runs.storage.checkpoint import latest_checkpoint
from jaxdaw.runs.task import as_trained

INF = float("inf")


@pytest.mark.parametrize(
    ("low", "high", "dtype", "sent"),
    [
        (5, INF, "float32", [5, 10, 15]),
        (-INF, -200, "float32", [-600, -400, -200]),
        (0.25, 3e38, "float32", [0.25, 1.25, 2.25]),
        (2e6, 4e6, "float64", [2e6, 3e6, 4e6]),
        (0, 1e7, "float32", [0, 5e6, 1e7]),
        (3, 2**31 - 1, "int32", [3, 6, 9]),
        (0, INF, "float32", [0, 0, 1]),
        (-INF, INF, "float32", [-1, 0, 1]),
        (-1e9, 1e9, "float32", [-1, 0, 1]),
    ],
)
def test_any_legal_bounds_are_explored(low, high, dtype, sent):
    space = ours.Box((), dtype, (float(low),), (float(high),))
    assert space.from_agent(jnp.array([[-1.0], [0], [1]])).tolist() == sent
    assert space.has_nominal_bounds == (high == 1e9)


class Cue(gymnasium.Env):
    """Shows one bit for ten steps, and pays for repeating it. Each copy's 205th step may be an outlier."""

    observation_space, action_space = Box(-np.inf, np.inf, (1,)), Discrete(2)

    def __init__(self, size=1.0, pay=1.0, odd_reward=None, odd_observation=None):
        self.size, self.pay, self.odd, self.steps = size, pay, (odd_reward, odd_observation), 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.bit = self.np_random.integers(2)
        return np.float32([self.size * self.bit]), {}

    def step(self, action):
        self.steps += 1
        reward, shown = self.odd if self.steps == 205 else (None, None)
        reward = reward or self.pay * float(action == self.bit)
        return np.float32([shown or self.size * self.bit]), reward, self.steps % 10 == 0, False, {}


CUE = {"eval_steps": 10**6, "log_steps": 10**6, "eval_episodes": 8}
QUICK_PPO = {"rollout_ticks": 16, "actor.hidden": [8], "critic.hidden": [8], "actor_optimiser.learning_rate": 0.01}


@pytest.mark.parametrize(
    "options",
    [
        {"size": 1e-7},
        {"pay": 1e-12},
        {"pay": 1e22},
        {"odd_reward": -1e9},
        {"odd_reward": 1e30},
        {"odd_observation": 1e9},
    ],
    ids=str,
)
def test_ppo_learns_the_cue_at_any_scale(options):
    run = jaxdaw.train("ppo", Cue, env_options=options, steps=6000, agent=QUICK_PPO, **CUE)
    close(run.summary["eval_return"][0] / options.get("pay", 1), 10)


def scaled(blocks, rules=ours.RULES):
    """Each block is one episode of ten steps."""
    scale, first, step = RewardScale.start(1, rules), jnp.arange(10)[:, None] == 0, quickly(RewardScale.normalise)
    for block in blocks:
        percept = Percept((), None, jnp.float32(block)[:, None], first)
        scale, rewards = step(scale, Transition(percept, first[..., None], percept, first[::-1], first & False), 0.0)
    return rewards[:, 0]


def test_the_reward_scale_forgets_an_outlier_but_not_a_reward_that_recurs():
    usual, odd = [0, 1] * 5, [-1e9] + [0] * 9
    close(scaled([odd, *[usual] * 3]), [0, 2] * 5)
    assert scaled([odd, usual, usual] * 3).max() < 1e-6 and scaled([odd, *[usual] * 3], rules=1).max() < 1e-6
    assert scaled([odd, *[usual] * 5] * 2).max() < 1e-6 < scaled([odd, *[usual] * 5] * 2, rules=2).max()


def test_observation_statistics_withstand_outliers_early_and_late():
    usual, odd = jnp.array([0.0, 1] * 8), jnp.array([1e9] + [0] * 15)
    late = RunningMeanStd.empty().including(usual).including_robustly(odd, whole_rollout=False)
    close(late.mean, (8 + 5.5) / 32)
    early = RunningMeanStd.empty().including(odd).including_robustly(usual, whole_rollout=True)
    close([early.mean, early.std], [0.5, 0.5])
    close(RunningMeanStd.empty().including(jnp.full(7, 0.1)).std * 1e4, 1)


def test_a_stored_run_keeps_its_rules():
    trained = latest_checkpoint(HOME / "format-1/ppo/checkpoint", with_states=False).spaces
    assert as_trained(open_env("CartPole-v1"), trained).spaces.observation[0].rules == 1
    assert ours.Spaces.from_dict(trained.as_dict()) == trained
    assert jaxdaw.load(HOME / "format-1/ppo").policy()._policy.normaliser.moments[0].rules == 1
    close(RunningMeanStd.empty((), 1).including(jnp.array([0, 1e-7])).std * 1e4, 1)
    assert ours.Box((), "float32", (5.0,), (INF,), 1).scaling()[:2, 0].tolist() == [0, 1]
    assert not ours.Box((4, 84, 84, 3), "uint8", (0.0,), (255.0,), 1).is_image


def test_a_huge_reward_is_named_as_the_cause():
    with pytest.warns(jaxdaw.RunWarning) as caught:
        jaxdaw.train(
            "dqn", Cue, env_options={"pay": 1e22}, steps=100, agent=SMALL_DQN | {"normalise_rewards": False}, **CUE
        )
    first, last = (str(each.message) for each in caught)
    assert "largest reward has size 1e+22" in first and "A reward of size 1e+22" in last and "rate" not in last
    assert unscaled_rewards(1e-7, True, "") and not unscaled_rewards(1e-7, False, "")
    assert not unscaled_rewards(1e9, True, "", clip=1) and not unscaled_rewards(0, True, "")


def test_the_learner_that_diverged_is_named():
    sums = MetricAccumulator.empty(1, ("loss", "loss_active", "loss_passive"), 0)
    sums = dataclasses.replace(sums, metric_sums=np.array([INF, 1, INF, 1]))
    report = Report({"main": np.ones(1), "passive": np.full(1, np.nan)}, False, 0, sums, 1, 0, None, 1.0)
    assert divergence(report, 1, "active").startswith("the passive policy and loss_passive are not finite")
    assert "observation is too large" in divergence(report._replace(largest_observation=1e20), 1, None)


@pytest.mark.parametrize(
    ("shape", "read"),
    [
        ((10, 2, 8), "160 plain numbers"),
        ((8, 1, 10), "80 plain numbers"),
        ((4, 128), "512 plain numbers"),
        ((4, 4, 2, 8), "256 plain numbers"),
        ((4, 40, 36), "a 40x36 image of 4 channels"),
        ((40, 36), "a 40x36 image of 1 channel,"),
        ((4, 40, 36, 3), "a 40x36 image of 12 channels"),
        ((4, 40, 36, 1), "a 40x36 image of 4 channels"),
        ((2, 3, 10, 10), "a 10x10 image of 6 channels"),
    ],
)
def test_stacked_observations_get_a_fitting_network_and_say_which(shape, read):
    spaces = ours.Spaces((ours.Box(shape, "uint8", (0.0,), (255.0,)),), ((),), ours.Box((), "float32", (0,), (1,)))
    encoder = jax.eval_shape(lambda: Encoder(spaces.observation, jaxdaw.Network(), jax.random.key(0)))
    assert jax.eval_shape(Encoder.__call__, encoder, (np.zeros((2, *shape), np.uint8),)).shape == (2, encoder.size)
    (line,) = describe_encoders(encoder, spaces)
    assert read in line


def test_every_image_has_sides_that_a_kernel_fits():
    for shape in np.ndindex(7, 7, 7):
        space = ours.Box(tuple(2 * side or 1 for side in shape), "uint8", (0.0,), (255.0,))
        assert not space.is_image or min(space.shape[axis] for axis in space.image_axes) >= 3
