import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import SMALL_PPO, close
from hypothesis import given
from hypothesis import strategies as st

import jaxdaw
from jaxdaw.core.clock import Clock
from jaxdaw.core.normalisation import Normaliser
from jaxdaw.core.optimiser import ScheduledOptimiser
from jaxdaw.core.plateau import Plateau
from jaxdaw.core.rollouts import Shuffle, rollout_at
from jaxdaw.core.spaces import Box, Choices, Spaces
from jaxdaw.core.steps import Percept, Transition

KEY = jax.random.key(0)


def trainer_of(steps, **settings):
    return jaxdaw.Trainer("ppo", env="CartPole-v1", steps=steps, agent=SMALL_PPO | settings)


def flat(tree):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)])


@given(horizon=st.integers(1, 3000), block=st.integers(1, 9), doublings=st.integers(0, 7))
def test_rollouts_follow_the_papers_rule(horizon, block, doublings):
    start = 0
    while start < horizon + 50:
        blocks = 2 ** min(start * (doublings + 1) // horizon, doublings)
        for tick in (start, start + blocks * block - 1):
            assert rollout_at(Clock(tick, 3, horizon), block, doublings) == (start, blocks)
        start += blocks * block


def test_the_published_cartpole_run_has_the_originals_steps_and_minibatches():
    plan = jaxdaw.Trainer("sympol/cartpole-paper")._plan
    assert (plan.steps_at(plan.ticks), plan.agent.pace.budget(plan.clock(plan.ticks))[1]) == (1_017_856, 111_328)


@pytest.mark.parametrize(("blocks", "size"), [(1, 5), (4, 6), (8, 7)])
def test_each_epoch_reads_each_live_row_at_most_once(blocks, size):
    shuffle = Shuffle.sample(KEY, 2, 12, blocks)
    count = 12 * blocks // size
    epochs = jax.jit(jax.vmap(lambda index: shuffle.rows(index, size)))(jnp.arange(2 * count)).reshape(2, -1).tolist()
    assert all(len(set(rows)) == count * size and set(rows) <= set(range(12 * blocks)) for rows in epochs)
    assert epochs[0] != epochs[1] and len({row // 12 for row in epochs[0][:size]}) >= min(blocks, 2)


def test_a_grown_rollout_is_assessed_as_one_long_one():
    still = {"normalise_rewards": False, "normalise_observations": False, "minibatch_size": 8}
    still |= {"actor_optimiser.learning_rate": 0, "critic_optimiser.learning_rate": 0}
    trainers = (
        trainer_of(384, rollout_ticks=8, rollout_doublings=2, **still),
        trainer_of(384, rollout_ticks=32, **still),
    )
    grown, fixed = (jax.jit(lambda t=t: t.train(t.init(0)))().agent for t in trainers)
    jax.tree.map(close, grown.samples.read(), fixed.samples.read())
    assert grown.learner.updates == fixed.learner.updates == 2 * 384 // 8


def actor_before_and_after(trainer):
    state = trainer.init(0)
    return state.agent.learner.actor, trainer.train(state).agent.learner.actor


def test_accumulating_two_halves_equals_one_step_on_the_whole():
    plain = {"epochs": 1, "normalise_advantages": False, "actor_optimiser": {"kind": "sgd", "learning_rate": 0.5}}
    trainers = trainer_of(32, minibatches=2, accumulate=2, **plain), trainer_of(32, minibatches=1, **plain)
    (_, halves), (start, whole) = (map(flat, jax.jit(lambda t=t: actor_before_and_after(t))()) for t in trainers)
    close(halves, whole)
    assert np.abs(whole - start).max() > 0.01


@functools.cache
def with_a_growing_batch_and_fixed_scales():
    trainer = trainer_of(8 * 32, epochs=1, minibatches=2, accumulate=3, batch_doublings=1, scale_by_bounds=True)
    return jax.jit(lambda: trainer.train(trainer.init(0)))().agent


def test_the_batch_grows_and_its_count_runs_on_across_rounds():
    learner = with_a_growing_batch_and_fixed_scales().learner
    # Of 16 minibatches, the first 8 count in threes: steps at 3 and 6, then at 12, and 4 are left waiting.
    assert (learner.actor_optimiser.inner.count, learner.pending.size, learner.critic_optimiser.inner.count) == (
        3,
        4,
        16,
    )


@pytest.mark.parametrize(
    ("returns", "scales"),
    [
        ([-9, -8, -7, -6, -5, -4, -3], [1] * 7),
        ([-200] * 7, [1, 1, 1, 0.5, 0.5, 0.5, 0.25]),
        ([5, 4, 3, 6, 5, None, 4, 3], [1] * 7 + [0.5]),
    ],
)
def test_the_plateau_rule_waits_for_returns_to_stop_rising(returns, scales):
    plateau, found = Plateau.start(1), []
    for value in returns:
        for reward, first, ends in [(1.0, True, False), ((value or 0) - 1.0, False, value is not None)]:
            percept = Percept((), None, jnp.full((1, 1), reward), jnp.full((1, 1), first))
            plateau = plateau.including(Transition(percept, None, percept, jnp.full((1, 1), ends), False))
        plateau = plateau.checked(True, patience=3, factor=0.5)
        found.append(plateau.rate_scale)
    assert found == scales and plateau.best == max(value for value in returns if value)


def twenty_rounds(**settings):
    steady = {"final_rate_share": 1}
    trainer = trainer_of(20 * 32, actor_optimiser=steady, critic_optimiser=steady, **settings)
    train, states = jax.jit(trainer.train), [jax.jit(trainer.init)(0)]
    for _ in range(20):
        states.append(train(states[-1], 32))
    actors, critics = (np.stack([flat(getattr(s.agent.learner, name)) for s in states]) for name in ("actor", "critic"))
    return actors, critics, [flat(trainer._plan.agent.policies(state.agent)["main"].actor) for state in states]


def test_a_plateau_slows_the_actor_alone():
    actors, critics, _ = twenty_rounds(plateau_share=0.05, plateau_patience=1, plateau_factor=1e-20)
    assert (actors[1] != actors[0]).any() and (actors[-1] == actors[-2]).all() and (critics[-1] != critics[-2]).any()


def test_the_policy_is_the_average_of_the_last_rounds():
    actors, _, policies = twenty_rounds(averaged_share=0.9)
    close(policies[2], actors[2], 1e-7)
    close(policies[-1], actors[3:].mean(axis=0), 1e-6)
    assert np.abs(policies[-1] - actors[-1]).max() > 1e-4


@pytest.mark.parametrize(("tick", "share"), [(0, 1), (29, 1), (31, 0.5), (95, 0.125)])
def test_rates_halve_on_schedule(tick, share):
    optimiser = ScheduledOptimiser.of(jaxdaw.Optimiser(kind="sgd", learning_rate=2, halving_share=0.3), {})
    assert (
        optimiser.step(jnp.zeros(1), optimiser.init(jnp.zeros(1)), jnp.ones(1), Clock(tick, 4, 100), 0.5)[0] == -share
    )


def test_fixed_scaling_by_hand():
    observed = (Choices((), "int64", (2,), (0,)), Box((3,), "float32", (0.0, -np.inf, 1.0), (4.0, np.inf, 1.0)))
    spaces, observation = Spaces(observed, ((0,), (1,)), observed[0]), (jnp.ones(1), jnp.array([[4.0, 15, 1]]))
    close(Normaliser.fixed(spaces, (), ())(observation)[1], [[0.5, 0.75, 0]])
    close(Normaliser.fixed(spaces, (0, 1, 2), (2, 7, 0.5))(observation)[1], [[2, 2, -2]])
    with pytest.raises(jaxdaw.InputError, match="observation_widths has 2 numbers, but there are 3 to scale"):
        Normaliser.fixed(spaces, (), (1, 2))
    moments = with_a_growing_batch_and_fixed_scales().normaliser.moments[0]
    close(moments.std, [9.6, 20, 0.8378, 20], 1e-4)
