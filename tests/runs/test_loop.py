import dataclasses
import json
import re
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import SMALL_DQN, SMALL_PPO, arrays, checkpoints, close, same, trained
from toy_envs import ShortOrLong

import jaxdaw
from jaxdaw.runs.execution import seed_batch
from jaxdaw.runs.execution.program import Program
from jaxdaw.runs.storage.checkpoint import latest_checkpoint


def train(out, agent=None, **options):
    return jaxdaw.train(
        "dqn", **{"env": "CartPole-v1", "steps": 600} | options, agent=SMALL_DQN | (agent or {}), out=out
    )


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return train(tmp_path_factory.mktemp("plain"))


def test_the_run_folder_and_its_summary():
    run = train("run", seed=10, seeds=2, steps=599)
    summary = json.loads(Path("run/summary.json").read_text())
    expected = {"format": 1, "env": "CartPole-v1", "steps": 600, "updates": 290, "finished": True, "seeds": [10, 11]}
    assert summary.items() >= (expected | {"failed_seeds": []}).items()
    assert summary["eval_return_last"] == [row["return_mean"] for row in run.evaluations() if row["step"] == 600]
    seconds = summary["seconds"]
    assert 0 < seconds["compile"] + seconds["train"] + seconds["eval"] < seconds["total"]
    assert summary["versions"]["jax"] == jax.__version__
    assert [row["step"] for row in run.metrics() if row["seed"] == 11] == list(range(6, 601, 6))
    assert {path.suffix for path in Path("run/checkpoint/600").iterdir()} == {".json", ".safetensors"}
    assert Path("run/learning_curve.png").read_bytes().startswith(b"\x89PNG")


def test_a_mean_over_nothing_is_missing_and_episodes_add_up(plain):
    rows = plain.metrics()
    assert (rows[0]["episodes"], rows[0]["episode_return"], rows[0]["loss"]) == (0, None, None)
    assert all(row["episode_return"] == row["episode_length"] for row in rows)
    in_flight = arrays(plain.path)["state-0.safetensors", "episodes"][:, 1].sum()
    close(sum(row["episodes"] * (row["episode_length"] or 0) for row in rows) + in_flight, 600)


def test_watching_never_changes_the_weights(plain):
    train("watched", log_steps=14, eval_steps=22, eval_episodes=3, checkpoint_seconds=0, tensorboard=True)
    assert same(trained(plain.path), trained("watched"))
    assert len(checkpoints("watched")) == 2


def test_a_seed_does_not_depend_on_its_company_and_its_config_repeats_it():
    train("three", seed=4, seeds=3, log_steps=100)
    train("alone", seed=5, log_steps=100)
    jaxdaw.train("alone/config.yaml", out="again")
    assert same(arrays("three", "state-5"), arrays("alone", "state-5"))
    assert same(arrays("alone"), arrays("again"))
    first, second = (list(arrays("three", f"state-{seed}").values()) for seed in (4, 5))
    assert not same(dict(enumerate(first)), dict(enumerate(second)))
    points = np.random.default_rng(0).normal(size=(5, 4))
    assert (jaxdaw.load("three").policy(5).scores(points) == jaxdaw.load("alone").policy().scores(points)).all()


def test_the_trainer_is_the_same_program_alone_or_under_vmap():
    run = train("run", seed=1, steps=40)
    trainer = jaxdaw.Trainer("dqn", env="CartPole-v1", steps=40, agent=SMALL_DQN)
    states = jax.jit(jax.vmap(lambda seed: trainer.train(trainer.warmup(trainer.init(seed)))))(jnp.arange(3))
    point = np.array([[0.1, 0.2, 0.0, -0.1]], np.float32)
    agent = seed_batch.row_of(states.agent, 1)
    values = agent.rewards.units.unit * agent.learner.online(agent.normaliser((point,)))
    close(values, run.policy(name="last").scores(point), 1e-4)
    assert states.agent.learner.updates.tolist() == [10] * 3


def test_one_trace_serves_resuming_and_other_numbers(monkeypatch):
    traces, advance = [], Program.advance
    monkeypatch.setattr(Program, "advance", lambda *arguments: traces.append(1) or advance(*arguments))
    train("first", {"batch_size": 5})
    jaxdaw.resume("first", steps=700)
    train(
        "second", {"batch_size": 5, "gamma": 0.5, "update_ticks": 3, "optimiser.learning_rate": 0.1}, steps=90, seeds=3
    )
    assert len(traces) == 1
    assert jaxdaw.load("second").summary["updates"] == 12


def test_step_counts_pass_two_to_the_31():
    run = train("run", steps=30, schedule_steps=2**32 - 8, log_steps=10, eval_steps=2**30)
    checkpoint, tick = latest_checkpoint(run.path / "checkpoint", with_states=True), 2**30 - 10
    moved = dataclasses.replace(checkpoint, path=run.path / "checkpoint" / str(2 * tick), step=2 * tick)
    moved.write(checkpoint.policies(), [(0, checkpoint.state(0) | {"tick": np.int32(tick)})])
    # The steps that were jumped have no rows, and must not be looked for.
    periods = {name: period | {"since": 2 * tick} for name, period in run.summary["periods"].items()}
    (run.path / "summary.json").write_text(json.dumps(run.summary | {"periods": periods}))

    run = jaxdaw.resume("run", steps=2**31 + 22)
    assert [row["step"] - 2**31 for row in run.metrics()[3:]] == [-18, -8, 2, 12, 22]
    assert run.summary["steps"] == int(checkpoints("run")[-1].name) == 2**31 + 22
    assert run.metrics()[-1]["epsilon"] == pytest.approx(0.05)
    with pytest.raises(jaxdaw.InputError, match="must stay below 2,147,483,647"):
        jaxdaw.resume("run", steps=2**32)


@pytest.mark.parametrize("episodes", [500, 2000])
def test_evaluation_does_not_favour_short_episodes(episodes):
    trainer = jaxdaw.Trainer("dqn", env=ShortOrLong, agent=SMALL_DQN)
    lengths = jax.jit(lambda: trainer.evaluate(trainer.init(0), episodes=episodes).lengths)()
    assert abs(lengths.mean() - 50.5) < 4 * 49.5 / episodes**0.5


def test_batched_seeds_split_unevenly_over_devices():
    """The path that accelerators take, on the last two of three simulated devices. The first gets nothing."""
    script = f"""
import jax
from jax._src.interpreters import pxla
jax.config.update("jax_num_cpu_devices", 3)
import jaxdaw
from jaxdaw.runs.evaluation import evaluator
from jaxdaw.runs.execution import seed_batch
used, batches = set(), set()
def spy(owner, name, note):
    real = getattr(owner, name)
    setattr(owner, name, lambda *given, **named: note(*given) or real(*given, **named))
spy(pxla, "batched_device_put", lambda *given: used.update(device.id for device in given[3]))
spy(pxla.ExecuteReplicated, "__call__", lambda own, *_: used.update(device.id for device in own._local_devices))
spy(evaluator.Evaluator, "together", lambda own, players, _: batches.add((own.device.id, *players)))
seed_batch.is_accelerator = lambda device: True
options = dict(steps=30, schedule_steps=40, eval_steps=10, seeds=3, device="cpu:1,2", out="split")
jaxdaw.train("dqn", env="CartPole-v1", agent={SMALL_DQN}, **options)
jaxdaw.resume("split", steps=40)
print(sorted(used), sorted(batches))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.strip() == "[1, 2] [(1, 0, 1), (2, 2)]", done.stderr
    train("plain", steps=40, eval_steps=10, seeds=3)
    jax.tree.map(lambda a, b: close(a, b, 1e-4), arrays("split", "policies"), arrays("plain", "policies"))
    close(*([row["return_mean"] for row in jaxdaw.load(name).evaluations()[-3:]] for name in ("split", "plain")))


@pytest.mark.parametrize("agent", ["dqn", "pqn", "ppo", "sympol", "recurrent-dqn", "recurrent-ppo", "r2d2", "tandem"])
def test_a_chunk_never_calls_the_host(agent):
    trainer = jaxdaw.Trainer(agent, env="CartPole-v1")
    program = jax.jit(trainer.train).lower(jax.eval_shape(trainer.init, np.uint32(0))).as_text()
    assert "stablehlo.while" in program and not re.search(r"callback|infeed|outfeed|stablehlo.(send|recv)", program)


def test_a_chunk_needs_no_implicit_transfer(monkeypatch):
    advance, chunks = seed_batch.SeedBatch.advance, []

    def guarded(group, ticks):
        with jax.transfer_guard("disallow"):
            chunks.append(advance(group, ticks))

    monkeypatch.setattr(seed_batch.SeedBatch, "advance", guarded)
    assert train("run", steps=60).summary["finished"] and len(chunks) > 2


def test_a_callbacks_error_is_its_own_and_loses_nothing():
    def callback(progress):
        return Path("missing").read_text() if progress.steps >= 100 else "not a request to stop"

    with pytest.raises(FileNotFoundError):
        train("run", callback=callback)
    assert jaxdaw.load("run").steps >= 100


def test_chunks_grow_even_when_the_cost_of_starting_every_seed_fills_their_time(monkeypatch):
    monkeypatch.setattr("jaxdaw.runs.loop.CHUNK_SECONDS", 0)
    monkeypatch.setattr("jaxdaw.runs.loop._GROUP_SECONDS", 1e6)
    ends, periods = [], {"steps": 170, "log_steps": 170, "eval_steps": 170}
    jaxdaw.train("ppo", env="CartPole-v1", agent=SMALL_PPO, callback=lambda now: ends.append(now.steps), **periods)
    assert ends[:4] == [0, 2, 2 + 8, 2 + 8 + 32]
