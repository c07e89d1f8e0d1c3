"""Scenarios as a file gives them, and environments that draw them."""

import math

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from jaxdaw.envs.draws import Draws
from jaxdaw.envs.host.sync import SyncVectorEnv
from jaxdaw.envs.scenarios.opening import open_mix, open_scenario
from jaxdaw.errors import InputError
from jaxdaw.policies.outside import OutsidePlayer, open_outside
from jaxdaw.runs.evaluation.recording import Request, record
from jaxdaw.runs.evaluation.starts import at_points, drawn_values
from jaxdaw.settings.config import Config
from jaxdaw.settings.scenarios import Between, Scenario, read_scenarios

RANGE = {"between": [1, 2]}


class Paying:
    """Each step pays `gain ** power`, by way of all that a constructor may do to an option."""

    action_space = Discrete(2)

    def __init__(self, gain=1.0, power=1, steps=1, mode="plain", size=1):
        if gain <= 0:
            raise ValueError("gain must be positive")
        pay = math.pow(float(gain), power)
        self.pay = lambda: pay
        self.max_steps = steps
        self.mode = mode
        self.observation_space = Box(0, 1, (size,))

    def reset(self, key):
        return jnp.int32(0), jnp.zeros(self.observation_space.shape)

    def step(self, key, state, action):
        reward = math.log(self.pay()) if self.mode == "log" else self.pay()
        return state, jnp.zeros(self.observation_space.shape), reward, False


class HostPaying(gymnasium.Env):
    action_space = Discrete(2)
    made = 0

    def __init__(self, gain=1.0, power=1, size=1):
        HostPaying.made += 1
        self.pay = gain**power
        self.observation_space = Box(0, 1, (size,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observation_space.low, {}

    def step(self, action):
        return self.observation_space.low, self.pay, True, False, {}


class Diary(HostPaying):
    day = 0

    def reset(self, *, seed=None, options=None):
        self.day += 1
        return np.float32([self.day % 7 / 7]), {}


def returns_in(env, episodes):
    player = OutsidePlayer(open_outside(lambda observation: 0, env.spaces))
    return record(env, player, Request(episodes, 10)).episodes.returns


def test_a_file_gives_ranges_weights_and_held_out_scenarios_and_a_run_keeps_them(tmp_path):
    path = tmp_path / "scenarios.yaml"
    path.write_text(
        "1.50: {weight: 3, hours: [1, 5], wall: {u: {between: [-1, 2]}}}\n"
        "Off: {env_options: {a: 1}, weight: 2}\n"
        "=cmd: {a: 2, held_out: true}\n"
    )
    expected = {
        "1.50": Scenario({"weight": 3, "hours": [1, 5], "wall": {"u": Between(-1, 2)}}),
        "Off": Scenario({"a": 1}, weight=2),
        "=cmd": Scenario({"a": 2}, held_out=True),
    }
    assert read_scenarios(path) == expected
    assert expected["1.50"].at([0.5]) == {"weight": 3, "hours": [1, 5], "wall": {"u": 0.5}}
    assert read_scenarios(Config(scenarios=path).scenarios) == expected


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"a": {"between": [2, 2]}}, "'Odd' has a between 2 and 2, which is empty"),
        ({"a": {"between": [1, "x"]}}, "a range is two numbers"),
        ({"env_options": {}, "weight": 0}, "must be above 0"),
        ({"env_options": {}, "wieght": 2}, "Did you mean 'weight'"),
        ({"held_out": True}, "none to train on"),
    ],
)
def test_a_bad_scenario_is_refused_by_name(given, message):
    with pytest.raises(InputError, match=message):
        Config(scenarios={"Odd": given})


def test_seeds_draw_scenarios_by_weight_and_ranges_evenly_and_alike_in_numpy_and_jax():
    two_ranges = {"a": Between(0, 1), "b": Between(0, 1)}
    draws = Draws({"one": Scenario(two_ranges), "three": Scenario({}, weight=3)})
    seeds = np.random.default_rng(0).integers(2**32, size=4000, dtype=np.uint32)
    assert draws.scenario_of(seeds).mean() == pytest.approx(0.75, abs=0.03)
    assert not draws.scenario_of(draws.steered(seeds, 0, np)).any()
    shares = draws.shares_of(seeds, np)
    counts, *_ = np.histogram2d(*shares.T, bins=2, range=[[0, 1]] * 2)
    assert np.abs(counts - 1000).max() < 100
    np.testing.assert_array_equal(jax.jit(lambda seeds: draws.shares_of(seeds, jnp))(seeds), shares)


@pytest.mark.parametrize(("source", "power"), [(Paying, 1), (Paying, 2), (HostPaying, 2)])
def test_an_episode_plays_the_values_that_are_read_back_or_chosen(source, power):
    env = open_scenario(source, Scenario({"gain": Between(1, 2), "power": power}))
    values = drawn_values(env, Request(4, 10))[:, 0]
    assert len(set(values)) == 4
    np.testing.assert_allclose(returns_in(env, 4), values**power, rtol=1e-6)
    points = np.array([[1], [1.25], [1.5], [2]])
    np.testing.assert_allclose(returns_in(at_points(env, points, seed=0), 4), points[:, 0] ** power, rtol=1e-6)


def test_scenarios_share_a_step_unless_it_needs_their_numbers_as_constants():
    given = {"a": {"gain": 2}, "b": {"gain": 1.5, "steps": 2}}
    given |= {"c": {"gain": 1, "mode": "log"}, "d": {"gain": math.e, "mode": "log"}}
    env = open_mix(Paying, read_scenarios(given))
    assert [family.names for family in env.env.families] == [["a", "b"], ["c"], ["d"]]
    assert set(returns_in(env, 32).tolist()) == {2, 3, 0, 1}


def test_a_host_copy_keeps_each_scenario_and_changes_it_without_a_seed():
    vector = SyncVectorEnv(open_mix(HostPaying, read_scenarios({"a": {"gain": 2}, "b": {"gain": 3}})), 1)
    made = HostPaying.made
    vector.reset([0])
    rewards = {vector.step(np.zeros(1, int), cut=False).reached.reward.item() for _ in range(20)}
    assert (rewards, HostPaying.made - made) == ({2, 3}, 1)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (Paying, {"gian": 1}, "scenario 'Odd'.*Unknown option 'gian'"),
        (HostPaying, {"weight": 1}, "own weight goes beside its options"),
        (Paying, {"size": 2}, "'Usual' and 'Odd' differ in their spaces' observation"),
        (HostPaying, {"size": 2}, "'Usual' and 'Odd' differ in their spaces' observation"),
        (Paying, {"gain": {"between": [0, 1]}}, "scenario 'Odd'.*gain must be positive"),
        (Paying, {"gain": RANGE, "mode": "log"}, "scenario 'Odd': the range of gain reaches reset and step as a JAX"),
        (Paying, {"gain": RANGE, "power": 0}, "scenario 'Odd': the range of gain changes nothing"),
        (Diary, {"gain": RANGE}, "scenario 'Odd'.*carries something from one episode to the next"),
    ],
)
def test_scenarios_that_cannot_be_played_are_refused_by_name(source, options, message):
    with pytest.raises(InputError, match=message):
        open_mix(source, read_scenarios({"Usual": {}, "Odd": options}))
