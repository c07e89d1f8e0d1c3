"""A search is not misled by a teacher's bounds, long episodes, a small budget, or the units of a task."""

import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import jaxdaw
from jaxdaw.agents.tree_search.rollouts import STARTS, Rollouts
from jaxdaw.core.steps import Percept, Transition
from jaxdaw.networks.trees.sparse import SparseTrees

pytestmark = pytest.mark.filterwarnings("ignore:The search had under")
SMALL = {"max_nodes": 3, "envs": 32, "islands": 1, "population": 32, "stage_ticks": 16}
BRIEF = {"eval_steps": 10**9, "eval_episodes": 2, "keep_best": False}


def search(env, steps, agent=None, **options):
    return jaxdaw.train("tree-search", env, steps=steps, agent=SMALL | (agent or {}), **BRIEF | options)


class Tank:
    """The inflow should bring the level to its target."""

    observation_space, action_space, max_steps = Box(-9, 9, (2,)), Box(-1, 1, (1,)), 30
    feature_names = ("level", "target")

    def reset(self, key):
        x = jax.random.uniform(key, (2,), minval=-0.8, maxval=0.8)
        return x, x

    def step(self, key, x, action):
        x = x.at[0].add(0.2 * (action[0] - x[0]))
        return x, x, -jnp.abs(x[0] - x[1]), False


def fastest(x):
    return np.clip([5 * x[1] - 4 * x[0]], -1, 1)


def idle(x):
    return np.zeros(1)


def test_a_teacher_that_a_tree_can_state_is_kept_unless_the_search_beats_it():
    agent = {"max_nodes": 1, "leaves": "linear", "rounds": 2, "samples": 512}
    tank = Tank()
    leaf = search(tank, 60_000, agent, teacher=fastest, out="best").policy()
    for x in np.float32([[0.1, 0.2], [-0.3, -0.35], [0, 0.7]]):
        assert leaf(x) == pytest.approx(fastest(x), abs=1e-6)
    assert search(tank, 60_000, agent, teacher=idle, out="poor").policy()(np.float32([0, 0.7])) > 0.3


class Season:
    """Heating costs 1, and from hour 6,000 not heating costs 5."""

    observation_space, action_space = Box(0, 1e7, (1,)), Discrete(2)

    def __init__(self, max_steps=7000):
        self.max_steps = max_steps

    def reset(self, key):
        return jnp.int32(0), jnp.zeros(1)

    def step(self, key, hour, action):
        return hour + 1, jnp.float32(hour + 1)[None], jnp.where(action == 1, -1.0, -5.0 * (hour >= 6000)), False


def test_trees_are_judged_on_the_whole_of_a_long_episode():
    assert search(Season(), 4_000_000, {"stage_ticks": 1024}).summary["eval_return"] == [-1000]


def test_a_teacher_is_imitated_on_the_whole_of_a_long_episode():
    agent = {"envs": 2, "stage_ticks": 1024, "rounds": 1, "samples": 8192}
    run = search(Season(), 24_000, agent, teacher=lambda hour: int(hour[0] >= 6000))
    assert run.summary["eval_return"] == [-1000]


def test_a_year_of_minutes_is_summed_without_losing_its_small_rewards():
    rollouts = Rollouts.empty(SparseTrees.blank(1, 1, 1, 1, 1), 2, jnp.zeros(STARTS, jnp.uint32))

    def tick(minute, rollouts):
        ended = jnp.full(2, minute == 525_599)
        return rollouts.after(Transition(None, None, Percept((), None, jnp.array([-1, -1.01]), ended), ended, ended))

    rollouts = jax.lax.fori_loop(0, 525_600, tick, rollouts._replace(jobs=jnp.arange(2)))
    assert rollouts.returns[0, 0] - rollouts.returns[0, 1] == pytest.approx(5256, rel=0.01)
    assert jaxdaw.TreeSearch().episode_steps > 525_600


class Dial:
    """One step, in which the action should be `low` below 0.5 and `high` above. The second feature never varies."""

    observation_space = Box(-1e7, 1e7, (2,))

    def __init__(self, low=0.0, high=1.0, bound=1.0, unit=1.0, cost=0.0):
        self.action_space = Box(-bound, bound, (1,))
        self.low, self.high, self.unit, self.cost = low, high, unit, cost

    def reset(self, key):
        x = jnp.array([jax.random.uniform(key), 21])
        return x, x

    def step(self, key, x, action):
        error = jnp.abs(action[0] - jnp.where(x[0] < 0.5, self.low, self.high))
        return x, x, -self.unit * (error + self.cost), True


def dial_error(run, dial):
    policy = run.policy()
    assert policy(np.float32([0.2, 21])) == policy(np.float32([0.2, -500]))
    errors = [policy(np.float32([x, 21]))[0] - (dial.low if x < 0.5 else dial.high) for x in (0.1, 0.4, 0.6, 0.9)]
    return np.abs(errors).max() / abs(dial.high - dial.low)


@pytest.mark.parametrize("dial", [Dial(unit=0.001, cost=1000), Dial(low=0.3, high=23, bound=9e5, unit=1000)])
def test_units_a_fixed_cost_and_generous_bounds_change_nothing(dial):
    assert dial_error(search(dial, 100_000, {"episodes": 16}), dial) < 0.05


def test_too_small_a_budget_is_refused_with_one_that_would_do():
    with pytest.raises(jaxdaw.InputError, match="too small for a tree search on episodes of 30") as refusal:
        search(Tank(), 1500, out="run")
    assert not Path("run").exists()
    run = search(Tank(), int(re.search(r"--steps (\d+)", str(refusal.value))[1]))
    assert run.metrics()[-1]["generations"] >= 10
    with pytest.raises(jaxdaw.InputError, match="too small for a tree search"):
        jaxdaw.train("tree-search", "gymnasium/CartPole-v1", steps=100_000)


class Ledge(Season):
    """It never ends, unless action 0 is taken."""

    def step(self, key, hour, action):
        return hour, jnp.zeros(1), 1.0, action == 0


@pytest.mark.parametrize("env", [Season(None), Ledge(None)])
def test_an_episode_that_never_ends_is_refused_with_the_flag_that_settles_it(env):
    with pytest.raises(jaxdaw.InputError, match=r"still going after .* --agent\.episode-steps"):
        search(env, 200_000, {"stage_ticks": 256})


class Lure(Dial):
    """Near -0.9 the action earns up to 0.5, and near 0.8 up to `unit`."""

    def step(self, key, x, action):
        return x, x, jnp.maximum(0.5 - 10 * jnp.abs(action[0] + 0.9), self.unit - 10 * jnp.abs(action[0] - 0.8)), True


def test_fine_tuning_leaves_a_tree_that_has_become_a_dead_end():
    agent = {"max_nodes": 1}
    source = search(Lure(unit=0.0), 10_000, agent, out="source")
    assert source.summary["eval_return"][0] > 0.45
    assert search(Lure(unit=1.0), 10_000, agent, init_from=source.path, out="tuned").summary["eval_return"][0] > 0.95
