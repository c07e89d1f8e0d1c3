import contextlib
import os
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import yaml
from helpers import SMALL_DQN, children, fork, same, trained
from toy_envs import Dawdling, HostCounting

import jaxdaw
from jaxdaw.envs.host import placement
from jaxdaw.envs.host.placement import Placement, StepTime
from jaxdaw.envs.host.shares import divided
from jaxdaw.envs.host.sync import SyncVectorEnv
from jaxdaw.envs.registry import open_env

SMALL = {"agent": SMALL_DQN, "steps": 60, "eval_episodes": 2, "eval_steps": 60}


@pytest.mark.parametrize(
    ("seconds", "cores", "workers"), [((0.01, 0.01), 4, 4), ((0.01, 0.002), 2, 10), ((1, 0), 1, 64)]
)
def test_a_simulator_that_waits_gets_more_workers_than_cores(seconds, cores, workers):
    assert StepTime(*seconds).workers(cores) == workers


def test_copies_are_divided_in_proportion():
    assert (divided(16, [2, 0, 6]), divided(7, [1, 1, 1]), divided(1, [1, 1])) == ([4, 0, 12], [2, 3, 2], [1, 0])


def test_a_slow_simulator_is_spread_unasked_and_gives_the_same_run(monkeypatch, caplog):
    monkeypatch.setattr(placement, "LONG_RUN_STEPS", 0)
    monkeypatch.setattr(placement, "LONG_RUN_SECONDS", 0)
    monkeypatch.setattr(placement, "core_count", lambda: 2)
    caplog.set_level("INFO", "jaxdaw")
    here = jaxdaw.train("dqn", env=Dawdling, env_workers=0, out="here", **SMALL)
    assert not caplog.text.count("processes") and {path.name for path in Path("pids").iterdir()} == {str(os.getpid())}
    spread = jaxdaw.train("dqn", env=Dawdling, out="spread", **SMALL)
    assert caplog.text.count("2 copies are stepped in 2 processes") == 1 and len(list(Path("pids").iterdir())) == 5
    assert same(trained("here"), trained("spread")) and here.evaluations() == spread.evaluations()
    assert not children()


@pytest.mark.parametrize(("env", "steps"), [(HostCounting, 10**9), (Dawdling, 999)])
def test_a_quick_simulator_or_a_short_run_stays_here(env, steps):
    assert isinstance(Placement(open_env(env), None, steps).open(4), SyncVectorEnv)


def test_workers_do_not_share_the_global_random_stream():
    class Telling(HostCounting):
        def reset(self, *, seed=None, options=None):
            return np.array([np.random.random()], np.float32), {}

    with contextlib.closing(Placement(open_env(Telling), 3).open(3)) as copies:
        assert len(np.unique(copies.reset([0, 1, 2]).observation[0])) == 3


def test_what_cannot_be_sent_stays_here_and_says_why():
    lock, home = threading.Lock(), os.getpid()

    def tied_to_this_process():
        assert os.getpid() == home, "no licence"
        return HostCounting()

    for make, why in ((lambda: lock and HostCounting(), "pickling it .*lock"), (tied_to_this_process, "no licence")):
        places = Placement(open_env(make), 2)
        with pytest.warns(jaxdaw.RunWarning, match=f"(?s)cannot be sent to another process.*{why}.*stays in this one"):
            assert isinstance(places.open(2), SyncVectorEnv)
        assert isinstance(places.open(2), SyncVectorEnv) and not children()


def test_a_lost_worker_restarts_the_episodes_and_invents_no_step():
    Path("die-at-10").touch()
    with pytest.warns(jaxdaw.RunWarning, match="cut off at step 18: .*died with status -9.*the run goes on"):
        run = jaxdaw.train("dqn", env=Dawdling, env_workers=2, out="run", **SMALL)
    assert run.summary["finished"] and not children()
    # Episodes have 4 steps. The one that was 1 step old at tick 9 is dropped, so the rest end a tick later.
    ends = [(row["step"] // 2, row["episode_length"]) for row in run.metrics() if row["episode_length"]]
    assert ends == [(tick, 4) for tick in (4, 8, 13, 17, 21, 25, 29)]


def test_an_evaluation_that_loses_a_worker_is_played_again():
    def arm(progress):
        if progress.steps == 0:
            Path("die-at-31").touch()

    # Training makes 30 steps in each copy, and this evaluation 40.
    options = SMALL | {"eval_least_steps": 80, "env_workers": 1, "callback": arm}
    with pytest.warns(jaxdaw.RunWarning, match="cut off in an evaluation.*played again"):
        run = jaxdaw.train("dqn", env=Dawdling, out="run", **options)
    assert run.summary["eval_return"] == [4]


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_hung_worker_does_not_outlive_a_killed_run():
    Path("hang").touch()
    Path("config.yaml").write_text(yaml.dump({"base": "dqn", "env": "toy_envs:Dawdling", "env_workers": 1} | SMALL))
    process = fork(["train", "config.yaml", "--out", "run"])
    while not Path("hung").exists():
        assert process.is_alive(), Path("said.txt").read_text()
        time.sleep(0.01)
    workers = psutil.Process(process.pid).children(recursive=True)
    process.kill()
    process.join()
    assert len(workers) == 4
    deadline = time.monotonic() + 120
    while not all(map(has_ended, workers)):
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"env": "Maze"}, "Maze is not one"), ({"env_workers": 0}, "Leave one out"), ({}, "must be HOST:PORT")],
)
def test_a_cluster_that_cannot_serve_is_refused_before_a_folder_is_made(options, message):
    with pytest.raises(jaxdaw.InputError, match=message):
        jaxdaw.train("dqn", **{"env": HostCounting, **options}, ray="no address", out="run")
    assert not Path("run").exists()
