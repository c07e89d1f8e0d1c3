"""A feature that never varied in training has no effect on the policy."""

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from helpers import SMALL_PPO, close

import jaxdaw
from jaxdaw.core import spaces as ours
from jaxdaw.core.normalisation import Normaliser
from jaxdaw.networks.trees.features import raw_thresholds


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


def test_an_image_loses_only_a_channel_that_never_varied():
    box = ours.Box((8, 8, 3), "uint8", (0,), (255,))
    seen = np.zeros((2, 8, 8, 3), np.uint8)
    seen[..., 0] = 21
    seen[:, 3, 3, 1] = 9
    seen[1, ..., 2] = 5
    finished = Normaliser.of(ours.Spaces((box,), ((),), box), enabled=True).including((seen,)).ignoring_constants()
    (shown,) = finished((jnp.full((1, 8, 8, 3), 100, jnp.uint8),))
    assert (shown == np.array([[[[21, 100, 100]]]])).all()


def test_a_tree_goes_the_way_that_it_learned_at_a_choice_that_never_varied():
    choices = ours.Choices((2,), "int64", (2, 2), (0, 0))
    spaces = ours.Spaces((choices,), ((),), choices)
    finished = Normaliser.of(spaces, enabled=True).including((jnp.array([[1, 0], [1, 1]]),)).ignoring_constants()
    never_on, always_on, *varied = raw_thresholds((choices,), finished, jnp.arange(4), jnp.full(4, 0.2))
    assert never_on > 1 and always_on < 0
    close(varied, [0.6, 0.6])


class Room:
    """It shows a temperature, a setpoint that is always 21, a mode that is always 1, and a blank picture."""

    observation_space = Dict(heat=Box(-99, 99, (2,)), mode=Discrete(3), picture=Box(0, 255, (5, 5, 1), np.uint8))
    action_space, max_steps = Discrete(2), 5

    def reset(self, key):
        heat = jnp.array([jax.random.normal(key), 21.0])
        return 0, {"heat": heat, "mode": 1, "picture": jnp.zeros((5, 5, 1), jnp.uint8)}

    def step(self, key, state, action):
        return *self.reset(key), 1.0 * action, False


@pytest.mark.parametrize(("name", "agent"), [("ppo", SMALL_PPO), ("pqn", {"envs": 2, "network.hidden": [8]})])
def test_an_exported_policy_ignores_what_never_moved(name, agent):
    run = jaxdaw.train(name, env=Room, agent=agent, steps=64, eval_steps=64)
    session = onnxruntime.InferenceSession(jaxdaw.export(run, "onnx"))
    observations = {
        "observation.heat": np.float32([[0.5, 21], [0.5, 20.999], [0.5, -40], [-0.5, 21]]),
        "observation.mode": np.array([1, 0, 2, 1]),
        "observation.picture": np.float32([0, 255, 7, 0]).repeat(25).reshape(4, 5, 5, 1),
    }
    (scores,) = session.run(["scores"], observations)
    close(scores[1:3], scores[[0, 0]], 1e-6)
    assert np.abs(scores[3] - scores[0]).max() > 1e-4
