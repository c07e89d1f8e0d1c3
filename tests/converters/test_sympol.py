import sys
from pathlib import Path

import pytest

import jaxdaw
from jaxdaw.envs.registry import open_env
from jaxdaw.settings.sources import build_config


@pytest.fixture
def converted(command):
    def convert(flags):
        status, printed, notices = command("convert", "sympol", *flags.split())
        assert status == 0, notices
        Path("converted.yaml").write_text(printed)
        return build_config("converted.yaml"), notices

    return convert


def test_the_defaults_are_the_originals(converted):
    config, notices = converted("")
    agent = config.agent
    assert (config.env, config.seed, config.seeds, config.steps, notices) == ("CartPole-v1", 42, 5, 10**6, "")
    assert (agent.envs, agent.rollout_ticks, agent.minibatch_size, agent.epochs) == (8, 256, 128, 5)
    assert (agent.rollout_doublings, agent.batch_doublings, agent.plateau_share, agent.clip) == (0, 7, 0.05, 0.1)
    assert agent.actor == jaxdaw.Tree(threshold_rate=1e-3, feature_rate=1e-3, leaf_rate=1e-3, vote_rate=1e-3)
    assert agent.actor_optimiser == agent.critic_optimiser == jaxdaw.Optimiser(max_gradient_norm=0.5)
    assert agent.critic == jaxdaw.Network(hidden=(256, 256)) and not agent.scales_observations


def test_flags_reach_their_settings(converted):
    config, notices = converted(
        "--env_id=Pendulum-v1 --action_type continuous --dynamic_buffer --n_steps 128 --n_envs 5 --minibatch_size 64 "
        "--static_batch --no-reduce_lr --adamW --SWA --normEnv --critic sdt --depth 4 --temperature 0.1 "
        "--learning_rate_actor_leaf_array 0.02 --learning_rate_actor_log_std=3e-4 --no-render_env --clip_vloss"
    )
    agent = config.agent
    assert (agent.rollout_ticks, agent.rollout_doublings, agent.minibatch_size, agent.batch_doublings) == (16, 7, 32, 0)
    assert (agent.plateau_share, agent.averaged_share, agent.scale_by_bounds) == (None, 0.1, True)
    assert (agent.actor.leaf_rate, agent.initial_std, agent.actor_optimiser.learning_rate) == (0.01, 0.5, 3e-4)
    assert agent.critic == jaxdaw.SoftTree(depth=4, temperature=0.1) and agent.critic_optimiser.weight_decay == 1e-4
    assert all(f"--{flag} " in notices for flag in ("action_type", "render_env", "clip_vloss", "SWA"))


def test_stored_settings_win_unless_flags_may_overwrite_them(converted):
    flags = "--env_id LunarLander-v2 --use_best_config --gamma 0.5"
    config, notices = converted(flags)
    assert config.agent == build_config("sympol/lunarlander-paper").agent and "override --gamma" in notices
    agent = converted(flags + " --overwrite_explicit")[0].agent
    assert (agent.gamma, agent.envs, agent.rollout_ticks) == (0.5, 6, 64)
    assert converted("--actor stateActionDT --use_best_config --depth 8")[0].agent.tree.max_depth == 8


@pytest.mark.parametrize("env", ["Catch-bsuite", "Breakout-MinAtar", "PointRobot-misc"])
def test_gymnaxs_own_ids_open(converted, env):
    config, notices = converted(f"--env_id {env}")
    assert (open_env(config.env).name, notices) == (f"gymnax/{env}", "")


def test_a_retired_id_becomes_its_successor(converted):
    config, notices = converted("--env_id LunarLanderContinuous-v2")
    assert config.env == "LunarLanderContinuous-v3" and "has replaced" in notices


def test_a_missing_package_does_not_stop_a_conversion(converted, monkeypatch):
    monkeypatch.setitem(sys.modules, "gymnax", None)
    config, notices = converted("--env_id Catch-bsuite")
    assert config.env == "gymnax/Catch-bsuite" and "jaxdaw[gymnax]" in notices


@pytest.mark.parametrize("actor", ["mlp", "sdt", "d-sdt", "stateActionDT"])
def test_only_sympols_trees_accumulate_gradients(converted, actor):
    config, notices = converted(f"--actor {actor} --accumulate_gradients_every 4 --learning_rate_actor_leaf_array 0.1")
    ppo = getattr(config.agent, "teacher", config.agent)
    assert (ppo.accumulate, ppo.batch_doublings) == (1, 0)
    assert "nothing with --accumulate_gradients_every, --learning_rate_actor_leaf_array." in notices


@pytest.mark.parametrize(("actor", "other"), [("d-sdt", "soft"), ("stateActionDT", "teacher")])
def test_a_converted_config_trains(converted, actor, other):
    converted(
        f"--env_id MiniGrid-LavaGapS5-v0 --actor {actor} --depth 2 --neurons_per_layer 8 --n_steps 8 "
        "--random_trials 1 --n_eval_episodes 1"
    )
    run = jaxdaw.train("converted.yaml", steps=64)
    assert run.summary["finished"] and run.policy_names[1:] == ["best", other]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("sympol --gama 0.9", "Did you mean '--gamma'"),
        ("sympol --depth deep", "--depth is 'deep'"),
        ("sympol --gamma 2", "gamma is 2.0"),
        ("sympol --actor oak", "invalid choice"),
        ("sympol --env_id MiniGrid-DistShift4-v0 --use_best_config", "no stored settings"),
        ("sympol --env_id Catsh-bsuite", "Did you mean 'Catch-bsuite'"),
        ("sympol --env_id CartPool-v1", "Did you mean 'CartPole-v1'"),
        ("sympol --env_id MiniGrid-DoorKey-4x4-v0", "Unknown environment"),
        ("simpol", "Did you mean 'sympol'"),
    ],
)
def test_bad_flags_are_refused(command, flags, message):
    status, printed, errors = command("convert", *flags.split())
    assert (status, printed) == (2, "") and message in errors
