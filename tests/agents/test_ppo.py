import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import close
from toy_envs import Steady

from jaxdaw import PPO, Trainer
from jaxdaw.core.clock import Clock

SMALL = {"rollout_ticks": 16, "actor": {"hidden": [16]}, "critic": {"hidden": [16]}}


def trained(env, steps, **settings):
    trainer = Trainer(PPO(**SMALL | settings), env=env, steps=steps)
    return trainer, jax.jit(lambda: trainer.train(trainer.init(0)))()


@pytest.mark.parametrize(("ends", "value"), [(False, 10), (True, 1)])
def test_time_limits_bootstrap_and_constant_rewards_stay_finite(ends, value):
    _, state = trained(
        Steady(ends), 20_000, gamma=0.9, normalise_rewards=False, critic_optimiser={"learning_rate": 0.01}
    )
    close(state.agent.learner.critic(state.agent.normaliser((jnp.ones((1, 1)),))), [[value]], 0.02)
    assert state.diverged_at == 0


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1"])
def test_the_ratio_is_one_on_the_first_minibatch(env):
    """The log-probabilities that learning starts from are those of the policy that really acted."""
    trainer = Trainer(PPO(**SMALL, epochs=1, minibatches=1, actor_optimiser={"learning_rate": 0.05}), env=env)
    agent, train = trainer._plan.agent, jax.jit(trainer.train)
    before = train(jax.jit(trainer.init)(0), 3 * 128)
    after = train(before, 128)
    acting = agent.policies(before.agent)["main"]

    @jax.jit
    def learned_and_acted(acting, state):
        rollout = state.rollout.read()
        acted = acting.actor.distribution(acting.scores(rollout.before), None).log_prob(rollout.action)
        return state.samples.read().log_prob, acted

    close(*learned_and_acted(acting, after.agent))
    metrics = after.metrics.means(agent.metrics)
    assert abs(metrics["approx_kl"]) < 1e-7 and metrics["clip_fraction"] == 0
    assert (jax.tree.leaves(after.agent.learner.actor)[0] != jax.tree.leaves(acting.actor)[0]).any()


def test_the_kl_stop_halts_the_actor_but_not_the_critic():
    _, state = trained("CartPole-v1", 256, target_kl=1e-7, actor_optimiser={"learning_rate": 0.05})
    learner = state.agent.learner
    assert (learner.actor_optimiser.inner.count, learner.critic_optimiser.inner.count) == (2, 64)


def test_rewards_are_scaled_by_the_spread_of_discounted_returns():
    trainer, state = trained(Steady(), 5 * 128, gamma=0.5, gae_lambda=0, centre_rewards=False)
    close(state.agent.reward_scale.moments.std, np.std([1, 1.5, 1.75, 1.875, 1.9375]))
    assessed = jax.jit(lambda state: trainer._plan.agent.estimator.estimate(state, 1))(state.agent)
    scale, samples = assessed.reward_scale, assessed.samples.read()
    close(samples.advantage, 1 / scale.moments.std - 0.5 * samples.value)


def test_schedules_are_read_at_the_start_of_the_rollout():
    trainer = Trainer(PPO(**SMALL, entropy_bonus=0.4, final_entropy_share=0.5), env="CartPole-v1")
    agent = trainer._plan.agent

    @jax.jit
    def halfway():
        return agent.learn(agent.init(jax.random.key(0)), Clock(jnp.int32(32), 8, 32), jax.random.key(0))[1]

    metrics = halfway()
    close(metrics["loss"], metrics["policy_loss"] + metrics["value_loss"] - 0.3 * metrics["entropy"])
    assert metrics["entropy"] > 0.1


def test_a_shared_trunk_learns_values():
    """Every action is as good, and the value's own layer is held still, so only its gradient in the trunk can."""
    still = {"shared_trunk": True, "critic_optimiser": {"learning_rate": 0}, "actor_optimiser": {"learning_rate": 0.01}}
    raw = {"normalise_rewards": False, "normalise_observations": False, "critic": PPO().critic}
    trainer, state = trained(Steady(True), 10_000, **still | raw)
    close(trainer._plan.agent.networks.whole_critic(state.agent)((jnp.ones((1, 1)),)), [[1]], 0.02)
    assert [leaf.shape for leaf in jax.tree.leaves(state.agent.learner.critic)] == [(16, 1), (1,)]
