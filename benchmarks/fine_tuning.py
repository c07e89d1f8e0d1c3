"""Fine-tunes agents under changed options for a third of the steps, beside training from scratch."""

import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Discrete
from measurement import Figures, Measurement, try_out

import jaxdaw
from jaxdaw.settings.sources import build_config

CHANGES = {
    "weather": {"thrust": 0.6, "wind": 0.3},
    "pad too": {"thrust": 0.6, "wind": 0.3, "pad": 0.4},
    "reversed": {"thrust": -1.0},
}
_PUSHES = np.float32([[0, 0], [1, 0], [-1, 0], [0, 1], [0, -1]])


@dataclass(frozen=True)
class Drone:
    """Fly to the pad and hover over it, with one thruster at a time. Neither the wind nor the pad is observed."""

    thrust: float = 1.0
    wind: float = 0.0
    pad: float = 0.0
    observation_space = Box(-np.inf, np.inf, (4,))
    action_space = Discrete(5)
    max_steps = 100

    def reset(self, key: jax.Array) -> tuple:
        state = jax.random.uniform(key, (4,), minval=-1) * jnp.array([2, 2, 0.5, 0.5])
        return state, state

    def step(self, key: jax.Array, state: jax.Array, action: jax.Array) -> tuple:
        push = self.thrust * self.direction(action) + jnp.array([self.wind, 0])
        velocity = 0.98 * state[2:] + 0.2 * push
        state = jnp.concatenate([state[:2] + 0.2 * velocity, velocity])
        distance = jnp.linalg.norm(state[:2] - jnp.array([0, self.pad]))
        return state, state, jnp.exp(-2 * distance), distance > 5

    def direction(self, action: jax.Array) -> jax.Array:
        return jnp.asarray(_PUSHES)[action]


class SteeredDrone(Drone):
    """Its action is the push itself."""

    action_space = Box(-1, 1, (2,))

    def direction(self, action: jax.Array) -> jax.Array:
        return action


class Case(NamedTuple):
    agent: str
    env: str = "Drone"
    steps: int = 90_000
    seed: int = 400
    changes: tuple[str, ...] = tuple(CHANGES)
    adjusted: dict[str, Any] | None = None
    """Other settings of the agent, with which it is fine-tuned too."""


CASES = {
    "ppo": Case("ppo"),
    "continuous ppo": Case("ppo", "SteeredDrone"),
    "pqn": Case("pqn"),
    "dqn": Case("dqn", steps=30_000, changes=("weather", "pad too"), adjusted={"epsilon_start": 0.2}),
}


def comparison(name: str, case: Case) -> Measurement:
    fixed = {
        "env": f"fine_tuning:{case.env}",
        "seed": case.seed,
        "seeds": 5,
        "eval_episodes": 200,
        "eval_steps": 10**9,
        "main_policy": "last",
    }
    config = build_config(case.agent, fixed | {"steps": case.steps})
    # Whole rounds of updates must not carry a short run past its third.
    third = case.steps // 3 // 1024 * 1024

    def measure(folder: Path) -> Figures:
        def train(**options: Any) -> jaxdaw.Run:
            return jaxdaw.train(config, out=tempfile.mkdtemp(dir=folder), **options)

        source = train()
        figures = {}
        for change in case.changes:
            options = CHANGES[change]
            runs = {
                "scratch": train(env_options=options),
                "short": train(steps=third, env_options=options),
                "tuned": train(steps=third, env_options=options, init_from=source),
            }
            if case.adjusted is not None:
                runs["adjusted"] = train(steps=third, env_options=options, init_from=source, agent=case.adjusted)
            untouched = [row["return_mean"] for row in runs["tuned"].evaluations() if row["step"] == 0]
            figures[change] = {"source": untouched} | {kind: run.summary["eval_return"] for kind, run in runs.items()}
        return figures | {"steps": source.steps, "third": third}

    return Measurement(f"fine-tuning {name}", lambda: [config], measure)


MEASUREMENTS = tuple(comparison(name, case) for name, case in CASES.items())

if __name__ == "__main__":
    sys.exit(try_out(MEASUREMENTS, sys.argv[1:]))
