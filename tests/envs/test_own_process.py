"""An environment acts the same wherever it is stepped, and what it does to its process does no harm."""

import contextlib
import functools
import os
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import sharing_envs
from helpers import SMALL_DQN
from sharing_envs import TARIFFS, Cautious, Counted, Discounting, Drawing, Logging, Priced, Reporting, SlowToClose
from toy_envs import HostCounting

import jaxdaw
from jaxdaw.envs.host import placement
from jaxdaw.envs.host.placement import Placement
from jaxdaw.envs.host.shares import SharedVectorEnv, WorkerLost
from jaxdaw.envs.host.sync import SyncVectorEnv
from jaxdaw.envs.registry import open_env


def placed(make, monkeypatch):
    monkeypatch.setattr(placement, "core_count", lambda: 2)
    return Placement(open_env(make), None, 10**6)


def test_workers_see_what_the_script_assigns_and_give_way_if_they_assign_anything(monkeypatch):
    def rewards(action=0):
        time.sleep(0.05)
        return copies.step(np.full(2, action), cut=False).reached.reward.tolist()

    monkeypatch.setattr(sharing_envs, "PRICE", 2.0)
    places = placed(Cautious, monkeypatch)
    with contextlib.closing(places.open(2)) as copies:
        assert isinstance(copies, SharedVectorEnv)
        copies.reset([0, 1])
        assert rewards() == [2, 2]
        monkeypatch.setattr(sharing_envs, "PRICE", 5.0)
        monkeypatch.setitem(TARIFFS, "night", 10.0)
        monkeypatch.setattr(Priced, "bonus", 100.0)
        assert [rewards() for _ in range(4)] == [[115, 115]] * 4
        with pytest.raises(WorkerLost, match="changed `TARIFFS`"):
            rewards(1)
    assert isinstance(places.open(2), SyncVectorEnv)


def test_workers_that_were_asked_for_see_what_the_script_assigns_and_may_assign_too(monkeypatch):
    monkeypatch.setattr(sharing_envs, "PRICE", 2.0)
    with contextlib.closing(Placement(open_env(Drawing), workers=2).open(2)) as copies:
        first, second = copies.reset([0, 0]).observation[0]
        assert first != second
        assert copies.step(np.array([0, 0]), cut=False).reached.reward.tolist() == [2, 2]
        monkeypatch.setattr(sharing_envs, "PRICE", 5.0)
        time.sleep(0.2)
        assert copies.step(np.array([0, 1]), cut=False).reached.reward.tolist() == [5, 6]


@pytest.mark.parametrize(
    ("make", "name"),
    [(Reporting, "RESULTS"), (Counted, "made"), (Discounting, "PRICE"), (functools.partial(Logging, log=[]), "log")],
)
def test_a_simulator_that_writes_what_it_shares_stays_here(make, name, monkeypatch, caplog):
    caplog.set_level("INFO", "jaxdaw")
    assert isinstance(placed(make, monkeypatch).open(2), SyncVectorEnv) and f"`{name}`" in caplog.text


def test_a_worker_gets_its_time_to_close():
    copies = Placement(open_env(SlowToClose), 1).open(1)
    Path("in-worker").touch()
    copies.close()
    assert Path("closed").exists()


class Wandering(HostCounting):
    def __init__(self):
        super().__init__()
        os.chdir("model")

    def step(self, action):
        return self.shown, float(Path("reward").read_text()), True, False, {}


def test_an_environment_may_change_the_working_folder():
    home = Path.cwd()
    Path("model").mkdir()
    Path("model/reward").write_text("3")
    run = jaxdaw.train("dqn", Wandering, agent=SMALL_DQN, steps=60, eval_steps=60, eval_episodes=2, out="run")
    assert Path.cwd() == home and run.summary["eval_return"] == [3] and (home / "run/summary.json").exists()


def test_a_module_of_the_working_folder_finds_its_neighbours_and_leaves_the_path_alone():
    Path("model").mkdir()
    Path("model/reward").write_text("3")
    Path("late_neighbour.py").write_text("SCALE = 2\n")
    Path("not_its_business.py").touch()
    Path("moving_task.py").write_text(
        "import os, toy_envs\n"
        "os.chdir('model')\n"
        "class Task(toy_envs.HostCounting):\n"
        "    def step(self, action):\n"
        "        import late_neighbour, pathlib\n"
        "        reward = late_neighbour.SCALE * float(pathlib.Path('reward').read_text())\n"
        "        return self.shown, reward, True, False, {}\n"
    )
    before = (Path.cwd(), list(sys.path))
    for workers in (0, 1):
        with contextlib.closing(Placement(open_env("moving_task:Task"), workers).open(1)) as copy:
            copy.reset([0])
            assert copy.step(np.zeros(1, int), cut=False).reached.reward.tolist() == [6]
    assert (Path.cwd(), sys.path) == before
    with pytest.raises(ModuleNotFoundError):
        import not_its_business  # noqa: F401
