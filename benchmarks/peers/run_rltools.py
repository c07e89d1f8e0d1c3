"""Runs RLtools on a workload, given as jaxdaw's config in JSON, and prints steps a second on its last line."""

import json
import sys
import time
from typing import Any

import gymnasium
import numpy as np
import rltools


class UnitActions(gymnasium.Wrapper):
    """RLtools needs actions between -1 and 1. This is much quicker than Gymnasium's own `RescaleAction`."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self.high = env.action_space.high
        self.action_space = gymnasium.spaces.Box(-1, 1, self.high.shape)

    def step(self, action: np.ndarray) -> tuple:
        return self.env.step(action * self.high)


def build(config: dict) -> Any:
    def make_env() -> gymnasium.Env:
        env = UnitActions(gymnasium.make(config["env"].removeprefix("gymnasium/"), disable_env_checker=True))
        env.reset(seed=config["seed"])
        return env

    agent = config["agent"]
    shared: dict[str, Any] = {"enable_evaluation": False, "GAMMA": agent["gamma"], "N_ENVIRONMENTS": agent["envs"]}
    for name in ("actor", "critic"):
        hidden = agent[name]["hidden"]
        shared[f"{name.upper()}_HIDDEN_DIM"] = hidden[0]
        shared[f"{name.upper()}_NUM_LAYERS"] = len(hidden) + 1
        shared[f"{name.upper()}_ACTIVATION_FUNCTION"] = agent[name]["activation"].upper()
    if agent["name"] == "sac":
        return rltools.SAC(
            make_env,
            STEP_LIMIT=config["steps"],
            ACTOR_BATCH_SIZE=agent["batch_size"],
            CRITIC_BATCH_SIZE=agent["batch_size"],
            N_WARMUP_STEPS=agent["prefill_steps"],
            **shared,
        )
    return rltools.PPO(
        make_env,
        TOTAL_STEP_LIMIT=config["steps"],
        ON_POLICY_RUNNER_STEPS_PER_ENV=agent["rollout_ticks"],
        N_EPOCHS=agent["epochs"],
        BATCH_SIZE=agent["envs"] * agent["rollout_ticks"] // agent["minibatches"],
        ACTION_ENTROPY_COEFFICIENT=agent["entropy_bonus"],
        EPISODE_STEP_LIMIT=make_env().spec.max_episode_steps,
        **shared,
    )


if __name__ == "__main__":
    config = json.load(sys.stdin)
    state = build(config).State(config["seed"])
    started = time.perf_counter()
    while not state.step():
        pass
    print(config["steps"] / (time.perf_counter() - started))
