"""Fine-tunes PPO and DQN under changed options for a third of the steps, beside training from scratch."""

import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Discrete
from measurement import Figures, Measurement, try_out

import jaxdaw
from jaxdaw.settings.sources import build_config

STEPS = {"ppo": 90_000, "dqn": 30_000}
CHANGES = {"weather": {"thrust": 0.6, "wind": 0.3}, "pad too": {"thrust": 0.6, "wind": 0.3, "pad": 0.4}}
ADJUSTED = {
    "ppo": {"actor_optimiser.learning_rate": 3e-3, "critic_optimiser.learning_rate": 3e-3},
    "dqn": {"epsilon_start": 0.2},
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
        push = self.thrust * jnp.asarray(_PUSHES)[action] + jnp.array([self.wind, 0])
        velocity = 0.98 * state[2:] + 0.2 * push
        state = jnp.concatenate([state[:2] + 0.2 * velocity, velocity])
        distance = jnp.linalg.norm(state[:2] - jnp.array([0, self.pad]))
        return state, state, jnp.exp(-2 * distance), distance > 5


def comparison(agent: str) -> Measurement:
    fixed = {
        "env": "fine_tuning:Drone",
        "seed": 100,
        "seeds": 5,
        "eval_episodes": 200,
        "eval_steps": 10**9,
        "main_policy": "last",
    }
    config = build_config(agent, fixed | {"steps": STEPS[agent]})
    # Whole rounds of updates must not carry a short run past its third.
    third = STEPS[agent] // 3 // 1024 * 1024

    def measure(folder: Path) -> Figures:
        def train(**options: Any) -> jaxdaw.Run:
            return jaxdaw.train(config, out=tempfile.mkdtemp(dir=folder), **options)

        source = train()
        figures = {}
        for change, options in CHANGES.items():
            runs = {
                "scratch": train(env_options=options),
                "short": train(steps=third, env_options=options),
                "tuned": train(steps=third, env_options=options, init_from=source),
                "adjusted": train(steps=third, env_options=options, init_from=source, agent=ADJUSTED[agent]),
            }
            untouched = [row["return_mean"] for row in runs["tuned"].evaluations() if row["step"] == 0]
            figures[change] = {"source": untouched} | {name: run.summary["eval_return"] for name, run in runs.items()}
        return figures | {"steps": source.steps, "third": third}

    return Measurement(f"fine-tuning {agent}", lambda: [config], measure)


MEASUREMENTS = tuple(map(comparison, STEPS))

if __name__ == "__main__":
    sys.exit(try_out(MEASUREMENTS, sys.argv[1:]))
