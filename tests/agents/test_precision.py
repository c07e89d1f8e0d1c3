"""bfloat16 rounds the products of training, and nothing that is stored."""

import functools

import jax
import numpy as np
import onnxruntime
import pytest
from helpers import arrays
from toy_envs import Password, Quiz

import jaxdaw
from jaxdaw.settings.memory import memory_kinds

LOW = {"network.precision": "bfloat16"}


def has_low_products(preset, env, agent):
    trainer = jaxdaw.Trainer(preset, env=env, agent=agent)
    program = jax.jit(trainer.train).lower(jax.eval_shape(trainer.init, np.uint32(0))).as_text()
    return any("dot_general" in line and "xbf16>" in line for line in program.splitlines())


@pytest.mark.parametrize("memory", memory_kinds())
def test_every_memory_trains_with_low_products(memory):
    assert has_low_products("recurrent-dqn", Password, LOW | {"memory": memory})


def test_it_is_off_by_default():
    assert not has_low_products("recurrent-dqn", Password, {})


def test_a_memory_learns_and_is_stored_in_float32():
    agent = LOW | {"network.width": 16, "memory.size": 8, "batch_steps": 64, "gamma": 0.8, "prefill_steps": 400}
    run = jaxdaw.train("recurrent-dqn", env=Password, agent=agent, steps=24_000, out="run")
    assert run.summary["eval_return"] == [1]
    assert {array.dtype.name for array in arrays("run", "policies").values()} <= {"float32", "int32"}


def test_convolutions_learn_and_export():
    agent = LOW | {"prefill_steps": 200, "batch_size": 32, "network.hidden": [16], "optimiser.learning_rate": 0.01}
    run = jaxdaw.train("dqn", env=functools.partial(Quiz, "image", "discrete"), agent=agent, steps=3000)
    images = np.float32([Quiz("image", "discrete").show(bit) for bit in (0, 1)])
    session = onnxruntime.InferenceSession(jaxdaw.export(run, "onnx"))
    assert session.run(None, {"observation": images})[0].tolist() == [-1, 1]
