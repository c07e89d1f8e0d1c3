"""Fine-tunes PPO and DQN under changed options for a third of the steps, beside training from scratch."""

import argparse
import tempfile
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Discrete

import jaxdaw
from jaxdaw.runs.execution.plan import reusing_envs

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
    observation_space, action_space, max_steps = Box(-np.inf, np.inf, (4,)), Discrete(5), 100

    def reset(self, key: jax.Array) -> tuple:
        state = jax.random.uniform(key, (4,), minval=-1) * jnp.array([2, 2, 0.5, 0.5])
        return state, state

    def step(self, key: jax.Array, state: jax.Array, action: jax.Array) -> tuple:
        push = self.thrust * jnp.asarray(_PUSHES)[action] + jnp.array([self.wind, 0])
        velocity = 0.98 * state[2:] + 0.2 * push
        state = jnp.concatenate([state[:2] + 0.2 * velocity, velocity])
        distance = jnp.linalg.norm(state[:2] - jnp.array([0, self.pad]))
        return state, state, jnp.exp(-2 * distance), distance > 5


def compare(agent: str, folder: str, seed: int, seeds: int) -> None:
    def train(steps: int, **options: Any) -> jaxdaw.Run:
        fixed = {"seed": seed, "seeds": seeds, "eval_episodes": 200, "eval_steps": 10**9}
        out = tempfile.mkdtemp(dir=folder)
        return jaxdaw.train(agent, "fine_tuning:Drone", steps=steps, out=out, **fixed, **options)

    # Whole rounds of updates must not carry a short run past its third.
    source, third = train(STEPS[agent]), STEPS[agent] // 3 // 1024 * 1024
    for change, options in CHANGES.items():
        runs = {
            "scratch": train(STEPS[agent], env_options=options),
            "scratch, short": train(third, env_options=options),
            "fine-tuned": train(third, env_options=options, init_from=source),
            "and adjusted": train(third, env_options=options, init_from=source, agent=ADJUSTED[agent]),
        }
        rows = [("source", 0, [row["return_mean"] for row in runs["fine-tuned"].evaluations() if row["step"] == 0])]
        rows += [(name, run.steps, run.summary["eval_return"]) for name, run in runs.items()]
        for name, steps, scores in rows:
            print(f"{agent} {change:8} {name:15} {steps:7,} steps: {np.mean(scores):5.1f} {np.round(scores, 1)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("agents", nargs="*", default=list(STEPS))
    parser.add_argument("--seed", type=int, default=100)
    parser.add_argument("--seeds", type=int, default=5)
    parsed = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, reusing_envs():
        for agent in parsed.agents:
            compare(agent, folder, parsed.seed, parsed.seeds)


if __name__ == "__main__":
    main()
