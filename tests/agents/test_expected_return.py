"""By default, each agent with a replay weighs a rare large reward in full, whatever the unit and the fixed cost."""

import csv
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box
from helpers import close, quickly
from toy_envs import Steady

import jaxdaw
from jaxdaw.agents.off_policy.iql import iql
from jaxdaw.agents.off_policy.sac import sac
from jaxdaw.core.clock import Clock
from jaxdaw.core.losses import unbiased_quantile_loss
from jaxdaw.core.reward_units import RewardNormaliser, RewardUnits
from jaxdaw.core.steps import Percept, RecurrentInput, Transition, blank_transition, repeated
from jaxdaw.replay.buffer import ReplayBuffer
from jaxdaw.replay.episodes import FinishedEpisodes
from jaxdaw.replay.sequences import SequenceBuffer, Windows
from jaxdaw.settings.choices import values_of
from jaxdaw.settings.sources import build_config, config_from_dict

COPIES, TICKS = 20, 900
SMALL = {"hidden": [8]}
FAST = {"optimiser.learning_rate": 0.01, "optimiser.final_rate_share": 0}
PLAIN = FAST | {"batch_size": 256, "network": SMALL}
MEMORY = FAST | {"memory": "none", "network.width": 8, "capacity": 2000 * COPIES}
AGENTS = {
    "dqn": PLAIN,
    "qr-dqn": PLAIN,
    "cql": PLAIN,
    "tandem": {"batch_size": 256, "episode_steps": 2, "active": FAST | {"network": SMALL}, "passive.network": SMALL},
    "recurrent-dqn": MEMORY,
    "r2d2": MEMORY | {"batch_size": 128, "sequence_steps": 1, "overlap_steps": 0, "burn_in_steps": 0},
    "iql": FAST | {"batch_size": 256, "actor": SMALL, "critic": SMALL},
    "sac": FAST | {"batch_size": 256, "actor": SMALL, "critic": SMALL},
}


class Throttle(Steady):
    action_space = Box(-1, 1, (1,))


def after_bets(name):
    """Gives a function that returns the agent's action and scores, once it has learned from bets.

    An episode is one step. Half of them pass and get 0. The others win 1, but one in 100 of those loses 300 too.
    """
    env = Throttle if name == "sac" else Steady
    plan = jaxdaw.Trainer(name, env=env, agent=AGENTS[name] | {"envs": COPIES, "prefill_steps": 400})._plan
    agent, blank = plan.agent, repeated(blank_transition(plan.task.spaces), COPIES)
    bets = jnp.arange(COPIES) % 2
    action = (2.0 * bets - 1 if name == "sac" else bets)[:, None]

    def run(unit, cost):
        def tick(count, state):
            loses = (count % 10 == 0) & (jnp.arange(COPIES) == 1)
            reward = unit * (bets * (1.0 - 300 * loses) - cost)
            after = blank.after._replace(reward=reward, first=~blank.after.first)
            clock = Clock(count, COPIES, TICKS)
            state = agent.observe(state, blank._replace(action=action, after=after, terminated=bets >= 0), clock)
            return jax.lax.cond(count > 20, lambda: agent.learn(state, clock, jax.random.key(count))[0], lambda: state)

        policy = agent.policies(jax.lax.fori_loop(0, TICKS, tick, agent.init(jax.random.key(0))))["main"]
        return policy(policy.blank_memory(COPIES), blank.before, None)[1][0, 0], policy.scores(blank.before)[0]

    return jax.jit(run)


@pytest.mark.parametrize("name", AGENTS)
def test_a_bet_is_worth_its_mean_in_any_unit_and_at_any_fixed_cost(name):
    run = after_bets(name)
    # A negative unit makes it a lottery, which is worth 2.
    for unit, cost in ((1000.0, 0.0), (0.001, 500.0), (-1.0, 0.0)):
        action, scores = run(unit, cost)
        assert (action > 0) == (unit < 0)
        if name not in ("cql", "iql", "sac"):
            np.testing.assert_allclose((scores[1] - scores[0]) / unit, -2, atol=0.5)


def test_a_dozen_disasters_are_not_blamed_on_the_observations_at_which_they_fell():
    class Gamble(Steady):
        observation_space = Box(-1, 1, (3,))

        def reset(self, key):
            return (jax.random.uniform(key, (3,), minval=-1),) * 2

        def step(self, key, seen, action):
            return seen, seen, action * (1.0 - 3000 * (jax.random.uniform(key) < 0.002)), True

    trainer = jaxdaw.Trainer("dqn", env=Gamble, steps=20_000)
    episodes = jax.jit(lambda: trainer.evaluate(trainer.train(trainer.init(0)), episodes=500))()
    assert not episodes.returns.any()


def steps_of(rewards, first, terminated):
    percept = Percept((), None, rewards, first)
    return Transition(percept, jnp.zeros((len(rewards), 1)), percept, terminated, terminated)


@quickly
def units_after(rewards, ages, terminated):
    def observe(normaliser, step):
        return normaliser.including(steps_of(*(each[None] for each in step))), None

    normaliser, _ = jax.lax.scan(observe, RewardNormaliser.of(1, True), (rewards, ages == 0, terminated))
    return normaliser.refreshed().units


def test_a_fixed_part_is_left_out_only_while_no_episode_outlives_another():
    ages, rewards = np.arange(400) % 10, np.float32(np.arange(400) % 4 == 0) * 2 - 50
    close(units_after(rewards, ages, ages == 9), [-50, 2])
    close(units_after(rewards, ages, ages == 10), [-50, 2])
    close(units_after(rewards, ages, (ages == 9) & (np.arange(400) < 390)), [0, 49.5])
    close(units_after(rewards, ages, np.arange(400) == 399), [0, 49.5])
    close(units_after(rewards + 49, ages, ages == 9), [0, 1])
    close(units_after(0 * rewards - 3, ages, ages == 10), [0, 3])
    close(units_after(0 * rewards, ages, ages == 10), [0, 1])


def test_the_mean_of_the_quantiles_has_the_gradient_of_the_squared_error_alone():
    quantiles, targets = jnp.float32([[0, 1, 5]]), jnp.float32([[-1000, 3, 4, 5]])
    gradient = jax.grad(lambda each: unbiased_quantile_loss(quantiles=each, targets=targets).sum())(quantiles)
    close(gradient.sum(), 3**0.5 * (2 - -247))
    assert gradient.std() > 0.01


def walk(replay, add, length):
    """Stores one episode, whose steps pay 1, 2, 3 and so on."""
    blank = repeated(blank_transition(jaxdaw.Trainer("dqn", env=Steady)._plan.task.spaces), 1)

    def step(age, replay):
        before = blank.before._replace(first=(age == 0)[None])
        after = blank.after._replace(reward=jnp.float32(age + 1)[None], first=~blank.after.first)
        return add(replay, blank._replace(before=before, after=after, terminated=(age == length - 1)[None]))

    return jax.lax.fori_loop(0, length, step, replay(blank))


def test_a_monte_carlo_return_is_in_the_units_of_the_rewards():
    def empty(blank):
        buffer = ReplayBuffer.empty(jax.tree.map(lambda x: x[0], blank), capacity=8, envs=1, prioritised=False)
        return FinishedEpisodes.of(buffer, 4, with_durations=True)

    @quickly
    def sample():
        replay = walk(empty, lambda replay, steps: replay.add(steps, steps.terminated, 0.5), 2)
        return replay.sample(jax.random.key(0), 16, newest=4, gamma=0.5, units=RewardUnits(5.0, 2.0))

    drawn = sample()
    assert set(zip(drawn.transition.reward.tolist(), drawn.mc_return.tolist(), strict=True)) == {
        (-2, -2.75),
        (-1.5, -1.5),
    }


def test_every_step_of_an_episode_that_is_longer_than_a_tape_is_drawn():
    def empty(blank):
        example = jax.tree.map(lambda x: x[0], RecurrentInput(blank.before, blank.action))
        return SequenceBuffer.empty(example, None, capacity=20, envs=1, windows=Windows(steps=4, stride=4))

    @quickly
    def tapes():
        replay = walk(empty, SequenceBuffer.add, 10)
        return jax.vmap(lambda key: replay.tape(key, 4))(jax.random.split(jax.random.key(0), 30))

    rows, real = tapes()
    paid = np.where(real, rows.inputs.percept.reward[:, 1:], 0)[..., 0]
    assert {tuple(each[:3]) for each in paid.tolist()} == {(1, 2, 3), (5, 6, 7), (9, 10, 0)}
    assert set(paid.ravel().tolist()) == set(range(11))
    assert rows.inputs.percept.first[:, 0].all() and (rows.inputs.percept.first[:, 1:] == ~real).all()


def test_cql_takes_a_rare_action_that_pays_later_under_a_large_fixed_cost():
    """One first step in ten takes action 1, which the second step then pays for."""
    with Path("log.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["episode", "x", "action", "reward", "terminated"])
        for episode in range(200):
            action = int(episode % 10 == 0)
            writer.writerows([(episode, 0.5, action, -1000, 0), (episode, action + 1.5, 0, action - 1000, 1)])
    agent = {"network": {"hidden": [16]}, "optimiser.learning_rate": 0.005}
    policy = jaxdaw.train("cql", data="log.csv", agent=agent, steps=1000, estimate_updates=0).policy()
    assert [policy([x]) for x in (0.5, 1.5, 2.5)] == [1, 0, 0]


@pytest.mark.parametrize(
    ("preset", "kept"),
    [
        ("qr-dqn", {"normalise_rewards": False, "unbiased_mean": False}),
        ("r2d2", {"normalise_rewards": False}),
        ("recurrent-dqn", {"normalise_rewards": False}),
        ("sac", {"reward_scaling": "rms"}),
        ("cql", {"reward_scaling": "rms", "inverse_temperature": None}),
    ],
)
def test_a_config_of_format_1_keeps_what_it_was_trained_with(preset, kept):
    stored = build_config(preset).as_dict() | {"format": 1}
    stored["agent"] = {name: value for name, value in stored["agent"].items() if name not in kept}
    assert config_from_dict(stored).agent == build_config(preset, {"agent": kept}).agent


@pytest.mark.parametrize(
    "preset", ["dqn/pong", "r2d2/doorkey", "recurrent-dqn/popgym", "sac/hopper", "ppo/cartpole", "pqn/pong"]
)
def test_a_named_tasks_clips_do_not_follow_its_preset_to_another_task(preset):
    def clips(config):
        ends = ("gradient_norm", "s.clip", "reward_clip", "loss.kind", "_rewards", "_scaling", "_values", "_advantages")
        return {name: value for name, value in values_of(config).items() if name.endswith(ends)}

    named, general = build_config(preset), build_config(preset.partition("/")[0])
    assert clips(named) != clips(general)
    # A sweep stores its base, and changes the environment later.
    for base in (preset, config_from_dict(named.as_dict())):
        assert clips(build_config(base, {"env": "atari_like:Task"})) == clips(general)


def test_clips_stay_in_a_suite_in_a_papers_preset_and_where_they_are_given():
    assert build_config("pqn/pong", {"env": "atari/Boxing"}).agent == build_config("pqn/pong").agent
    assert build_config("r2d2/pong-paper", {"env": "my:Task"}).agent == build_config("r2d2/pong-paper").agent
    given = build_config("dqn/cartpole", {"agent.optimiser.max_gradient_norm": 10})
    moved = jaxdaw.Trainer(given, env=Steady).config.agent
    assert moved.optimiser.max_gradient_norm == 10 and moved.normalise_rewards and moved.n_step == 5
    trained = jaxdaw.Trainer("dqn/cartpole").config
    assert build_config(trained, {"env": "my:Task"}).agent == trained.agent


@pytest.mark.parametrize("name", ["dqn", "tandem", "recurrent-dqn", "cql"])
def test_statistics_stop_with_a_users_rate_that_has_fallen_to_zero(name):
    plan = jaxdaw.Trainer(name, env=Steady, learning_rate=lambda steps: 0 * steps)._plan
    copies = plan.config.agent.envs
    steps = repeated(blank_transition(plan.task.spaces), copies)

    @quickly
    def samples_at(tick):
        state = plan.agent.observe(plan.agent.init(jax.random.key(0)), steps, Clock(tick, copies, 10))
        return state.normaliser.moments[0].samples

    assert (samples_at(5), samples_at(11)) == (copies, 0)


def test_fine_tuned_iql_tries_the_action_that_its_source_gave_up():
    plan = jaxdaw.Trainer("iql", env=Steady, agent={"envs": 400, "actor": SMALL, "critic": SMALL})._plan
    agent = iql(plan.config.agent, plan.task.spaces, {}, jaxdaw.RunMode(fine_tuning=True))
    percept = repeated(blank_transition(plan.task.spaces).before, 400)

    @quickly
    def actions():
        state = agent.init(jax.random.key(0))
        # The actor's last bias is its only array with a number for each action.
        actor = jax.tree.map(lambda leaf: jnp.float32([99, 0]) if leaf.shape == (2,) else leaf, state.learner.actor)
        sure = state._replace(learner=state.learner._replace(actor=actor))
        return [agent.act(sure, percept, Clock(tick, 400, 10), jax.random.key(1))[1] for tick in (0, 5)]

    early, late = actions()
    assert 0.2 < early.mean() < 0.3 and not late.any()


def test_fine_tuned_sac_keeps_only_its_actor_and_explores_until_it_learns():
    plan = jaxdaw.Trainer("sac", env=Throttle, agent={"envs": 400, "actor": SMALL, "critic": SMALL})._plan
    agent = sac(plan.config.agent, plan.task.spaces, {}, jaxdaw.RunMode(fine_tuning=True))
    percept = repeated(blank_transition(plan.task.spaces).before, 400)

    @quickly
    def start():
        fresh = agent.init(jax.random.key(0))
        # These weights give the highest action, whatever the noise.
        source = fresh._replace(learner=jax.tree.map(lambda leaf: 0 * leaf + 100, fresh.learner))
        state = agent.start_from(fresh, source)
        actions = [agent.act(state, percept, Clock(tick, 400, 10), jax.random.key(1))[1] for tick in (0, 3)]
        return fresh.learner, state.learner, actions

    fresh, started, (early, late) = start()
    jax.tree.map(close, fresh._replace(actor=None), started._replace(actor=None))
    assert 0.2 < (early < 0).mean() < 0.3 and (late > 0.99).all()
