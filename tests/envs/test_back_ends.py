import contextlib
import functools

import gymnasium
import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnax.environments import environment, spaces
from helpers import close, quickly
from toy_envs import Counting

from jaxdaw import check_env
from jaxdaw.envs.compiled import CompiledEnv
from jaxdaw.envs.host.placement import Placement
from jaxdaw.envs.registry import open_env

KEY = jax.random.key(0)
ACTIONS = [0, 0, 0, 1, 0, 0, 1, 0]
# The observation reached, reward, terminated, truncated, the observation to act on, and whether it is a first.
EXPECTED = [
    (1, 1, False, False, 1, False),
    (2, 2, False, False, 2, False),
    (3, 3, False, True, 0, True),
    (1, 1, True, False, 0, True),
    (1, 1, False, False, 1, False),
    (2, 2, False, False, 2, False),
    (3, 3, True, True, 0, True),
    (1, 1, False, False, 1, False),
]


@struct.dataclass
class Count(environment.EnvState):
    pass


class GymnaxCounting(environment.Environment):
    default_params = environment.EnvParams(max_steps_in_episode=3)

    def reset_env(self, key, params):
        return jnp.zeros(1), Count(time=0)

    def step_env(self, key, state, action, params):
        return jnp.ones(1) + state.time, Count(time=state.time + 1), 1.0 + state.time, action == 1, {}

    def observation_space(self, params):
        return spaces.Box(0, 3, (1,))

    def action_space(self, params):
        return spaces.Discrete(2)


def host_counting():
    return gymnasium.make("HostCounting-v0", disable_env_checker=True)


def steps_of(source, workers=0, cuts=()):
    env = open_env(source)
    if isinstance(env, CompiledEnv):
        state, _ = quickly(env.reset)(KEY)
        advance = quickly(env.step)
        for count, action in enumerate(ACTIONS):
            state, step = advance(jax.random.split(KEY), state, np.array([action]), np.array(count in cuts))
            yield jax.device_get(step)
        return
    with contextlib.closing(Placement(env, workers).open(3)) as copies:
        copies.reset([0, 1, 2])
        for count, action in enumerate(ACTIONS):
            yield jax.tree.map(lambda rows: rows[2], copies.step(np.array([1, 0, action]), count in cuts))


def described(steps):
    return [
        (
            s.reached.observation[0][0],
            s.reached.reward,
            s.terminated,
            s.truncated,
            s.following.observation[0][0],
            s.following.first,
        )
        for s in steps
    ]


@pytest.mark.parametrize(
    ("source", "workers"),
    [
        (Counting, 0),
        ("toy_envs:Counting", 0),
        (GymnaxCounting(), 0),
        ("HostCounting-v0", 0),
        ("toy_envs:HostCounting-v0", 2),
        (lambda: gymnasium.wrappers.Autoreset(host_counting()), 0),
    ],
    ids=["jax", "jax by name", "gymnax", "gymnasium", "subprocesses", "autoreset wrapper"],
)
def test_every_back_end_gives_the_same_transitions(source, workers):
    assert described(steps_of(source, workers)) == EXPECTED


def test_a_cut_truncates_and_restarts_on_both_sides():
    compiled, host = (described(steps_of(source, cuts=[0])) for source in (Counting, host_counting))
    assert compiled == host
    assert compiled[:2] == [(1, 1, False, True, 0, True), (1, 1, False, False, 1, False)]


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_gymnasiums_own_reset_modes_agree_once_fillers_are_removed(mode):
    vector, theirs = SyncVectorEnv([host_counting], autoreset_mode=mode), []
    vector.reset()
    make_copy = functools.partial(np.array, copy=True)
    for action in ACTIONS:
        observation, reward, terminated, truncated, _ = map(make_copy, vector.step([action]))
        ended = terminated[0] or truncated[0]
        if ended and mode is AutoresetMode.NEXT_STEP:
            observation = vector.step([0])[0]
        theirs.append((reward[0], terminated[0], truncated[0], observation[0, 0]))
    assert theirs == [row[1:5] for row in described(steps_of(host_counting))]


def test_observation_wrappers_reach_the_final_observation():
    def doubled():
        return gymnasium.wrappers.TransformObservation(host_counting(), lambda x: 2 * x, None)

    assert [row[0] for row in described(steps_of(doubled))] == [2 * row[0] for row in EXPECTED]


@pytest.mark.parametrize("name", [name for name in gymnax.registered_envs if "MNIST" not in name])
def test_every_gymnax_environment_opens(name):
    theirs, params = gymnax.make(name)
    assert open_env(f"gymnax/{name}").spaces.observation[0].shape == theirs.observation_space(params).shape


@pytest.mark.versions
def test_gymnax_steps_as_its_own_step_does():
    env = open_env("gymnax/MountainCar-v0", {"max_steps_in_episode": 2})
    theirs, params = env.env.env, env.env.params
    state, _ = quickly(env.reset)(KEY)
    advance = quickly(env.step)
    for expected in (False, True):
        _, _, reward, _, truncated, info = theirs.step(KEY, state.inner, 2, params)
        state, step = advance(jax.random.split(KEY), state, np.array([2]), np.array(False))
        close(step.reached.observation[0], info["final_observation"])
        assert (step.reached.reward, step.truncated) == (reward, truncated) == (-1, expected)


def test_gymnax_boxes_of_whole_numbers_stay_whole():
    class Whole(GymnaxCounting):
        def observation_space(self, params):
            return spaces.Box(0, 255, (1,), jnp.uint8)

        def action_space(self, params):
            return spaces.Box(0, 3, (), jnp.int32)

    found = open_env(Whole()).spaces
    assert found.observation[0].stored_dtype == np.uint8 and found.action.from_agent(jnp.array([0.2])) == 2


def test_a_gymnax_mask_that_is_not_read_is_refused():
    class InInfo(GymnaxCounting):
        def step_env(self, key, state, action, params):
            return *super().step_env(key, state, action, params)[:4], {"action_mask": jnp.ones(2, bool)}

    class InMethod(GymnaxCounting):
        def get_action_mask(self, state): ...

    for env in (InInfo(), InMethod()):
        (problem,) = open_env(env).problems
        assert "read only from a Dict observation" in problem.text and problem.fatal
        assert not open_env(env, use_masks=False).problems
    assert not open_env(GymnaxCounting()).problems


def test_users_environments_may_use_any_sampler():
    class Queue(Counting):
        def reset(self, key):
            return jnp.int32(0), jnp.minimum(jax.random.poisson(key, 1.0, (1,)), 3.0)

    check_env(Queue)
    env = open_env(Queue)
    starts = quickly(jax.vmap(env.reset))(jax.random.split(jax.random.key(0, impl="philox4x32"), 50))[1].observation[0]
    assert len(np.unique(starts)) > 1
