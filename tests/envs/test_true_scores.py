"""A score is of the user's own reward, over episodes that stand for all that the environment holds."""

import contextlib
import itertools

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.spaces import Box, Discrete
from helpers import SMALL_DQN
from toy_envs import HostCounting

import jaxdaw
from jaxdaw.cli.main import main
from jaxdaw.envs.host.sequence import Span, sequence_span
from jaxdaw.envs.host.sync import SyncVectorEnv
from jaxdaw.envs.registry import open_env

TARIFF = 1.0


class Metered(HostCounting):
    """Its second step pays 2, and draws a power of 3."""

    power, price = 0.0, 1.0

    def step(self, action):
        global TARIFF
        self.power = self.price = TARIFF = 3.0 * self.shown[0]
        return super().step(action)


class Charged(gymnasium.RewardWrapper):
    def reward(self, reward):
        return reward - self.unwrapped.power


class Ageing(gymnasium.RewardWrapper):
    age = 0

    def reward(self, reward):
        self.age += 1
        return reward - self.age


class Halved(gymnasium.RewardWrapper):
    scale = 0.5

    def reward(self, reward):
        return float(np.clip(self.scale * reward, -5, 5))


class Fined(gymnasium.Wrapper):
    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        return observation, reward - 7, *rest


def transformed(function):
    return lambda env: wrappers.TransformReward(env, function)


@pytest.mark.parametrize(
    ("wrap", "score"),
    [
        (Charged, -1),
        (Ageing, 0),
        (lambda env: wrappers.TransformReward(env, lambda reward: reward * env.price), 6),
        (transformed(lambda reward: reward * TARIFF), 6),
        (transformed(lambda reward: reward * 3 if reward > -1e12 else 0), 6),
        (transformed(lambda reward: min(3 * reward, 30 * reward)), 6),
        (lambda env: Fined(Halved(env)), -6),
        (lambda env: Halved(Charged(env)), -1),
        (Halved, 2),
        (transformed(np.sign), 2),
        (transformed(lambda reward: max(min(reward / 4, 1), -1)), 2),
    ],
)
def test_only_a_wrapper_that_provably_scales_or_clips_is_looked_beneath(wrap, score):
    with contextlib.closing(SyncVectorEnv(open_env(lambda: wrap(Metered())), 1)) as copy:
        copy.reset([0])
        for _ in range(2):
            copy.step(np.zeros(1, int), cut=False)
        assert copy.scores().tolist() == [score]


@pytest.mark.parametrize("wrap", [Charged, Fined])
def test_a_cost_in_normalised_units_is_refused(wrap):
    with pytest.raises(jaxdaw.InputError, match="make it the outer wrapper"):
        jaxdaw.baseline("random", lambda: wrap(wrappers.NormalizeReward(Metered())))


def test_a_rule_sees_each_step_of_one_of_gymnasiums_own_environments():
    positions = set()
    jaxdaw.baseline(lambda x: positions.add(x[0]) or 0, "gymnasium/CartPole-v1", episodes=1, episode_steps=5)
    assert len(positions) == 5


class Calendar(gymnasium.Env):
    """One step on each of 50 days in turn. The first five pay 1, and the others cost 1, so a day is worth -0.8."""

    observation_space, action_space = Box(0, 1, (1,)), Discrete(2)
    day = -1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.begin()
        return np.float32([self.np_random.random()]), {}

    def begin(self):
        self.day += 1

    def step(self, action):
        return np.zeros(1, np.float32), 1.0 if self.day % 50 < 5 else -1.0, True, False, {}


class Generated(Calendar):
    def __init__(self):
        self.days = (day for day in itertools.count())

    def begin(self):
        self.day = next(self.days)


class RunningOut(Calendar):
    def begin(self):
        self.day = range(50)[self.day + 1]


class MovedByPlay(Calendar):
    def begin(self):
        pass

    def step(self, action):
        self.day += 1
        return super().step(action)


class Seeded(Calendar):
    def begin(self):
        self.day = self.np_random.integers(50)


class Unseeded(Calendar):
    def begin(self):
        self.day = np.random.default_rng().integers(2**60)


@pytest.mark.parametrize("env", [Calendar, Generated, RunningOut, MovedByPlay])
def test_as_many_episodes_as_days_play_each_once(env):
    run = jaxdaw.baseline("random", env, episodes=50)
    assert run.summary["eval_return"] == [-0.8] and run.evaluate(seed=3).returns.mean() == -0.8


@pytest.mark.parametrize("env", [Calendar, RunningOut, MovedByPlay])
def test_a_few_episodes_are_a_fair_sample_of_the_days(env):
    run = jaxdaw.baseline("random", env, episodes=5)
    # The first five days would give 1. The standard error of these 50 is 0.085.
    assert np.mean([run.evaluate(seed=seed).returns for seed in range(10)]) == pytest.approx(-0.8, abs=0.25)


class HandsOn(MovedByPlay):
    """A day also pays the action of the day before."""

    stored = 0.5

    def step(self, action):
        observation, reward, *ends = super().step(action)
        reward, self.stored = reward + self.stored, float(action)
        return observation, reward, *ends


def test_the_policy_itself_plays_the_days_that_are_skipped():
    run = jaxdaw.baseline(lambda _: 1, HandsOn, episodes=10)
    assert set(run.evaluate(seed=1).returns.ravel()) <= {0, 2, 1.5}
    assert sequence_span(open_env(HandsOn)).episodes == 50


class Wearing(MovedByPlay):
    def step(self, action):
        observation, _, *ends = super().step(action)
        return observation, -float(self.day), *ends


def test_a_machine_that_ages_is_played_from_new_and_the_command_says_so(capsys):
    assert main(["baseline", "random", "--env", f"{__name__}:Wearing", "--episodes", "3", "--out", "run"]) == 0
    assert jaxdaw.load("run").summary["eval_return"] == [-1]
    assert "scores are of its first episodes" in capsys.readouterr().err


def test_every_day_of_a_year_may_be_among_fewer_episodes():
    places = [Span(365, is_whole=True).places(100, seed) for seed in range(100)]
    assert {place for each in places for place in each} == set(range(365)) and len(set(places[0])) == 100


def test_evaluation_in_training_plays_all_the_days():
    run = jaxdaw.train("dqn", Calendar, agent=SMALL_DQN, steps=60, eval_steps=30, eval_episodes=50)
    assert {row["return_mean"] for row in run.evaluations()} == {-0.8} and run.evaluate().returns.mean() == -0.8


@pytest.mark.parametrize("env", [Seeded, Unseeded, lambda: Charged(Metered())])
def test_an_environment_with_no_sequence_is_played_in_parallel(env):
    assert sequence_span(open_env(env)) is None


class LateMask(Calendar):
    def step(self, action):
        self.action_mask = [1, 0]
        return super().step(action)


def test_a_mask_that_step_creates_holds_from_then_on_and_not_in_the_next_episode():
    with contextlib.closing(SyncVectorEnv(open_env(LateMask), 1)) as copy:
        first = copy.reset([0])
        step = copy.step(np.zeros(1, int), cut=False)
    masks = [percept.action_mask[0].tolist() for percept in (first, step.reached, step.following)]
    assert masks == [[True, True], [True, False], [True, True]]
