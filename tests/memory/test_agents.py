from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import SMALL_PPO, arrays, close, quickly
from safetensors.numpy import load_file
from toy_envs import HostPassword, Password, Quiz, Steady

import jaxdaw
from jaxdaw.agents.diagnostics.gradients_through_time import sensitivities
from jaxdaw.core.steps import Percept
from jaxdaw.runs.logs.csv_log import read_log
from jaxdaw.settings.fields import kinds_of
from jaxdaw.settings.sources import build_config

Q = {"envs": 4, "prefill_steps": 400, "capacity": 3000, "update_ticks": 4, "gamma": 0.8, "network": {"width": 16}}
QUIETLY = {"eval_steps": 10**6, "log_steps": 10**6}
AGENTS = {
    "recurrent-dqn": Q
    | {"batch_steps": 64, "memory": {"size": 8}, "network": {"width": 16, "ensemble": 2, "dropout": 0.02}},
    "r2d2": Q | {"sequence_steps": 6, "overlap_steps": 3, "burn_in_steps": 2, "memory": {"size": 16}},
    "recurrent-ppo": {"envs": 8, "rollout_ticks": 16, "memory": {"kind": "gru", "size": 16}}
    | {"actor.hidden": [16], "critic.hidden": [16]},
}


def score(policy, episodes=40):
    """Plays the host's version of the task, on raw observations."""
    env, total = HostPassword(), 0
    for episode in range(episodes):
        (observation, _), reward, ended = env.reset(seed=episode), None, False
        policy.reset()
        while not ended:
            observation, reward, terminated, truncated, _ = env.step(policy(observation, reward=reward))
            total, ended = total + reward, terminated or truncated
    return total / episodes


@pytest.mark.parametrize("name", AGENTS)
def test_an_agent_remembers(name):
    options = {"env": "toy_envs:Password", "agent": AGENTS[name], "steps": 24_000, "eval_steps": 8000}
    run = jaxdaw.train(name, out="whole", **options)
    assert score(jaxdaw.load("whole").policy()) == 1 and run.summary["eval_return"] == [1]
    rows = list(read_log(run.path / "outputs" / "gradients_through_time-0.csv"))
    assert {row["step"] for row in rows} == {row["step"] for row in run.evaluations()} and rows[-1]["gradient"] > 0
    assert (run.path / "outputs" / "gradients_through_time-0.png").exists() and run.summary["memory_span"][0] >= 1
    policy = run.policy()
    blank = policy.state
    actions = policy(np.array([0, 1]))
    assert policy.state["previous_action"].ravel().tolist() == actions.tolist()
    memories = [each for each in blank if each.startswith("memory")]
    policy.reset([True, False])
    assert memories and all((policy.state[each][0] == blank[each][0]).all() for each in memories)
    assert all(policy.state[each][1].any() for each in memories)
    stored = load_file(run.contents.checkpoint.path / "policies.safetensors")
    prefix = "actor.model" if name == "recurrent-ppo" else "network"
    assert any(each.startswith(f"{prefix}.memory.") for each in policy.weights)
    assert len(policy.weights) == sum(each.startswith("main.") for each in stored)
    if name == "r2d2":
        with pytest.raises(jaxdaw.InputError, match="reward=reward"):
            list(map(run.policy(), [0, 2]))


def test_a_run_whose_replay_was_not_saved_collects_anew_and_goes_on():
    """It has the settings of the agent that remembers, so that the two can share compiled programs."""
    options = {"env": "toy_envs:Password", "agent": AGENTS["recurrent-dqn"], "checkpoint_replay": False, **QUIETLY}
    first = jaxdaw.train("recurrent-dqn", steps=2000, schedule_steps=4000, out="run", **options)
    assert not any("replay" in name for _, name in arrays("run"))
    with pytest.warns(jaxdaw.RunWarning, match="empty replay"):
        second = jaxdaw.resume("run", steps=4000)
    assert second.summary["updates"] == 2 * first.summary["updates"] == 2 * (2000 - 400) // 16


def test_segments_learn_the_value_of_a_time_limited_task():
    agent = Q | {
        "segment_steps": 2,
        "batch_steps": 16,
        "memory": "mingru",
        "gamma": 0.5,
        "normalise_rewards": False,
        "reward_scale": 1.5,
        "inputs.previous_action": False,
    }
    trainer = jaxdaw.Trainer("recurrent-dqn", env=Steady(), agent=agent, steps=12_000)
    percept = Percept((jnp.ones((1, 1)),), None, jnp.zeros(1), jnp.ones(1, bool))

    @quickly
    def scores_and_gauges():
        agent, state = trainer._plan.agent, trainer.train(trainer.init(0)).agent
        return agent.policies(state)["main"].scores(percept), agent.status(state, trainer._plan.clock(3000)).gauges

    scores, gauges = scores_and_gauges()
    close(scores, [[3, 3]], 0.03)
    close(
        [gauges[name] for name in ("replay_density", "best_episode_return", "total_episodes")], [5 / 6, 5, 2400], 0.01
    )


def test_images_and_several_actions_on_the_host_with_every_log():
    agent = Q | {"batch_steps": 32, "memory": "ffm", "diagnostics": {"parameters": True, "activations": True}}
    agent |= {"capacity": 1500}
    run = jaxdaw.train(
        "recurrent-dqn", env=lambda: Quiz("image", "multi"), agent=agent, steps=3000, eval_steps=3000, log_steps=300
    )
    row = run.metrics()[-1]
    assert run.summary["eval_return"] == [0] and (row["epsilon"], row["progress"], row["replay_fill"]) == (0.03, 1, 1)
    close(row["params.embed.dense.weight.norm"], np.linalg.norm(run.policy()._policy.network.embed.dense.weight))
    assert (
        row["error_min"] < row["q_value"] - row["target_mean"] < row["error_max"]
        and row["remembered_std"] > 0
        and row["sampled_per_step"] == 1
    )


@pytest.mark.parametrize("env", [Password(), HostPassword], ids=["compiled", "host"])
def test_environment_info_is_logged_on_request(env):
    run = jaxdaw.train(
        "ppo", env=env, agent=SMALL_PPO, steps=64, log_steps=64, eval_steps=64, env_info=["two", 'say "hi", =1']
    )
    assert (run.metrics()[0]["info.two"], run.metrics()[0]['info.say "hi", =1']) == (2, 7)
    with pytest.raises(jaxdaw.InputError, match="Did you mean 'two'"):
        jaxdaw.train("ppo", env=Password(), env_info=["too"])


def test_an_episode_that_outgrows_the_replay_is_learned_in_pieces():
    agent = Q | {"batch_steps": 4, "capacity": 20, "prefill_steps": 0, "memory": "mingru"}
    with pytest.warns(jaxdaw.RunWarning) as caught:
        run = jaxdaw.train(
            "recurrent-dqn",
            env=Steady(),
            agent=agent | {"diagnostics.gradients_through_time": False},
            steps=64,
            **QUIETLY,
        )
    assert [str(each.message) for each in caught] == run.summary["warnings"] and not run.failed_seeds
    (warning,) = run.summary["warnings"]
    assert "in pieces" in warning and run.summary["updates"]


def test_recurrent_ppo_learns_from_what_it_acted_on():
    """Across rollouts, episode ends and a doubling, learning recomputes the very probabilities that acted."""
    agent = AGENTS["recurrent-ppo"] | {"rollout_doublings": 1, "actor_optimiser.learning_rate": 0}
    trainer = jaxdaw.Trainer("recurrent-ppo", env="popgym/PositionOnlyCartPoleEasy", agent=agent, steps=512)
    state, agent, train = quickly(trainer.init)(0), trainer._plan.agent, quickly(trainer.train)
    # The first policy is nearly uniform, which would hide a wrong memory.
    learner = state.agent.learner
    state = state._replace(
        agent=state.agent._replace(
            learner=learner._replace(actor=jax.tree.map(lambda x: 20 * x if x.shape[-1] == 2 else 4 * x, learner.actor))
        )
    )
    state = train(train(state, 256), 255 - 7)
    acting = state.agent.actor_carry
    state = train(state, 8)
    metrics = state.metrics.means(agent.metrics)
    assert abs(metrics["approx_kl"]) < 1e-6 and metrics["entropy"] < 0.69
    close(state.agent.learner_carry.memories.actor, acting.state, 1e-4)


def test_a_memorys_flags_are_checked_together(command):
    Path("few.yaml").write_text("base: ppo\nagent: {envs: 2}")
    status, _, errors = command("train", "few.yaml", "--agent.memory", "gru", "--agent.minibatches", 2)
    assert status == 2 and "No environment is named" in errors


class Delay(eqx.Module):
    """A user's memory, whose output is its input of two steps ago."""

    width: int

    def blank(self, batch):
        return jnp.zeros((batch, 2, self.width))

    def __call__(self, state, inputs, first, key):
        def step(state, each):
            state = jnp.where(each[1][:, None, None], 0, state)
            return jnp.stack([state[:, 1], each[0]], axis=1), state[:, 0]

        return jax.lax.scan(step, state, (inputs, first))


def test_gradients_through_time_find_the_step_that_matters():
    trainer = jaxdaw.Trainer("recurrent-dqn", env=Password(), agent=Q, memory=lambda width, key: Delay(width))
    policy = quickly(lambda: trainer._plan.agent.policies(trainer.init(0).agent)["main"])()
    percepts = Percept((np.ones((9, 1), np.int32),), None, np.zeros((9, 1), np.float32), np.arange(9)[:, None] == 0)
    assert np.flatnonzero(sensitivities(policy, percepts, 6)).tolist() == [4]


def test_another_package_can_register_a_memory(tmp_path, monkeypatch):
    (tmp_path / "slow.py").write_text(
        "from jaxdaw.settings.fields import setting, settings_class\n"
        "@settings_class\nclass Slow:\n    kind = 'slow'\n"
        "    implementation = 'slow:build'\n    size: int = setting(5, 'Size.')\n"
        "def build(settings, width, key):\n"
        "    from jaxdaw.networks.memory.gated import gru\n    return gru(settings, width, key)\n"
    )
    (tmp_path / "slow-1.dist-info").mkdir()
    (tmp_path / "slow-1.dist-info" / "METADATA").write_text("Name: slow\nVersion: 1\n")
    (tmp_path / "slow-1.dist-info" / "entry_points.txt").write_text("[jaxdaw.memories]\nslow = slow:Slow\n")
    monkeypatch.syspath_prepend(tmp_path)
    kinds_of.cache_clear()
    config = build_config("r2d2", {"agent.memory": "slow", "agent.memory.size": 3, "env": "CartPole-v1"})
    assert build_config("r2d2", config.as_dict()) == config
    assert jax.eval_shape(jaxdaw.Trainer(config).init, 0).agent.actor_carry.state.shape == (16, 3)
    monkeypatch.undo()
    kinds_of.cache_clear()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("recurrent-dqn --agent.memory lrru", "Did you mean 'lru'"),
        ("recurrent-dqn --agent.memory gru --agent.memory.layers 2", "Unknown flag '--agent.memory.layers'"),
        ("recurrent-dqn --agent.memory s5 --agent.memory.blocks 3", "a multiple of 2 x blocks"),
        ("recurrent-dqn --agent.segment-steps 7", "must divide batch_steps"),
        ("recurrent-dqn --agent.capacity 100", "must hold a minibatch"),
        ("sympol --agent.memory gru", "the actor has none"),
        ("recurrent-ppo --agent.minibatches 32", "whole sequences"),
        ("r2d2 --agent.overlap-steps 900", "overlap_steps is 900"),
        ("r2d2 --agent.burn-in-steps 20000", "actors, 20063 observations"),
        ("r2d2 --agent.capacity 500", "must hold a minibatch"),
        ("r2d2 --agent.capacity 1e8 --agent.memory.size 8192", "whose states are stored"),
        ("recurrent-dqn --agent.memory attention --agent.segment-steps 50", "at most segment_steps = 50"),
        ("r2d2 --agent.memory attention --agent.stored-state false", "memory.window_steps is 128"),
        ("recurrent-ppo --agent.memory mamba2 --agent.memory.chunk-steps 200", "at most rollout_ticks = 128"),
        *[
            (f"{agent} --agent.memory mamba2 --agent.memory.keys 60000 --agent.memory.values 60000", "agent.memory")
            for agent in ("recurrent-dqn", "recurrent-ppo")
        ],
    ],
)
def test_bad_settings_are_refused(command, flags, message):
    status, _, errors = command("train", *flags.split(), "--env", "CartPole-v1")
    assert status == 2 and message in errors and not Path("runs").exists()
