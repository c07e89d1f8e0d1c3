import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import close, quickly
from oracles import rlax

from jaxdaw import Optimiser
from jaxdaw.agents.ppo.update import clipped_policy_loss, value_loss
from jaxdaw.core.clock import Clock
from jaxdaw.core.losses import error_loss
from jaxdaw.core.normalisation import RunningMeanStd
from jaxdaw.core.optimiser import ScheduledOptimiser
from jaxdaw.core.returns import generalised_advantages, n_step_return, returns_so_far, td_errors

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def normal(seed, *shape):
    return jnp.asarray(np.random.default_rng(seed).normal(size=shape), jnp.float32)


def test_error_losses():
    errors = 2 * normal(0, 100)
    close(error_loss("huber", errors), rlax.huber_loss(errors))
    close(error_loss("squared", errors), rlax.l2_loss(errors))
    close(error_loss("l1", jnp.array([-2.0, 0.5])), [2, 0.5])


def test_policy_loss_and_its_gradient_match_rlax():
    ratio, advantage = jnp.exp(normal(0, 100) / 3), normal(1, 100)
    ours = quickly(jax.value_and_grad(lambda r: clipped_policy_loss(ratio=r, advantage=advantage, clip=0.2)))(ratio)
    theirs = quickly(jax.value_and_grad(lambda r: rlax.clipped_surrogate_pg_loss(r, advantage, 0.2)))(ratio)
    jax.tree.map(close, ours, theirs)


def test_value_clipping_takes_the_worse_error():
    arguments = {"value": jnp.array([2.0, -1.0]), "old_value": jnp.zeros(2), "target": jnp.array([2.0, 2.0])}
    close(value_loss(**arguments, clip=None), (0 + 9) / 4)
    close(value_loss(**arguments, clip=0.5), (1.5**2 + 9) / 4)


def test_advantages_match_rlax_episode_by_episode():
    close(*quickly(both_advantages)())


def both_advantages():
    """Four episodes: terminated, truncated, both at once, and cut by the rollout's end."""
    episodes = [(3, True), (4, False), (1, True), (5, False)]
    columns, expected = [], []
    for seed, (length, terminates) in enumerate(episodes):
        rewards, values = normal(seed, length), normal(seed + 10, length + 1)
        terminated = (jnp.arange(length) == length - 1) & terminates
        expected.append(rlax.truncated_generalized_advantage_estimation(rewards, 0.9 * ~terminated, 0.8, values))
        columns.append((rewards, values[:-1], values[1:], terminated, jnp.arange(length) == 0))
    names = ("rewards", "values", "next_values", "terminated", "first")
    joined = dict(zip(names, map(jnp.concatenate, zip(*columns, strict=True)), strict=True))
    first = joined.pop("first")
    errors, cut = td_errors(**joined, gamma=0.9), len(first) // 2
    later, tail = generalised_advantages(errors=errors[cut:], first=first[cut:], decay=0.72, later=jnp.float32(0))
    _, head = generalised_advantages(errors=errors[:cut], first=first[:cut], decay=0.72, later=later)
    return jnp.concatenate([head, tail]), jnp.concatenate(expected)


def test_n_step_sums_stop_at_the_first_break():
    continues = jnp.array([[False, True, True], [True, False, True], [True, True, False]])
    total, length = n_step_return(rewards=jnp.array([[1.0] * 3, [2.0] * 3, [4.0] * 3]), continues=continues, gamma=0.5)
    assert (total.tolist(), length.tolist()) == ([3, 1, 2], [3, 1, 2])


def test_returns_so_far_restart_with_the_episode():
    first = jnp.array([False, False, True, False])
    assert returns_so_far(carried=jnp.float32(4), rewards=jnp.ones(4), first=first, gamma=0.5).tolist() == [
        3,
        2.5,
        1,
        1.5,
    ]


def test_running_moments_equal_those_of_all_the_data():
    @quickly
    def moments_of(data):
        moments = RunningMeanStd.empty((2,))
        for batch in jnp.split(data, [1, 8, 40]):
            moments = moments.including(batch)
        return moments

    data = 100 + 3 * np.asarray(normal(0, 60, 2))
    moments = moments_of(data)
    close(moments.mean, data.mean(0))
    close(moments.variance, data.var(0), 1e-4)


RATE = optax.linear_schedule(0.1, 0.05, 4)


@pytest.mark.parametrize(
    ("settings", "reference"),
    [
        ({"kind": "sgd"}, optax.sgd(RATE)),
        ({"kind": "adam", "epsilon": 0.1}, optax.adam(RATE, eps=0.1)),
        ({"kind": "rmsprop", "square_decay": 0.9}, optax.rmsprop(RATE, 0.9, eps_in_sqrt=False)),
        ({"kind": "sgd", "max_gradient_norm": 1}, optax.chain(optax.clip_by_global_norm(1), optax.sgd(RATE))),
    ],
)
def test_descent_matches_optax_and_holds_its_last_rate(settings, reference):
    optimiser = ScheduledOptimiser.of(Optimiser(learning_rate=0.1, final_rate_share=0.5, **settings), {})
    ours = theirs = {"a": normal(0, 3), "b": normal(1, 2, 2)}
    our_state, their_state = optimiser.init(ours), reference.init(theirs)
    for tick in range(7):
        gradients = {"a": normal(tick, 3), "b": normal(tick + 9, 2, 2)}
        ours, our_state = optimiser.step(ours, our_state, gradients, Clock(jnp.int32(tick), 2, 4))
        updates, their_state = reference.update(gradients, their_state)
        theirs = optax.apply_updates(theirs, updates)
    jax.tree.map(close, ours, theirs)
