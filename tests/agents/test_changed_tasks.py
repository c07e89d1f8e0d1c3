"""A fine-tuned PPO or PQN learns a changed task, however sure its source was of the old one."""

import shutil
from dataclasses import dataclass

import equinox as eqx
import jax
import jax.numpy as jnp
import pytest
from gymnasium.spaces import Box, Discrete
from helpers import quickly
from promises.store_runs import HOME

import jaxdaw
from jaxdaw.agents.common.mode import RunMode
from jaxdaw.agents.common.shrink_and_perturb import shrunk_and_perturbed
from jaxdaw.core.packing import named_leaves
from jaxdaw.core.spaces import RULES
from jaxdaw.runs.execution.program import Program
from jaxdaw.runs.fine_tuning import plan_with_origin
from jaxdaw.settings.sources import build_config


@dataclass(frozen=True)
class Doors:
    """The first door pays 0.001, and the second twice as much."""

    observation_space, action_space = Box(0, 1, (1,)), Discrete(2)

    def reset(self, key):
        return 0, jax.random.uniform(key, (1,))

    def step(self, key, state, action):
        return state, jnp.zeros(1), 0.001 * (1 + action), True


class Dial(Doors):
    """Turning it below zero pays 0.001, and above zero twice as much."""

    action_space = Box(-1, 1, (1,))

    def step(self, key, state, action):
        return super().step(key, state, action[0] > 0)


SMALL = {
    "ppo": {"actor.hidden": [8], "shared_trunk": True, "rollout_ticks": 16},
    "pqn": {"network.hidden": [8], "envs": 8, "epochs": 2},
}


@pytest.mark.parametrize(
    ("name", "env", "model", "bias"),
    [
        ("ppo", Doors, lambda agent: agent.learner.actor.model, [8.0, -8.0]),
        ("ppo", Dial, lambda agent: agent.learner.actor.model, [-5.0]),
        ("pqn", Doors, lambda agent: agent.learner.network.model, [2.0, -2.0]),
    ],
)
def test_a_source_that_is_sure_of_the_worse_action_is_unlearned(name, env, model, bias):
    trainer = jaxdaw.Trainer(name, env(), steps=4096, agent=SMALL[name])
    fresh = trainer._plan.program
    tuning = Program(
        trainer.config.agent, int(fresh.horizon), fresh.spaces, fresh.source, {}, RunMode(fine_tuning=True)
    )

    def tuned_return(seed):
        state = eqx.tree_at(lambda state: model(state.agent).mlp.layers[-1].bias, tuning.init(seed), jnp.array(bias))
        return trainer.evaluate(tuning.advance(state, jnp.asarray(tuning.horizon))).returns.mean()

    assert quickly(tuned_return)(0) == pytest.approx(0.002)


def own_network(spaces, outputs, key):
    return eqx.nn.Linear(1, outputs, key=key)


@pytest.mark.parametrize(
    ("preset", "parts", "shares"),
    [
        ("ppo", {}, {"layers.0.weight": 0.8, "layers.2.weight": 0.1, "layers.2.bias": 0.1}),
        ("recurrent-ppo", {}, {"embed.layer.weight": 0.8, "head.layer.layers.1.weight": 0.1}),
        ("sympol", {}, {"thresholds": 1, "visible": 1, "leaves": 0.1, "branches": 0.1}),
        ("sdt", {}, {"biases": 1, "leaves": 0.1}),
        ("ppo", {"actor": own_network}, {"weight": 0.4}),
    ],
)
def test_each_kind_of_actor_loses_most_of_its_output_layer(preset, parts, shares):
    shapes = jax.eval_shape(jaxdaw.Trainer(preset, Doors(), **parts).init, 0).agent.learner.actor.model
    ones, zeros = jax.tree.map(lambda _: 1.0, shapes), jax.tree.map(lambda _: 0.0, shapes)
    kept = named_leaves(shrunk_and_perturbed(ones, zeros))
    for suffix, share in shares.items():
        assert [value for name, value in kept.items() if name.endswith(suffix)] == [share]


def test_only_a_stored_run_that_was_fine_tuned_keeps_its_whole_weights():
    assert not build_config(HOME / "format-2/ppo-fine-tuned/config.yaml").agent.shrink_and_perturb
    assert build_config(HOME / "format-2/ppo/config.yaml").agent.shrink_and_perturb


def test_a_search_from_a_released_run_has_the_current_rules():
    source = jaxdaw.load(shutil.copytree(HOME / "format-2/tree-search", "source"))
    plan, _ = plan_with_origin(build_config(source.config, {"init_from": "source"}), {})
    assert source.contents.spaces.rules < plan.task.spaces.rules == RULES
