"""What XLA is asked for. A CPU ignores a product's precision, so the tests read the programs that a GPU would get."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxdaw
from jaxdaw.agents.common.protocol import build_agent, policies_of
from jaxdaw.core import compiling
from jaxdaw.core.spaces import Box, Choices, Spaces
from jaxdaw.core.steps import Percept
from jaxdaw.networks.layers import MLP
from jaxdaw.networks.memory.protocol import build_memory
from jaxdaw.policies import loaded, player
from jaxdaw.settings.memory import memory_kinds
from jaxdaw.settings.sources import build_config

SPACES = Spaces((Box((6,), "float32", (-1.0,), (1.0,)),), ((),), Choices((), "int64", (5,), (0,)))
PERCEPT = Percept((np.zeros((8, 6), np.float32),), None, np.zeros(8, np.float32), np.ones(8, bool))
KEY = jax.random.key(0)


def exactness(jitted, *arguments, **keywords):
    """Whether each product or convolution keeps all of float32."""
    lines = jitted.lower(*arguments, **keywords).as_text().splitlines()
    return {"HIGHEST" in line for line in lines if "stablehlo.dot" in line or "stablehlo.convolution" in line}


@pytest.mark.versions
def test_a_refused_option_costs_no_other():
    width, level = ("xla_cpu_prefer_vector_width", 512), ("xla_backend_optimization_level", 0)
    assert compiling._accepted((width, ("xla_no_such_option", True), level)) == dict([width, level])


@pytest.mark.parametrize("options", [compiling._QUICK, compiling._LIGHT, compiling._TUNED])
@pytest.mark.versions
def test_xla_takes_every_option_but_the_one_that_it_has_retired(options):
    retired = set() if jax.__version__.startswith("0.10.") else {"xla_cpu_use_fusion_emitters"}
    assert compiling._accepted(options).keys() == dict(options).keys() - retired


@pytest.mark.parametrize("kind", memory_kinds())
def test_a_memory_learns_with_exact_products(kind):
    settings = build_config("recurrent-dqn", {"agent": {"memory": kind}}).agent.memory
    memory = jax.eval_shape(lambda: build_memory(None, settings, 8, KEY)[0])

    def loss(memory, inputs):
        return memory(memory.blank(3), inputs, jnp.zeros((2, 3), bool), None)[1].sum()

    assert exactness(jax.jit(jax.grad(loss, (0, 1))), memory, np.zeros((2, 3, 8), np.float32)) == {True}


def test_feed_forward_layers_learn_at_the_precision_that_jax_is_given():
    network = jax.eval_shape(lambda: MLP((6, 8, 5), "relu", "lecun", 1.0, KEY))
    gradient = jax.jit(jax.grad(lambda network, x: network(x).sum()))
    assert exactness(gradient, network, *PERCEPT.observation) == {False}
    with jax.default_matmul_precision("highest"):
        assert exactness(gradient, network, *PERCEPT.observation) == {True}


@pytest.mark.parametrize("parts", [{}, {"actor": lambda _, outputs, key: eqx.nn.MLP(6, outputs, 8, 1, key=key)}])
def test_loaded_policies_and_evaluation_use_exact_products(parts):
    agent = build_agent(jaxdaw.PPO(), SPACES, parts)
    policy = jax.eval_shape(lambda: policies_of(agent, agent.init(KEY))["main"])
    weights, structure = jax.tree.flatten(policy)
    assert exactness(loaded._compiled(structure, SPACES), weights, None, PERCEPT, None, None) == {True}
    assert exactness(player.act_compiled.jitted, policy, None, PERCEPT, None, SPACES) == {True}
    assert exactness(loaded._scores, policy, PERCEPT) == {True}
    for jit in (compiling.light_jit, compiling.quick_jit):
        assert exactness(jit()(lambda policy: policy.scores(PERCEPT)).jitted, policy) == {True}
    assert jax.config.jax_default_matmul_precision is None
