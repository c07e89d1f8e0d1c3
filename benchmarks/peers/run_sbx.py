"""Runs SBX's SAC on a workload, given as jaxdaw's config in JSON, and prints steps a second."""

import json
import sys
import time

import jax
from sbx import SAC

if __name__ == "__main__":
    config = json.load(sys.stdin)
    agent = config["agent"]
    model = SAC(
        "MlpPolicy",
        config["env"].rpartition("/")[2],
        policy_kwargs={"net_arch": {"pi": agent["actor"]["hidden"], "qf": agent["critic"]["hidden"]}},
        batch_size=agent["batch_size"],
        buffer_size=agent["capacity"],
        learning_starts=agent["prefill_steps"],
        tau=agent["target_blend"],
        learning_rate=agent["optimiser"]["learning_rate"],
    )
    # The clock starts once everything is compiled.
    model.learn(agent["prefill_steps"] + 10)
    model.learning_starts = model.num_timesteps + agent["prefill_steps"]
    started = time.perf_counter()
    model.learn(config["steps"], reset_num_timesteps=False)
    jax.block_until_ready(model.policy.actor_state)
    print(config["steps"] / (time.perf_counter() - started))
