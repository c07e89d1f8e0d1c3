import csv
import functools
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import arrays, close, quickly, same
from manual_loss import Munchausen
from toy_envs import Chain, Lives

import jaxdaw
from jaxdaw.settings.fields import updated

NARROW = {"network": {"hidden": [8, 8]}}
SMALL = jaxdaw.Tandem(
    envs=2,
    batch_size=8,
    prefill_steps=20,
    target_updates=7,
    capacity=60,
    episode_steps=300,
    active=NARROW,
    passive=NARROW,
)


def trainer_of(**changes):
    settings = updated(SMALL, {name.replace("__", "."): value for name, value in changes.items()})
    return jaxdaw.Trainer(settings, "CartPole-v1", steps=240)


@functools.cache
def history(ticks=(60,), **changes):
    """The agent's state at the start, and after each of `ticks`, in a run of 120."""
    trainer = trainer_of(**changes)
    states, train = [quickly(trainer.init)(0)], quickly(trainer.train)
    for tick in ticks:
        states.append(train(states[-1], 2 * (tick - states[-1].tick)))
    return jax.device_get([state.agent for state in states])


def equal(first, second):
    return all(np.array_equal(*pair) for pair in zip(*map(jax.tree.leaves, (first, second)), strict=True))


def near(first, second):
    """Programs that differ may round differently."""
    pairs = zip(*map(jax.tree.leaves, (first, second)), strict=True)
    return all(np.allclose(*pair, rtol=1e-4, atol=1e-5) for pair in pairs)


def test_learners_that_start_equal_stay_equal_and_others_start_apart():
    start, end = history(same_start=True)
    assert near(*end.pair) and not near(start.pair.active.online, end.pair.active.online)
    start = history()[0].pair
    assert not near(start.active.online, start.passive.online) and equal(start.passive.online, start.passive.target)


OTHER_PASSIVE = {"passive__loss": "qr", "passive__quantiles": 3, "passive__optimiser__kind": "centred_rmsprop"}
OTHER_PASSIVE |= {"passive_updates": 3, "passive_capacity": 200, "own_data_share": 0.25}


def test_the_active_learner_never_depends_on_the_passive_one():
    other = history((60, 200), **OTHER_PASSIVE)[1]
    plain = history()[1]
    returns = plain.replay[0].outcomes
    assert near((plain.pair.active, returns), (other.pair.active, other.replay[0].outcomes[: len(returns)]))
    assert other.pair.passive.updates == 3 * other.pair.active.updates == 3 * other.rounds > 100
    assert not equal(*(replay.buffer.table.read().action for replay in other.replay))


def test_tied_layers_follow_the_active_learner_even_when_only_it_trains():
    start, end = history(tied_layers=1, training="active")
    layers = [state.pair.passive.online.model.mlp.layers for state in (start, end)]
    assert near(layers[1][0], end.pair.active.online.model.mlp.layers[0]) and equal(layers[0][1:], layers[1][1:])
    assert equal(start.pair.passive.optimiser, end.pair.passive.optimiser)
    assert not equal(start.pair.passive.target, end.pair.passive.target)


def test_passive_training_by_a_users_loss_leaves_the_active_learner_alone():
    trainer = jaxdaw.Trainer(
        updated(SMALL, {"training": "passive"}), "CartPole-v1", steps=120, passive_loss=Munchausen()
    )
    start = quickly(trainer.init)(0)
    end = quickly(trainer.train)(start)
    before, after = start.agent.pair, end.agent.pair
    assert equal(before.active, after.active) and not near(before.passive.online, after.passive.online)
    means = end.metrics.means(end.metrics.names)
    assert -0.9 < means["loss_passive.bonus"] < 0 and "loss_active.bonus" not in means


@pytest.mark.parametrize(("kind", "loss"), [("fixed_replay", "double_q"), ("policy_evaluation", "sarsa")])
def test_a_fork_copies_the_active_learner_and_then_holds_it(kind, loss):
    _, fork, end = history((60, 120), fork__kind=kind, fork__share=0.5, passive__loss=loss)
    assert near(*fork.pair) and near(fork.pair.active.online, history()[1].pair.active.online)
    assert equal((fork.pair.active.online, fork.normaliser), (end.pair.active.online, end.normaliser))
    assert end.pair.passive.updates == fork.pair.passive.updates + 60
    assert equal(fork.replay, end.replay) == (kind == "fixed_replay")


def test_each_groundhog_day_starts_from_the_fork():
    _, fork, *later = history((60, 80, 81, 100, 101), fork__kind="groundhog_day", fork__share=0.5, fork__day_steps=40)
    assert [state.pair.active.updates - fork.rounds for state in later] == [20, 1, 20, 1]
    assert near(later[-1].groundhog.morning, fork.pair.active) and later[-1].pair.passive.updates == fork.rounds + 41


def test_passive_batches_mix_in_its_own_data_and_reach_further_back():
    agent = trainer_of(**OTHER_PASSIVE)._plan.agent
    state = jax.device_put(history((60, 200), **OTHER_PASSIVE)[2])
    draws = quickly(jax.vmap(lambda key: agent._passive_sample(state, key, None)))
    seen = draws(jax.random.split(jax.random.key(0), 750)).transition.before.observation[0][..., 0].ravel()
    own = np.isin(seen, state.replay[1].buffer.table.read().before.observation[0][:, 0])
    close(own.mean(), 0.25, 0.02)
    assert len(set(seen[~own].tolist())) == 200 and state.replay[0].counts(SMALL.capacity).sum() == 60


def test_both_learners_find_a_chains_values_and_the_active_ones_errors_vanish():
    learner = {"network": {"hidden": [16]}, "optimiser": {"learning_rate": 0.01, "final_rate_share": 0}}
    agent = {"gamma": 0.5, "epsilon_end": 0.01, "prefill_steps": 400, "target_updates": 10, "active": learner}
    run = jaxdaw.train("tandem", Chain, steps=8000, agent=agent | {"passive": learner | {"loss": "double_q_pv"}})
    for name in ("active", "passive"):
        close(run.policy(name=name).scores([[0], [1], [2]]), [[2.75, 2.75], [2.5, 3.5], [1, 3]], 0.03)
    last = run.metrics()[-1]
    assert last["mc_error_active"] < 0 and last["mc_error_abs_active"] < 0.15 and run.summary["gap"] is not None


def test_duelling_learners_find_the_two_step_values_of_random_play():
    """The second reward is that of a random action, and only the value after it is the best action's."""
    learner = {"network": {"hidden": [16]}, "optimiser": {"learning_rate": 0.01, "final_rate_share": 0}}
    agent = {"gamma": 0.5, "n_step": 2, "duelling": True, "epsilon_end": 1, "target_updates": 10}
    agent |= {"normalise_rewards": False}
    trainer = jaxdaw.Trainer("tandem", Chain, steps=8000, agent=agent | {"active": learner, "passive": learner})

    @quickly
    def values_of_both():
        state = trainer.train(trainer.init(0)).agent
        return [each.online(state.normaliser((jnp.arange(3.0)[:, None],))) for each in state.pair]

    close(values_of_both(), [[[2.5, 2.5], [2, 3], [1, 3]]] * 2, 0.06)


def test_quantiles_spread_over_a_random_reward():
    class Gamble(Chain):
        def step(self, key, count, action):
            return count, jnp.zeros(1), 40.0 * jax.random.uniform(key), True

    optimiser = {"learning_rate": 0.1, "final_rate_share": 0}
    settings = jaxdaw.DQN(
        loss="qr", quantiles=4, epsilon_end=1, duelling=False, optimiser=optimiser, network={"hidden": [8]}
    )
    trainer = jaxdaw.Trainer(settings, Gamble, steps=12_000)
    state = jax.jit(lambda: trainer.train(trainer.init(0)))().agent
    quantiles = quickly(lambda: state.learner.online.outputs((jnp.zeros((1, 1)),))[0].T)()
    np.testing.assert_allclose(state.rewards.units.unit * quantiles, [[5, 15, 25, 35]] * 2, atol=1.5)


@pytest.mark.parametrize("preset", ["dqn", "ppo"])
def test_values_stop_at_a_lost_life_but_returns_stay_raw(preset):
    """Three steps pay 5 each, and the second costs a life."""
    optimiser, agent = {"learning_rate": 0.02, "final_rate_share": 0}, {"gamma": 0.5}
    agent |= {"rewards": {"clip": 1, "end_at_lost_life": True}}
    if preset == "dqn":
        agent |= {"prefill_steps": 40, "target_updates": 10, "optimiser": optimiser, "network.hidden": []}
    else:
        agent |= {"normalise_rewards": False, "rollout_ticks": 12, "critic_optimiser": optimiser, "critic.hidden": []}
    run = jaxdaw.train(preset, Lives, steps=4000, agent=agent, out="run", eval_steps=4000, log_steps=2000)
    assert run.summary["eval_return"] == [15] and run.metrics()[-1]["episode_return"] == 15
    if preset == "dqn":
        close(run.policy().scores([0, 1, 2]).mean(axis=1), [1.5, 1, 1], 0.02)
    else:
        state = {key: value for (_, key), value in arrays("run", "state-0").items() if "critic.mlp" in key}
        weight, bias = (state[f"agent.learner.critic.mlp.layers.0.{part}"] for part in ("weight", "bias"))
        close((weight + bias)[:3, 0], [1.5, 1, 1], 0.02)


def table(path):
    with Path(path).open() as file:
        return list(csv.DictReader(file))


OPTIONS = {"env": "CartPole-v1", "steps": 600, "eval_steps": 200, "log_steps": 70, "eval_episodes": 3}


def test_results_have_a_row_for_each_iteration_and_survive_a_stop():
    whole = jaxdaw.train(SMALL, out="whole", **OPTIONS)
    jaxdaw.train(SMALL, out="broken", callback=lambda progress: progress.steps > 280, **OPTIONS)
    Path("broken/results.csv").write_text(Path("whole/results.csv").read_text())
    jaxdaw.resume("broken")
    rows, timeless = table("whole/results.csv"), lambda row: {k: v for k, v in row.items() if "rate" not in k}
    assert same(arrays("whole"), arrays("broken")) and len(table("broken/results.csv")) == 4
    for ours, theirs in zip(map(timeless, rows), map(timeless, table("broken/results.csv")), strict=True):
        assert {k: v and pytest.approx(float(v), 1e-5) for k, v in ours.items()} == {
            k: v and float(v) for k, v in theirs.items()
        }

    each = ("eval_episode_return", "eval_num_episodes", "eval_frame_rate", "normalized_return")
    each += ("capped_normalized_return", "human_gap")
    assert list(rows[0]) == [
        *(f"{name}_{role}" for role in ("active", "passive") for name in each),
        *("iteration", "frame", "train_episode_return", "train_num_episodes", "train_frame_rate"),
        *("loss_active", "loss_passive", "frac_diff_argmax", "mc_error_active", "mc_error_passive"),
        *("mc_error_abs_active", "mc_error_abs_passive"),
    ]
    assert [(row["iteration"], row["frame"]) for row in rows] == [(str(n), str(200 * n)) for n in range(4)]
    assert not any(row["human_gap_active"] or row["normalized_return_passive"] for row in rows)
    assert rows[0]["loss_active"] == "" and float(rows[0]["eval_episode_return_passive"]) > 0
    assert float(rows[-1]["eval_episode_return_passive"]) == whole.summary["eval_return_passive"][0]

    jaxdaw.train(SMALL, out="coarse", seeds=2, **OPTIONS | {"log_steps": 200})
    assert sorted(path.name for path in Path("coarse").glob("results*")) == ["results-0.csv", "results-1.csv"]
    for fine, coarse in zip(rows[1:], table("coarse/results-0.csv")[1:], strict=True):
        for name in ("train_episode_return", "train_num_episodes", "loss_passive", "mc_error_active"):
            close(float(fine[name]), float(coarse[name]))


def test_a_resume_without_replay_says_so_and_collects_before_it_learns(command):
    first = jaxdaw.train(SMALL, out="run", checkpoint_replay=False, **OPTIONS)
    assert not any("replay" in key for _, key in arrays("run"))
    status, _, said = command("resume", "run", "--steps", 700)
    assert status == 0 and "empty replay" in said and "collects 20 steps" in said
    assert 0 < jaxdaw.load("run").summary["updates"] - first.summary["updates"] <= 40
    jaxdaw.train(SMALL, out="kept", **OPTIONS)
    assert "Resuming from step 600, with its saved replay." in command("resume", "kept", "--steps", 700)[2]
    assert jaxdaw.load("kept").summary["updates"] == first.summary["updates"] + 50


def test_an_evaluation_can_fill_a_budget_of_steps():
    jaxdaw.train(SMALL, out="run", **OPTIONS | {"steps": 200, "eval_least_steps": 1000})
    for row in table("run/results.csv"):
        episodes, length = int(row["eval_num_episodes_active"]), float(row["eval_episode_return_active"])
        assert episodes % 3 == 0 and 1000 <= round(episodes * length) < 1000 + 15 * length


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("tandem --agent.passive.loss qr", "passive.loss is qr, which needs a quantile network"),
        ("tandem --agent.active.quantiles 5", "active.quantiles is 5, so active.loss must be qr"),
        ("dqn --agent.loss qr", "needs a quantile network"),
        ("tandem --agent.tied-layers 3", "at most 2: the output layer is never tied"),
        ("tandem --agent.tied-layers 2 --agent.passive.network.hidden 64,32", "layer 2 has the shape (64, 64)"),
        ("tandem --agent.tied-layers 1 --agent.active.loss qr --agent.active.quantiles 5", "without quantiles"),
        ("tandem --agent.fork.kind fixed_policy --agent.passive.network.hidden 8", "active.network.hidden"),
        ("tandem --agent.n-step 2 --agent.passive.loss sarsa", "passive.loss is sarsa, which needs 1"),
        ("tandem --agent.passive.loss mc_return --agent.episode-steps 5", "Raise --agent.episode-steps"),
        ("tandem --agent.fork.kind policy_evaluation", "must be sarsa or mc_return"),
        ("tandem --agent.fork.kind fixed_replay --checkpoint-replay false", "cannot be filled again"),
        ("tandem --agent.fork.kind fixed_replay --steps 2000", "step 500, before anything is learned"),
        ("tandem/pong-paper --agent.passive.loss qr --agent.passive.quantiles 201", "passive.network.shared_bias off"),
        ("tandem --env Pendulum-v1", "needs discrete actions"),
        ("tandem/pong-paper --env atari/Pong --agent.capacity 4e8", "Lower agent.capacity"),
        ("tandem/pong-paper --env atari/Pnog", "Did you mean 'pong'"),
    ],
)
def test_refusals(command, flags, message):
    status, _, said = command("train", *flags.split(), *["--env", "CartPole-v1"] * ("--env" not in flags))
    assert status == 2 and message in said and not Path("runs").exists()
