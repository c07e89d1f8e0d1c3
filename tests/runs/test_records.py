"""Deleted, edited and damaged files give the right value or a message, and nothing is overwritten."""

import json
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest
import yaml
from helpers import ROOT, SMALL_DQN, assert_same_run, checkpoints, contents

import jaxdaw
from jaxdaw.runs.storage.files import write_requested

STORED = ROOT / "tests/promises/stored_runs/format-1"
LOGS = ("metrics.csv", "evaluations.csv", "timing.csv")


def train(out, **options):
    settings = {"env": "CartPole-v1", "steps": 600, "log_steps": 100, "eval_steps": 200, "seeds": 2}
    return jaxdaw.train("dqn", agent=SMALL_DQN, checkpoint_seconds=0, out=out, **settings | options)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return train(tmp_path_factory.mktemp("whole"))


@pytest.fixture
def run(whole):
    return shutil.copytree(whole.path, Path("run"))


def edit_lines(path, change):
    path.write_text("".join(change(path.read_text().splitlines(keepends=True))))


def edit_config(run, **changes):
    values = yaml.safe_load((run / "config.yaml").read_text())
    agent = values["agent"] | changes.pop("agent", {})
    (run / "config.yaml").write_text(yaml.safe_dump(values | changes | {"agent": agent}))


def reported(path):
    (row,) = jaxdaw.report(path, out=None).rows()
    return row


@pytest.mark.parametrize("finished", [True, False])
def test_a_run_whose_checkpoints_were_deleted_is_not_started_again(run, command, finished):
    if not finished:
        jaxdaw.resume(run, steps=900, callback=lambda _: True)
    shutil.rmtree(run / "checkpoint")
    before = contents(run)
    for name in ("resume", "eval"):
        status, _, said = command(name, run)
        assert status == 2 and "made 600 steps" in said and "jaxdaw train run/config.yaml" in said
    assert contents(run) == before and reported(run)["seeds"] == 2


@pytest.mark.parametrize("deleted", [["checkpoint/600"], ["checkpoint", "summary.json"]])
def test_logs_are_copied_before_a_run_goes_back_over_them(run, whole, command, deleted):
    for path in (run / name for name in deleted):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    assert ("step 600 is gone" in command("eval", run)[2]) == (len(deleted) == 1)
    status, _, said = command("resume", run)
    (copy,) = run.glob("earlier-*")
    assert status == 0 and copy.name in said
    assert all((copy / log).read_bytes() == (whole.path / log).read_bytes() for log in LOGS)
    assert_same_run(run, whole.path)


def test_a_users_files_in_a_run_folder_are_left_alone(run, command):
    (run / "outputs").mkdir()
    theirs = {
        run / "outputs/notes.csv": b"name,remark\r\nme,good\r\n",
        run / "outputs/plan-0.csv": b"step,rate\n5,0.123456789\n9000,1\n",
        run / "outputs/notes-0.txt": b"caf\xe9",
        run / "results.csv": b"mine",
    }
    for path, content in (theirs | {run / "checkpoint/600/policy.onnx": b"an export"}).items():
        path.write_bytes(content)
    assert command("resume", run, "--steps", 800)[0] == 0 and not (run / "checkpoint/600").exists()
    assert theirs.items() <= contents(run).items()
    assert [path.read_bytes() for path in run.rglob("policy.onnx")] == [b"an export"]


def test_no_command_writes_over_the_records_of_a_run_or_a_sweep(command):
    run = shutil.copytree(STORED / "sympol", Path("run"))
    sweep = shutil.copytree(STORED.parent.parent / "stored_sweeps/format-1/search", Path("sweep"))
    (run / "outputs").mkdir(), (run / "outputs/tree-0.svg").write_text("<svg/>"), Path("link").symlink_to(run)
    before = contents(".")
    names = "config.yaml summary.json outputs/tree-0.svg checkpoint/128/manifest.json checkpoint/999/tree.c"
    for arguments in [
        *(f"export run --out run/{name}" for name in names.split()),
        "export run --out link/new/../metrics.csv",
        "export run --out sweep/study.db",
        "watch run --out run/checkpoint/999/film.gif",
        "report run --csv run/checkpoint/128/policies.safetensors",
        "report run --csv sweep/trial-000/evaluations.csv",
        f"report run --csv {sweep}/points.csv",
        "report run --figures run/checkpoint/999",
    ]:
        status, _, said = command(*arguments.split())
        assert status == 2 and "Choose another name" in said, arguments
    status, _, said = command("train", "run/config.yaml", "--out", "run/checkpoint/999")
    assert status == 2 and "records of another run" in said and contents(".") == before

    Path("config.yaml").write_text("base: dqn")
    for name in ("metrics.csv", "run/table.csv", "run/outputs/policy-0.c", "run/checkpoint/128/policy.onnx"):
        write_requested(Path(name), "first"), write_requested(Path(name), "second")
        assert Path(name).read_text() == "second"
    write_requested(run / "outputs/tree-0.svg", "<svg/>")


def test_training_and_sweeping_refuse_a_folder_with_anothers_results(run, command):
    Path("out").mkdir(), Path("out/results-1.csv").write_text("iteration,mine\n7,1\n")
    status, _, said = command("train", STORED / "tandem/config.yaml", "--seeds", 2, "--out", "out")
    assert status == 2 and "results-1.csv exists" in said
    run.rename("out/0-gamma-0.5")
    Path("sweep.yaml").write_text("{base: out/0-gamma-0.5/config.yaml, grid: {agent.gamma: [0.5]}}")
    status, _, said = command("sweep", "sweep.yaml", "--out", "out")
    assert status == 2 and "holds a run whose agent.gamma is not this point's" in said


RESAVED = {
    "no last newline": lambda path: path.write_text(path.read_text().rstrip()),
    "cut in the last cell": lambda path: path.write_text(path.read_text()[:-2]),
    "by Excel": lambda path: path.write_bytes(
        b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b",\r\n") + b",,,\r\n"
    ),
    "carriage returns": lambda path: path.write_bytes(path.read_bytes().replace(b"\n", b"\r")),
    "by pandas": lambda path: pd.read_csv(path).astype(float).iloc[::-1].to_csv(path, quoting=1),
}


@pytest.mark.parametrize("change", RESAVED.values(), ids=RESAVED)
def test_logs_that_were_saved_again_keep_their_values(run, whole, change):
    for log in LOGS[:2]:
        change(run / log)
    opened = jaxdaw.load(run)
    assert (opened.metrics(), opened.evaluations()) == (whole.metrics(), whole.evaluations())
    assert reported(run) == reported(whole.path) | {"run": "run"}
    jaxdaw.resume(run)
    assert_same_run(run, whole.path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text.replace(",", ";").replace(".", ","), "line 1: .* no column 'step'. Save it as UTF-8, with"),
        (lambda text: text.replace("200,1,", '200,1,"1,5",', 1), "line 3: it has 10 cells for 9 columns"),
        (lambda text: text.replace("400,0,", "4OO,0,"), "line 4: step is '4OO'"),
        (lambda text: text.replace("return_mean,", "score,"), "no column 'return_mean'"),
    ],
)
def test_a_log_that_cannot_be_read_is_named_and_not_touched(run, change, message):
    (run / "evaluations.csv").write_text(change((run / "evaluations.csv").read_text()))
    before = contents(run)
    for request in (lambda: jaxdaw.resume(run, steps=900), lambda: reported(run), jaxdaw.load(run).evaluations):
        with pytest.raises(jaxdaw.InputError, match=message):
            request()
    assert contents(run) == before


@pytest.mark.parametrize(
    ("log", "change", "message"),
    [
        ("metrics.csv", lambda lines: [*lines[:-4], lines[-4][:9]], "seeds 0, 1 at step 500 and 1 more, up to 600"),
        ("metrics.csv", lambda lines: lines[:5] + lines[7:], "seeds 0, 1 at step 300"),
        ("evaluations.csv", lambda lines: lines[:1] + lines[3:], "seeds 0, 1 at step 200"),
        ("evaluations.csv", lambda lines: lines[:4] + lines[5:], "seed 1 at step 400"),
        ("timing.csv", lambda lines: lines[:-1], "timing.csv is cut short .* step 600"),
    ],
)
def test_a_hole_is_named_by_each_reader_and_not_forgotten(run, whole, log, change, message):
    """It starts from an older summary, which records no periods."""
    edit_lines(run / log, change)
    (run / "summary.json").write_text(json.dumps(whole.summary | {"periods": {}}))
    with pytest.warns(jaxdaw.RunWarning, match=message):
        resumed = jaxdaw.resume(run, steps=700)
    with pytest.warns(jaxdaw.RunWarning, match=message):
        assert "cut short" in reported(run)["status"]
    if log != "timing.csv":
        with pytest.warns(jaxdaw.RunWarning, match=message):
            resumed.metrics(), resumed.evaluations()


def test_a_change_of_periods_or_budget_is_no_hole(run):
    for steps, period in ((900, 30), (1300, 250)):
        edit_config(run, log_steps=period, eval_steps=period)
        jaxdaw.resume(run, steps=steps, callback=lambda progress: progress.steps > 900)
    resumed = jaxdaw.resume(run, steps=jaxdaw.load(run).steps)
    assert resumed.metrics()[-1]["step"] == 900 < resumed.evaluations()[-1]["step"] and reported(run)["status"] == ""


def test_a_lost_last_evaluation_comes_from_the_summary_and_resume_restores_it(run, whole):
    edit_lines(run / "evaluations.csv", lambda lines: lines[:-1])
    with pytest.warns(jaxdaw.RunWarning, match="seed 1 at step 600"):
        assert reported(run)["mean"] == sum(whole.summary["eval_return"]) / 2
    with pytest.warns(jaxdaw.RunWarning, match="seed 1 at step 600"):
        jaxdaw.resume(run)
    assert_same_run(run, whole.path)


def test_rounded_scores_do_not_replace_the_summarys(run, whole):
    pd.read_csv(run / "evaluations.csv").round({"return_mean": -2}).to_csv(run / "evaluations.csv", index=False)
    with pytest.warns(jaxdaw.RunWarning, match="disagree on the last score of seeds 0, 1"):
        assert jaxdaw.resume(run).summary["eval_return"] == whole.summary["eval_return"]
        assert reported(run)["mean"] == sum(whole.summary["eval_return"]) / 2


def test_a_hole_in_the_evaluations_costs_no_row_of_the_results():
    run = shutil.copytree(STORED / "tandem", Path("run"))
    edit_lines(run / "evaluations.csv", lambda lines: lines[:1] + lines[2:])
    jaxdaw.resume(run)
    assert (run / "results.csv").read_text() == (STORED / "tandem/results.csv").read_text()


def test_eval_plays_an_edited_task_and_the_report_keeps_the_trained_one(run, whole, command):
    Path("short.py").write_text(
        "import gymnasium\ndef Task(limit): return gymnasium.make('CartPole-v1', max_episode_steps=limit)\n"
    )
    edit_config(run, env="short:Task", env_options={"limit": 3}, eval_episodes=2)
    status, printed, said = command("eval", run, "--json")
    assert status == 0 and json.loads(printed)["returns"] == [[3, 3], [3, 3]]
    assert "config.yaml has env = 'short:Task'" in said and "play the edited task" in said
    with pytest.warns(jaxdaw.RunWarning, match="The report shows what was trained"):
        assert reported(run)["task"] == "CartPole-v1"
    status, _, said = command("resume", run)
    assert status == 2 and "Put it back" in said


@pytest.mark.parametrize(
    ("changes", "action", "message"),
    [
        ({"agent": {"gamma": 0.5}}, jaxdaw.load, "agent.gamma = 0.5, .* has no effect"),
        ({"seeds": 5}, jaxdaw.load, "seeds = 5, .* has no effect"),
        ({"sedes": 5}, jaxdaw.load, "Unknown setting 'sedes'.* checkpoint's own settings"),
        ({"eval_greedy": False}, lambda run: jaxdaw.load(run).evaluate(), "use --stochastic"),
        ({"schedule_steps": 5000}, jaxdaw.resume, "so it is 600 again"),
        ({"eval_episodes": 3}, jaxdaw.resume, "resuming changes no log or score"),
    ],
)
def test_an_edit_without_effect_is_named(run, changes, action, message):
    edit_config(run, **changes)
    with pytest.warns(jaxdaw.RunWarning, match=message):
        action(run)


def test_resume_refuses_another_memory_with_the_same_settings():
    run = shutil.copytree(STORED / "recurrent-dqn-gru", Path("run"))
    (run / "config.yaml").write_text((run / "config.yaml").read_text().replace("kind: gru", "kind: lstm"))
    with pytest.raises(jaxdaw.InputError, match=r"agent\.memory\.kind = 'lstm'"):
        jaxdaw.resume(run)


def test_a_callback_that_exits_leaves_a_checkpoint():
    with pytest.raises(SystemExit):
        jaxdaw.train("dqn", env="CartPole-v1", agent=SMALL_DQN, out="run", callback=lambda x: x.steps and sys.exit())
    assert int(checkpoints("run")[-1].name) > 0


def test_windows_is_told_at_once_that_it_needs_wsl(command, monkeypatch):
    requests = (lambda: jaxdaw.train("dqn"), lambda: jaxdaw.resume("run"), lambda: jaxdaw.sweep("sweep.yaml"))
    assert jaxdaw.sweep  # Its imports must see the real system.
    monkeypatch.setattr(sys, "platform", "win32")
    for request in requests:
        with pytest.raises(jaxdaw.InputError, match="needs WSL"):
            request()
    for arguments, expected in (("train dqn/maze", 2), ("list", 0)):
        status, _, said = command(*arguments.split())
        assert status == expected and "needs WSL" in said
