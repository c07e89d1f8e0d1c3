import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import close
from oracles import rlax
from toy_envs import Chain, MaskedChain, Steady

from jaxdaw import DQN, Trainer
from jaxdaw.agents.common.held_actions import HeldActions
from jaxdaw.core.clock import Clock
from jaxdaw.core.normalisation import Normaliser
from jaxdaw.core.spaces import Choices
from jaxdaw.core.steps import Percept
from jaxdaw.policies.q_policy import JointActions, QPolicy

QUICK = {"batch_size": 32, "prefill_steps": 40, "target_updates": 10, "network": {"hidden": [16]}}


def trained(env, steps=8000, **settings):
    optimiser = {"learning_rate": 0.01, "final_rate_share": 0}
    trainer = Trainer(
        DQN(**QUICK | {"optimiser": optimiser, "normalise_rewards": False} | settings), env=env, steps=steps
    )
    return jax.jit(lambda: trainer.train(trainer.init(0)))()


def first_rows(replay, count):
    return jax.device_get(jax.jit(lambda table: table.read(jnp.arange(count)))(replay.table))


def q_values(state, *observations):
    values = jax.jit(lambda network, normaliser, seen: network(normaliser(seen)))
    return values(state.agent.learner.online, state.agent.normaliser, (np.float32(observations)[:, None],))


class Either(Steady):
    """Half of its episodes show 1 and terminate at once. The others show 0, and reach the time limit."""

    def reset(self, key):
        ends = jax.random.bernoulli(key)
        return ends, jnp.float32([ends])

    def step(self, key, ends, action):
        return ends, jnp.float32([ends]), 1.0, ends


def test_time_limits_bootstrap_and_terminations_do_not():
    close(q_values(trained(Either(), gamma=0.9, normalise_observations=False), 0, 1), [[10, 10], [1, 1]], 0.02)


@pytest.mark.parametrize(
    "settings",
    [
        {"double": False, "duelling": False, "loss": "huber", "target_updates": 1, "target_blend": 0.1},
        {"loss": "l1", "reduction": "sum", "minibatches": 2, "replay": {"prioritised": True}},
    ],
)
def test_a_chain_gets_its_optimal_values(settings):
    state = trained(Chain, gamma=0.5, n_step=1, **settings)
    close(q_values(state, 0, 1, 2), [[2.75, 2.75], [2.5, 3.5], [1, 3]], 0.02)


def test_forbidden_actions_are_neither_taken_nor_bootstrapped_from():
    state = trained(MaskedChain, n_step=1, gamma=1)
    close(q_values(state, 0), [[0, 10]], 0.05)
    stored = first_rows(state.agent.replay, 8000)
    assert not stored.action[~stored.before.first].any()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_one_draw_makes_sequential_updates_and_reprioritises():
    """The oracle is Rlax's double Q-learning error, with plain SGD written out."""
    settings = DQN(
        envs=1,
        n_step=1,
        gamma=0.9,
        batch_size=4,
        minibatches=2,
        prefill_steps=30,
        normalise_observations=False,
        optimiser={"kind": "sgd", "learning_rate": 0.1, "final_rate_share": 1, "max_gradient_norm": None},
        replay={"capacity": 64, "prioritised": True, "replacement": False, "importance_start": 1, "exponent": 0.5},
        network={"hidden": [8]},
    )
    trainer = Trainer(settings, env="CartPole-v1")
    state = jax.jit(lambda: trainer.train(trainer.init(0), 50))().agent
    key, clock = jax.random.key(0), Clock(jnp.int32(50), 1, 100)
    learned, _ = jax.jit(lambda: trainer._plan.agent.learn(state, clock, key))()
    _, slots, _ = jax.jit(lambda: state.replay.sample(key, 8, replacement=False, importance=1))()
    priorities = state.replay.priorities.get(slots)

    @jax.jit
    def step(online, rows, weights):
        def loss(network):
            t = state.replay.table.read(rows)
            values = (
                network(t.before.observation),
                state.learner.target(t.after.observation),
                online(t.after.observation),
            )
            errors = jax.vmap(rlax.double_q_learning)(
                values[0], t.action[:, 0], t.after.reward / 4, 0.9 * ~t.terminated, *values[1:]
            )
            return (weights * rlax.l2_loss(errors)).mean(), errors

        gradients, errors = jax.grad(loss, has_aux=True)(online)
        return jax.tree.map(lambda w, g: w - 0.1 * g, online, gradients), errors

    online = state.learner.online
    for rows, weights in zip(slots.reshape(2, 4), (priorities.min() / priorities).reshape(2, 4), strict=True):
        online, errors = step(online, rows, weights)
        close(learned.replay.priorities.get(rows), np.sqrt(np.abs(errors) + 1e-6))
    jax.tree.map(close, learned.learner.online, online)


def test_updates_and_target_moves_keep_coprime_periods_with_many_copies():
    settings = DQN(
        **QUICK | {"envs": 8, "prefill_steps": 16, "update_ticks": 3, "target_updates": 5, "target_blend": 0.25}
    )
    trainer = Trainer(settings, env="CartPole-v1")

    def tick(state, _):
        state = trainer.train(state, 8)
        learner = state.agent.learner
        return state, (learner.updates, *(jax.tree.leaves(net)[0][0, 0] for net in (learner.online, learner.target)))

    updates, online, target = jax.jit(lambda: jax.lax.scan(tick, trainer.init(0), length=60)[1])()
    assert updates.tolist() == [count // 3 for count in range(1, 61)]
    assert (np.flatnonzero(np.diff(target)) + 2).tolist() == [15, 30, 45, 60]
    close(target[14], 0.25 * online[14] + 0.75 * target[13], 1e-6)


def test_epsilon_comes_from_the_step_count():
    paper = Trainer("dqn/maze-paper")._plan.agent
    close(paper.epsilon(Clock(jnp.int32(562_500), 1, 562_500)), 0.55)
    agent = Trainer(DQN(epsilon_share=0.5, epsilon_end=0.2), env="Maze")._plan.agent
    close([agent.epsilon(Clock(jnp.int32(tick), 4, 200)) for tick in (0, 50, 100, 900)], [1, 0.6, 0.2, 0.2])


def test_a_random_action_is_held_for_a_heavy_tailed_time_within_its_episode_and_its_mask():
    envs = 40_000
    actions = JointActions(Choices((), "int32", (4,), (0,)))
    greedy = QPolicy(lambda observation: observation[0], Normaliser((None,)), actions, jnp.float32(0.5))
    values = jnp.tile(jnp.arange(4.0), (envs, 1))
    percept = Percept((values,), jnp.ones((envs, 4), bool), jnp.zeros(envs), jnp.zeros(envs, bool))
    act = jax.jit(lambda held, percept, seed: held.act(greedy, percept, 5, jax.random.key(seed)))

    held, action = jax.device_get(act(HeldActions.none(envs), percept, 0))
    close(np.bincount(action[:, 0]) / envs, [1 / 8, 1 / 8, 1 / 8, 5 / 8], 0.01)
    # Half of the copies start a hold, which lasts at least n ticks with the chance 1 / n, and at most 5.
    close([np.mean(held.ticks_left + 1 >= n) for n in range(2, 7)], [1 / 4, 1 / 6, 1 / 8, 1 / 10, 0], 0.01)

    holding = HeldActions(choice=np.ones(envs, np.int32), ticks_left=np.full(envs, 2, np.int32))
    held, action = jax.device_get(act(holding, percept, 1))
    assert (action == 1).all() and (held.ticks_left == 1).all()
    _, action = act(holding, percept._replace(first=~percept.first), 2)
    close(np.mean(action == 1), 1 / 8, 0.01)
    _, action = act(holding, percept._replace(action_mask=percept.action_mask.at[:, 1].set(False)), 3)
    assert np.unique(action).tolist() == [0, 2, 3]


def test_greedy_collection_restarts_acts_greedily_and_pauses_learning():
    changes = {"exploring_ticks": 10, "greedy_ticks": 6, "prefill_steps": 8, "batch_size": 2}
    trainer = Trainer("dqn/maze-paper", agent=changes)
    state = jax.jit(lambda: trainer.train(trainer.init(0), 8 + 2 * 16))().agent
    stored = first_rows(state.replay, 40)
    assert np.flatnonzero(stored.before.first).tolist() == [0, 18, 24, 34]
    assert not stored.terminated.any()
    assert state.learner.updates == 2 * 10 * 4
    values = jax.jit(lambda network: network(stored.before.observation))(state.learner.online)
    greedy = np.argmax(np.asarray(values), axis=1) == stored.action[:, 0]
    assert greedy[34:].all() and not greedy[24:34].all()


@pytest.mark.parametrize(("seeds", "replacement"), [(1, True), (1, False), (2, True), (2, False)])
def test_the_compiled_program_never_copies_the_replay(seeds, replacement):
    replay = {"capacity": 16 * 7001, "prioritised": True, "replacement": replacement}
    trainer = Trainer(DQN(**QUICK, replay=replay), env="CartPole-v1")
    init, train = (jax.vmap(trainer.init), jax.vmap(trainer.train)) if seeds > 1 else (trainer.init, trainer.train)
    shapes = jax.eval_shape(init, jnp.arange(seeds) if seeds > 1 else 0)
    program = jax.jit(train, donate_argnums=0).lower(shapes).compile().as_text()
    large = re.findall(r"= \w+\[[\d,]*(?:112016|7001)[\d,]*\]\S* ([\w-]+)\(", program)
    assert large and not {"copy", "select", "transpose", "broadcast"} & set(large)
