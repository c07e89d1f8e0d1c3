import signal
from pathlib import Path
from typing import ClassVar

import jax.numpy as jnp
import pytest
from gymnasium.wrappers import TimeLimit
from helpers import SMALL_DQN, checkpoints, children, same, trained
from toy_envs import Counting, HostCounting, Spoiling

import jaxdaw


@pytest.mark.parametrize(
    ("fault", "workers", "message"),
    [
        ("raises", 0, "raised KeyError: 'no such wheel'"),
        ("nan", 0, "observation holds NaN"),
        ("nan_reward", 0, "reward is NaN"),
        ("shape", 0, r"shape \(2,\), but its space has \(1,\)"),
        ("raises", 1, "raised KeyError: 'no such wheel'"),
    ],
)
def test_a_failing_environment_leaves_a_checkpoint_and_no_process(fault, workers, message):
    Path("broken").touch()
    options = {"env_options": {"fault": fault}, "env_workers": workers, "eval_episodes": 1, "eval_steps": 60}
    with pytest.raises(jaxdaw.EnvError, match=f"Faulty-v0 failed at step 40: .*{message}.*jaxdaw resume run"):
        jaxdaw.train("dqn", env="Faulty-v0", agent=SMALL_DQN, steps=60, out="run", **options)
    assert not children()
    assert [path.name for path in checkpoints("run")] == ["38"]

    Path("broken").unlink()
    run = jaxdaw.resume("run")
    assert (run.summary["finished"], run.summary["updates"]) == (True, 20)
    assert [row["step"] for row in run.metrics()] == list(range(2, 61, 2))
    assert {row["episode_length"] for row in run.metrics()} == {None, 4}


def test_a_simulator_that_keeps_dying_stops_the_run():
    Path("broken").touch()
    options = {"env_options": {"fault": "dies"}, "env_workers": 1, "eval_episodes": 1, "eval_steps": 200}
    with pytest.warns(jaxdaw.RunWarning), pytest.raises(jaxdaw.EnvError, match=r"step 154: .*status -9.* 4 such"):
        jaxdaw.train("dqn", env="Faulty-v0", agent=SMALL_DQN, steps=200, out="run", **options)
    assert [path.name for path in checkpoints("run")] == ["152"] and not children()


def test_nan_from_a_jax_environment_is_blamed_on_it(monkeypatch):
    with pytest.raises(jaxdaw.EnvError, match=r"Spoiling failed at step 60: .*NaN"):
        jaxdaw.train("dqn", env=Spoiling, agent=SMALL_DQN, steps=100, eval_steps=100, out="run")
    monkeypatch.setattr(Spoiling, "broken", False)
    assert jaxdaw.resume("run", env=Spoiling).summary["eval_return"] == [50]


def test_workers_change_nothing():
    for workers in (0, 2):
        options = {"seeds": 2, "env_workers": workers, "eval_steps": 200 - 50 * workers}
        jaxdaw.train("dqn", env="gymnasium/CartPole-v1", agent=SMALL_DQN, steps=200, out=f"run{workers}", **options)
    assert same(trained("run0"), trained("run2"))


def test_nan_from_the_first_reset_is_not_saved():
    class Stillborn(Counting):
        def reset(self, key):
            return jnp.int32(0), jnp.full(1, jnp.nan)

    with pytest.raises(jaxdaw.EnvError, match="Stillborn failed at step 2"):
        jaxdaw.train("dqn", env=Stillborn, agent=SMALL_DQN, steps=40, out="run")
    assert jaxdaw.resume("run", env=Counting).summary["finished"]


@pytest.mark.parametrize("signalled", [False, True])
def test_an_evaluation_that_was_cut_short_is_done_on_resuming(signalled):
    class Touchy(HostCounting):
        """Only evaluation makes a third copy step."""

        stepped: ClassVar[list] = []

        def step(self, action):
            self.stepped += [self] if self not in self.stepped else []
            if len(self.stepped) == 3:
                signal.raise_signal(signal.SIGTERM) if signalled else 1 / 0
            return super().step(0)

    with pytest.raises(jaxdaw.Interrupted if signalled else jaxdaw.EnvError, match="at step 30"):
        jaxdaw.train("dqn", env=lambda: TimeLimit(Touchy(), 3), agent=SMALL_DQN, steps=60, eval_steps=30, out="run")
    assert not jaxdaw.load("run").evaluations()
    assert [row["step"] for row in jaxdaw.resume("run", env="HostCounting-v0").evaluations()] == [30, 60]
