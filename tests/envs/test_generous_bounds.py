"""Bounds that are wider than the task needs change neither how actions are scaled nor how observations are read."""

import json

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.spaces import Box

import jaxdaw
from jaxdaw.core import spaces as ours
from jaxdaw.envs import action_span
from jaxdaw.envs.action_span import with_action_span
from jaxdaw.envs.registry import open_env

ANY = Box(-np.inf, np.inf, (1,))


class Thermostat(gymnasium.Env):
    """One step, which costs the action's distance from the goal."""

    observation_space = Box(0, 1, (1,))

    def __init__(self, low=16, high=26, goal=23, fixed_cost=0):
        self.action_space, self.goal, self.fixed_cost = Box(low, high, (1,)), goal, fixed_cost

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), -abs(float(action[0]) - self.goal) - self.fixed_cost, True, False, {}


class ClipsInStep(gymnasium.Wrapper):
    action_space = ANY

    def step(self, action):
        return self.env.step(action.clip(16, 26))


def explored(spaces):
    return spaces.action.from_agent(jnp.array([[-1.0], [1.0]])).ravel().tolist()


@pytest.mark.parametrize(
    ("wrap", "ends"),
    [
        (wrappers.ClipAction, [16, 26]),
        (ClipsInStep, [16, 26]),
        (lambda env: wrappers.TimeLimit(wrappers.ClipAction(wrappers.ClipAction(env)), 5), [16, 26]),
        (lambda env: wrappers.TransformAction(env, lambda x: x.clip(20, 24), Box(-1e7, 1e7, (1,))), [20, 24]),
        (lambda env: wrappers.ClipAction(wrappers.RescaleAction(env, np.float32(0), np.float32(5))), [0, 5]),
        (lambda env: wrappers.TransformAction(env, lambda x: 21 + 5 * np.tanh(x), ANY), [-1, 1]),
    ],
)
def test_actions_span_the_bounds_that_a_wrapper_hides(wrap, ends):
    spaces = open_env(lambda: wrap(Thermostat())).spaces
    assert explored(spaces) == ends and explored(spaces.under_rules(2)) == [-1, 1]
    assert ours.Spaces.from_dict(json.loads(json.dumps(spaces.as_dict(), allow_nan=False))) == spaces


def test_a_rule_may_leave_the_clipping_to_the_wrapper():
    run = jaxdaw.baseline(lambda _: [99.0], lambda: wrappers.ClipAction(Thermostat()), episodes=1)
    assert run.summary["eval_return"] == [-3]


@pytest.mark.parametrize(
    ("options", "ends"),
    [
        ({"low": -1e6, "high": 1e6}, [-54, 54]),
        ({"low": -1e9, "high": 1e9, "fixed_cost": 1000}, [-54, 54]),
        ({"low": 0, "high": 1e7}, [0, 54]),
        ({"low": -1e6, "high": 1e6, "goal": 0.3}, [-1, 1]),
        ({"low": -5e6, "high": 5e6, "goal": -2e6}, [-5e6, 5e6]),
        ({"low": 0, "high": 1e7, "goal": 4e6}, [0, 1e7]),
        ({"low": -1e4, "high": 1e4}, [-54, 54]),
        ({"low": 16, "high": 1e5}, [16, 34]),
        ({"low": -np.inf, "high": np.inf}, [-54, 54]),
        ({"low": 0, "high": np.inf, "goal": 7000}, [0, 13122]),
        ({"low": 0, "high": 5000, "goal": 2000}, [0, 5000]),
        ({"low": -100, "high": 100, "goal": 0.3}, [-100, 100]),
    ],
)
def test_trials_tell_whether_wide_bounds_are_meant(options, ends):
    assert explored(with_action_span(open_env(Thermostat, options)).spaces) == ends


class Seasons(Thermostat):
    """For 60 steps, the action should be 23. From then on it should be `later`, and only then if it `waits`."""

    def __init__(self, later, waits=False):
        super().__init__(0, 5000)
        self.later, self.waits = later, waits

    def reset(self, *, seed=None, options=None):
        self.hour = 0
        return super().reset()

    def step(self, action):
        self.hour += 1
        self.goal = 23 if self.hour <= 60 else self.later
        observation, reward, *_ = super().step(action)
        return observation, 0.0 if self.waits and self.hour <= 60 else reward, self.hour == 70, False, {}


@pytest.mark.parametrize(("options", "highest"), [({"later": 4000}, 5000), ({"later": 23, "waits": True}, 54)])
def test_what_pays_only_late_in_an_episode_counts(options, highest, monkeypatch):
    monkeypatch.setattr(action_span, "_MOST_EPISODES", 1)
    monkeypatch.setattr(action_span, "_MOST_SECONDS", np.inf)
    assert explored(with_action_span(open_env(Seasons, options)).spaces) == [0, highest]


class Tracking:
    """The action should equal the observation, which lies within 100 of zero."""

    observation_space, action_space = Box(-100, 100, (1,)), Box(-1e7, 1e7, (1,))

    def reset(self, key):
        goal = jax.random.uniform(key, (1,), minval=-100, maxval=100)
        return goal, goal

    def step(self, key, goal, action):
        return goal, goal, -jnp.abs(action - goal).sum(), True


def test_a_task_whose_best_constant_action_is_zero_still_shows_its_scale():
    low, high = explored(with_action_span(open_env(Tracking)).spaces)
    assert low == -high and 50 < high < 500


def test_a_run_learns_within_bounds_of_millions_and_plays_as_it_learned():
    agent = {"rollout_ticks": 16, "actor.hidden": [8], "critic.hidden": [8], "actor_optimiser.learning_rate": 0.01}
    options = {"steps": 3000, "eval_steps": 3000, "eval_episodes": 1, "env_options": {"low": -1e6, "high": 1e6}}
    run = jaxdaw.train("ppo", Thermostat, agent=agent, **options)
    action = run.policy()(np.zeros(1, np.float32))[0]
    assert action == pytest.approx(23, abs=5)
    assert run.evaluate().returns.item() == pytest.approx(-abs(action - 23), abs=1e-3)


@pytest.mark.parametrize(
    ("shape", "dtype", "high", "is_image"),
    [
        ((24, 20), "float32", 1e5, False),
        ((24, 20), "float32", 10, False),
        ((4, 24, 20), "float32", 100, False),
        ((24, 20), "int32", 5000, False),
        ((84, 84), "float32", 1, True),
        ((84, 84, 3), "float32", 255, True),
        ((64, 64), "uint16", 4095, True),
        ((64, 64), "float32", 10, True),
        ((10, 10, 4), "float32", 1, True),
        ((7, 7, 3), "int64", 11, True),
    ],
)
def test_a_table_of_readings_is_not_an_image_unless_a_stored_run_took_it_for_one(shape, dtype, high, is_image):
    assert ours.Box(shape, dtype, (0.0,), (high,)).is_image == is_image
    assert ours.Box(shape, dtype, (0.0,), (high,), rules=2).is_image
