"""Targets against Rlax, and the rules of R2D2 that published code has got wrong."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from helpers import close, quickly
from manual_loss import Munchausen
from oracles import rlax
from toy_envs import Password

import jaxdaw
from jaxdaw.agents.common.sequence_q import StartStates
from jaxdaw.agents.r2d2 import staleness
from jaxdaw.core.clock import Clock
from jaxdaw.core.optimiser import ScheduledOptimiser
from jaxdaw.core.sequence_targets import NStepReturns, inverse_value_rescale, value_rescale
from jaxdaw.policies.recurrent import normalised

KEY = jax.random.key(0)
SMALL = {"envs": 2, "capacity": 400, "prefill_steps": 120, "network": {"width": 8}}
SMALL |= {"memory": {"kind": "gru", "size": 4}, "gamma": 0.9, "n_step": 3, "inputs.previous_reward": True}
R2D2 = SMALL | {"sequence_steps": 4, "overlap_steps": 2, "burn_in_steps": 2, "batch_size": 8, "target_updates": 3}
R2D2 |= {"normalise_rewards": False, "rescale_values": True, "priority_exponent": 0.9}


def test_rescaling_agrees_with_rlax_and_keeps_small_values():
    values = np.float32([-3000, -7, -1, 0, 0.3, 50, 1e5])
    close(value_rescale(values), rlax.signed_hyperbolic(values))
    close(inverse_value_rescale(value_rescale(values)), values)
    close(inverse_value_rescale(values[1:-1]), rlax.signed_parabolic(values[1:-1]), 2e-3)
    close(inverse_value_rescale(value_rescale(jnp.float32(1e-7))) * 1e7, 1)


@pytest.mark.parametrize("n", [1, 3, 9])
def test_n_step_targets_agree_with_rlax_and_shorten_at_each_end(n):
    rewards, discounts, values = np.float32(np.random.default_rng(n).random((3, 12)))
    real = np.arange(12) != 5

    @quickly
    def n_step_targets():
        returns = NStepReturns.of(rewards=rewards[:, None], discounts=discounts[:, None], real=real[:, None], n=n)
        return returns(jnp.asarray(values)[np.arange(12)[:, None] + returns.lengths - 1, None]).ravel()

    ours = np.asarray(n_step_targets())
    for part in (slice(0, 5), slice(6, 12)):
        close(ours[part], rlax.n_step_bootstrapped_returns(rewards[part], discounts[part], values[part], n))


def test_the_cosine_schedule_is_optaxs():
    optimiser = ScheduledOptimiser.of(
        jaxdaw.Optimiser(kind="sgd", learning_rate=2, final_rate_share=0.1, curve="cosine"), {}
    )
    moved = [
        optimiser.step(jnp.zeros(()), optimiser.init(jnp.zeros(())), jnp.ones(()), Clock(tick, 1, 10))[0]
        for tick in (0, 3, 10)
    ]
    close(moved, [-optax.cosine_decay_schedule(2, 10, 0.1)(tick) for tick in (0, 3, 10)])


init = jax.jit(static_argnums=0)(lambda trainer: trainer.init(0))
train = jax.jit(static_argnums=0)(jaxdaw.Trainer.train)


@functools.cache
def warmed():
    """R2D2 after its random steps, on episodes that end both ways, with a target unlike the online network."""
    trainer = jaxdaw.Trainer("r2d2", env=Password(), agent=R2D2, steps=400)
    state = train(trainer, init(trainer), SMALL["prefill_steps"])
    target = jax.tree.map(lambda x: np.float32(-1.5 * np.roll(x, 1)), state.agent.learner.target)
    return trainer, state._replace(agent=state.agent._replace(learner=state.agent.learner._replace(target=target)))


read_table = quickly(lambda table: table.read())


def episodes_of(replay):
    """Each finished episode's first slot and rows. The lanes have not yet wrapped."""
    rows = jax.device_get(read_table(replay.table).row)
    for lane in range(2):
        starts = [at for at in np.flatnonzero(rows.inputs.percept.first[:-1]) if at // replay.lane == lane]
        yield from ((a, jax.tree.map(lambda x, a=a, b=b: x[a:b], rows)) for a, b in itertools.pairwise(starts))


@quickly
def unrolled(network, cue):
    """Every state and Q-value of an episode that is played from its start, padded to one length."""

    def step(state, cue):
        after, values = network.step(state, jax.tree.map(lambda x: x[None], cue))
        return after, (state[0], values[0, 0])

    return jax.lax.scan(step, network.memory.blank(1), cue)[1]


def from_the_start(network, rows):
    padded = jax.tree.map(lambda x: x[np.minimum(np.arange(10), len(x) - 1)], rows.inputs)
    return [np.asarray(x)[: len(rows.terminated)] for x in unrolled(network, padded)]


def test_stored_states_are_the_actors_even_in_the_random_warm_up():
    state, checked = warmed()[1].agent, 0
    stored_states, lengths = quickly(type(state.replay).stored_states), np.asarray(state.replay.lengths)
    for slot, rows in episodes_of(state.replay):
        states = from_the_start(state.learner.online, rows)[0]
        for age in [age for age in range(4, len(states), 2) if lengths[slot + age]]:
            close(np.vstack(stored_states(state.replay, np.int32([slot + age]))[:2]), states[[age - 2, age]])
            checked += 1
    assert checked > 1 and state.learner.updates == 0


def test_an_update_agrees_with_rlax_on_whole_episodes():
    """Double Q, rescaling, time limits, the target's history, short returns at a window's end, and the priority mix.

    Burn-in of the target network from the actor's state is exact only where it reaches back to the episode's start.
    """
    trainer, state = warmed()
    agent, state = trainer._plan.agent, state.agent
    learn, found = quickly(lambda state, key: agent.learn(state, Clock(jnp.int32(61), 2, 200), key)), {}
    for seed in range(12):
        after, metrics = learn(state, jax.random.key(seed))
        found |= {
            slot: value for slot, value in enumerate(np.ravel(after.replay.priorities.leaves)) if value not in (0, 1)
        }
    assert metrics["staleness_first"] < 1e-5 > metrics["staleness_last"]

    empty = init(trainer).agent
    assert all(map(np.array_equal, *map(jax.tree.leaves, (learn(empty, KEY)[0], empty))))

    seen = set()
    for slot, rows in episodes_of(state.replay):
        online, target = (from_the_start(network, rows)[1] for network in state.learner[:2])
        for age in [age for age in (0, 2) if slot + age in found and age < len(online)]:
            now, then = slice(age, min(age + 4, len(online) - 1)), slice(age + 1, age + 5)
            values = rlax.signed_parabolic(target[then][np.arange(len(online[then])), online[then].argmax(axis=1)])
            returns = rlax.n_step_bootstrapped_returns(
                rows.inputs.percept.reward[then], 0.9 * ~rows.terminated[then], values, 3
            )
            errors = np.abs(rlax.signed_hyperbolic(returns) - np.choose(rows.inputs.action[then, 0], online[now].T))
            close(found[slot + age], (0.9 * errors.max() + 0.1 * errors.mean()) ** 0.9, 2e-4)
            seen |= {("ends", bool(rows.terminated[-1]))} if age + 5 >= len(online) else {("age", age)}
            seen |= {"disagree"} if (online[then].argmax(axis=1) != target[then].argmax(axis=1)).any() else set()
    assert seen >= {("ends", True), ("ends", False), ("age", 0), "disagree"}


def test_nothing_of_the_last_episode_is_read_at_a_start():
    state = warmed()[1].agent
    cue = state.replay.table.read(jnp.array([[0, 1]])).row.inputs
    other = cue._replace(action=1 - cue.action, percept=cue.percept._replace(reward=cue.percept.reward + 5))
    read, changed = map(
        quickly(lambda each: state.learner.online.reader(normalised(each, state.normaliser))[0]), (cue, other)
    )
    assert (read[0] == changed[0]).all() and (read[1] != changed[1]).sum() == 3


def test_the_target_moves_by_updates_and_evaluating_changes_nothing():
    trainer, state = warmed()
    moves = []
    for _ in range(7):
        before, state = state, train(trainer, state, 8)
        moves.append(not np.array_equal(*(s.agent.learner.target.embed.dense.weight for s in (before, state))))
    assert moves == [False, False, True, False, False, True, False]
    quickly(trainer.evaluate)(state)
    assert train(trainer, before, 8).agent.learner.online.embed.dense.weight.tolist() == (
        state.agent.learner.online.embed.dense.weight.tolist()
    )
    means = state.metrics.means(trainer._plan.agent.metrics)
    assert means["staleness_first"] > 1e-4 < means["staleness_last"]


def test_each_actor_has_its_own_epsilon_and_beta_follows_its_schedule():
    agent = jaxdaw.Trainer(
        "r2d2", env=Password(), agent={"envs": 8, "importance_start": 0.6, "prefill_steps": 80}
    )._plan.agent
    close(agent.epsilon(Clock(5, 8, 100)), 0.4 ** (1 + np.arange(8)))
    close([agent.beta(Clock(tick, 8, 110)) for tick in (10, 60, 110)], [0.6, 0.8, 1])
    close(staleness(jnp.array([[3.0, -10]]), jnp.array([[0.0, -6]]), jnp.array([True])), 0.5)


def test_tapes_and_segments_have_one_loss():
    """With segments longer than any episode, the same episodes give the same numbers in either layout.

    The layouts differ in their padding, so a user's loss and its metrics must not count that.
    """
    agent = SMALL | {"segment_steps": 10, "batch_steps": 20, "network": {"width": 8, "ensemble": 2}}
    trainer = jaxdaw.Trainer("recurrent-dqn", env=Password(), agent=agent, loss=Munchausen())
    state, q = quickly(lambda: trainer.warmup(trainer.init(0)))().agent, trainer._plan.agent.q
    (slot, first), (_, second), *_ = episodes_of(state.replay)
    rows = jax.tree.map(lambda *x: np.concatenate(x)[:, None], first, second)
    segments = quickly(type(state.replay).read)(state.replay, np.int32([slot, slot + len(first.terminated)]))

    def figures(batch):
        count = batch.real.shape[1]
        blank = state.learner.online.memory.blank(count)
        return q.update(state, batch, StartStates(blank, blank), jnp.ones(count), Clock(30, 2, 99), KEY).metrics

    ours, theirs = map(quickly(figures), (segments, type(segments)(rows, ~rows.inputs.percept.first[1:])))
    jax.tree.map(close, ours, theirs)
    assert ours["batch_steps"] == len(rows.terminated) - 2 and ours["gradient_norm"] > 0 > ours["loss.bonus"]
