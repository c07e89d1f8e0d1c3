import csv
import json
import signal
from pathlib import Path

import psutil
import pytest
import yaml
from helpers import ROOT, SMALL_DQN, arrays, checkpoints, contents, same, start, wait_for

import jaxdaw
from jaxdaw.settings.sweeps import read_sweep
from jaxdaw.studies.sweeps.grid import Grid
from jaxdaw.studies.sweeps.search import Search

RATE = "agent.optimiser.learning_rate"
TINY = {"base": "dqn", "env": "CartPole-v1", "steps": 400, "log_steps": 100, "eval_steps": 100, "agent": SMALL_DQN}


def write(**values):
    Path("study.yaml").write_text(yaml.safe_dump(TINY | values, sort_keys=False))
    return Path("study.yaml")


def test_points_are_combinations_laid_over_the_fixed_settings_as_one_layer():
    grid = [
        {"Agent": {"Memory": ["gru", "lstm"]}, "env_options.K": [1, 2]},
        {"agent.gamma, agent.epsilon-end": [0.5], "agent": [{"network": {"width": 8}}], "env": ["Maze"]},
    ]
    sweep = read_sweep(write(base="r2d2", agent={"memory": {"size": 7}}, env_options={"J": 3}, grid=grid))
    first, _, third, _, last = map(sweep.config, sweep.points())
    assert (first.agent.memory, third.agent.memory) == (jaxdaw.GRU(size=7), jaxdaw.LSTM(size=7))
    assert (first.env_options, last.env_options, last.env) == ({"J": 3, "K": 1}, {"J": 3}, "Maze")
    assert (last.agent.gamma, last.agent.epsilon_end, last.agent.network.width) == (0.5, 0.5, 8)


@pytest.mark.parametrize("path", sorted((ROOT / "examples/sweeps").glob("*.yaml")), ids=lambda path: path.name)
def test_the_example_sweeps_are_valid(path):
    sweep = read_sweep(path)
    assert len((Search if sweep.search else Grid)(sweep, Path("out")).examples()) >= 4


def test_a_grid_compiles_once_records_failures_and_continues(command, monkeypatch):
    monkeypatch.setenv("JAX_LOG_COMPILES", "1")
    Path("mine.py").write_text("from toy_envs import Counting as Task, Faulty\n")
    Path("broken").touch()
    grid = [
        {RATE: [1e-3, 1e-2], "agent.target_updates": [3, 5]},
        {"env": ["mine:Faulty"], "env_options.fault": ["raises"]},
    ]
    # On more cores, the clock decides whether a second lane compiles too.
    with start("sweep", write(env="mine:Task", seeds=2, grid=grid), "--cpus", 1) as driver:
        (printed, said), status = driver.communicate(), driver.returncode
    monkeypatch.delenv("JAX_LOG_COMPILES")
    assert said.count("Compiling jit(_advance)") == 1
    folders = sorted(path for path in Path("runs/study").iterdir() if path.is_dir())
    assert status == 1 and printed.count("finished") == 4 and "failed: The environment mine:Faulty" in printed
    assert folders[1].name == "1-learning_rate-0.001-target_updates-5" and (folders[4] / "error.txt").exists()
    alone = jaxdaw.train(folders[3] / "config.yaml")
    assert same(arrays(alone.path), arrays(folders[3])) and alone.config.agent.optimiser.learning_rate == 1e-2

    before = [contents(folder) for folder in folders[:4]]
    Path("broken").unlink()
    write(env="mine:Task", seeds=2, grid=grid, figures={"format": "pdf", "labels": {"mine:Task": "Mine"}})
    assert command("sweep", "study.yaml")[0] == 0 and [contents(folder) for folder in folders[:4]] == before
    assert Path("runs/study/figures/return_mean.pdf").read_bytes().startswith(b"%PDF")
    assert "| Method | Parameters | Mine |" in Path("runs/study/figures/table.md").read_text()
    with Path("runs/study/points.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [row["status"] for row in rows] == ["finished"] * 5 and min(float(row["seconds"]) for row in rows) > 0
    assert float(rows[3]["score"]) == sum(alone.summary["eval_return"]) / 2
    effects = jaxdaw.report("runs/study", out=None).effects["mine:Task"]
    assert [(chart.title, chart.ticks) for chart in effects] == [
        ("agent.target_updates", ["3", "5"]),
        (RATE, ["0.001", "0.01"]),
    ]

    status, _, said = command("sweep", write(env="mine:Task", seeds=3, grid=grid))
    assert status == 2 and "no longer matches runs/study: they differ in settings" in said


def test_killing_a_worker_or_the_driver_loses_nothing_and_leaves_no_process(monkeypatch):
    """The first point is too short to reach the gate, and the others wait at it."""
    monkeypatch.setenv("GATE", "gate")
    Path("gate").touch()
    write(env="toy_envs:Gated", outputs_at_evaluations=True, checkpoint_seconds=0, grid={"steps": [150, 400, 500]})
    folders = [Path("out", name) for name in ("0-steps-150", "1-steps-400", "2-steps-500")]
    with start("sweep", "study.yaml", "--out", "out") as driver:
        wait_for(lambda: checkpoints(folders[1]), driver)
        (first,), finished = psutil.Process(driver.pid).children(), contents(folders[0])
        first.kill()
        wait_for(lambda: set(psutil.Process(driver.pid).children()) - {first}, driver)
        (worker,) = psutil.Process(driver.pid).children()
        wait_for(lambda: worker.num_threads() > 8, driver)
        driver.kill()
        assert "1-steps-400: Its process died with status -9" in driver.communicate(timeout=20)[1]
    assert not psutil.wait_procs([worker], timeout=2)[1] or worker.status() == psutil.STATUS_ZOMBIE

    with start("sweep", "study.yaml", "--out", "out", "--workers", 2) as driver:
        wait_for(lambda: checkpoints(folders[2]), driver)
        workers = psutil.Process(driver.pid).children()
        driver.send_signal(signal.SIGINT)
        Path("gate").unlink()
        assert "The same command continues" in driver.communicate()[1] and driver.returncode == 130
    assert len(workers) == 2 and not any(worker.is_running() for worker in workers)

    assert [row["status"] for row in jaxdaw.sweep("study.yaml", out="out").rows] == ["finished"] * 3
    assert contents(folders[0]) == finished
    for folder in folders[1:]:
        assert same(arrays(folder), arrays(jaxdaw.train(folder / "config.yaml", checkpoint_seconds=60).path))


def test_a_search_prunes_continues_and_retrains_its_winner_on_fresh_seeds():
    import optuna

    search = {RATE: {"low": 1e-5, "high": 0.1, "log": True}, "agent.target_updates": {"low": 1.0, "high": 9.0}}
    search["agent.network.hidden"] = [[8]]
    out, options = Path("what?%20"), {"seed": 5, "seeds": 2, "final_seeds": 3, "search": search}
    stopped = jaxdaw.sweep(
        write(trials=6, **options), out=out, callback=lambda x: x.done == 2 and any(x.running.values())
    )
    assert [row["status"] for row in stopped.rows][:2] == ["finished"] * 2 and stopped.best is None
    study = jaxdaw.sweep(write(trials=8, **options), out=out)
    *trials, winner = study.rows
    assert len(trials) == 8 and {row["status"] for row in trials} == {"finished", "pruned"}
    assert trials[:2] == stopped.rows[:2] and trials[2][RATE] == stopped.rows[2][RATE]
    assert all(jaxdaw.load(out / row["point"]).steps < 400 for row in trials if row["status"] == "pruned")
    assert all(1e-5 <= row[RATE] <= 0.1 and type(row["agent.target_updates"]) is int for row in trials)

    best = max((row for row in trials if row["status"] == "finished"), key=lambda row: row["score"])
    run, stored = jaxdaw.load(out / winner["point"]), yaml.safe_load(study.best.read_text())
    assert run.seeds == [7, 8, 9] and stored == run.config.as_dict() and winner[RATE] == best[RATE]
    Path("copy.db").write_bytes((out / "study.db").read_bytes())
    scores = json.loads((out / best["point"] / "summary.json").read_text())["eval_return"]
    assert optuna.load_study(study_name="jaxdaw", storage="sqlite:///copy.db").best_value == sum(scores) / 2


@pytest.mark.parametrize(
    ("values", "flags", "message"),
    [
        ({}, "", "either `grid` or `search`"),
        ({"grid": {"agent.gamma": [0.9, 2]}}, "", "at agent.gamma = 2: agent.gamma is 2, but must be at most 1"),
        ({"grid": {"agent.gama": [0.9]}}, "", "Did you mean 'agent.gamma'"),
        ({"grid": {"agent.gamma": 0.9}}, "", "must be a list"),
        ({"grid": {"agent.gamma": [0.9, 0.9]}}, "", "lists a value twice"),
        ({"grid": {"agent.gamma": [0.9]}, "trials": 3}, "", "is for a search"),
        ({"grid": {"seed": [*range(101)], "steps": [*range(1, 101)]}}, "", "10,100 points, over the limit of 10,000"),
        (
            {"grid": {"env": ["CartPole-v1", "Pendulum-v1"]}},
            "",
            "at env = Pendulum-v1: Q-learning needs discrete actions",
        ),
        ({"search": {"agent.gamma": {"low": 0.5, "high": 1.5}}}, "", "at agent.gamma = 1.5"),
        ({"search": {"agent.gamma": {"low": 0, "high": 1, "log": True}}}, "", "from above 0"),
        ({"search": {"agent.gamma": {"lo": 0, "high": 1}}}, "", "Did you mean 'low'"),
        ({"grid": {"seed": [1]}, "figures": {"panels": ["gama"]}}, "", "Did you mean 'gamma'"),
        ({"grid": {"seed": [1]}, "figures": {"plots": ["loss"]}}, "", "Did you mean 'figures.plot'"),
        ({"grid": {"seed": [1]}}, "--workers 0", "workers is 0"),
        ({"grid": {"seed": [1]}}, "--workers 2 --ray auto", "not both"),
        ({"grid": {"seed": [1]}}, "--ray local", "must be HOST:PORT"),
    ],
)
def test_refusals_come_before_any_folder(command, values, flags, message):
    status, _, said = command("sweep", write(**values), *flags.split())
    assert status == 2 and message in said and not Path("runs").exists()
