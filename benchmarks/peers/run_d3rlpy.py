"""Runs d3rlpy's IQL on a workload, given as jaxdaw's config in JSON, and prints updates a second."""

import contextlib
import json
import sys
import time

import d3rlpy
import numpy as np
import torch


def rate(config: dict) -> float:
    agent = config["agent"]
    rows = np.loadtxt(config["data"], np.float32, delimiter=",", skiprows=1)
    episode = rows[:, 0]
    observations = rows[:, 1:-3]
    action, reward, terminated = rows[:, -3:].T
    timeouts = (np.diff(episode, append=-1) != 0) & (terminated == 0)
    dataset = d3rlpy.dataset.MDPDataset(observations, action[:, None], reward, terminated, timeouts)
    actor = d3rlpy.models.VectorEncoderFactory(agent["actor"]["hidden"])
    critic = d3rlpy.models.VectorEncoderFactory(agent["critic"]["hidden"])
    learner = d3rlpy.algos.IQLConfig(
        actor_encoder_factory=actor,
        critic_encoder_factory=critic,
        value_encoder_factory=critic,
        batch_size=agent["batch_size"],
        tau=agent["target_blend"],
    ).create(device="cpu:0")
    quietly = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}
    learner.fit(dataset, 10, 10, **quietly)
    started = time.perf_counter()
    learner.fit(dataset, config["steps"], config["steps"], **quietly)
    return config["steps"] / (time.perf_counter() - started)


if __name__ == "__main__":
    torch.set_num_threads(1)
    with contextlib.redirect_stdout(sys.stderr):
        found = rate(json.load(sys.stdin))
    print(found)
