import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box
from helpers import close
from oracles import distrax
from toy_envs import Steady

from jaxdaw import InputError, Trainer
from jaxdaw.core.distributions import SquashedGaussian
from jaxdaw.core.losses import conservative_loss, expectile_loss


class Aim(Steady):
    """It pays most for the action 3, for ever."""

    action_space = Box(0, 4, (1,))

    def step(self, key, state, action):
        return (), jnp.ones(1), 1 - (action[0] - 3) ** 2, False


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_squashed_gaussian_matches_distrax_and_stays_finite_at_a_bound():
    mean, log_std, noise = 0.5 * np.random.default_rng(0).normal(size=(3, 6, 2)).astype(np.float32)
    action, log_prob = SquashedGaussian(mean, log_std).draw(noise)
    close(
        log_prob,
        distrax.Transformed(distrax.Normal(mean, np.exp(log_std)), distrax.Tanh()).log_prob(action).sum(1),
        1e-4,
    )
    close(SquashedGaussian(jnp.full(1, 50.0), jnp.zeros(1)).draw(jnp.zeros(1))[1], 100 - np.log(4 * (2 * np.pi) ** 0.5))


def test_offline_losses_by_hand():
    close(expectile_loss(jnp.array([2.0, -1.0]), 0.8), [3.2, 0.2])
    values, allowed = jnp.log(jnp.array([[1.0, 3.0, 4.0]] * 2)), jnp.array([[True] * 3, [True, True, False]])
    close(conservative_loss(values, jnp.array([2, 0]), allowed), np.log([2, 4]))


def test_sac_finds_the_soft_optimum_and_bootstraps_through_time_limits():
    """The best policy is a Gaussian of variance temperature / 2, and its entropy is in units of half the range."""
    small, std = {"hidden": [32], "activation": "tanh"}, 0.3
    entropy = np.log(std / 2 * (2 * np.pi * np.e) ** 0.5)
    agent = {"actor": small, "critic": small, "batch_size": 32, "prefill_steps": 100, "optimiser.learning_rate": 0.01}
    agent |= {"gamma": 0.5, "target_entropy": float(entropy), "normalise_rewards": False, "capacity": 1000}
    trainer = Trainer("sac", env=Aim, steps=6000, agent=agent)
    state = jax.jit(lambda: trainer.train(trainer.init(0)))()
    learner, seen = state.agent.learner, (jnp.zeros((1, 1)),)
    close(jnp.exp(learner.log_temperature.weights), 2 * std**2, 0.05)
    outputs, values = jax.jit(
        lambda: (learner.actor.weights(seen), learner.critics.weights(seen, jnp.full((1, 1), 0.5)))
    )()
    close(2 + 2 * np.tanh(np.asarray(outputs)[0, 0]), 3, 0.03)
    close(values, 1 + (1 - std**2 + 2 * std**2 * entropy), 0.03)


def indifferent(self, key, state, action):
    return (), jnp.ones(1), 1.0, False


def test_sac_needs_bounds_or_trials_that_show_a_range():
    with pytest.raises(InputError, match="between two bounds"):
        Trainer("sac", env=type("Free", (Steady,), {"action_space": Box(0, np.inf, (1,)), "step": indifferent}))
    free = Trainer("sac", env=type("Free", (Aim,), {"action_space": Box(0, np.inf, (1,))}))
    assert free._plan.task.spaces.action.span == ((0,), (6,))
