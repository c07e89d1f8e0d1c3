"""A task whose values can be worked out exactly, and logs of it."""

import csv

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Discrete

TOP, SLIP, LIMIT = 4, 0.1, 60


class Slope:
    """Action 1 climbs and 0 descends, unless it slips. Each step costs 0.1, and the top pays 1 more and ends it."""

    observation_space, action_space, max_steps = Box(-10, 10, (2,)), Discrete(2), LIMIT
    feature_names = ("height", "depth")

    def reset(self, key):
        return jnp.int32(0), jnp.array([0.0, TOP**2])

    def step(self, key, height, action):
        height = jnp.maximum(height + jnp.where(jax.random.bernoulli(key, SLIP), 1 - 2 * action, 2 * action - 1), 0)
        return height, jnp.float32([height, (TOP - height) ** 2]), (height == TOP) - 0.1, height == TOP


def exact_value(climbs, gamma):
    """From the bottom, of the policy that takes `climbs[height]`."""
    moves, rewards = np.zeros((TOP, TOP + 1)), np.full(TOP, -0.1)
    for height, action in enumerate(climbs):
        up = 1 - SLIP if action else SLIP
        moves[height, [height + 1, max(height - 1, 0)]] = up, 1 - up
    return np.linalg.solve(np.eye(TOP) - gamma * moves[:, :TOP], rewards + moves[:, TOP])[0]


def logged_rows(episodes, climbing):
    """Of a policy that climbs with that chance, wherever it is."""
    rng, rows = np.random.default_rng(0), []
    for episode in range(episodes):
        height = 0
        for step in range(LIMIT):
            action = int(rng.random() < climbing)
            reached = max(height + (2 * action - 1) * (-1 if rng.random() < SLIP else 1), 0)
            ends = {"terminated": int(reached == TOP), "truncated": int(step == LIMIT - 1)}
            seen = {"episode": episode, "step": step, "height": height, "depth": (TOP - height) ** 2}
            rows.append(seen | {"action": action, "reward": round((reached == TOP) - 0.1, 1)} | ends)
            if (height := reached) == TOP:
                break
    return rows


def write_log(path, rows, columns=None):
    with open(path, "w", newline="") as file:  # noqa: PTH123
        writer = csv.DictWriter(file, columns or rows[0], extrasaction="ignore")
        writer.writeheader()
        writer.writerows(rows)
    return path
