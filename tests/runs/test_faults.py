"""When things go wrong, nothing finished is lost, the exit status is right, and the message says what to do."""

import csv
import errno
import gc
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import psutil
import pytest
import yaml
from helpers import SMALL_DQN, SMALL_PPO, arrays, assert_same_run, checkpoints, contents, fork, same
from safetensors.numpy import load_file

import jaxdaw
from jaxdaw.runs.execution.plan import make_plan
from jaxdaw.runs.execution.seed_batch import state_shapes
from jaxdaw.runs.recorder import Recorder
from jaxdaw.runs.storage import checkpoint as checkpoint_module
from jaxdaw.runs.storage.checkpoint import latest_checkpoint
from jaxdaw.runs.storage.files import write_requested
from jaxdaw.settings.sources import build_config

NARROW = {"network": {"hidden": [8]}}
Q = {"envs": 2, "prefill_steps": 40, "capacity": 300, "update_ticks": 4, "network": {"width": 8}}
AGENTS = {
    "dqn": SMALL_DQN,
    "pqn": {"envs": 2, "rollout_ticks": 16, "epochs": 1, "minibatches": 2} | NARROW,
    "ppo": SMALL_PPO,
    "recurrent-ppo": SMALL_PPO | {"minibatches": 2, "memory": {"kind": "gru", "size": 4}},
    "distil": {"teacher": SMALL_PPO, "teacher_share": 0.3, "refine_share": 0.4, "rounds": 3, "samples": 100},
    "recurrent-dqn": Q | {"batch_steps": 64, "memory": {"kind": "mingru", "size": 4}},
    "r2d2": Q | {"batch_size": 4, "sequence_steps": 4, "overlap_steps": 2, "burn_in_steps": 1, "memory": {"size": 4}},
    "tandem": {"envs": 2, "batch_size": 8, "prefill_steps": 20, "capacity": 60, "active": NARROW, "passive": NARROW}
    | {"episode_steps": 300, "fork": {"kind": "fixed_policy", "share": 0.5}},
}
KILLS = 4
STEPS = 1280


def configure(name="dqn", **settings):
    config = {"base": name, "env": "CartPole-v1", "agent": AGENTS[name], "steps": STEPS, "log_steps": 20}
    Path("config.yaml").write_text(yaml.dump(config | {"eval_steps": 320, "checkpoint_seconds": 0} | settings))
    return "config.yaml"


def step_of(run):
    return max((int(path.name) for path in checkpoints(run)), default=-1)


def summary_of(run):
    return json.loads(Path(run, "summary.json").read_text())


def freeze(process, when):
    """Suspends the process at a moment at which `when` holds, so that a busy machine cannot let the moment slip."""
    handle = psutil.Process(process.pid)
    while True:
        assert process.is_alive(), Path("said.txt").read_text()
        if when():
            handle.suspend()
            while handle.status() != psutil.STATUS_STOPPED:
                time.sleep(0.0001)
            if when():
                return
            handle.resume()
        time.sleep(0.0005)


def status_of(process):
    process.join()
    return process.exitcode


def lasting(run):
    """The files that hold no wall time. The step of the checkpoint before the last depends on it."""
    timed, earlier = {"summary.json", "timing.csv", "results.csv"}, [path.name for path in checkpoints(run)[:-1]]
    files = {path.relative_to(run): data for path, data in contents(run).items() if path.name not in timed}
    return {path: data for path, data in files.items() if path.parent.name not in earlier}


def results(run):
    with Path(run, "results.csv").open() as file:
        return [float(x or "nan") for row in csv.DictReader(file) for name, x in row.items() if "rate" not in name]


def test_a_run_killed_again_and_again_ends_bit_identical(command):
    rng, config = random.Random(0), configure(seeds=2)
    arguments, partial = ["train", config, "--out", "broken"], Path("broken/checkpoint/.partial")
    for number in range(KILLS):
        step = max((number + rng.random()) / KILLS * 0.8 * STEPS, step_of("broken") + 1)
        process = fork(arguments)
        if number % 2:
            freeze(process, lambda step=step: step_of("broken") >= step and partial.exists())
        else:
            freeze(process, lambda step=step: step_of("broken") >= step)
            os.kill(process.pid, signal.SIGCONT)
            time.sleep(rng.uniform(0, 0.02))
        reached = step_of("broken")
        process.kill()
        assert status_of(process) == -signal.SIGKILL and not summary_of("broken")["finished"]
        assert latest_checkpoint(partial.parent, with_states=True).step >= reached
        arguments = ["resume", "broken"]

    with Path("broken/metrics.csv").open("a") as log:
        log.write("19")
    for last in (arguments, ["train", config, "--out", "unbroken"]):
        status, _, said = command(*last)
        assert status == 0, said
    assert_unbroken()


def assert_unbroken():
    assert lasting("broken") == lasting("unbroken") and not list(Path("broken").rglob("*.partial"))
    assert summary_of("broken") | {"seconds": 0} == summary_of("unbroken") | {"seconds": 0}


@pytest.mark.parametrize("name", sorted(AGENTS.keys() - {"dqn"}))
def test_every_agent_goes_on_from_its_checkpoints_bit_identically(name):
    """A stop falls in each part of the run, and so in each stage of those that have several."""
    config = configure(name, seeds=2 if name == "ppo" else 1, checkpoint_seconds=600)
    jaxdaw.train(config, out="unbroken")
    jaxdaw.train(config, out="broken", callback=lambda progress: progress.steps > 0.15 * STEPS)
    for share in (0.45, 0.75):
        assert jaxdaw.resume("broken", callback=lambda now, share=share: now.steps > share * STEPS).steps < STEPS
    jaxdaw.resume("broken")
    assert_unbroken()
    if name == "tandem":
        # A resumed iteration takes its means from the log's seven digits.
        np.testing.assert_allclose(results("broken"), results("unbroken"), rtol=1e-5, atol=1e-6)


def test_signals_stop_a_run_cleanly_and_a_second_process_cannot_write_to_it(command):
    config = configure(seeds=2)
    arguments = ["train", config, "--out", "my run"]
    for number in (signal.SIGINT, signal.SIGTERM):
        earlier, process = max(step_of("my run"), 100), fork(arguments)
        freeze(process, lambda earlier=earlier: step_of("my run") > earlier)
        try:
            before = contents("my run")
            status, _, said = command("resume", "my run", "--steps", 2000)
            assert status == 2 and "Another process is writing to my run. Wait" in said
            status, _, said = command("train", config, "--out", "my run")
            assert status == 2 and "already holds a run" in said and "another folder" in said
            assert jaxdaw.load("my run").steps > earlier and contents("my run") == before
        finally:
            os.kill(process.pid, number)
            os.kill(process.pid, signal.SIGCONT)
        assert status_of(process) == 130 and "`jaxdaw resume 'my run'`" in Path("said.txt").read_text()
        assert (summary_of("my run")["finished"], summary_of("my run")["steps"]) == (False, step_of("my run"))
        arguments = ["resume", "my run"]
    jaxdaw.resume("my run", checkpoint_seconds=60)
    assert_same_run("my run", jaxdaw.train(config, checkpoint_seconds=60).path)


def train(out, **options):
    settings = {"env": "CartPole-v1", "steps": 600, "log_steps": 100, "eval_steps": 300, "agent": SMALL_DQN}
    return jaxdaw.train("dqn", **settings | options, out=out)


def at(step, action):
    """A callback that does `action` once."""
    pending = [action]
    return lambda progress: pending.pop()() if pending and progress.steps >= step else None


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return train(tmp_path_factory.mktemp("whole"), checkpoint_seconds=0).path


def test_a_reader_keeps_up_with_a_run_that_replaces_its_checkpoints(whole, monkeypatch):
    shutil.copytree(whole, "run")
    verify, moves = checkpoint_module._verified_manifest, [700, 800]

    def overtaken(*arguments):
        while moves:
            checkpoints("run")[0].rename(f"run/checkpoint/{moves.pop(0)}")
        return verify(*arguments)

    monkeypatch.setattr(checkpoint_module, "_verified_manifest", overtaken)
    checkpoint = latest_checkpoint(Path("run/checkpoint"), with_states=False)
    shutil.rmtree("run")
    assert checkpoint.path.name == "800" and checkpoint.policies()


def test_what_a_kill_leaves_after_the_last_checkpoint_is_cleared(whole):
    shutil.copytree(whole, "run")
    for name in (".partial", "2"):
        shutil.copytree(checkpoints("run")[0], f"run/checkpoint/{name}")
    jaxdaw.resume("run")
    assert sorted(Path("run/checkpoint").iterdir()) == checkpoints("run") and len(checkpoints("run")) == 2


class Disk:
    """A small file system at `disk/`, mounted where only one shell sees it, and reached through that shell."""

    def __init__(self, shell):
        self.shell = shell

    def mount(self, arguments):
        print(f"mount {arguments} mounted; echo $?", file=self.shell.stdin, flush=True)
        return self.shell.stdout.readline() == "0\n"

    def fill(self):
        with pytest.raises(OSError, match="No space"):
            Path("disk/ballast").write_bytes(bytes(2**21))

    def free(self):
        Path("disk/ballast").unlink()


@pytest.fixture
def disk():
    if not shutil.which("unshare") or subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode:
        pytest.skip("Mount namespaces are not permitted.")
    Path("mounted").mkdir()
    with subprocess.Popen(["unshare", "-rm", "sh"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as shell:
        if not (disk := Disk(shell)).mount("-t tmpfs -o size=1m tmpfs"):
            pytest.skip("Mounting is not permitted.")
        Path("disk").symlink_to(f"/proc/{shell.pid}/cwd/mounted")
        yield disk


def test_a_disk_that_is_full_at_the_start_needs_only_the_same_command_again(disk, whole, command):
    shutil.copytree(whole, "disk/old")
    Path("disk/policy.onnx").write_text("An earlier export")
    before = contents("disk")
    commands = [
        ("train", whole / "config.yaml", "--out", "disk/new"),
        ("resume", "disk/old", "--steps", 700),
        ("export", "disk/old", "--out", "disk/policy.onnx", "--overwrite"),
    ]
    disk.fill()
    for arguments in commands:
        status, _, said = command(*arguments)
        assert status == 1 and "No space left on device. Once there is room, run the same command again" in said
    disk.free()
    assert contents("disk") == before and not list(Path("disk").rglob("*.partial"))
    assert [command(*arguments)[0] for arguments in commands] == [0, 0, 0]
    assert_same_run("disk/new", whole)
    assert step_of("disk/old") == 700


def test_a_disk_that_fills_midway_loses_nothing(disk, whole):
    message = r"No space left on device.* Once there is room, continue with `jaxdaw resume disk/run`"
    with pytest.raises(jaxdaw.RunError, match=message):
        train("disk/run", checkpoint_seconds=0, callback=at(200, disk.fill))
    assert jaxdaw.load("disk/run").steps == 200
    disk.free()
    # At the last step, it is the picture and the summary that find no room.
    for step in (400, 600):
        with pytest.raises(jaxdaw.RunError, match=message):
            jaxdaw.resume("disk/run", callback=at(step, disk.fill))
        assert jaxdaw.load("disk/run").steps == step and not list(Path("disk").rglob("*.partial"))
        disk.free()
    assert jaxdaw.resume("disk/run").summary["finished"]
    assert_same_run("disk/run", whole)


def test_an_export_that_fills_the_disk_leaves_the_earlier_one(disk):
    Path("disk/policy.onnx").write_text("An earlier export")
    disk.fill()
    page = os.statvfs("disk").f_bsize
    os.truncate("disk/ballast", Path("disk/ballast").stat().st_size - page)
    with pytest.raises(jaxdaw.RunError, match="Once there is room"):
        write_requested(Path("disk/policy.onnx"), bytes(3 * page), overwrite=True)
    assert Path("disk/policy.onnx").read_text() == "An earlier export" and os.statvfs("disk").f_bfree == 1


def test_a_read_only_run_can_be_used_and_copied_but_not_written(disk, whole, command):
    train("disk/run", callback=lambda progress: progress.steps >= 300)
    assert disk.mount("-o remount,ro")
    for arguments, remedy in [
        (("train", whole / "config.yaml", "--out", "disk/new"), "Choose another folder with --out"),
        (("train", whole / "config.yaml", "--out", "disk"), "Choose another folder with --out"),
        (("resume", "disk/run"), "copy it elsewhere and resume the copy"),
        (("export", "disk/run", "--format", "onnx"), "Name another place"),
    ]:
        status, _, said = command(*arguments)
        assert status == 2 and "Read-only file system" in said and remedy in said
    assert command("eval", "disk/run")[0] == command("export", "disk/run", "--out", "policy.onnx")[0] == 0
    assert jaxdaw.load("disk/run").policy()(np.zeros(4)) in (0, 1)
    jaxdaw.resume(shutil.copytree("disk/run", "copy"))
    assert_same_run("copy", whole)


def test_an_error_that_is_not_about_room_does_not_ask_for_it(monkeypatch):
    def fail(self):
        raise OSError(errno.EIO, os.strerror(errno.EIO), "run/metrics.csv")

    monkeypatch.setattr(Recorder, "sync", fail)
    with pytest.raises(jaxdaw.RunError, match=r"metrics.csv: Input/output error.* Mend that, then .* resume run"):
        train("run", checkpoint_seconds=0)


def test_a_folder_moved_even_while_it_trains_resumes_and_plays_in_its_new_place(whole, command, monkeypatch):
    Path("elsewhere").mkdir()
    with pytest.raises(jaxdaw.RunError, match=r"run is gone\. If it was moved, continue with `jaxdaw resume`"):
        train("run", checkpoint_seconds=0, callback=at(300, lambda: Path("run").rename("elsewhere/moved é")))
    status, _, said = command("resume", "run")
    assert status == 2 and "There is no run folder run" in said
    monkeypatch.chdir("elsewhere")
    assert command("resume", "moved é")[0] == 0
    assert_same_run("moved é", whole)
    assert command("eval", "moved é", "--json")[:2] == (0, command("eval", whole, "--json")[1])


def test_one_diverging_seed_is_named_and_the_others_finish(whole, command):
    run = train("run", seeds=2, callback=lambda progress: progress.steps >= 300)
    checkpoint = latest_checkpoint(run.path / "checkpoint", with_states=True)
    policies, states = checkpoint.policies(), {seed: checkpoint.state(seed) for seed in (0, 1)}
    states[1] |= {name: value * np.nan for name, value in states[1].items() if "target" in name}
    shutil.rmtree(checkpoint.path)
    checkpoint.write(policies, states.items())

    status, _, said = command("resume", "run")
    assert status == 1 and f"Seed 1 diverged at step {checkpoint.step + 2}" in said and "lower learning rate" in said
    summary = summary_of("run")
    assert (summary["failed_seeds"], summary["finished"]) == ([1], True)
    assert summary["eval_return"] == [*summary_of(whole)["eval_return"], None]
    assert same(arrays("run", "state-0"), arrays(whole, "state-0"))
    assert command("resume", "run", "--steps", 700)[0] == 1
    kept = load_file(checkpoints("run")[-1] / "policies.safetensors")
    assert all((kept[name][1] == policies[name][1]).all() for name in kept)
    status, _, said = command("eval", "run")
    assert status == 0 and "Seed 1 diverged, so it plays its last good policy" in said


@pytest.mark.parametrize("name", AGENTS)
def test_the_state_does_not_grow_with_the_budget(name):
    def shapes(steps):
        plan = make_plan(build_config(configure(name, steps=steps)), {})
        return jax.tree.leaves(state_shapes(plan.program, 1, jax.devices()[0]))

    assert shapes(STEPS) == shapes(10**8)


def test_memory_grows_neither_with_the_budget_nor_with_the_steps_made(whole):
    marks = []

    def mark(progress):
        if progress.steps >= (2_000, 50_000)[len(marks)]:
            gc.collect()
            marks.append((sys.getallocatedblocks(), sum(x.nbytes for x in jax.live_arrays())))
        return len(marks) == 2

    # The size of the process also moves with what earlier tests left to the allocator, so objects are counted.
    before = sys.getallocatedblocks()
    train("run", steps=2 * 10**9, eval_steps=1000, callback=mark)
    (early, early_arrays), (late, late_arrays) = marks
    assert early - before < 1e6 and late - early < 2e4 and late_arrays <= early_arrays
