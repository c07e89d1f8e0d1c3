"""bfloat16 rounds the products of training, and nothing that is stored."""

import functools

import jax
import numpy as np
import onnxruntime
import pytest
from helpers import arrays
from toy_envs import Password, Quiz

import jaxdaw
from jaxdaw.core.steps import RecurrentInput, blank_percept, repeated
from jaxdaw.envs.registry import open_env
from jaxdaw.networks.recurrent_q import recurrent_q_network
from jaxdaw.settings.memory import memory_kinds
from jaxdaw.settings.sources import build_config

LOW = {"network.precision": "bfloat16"}
QUIETLY = {"eval_steps": 10**6, "log_steps": 10**6}


def has_low_products(function, *shapes):
    program = jax.jit(function).lower(*shapes).as_text()
    return any("dot_general" in line and "xbf16>" in line for line in program.splitlines())


@pytest.mark.parametrize("memory", memory_kinds())
def test_every_memory_trains_with_low_products(memory):
    """Only the network differs by memory, so only its gradient is traced."""
    settings = build_config("recurrent-dqn", {"agent": LOW | {"memory": memory}}).agent
    spaces = open_env(Password).spaces
    inputs = repeated(repeated(RecurrentInput(blank_percept(spaces), spaces.blank_action()), 2), 6)
    network = jax.eval_shape(lambda: recurrent_q_network(spaces, 2, settings, {}, jax.random.key(0)))
    assert has_low_products(jax.grad(lambda network: network(network.memory.blank(2), inputs)[1].sum()), network)


@pytest.mark.parametrize("agent", [{}, LOW], ids=["default", "asked"])
def test_the_whole_of_training_has_low_products_only_if_asked(agent):
    trainer = jaxdaw.Trainer("recurrent-dqn", env=Password, agent=agent | {"memory": "mingru"})
    assert has_low_products(trainer.train, jax.eval_shape(trainer.init, np.uint32(0))) == bool(agent)


def test_a_memory_learns_and_is_stored_in_float32():
    agent = LOW | {
        "network.width": 16,
        "memory.size": 8,
        "memory.layers": 1,
        "batch_steps": 64,
        "gamma": 0.8,
        "prefill_steps": 400,
    }
    agent |= {"diagnostics.gradients_through_time": False}
    run = jaxdaw.train("recurrent-dqn", env=Password, agent=agent, steps=24_000, out="run", **QUIETLY)
    assert run.summary["eval_return"] == [1]
    assert {array.dtype.name for array in arrays("run", "policies").values()} <= {"float32", "int32", "bool"}


def test_convolutions_learn_and_export():
    agent = LOW | {"prefill_steps": 200, "batch_size": 32, "network.hidden": [16], "optimiser.learning_rate": 0.01}
    run = jaxdaw.train("dqn", env=functools.partial(Quiz, "image", "discrete"), agent=agent, steps=1500, **QUIETLY)
    images = np.float32([Quiz("image", "discrete").show(bit) for bit in (0, 1)])
    session = onnxruntime.InferenceSession(jaxdaw.export(run, "onnx"))
    assert session.run(None, {"observation": images})[0].tolist() == [-1, 1]
