import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import close
from oracles import rlax
from toy_envs import Chain, MaskedChain, Steady

from jaxdaw import PQN, InputError, Trainer
from jaxdaw.core.returns import lambda_returns

QUICK = {"envs": 8, "rollout_ticks": 5, "epochs": 2, "minibatches": 2, "network": {"hidden": [16]}}
QUICK["normalise_rewards"] = False


def values_after_training(env, observations, **settings):
    trainer = Trainer("pqn", env=env, steps=20_000, agent=QUICK | {"optimiser.learning_rate": 0.02} | settings)

    @jax.jit
    def run():
        state = trainer.train(trainer.init(0)).agent
        return state.learner.network(state.normaliser((jnp.array(observations, float)[:, None],))), state

    return run()


def test_returns_stop_at_a_termination_and_bootstrap_at_a_time_limit():
    """Step 1 terminates, step 3 is cut off, and the rollout ends at step 5."""
    rewards, values = jnp.arange(1.0, 7), jnp.arange(10.0, 70, 10)
    flags = {"terminated": jnp.arange(6) == 1, "first": jnp.arange(6) % 2 == 0}
    found = lambda_returns(rewards=rewards, next_values=values, **flags, gamma=0.5, lambda_=0.25)
    close(found, [1 + (7.5 + 2 / 4) / 2, 2, 3 + (22.5 + 24 / 4) / 2, 4 + 20, 5 + (37.5 + 36 / 4) / 2, 6 + 30])


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_returns_match_rlax_across_a_lost_life():
    rewards, values = jax.random.normal(jax.random.key(0), (2, 12))
    lost = jnp.arange(12) == 4
    found = lambda_returns(
        rewards=rewards, next_values=values, terminated=lost, first=jnp.zeros(12, bool), gamma=0.9, lambda_=0.65
    )
    close(found, rlax.lambda_returns(rewards, 0.9 * ~lost, values, 0.65))


def test_time_limits_bootstrap():
    close(values_after_training(Steady(False), [1], gamma=0.9, normalise_observations=False)[0], [[10, 10]], 0.02)


def test_a_chain_gets_its_optimal_values():
    found, _ = values_after_training(Chain, [0, 1, 2], gamma=0.5, q_lambda=0, epsilon_end=0.5)
    close(found, [[2.75, 2.75], [2.5, 3.5], [1, 3]], 0.02)


def test_forbidden_actions_are_neither_taken_nor_bootstrapped_from():
    found, state = values_after_training(MaskedChain, [0], gamma=1, epsilon_end=0.5)
    close(found, [[0, 10]], 0.05)
    stored = state.rollout.read()
    assert not np.any(stored.action[~stored.before.first]) and state.learner.updates == 20_000 // 40 * 4


def test_minibatches_must_divide_the_rollout():
    with pytest.raises(InputError, match="must divide envs x rollout_ticks = 512"):
        PQN(minibatches=7)
