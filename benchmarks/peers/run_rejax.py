"""Times Rejax on a workload. Reads jaxdaw's config as JSON, and prints steps a second after compiling."""

import json
import sys
import time

import jax
import rejax


def build(config: dict) -> rejax.Algorithm:
    agent = config["agent"]
    common = {
        "env": config["env"],
        "total_timesteps": config["steps"],
        "eval_freq": config["steps"],
        "skip_initial_evaluation": True,
        "num_envs": agent["envs"],
        "gamma": agent["gamma"],
    }
    if agent["name"] == "dqn":
        return rejax.DQN.create(
            **common,
            agent="QNetwork",
            agent_kwargs={"activation": "relu"},  # Rejax fixes the widths at 64-64.
            ddqn=agent["double"],
            num_epochs=agent["minibatches"],
            batch_size=agent["batch_size"],
            buffer_size=agent["replay"]["capacity"],
            fill_buffer=agent["prefill_steps"],
            target_update_freq=agent["target_updates"],
            polyak=0.0,
            learning_rate=agent["optimiser"]["learning_rate"],
        )
    return rejax.PPO.create(
        **common,
        agent_kwargs={"hidden_layer_sizes": agent["actor"]["hidden"], "activation": "tanh"},
        num_steps=agent["rollout_ticks"],
        num_epochs=agent["epochs"],
        num_minibatches=agent["minibatches"],
        learning_rate=agent["actor_optimiser"]["learning_rate"],
        max_grad_norm=agent["actor_optimiser"]["max_gradient_norm"],
    )


if __name__ == "__main__":
    config = json.load(sys.stdin)
    key = jax.random.PRNGKey(0)
    train = jax.jit(build(config).replace(eval_callback=lambda *_: ()).train).lower(key).compile()
    started = time.perf_counter()
    state, _ = jax.block_until_ready(train(key))
    print(int(state.global_step) / (time.perf_counter() - started))
