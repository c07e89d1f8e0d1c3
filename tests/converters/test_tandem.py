from pathlib import Path

import pytest
import yaml

import jaxdaw
from jaxdaw.converters.tandem_flags import DEFAULTS, read_flags
from jaxdaw.settings.sources import build_config, config_from_dict


def converted(*arguments):
    return config_from_dict(yaml.safe_load(jaxdaw.convert("tandem", arguments)))


def test_the_defaults_are_the_paper_preset():
    config, paper = converted(), build_config("tandem/pong-paper")
    assert config.agent == paper.agent and (config.steps, config.eval_steps, config.seed) == (50_000_000, 250_000, 1)


def test_frames_become_steps_and_updates():
    flags = "--num_action_repeats=2 --learn_period=8 --target_network_update_period=800 --num_train_frames=1000"
    flags += " --num_iterations=3 --batch_size=64 --max_abs_reward=0 --use_sticky_actions --optimizer_passive=adam"
    config = converted(*flags.split(), "--loss_passive=qr", "--network_passive=qr", "--max_frames_per_episode=600")
    agent, passive = config.agent, config.agent.passive
    assert (config.steps, config.eval_steps, agent.update_ticks, agent.target_updates) == (1500, 500, 4, 100)
    assert (agent.rewards.clip, agent.active.error_clip, config.env_options["sticky"]) == (None, 2, 0.25)
    assert (passive.quantiles, passive.network.shared_bias, passive.optimiser.epsilon) == (201, False, 3.125e-4)
    assert config.env_options["max_steps"] == agent.episode_steps == 300


@pytest.mark.filterwarnings("ignore::jaxdaw.RunWarning")
@pytest.mark.parametrize("flag", sorted(DEFAULTS.keys() - {"compress_state", "results_csv_path"}))
def test_every_flag_has_an_effect(flag):
    default, (part, _, role) = DEFAULTS[flag], flag.partition("_")
    texts = {"environment": "breakout", "optimizer": "adam", "loss": "double_q_p", "network": "qr"}
    value = texts[part] if isinstance(default, str) else default / 2 if isinstance(default, float) else 2 * default or 1
    assert converted(f"--{flag}={value}", *[f"--loss_{role}=qr"] * (part == "network")) != converted()


@pytest.mark.parametrize(
    "line",
    [
        "--seed 3 -batch_size=16 -tied_layers 2 --seed=0x10",
        "--use_sticky_actions --nocompress_state",
        "-nouse_sticky_actions --compress_state=F --use_sticky_actions=t --additional_discount .5",
        "--use_sticky_actions=0 --compress_state=TRUE --max_abs_reward -1e-2 --seed=010 --",
        "--flagfile=outer --undefok=other,more --other=1 --nomore",
        "--batch_size=1 -flagfile inner --environment_name --seed",
    ],
)
def test_spellings_are_read_as_absl_reads_them(line):
    from absl import flags

    Path("outer").write_text("# a comment\n--seed=9\n\n// another\n--flagfile=inner\n")
    Path("inner").write_text("--batch_size=5\n")
    values, kinds = flags.FlagValues(), {bool: "bool", int: "integer", float: "float", str: "string"}
    for name, default in DEFAULTS.items():
        getattr(flags, f"DEFINE_{kinds[type(default)]}")(name, default, "A flag.", flag_values=values)
    assert values(["program", *line.split()]) == ["program"]
    assert DEFAULTS | read_flags(line.split()) == values.flag_values_dict() != DEFAULTS


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--batchsize 3", "Did you mean '--batch_size'"),
        ("--use_sticky_actions true", "Unexpected argument 'true'"),
        ("--environment_name=pongg", "Did you mean 'pong'"),
        ("--num_iterations=1.000", "Write 1000 or 1"),
        ("--seed", "needs a value"),
        ("--loss_active=sarsa", "must be one of"),
        ("--loss_passive=qr", "needs both or neither"),
        ("--tied_layers=5", "at most 4"),
        ("--num_action_repeats=0", "at least 1"),
        ("--flagfile=nowhere", "Cannot read the flag file"),
    ],
)
def test_refusals(command, line, message):
    status, printed, said = command("convert", "tandem", *line.split())
    assert (status, printed) == (2, "") and message in said


def test_what_does_not_carry_over_gets_a_notice(command):
    status, _, said = command("convert", "tandem", "--results_csv_path=", "--learn_period=6")
    assert status == 0 and "--results_csv_path is left out" in said and "becomes 2 steps, which is 8 frames" in said
