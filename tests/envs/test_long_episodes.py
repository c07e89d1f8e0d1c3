"""An episode is scored whole however long it is, and one that never ends is cut off soon and said to be."""

import contextlib
from typing import NamedTuple

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from helpers import SMALL_DQN

import jaxdaw
from jaxdaw.core.keys import Stream
from jaxdaw.envs.registry import open_env
from jaxdaw.runs.evaluation.evaluator import Evaluator
from jaxdaw.runs.evaluation.limit import EpisodeLimit
from jaxdaw.runs.evaluation.totals import Totals
from jaxdaw.settings.episodes import LONGEST_EPISODE


class Meter:
    """Each step costs 0.1, until the time limit, if there is one."""

    observation_space, action_space = Box(0, 1, (1,)), Discrete(2)

    def __init__(self, max_steps=None):
        self.max_steps = max_steps

    def reset(self, key):
        return (), jnp.zeros(1)

    def step(self, key, state, action):
        return (), jnp.zeros(1), -0.1, False


class HostMeter(gymnasium.Env):
    """Each of 31,000 steps costs 1. Nothing declares that length."""

    observation_space, action_space = Meter.observation_space, Meter.action_space

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        return np.zeros(1, np.float32), -1.0, False, self.steps == 31_000, {}


class Idle(NamedTuple):
    def blank_memory(self, batch):
        return None

    def __call__(self, memory, percept, key):
        return None, jnp.zeros((len(percept.first), 1), jnp.int32)


def evaluated(env, max_steps=LONGEST_EPISODE):
    with contextlib.closing(Evaluator(open_env(env), 1, max_steps)) as evaluator:
        return evaluator(Idle(), 0, Stream.PLAY)


def test_a_year_of_minutes_is_scored_whole_and_adds_up():
    episodes = evaluated(Meter(525_600))
    assert episodes.lengths.tolist() == [525_600] and episodes.returns[0] == pytest.approx(-52_560, rel=1e-4)


def test_a_baseline_is_scored_on_the_whole_of_an_episode_whose_length_is_not_declared():
    run = jaxdaw.baseline(lambda _: 0, HostMeter, episodes=1)
    assert run.summary["eval_return"] == [-31_000]


def test_an_episode_is_never_cut_in_silence(caplog):
    with pytest.warns(jaxdaw.RunWarning, match="not ended after 1,048,576 steps.*scored at 30,000.*--episode-steps"):
        assert evaluated(Meter()).lengths.tolist() == [30_000]
    with pytest.warns(jaxdaw.RunWarning, match="cut off and scored at 40,000"):
        assert evaluated(Meter(), 40_000).lengths.tolist() == [40_000]
    caplog.set_level("INFO", "jaxdaw")
    evaluated(Meter(7), 7)
    assert not caplog.text
    evaluated(Meter(8), 7)
    assert "cut off and scored at 7 steps" in caplog.text


def twice(true_lengths):
    """The lengths in the second of two evaluations, and the steps that both took."""
    limit, steps = EpisodeLimit("it", LONGEST_EPISODE), []

    def play(episodes, max_steps):
        wanted = np.array(true_lengths[:episodes])
        lengths = np.minimum(wanted, max_steps)
        steps.append(lengths.sum())
        return Totals(1.0 * lengths, 0.0 * lengths, lengths, wanted <= max_steps, np.zeros(episodes, bool))

    limit.play(play, len(true_lengths))
    return limit.play(play, len(true_lengths)).lengths.tolist(), sum(steps)


def test_the_question_whether_episodes_end_is_asked_once_and_of_one_episode():
    assert twice([10] * 20) == ([10] * 20, 400)
    assert twice([40_000] * 20) == ([40_000] * 20, 20 * 30_000 + 41 * 40_000)
    with pytest.warns(jaxdaw.RunWarning):
        assert twice([10**9] * 20) == ([30_000] * 20, 40 * 30_000 + LONGEST_EPISODE)
    with pytest.warns(jaxdaw.RunWarning):
        assert twice([10, 40_000, 10**9])[0] == [10, 40_000, 80_000]


def test_a_trainer_cuts_an_endless_episode_as_a_run_does_and_says_so():
    trainer = jaxdaw.Trainer("dqn", env=Meter, agent=SMALL_DQN)
    with pytest.warns(jaxdaw.RunWarning, match="cut off and scored at 30,000"):
        episodes = jax.jit(lambda: trainer.evaluate(trainer.init(0), episodes=1))()
        jax.effects_barrier()
    assert episodes.lengths == 30_000
