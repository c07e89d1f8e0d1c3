"""Methods keep their names and colours, and figures and tables hold the numbers that were logged."""

import functools
import json
from html import unescape
from pathlib import Path

import equinox as eqx
import jax
import markdown
import numpy as np
import optax
import pandas as pd
import pytest
from fake_runs import fake_run

import jaxdaw
from jaxdaw.policies.size import parameter_count
from jaxdaw.runs.execution.plan import make_plan
from jaxdaw.runs.objects import read_request
from jaxdaw.runs.own_classes import own_classes
from jaxdaw.studies.charts import PALETTE
from jaxdaw.studies.paper.escaping import for_latex, for_markdown

TASKS = ("Acrobot-v1", "CartPole-v1")


def report(**options):
    return jaxdaw.report("runs", out=None, **options)


def labels(**options):
    return {run.name: method.name for run, method in report(**options).legend.methods.items()}


def add_to_summary(path, **entries):
    summary = path / "summary.json"
    summary.write_text(json.dumps(json.loads(summary.read_text()) | entries))


def ends(axes):
    return [(line.get_color(), line.get_ydata()[-1]) for line in axes.lines]


def test_a_method_keeps_its_colour_wherever_it_ranks_and_few_seeds_are_drawn_singly():
    for env, (dqn, ppo) in zip(TASKS, [(10, 70), (80, 20)], strict=True):
        fake_run(f"runs/dqn-{env}", [dqn - 1, dqn + 1], env=env)
        fake_run(f"runs/ppo-{env}", range(ppo - 2, ppo + 3), env=env, preset="ppo")
    findings = report(labels={"ppo": "_PPO $", "CartPole-v1": "Pole"})
    figure = findings.figure()
    pole, acrobot = figure.axes
    blue, orange = PALETTE[:2]
    assert [text.get_text() for text in figure.legends[0].texts] == ["_PPO $", "dqn"] and pole.get_title() == "Pole"
    assert ends(pole) == [(blue, 20), (orange, 80), (orange, 79), (orange, 81)]
    assert ends(acrobot)[:2] == [(blue, 70), (orange, 10)]
    for views in findings.curves.values():
        assert {each.method: each.shade for each in views["training-time"].series} == {"_PPO $": blue, "dqn": orange}
    assert findings.overall.estimates.keys() == {"_PPO $", "dqn"}


def test_kinds_that_were_tuned_for_each_task_are_still_one_method_each():
    for preset in ("sympol/cartpole", "sympol/acrobot", "sdt/cartpole", "sdt/acrobot", "d-sdt/acrobot"):
        fake_run(f"runs/{preset.replace('/', '-')}", [1], preset=f"{preset}-paper", env=preset.split("/")[1])
    found = labels()
    assert found["sympol-cartpole"] == found["sympol-acrobot"] == "actor=tree"
    assert found["sdt-cartpole"] == found["sdt-acrobot"] == "actor=soft, actor.harden=false" != found["d-sdt-acrobot"]
    with pytest.raises(jaxdaw.InputError, match="Give each a label of its own"):
        report(labels={"actor=soft": "Soft"})
    with pytest.warns(jaxdaw.RunWarning, match="'actor=sofft' fits no method"):
        assert labels(labels={"actor=sofft": "Soft", "sympol-*": "Ours"})["sympol-acrobot"] == "Ours"


def test_a_setting_may_have_panels_of_its_own():
    for score, (memory, steps) in enumerate([("lru", 100), ("lru", 20), ("gru", 100), ("gru", 20)]):
        fake_run(f"runs/{score}", [score], preset="recurrent-dqn", agent={"memory": memory, "segment_steps": steps})
    gru, lru = report(panels="memory").figure("score").axes
    assert (gru.get_title(), lru.get_title()) == ("memory=gru", "memory=lru")
    assert ends(gru)[::2] == [(PALETTE[0], 3), (PALETTE[1], 2)] and ends(lru)[::2] == [(PALETTE[0], 1), (PALETTE[1], 0)]


def test_any_logged_quantity_is_drawn():
    path = fake_run("runs/a", [1, 2])
    (path / "outputs").mkdir()
    for seed, sizes in enumerate([(6, 3, 1), (2, 2)]):
        rows = "".join(f"10000,{age},{size}\n" for age, size in enumerate(sizes))
        (path / f"outputs/gradients_through_time-{seed}.csv").write_text(f"step,age,gradient\n5000,0,99\n{rows}")
    (path / "outputs/notes-0.csv").write_text("not, a table\n")
    fake_run("runs/b", [3], preset="ppo")
    findings = report()

    def lines(quantity):
        return [line.get_ydata() for line in findings.figure(quantity).axes[0].lines]

    np.testing.assert_allclose(lines("gradients_through_time"), [[4, 2.5, 1], [6, 3, 1], [2, 2, np.nan]])
    np.testing.assert_allclose(lines("gradients_through_time.share")[0], [0.55, 0.95, 1])
    np.testing.assert_allclose(lines("metric_3"), np.full((4, 10), 0.12346))


def test_the_table_pools_seeds_once_each_and_hides_no_failure(command):
    for name in ("a", "a-again"):
        add_to_summary(fake_run(f"runs/{name}", [100, 200]), seeds=[0, 1], parameters=[4610, 4610])
    fake_run("runs/a-more", [600], seed=7)
    add_to_summary(fake_run("runs/b", [0.5, -0.25], env="Acrobot-v1"), seeds=[0, 1], parameters=[900, 900])
    fake_run("runs/c", [300, 0], preset="ppo", failed=[1])
    flags = "--table t.md --table t.tex --tidy t.csv --label ppo R&D_1"
    assert command("report", "runs", *flags.split())[0] == 0
    assert Path("t.md").read_text().splitlines()[2:4] == [
        "| R&amp;D_1 | \N{EN DASH} | \N{EN DASH} | 150 ± 212 (2)<sup>a</sup> |",
        "| dqn | 900\N{EN DASH}4,610 | 0.125 ± 0.530 (2) | 300 ± 265 (3) |",
    ]
    assert r"dqn & $900$--$4{,}610$ & $0.125 \pm 0.530$ (2) & $300 \pm 265$ (3) \\" in Path("t.tex").read_text()
    last = pd.read_csv("t.csv").groupby(["run", "seed"]).tail(1).set_index(["run", "seed"])
    assert last.loc["a-more", 7][["method", "step", "score", "return_mean"]].tolist() == ["dqn", 10_000, 600, 600]
    assert last.loc["c"].status.tolist() == ["finished", "diverged"] and len(last) == 9
    fake_run("runs/b-edited", [0.5, 9], env="Acrobot-v1")
    assert labels()["b-edited"] == "dqn in b-edited"


def test_names_stay_text_in_tables():
    name = r"[a](b) *c* _d_ `e` <i>&amp; $f$ | \ ~~g~~"
    html = markdown.markdown(f"| {for_markdown(name)} | x |\n|--|--|", extensions=["tables"])
    assert unescape(html.split("<th>")[1].split("</th>")[0]) == name and "<i>" not in html
    assert for_latex("[\\x{}] 5% a_b--λ\n") == r"{[}\textbackslash{}x\{\}] 5\% a\_b-{}-$\lambda$\textbackslash{}n"


class Gain(eqx.Module):
    gain: jax.Array
    fixed: jax.Array = jaxdaw.parameter(frozen=True)

    def __init__(self, spaces, outputs, key, start=1):
        self.gain = jax.numpy.float32(start)
        self.fixed = jax.numpy.ones(outputs)

    def __call__(self, observation):
        return self.gain * self.fixed


@pytest.mark.parametrize(
    ("objects", "own", "parameters"),
    [
        # Four inputs, three hidden units, and a value and two advantages.
        ({"optimiser": optax.sgd(1)}, {"agent.optimiser": None}, 5 * 3 + 4 * 3),
        ({"network": functools.partial(Gain, start=2)}, {"agent.network": "Gain start=2"}, 1),
        ({"network": lambda *arguments: Gain(*arguments)}, {"agent.network": "Gain"}, 1),
    ],
)
def test_a_run_knows_its_own_classes_and_its_trained_weights(objects, own, parameters):
    config, objects = read_request("dqn", {"env": "CartPole-v1", "agent.network.hidden": [3], **objects})
    plan = make_plan(config, objects)
    shapes = jax.eval_shape(lambda key: plan.agent.policies(plan.agent.init(key))["main"], jax.random.key(0))
    policy = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
    assert own_classes(config, objects, policy) == own and parameter_count(policy, plan.task.spaces) == parameters


def test_an_object_is_never_called_by_the_kind_that_it_replaced():
    fake_run("runs/stock", [1], preset="recurrent-dqn")
    for seed, name in enumerate(["Leaky", "Twin", "Twin", None]):
        path = fake_run(f"runs/{seed}", [1], preset="recurrent-dqn", seed=seed, python_objects=["memory"])
        add_to_summary(path, own={"agent.memory": name})
    assert labels() == {
        "stock": "memory=lru",
        "0": "memory=Leaky (own)",
        "1": "memory=Twin (own) in 1",
        "2": "memory=Twin (own) in 2",
        "3": "memory=own",
    }
    assert set(labels(labels={"memory=Twin": "Ours"}).values()) >= {"Ours", "memory=Leaky (own)"}
    assert {row["agent.memory.kind"] for row in report().tidy() if row["run"] == "0"} == {"Leaky (own)"}
    add_to_summary(
        fake_run("pair", [1], preset="tandem", python_objects=["optimiser"]), own={"agent.optimiser": "Lion"}
    )
    assert "| active.optimiser=Lion (own), passive.optimiser=Lion (own) |" in jaxdaw.report("pair", out=None).table()
