import copy
from pathlib import Path

import pytest
import yaml

import jaxdaw
from jaxdaw.settings.sources import build_config

EXPERIMENT = {
    "seed": 3,
    "collect": {
        "env": "popgym.envs.RepeatPreviousEasy",
        "popgym_env": True,
        "env_kwargs": {"num_decks": 2, "k": 10},
        "env_prev_action": True,
        "epochs": 6,
        "random_epochs": 2,
        "ratio": 2,
        "eps_start": 0.3,
        "eps_end": 0.1,
    },
    "train": {
        "batch_size": 120,
        "gamma": [0.5],
        "target_delay": 50,
        "lr_start": 1e-3,
        "lr_end": 1e-4,
        "adam_eps": 1e-7,
        "gradient_scale": 0.01,
        "warmup_epochs": 5,
        "weight_decay": 0.0,
        "train_ratio": 3,
    },
    "buffer": {"size": 2000},
    "model": {
        "mlp_size": 8,
        "recurrent_size": 8,
        "dropout": 0.0,
        "ensemble_size": 1,
        "memory_name": "StackedLRU",
        "memory": {"input_size": 8, "d_model": 8, "d_hidden": 4, "n_layers": 1},
    },
    "eval": {"interval": 3, "episodes": 2, "collect": {"random_epochs": 0, "eps_start": 0, "eps_end": 0}},
}


def written(**changes):
    values = copy.deepcopy(EXPERIMENT)
    for section, entries in changes.items():
        values[section] |= entries
    Path("experiment.yaml").write_text(yaml.safe_dump(values))
    return "experiment.yaml"


def test_a_file_trains_unchanged_with_one_notice(command):
    file = written(collect={"propagate_state": True}, buffer={"swap_iters": "auto"})
    status, _, errors = command("train", file, "--out", "run", "--agent.diagnostics.gradients-through-time", "false")
    assert status == 0 and errors.count("warning") == 1 and "buffer.swap_iters, collect.propagate_state" in errors
    run = jaxdaw.load("run")
    assert (run.seeds, run.steps, run.summary["updates"]) == ([3], (2 + 6 * 2) * 103, 6 * 3)


def test_convert_prints_the_same_config(command):
    status, printed, errors = command("convert", "memoroids", written(collect={"segment_length": 10}))
    Path("converted.yaml").write_text(printed)
    config = build_config("converted.yaml")
    agent = config.agent
    assert (status, errors) == (0, "") and config == build_config("experiment.yaml")
    assert (config.env, config.env_options, config.eval_steps) == (
        "popgym/RepeatPreviousEasy",
        {"num_decks": 2, "k": 10},
        618,
    )
    assert (agent.segment_steps, agent.batch_steps, agent.capacity, agent.target_blend) == (10, 1200, 20_000, 0.02)
    assert (agent.gamma, agent.n_step, agent.memory) == (0.5, 1, jaxdaw.LRU(size=4, min_radius=0))
    assert agent.optimiser == jaxdaw.Optimiser(
        final_rate_share=0.1, curve="cosine", max_gradient_norm=0.01, epsilon=1e-7
    )


@pytest.mark.parametrize(
    ("name", "sizes", "memory"),
    [
        ("FFM", {"trace_size": 3, "context_size": 2, "output_size": 8}, jaxdaw.FFM(traces=3, contexts=2, outputs=8)),
        ("NSFFM", {"trace_size": 3, "context_size": 2, "num_blocks": 4}, jaxdaw.NSFFM(traces=3, contexts=2, layers=4)),
        ("LinearAttention", {"key_size": 2, "value_size": 4}, jaxdaw.LinearAttention(keys=2, values=4)),
        ("StackedS5", {"d_model": 8, "ssm_size": 4, "blocks": 2, "n_layers": 3}, jaxdaw.S5(size=4, blocks=2, layers=3)),
    ],
)
def test_each_models_sizes_carry_over(name, sizes, memory):
    assert (
        build_config(written(model={"memory_name": name, "memory": {"input_size": 8, **sizes}})).agent.memory == memory
    )


def test_another_models_key_gets_a_notice():
    with pytest.warns(jaxdaw.RunWarning, match="never reads model.memory.output_size"):
        build_config(written(model={"memory": EXPERIMENT["model"]["memory"] | {"output_size": 8}}))


@pytest.mark.parametrize(
    ("kind", "name", "env"),
    [
        ("atari", "ALE/Asteroids-v5", "atari/Asteroids"),
        ("atari", "PongNoFrameskip-v4", "atari/Pong"),
        ("other", "LunarLander-v2", "gymnasium/LunarLander-v3"),
    ],
)
def test_ids_become_ones_that_open(command, kind, name, env):
    collect = {"env": name, "popgym_env": False, "atari_env": kind == "atari", "env_kwargs": {}}
    assert yaml.safe_load(command("convert", "memoroids", written(collect=collect))[1])["env"] == env


def test_episodes_of_varying_length_count_at_their_limit():
    with pytest.warns(jaxdaw.RunWarning, match="counts as 400 steps"):
        config = build_config(written(collect={"env": "popgym.envs.PositionOnlyCartPoleMedium", "env_kwargs": {}}))
    assert config.steps == 14 * 400


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": {"memory_name": "StackedLRV"}}, "Did you mean 'StackedLRU'"),
        ({"model": {"mlp_size": 16}}, "input_size is 8, but must equal model.mlp_size = 16"),
        ({"train": {"gamma": None}}, "has no train.gamma"),
        ({"train": {"batchsize": 5}}, "Did you mean 'train.batch_size'"),
        ({"model": {"memory": EXPERIMENT["model"]["memory"] | {"dropuot": 0.1}}}, "Did you mean 'dropout'"),
        ({"model": {"memory": {"input_size": 8, "d_hiden": 4}}}, "Did you mean 'd_hidden'"),
        ({"train": {"target_delay": 0}}, "train.target_delay is 0"),
        ({"collect": {"env": "popgym.envs.RepeatLastEasy"}}, "Unknown POPGym task 'RepeatLast'"),
    ],
)
def test_bad_files_are_refused_by_name(command, changes, message):
    status, _, errors = command("train", written(**changes))
    assert status == 2 and message in errors
