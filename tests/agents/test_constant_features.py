"""A feature that never varied in training has no effect on the policy."""

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from gymnasium.spaces import Box, Discrete
from helpers import SMALL_PPO, close

import jaxdaw
from jaxdaw.core import spaces as ours
from jaxdaw.core.normalisation import Normaliser


def test_a_constant_keeps_the_value_that_was_learned_from_and_the_least_variation_counts():
    box = ours.Box((4,), "float32", (-np.inf,), (np.inf,))
    normaliser = Normaliser.of(ours.Spaces((box,), ((),), box), enabled=True)
    usual = jnp.array([21.3, 123456.7, 1e7, 0])
    for last in (0, 1, 0):
        batch = jnp.tile(usual.at[3].set(last), (333, 1)).at[5, 2].add(1)
        normaliser = normaliser.including((batch,))
    (learned,) = normaliser((usual,))
    finished = normaliser.ignoring_constants()
    close(finished((usual,))[0], learned)
    (moved,) = finished((usual + 100,))
    close(moved[:2], learned[:2])
    assert (moved[2:] > learned[2:] + 1).all()


class Room:
    """It shows a temperature and a setpoint that is always 21."""

    observation_space, action_space, max_steps = Box(-99, 99, (2,)), Discrete(2), 5

    def reset(self, key):
        return 0, jnp.array([jax.random.normal(key), 21.0])

    def step(self, key, state, action):
        return *self.reset(key), 1.0 * action, False


@pytest.mark.parametrize(("name", "agent"), [("ppo", SMALL_PPO), ("pqn", {"envs": 2, "network.hidden": [8]})])
def test_an_exported_policy_ignores_a_setpoint_that_never_moved(name, agent):
    run = jaxdaw.train(name, env=Room, agent=agent, steps=64, eval_steps=64)
    session = onnxruntime.InferenceSession(jaxdaw.export(run, "onnx"))
    observations = np.float32([[0.5, 21], [0.5, 20.999], [0.5, -40], [-0.5, 21]])
    (scores,) = session.run(["scores"], {"observation": observations})
    close(scores[1:3], scores[[0, 0]], 1e-6)
    assert np.abs(scores[3] - scores[0]).max() > 1e-4
