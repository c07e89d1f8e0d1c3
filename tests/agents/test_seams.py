"""What users' agents, environments and networks may declare, and what happens when they misspell it."""

import pickle
import re

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import ROOT, close

import jaxdaw
from jaxdaw.agents.common.hooks import check_hooks
from jaxdaw.core.distributions import Gaussian
from jaxdaw.core.losses import pick
from jaxdaw.core.optimiser import ScheduledOptimiser
from jaxdaw.core.spaces import Box
from jaxdaw.envs.builtin.cartpole import CartPole
from jaxdaw.envs.registry import open_env
from jaxdaw.networks.foreign import Foreign
from jaxdaw.networks.layers import Dense
from jaxdaw.networks.precision import at_full_precision
from jaxdaw.networks.trees.sympol import SympolTrees
from jaxdaw.runs.task import as_trained

KEY, START = jax.random.key(0), jaxdaw.Clock(jnp.int32(0), 1, 10)


def having(*names, base=object):
    return type("Own", (base,), {name: lambda self, *_: [] for name in names})()


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["mesurements"], "Did you mean `measurements`"),
        (["output"], "Did you mean `outputs`"),
        (["workingBytes"], "Did you mean `working_bytes`"),
        (["next_episode"], "Did you mean `next_episodes`"),
        (["learn_form"], "Did you mean `learn_from`"),
    ],
)
def test_an_agents_near_miss_is_named(names, message):
    with pytest.warns(jaxdaw.RunWarning, match=message):
        check_hooks(having(*names))


@pytest.mark.parametrize(
    ("names", "message"),
    [(["stage_ends"], "also needs `on_stage_end`"), (["hand_overs", "hand_over"], "Rename it to `stage_ends`")],
)
def test_stages_that_would_never_run_are_refused(names, message):
    with pytest.raises(jaxdaw.InputError, match=message):
        check_hooks(having(*names))


def test_private_helpers_and_whole_hooks_pass_in_silence(recwarn):
    check_hooks(having("_output", "stage_ends", "on_stage_end"))
    assert not recwarn


def test_an_environments_near_miss_is_named():
    with pytest.warns(jaxdaw.RunWarning, match="Did you mean `truncated`"):
        open_env(having("truncate", base=CartPole))


class Masked(CartPole):
    def action_masks(self, state):
        return jnp.array([False, True])


def test_action_masks_is_honoured_but_an_old_run_trained_without_it_goes_on_so():
    env = pickle.loads(pickle.dumps(open_env(Masked())))
    assert env.reset(KEY)[1].action_mask.tolist() == [False, True]
    unmasked = open_env("CartPole-v1").spaces
    with pytest.warns(jaxdaw.RunWarning, match="trained without them"):
        assert as_trained(env, unmasked.under_rules(1)).reset(KEY)[1].action_mask is None
    assert as_trained(env, unmasked).reset(KEY)[1].action_mask.tolist() == [False, True]


class Tempered(eqx.Module):
    temperature: jax.Array
    table: jax.Array = jaxdaw.parameter(frozen=True)
    gain: jax.Array = jaxdaw.parameter(decays=False)
    precision: str = eqx.field(static=True, default="bfloat16")


@pytest.mark.parametrize("hold", [Foreign, lambda module: module])
def test_a_module_declares_its_groups_and_names_mean_nothing(hold):
    weights, settings = hold(Tempered(*jnp.ones(3))), jaxdaw.Optimiser(kind="sgd", learning_rate=0.1, weight_decay=2)
    for parts, expected in (({}, [0.7, 1, 0.9]), ({"optimiser": optax.sgd(0.5)}, [0.5, 1, 0.5])):
        optimiser = ScheduledOptimiser.of(settings, parts)
        close(jax.tree.leaves(optimiser.step(weights, optimiser.init(weights), weights, START)[0]), expected)
    assert jax.tree.structure(at_full_precision(weights)) == jax.tree.structure(weights)


def test_a_schedule_keeps_the_ratios_of_a_trees_own_rates():
    settings = jaxdaw.Tree(depth=1, feature_rate=0.02, threshold_rate=0, leaf_rate=0.3, vote_rate=0.1)
    tree = jax.tree.map(jnp.ones_like, SympolTrees((Box((1,), "float32", (0,), (1,)),), 1, settings, KEY))
    sgd = jaxdaw.Optimiser(kind="sgd", learning_rate=0.1)
    optimiser = ScheduledOptimiser.of(sgd, {"learning_rate": lambda steps: 0.05}, settings)
    moved = optimiser.step(tree, optimiser.init(tree), tree, START)[0]
    close([leaf.mean() for leaf in jax.tree.leaves(moved)], [0.99, 1, 0.85, 0.95, 1])


def test_a_gaussians_entropy_is_each_rows_own():
    log_std = jnp.array([[0.0, 0.0], [1.0, 2.0]])
    close(Gaussian(jnp.zeros((2, 2)), log_std).entropy(), np.log(2 * np.pi * np.e) + np.array([0, 3]))


def test_a_dense_layer_has_forward_and_second_derivatives():
    layer, x = Dense(6, 5, "lecun", 1.0, KEY), jax.random.normal(KEY, (3, 6))

    def derivatives(apply):
        def loss(layer, x):
            return jnp.tanh(apply(layer, x)).sum()

        return jax.jit(lambda *at: (jax.jvp(apply, at, at), jax.hessian(loss, 1)(*at), jax.jacfwd(loss)(*at)))(layer, x)

    jax.tree.map(close, derivatives(Dense.__call__), derivatives(lambda layer, x: x @ layer.weight + layer.bias))


def test_shapes_in_annotations_are_checked():
    with pytest.raises(TypeError, match="pick: index is"):
        pick(jnp.zeros((3, 2)), jnp.zeros(4, int))
    with pytest.raises(TypeError, match="pick: index is"):
        pick(jnp.zeros((3, 2)), jnp.zeros(3))


def test_runs_names_no_agent():
    for path in (ROOT / "src/jaxdaw/runs").rglob("*.py"):
        text = path.read_text().replace("checkpoint_replay", "").replace('"dqn/cartpole"', "").lower()
        named = [word for word in ("dqn", "ppo", "tandem", "distil", "r2d2", "replay") if re.search(rf"\b{word}", text)]
        assert path.name == "migrations.py" or not named, path
