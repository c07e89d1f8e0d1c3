"""Simulators stored by every release still play and judge as they did, and their runs train on."""

import json

import numpy as np
import pytest
from promises.store_simulator import HOME, behaviour, copy_of

import jaxdaw


@pytest.mark.parametrize("stored", sorted(HOME.iterdir()), ids=lambda path: path.name)
def test_a_stored_simulator_plays_and_judges_as_it_did(stored):
    run = jaxdaw.load(copy_of(stored, "copy"))
    found, expected = behaviour(run), json.loads((stored / "behaviour.json").read_text())
    assert found["actions"] == expected["actions"]
    np.testing.assert_allclose(found["returns"], expected["returns"], rtol=1e-3)
    assert found["saving"] == pytest.approx(expected["saving"], rel=0.02)
    assert jaxdaw.resume(run.path, steps=2 * run.steps).summary["updates"] == 2 * run.summary["updates"]
