"""A rule that is called from a compiled loop meets what it meets in the stepwise loop, in the same order."""

import dataclasses
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from helpers import ROOT

import jaxdaw
from jaxdaw.core import host_calls
from jaxdaw.envs.registry import open_env
from jaxdaw.errors import EnvError
from jaxdaw.policies.outside import OutsidePlayer, open_outside
from jaxdaw.runs.evaluation import recording
from jaxdaw.runs.evaluation.quantities import read_quantities
from jaxdaw.runs.evaluation.recording import Request, record, score


class Drift:
    """A level drifts until it leaves its range. Choice 2 is allowed only above zero."""

    observation_space, action_space = Dict(level=Box(-9, 9, (1,)), side=Discrete(2)), Discrete(3, start=1)

    def __init__(self, breaks=False):
        self.breaks = breaks

    def reset(self, key):
        return self.show(jax.random.uniform(key, (), minval=-1, maxval=1))

    def show(self, level):
        return level, {"level": level[None], "side": jnp.int32(level > 0)}

    def step(self, key, level, action):
        moved = level + jax.random.normal(key) + 0.25 * (action - 2)
        return *self.show(moved * jnp.nan if self.breaks else moved), level * action, jnp.abs(moved) > 2

    def action_mask(self, level):
        return jnp.array([True, level > 0, True])

    def info(self, level):
        return {"wear": jnp.abs(level)}


def integrator(calls):
    """Its state is in a closure, and runs on from one episode to the next."""

    def rule(seen, reward, action_mask):
        calls.append((seen["level"], seen["side"], reward, action_mask.tolist(), threading.get_ident()))
        total = sum(call[0][0] + call[2] for call in calls)
        return 1 + int(np.flatnonzero(action_mask)[int(abs(total) * 7) % action_mask.sum()])

    return rule


def player_of(rule, env):
    return OutsidePlayer(open_outside(rule, env.spaces))


@pytest.fixture(scope="module")
def drift():
    return open_env(Drift)


@pytest.mark.parametrize("changes_threads", [False, True])
def test_a_rule_with_a_hidden_state_plays_as_in_the_stepwise_loop(drift, changes_threads, monkeypatch):
    if changes_threads:
        answer, turns = host_calls._Host.answer, iter(range(10**6))
        monkeypatch.setattr(host_calls._Host, "answer", lambda *given: next(turns) % 3 > 0 and answer(*given))
    quantities = read_quantities("wear,wear:last")
    request = Request(12, 6, seed=5, quantities=quantities, trajectories=9, features=[1, 0])
    calls, expected_calls = [], []
    found = record(drift, player_of(integrator(calls), drift), request)
    expected = recording.record_once(drift, player_of(integrator(expected_calls), drift), request)
    assert 0 < found.cut < 12 and len(found.trajectories) == 9
    np.testing.assert_equal(calls, expected_calls)
    jax.tree.map(lambda own, other: np.testing.assert_array_equal(own, other, strict=True), found, expected)


def test_a_long_continuous_episode_has_the_same_total():
    env = open_env("Pendulum-v1")
    endless = dataclasses.replace(
        env, env=type("Endless", (type(env.env),), {"max_steps": 30_100})(), identity=object()
    )
    player = player_of(lambda seen: -2 * seen[1:2], endless)
    found = record(endless, player, Request(1, 40_000, trajectories=1))
    assert found.episodes.lengths == 30_100
    assert found.episodes.returns == pytest.approx(found.trajectories[0].rewards.sum(dtype=float), rel=2e-7)


@pytest.mark.parametrize(
    ("error", "raised"), [(ZeroDivisionError, jaxdaw.InputError), (KeyboardInterrupt, KeyboardInterrupt)]
)
def test_an_error_in_the_rule_ends_the_loop_at_once(drift, error, raised):
    calls = []

    def rule(_):
        calls.append(None)
        if len(calls) == 9:
            raise error
        return 1

    with pytest.raises(raised):
        record(drift, player_of(rule, drift), Request(12, 6, quantities=read_quantities("wear")))
    assert len(calls) == 9


def test_the_rule_is_not_blamed_for_a_broken_step(drift):
    broken = dataclasses.replace(drift, env=Drift(breaks=True), identity=object())
    with pytest.raises(EnvError, match=r"Drift.*NaN"):
        record(broken, player_of(lambda seen: 1 + 0 * int(seen["level"][0]), broken), Request(12, 6))


def test_a_rule_may_run_compiled_programs_itself():
    run = jaxdaw.load(ROOT / "tests/promises/stored_runs/format-1/dqn")
    env, request, policy = open_env("CartPole-v1"), Request(3, 30), run.policy()
    as_rule = player_of(lambda seen: policy(jnp.asarray(seen) + 0), env)
    np.testing.assert_equal(
        *(tuple(score(env, [each], request)) for each in (as_rule, run.contents.weights(0, "main")))
    )
