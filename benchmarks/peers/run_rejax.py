"""Runs Rejax on a workload, given as jaxdaw's config in JSON.

It prints steps a second after compiling. Given a score, it instead trains until a greedy evaluation reaches that.
"""

import json
import sys
import time

import jax
import rejax
from rejax.evaluate import evaluate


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


def solve(config: dict, key: jax.Array, score: float) -> None:
    algorithm = build(config | {"steps": config["eval_steps"]}).replace(eval_callback=lambda *_: ())

    @jax.jit
    def advance(state: object) -> tuple:
        state, _ = algorithm.train(train_state=state)

        def act(observation: jax.Array, _: jax.Array) -> jax.Array:
            return algorithm.actor.apply(state.actor_ts.params, observation[None], method="_action_dist").mode()[0]

        _, returns = evaluate(act, state.rng, algorithm.env, algorithm.env_params, config["eval_episodes"])
        return state, returns.mean()

    # Weak types would make the second call compile again.
    state = jax.tree.map(lambda leaf: jax.numpy.asarray(leaf, leaf.dtype), jax.jit(algorithm.init_state)(key))
    for _ in range(config["steps"] // config["eval_steps"]):
        state, mean = advance(state)
        if mean >= score:
            return
    sys.exit("It never reached the score.")


def print_rate(config: dict, key: jax.Array) -> None:
    train = jax.jit(build(config).replace(eval_callback=lambda *_: ()).train).lower(key).compile()
    started = time.perf_counter()
    state, _ = jax.block_until_ready(train(key))
    print(int(state.global_step) / (time.perf_counter() - started))


if __name__ == "__main__":
    config = json.load(sys.stdin)
    key = jax.random.PRNGKey(config["seed"])
    if sys.argv[1:]:
        solve(config, key, float(sys.argv[1]))
    else:
        print_rate(config, key)
