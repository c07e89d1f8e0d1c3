"""Runs Stable-Baselines3 on a workload, given as jaxdaw's config in JSON.

It prints steps a second. Given a score, it instead trains until a greedy evaluation reaches that.
"""

import json
import sys
import time

import ale_py
import gymnasium
import torch
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecFrameStack


def build(config: dict) -> DQN | PPO:
    agent = config["agent"]
    back_end, _, name = config["env"].rpartition("/")
    if back_end == "atari":
        gymnasium.register_envs(ale_py)
        env = VecFrameStack(make_atari_env(f"{name}NoFrameskip-v4", agent["envs"], seed=0), 4)
    else:
        env = make_vec_env(name, agent["envs"], seed=0)
    if agent["name"] == "dqn":
        # SB3 has no double DQN, so it does one forward pass fewer than jaxdaw.
        return DQN(
            "CnnPolicy" if back_end == "atari" else "MlpPolicy",
            env,
            # Its image network already ends in the dense layer of 512.
            policy_kwargs={"net_arch": [] if back_end == "atari" else agent["network"]["hidden"]},
            train_freq=agent["update_ticks"],
            gradient_steps=agent["minibatches"],
            batch_size=agent["batch_size"],
            buffer_size=agent["replay"]["capacity"],
            learning_starts=agent["prefill_steps"],
            target_update_interval=agent["target_updates"],
            learning_rate=agent["optimiser"]["learning_rate"],
            device="cpu",
        )
    return PPO(
        "MlpPolicy",
        env,
        policy_kwargs={"net_arch": {"pi": agent["actor"]["hidden"], "vf": agent["critic"]["hidden"]}},
        n_steps=agent["rollout_ticks"],
        n_epochs=agent["epochs"],
        batch_size=agent["envs"] * agent["rollout_ticks"] // agent["minibatches"],
        ent_coef=agent["entropy_bonus"],
        learning_rate=agent["actor_optimiser"]["learning_rate"],
        seed=config["seed"],
        device="cpu",
    )


def solve(config: dict, score: float) -> None:
    model = build(config)
    episodes = config["eval_episodes"]
    copies = make_vec_env(config["env"], episodes, seed=config["seed"] + 1)
    while model.num_timesteps < config["steps"]:
        model.learn(config["eval_steps"], reset_num_timesteps=False)
        if evaluate_policy(model, copies, episodes)[0] >= score:
            return
    sys.exit("It never reached the score.")


def print_rate(config: dict) -> None:
    model = build(config)
    started = time.perf_counter()
    model.learn(config["steps"])
    print(model.num_timesteps / (time.perf_counter() - started))


if __name__ == "__main__":
    config = json.load(sys.stdin)
    torch.set_num_threads(1)
    if sys.argv[1:]:
        solve(config, float(sys.argv[1]))
    else:
        print_rate(config)
