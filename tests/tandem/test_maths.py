import functools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import close, quickly
from oracles import rlax

from jaxdaw import Network, Tandem
from jaxdaw.agents.common.q_learning import QTrainState
from jaxdaw.agents.common.weight_prior import WeightPrior
from jaxdaw.agents.tandem.forks import Pair
from jaxdaw.agents.tandem.losses import TandemLosses
from jaxdaw.core.clock import Clock
from jaxdaw.core.optimiser import ScheduledOptimiser
from jaxdaw.core.spaces import Box, Choices, Spaces
from jaxdaw.core.steps import Percept, blank_transition, preprocess_transition
from jaxdaw.networks.tying import tied
from jaxdaw.networks.values import ActionValues, build_values
from jaxdaw.policies.q_policy import JointActions
from jaxdaw.replay.buffer import NStepTransition
from jaxdaw.replay.episodes import Experience
from jaxdaw.settings.groups import Rewards
from jaxdaw.settings.losses import tandem_loss_kinds
from jaxdaw.settings.sources import build_config

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

RNG, SIZE = np.random.default_rng(0), 32
PAPER = build_config("tandem/pong-paper").agent.active
ATARI = Spaces((Box((84, 84, 4), "uint8", (0.0,), (255.0,)),), ((),), Choices((), "int64", (6,), (0,)))
BEFORE, AFTER = np.arange(SIZE), SIZE + np.arange(SIZE)
ACTION, NEXT_ACTION = RNG.integers(3, size=(2, SIZE))
REWARD, MC_RETURN = np.float32(RNG.normal(size=(2, SIZE)) * [[1], [3]])
DISCOUNT = np.float32(0.99 * RNG.integers(2, size=SIZE))
STARTS, ENDS = (Percept(states, None, REWARD, np.zeros(SIZE, bool)) for states in (BEFORE, AFTER))
STEPS = NStepTransition(STARTS, ACTION[:, None], REWARD, DISCOUNT, ENDS)
SAMPLE = Experience(STEPS, MC_RETURN, NEXT_ACTION[:, None], has_next_action=np.ones(SIZE, bool))


class Lookup(eqx.Module):
    table: jax.Array

    def __call__(self, states):
        return self.table[states]


def learner(quantiles):
    tables = jnp.float32(2 * RNG.normal(size=(2, 2 * SIZE, quantiles * 3)))
    return QTrainState(*(ActionValues(Lookup(table), quantiles, False) for table in tables), None, None)


def rlax_loss(name, table, own, other):
    """The authors' form: each sample's error passes through a gradient clip of 1/32."""
    before, a, r, d = table[:SIZE], ACTION, REWARD, DISCOUNT
    if name == "qr":
        levels, following = (np.arange(5) + 0.5) / 5, own.target.outputs(AFTER)
        losses = jax.vmap(rlax.quantile_q_learning, (0, None, 0, 0, 0, 0, 0, None))
        return losses(before.reshape(SIZE, 5, 3), levels, a, r, d, following, following, 1.0).mean()
    if name == "cql":
        return rlax_loss("double_q", table, own, other) - 0.5 * jax.nn.log_softmax(before)[np.arange(SIZE), a].mean()
    if name == "q_regression":
        return rlax.l2_loss(before, other.online(BEFORE)).mean()
    if name == "mc_return":
        return rlax.l2_loss(before[np.arange(SIZE), a], MC_RETURN).mean()
    if name == "huber":
        errors = jax.vmap(rlax.double_q_learning)(before, a, r, d, own.target(AFTER), own.online(AFTER))
        return rlax.huber_loss(errors).mean()
    if name == "sarsa":
        errors = jax.vmap(rlax.sarsa)(before, a, r, d, own.target(AFTER), NEXT_ACTION)
    else:
        valuer, chooser = (other if letter in name.removeprefix("double_q") else own for letter in "vp")
        errors = jax.vmap(rlax.double_q_learning)(before, a, r, d, valuer.target(AFTER), chooser.online(AFTER))
    assert np.abs(jax.lax.stop_gradient(errors)).max() > 2
    return rlax.l2_loss(rlax.clip_gradient(errors, -1 / 32, 1 / 32)).mean()


@pytest.mark.parametrize("name", [name for name in tandem_loss_kinds() if name not in ("squared", "l1")])
def test_losses_and_gradients_agree_with_rlax(name):
    """The partner has quantiles, so borrowing takes their mean."""
    own, other = learner(5 if name == "qr" else 1), learner(4)
    passive = {"loss": name, "error_clip": 1, "quantiles": 5 if name == "qr" else None, "unbiased_mean": False}
    settings = Tandem(active={"loss": "qr", "quantiles": 4}, passive=passive)
    losses = TandemLosses(settings, JointActions(Choices((), "int64", (3,), (0,))), {}, WeightPrior(None))
    lesson = functools.partial(losses.lesson, "passive", normaliser=lambda states: states, clock=Clock(0, 1, 1))
    ours = quickly(lambda pair: lesson(pair, SAMPLE, key=jax.random.key(0)).result)(Pair(other, own))
    loss, gradient = jax.value_and_grad(lambda table: rlax_loss(name, table, own, other))(own.online.model.table)
    close(ours.loss, loss)
    close(ours.gradients.model.table, gradient)
    assert np.abs(gradient[:SIZE]).max() > 0.01


def nature(key, quantiles=None):
    network = PAPER.network if quantiles is None else type(PAPER.network)(hidden=(512,))
    return build_values(None, ATARI, network, key, actions=6, outputs=quantiles or 1)


@pytest.mark.parametrize(("quantiles", "count"), [(None, 1_687_201), (201, 2_302_806)])
def test_the_nature_network_has_the_published_size(quantiles, count):
    network = jax.eval_shape(lambda: nature(jax.random.key(0), quantiles))
    assert sum(leaf.size for leaf in jax.tree.leaves(network)) == count
    shape = jax.eval_shape(lambda net: net.outputs((jnp.zeros((2, 84, 84, 4), jnp.uint8),)), network).shape
    assert shape == (2, quantiles or 1, 6)


def test_weights_and_biases_start_uniform_and_ties_take_the_first_layers():
    first, second = (jax.device_get(jax.jit(nature)(jax.random.key(seed))) for seed in range(2))
    arrays = jax.tree.leaves(first)
    for weight, bias, fan_in in zip(arrays[::2], arrays[1::2], (256, 512, 576, 3136, 512), strict=True):
        close(weight.std() * np.sqrt(3 * fan_in), 1, 0.02)
        assert 0 < np.abs(bias).max() <= fan_in**-0.5 >= np.abs(weight).max()
    for count in range(5):
        taken = [
            np.array_equal(*pair) for pair in zip(jax.tree.leaves(tied(second, first, count)), arrays, strict=True)
        ]
        assert taken == [True] * 2 * count + [False] * 2 * (5 - count)


def test_a_tie_takes_the_norms_of_its_own_layers_alone():
    network = Network(hidden=(4,), cnn="small", layer_norm=True)
    spaces = Spaces((Box((12, 12, 1), "uint8", (0,), (255,)),), ((),), Choices((), "int64", (2,), (0,)))
    shapes = jax.eval_shape(lambda: build_values(None, spaces, network, jax.random.key(0), actions=2))
    own, source = (jax.tree.map(lambda _, mark=mark: mark, shapes) for mark in (0, 1))
    assert [sum(jax.tree.leaves(tied(own, source, count))) for count in range(4)] == [0, 2, 4, 8]


def test_centred_rmsprop_by_its_formula():
    optimiser, weight, mean, square = ScheduledOptimiser.of(PAPER.optimiser, {}), 0.0, 0.0, 0.0
    ours = jnp.zeros(1)
    state = optimiser.init(ours)
    for gradient in (0.01, -0.002, 0.3):
        mean, square = 0.95 * mean + 0.05 * gradient, 0.95 * square + 0.05 * gradient**2
        weight -= 2.5e-4 * gradient / np.sqrt(square - mean**2 + 0.01 / 32**2)
        ours, state = optimiser.step(ours, state, jnp.array([gradient]), Clock(jnp.int32(5), 1, 10))
        np.testing.assert_allclose(ours, weight, rtol=1e-5)


def test_tied_maxima_share_the_greedy_chance():
    values, mask = np.tile([1.0, 0, 1, 5], (20_000, 1)), np.tile([True, True, True, False], (20_000, 1))
    chosen = JointActions(Choices((), "int64", (4,), (0,))).choose(values, mask, jnp.float32(0.3), jax.random.key(0))
    close(np.bincount(chosen[:, 0], minlength=4) / 20_000, [0.45, 0.1, 0.45, 0], 0.01)


def test_rewards_are_clipped_not_signed_and_a_lost_life_stops_the_sum():
    blank, no = blank_transition(ATARI), np.zeros(3, bool)
    after = blank.after._replace(reward=jnp.array([7, 0.25, -3]))
    steps = blank._replace(after=after, terminated=no, lost_life=np.array([False, True, False]))
    changed, raw = (
        preprocess_transition(steps, Rewards(clip=1, end_at_lost_life=True)),
        preprocess_transition(steps, Rewards()),
    )
    assert (changed.after.reward.tolist(), changed.terminated.tolist()) == ([1, 0.25, -1], [False, True, False])
    assert raw.after.reward.tolist() == [7, 0.25, -3] and not raw.terminated.any()
