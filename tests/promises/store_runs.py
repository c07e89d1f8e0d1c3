"""Stores a tiny run of each agent and memory model, with what its policies say, for the current format.

Run it once for a new format or agent. It leaves alone the runs that exist: they stand for those on users' disks.
"""

import json
import shutil
from pathlib import Path

import numpy as np

import jaxdaw
from jaxdaw.runs.storage.migrations import CHECKPOINT_FORMATS
from jaxdaw.settings.memory import memory_kinds

FORMAT = CHECKPOINT_FORMATS.stamp["format"]
HOME = Path(__file__).with_name("stored_runs")
# A run stores the whole path of its log, which must then tell nothing of the machine.
LOG = "/tmp/cartpole-log.csv"
OBSERVATIONS = [[0.0, 0.1, 0.02, -0.1], [0.3, -0.5, -0.1, 0.8], [-1.0, 1.2, 0.15, -0.4], [0.1, 0.0, -0.05, -0.9]]

NARROW = {"hidden": [4]}
PPO = {"envs": 2, "rollout_ticks": 8, "epochs": 1, "minibatches": 2, "critic": NARROW}
DQN = {"envs": 2, "batch_size": 4, "prefill_steps": 16}
Q = {"envs": 2, "prefill_steps": 64, "capacity": 128, "update_ticks": 4, "network.width": 4}
OFF_POLICY = {"batch_size": 4, "capacity": 32, "prefill_steps": 16}
TINY = {"size": 4, "traces": 2, "contexts": 2, "keys": 2, "values": 2, "blocks": 1, "layers": 1}
TINY |= {"heads": 1, "window_steps": 3}
RUNS = {
    "dqn": ("dqn", DQN | {"network": NARROW, "replay": {"capacity": 32, "prioritised": True}}),
    "pqn": ("pqn", {"envs": 2, "rollout_ticks": 8, "epochs": 1, "minibatches": 2, "network": NARROW}),
    "ppo": ("ppo", PPO | {"actor": NARROW}),
    "sac": ("sac", OFF_POLICY | {"actor": NARROW, "critic": NARROW}),
    "bc": ("bc", {"batch_size": 4, "actor": NARROW}),
    "iql": ("iql", OFF_POLICY | {"actor": NARROW, "critic": NARROW}),
    "cql": ("cql", OFF_POLICY | {"network": NARROW}),
    "sympol": ("sympol", PPO | {"actor.depth": 2}),
    "sdt": ("sdt", PPO | {"actor.depth": 2}),
    "recurrent-ppo": ("recurrent-ppo", PPO | {"actor": NARROW, "memory": {"kind": "gru", "size": 4}}),
    "distil": ("distil", {"teacher": PPO | {"actor": NARROW}, "rounds": 1, "samples": 32, "tree.max_nodes": 7}),
    "tree-search": (
        "tree-search",
        {"max_nodes": 3, "terms": 2, "envs": 2, "islands": 1, "population": 4, "stage_ticks": 16, "episode_steps": 30},
    ),
    "r2d2": (
        "r2d2",
        Q | {"batch_size": 2, "sequence_steps": 4, "overlap_steps": 2, "burn_in_steps": 1, "memory.size": 4},
    ),
    "tandem": (
        "tandem",
        DQN | {"capacity": 32, "episode_steps": 64, "active.network": NARROW, "passive.network": NARROW},
    ),
} | {
    f"recurrent-dqn-{kind}": (
        "recurrent-dqn",
        Q | {"batch_steps": 64, "memory": {"kind": kind} | {k: v for k, v in TINY.items() if k in vars(model())}},
    )
    for kind, model in memory_kinds().items()
}


def behaviour(run):
    """The actions are those of one episode, so that a memory's state counts."""
    policies = {name: run.policy(name=name) for name in run.policy_names}
    seen = [each[:3] for each in OBSERVATIONS] if run.config.env == "Pendulum-v1" else OBSERVATIONS
    return {
        name: {"scores": policy.scores(seen).tolist(), "actions": [np.round(policy(x, 1.0), 3).tolist() for x in seen]}
        for name, policy in policies.items()
    }


if __name__ == "__main__":
    for name, (preset, agent) in RUNS.items():
        if not (out := HOME / f"format-{FORMAT}" / name).exists():
            steps = 8192 if name == "tree-search" else 128
            budget = {"steps": steps, "log_steps": steps // 2, "eval_steps": steps, "eval_episodes": 2}
            task = {"env": "Pendulum-v1" if name == "sac" else "CartPole-v1"}
            if name == "bc":
                jaxdaw.load(out.with_name("dqn")).evaluate(5, trace=LOG)
                task |= {"data": LOG, "estimate_updates": 10}
            run = jaxdaw.train(preset, agent=agent, out=out, **budget | task)
            (out / "behaviour.json").write_text(json.dumps(behaviour(run)) + "\n")
            for spare in ("learning_curve.png", ".lock"):
                (out / spare).unlink()
            shutil.rmtree(out / "outputs", ignore_errors=True)
