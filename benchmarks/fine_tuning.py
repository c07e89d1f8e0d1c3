"""Fine-tunes PPO and DQN under changed options for a third of the steps, beside training from scratch."""

import argparse
import tempfile
from dataclasses import dataclass
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Discrete

import jaxdaw
from jaxdaw.runs.execution.plan import reusing_envs

STEPS = {"ppo": 90_000, "dqn": 30_000}
CHANGED = {"thrust": 0.6, "wind": 0.3, "pad": 0.4}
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("agents", nargs="*", default=list(STEPS))
    parser.add_argument("--seed", type=int, default=100)
    parser.add_argument("--seeds", type=int, default=5)
    parsed = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, reusing_envs():
        for agent in parsed.agents:
            common = {"env": "fine_tuning:Drone", "seed": parsed.seed, "seeds": parsed.seeds, "eval_episodes": 200}
            steps, out = STEPS[agent], Path(folder, agent)
            source = jaxdaw.train(agent, steps=steps, eval_steps=10**9, out=out / "source", **common)
            common |= {"env_options": CHANGED, "eval_steps": 10**9}
            # Whole rounds of updates must not carry a short run past its third.
            third = steps // 3 // 1024 * 1024
            runs = {
                "scratch": jaxdaw.train(agent, steps=steps, out=out / "scratch", **common),
                "scratch, short": jaxdaw.train(agent, steps=third, out=out / "short", **common),
                "fine-tuned": jaxdaw.train(agent, steps=third, init_from=source, out=out / "tuned", **common),
            }
            if agent == "dqn":
                calm = {"agent": {"epsilon_start": 0.2}, "init_from": source, "out": out / "calm"}
                runs["from epsilon 0.2"] = jaxdaw.train(agent, steps=third, **calm, **common)
            untouched = [row["return_mean"] for row in runs["fine-tuned"].evaluations() if row["step"] == 0]
            rows = [("source, untouched", 0, untouched)]
            rows += [(name, run.steps, run.summary["eval_return"]) for name, run in runs.items()]
            for name, made, scores in rows:
                print(f"{agent} {name:18} {made:7,} steps: {np.mean(scores):5.1f} {np.round(scores, 1)}", flush=True)


if __name__ == "__main__":
    main()
