"""The scripts in `examples/` run and learn. JAXDAW_TEST_MANUAL names another checkout to take them from."""

import json
import os
import runpy
from pathlib import Path

import pytest
from helpers import ROOT

EXAMPLES = Path(os.environ.get("JAXDAW_TEST_MANUAL", ROOT)).resolve() / "examples"


@pytest.fixture
def result_of(capsys):
    """Runs a script as `__main__`, and returns what it printed. This process has already imported what it needs."""

    def run(example):
        runpy.run_path(str(EXAMPLES / example), run_name="__main__")
        return json.loads(capsys.readouterr().out.partition(":")[2])

    return run


def test_the_jax_environment_learns_to_dock(result_of):
    assert result_of("jax_environment.py") > 0.8


def test_the_gymnasium_environment_finds_the_door(result_of):
    assert result_of("gymnasium_environment.py") == [1, 0, -1]


def test_a_users_own_loop_learns(result_of):
    returns = result_of("own_loop.py")
    assert len(set(returns)) > 1 and min(returns) > 50


def test_a_users_own_r2d2_learns(result_of):
    returns = result_of("own_r2d2.py")
    assert len(returns) == 2 and min(returns) > 0.3
