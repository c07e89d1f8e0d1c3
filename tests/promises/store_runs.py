"""Stores a tiny run of each agent, memory model and kind of task, with what its policies do, in the current format.

    PYTHONPATH=tests ./run python tests/promises/store_runs.py

Run it before a release that has a new format or agent. It leaves alone the runs that exist: they stand for those on
users' disks.
"""

import contextlib
import json
import shutil
from pathlib import Path

import numpy as np
import yaml

import jaxdaw
from jaxdaw.runs.storage.migrations import CHECKPOINT_FORMATS
from jaxdaw.settings.memory import memory_kinds

FORMAT = CHECKPOINT_FORMATS.stamp["format"]
HOME = Path(__file__).resolve().with_name("stored_runs")
LOGS = HOME.with_name("stored_logs")
# A run stores the whole paths of its log and of the run that it starts from. They must tell nothing of the machine.
NEUTRAL = Path("/tmp")
CARTPOLE_LOG = {"data": NEUTRAL / "cartpole-log.csv", "estimate_updates": 10}
PENDULUM_LOG = {"data": NEUTRAL / "pendulum-log.csv", "estimate_updates": 10}
SOURCE_RUN = NEUTRAL / "source-run"
RULE = "promises.rules:balance"
OBSERVATIONS = [[0.0, 0.1, 0.02, -0.1], [0.3, -0.5, -0.1, 0.8], [-1.0, 1.2, 0.15, -0.4], [0.1, 0.0, -0.05, -0.9]]

NARROW = {"hidden": [4]}
PPO = {"envs": 2, "rollout_ticks": 8, "epochs": 1, "minibatches": 2, "critic": NARROW}
NETWORK_PPO = PPO | {"actor": NARROW}
DQN = {"envs": 2, "batch_size": 4, "prefill_steps": 16}
Q = {"envs": 2, "prefill_steps": 64, "capacity": 128, "update_ticks": 4, "network.width": 4}
R2D2 = Q | {"batch_size": 2, "sequence_steps": 4, "overlap_steps": 2, "burn_in_steps": 1, "memory.size": 4}
TANDEM = DQN | {"capacity": 32, "episode_steps": 64, "active.network": NARROW, "passive.network": NARROW}
OFF_POLICY = {"batch_size": 4, "capacity": 32, "prefill_steps": 16}
ACTOR_CRITIC = OFF_POLICY | {"actor": NARROW, "critic": NARROW}
CQL = OFF_POLICY | {"network": NARROW}
SEARCH = {"max_nodes": 3, "terms": 2, "envs": 2, "islands": 1, "population": 4, "stage_ticks": 16, "episode_steps": 30}
TAUGHT_SEARCH = SEARCH | {"rounds": 2, "samples": 32}
LAW_SEARCH = {"envs": 4, "population": 4, "episodes": 1, "stage_ticks": 16, "episode_steps": 15}
MEMORY_SIZES = {"size": 4, "traces": 2, "contexts": 2, "keys": 2, "values": 2, "blocks": 1, "layers": 1}
MEMORY_SIZES |= {"heads": 1, "window_steps": 3, "gru_size": 2}


def recipe(preset, agent, env="CartPole-v1", steps=128, **options):
    """The preset and the options of `jaxdaw.train` that make one run."""
    budget = {"steps": steps, "log_steps": steps // 2, "eval_steps": steps, "eval_episodes": 2}
    return preset, {"agent": agent, "env": env, **budget, **options}


def recurrent_dqn(kind, model):
    sizes = {name: size for name, size in MEMORY_SIZES.items() if name in vars(model())}
    return recipe("recurrent-dqn", Q | {"batch_steps": 64, "memory": {"kind": kind} | sizes})


RUNS = {
    "dqn": recipe("dqn", DQN | {"network": NARROW, "replay": {"capacity": 32, "prioritised": True}}),
    "pqn": recipe("pqn", {"envs": 2, "rollout_ticks": 8, "epochs": 1, "minibatches": 2, "network": NARROW}),
    "ppo": recipe("ppo", NETWORK_PPO),
    "ppo-gymnasium": recipe("ppo", NETWORK_PPO, "gymnasium/CartPole-v1"),
    "ppo-fine-tuned": recipe("ppo", NETWORK_PPO, init_from=SOURCE_RUN),
    "sac": recipe("sac", ACTOR_CRITIC, "Pendulum-v1"),
    "bc": recipe("bc", {"batch_size": 4, "actor": NARROW}, **CARTPOLE_LOG),
    "iql": recipe("iql", ACTOR_CRITIC),
    "iql-log": recipe("iql", ACTOR_CRITIC, **CARTPOLE_LOG),
    "iql-log-no-env": recipe("iql", ACTOR_CRITIC, None, **PENDULUM_LOG),
    "cql": recipe("cql", CQL),
    "cql-log": recipe("cql", CQL, **CARTPOLE_LOG),
    "cql-log-no-env": recipe("cql", CQL, None, **CARTPOLE_LOG),
    "sympol": recipe("sympol", PPO | {"actor.depth": 2}),
    "sdt": recipe("sdt", PPO | {"actor.depth": 2}),
    "recurrent-ppo": recipe("recurrent-ppo", NETWORK_PPO | {"memory": {"kind": "gru", "size": 4}}),
    "distil": recipe("distil", {"teacher": NETWORK_PPO, "rounds": 1, "samples": 32, "tree.max_nodes": 7}),
    "distil-log": recipe("distil", {"samples": 32, "tree.max_nodes": 7}, teacher=RULE, **CARTPOLE_LOG),
    "tree-search": recipe("tree-search", SEARCH, steps=8192),
    "tree-search-ppo-teacher": recipe(
        "tree-search", TAUGHT_SEARCH | {"teacher_share": 0.1, "teacher": NETWORK_PPO}, steps=8192
    ),
    "tree-search-given-teacher": recipe("tree-search", TAUGHT_SEARCH, steps=8192, teacher=RULE),
    "tree-search-linear": recipe("tree-search", SEARCH | {"leaves": "linear"}, "Pendulum-v1", steps=8192),
    "tree-search-log-no-env": recipe("tree-search", {"max_nodes": 7, "samples": 32}, None, **PENDULUM_LOG),
    "pid": recipe("pid", LAW_SEARCH, "Pendulum-v1", steps=16384, track=["1=0.0"]),
    "r2d2": recipe("r2d2", R2D2),
    "tandem": recipe("tandem", TANDEM),
    **{f"recurrent-dqn-{kind}": recurrent_dqn(kind, model) for kind, model in memory_kinds().items()},
}
BASELINES = {
    "baseline-function": (RULE, "CartPole-v1"),
    "baseline-random": ("random", "gymnasium/CartPole-v1"),
    "baseline-onnx": ("policy.onnx", "Pendulum-v1"),
}


def env_of(run):
    """The run's environment, or else the one in which its log was made."""
    if run.config.env is not None:
        return run.config.env
    return "Pendulum-v1" if "pendulum" in run.config.data else "CartPole-v1"


def observations_of(run):
    size = 3 if env_of(run) == "Pendulum-v1" else 4
    return [observation[:size] for observation in OBSERVATIONS]


def behaviour(run):
    """What each policy answers. The actions are those of one episode, so that a memory's state counts."""
    observations = observations_of(run)
    found = {}
    for name in run.policy_names:
        policy = run.policy(name=name)
        found[name] = {}
        if not run.is_baseline:
            found[name]["scores"] = policy.scores(observations).tolist()
        found[name]["actions"] = [np.round(policy(observation, 1.0), 3).tolist() for observation in observations]
    return found


def returns_of(run):
    """The main policy's returns. The episodes are short, so that another CPU's rounding has no time to grow."""
    env = None if run.config.env else env_of(run)
    return run.evaluate(3, env=env, episode_steps=60).returns.tolist()


def copy_of(stored, folder):
    """Copies a stored run to `folder`. If it learns from a log, its config then names the one that is stored here."""
    shutil.copytree(stored, folder)
    path = Path(folder, "config.yaml")
    text = path.read_text()
    if log := yaml.safe_load(text).get("data"):
        path.write_text(text.replace(log, str(LOGS / Path(log).name)))
    return Path(folder)


def finish(run):
    """Writes what the run does, and deletes the files that no later release reads."""
    found = behaviour(run)
    found["main"]["returns"] = returns_of(run)
    (run.path / "behaviour.json").write_text(json.dumps(found) + "\n")
    for spare in ("learning_curve.png", ".lock"):
        (run.path / spare).unlink(missing_ok=True)
    shutil.rmtree(run.path / "outputs", ignore_errors=True)


def main():
    home = HOME / f"format-{FORMAT}"
    for log in LOGS.iterdir():
        shutil.copy(log, NEUTRAL)
    shutil.copytree(HOME / "format-2/ppo", SOURCE_RUN, dirs_exist_ok=True)
    for name, (preset, options) in RUNS.items():
        if not (home / name).exists():
            finish(jaxdaw.train(preset, out=home / name, **options))
    with contextlib.chdir(NEUTRAL):
        jaxdaw.export(HOME / "format-2/sac", out="policy.onnx")
        for name, (source, env) in BASELINES.items():
            if not (home / name).exists():
                finish(jaxdaw.baseline(source, env, out=home / name, episodes=2, episode_steps=60))


if __name__ == "__main__":
    main()
