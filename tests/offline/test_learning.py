"""Agents learn from a log of a policy that mostly goes the wrong way."""

import json
from pathlib import Path

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import assert_same_run, close
from slope import Slope, exact_value, logged_rows, write_log

import jaxdaw
from jaxdaw.core.steps import Percept
from jaxdaw.envs.registry import open_env
from jaxdaw.runs.offline.estimating import estimate
from jaxdaw.runs.offline.opening import open_dataset
from jaxdaw.runs.teacher import GivenTeacher
from jaxdaw.settings.sources import build_config

ROWS, STATES, NARROW = logged_rows(300, 0.4), [[height, (4 - height) ** 2] for height in range(4)], {"hidden": [16]}
QUICK = {"batch_size": 32, "gamma": 0.9, "optimiser.learning_rate": 0.005}
AGENTS = {
    "bc": QUICK | {"actor": NARROW},
    "iql": QUICK | {"actor": NARROW, "critic": NARROW},
    "cql": QUICK | {"network": NARROW, "conservatism": 0.1},
}


def train(name, out="run", data="log.csv", **settings):
    if not Path(data).exists() and data.endswith(".csv"):
        write_log(data, ROWS)
    budget = {"steps": 1500, "estimate_updates": 0, "log_steps": 500}
    return jaxdaw.train(name, data=data, agent=AGENTS[name], out=out, **budget | settings)


def actions(run):
    return list(map(run.policy(), STATES))


def test_cloning_learns_the_logs_chances_and_iql_then_goes_on_by_playing(command):
    run = train("bc")
    close(np.diff(run.policy().scores(STATES)), np.log(0.4 / 0.6), 0.15)
    assert run.summary["eval_return"] == [None] and run.summary["updates"] == 1500 and run.evaluations() == []
    assert command("eval", "run")[0] == 2 and command("report", "run", "--out", "report.html")[0] == 0
    online = jaxdaw.train("iql", Slope, agent=AGENTS["iql"], init_from=run, steps=5000, eval_steps=5000, out="online")
    first, last = (row["return_mean"] for row in online.evaluations())
    assert first < -3 and last > 0.3


def test_iql_improves_on_the_log_whatever_the_order_of_its_columns():
    run = train("iql")
    write_log("other.csv", ROWS, list(ROWS[0])[::-1])
    other = train("iql", "other", "other.csv")
    assert actions(run) == [1] * 4 and run.metrics() == other.metrics()
    assert (other.policy().scores([state[::-1] for state in STATES]) == run.policy().scores(STATES)).all()
    returns = [each.evaluate(20, env=Slope).returns.mean() for each in (run, other)]
    assert returns[0] == returns[1] > 0.3
    jaxdaw.export(other, "onnx", verify=True)
    with pytest.raises(jaxdaw.InputError, match="had the features depth, but"):
        other.evaluate(env=type("Renamed", (Slope,), {"feature_names": ("height", "width")}))
    with pytest.raises(jaxdaw.InputError, match="come in the order"):
        jaxdaw.train("iql", type("Loud", (Slope,), {"feature_names": ("Height", "Depth")}), init_from=other)
    teacher = GivenTeacher("other", open_env(Slope).spaces, "Slope")
    seen = Percept((np.float32(STATES)[:, None],), None, np.zeros((4, 1), np.float32), np.ones((4, 1), bool))
    assert teacher.labels(seen)[:, 0].tolist() == [[0, 1]] * 4 and teacher._opened.player.match.features == (1, 0)


def test_cql_is_judged_by_playing_and_by_the_log_and_teaches_a_tree(command):
    run = train("cql", env=Slope, eval_steps=1500, estimate_updates=700)
    assert actions(run) == [1] * 4 and run.summary["eval_return"][0] > 0.3
    assert not {"estimated_value", "logged_value"} & run.summary.keys()
    status, out, _ = command("eval", "run", "--data", "log.csv", "--gamma=0.9", "--columns.step=STEP", "--json")
    assert status == 0 and json.loads(out)["outside_log"] == [0]
    close(json.loads(out)["estimated_value"], exact_value([1] * 4, 0.9), 0.08)

    status, out, said = command(
        "train", "distil", "--teacher=run", "--data=log.csv", "--estimate-updates=0", "--out=tree"
    )
    assert status == 0 and f"{len(ROWS):,} steps in 300 episodes" in said, said
    assert actions(jaxdaw.load("tree")) == [1] * 4 and jaxdaw.load("tree").summary["tree_nodes"] == [1]
    assert command("train", "distil", "--init-from=tree", "--env=slope:Slope")[0] == 2
    assert command("export", "tree", "--format=c", "--verify")[0] == 0
    assert actions(jaxdaw.train("tree-search", data="log.csv", estimate_updates=0, out="copy")) == [0] * 4


def test_a_run_resumes_exactly_unless_its_log_has_changed():
    train("bc", "whole", seeds=2)
    train("bc", seeds=2, callback=lambda progress: progress.steps >= 500)
    write_log("log.csv", ROWS[:-1])
    with pytest.raises(jaxdaw.InputError, match="is not the one that this run has learned from"):
        jaxdaw.resume("run")
    write_log("log.csv", ROWS, list(ROWS[0])[::-1])
    jaxdaw.resume("run")
    assert_same_run("run", "whole")


def test_a_trace_is_the_same_log_as_a_table_and_in_minari(monkeypatch, tmp_path):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    rule = jaxdaw.baseline("random", Slope, episodes=8, out="rule")
    episodes = rule.evaluate(8, trace="trace.csv")
    rule.evaluate(8, trace="slope/random-v0")
    table, stored = (open_dataset(build_config("bc", {"data": x}), None) for x in ("trace.csv", "slope/random-v0"))
    for log in (table, stored):
        close([log.returns(), log.lengths], [episodes.returns[0], episodes.lengths[0]])
    assert (table.observation[0] == stored.observation[0][stored.acted]).all()
    assert (table.action == stored.action[stored.acted]).all()
    assert (stored.observation[0][np.roll(stored.terminated, 1)] == [4, 0]).all() and stored.terminated.any()
    with pytest.raises(jaxdaw.InputError, match="already has a dataset"):
        rule.evaluate(1, trace="slope/random-v0")


class ByHeight(eqx.Module):
    climbs: jnp.ndarray

    def blank_memory(self, batch):
        return None

    def __call__(self, memory, percept, key):
        return memory, self.climbs[percept.observation[0][:, :1].astype(int)]


def judged(rows, policies, updates):
    log = open_dataset(build_config("bc", {"data": write_log("log.csv", rows)}), None)
    return [estimate(ByHeight(jnp.array(each)), log, log.acted, 0.9, updates) for each in policies]


def test_fitted_q_evaluation_finds_the_exact_values_of_five_policies():
    policies = [[1, 1, 1, 1], [0, 1, 1, 1], [1, 1, 1, 0], [0, 1, 1, 0], [0, 0, 0, 0]]
    found, exact = judged(logged_rows(1500, 0.5), policies, 700), [exact_value(each, 0.9) for each in policies]
    values = [each.estimated_value for each in found]
    close(values, exact, 0.04)
    assert np.argsort(values).tolist() == np.argsort(exact).tolist() and not any(each.warnings(700) for each in found)


def test_a_policy_that_leaves_the_log_gets_a_warning():
    rows = [row | {"action": int(row["height"] > 0)} for row in ROWS]
    inside, outside = judged(rows, [[0, 1, 1, 1], [1, 1, 1, 1]], 1)
    close([inside.outside_log, outside.outside_log], [0, np.mean([row["height"] == 0 for row in rows])], 0.05)
    assert (
        inside.warnings(500) == [] and "never did" in outside.warnings(500)[0] and "to 500" in inside.warnings(499)[0]
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("dqn --data log.csv", "dqn cannot learn from a log"),
        ("bc --env CartPole-v1", "needs --data"),
        ("iql --data lgo.csv", "no such file"),
        ("cql --data log.csv --data-actions continuous", "Use iql"),
        ("iql --data log.csv --env CartPole-v1", "no column 'position'"),
        ("sac --env CartPole-v1", "SAC needs continuous actions"),
    ],
)
def test_bad_requests_are_refused(command, flags, message):
    write_log("log.csv", ROWS[:50])
    status, _, errors = command("train", *flags.split())
    assert status == 2 and message in errors and not Path("runs").exists()
