"""Crosses every agent with every back end, kind of space and command, and prints what is refused.

    ./run python benchmarks/crossing.py [AGENT ...]

Each cell is a tiny run through the command. It exits with 1 if any ends in neither success nor a refusal.
"""

import contextlib
import io
import os
import sys
import tempfile
from pathlib import Path

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import yaml
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple

from jaxdaw.cli.main import main as command

SPACES = {
    "discrete": Discrete(3, start=-1),
    "multi": MultiDiscrete([2, 3]),
    "binary": MultiBinary(2),
    "box": Box(-1, 1, (2,)),
    "image": Box(0, 255, (8, 8, 3), np.uint8),
    "nested": Dict({"a": Tuple([Discrete(2), Box(-1, 1, (2, 2))]), "b": MultiDiscrete([2, 2]), "c": MultiBinary(2)}),
    "masked": Dict({"x": Box(-1, 1, (2,)), "action_mask": MultiBinary(3)}),
    "text": Text(4),
}
# Observations and actions are handled apart, so each kind need only appear once on each side.
PAIRS = (
    ("discrete", "multi"),
    ("image", "binary"),
    ("nested", "box"),
    ("nested", "discrete"),
    ("masked", "discrete"),
    ("text", "discrete"),
    ("box", "nested"),
)
ENVS = [(name, {}) for name in ("CartPole-v1", "gymnax/Breakout-MinAtar", "atari/Pong", "MiniGrid-Empty-5x5-v0")]
ENVS += [("popgym-RepeatFirstEasy-v0", {})]
ENVS += [("crossing:OnHost", {"shown": shown, "taken": taken}) for shown, taken in PAIRS]
ENVS += [("crossing:Compiled", {"shown": shown, "taken": taken}) for shown, taken in PAIRS]
REFUSED = 2

SMALL = {"hidden": [8]}
PPO = {"envs": 2, "rollout_ticks": 8, "epochs": 1, "minibatches": 2, "critic": SMALL}
Q = {"envs": 2, "prefill_steps": 16, "update_ticks": 4, "capacity": 256}
MEMORY = {"network.width": 8, "memory": {"kind": "mingru", "size": 4}}
SEARCH = {"max_nodes": 3, "envs": 2, "islands": 1, "population": 4, "stage_ticks": 2, "episode_steps": 2}
AGENTS = {
    "dqn": {"envs": 2, "prefill_steps": 16, "batch_size": 4, "network": SMALL, "replay.capacity": 256},
    "pqn": {"envs": 2, "rollout_ticks": 8, "epochs": 1, "minibatches": 2, "network": SMALL},
    "sac": Q | {"batch_size": 4, "actor": SMALL, "critic": SMALL},
    "iql": Q | {"batch_size": 4, "actor": SMALL, "critic": SMALL},
    "cql": Q | {"batch_size": 4, "network": SMALL},
    "tandem": Q | {"batch_size": 4, "episode_steps": 16, "active.network": SMALL, "passive.network": SMALL},
    "recurrent-dqn": Q | MEMORY | {"batch_steps": 16},
    "r2d2": Q | MEMORY | {"batch_size": 2, "sequence_steps": 4, "overlap_steps": 2, "burn_in_steps": 1},
    "ppo": PPO | {"actor": SMALL},
    "recurrent-ppo": PPO | {"actor": SMALL, "memory": MEMORY["memory"]},
    "sympol": PPO | {"actor.depth": 2},
    "d-sdt": PPO | {"actor.depth": 2},
    "distil": {"teacher": PPO | {"actor": SMALL}, "rounds": 1, "samples": 32, "tree.max_nodes": 7},
    "pid": {"envs": 2, "population": 4, "episodes": 1, "stage_ticks": 2, "episode_steps": 2},
    "tree-search": SEARCH | {"teacher_share": None},
}
AFTER_TRAINING = (
    "resume run --steps 128",
    "eval run",
    "watch run",
    "export run --format onnx",
    "export run --format c",
    "report run",
)


class OnHost(gymnasium.Env):
    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(self, shown: str, taken: str, render_mode: str | None = None) -> None:
        self.observation_space = SPACES[shown]
        self.action_space = SPACES[taken]
        self.render_mode = render_mode

    def reset(self, *, seed: int | None = None, options: object = None) -> tuple:
        self.steps = 0
        return self.observation_space.sample(), {}

    def step(self, action: object) -> tuple:
        assert self.action_space.contains(action)
        self.steps += 1
        return self.observation_space.sample(), 1.0, self.steps == 5, False, {}

    def render(self) -> np.ndarray:
        return np.zeros((32, 32, 3), np.uint8)


class Compiled:
    max_steps = 5

    def __init__(self, shown: str, taken: str) -> None:
        self.observation_space = SPACES[shown]
        self.action_space = SPACES[taken]

    def reset(self, key: jax.Array) -> tuple:
        return (), jax.tree.map(jnp.asarray, self.observation_space.sample())

    def step(self, key: jax.Array, state: tuple, action: jax.Array) -> tuple:
        state, observation = self.reset(key)
        return state, observation, 1.0, False

    def draw(self, state: tuple) -> np.ndarray:
        return np.zeros((32, 32, 3), np.uint8)


def outcome(line: str) -> tuple[int, str]:
    """The exit status of a command, and its error message."""
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()) as said:
        try:
            status = command(line.split())
        except Exception as error:
            return 1, f"{type(error).__name__}: {error}"
    return status, said.getvalue().rpartition("error: ")[2].strip()


def cross(agent: str, env: str, options: dict) -> bool:
    """Prints a line for one agent and environment, and returns whether each command worked or was refused."""
    budget = {"steps": 64, "log_steps": 32, "eval_steps": 64, "eval_episodes": 1, "eval_episode_steps": 6}
    config = budget | {"base": agent, "agent": AGENTS[agent], "env": env, "env_options": options}
    Path("config.yaml").write_text(yaml.dump(config))
    Path("sweep.yaml").write_text(yaml.dump({"base": "config.yaml", "grid": {"seed": [1]}}))
    status, message = outcome("train config.yaml --out run")
    results = {"train": (status, message)}
    if status == 0:
        results |= {line: outcome(line) for line in AFTER_TRAINING}
        # A sweep does not depend on the environment, so one is enough.
        if env == "CartPole-v1":
            results["sweep sweep.yaml"] = outcome("sweep sweep.yaml")

    notes = []
    for line, (status, message) in results.items():
        if status == REFUSED:
            notes.append(f"{line} refused: {message}")
        elif status != 0:
            notes.append(f"{line} FAILED: {message}")
    verdict = " | ".join(notes) if notes else "all work"
    print(f"{agent} on {env} {' to '.join(options.values())}: {verdict}", flush=True)
    return all(status in (0, REFUSED) for status, _ in results.values())


def main() -> int:
    jax.config.update("jax_disable_most_optimizations", True)
    os.environ["SDL_VIDEODRIVER"] = "dummy"
    results = []
    for agent in sys.argv[1:] or AGENTS:
        for env, options in ENVS:
            with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
                results.append(cross(agent, env, options))
            jax.clear_caches()
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
