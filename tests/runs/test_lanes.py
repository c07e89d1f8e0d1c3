import jax
import jax.numpy as jnp
import pytest
from helpers import SMALL_DQN, SMALL_PPO, assert_same_run
from toy_envs import ShortOrLong

import jaxdaw
from jaxdaw.runs.execution import drivers, lanes
from jaxdaw.runs.execution.seed_batch import SeedBatch


@pytest.fixture
def homes(monkeypatch):
    """The device on which each seed last advanced. Two cores are assumed, and every lane to be worth its cost."""
    found, advance, begin = {}, SeedBatch.advance, drivers.CoreDriver.__init__

    def noting(batch, ticks):
        found[batch.seeds[0]] = next(iter(batch.states.tick.devices()))
        advance(batch, ticks)

    monkeypatch.setenv("PJRT_NPROC", "2")
    monkeypatch.setattr(SeedBatch, "advance", noting)
    monkeypatch.setattr(drivers, "_ENOUGH_TO_TIME_SECONDS", 1e-9)
    monkeypatch.setattr(drivers.CoreDriver, "__init__", lambda *given: begin(*given[:-1], lane_seconds=1e-9))
    return found


def train(out, **options):
    return jaxdaw.train("dqn", **{"env": "CartPole-v1", "steps": 600, "agent": SMALL_DQN} | options, out=out)


def test_each_core_gets_its_own_seeds_and_no_result_changes(homes, monkeypatch, caplog):
    train("lanes", seeds=4)
    assert homes[0] is homes[1] and homes[2] is homes[3]
    assert len({homes[0], homes[2], jax.devices()[0]}) == 3
    with jax.log_compiles():
        train("stopped", seeds=4, callback=lambda progress: progress.steps >= 300)
    assert "Compiling jit(_advance)" not in caplog.text
    jaxdaw.resume("stopped")
    assert not lanes._taken

    monkeypatch.setenv("PJRT_NPROC", "1")
    train("plain", seeds=4)
    assert set(homes.values()) == {jax.devices()[0]}
    assert_same_run("lanes", "plain")
    assert_same_run("stopped", "plain")


def test_a_spare_core_trains_during_evaluations_and_no_result_changes(homes, monkeypatch):
    taken, is_taken_by = [], drivers._Ahead.is_taken_by
    monkeypatch.setattr(drivers._Ahead, "is_taken_by", lambda *given: taken.append(is_taken_by(*given)) or taken[-1])
    train("ahead", eval_steps=200)
    assert taken == [True, True]
    stopped = train("stopped", eval_steps=200, callback=lambda progress: bool(progress.evaluations))
    assert stopped.steps == 200
    jaxdaw.resume("stopped")

    monkeypatch.setenv("PJRT_NPROC", "1")
    train("plain", eval_steps=200)
    assert_same_run("ahead", "plain")
    assert_same_run("stopped", "plain")


def test_a_large_network_keeps_to_the_pool(homes, monkeypatch):
    monkeypatch.setattr(lanes, "MOST_OPERATIONS", 100)
    train("run", seeds=2)
    assert set(homes.values()) == {jax.devices()[0]}


def test_an_environment_may_call_the_host_and_hold_arrays_of_another_device(homes):
    bonus = jax.device_put(jnp.float32(2), jax.devices()[0])

    class Calling(ShortOrLong):
        def step(self, key, state, action):
            state, observation, _, ended = super().step(key, state, action)
            reward = jax.pure_callback(lambda x: jnp.float32(1) + x, bonus, bonus)
            return state, observation, reward, ended

    run = jaxdaw.train("ppo", env=Calling(), steps=128, seeds=2, agent=SMALL_PPO, out="run")
    assert homes[0] is not homes[1]
    rows = [row for row in run.metrics() if row["episodes"]]
    assert rows and all(row["episode_return"] == pytest.approx(3 * row["episode_length"]) for row in rows)


@pytest.mark.parametrize(
    ("seeds", "cores", "sizes"), [(8, 2, [4, 4]), (5, 2, [2, 2, 1]), (3, 2, [1, 1, 1]), (2, 8, [1, 1]), (3, 1, [3])]
)
def test_seeds_that_are_left_over_share_the_cores(seeds, cores, sizes):
    groups = drivers.grouped(list(range(seeds)), cores)
    assert [len(group) for group in groups] == sizes
    assert [seed for group in groups for seed in group] == list(range(seeds))
