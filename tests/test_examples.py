import json
import subprocess
import sys

from helpers import ROOT


def result_of(example):
    done = subprocess.run([sys.executable, ROOT / "examples" / example], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.partition(":")[2])


def test_the_jax_environment_learns_to_dock():
    assert result_of("jax_environment.py") > 0.8


def test_the_gymnasium_environment_finds_the_door():
    assert result_of("gymnasium_environment.py") == [1, 0, -1]


def test_a_users_own_loop_learns():
    returns = result_of("own_loop.py")
    assert len(set(returns)) > 1 and min(returns) > 50


def test_a_users_own_r2d2_learns():
    returns = result_of("own_r2d2.py")
    assert len(returns) == 2 and min(returns) > 0.3
