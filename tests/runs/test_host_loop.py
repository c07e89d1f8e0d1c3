"""However a host environment is driven, the run is the same."""

import functools
import random
import threading
from pathlib import Path

import numpy as np
import pytest
from helpers import SMALL_DQN, SMALL_PPO, assert_same_run, children
from toy_envs import Faulty, HostCounting

import jaxdaw
from jaxdaw.agents.ppo.agent import PPOAgent
from jaxdaw.core.cpus import inline_cores
from jaxdaw.core.steps import Step
from jaxdaw.envs.host import placement
from jaxdaw.envs.host.placement import Placement
from jaxdaw.envs.host.shares import SharedVectorEnv
from jaxdaw.envs.registry import open_env
from jaxdaw.runs.execution import host_driver, seed_pool

# Log rows fall inside rollouts, so that workers also stop and start in the middle of one.
BRIEF = {"steps": 192, "log_steps": 21, "eval_steps": 192, "eval_episodes": 1, "eval_episode_steps": 200}
PPO = SMALL_PPO | {"envs": 3, "minibatches": 1}
PQN = {"envs": 3, "rollout_ticks": 16}


@pytest.fixture
def no_single_ticks(monkeypatch):
    def refuse(*_, **__) -> Step:
        raise AssertionError("A worker was asked for a single tick.")

    monkeypatch.setattr(SharedVectorEnv, "step", refuse)


@pytest.mark.usefixtures("no_single_ticks")
@pytest.mark.parametrize(
    ("name", "options", "workers"),
    [
        ("ppo", {"env": "gymnasium/Pendulum-v1", "agent": PPO | {"memory": {"kind": "gru", "size": 4}}, "seeds": 2}, 2),
        ("pqn", {"env": "gymnasium/Taxi-v4", "agent": PQN}, None),
    ],
)
def test_workers_that_act_for_themselves_give_the_same_run(name, options, workers, monkeypatch, caplog):
    monkeypatch.setattr(placement, "LONG_RUN_STEPS", 0)
    monkeypatch.setattr(placement, "ACTING_PROCESS_SECONDS", 1e-9)
    monkeypatch.setattr(placement, "SLOW_STEP_SECONDS", 10)
    monkeypatch.setattr(placement, "core_count", lambda: 2)
    caplog.set_level("INFO", "jaxdaw")
    jaxdaw.train(name, env_workers=0, out="here", **options, **BRIEF)
    jaxdaw.train(name, env_workers=workers, out="spread", **options, **BRIEF)
    assert_same_run("here", "spread")
    assert ("3 copies are stepped in 2 processes, of which this is one" in caplog.text) == (workers is None)
    assert not children()


@pytest.mark.usefixtures("no_single_ticks")
def test_a_failure_inside_a_workers_rollout_keeps_the_ticks_before_it():
    Path("broken").touch()
    env = functools.partial(Faulty, "raises")
    for workers in (0, 2):
        with pytest.raises(jaxdaw.EnvError, match=r"failed at step 60: .*no such wheel.*continue from step 57"):
            jaxdaw.train("ppo", env=env, agent=PPO, env_workers=workers, out=f"run{workers}", **BRIEF)
    assert_same_run("run0", "run2")


class Drawing(HostCounting):
    def step(self, action):
        return self.shown, random.random(), True, False, {}


class CountingLate(HostCounting):
    faults = 0

    def step(self, action):
        if self.shown[0] > 1000:
            CountingLate.faults += 1
        return super().step(action)


@pytest.mark.parametrize(
    ("env", "steps", "can_act", "processes"),
    [
        (HostCounting, 10**9, True, 2),
        (HostCounting, 10**9, False, 0),
        (HostCounting, 1000, True, 0),
        (Drawing, 10**9, True, 0),
        (CountingLate, 10**9, True, 0),
    ],
)
def test_a_quick_environment_moves_only_to_workers_that_act_in_a_long_run(env, steps, can_act, processes, monkeypatch):
    monkeypatch.setattr(placement, "core_count", lambda: 2)
    assert Placement(open_env(env), None, steps, can_act=can_act).acting_processes == processes


def test_an_agent_whose_copies_affect_one_another_is_not_learned_from_in_silence(monkeypatch):
    act = PPOAgent.act

    def act_on_the_total(self, state, percept, clock, key):
        totals = tuple(1e4 * part.sum(axis=0) + 0 * part for part in percept.observation)
        return act(self, state, percept._replace(observation=totals), clock, key)

    monkeypatch.setattr(PPOAgent, "act", act_on_the_total)
    agent = PPO | {"actor": {"hidden": [5]}}
    with pytest.raises(jaxdaw.RunError, match="chose other actions than the run did"):
        jaxdaw.train("ppo", env="gymnasium/Pendulum-v1", agent=agent, env_workers=2, out="run", **BRIEF)
    assert not children()


class KeepsToItsThread(HostCounting):
    def step(self, action):
        assert threading.current_thread() is threading.main_thread()
        assert np.float32(1e-30) * np.float32(1e-10) > 0
        return super().step(action)


def test_a_loop_that_is_often_cut_and_a_call_for_each_tick_give_the_same_run(monkeypatch):
    train = functools.partial(jaxdaw.train, "dqn", env=KeepsToItsThread, agent=SMALL_DQN, **BRIEF)
    train(out="loop")

    answering, turns = host_driver.answering, iter(range(10**6))

    def often_declining(respond, ticket):
        return answering(lambda *given: next(turns) % 3 > 0 and respond(*given), ticket)

    with monkeypatch.context() as patch:
        patch.setattr(host_driver, "answering", often_declining)
        train(out="cut")
    assert next(turns) > 30

    monkeypatch.setattr(seed_pool, "cpu_for", lambda *_: inline_cores())
    train(out="calls")
    assert_same_run("loop", "cut")
    assert_same_run("loop", "calls")
