"""A finished run's main policy is the winner of a play-off, and everything that uses the run takes that one."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, SMALL_DQN, arrays, assert_same_run, checkpoints, same

import jaxdaw
from jaxdaw.core.keys import Stream
from jaxdaw.core.steps import Episodes
from jaxdaw.runs.evaluation.evaluator import EvaluationStopped, Evaluator
from jaxdaw.runs.execution.best import mean_return
from jaxdaw.runs.execution.seed_evaluators import SeedEvaluators
from jaxdaw.runs.play_off import play_off
from jaxdaw.runs.storage.arrays import to_arrays
from jaxdaw.runs.storage.checkpoint import latest_checkpoint
from jaxdaw.runs.teacher import GivenTeacher
from jaxdaw.settings.sources import build_config, presets

OPTIONS = {"env": "CartPole-v1", "steps": 600, "eval_steps": 100, "log_steps": 40, "seeds": 2, "agent": SMALL_DQN}
# Learning this fast is erratic, so the last policy is not the best.
OPTIONS["agent.optimiser.learning_rate"] = 0.05


@pytest.fixture(autouse=True)
def no_pictures(monkeypatch):
    monkeypatch.setattr("jaxdaw.runs.recorder.learning_curve", lambda *_, **__: b"")


def train(out, **changes):
    return jaxdaw.train("dqn", out=out, **OPTIONS | changes)


def weights(run, seed, name="main"):
    return to_arrays(run.contents.weights(seed, name))


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return train(tmp_path_factory.mktemp("whole"))


@pytest.fixture(scope="module")
def seed(whole):
    """One whose last policy lost."""
    return [each["winner"] for each in whole.summary["play_off"]].index("best")


@pytest.mark.parametrize(
    ("last", "best", "winner", "episodes"),
    [
        ([1] * 10, [2] * 10, "best", 10),
        ([2] * 10, [1] * 10, "last", 10),
        ([1] * 10, [1] * 10, "best", 10),
        ([3] * 9 + [-100], [1] * 10, "best", 50),
        ([2], [1], "last", 5),
    ],
)
def test_the_higher_mean_wins_and_a_close_match_goes_on_with_fresh_episodes(last, best, winner, episodes):
    ticks = []

    def play(returns, tick):
        ticks.append(tick)
        return Episodes(np.float32(returns), np.ones(len(returns), int), np.ones(len(returns), bool))

    result = play_off(last, best, play)
    assert (result.winner, result.episodes) == (winner, episodes)
    assert ticks[::2] == ticks[1::2] and len(set(ticks)) * len(last) == episodes


@pytest.mark.parametrize(("largest", "winner"), [(1500, "last"), (1, "best")])
def test_a_lead_that_one_missed_disaster_would_undo_does_not_win(largest, winner):
    def play(value, _tick):
        return Episodes(np.full(20, value, np.float32), np.ones(20, int), np.ones(20, bool))

    assert play_off(0, 1, play, largest).winner == winner


def test_main_is_the_winner_and_is_scored_on_the_final_episodes(whole, seed, command):
    assert same(weights(whole, seed), weights(whole, seed, "best"))
    assert not same(weights(whole, seed), weights(whole, seed, "last"))
    evaluator = Evaluator(whole.contents.open_env(), 20, whole.config.eval_episode_steps)
    for name, key in (("main", "eval_return"), ("last", "eval_return_last")):
        played = evaluator(whole.contents.weights(seed, name), seed, Stream.EVALUATION, whole.steps // 2)
        assert whole.summary[key][seed] == mean_return(played)
    assert whole.evaluations()[seed - 2]["return_mean"] == whole.summary["eval_return_last"][seed]
    assert whole.evaluate().returns[seed].mean() > whole.evaluate(name="last").returns[seed].mean()
    assert jaxdaw.report(whole.path).rows()[0]["mean"] == pytest.approx(np.mean(whole.summary["eval_return"]))
    status, printed, _ = command("resume", whole.path)
    assert status == 0 and "won the play-off" in printed
    assert jaxdaw.load(whole.path).summary["eval_return"] == whole.summary["eval_return"]


def test_a_play_off_changes_no_state_and_an_extended_run_trains_on_from_the_last(whole, seed):
    plain = train("plain", main_policy="last")
    assert plain.summary["eval_return"] == whole.summary["eval_return_last"]
    assert same(weights(plain, seed), weights(whole, seed, "last"))
    shutil.copytree(whole.path, "run")
    for name in ("plain", "run"):
        run = jaxdaw.resume(name, steps=700, callback=lambda progress: progress.steps > 600)
    assert run.summary["play_off"] == [None, None] and same(weights(run, seed), weights(run, seed, "last"))
    assert None not in jaxdaw.resume("run").summary["play_off"]
    assert same(arrays("run", "state-*"), arrays(jaxdaw.resume("plain").path, "state-*"))


def test_a_play_off_that_a_signal_cut_short_is_played_on_resuming(whole, monkeypatch):
    def interrupted(_):
        raise EvaluationStopped

    with monkeypatch.context() as patch:
        patch.setattr(SeedEvaluators, "play_off", interrupted)
        assert not train("run").summary["finished"]
    assert jaxdaw.resume("run").summary["play_off"] == whole.summary["play_off"]
    assert_same_run("run", whole.path)
    assert jaxdaw.resume("run").contents.checkpoint.manifest["largest_rewards"] == {"0": 1, "1": 1}


def test_fine_tuning_takes_the_winner_or_the_policy_that_is_named(whole, seed):
    def start(out, source):
        return train(out, init_from=source, callback=lambda _: True)

    assert same(weights(start("main", whole), seed), weights(whole, seed, "best"))
    assert same(weights(start("last", f"{whole.path}:last"), seed), weights(whole, seed, "last"))
    shutil.copytree(whole.path, "bare")
    (checkpoints("bare")[-1] / f"best-{seed}.safetensors").unlink()
    with pytest.raises(jaxdaw.InputError, match=r"--init-from \S*bare:last"):
        start("other", "bare")
    with pytest.raises(jaxdaw.InputError, match="Did you mean 'best'"):
        start("other", "bare:bets")


def test_a_teacher_is_the_winner_or_the_policy_that_is_named(seed):
    run = train("run", seed=seed, seeds=1)

    def taught(source):
        return to_arrays(GivenTeacher(source, run.contents.spaces, "CartPole-v1")._opened.player)

    assert same(taught("run"), weights(run, seed, "best")) and same(taught("run:last"), weights(run, seed, "last"))


def test_a_seed_that_diverged_is_named_wherever_it_is_used(whole, command):
    shutil.copytree(whole.path, "run")
    checkpoint = latest_checkpoint(Path("run/checkpoint"), with_states=True)
    checkpoint.failed[0] = 500
    checkpoint.write(checkpoint.policies(), [(seed, checkpoint.state(seed)) for seed in whole.seeds])
    run = jaxdaw.load("run")
    run.policy(1)
    teacher = GivenTeacher("run", run.contents.spaces, "CartPole-v1")
    for use in (run.policy, run.evaluate, lambda: teacher.fingerprint):
        with pytest.warns(jaxdaw.RunWarning, match="Seed 0 diverged"):
            use()
    for arguments in (["eval", "run"], ["export", "run", "--out", "policy.onnx", "--verify"]):
        status, *said = command(*arguments)
        assert status == 0 and "".join(said).count("Seed 0 diverged") == 1
    assert json.loads(command("eval", "run", "--json")[1])["diverged_seeds"] == [0]


def test_papers_and_stored_runs_keep_the_last():
    assert {build_config(name).main_policy for name in presets() if name.endswith("-paper")} == {"last"}
    for stored in ("format-1/dqn", "format-2/dqn"):
        assert jaxdaw.load(ROOT / "tests/promises/stored_runs" / stored).config.main_policy == "last"
