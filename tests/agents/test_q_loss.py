"""What a Q-loss is given and may return. Other tests train with the manual's loss and with the plugin's."""

import dataclasses
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import close, quickly
from manual_loss import SOURCE, Munchausen
from oracles import rlax

import jaxdaw
from jaxdaw import Losses, QBatch, QFunction, States
from jaxdaw.agents.common.q_loss.batches import FlatSequences
from jaxdaw.agents.common.q_loss.objective import Objective
from jaxdaw.agents.common.weight_prior import WeightPrior
from jaxdaw.core.clock import Clock
from jaxdaw.core.sequence_targets import NStepReturns
from jaxdaw.core.spaces import Choices
from jaxdaw.core.steps import Percept
from jaxdaw.policies.q_policy import JointActions

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

CLOCK = Clock(0, 1, 1)


def mean(outputs):
    return outputs.mean(axis=1)


def test_munchausen_by_hand():
    """At a temperature of 1/2, values of (0, ln(3) / 2) give the chances (1/4, 3/4), and the soft value ln(2)."""
    uneven, ln2 = [0, np.log(3) / 2], np.log(2)
    before = States(np.float32([uneven, [-5, 0], uneven]), np.ones((3, 2), bool))
    after = States(np.float32([uneven, uneven, [1, 9]]), np.array([[True, True], [True, True], [True, False]]))
    steps = {"action": np.int32([0, 0, 1]), "reward": np.float32([1, 2, 3]), "discount": np.float32([0.9, 0, 0.5])}
    batch = QBatch(before=before, after=after, real=None, steps=None, key=None, **steps)
    target = QFunction(None, lambda states: states.observation[:, None], mean)
    online = QFunction(None, lambda states: jnp.ones((3, 1, 2)), mean)
    result = quickly(lambda: Munchausen(temperature=0.5, scale=0.8)(online, target, batch))()
    # The second bonus is clipped, and the third step bootstraps from its one allowed action.
    bonus = 0.8 * np.array([np.log(1 / 4) / 2, -1, np.log(3 / 4) / 2])
    errors = bonus + np.array([1 + 0.9 * ln2, 2, 3 + 0.5 * 1]) - 1
    jax.tree.map(close, result, Losses(errors**2 / 2, errors, {"bonus": bonus}))
    assert len(SOURCE.splitlines()) < 25


def test_sequences_become_n_step_transitions_and_quantiles_agree_with_rlax_on_them():
    """Two heads of 3 quantiles, on a tape of an episode that terminates after 3 steps and one that is cut after 1."""
    online, target = np.float32(np.random.default_rng(0).normal(size=(2, 6, 1, 6, 2)))
    real, action = np.array([[1, 1, 1, 0, 1]], bool).T, np.int32([[0, 1, 1, 0, 1]]).T
    rewards, discounts = np.float32([[[1, 2, 4, 99, 8]], [[0.5, 0.5, 0, 0.5, 0.5]]]).mT
    percepts = Percept((np.arange(6.0)[:, None],), None, np.zeros((6, 1)), np.zeros((6, 1), bool))
    objective = Objective(jaxdaw.R2D2(loss="qr", quantiles=3, unbiased_mean=False), None, WeightPrior(None))

    @quickly
    def seen_by_the_loss():
        returns = NStepReturns.of(rewards=rewards, discounts=discounts, real=real, n=2)
        actions = JointActions(Choices((), "int32", (2,), (0,)))
        sequences = FlatSequences(jax.device_put(percepts), real, returns, actions, heads=2)
        batch = sequences.batch(action, CLOCK, jax.random.key(0), rescale=False)
        networks = [QFunction(None, sequences.reading(jnp.asarray(each)), mean, 2) for each in (online, target)]
        with pytest.raises(jaxdaw.InputError, match="states of its own making"):
            networks[0](dataclasses.replace(batch.before))
        losses = objective(*networks, batch, CLOCK, batch.reward).losses

        def infinite_on_padding(outputs):
            return jnp.sum(sequences.reading(outputs)(batch.before)[:, 0, 0] / batch.real, where=batch.real)

        seen = sequences.by_head((batch.after.observation[0], batch.reward, batch.discount, losses))
        return seen, jax.grad(infinite_on_padding)(online)

    seen, gradient = seen_by_the_loss()
    assert np.sum(gradient, axis=(1, 2, 3)).tolist() == [2, 2, 2, 0, 2, 0]
    *transitions, losses = (np.asarray(each)[real] for each in seen)
    ends, reward, discount = [2, 3, 3, 5], np.float32([2, 4, 4, 8]), np.float32([0.25, 0, 0, 0.5])
    close(transitions, np.stack([[ends, reward, discount]] * 2, axis=-1))
    oracle = quickly(jax.vmap(lambda now, *rest: rlax.quantile_q_learning(now, np.float32([1, 3, 5]) / 6, *rest, 1.0)))
    for head, own in enumerate((slice(0, 3), slice(3, 6))):
        now, chooser = online[[0, 1, 2, 4], 0, own], (online[ends, 0, :3] + online[ends, 0, 3:]) / 2
        close(losses[:, head], oracle(now, action[real], reward, discount, chooser, target[ends, 0, own]))


def taken(online, target, batch):
    return online(batch.before, batch.action)


class Shaped:
    def __init__(self, **members):
        vars(self).update(members)

    def __call__(self, online, target, batch):
        return taken(online, target, batch)


@pytest.mark.parametrize(
    ("preset", "options", "message"),
    [
        ("dqn", {"loss": lambda *given: (given[0] - given[1]).mean()}, r"losses must have one number for each step"),
        ("r2d2", {"loss": lambda o, t, b: o(b.before)}, r"the shape \(3,\), not \(3, 2\)"),
        ("dqn", {"loss": lambda o, t, b: Losses(b.reward, b.reward[:, None])}, "priorities must have one number"),
        ("dqn", {"loss": lambda o, t, b: Losses(b.reward, metrics={"size": 1.0})}, "metric 'size' must have one"),
        ("dqn", {"loss": lambda o, t, b: (b.reward, b.reward)}, "must return jaxdaw.Losses or an array, not tuple"),
        ("dqn", {"loss": lambda o, t, b: b.returns(t(b.after).T)}, "first axis is the batch"),
        ("dqn", {"loss": lambda o, t, b: b.other.online(b.before)}, "Only the agent tandem has another learner"),
        ("tandem", {"loss": lambda o, t, b: b.next_action, "agent.n_step": 2}, "only with an n_step of 1"),
        ("dqn", {"loss": Munchausen}, "pass an instance"),
        ("dqn", {"loss": "huber"}, r"agent=\{NAME: value\}, with a name such as loss"),
        ("dqn", {"loss": Shaped(outputs=0)}, "must be a whole number from 1"),
        ("qr-dqn", {"loss": Shaped(outputs=5)}, "asks for 5 outputs, but quantiles is 21"),
        ("dqn", {"loss": Shaped(outputs=4, values=lambda outputs: outputs.mean(axis=2))}, r"into \(6, 2\), not"),
        ("tandem", {"passive_loss": Shaped(outputs=2), "agent.fork.kind": "fixed_policy"}, "the same `outputs`"),
        ("tandem", {"agent.passive.loss": Munchausen()}, r"jaxdaw.train\(..., passive_loss=...\)"),
        ("r2d2", {"agent.loss": "double_q_v"}, "agent.loss is double_q_v, which needs the other learner"),
        ("recurrent-dqn", {"agent.loss": "qr"}, "Set quantiles"),
        ("dqn", {"agent.loss": "munchausen"}, "Unknown agent.loss.kind 'munchausen'. Choose from: .* l1, qr.$"),
    ],
)
def test_misuse_is_refused_before_any_work(preset, options, message):
    with pytest.raises(jaxdaw.InputError, match=message):
        jaxdaw.train(preset, "CartPole-v1", **options)
    assert not Path("runs").exists()


def test_a_run_acts_by_the_values_of_its_loss_and_asks_for_that_loss_again():
    """The two actions' outputs are fitted to (1, 0) and (1, 2), and the second output is the value."""

    class Second:
        outputs = 2

        def values(self, outputs):
            return outputs[:, 1]

        def __call__(self, online, target, batch):
            return ((online.outputs(batch.before) - jnp.array([[1, 1], [0, 2]])) ** 2).sum(axis=(1, 2))

    agent = {"normalise_rewards": False, "prefill_steps": 8, "network.hidden": [], "optimiser.learning_rate": 0.1}
    options = {"steps": 1000, "eval_steps": 1000, "eval_episodes": 1, "keep_best": False}
    jaxdaw.train("dqn", "CartPole-v1", agent=agent, loss=Second(), out="run", **options)
    close(jaxdaw.load("run", loss=Second()).policy().scores(np.zeros((1, 4))), [[0, 2]], 0.01)
    with pytest.raises(jaxdaw.InputError, match=r"Pass them again from Python: loss=\.\.\."):
        jaxdaw.load("run").policy()
