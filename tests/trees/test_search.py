"""`tree-search` and outside teachers, on tasks whose best tree is known."""

import collections
import re
import shutil
from pathlib import Path

import gymnasium
import jax
import numpy as np
import pytest
from exported import python_act
from gymnasium.spaces import Box, Dict, Discrete
from helpers import SMALL_PPO, assert_same_run, close
from toy_envs import Tempting

import jaxdaw
from jaxdaw.runs.objects import read_request

pytestmark = pytest.mark.filterwarnings("ignore:The search had under")
SMALL = {"max_nodes": 5, "envs": 32, "islands": 2, "population": 16, "episodes": 16, "stage_ticks": 16, "rounds": 2}
SMALL |= {"samples": 512, "teacher_share": None, "heats": 1}
TARIFF = {"env": "trees.test_search:Tariff", "steps": 60_000, "eval_episodes": 400, "eval_steps": 10**6}


class Tariff:
    """One step. Selling pays 1 from 17 to 21 o'clock, if the price is at least 1,000.25, and otherwise costs 1."""

    observation_space = Dict({"hour": Discrete(24), "price": Box(999, 1003, ())})
    action_space, action_names, feature_names = Discrete(2), ("hold", "sell"), ("hour", "price")

    def reset(self, key):
        hour, price = jax.random.uniform(key, (2,))
        return (state := {"hour": (12 + 12 * hour).astype(int), "price": 999 + 4 * price}), state

    def step(self, key, state, action):
        right = (state["hour"] >= 17) & (state["hour"] <= 21) & (state["price"] >= 1000.25)
        return state, state, 1.0 * (action == right), True


def rule(observation):
    return int(17 <= observation["hour"] <= 21 and observation["price"] >= 1000.25)


def agreement(policy):
    grid = [{"hour": hour, "price": price} for hour in range(12, 24) for price in np.linspace(999, 1003, 40)]
    return np.mean([policy(x) == rule(x) for x in grid])


@pytest.fixture(scope="module")
def searched(tmp_path_factory):
    agent = {k: x for k, x in SMALL.items() if k not in ("rounds", "samples")}
    options = TARIFF | {"agent": agent, "seeds": 2}
    return jaxdaw.train("tree-search", out=tmp_path_factory.mktemp("run"), **options), options


@pytest.mark.versions
def test_the_search_finds_the_rule_and_the_best_of_each_size(searched):
    run, _ = searched
    assert run.summary["tree_nodes"] == [5, 5] and run.summary["tree_numbers"] == [6, 6]
    assert run.policy_names[0] == "main" and {"nodes-1", "nodes-3", "nodes-5"} < set(run.policy_names)
    for seed in run.seeds:
        text = jaxdaw.export(run, seed=seed)
        assert "hour is 17 to 21" in text and re.search(r"price < 1000\.\d{1,3}:", text)
        assert agreement(python_act(jaxdaw.export(run, "python", seed=seed))) > 0.97
        shares = [int(part.split("%")[0]) for part in text.split("[")[1:]]
        assert abs(sum(shares) - 100) <= 1 and abs(int(text.split("sell  [")[1][:2]) - 100 * 5 / 12 * 2.75 / 4) < 9
    rows = [line.split() for line in (run.path / "outputs/trade_off-0.txt").read_text().splitlines()[1:-1]]
    assert [row[:2] for row in rows] == [["nodes-1", "1"], ["nodes-3", "3"], ["nodes-5", "5"]] and rows[2][-1] == "main"
    # Always holding, and selling in those hours at any price.
    close([float(row[3]) for row in rows], [1 - 5 / 12 * 2.75 / 4, 1 - 5 / 12 * 1.25 / 4, 1], 0.04)
    assert (run.path / "outputs/trade_off-1.png").exists() and "return_mean_nodes-3" not in run.evaluations()[0]


def test_a_stopped_search_ends_bit_identical_and_a_longer_one_keeps_its_tree(searched):
    whole, options = searched
    jaxdaw.train("tree-search", out="run", callback=lambda progress: progress.steps > 25_000, **options)
    assert_same_run(jaxdaw.resume("run").path, whole.path)
    longer = jaxdaw.resume("run", steps=70_000)
    assert longer.steps == whole.steps + 30 * 16 * 32 and min(longer.summary["eval_return"]) > 0.97


def test_fine_tuning_starts_with_the_sources_tree(searched):
    source, options = searched
    run = jaxdaw.train("tree-search", out="run", init_from=source.path, **options | {"steps": 5000})
    (first, second, *later) = run.evaluations()
    assert first["step"] == second["step"] == 0 and min(first["return_mean"], second["return_mean"]) > 0.98
    assert min(row["return_mean"] for row in later) > 0.95


class Counted(Tempting):
    steps, seeds = 0, collections.Counter()

    def reset(self, *, seed=None, options=None):
        Counted.seeds[seed] += 1
        return super().reset(seed=seed)

    def step(self, action):
        Counted.steps += 1
        return super().step(action)


def test_on_the_host_it_imitates_honours_masks_shares_starts_and_counts_its_steps():
    counts = []
    agent = SMALL | {"max_nodes": 3, "envs": 4, "islands": 1, "population": 4, "episodes": 2, "heats": 2, "samples": 64}
    agent |= {"teacher_share": 0.2, "teacher": {k: x for k, x in SMALL_PPO.items() if k != "envs"}}
    run = jaxdaw.train(
        "tree-search",
        lambda: Counted("info"),
        agent=agent,
        steps=3000,
        eval_steps=10**6,
        seeds=2,
        callback=lambda progress: counts.append((progress.steps, Counted.steps)),
    )
    assert jaxdaw.export(run, seed=1) == "first allowed of 2, 1, 0  [100% of steps]\n"
    assert counts[-2][1] - counts[0][1] == 2 * counts[-2][0] > 5000
    assert sum(count >= 4 for count in Counted.seeds.values()) > 50 and run.summary["teacher_steps"] == [640, 640]


@pytest.mark.filterwarnings("ignore:.*no effect")
def test_a_function_a_run_and_an_onnx_model_each_teach(searched):
    jaxdaw.export(searched[0], out="teacher.onnx")
    shutil.copytree(searched[0].path, "source")
    student = {"teacher": SMALL_PPO, "rounds": 2, "refine_share": 0, "samples": 1500, "tree.max_nodes": 31}
    for teacher in ("trees.test_search:rule", "source"):
        run = jaxdaw.train("distil", teacher=teacher, agent=student, **TARIFF | {"steps": 2000})
        assert agreement(run.policy()) > 0.95 and "teacher" not in run.policy_names
    assert run.config.teacher == str(Path("source").resolve())
    # Too few steps for any generation, so the tree is imitation's alone.
    run = jaxdaw.train("tree-search", teacher="teacher.onnx", agent=SMALL | {"max_nodes": 7}, **TARIFF | {"steps": 1})
    assert agreement(run.policy()) > 0.95


def raises(observation):
    return 1 // (observation["hour"] - 20) and 0


@pytest.mark.parametrize(
    ("preset", "teacher", "env", "message"),
    [
        ("tree-search", raises, TARIFF["env"], "Cannot use the teacher: .*raises.* ZeroDivisionError"),
        ("distil", lambda _: 2, TARIFF["env"], "it returned 2, but action must be from 0 to 1"),
        ("tree-search", lambda _: 1, lambda: Tempting("info"), "which the action mask .* forbids"),
        ("tree-search", None, "gymnasium/CartPole-v1", r"was trained on: it gives observation, and the run takes"),
        ("tree-search", "nowhere", "CartPole-v1", "give module:function, FILE.onnx"),
        ("ppo", "trees.test_search:rule", "CartPole-v1", "ppo takes none"),
    ],
)
def test_a_bad_teacher_is_refused_before_anything_is_written(searched, preset, teacher, env, message):
    with pytest.raises(jaxdaw.InputError, match=message):
        jaxdaw.train(preset, env, teacher=teacher or searched[0], out="run")
    assert not Path("run").exists()


def test_a_presets_host_values_give_way_to_the_users():
    def config(env, **options):
        return read_request("tree-search", {"env": env} | options)[0]

    compiled, host = config("CartPole-v1"), config(lambda: gymnasium.make("CartPole-v1"), agent={"heats": 2})
    assert (compiled.agent.teacher_share, compiled.agent.envs, compiled.on_host) == (None, 256, {})
    assert (host.agent.teacher_share, host.agent.envs, host.agent.heats, host.on_host) == (0.3, 16, 2, {})
    assert host.steps < compiled.steps / 10 and config("FrozenLake-v1", steps=7).steps == 7
    with pytest.raises(jaxdaw.InputError, match="stepz"):
        config("CartPole-v1", on_host={"stepz": 1})
