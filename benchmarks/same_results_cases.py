"""The cases of `same_results.py`. Each fills a folder with runs and files that must not differ between two checkouts.

Both checkouts run this very file, so it uses only what the manual documents.
"""

import contextlib
import functools
import shutil
import sys
import time
import traceback
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
import onnxruntime
from promises import store_runs
from promises.store_runs import ACTOR_CRITIC, CQL, HOME, LOGS, NETWORK_PPO, RULE, SEARCH, TAUGHT_SEARCH

import jaxdaw

# The working folder holds what both sides read, so that a run names the same paths on both.
HALVES = Path("halves")
STORED = Path("stored")
CARTPOLE_LOG = {"data": "logs/cartpole-log.csv", "estimate_updates": 50}
PENDULUM_LOG = {"data": "logs/pendulum-log.csv", "estimate_updates": 50}
DONE = "done"

BUDGET = {"steps": 3000, "log_steps": 700, "eval_steps": 1500, "eval_episodes": 3, "eval_episode_steps": 100}
SEARCH_BUDGET = {"steps": 12_000, "log_steps": 3000, "eval_steps": 6000}
EARLY = {"prefill_steps": 500}
GROWING = {"rollout_ticks": 16, "rollout_doublings": 1, "batch_doublings": 1, "target_kl": 0.01, "plateau_share": 0.1}
DECAYED = {"actor_optimiser.weight_decay": 0.01, "averaged_share": 0.5}
IMAGES = {"prefill_steps": 100, "replay.capacity": 300, "batch_size": 4, "update_ticks": 8, "network.hidden": [8]}
DISTIL = {"teacher": NETWORK_PPO, "rounds": 2, "samples": 200, "tree.max_nodes": 7}
WIDER_SEARCH = SEARCH | {"max_nodes": 7, "envs": 8, "islands": 2, "heats": 2, "hard_starts": 1}
OWN_TEACHER = TAUGHT_SEARCH | {"teacher_share": 0.1, "teacher": NETWORK_PPO}
QUANTITIES = ["effort", "position:max"]

Case = Callable[[Path], None]


def write_arrays(path: Path, *arrays: Any) -> None:
    """Writes the numbers with every digit."""
    path.write_text("".join(f"{np.asarray(array).tolist()}\n" for array in arrays))


def write_episodes(path: Path, episodes: Any) -> None:
    info = getattr(episodes, "info", {})
    write_arrays(path, episodes.returns, episodes.lengths, episodes.terminated, *(info[name] for name in sorted(info)))


def answers_of(model: bytes) -> list[np.ndarray]:
    """What an ONNX model gives for fixed inputs. If only its bytes differ, these show that it computes the same."""
    session = onnxruntime.InferenceSession(model)
    rng = np.random.default_rng(0)
    inputs = {}
    for wanted in session.get_inputs():
        shape = (16, *wanted.shape[1:])
        if wanted.type == "tensor(bool)":
            inputs[wanted.name] = np.ones(shape, bool)
        elif wanted.type == "tensor(int64)":
            inputs[wanted.name] = rng.integers(2, size=shape)
        elif len(shape) == 4:
            inputs[wanted.name] = rng.integers(256, size=shape).astype(np.float32)
        else:
            inputs[wanted.name] = rng.normal(size=shape).astype(np.float32)
    return session.run(None, inputs)


def write_exports(run: jaxdaw.Run, folder: Path) -> None:
    model = jaxdaw.export(run, out=folder / "policy.onnx")
    write_arrays(folder / "onnx-answers.txt", *answers_of(model))
    # A network refuses these formats. A tree that refused would differ by the files that it lacks.
    with contextlib.suppress(jaxdaw.InputError):
        for name in ("tree.txt", "tree.py", "tree.c"):
            jaxdaw.export(run, out=folder / name)


def fresh(preset: str, env: str | None, **changes: Any) -> Case:
    """Trains a run and exports it. It also finishes a run that the earlier checkout stopped about half way."""
    options = BUDGET | changes

    def case(folder: Path) -> None:
        half = HALVES / folder.name
        if not half.exists():
            jaxdaw.train(preset, env, out=half, callback=lambda at: at.steps > options["steps"] // 2, **options)
        write_exports(jaxdaw.train(preset, env, out=folder / "whole", **options), folder)
        jaxdaw.resume(shutil.copytree(half, folder / "resumed"))

    return case


def stored(source: Path, folder: Path) -> None:
    """Plays a stored run, exports it, and trains it on."""
    run = jaxdaw.load(store_runs.copy_of(source, folder / "run"))
    write_arrays(folder / "returns.txt", store_runs.returns_of(run))
    if not run.is_baseline:
        write_exports(run, folder)
        jaxdaw.resume(run.path, steps=2 * run.config.steps)


def write_plays(run: jaxdaw.Run, folder: Path, quantities: list[str], **where: Any) -> None:
    """Plays a run in each way that takes another path through the code."""
    for name, greedy in {"greedy": True, "stochastic": False}.items():
        how = {"seed": 3, "greedy": greedy, **where}
        write_episodes(folder / f"{name}.txt", run.evaluate(5, **how))
        traced = run.evaluate(5, env_info=quantities, trace=folder / f"{name}.csv", **how)
        write_episodes(folder / f"{name}-traced.txt", traced)
    run.watch(folder / "watch.gif", **where)


def walker(env: str, preset: str, agent: dict[str, Any]) -> Case:
    """Trains two seeds on a task with masks and `info`, and plays them."""

    def case(folder: Path) -> None:
        options = BUDGET | {"steps": 256, "seeds": 2, "agent": agent, "env_info": ["effort"]}
        write_plays(jaxdaw.train(preset, env, out=folder / "run", **options), folder, QUANTITIES)

    return case


def baseline(source: str, env: str) -> Case:
    def case(folder: Path) -> None:
        run = jaxdaw.baseline(source, env, out=folder / "run", episodes=4, env_info="effort")
        write_plays(run, folder, QUANTITIES)

    return case


def elsewhere(name: str, env: str) -> Case:
    """Plays a stored run of continuous actions in an environment that is not its own."""

    def case(folder: Path) -> None:
        run = jaxdaw.load(shutil.copytree(HOME / "format-2" / name, folder / "run"))
        write_plays(run, folder, [], env=env)

    return case


def comparison(env: str) -> Case:
    """Compares a network, its ONNX export and three rules in two scenarios."""

    def case(folder: Path) -> None:
        options = BUDGET | {"steps": 256, "seeds": 2, "agent": NETWORK_PPO, "env_info": ["effort"]}
        runs = [jaxdaw.train("ppo", env, out=folder / "ppo", **options)]
        model = folder / "policy.onnx"
        jaxdaw.export(runs[0], out=model)
        sources = {"onnx": model, "function": "walk:homeward", "class": "walk:Patient", "random": "random"}
        for name, source in sources.items():
            runs.append(jaxdaw.baseline(source, env, out=folder / name, episodes=2))
        scenarios = {"calm": {}, "rough": {"noise": 0.5}}
        found = jaxdaw.compare(*runs, scenarios=scenarios, episodes=6, env_info=QUANTITIES, trace=folder / "steps.csv")
        (folder / "rows.txt").write_text("".join(f"{row}\n" for row in found.rows()))

    return case


def estimates(folder: Path) -> None:
    """Judges networks, trees and baselines by a log, with discrete actions and with continuous ones."""
    logs = {
        "dqn": CARTPOLE_LOG,
        "tree-search": CARTPOLE_LOG,
        "baseline-function": CARTPOLE_LOG,
        "iql-log-no-env": PENDULUM_LOG,
        "baseline-onnx": PENDULUM_LOG,
    }
    for name, log in logs.items():
        write_arrays(folder / f"{name}.txt", jaxdaw.load(STORED / name).estimate(**log))


FRESH = {
    "dqn": fresh("dqn", "CartPole-v1", agent={"target_blend": 0.5, "network.fourier_features": 4}),
    "qr-dqn-no-replay": fresh("qr-dqn", "CartPole-v1", agent=EARLY, checkpoint_replay=False),
    "dqn-pong": fresh("dqn", "atari/pong", agent=IMAGES, steps=300, eval_episode_steps=5),
    "pqn": fresh("pqn", "CartPole-v1"),
    "ppo": fresh("ppo", "Pendulum-v1", agent=GROWING | DECAYED),
    "ppo-gymnasium": fresh("ppo", "gymnasium/CartPole-v1", seeds=2),
    "sac": fresh("sac", "Pendulum-v1", agent=ACTOR_CRITIC | {"n_step": 2}),
    "sympol": fresh("sympol", "Pendulum-v1", agent={"actor.depth": 3, "actor.trees": 2} | DECAYED),
    "sdt": fresh("sdt", "CartPole-v1", agent={"actor.depth": 3} | DECAYED),
    "distil": fresh("distil", "CartPole-v1", agent={"teacher.rollout_ticks": 16, "rounds": 2}),
    "recurrent-ppo": fresh("recurrent-ppo", "popgym/RepeatFirstEasy"),
    "recurrent-dqn": fresh("recurrent-dqn", "popgym/RepeatFirstEasy", agent=EARLY),
    "r2d2": fresh("r2d2", "CartPole-v1", agent=EARLY | {"exploration": "schedule"}),
    "tandem": fresh("tandem", "CartPole-v1", agent=EARLY | {"fork.kind": "groundhog_day", "fork.share": 0.5}),
    "tree-search": fresh("tree-search", "Pendulum-v1", agent=WIDER_SEARCH | {"leaves": "linear"}, steps=100_000),
    "tree-search-gymnasium": fresh("tree-search", "walk:HostWalk", agent=OWN_TEACHER, **SEARCH_BUDGET),
    "offline-bc": fresh("bc", "Pendulum-v1", agent={"actor.hidden": [8]}, **PENDULUM_LOG),
    "offline-iql-no-env": fresh("iql", None, agent=ACTOR_CRITIC, seeds=2, **PENDULUM_LOG),
    "offline-cql": fresh("cql", "gymnasium/CartPole-v1", agent=CQL, **CARTPOLE_LOG),
    "distil-log": fresh("distil", None, teacher=STORED / "sac", **PENDULUM_LOG),
    "tree-search-log": fresh("tree-search", "CartPole-v1", **CARTPOLE_LOG),
    "teacher-run": fresh("tree-search", "CartPole-v1", agent=TAUGHT_SEARCH, teacher=STORED / "dqn", **SEARCH_BUDGET),
    "teacher-run-gymnasium": fresh("distil", "gymnasium/Pendulum-v1", agent=DISTIL, teacher=STORED / "sac"),
    "teacher-run-with-memory": fresh("distil", "CartPole-v1", agent=DISTIL, teacher=STORED / "r2d2"),
    "teacher-function": fresh("distil", "CartPole-v1", agent=DISTIL, teacher=RULE),
    "teacher-function-gymnasium": fresh("distil", "walk:HostWalk", agent=DISTIL, teacher="walk:Patient"),
    "fine-tuned-ppo": fresh("ppo", "CartPole-v1", agent=NETWORK_PPO, init_from=STORED / "ppo"),
    "fine-tuned-iql": fresh("iql", "CartPole-v1", agent=ACTOR_CRITIC, init_from=STORED / "bc"),
}
PLAYED = {"estimates": estimates}
for back_end, walk in {"jax": "walk:Walk", "gymnasium": "walk:HostWalk"}.items():
    PLAYED |= {
        f"{back_end}-ppo": walker(walk, "ppo", NETWORK_PPO),
        f"{back_end}-r2d2": walker(walk, "r2d2", store_runs.R2D2),
        f"{back_end}-function": baseline("walk:homeward", walk),
        f"{back_end}-class": baseline("walk:Patient", walk),
        f"{back_end}-random": baseline("random", walk),
        f"{back_end}-comparison": comparison(walk),
    }
PLAYED["jax-continuous"] = elsewhere("iql-log-no-env", "Pendulum-v1")
PLAYED["gymnasium-continuous"] = elsewhere("sac", "gymnasium/Pendulum-v1")

CASES: dict[str, Case] = {
    **{f"played/{name}": case for name, case in PLAYED.items()},
    **{f"fresh/{name}": case for name, case in FRESH.items()},
    **{
        f"stored/{path.parent.name}-{path.name}": functools.partial(stored, path)
        for path in sorted(HOME.glob("format-*/*"))
    },
}


def run_cases(side: Path, names: list[str]) -> None:
    """A case that fails is left without its mark `DONE`, and the others go on."""
    warnings.simplefilter("ignore")
    shutil.copytree(LOGS, "logs", dirs_exist_ok=True)
    shutil.copytree(HOME / "format-2", STORED, dirs_exist_ok=True)
    for name in names:
        folder = side / name
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        started = time.monotonic()
        try:
            CASES[name](folder)
        except Exception:
            traceback.print_exc()
        else:
            (folder / DONE).touch()
        print(f"{folder} took {time.monotonic() - started:.0f} s", flush=True)
        # XLA crashes when one process holds too many compiled programs.
        if Path("/proc/self/maps").read_bytes().count(b"\n") > 30_000:
            jax.clear_caches()


if __name__ == "__main__":
    run_cases(Path(sys.argv[1]), sys.argv[2:])
