"""The best policy is chosen on fixed episodes, outlives stops and kills, and leaves training as it was."""

import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from helpers import ROOT, SMALL_DQN, arrays, assert_same_run, checkpoints, contents, same, trained

import jaxdaw
from jaxdaw.core.keys import Stream
from jaxdaw.runs.evaluation.evaluator import EvaluationStopped, Evaluator
from jaxdaw.runs.execution import drivers
from jaxdaw.runs.execution.best import VALIDATION_TICK, mean_return
from jaxdaw.runs.execution.seed_evaluators import SeedEvaluators

OPTIONS = {"env": "CartPole-v1", "steps": 600, "eval_steps": 100, "log_steps": 40, "seeds": 2, "agent": SMALL_DQN}
# Learning this fast is erratic, so the last policy is not the best.
OPTIONS["agent.optimiser.learning_rate"] = 0.05
PROBES = list(np.random.default_rng(0).normal(size=(5, 4)))


@pytest.fixture(autouse=True)
def no_pictures(monkeypatch):
    monkeypatch.setattr("jaxdaw.runs.recorder.learning_curve", lambda *_, **__: b"")


def train(out, **changes):
    return jaxdaw.train("dqn", out=out, **OPTIONS | changes)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    seen = []
    run = train(tmp_path_factory.mktemp("whole"), callback=lambda progress: seen.extend(progress.evaluations))
    return run, [[each for each in seen if each.seed == seed] for seed in run.seeds]


def validated(run, seed, name, longest=30_000):
    evaluator = Evaluator(run.contents.open_env(), 20, longest)
    return mean_return(evaluator(run.contents.weights(seed, name), seed, Stream.EVALUATION, VALIDATION_TICK))


def best_of(run):
    return [run.summary[key] for key in ("best_step", "best_validation_return", "eval_return_best")]


def test_the_best_is_the_winner_of_validation_and_is_scored_on_other_episodes(whole):
    run, seen = whole
    rows = {(row["seed"], row["step"]): row["return_mean"] for row in run.evaluations()}
    assert {(each.seed, each.step): each.return_mean for own in seen for each in own} == rows
    winners = [max(reversed(own), key=lambda each: each.validation_return) for own in seen]
    assert best_of(run) == [
        [getattr(x, name) for x in winners] for name in ("step", "validation_return", "return_mean")
    ]
    assert min(x.step for x in winners) < run.steps and any(x.return_mean != x.validation_return for x in winners)
    for seed, winner in enumerate(winners):
        assert winner is [each for each in seen[seed] if each.is_best][-1]
        assert (run.policy(seed, name="best").scores(PROBES) == winner.policy().scores(PROBES)).all()
        assert validated(run, seed, "best") == winner.validation_return
        assert validated(run, seed, "last") == seen[seed][-1].validation_return


def test_keeping_it_changes_no_weight_or_log_and_compiles_nothing(caplog, monkeypatch):
    monkeypatch.setattr(drivers, "_ENOUGH_TO_TIME_SECONDS", float("inf"))  # Or a slow run may compile a second lane.
    without = train("without", keep_best=False, eval_episodes=7)
    with jax.log_compiles():
        run = train("with", eval_episodes=7)
    assert "Compiling" not in caplog.text and run.policy_names == ["main", "best", "last"]
    assert without.policy_names == ["main"] and without.summary["best_step"] == [None, None]
    assert same(arrays("without"), trained("with"))
    assert without.evaluations() == run.evaluations() and without.metrics() == run.metrics()


@pytest.mark.parametrize("step", [300, 600])
def test_it_outlives_a_signal_in_validation_and_a_kill_before_the_next_checkpoint(whole, monkeypatch, step):
    validate = SeedEvaluators.validate

    def interrupted(evaluators):
        if evaluators.pool.plan.steps_at(evaluators.pool.tick) == step:
            raise EvaluationStopped
        return validate(evaluators)

    with monkeypatch.context() as patch:
        patch.setattr(SeedEvaluators, "validate", interrupted)
        assert not train("run", callback=lambda progress: progress.steps == step).summary["finished"]
    shutil.copytree("run/checkpoint", "early")
    for _ in range(2):
        run = jaxdaw.resume("run")
        assert_same_run("run", whole[0].path)
        assert best_of(run) == best_of(whole[0]) and run.summary["finished"]
        assert [path.name for path in checkpoints("run")] == [str(each) for each in sorted({step, 600})]
        # As if killed: the logs have the step's evaluation, and the checkpoint does not.
        shutil.rmtree("run/checkpoint")
        shutil.copytree("early", "run/checkpoint")
        Path("run/summary.json").write_text(
            json.dumps(run.summary | {"steps": step, "eval_return": [], "finished": False})
        )


def test_a_checkpoint_that_was_being_replaced_is_found(whole):
    shutil.copytree(whole[0].path, "run")
    Path("run/checkpoint/600").rename("run/checkpoint/0600")
    assert jaxdaw.load("run").steps == 600 and best_of(jaxdaw.resume("run")) == best_of(whole[0])


def edit(old, new):
    config = Path("run/config.yaml")
    config.write_text(config.read_text().replace(old, new))


def test_a_run_ends_once_every_seed_has_reached_the_return(whole):
    tops = np.maximum.accumulate([[each.validation_return for each in own] for own in whole[1]], axis=1).min(axis=0)
    target = float(tops[-2])
    step = 100 * (1 + int(np.argmax(tops >= target)))
    run = train("run", stop_at_return=target, main_policy="last")
    assert 100 < run.steps == step < 600 and run.summary["finished"] and run.summary["reached_return"]
    assert run.metrics() and None not in run.summary["eval_return"] and not whole[0].summary["reached_return"]
    before = contents("run/checkpoint")
    assert jaxdaw.resume("run").steps == step and contents("run/checkpoint") == before
    with pytest.raises(jaxdaw.InputError, match="has reached stop_at_return"):
        jaxdaw.resume("run", steps=900)
    edit(f"stop_at_return: {target}", "stop_at_return: null")
    assert_same_run(jaxdaw.resume("run").path, train("plain", main_policy="last").path)
    with pytest.raises(jaxdaw.InputError, match="keep_best is off"):
        train("other", stop_at_return=1, keep_best=False)


def test_a_return_counts_as_reached_only_if_further_episodes_bear_it_out(whole):
    lucky = whole[0].summary["best_validation_return"][0]
    assert not train("lucky", stop_at_return=lucky, seeds=1).summary["reached_return"]
    run = train("run", stop_at_return=lucky / 2, seeds=1)
    assert run.summary["reached_return"] and run.evaluate(100).returns.mean() >= lucky / 2


def test_the_kept_policy_plays_again_when_the_validation_episodes_change():
    run = train("run", callback=lambda progress: any(each.step == 500 for each in progress.evaluations))
    assert min(run.summary["best_validation_return"]) > 12
    edit("eval_episode_steps: 1048576", "eval_episode_steps: 12")
    run = jaxdaw.resume("run")
    assert run.summary["best_validation_return"] == [validated(run, seed, "best", 12) for seed in run.seeds]


def test_a_run_that_was_stored_without_one_is_left_as_it_is():
    before = contents(shutil.copytree(ROOT / "tests/promises/stored_runs/format-1/dqn", "run") + "/checkpoint")
    assert jaxdaw.resume("run").policy_names == ["main"] and contents("run/checkpoint") == before
