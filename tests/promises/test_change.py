"""The code may gain metrics, policies and settings, and reorder its fields, and stored runs still open."""

import dataclasses
import json
import shutil
from pathlib import Path
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import yaml
from helpers import arrays, checkpoints, close, same
from promises.store_runs import HOME, OBSERVATIONS
from promises.store_sweeps import HOME as SWEEPS

import jaxdaw
from jaxdaw.agents.dqn import DQNAgent
from jaxdaw.core.optimiser import ScheduledOptimiser
from jaxdaw.core.packing import named_leaves
from jaxdaw.core.steps import blank_transition, repeated
from jaxdaw.networks.layers import Dense
from jaxdaw.replay.table import Table
from jaxdaw.runs.storage.arrays import from_arrays, is_under, packed_nodes, repacked, rows, to_arrays
from jaxdaw.runs.storage.checkpoint import latest_checkpoint
from jaxdaw.settings.sources import build_config

GRID = SWEEPS / "format-1/grid"
MID_ROW = GRID / "1-gamma-0.9"


class GrownDQN(DQNAgent):
    metrics = ("doubled", "epsilon", "loss", "q_value")

    def learn(self, state, clock, key):
        state, metrics = super().learn(state, clock, key)
        return state, metrics | {"doubled": 2 * metrics["loss"]}

    def policies(self, state):
        main = super().policies(state)["main"]
        return {"main": main, "target": dataclasses.replace(main, network=state.learner.target)}


@pytest.fixture
def grow(monkeypatch):
    def change():
        monkeypatch.setattr("jaxdaw.agents.dqn.DQNAgent", GrownDQN)
        jax.clear_caches()

    yield change
    jax.clear_caches()


def test_an_agent_gains_a_metric_and_a_policy(grow):
    """One run is of format 1. The other is of today's, and stopped inside a log row."""
    for name in ("plain", "old", "new"):
        shutil.copytree(MID_ROW, name)
    plain = jaxdaw.resume("plain")
    stopped = jaxdaw.resume("new", callback=lambda progress: progress.steps > 16).steps
    assert 16 < stopped < 64
    shutil.copytree(HOME / "format-1/dqn", "finished")
    grow()

    finished = jaxdaw.load("finished")
    state = arrays("finished", "state-0")
    assert finished.policy_names == ["main", "target"] and finished.evaluate(2, name="target").returns.shape == (1, 2)
    for name, weights in named_leaves(finished.policy(name="target")._policy.network).items():
        assert (weights == state["state-0.safetensors", f"agent.learner.target.{name}"]).all()
    assert jaxdaw.resume("finished").summary["eval_return_target"] == [None]
    (checkpoints("finished")[-1] / "state-0.safetensors").unlink()
    assert jaxdaw.load("finished").policy()(OBSERVATIONS[0]) in (0, 1)
    with pytest.raises(jaxdaw.InputError, match="'target' is newer than this run"):
        jaxdaw.load("finished").policy(name="target")

    for name in ("old", "new"):
        run = jaxdaw.resume(name)
        assert same(*({k: x for k, x in arrays(each).items() if "agent." in k[1]} for each in (name, "plain")))
        for row, expected in zip(run.metrics(), plain.metrics(), strict=True):
            assert {column: row[column] for column in expected} == expected
        first, last = run.metrics()
        close(last["doubled"], 2 * last["loss"])
        assert (first["doubled"] is None) == (name == "new") and run.summary["eval_return_target"][0] > 0


class Swapped(NamedTuple):
    truncated: Any
    after: Any
    terminated: Any
    action: Any
    before: Any


class BiasFirst(eqx.Module):
    bias: Any
    weight: Any


def test_a_format_1_replay_and_optimiser_are_read_by_name_after_their_fields_move():
    checkpoint = latest_checkpoint(HOME / "format-1/dqn/checkpoint", with_states=True)
    trainer = jaxdaw.Trainer(checkpoint.config)
    shapes = jax.eval_shape(trainer.init, 0).agent

    def restored(table, network):
        optimiser = jax.eval_shape(trainer._plan.agent.optimiser.init, network)
        template = {"agent": {"replay": {"table": table}, "learner": {"optimiser": optimiser}}}
        stored = rows(checkpoint.states([0], template), 0)
        agent = from_arrays(template, {name: stored[name] for name in named_leaves(template)})["agent"]
        names, sizes = zip(*optimiser.sizes, strict=True)
        moments = np.split(agent["learner"]["optimiser"].inner[1].mu, np.cumsum(sizes)[:-1])
        return named_leaves(jax.device_put(agent["replay"]["table"]).read()) | dict(zip(names, moments, strict=True))

    def bias_first(node):
        return BiasFirst(node.bias, node.weight) if isinstance(node, Dense) else node

    example = Swapped(**{name: getattr(blank_transition(checkpoint.spaces), name) for name in Swapped._fields})
    network = jax.tree.map(bias_first, shapes.learner.online, is_leaf=lambda node: isinstance(node, Dense))
    expected, found = restored(shapes.replay.table, shapes.learner.online), restored(Table.empty(example, 32), network)
    assert list(found) != list(expected) and same(found, expected)
    assert found["terminated"].any() and not found["truncated"].any()


def test_todays_layouts_cover_large_fields_and_flat_moments():
    wide = {"before": jnp.full((2, 70), 1.0), "after": jnp.full((2, 70), 2.0), "action": jnp.array([3, 4])}
    fields = wide | {"terminated": jnp.array([True, False]), "truncated": jnp.array([False, True])}
    optimiser, weights = ScheduledOptimiser.of(jaxdaw.Optimiser(), {}), {"bias": jnp.ones(2), "weight": -jnp.ones(3)}
    moved = optimiser.step(weights, optimiser.init(weights), weights, jaxdaw.Clock(jnp.int32(0), 1, 1))[1]
    old, Flipped = repeated((Table.of(fields), moved), 1), NamedTuple("Flipped", weight=Any, bias=Any)
    new = repeated((Table.of(Swapped(**fields)).blank(2), optimiser.init(Flipped(**weights))), 1)
    layouts = {path: node.field_names() for path, node in packed_nodes(old).items()}
    table, state = jax.tree.map(
        lambda x: x[0], from_arrays(new, repacked(new, to_arrays(old), lambda x, _: layouts[x]))
    )
    assert same(table.read()._asdict(), fields)
    close(state.inner.mu, [-0.1, -0.1, -0.1, 0.1, 0.1])


def test_only_whole_fields_are_left_out():
    state = {"replay": {"rows": np.zeros(1)}, "replay_ratio": np.ones(1)}
    assert list(to_arrays(state, ["replay"])) == ["replay_ratio"] and is_under("replay_ratio", ["replay*"])


def test_a_config_from_before_a_setting_takes_its_default():
    values = yaml.safe_load((HOME / "format-1/dqn/config.yaml").read_text())
    del values["agent"]["reduction"], values["eval_least_steps"]
    Path("older.yaml").write_text(yaml.safe_dump(values))
    assert build_config("older.yaml") == build_config(HOME / "format-1/dqn/config.yaml")


@pytest.mark.parametrize(
    ("file", "arguments"),
    [
        ("0-gamma-0.5/checkpoint/128/manifest.json", "eval grid/0-gamma-0.5"),
        ("0-gamma-0.5/config.yaml", "resume grid/0-gamma-0.5"),
        ("0-gamma-0.5/config.yaml", "train grid/0-gamma-0.5/config.yaml"),
        ("0-gamma-0.5/summary.json", "report grid/0-gamma-0.5"),
        ("sweep.json", "sweep grid/sweep.yaml --out grid"),
    ],
)
def test_a_newer_format_is_refused_with_its_release(command, file, arguments):
    path = shutil.copytree(GRID, Path("grid")) / file
    values = (json.loads if path.suffix == ".json" else yaml.safe_load)(path.read_text())
    path.write_text(json.dumps(values | {"format": 99, "release": "7.1.0"}))
    status, _, said = command(*arguments.split())
    assert status == 2 and "format 99, written by jaxdaw 7.1.0" in said


@pytest.mark.parametrize("stored", sorted(SWEEPS.glob("*/*")), ids=lambda path: f"{path.parent.name}-{path.name}")
def test_a_stored_sweep_goes_on_with_the_base_that_it_began_with(stored):
    out = shutil.copytree(stored, Path("sweep"))
    record = json.loads((out / "sweep.json").read_text())
    first = (out / "points.csv").read_text().splitlines()[1]
    record["base"]["dqn"]["agent"]["epsilon_end"] = 0.25
    (out / "sweep.json").write_text(json.dumps(record))
    with pytest.warns(jaxdaw.RunWarning, match="base has changed"):
        study = jaxdaw.sweep(out / "sweep.yaml", out=out)
    assert jaxdaw.load(out / study.rows[-1]["point"]).config.agent.epsilon_end == 0.25
    assert [row["status"] for row in study.rows] == ["finished"] * (3 + (stored.name == "search"))
    assert (out / "points.csv").read_text().splitlines()[1] == first
