"""Times one turn of `interfaces.py`, and prints its seconds as JSON. It is given a run of PPO on CartPole.

An earlier release runs it too, so it uses only what the manual shows.
"""

import json
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import jaxdaw

CALLS = 5000
SEED = 400


def balance(observation: np.ndarray) -> int:
    return int(observation[2] + 0.5 * observation[3] > 0)


def timed(job: Callable[[], Any]) -> tuple[float, Any]:
    started = time.perf_counter()
    result = job()
    return time.perf_counter() - started, result


def seconds_a_step(run: Any, episodes: int) -> tuple[float, list]:
    seconds, played = timed(lambda: run.evaluate(episodes, seed=SEED))
    return seconds / int(played.lengths.sum()), played.returns.tolist()


def main(path: str) -> None:
    seconds = {}
    answers = {}
    run = jaxdaw.load(path)
    seconds["first_evaluation"], _ = seconds_a_step(run, 200)
    seconds["evaluation"], answers["evaluation"] = seconds_a_step(run, 200)

    policy = run.policy()
    observations = list(np.random.default_rng(SEED).normal(0, 0.1, (CALLS, 4)).astype(np.float32))
    policy(observations[0])
    total, answers["call"] = timed(lambda: [policy(observation) for observation in observations])
    seconds["call"] = total / CALLS

    with tempfile.TemporaryDirectory() as out:
        total, rule = timed(lambda: jaxdaw.baseline(balance, "CartPole-v1", out=out, episodes=100, seed=SEED))
        seconds["rule"], answers["rule"] = seconds_a_step(rule, 100)
    # CartPole pays 1 for each step.
    seconds["first_rule"] = total / np.sum(answers["rule"])
    print(json.dumps({"seconds": seconds, "answers": answers}))


if __name__ == "__main__":
    main(sys.argv[1])
