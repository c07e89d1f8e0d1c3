"""Numbers whose points and commas could be read in two ways."""

from pathlib import Path

import pytest

from jaxdaw.cli.flags import _env_option
from jaxdaw.errors import InputError, RunWarning
from jaxdaw.settings.sources import build_config, config_from_dict
from jaxdaw.settings.sweeps import read_sweep
from jaxdaw.settings.yaml_files import dump_yaml, parse_yaml


def in_a_file(name, text):
    Path("file.yaml").write_text(f"base: dqn\n{name}: {text}")
    return build_config("file.yaml")


def as_a_flag(name, text):
    if name.startswith("env_options."):
        return build_config("dqn", {"env_options": dict([_env_option(f"{name.partition('.')[2]}={text}")])})
    return build_config("dqn", {name: text})


def in_a_grid(name, text):
    Path("file.yaml").write_text(f"base: dqn\ngrid:\n  {name}:\n    - {text}")
    sweep = read_sweep(Path("file.yaml"))
    return sweep.config(next(sweep.points()))


every_way = pytest.mark.parametrize("given", [in_a_file, as_a_flag, in_a_grid])


@every_way
@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("steps", "100.000", "steps is 100.000, which is ambiguous. Write 100000 or 100"),
        ("steps", "1.500", "Write 1500 or 1.5"),
        ("steps", "100,000", "Write 100000 or 100"),
        ("steps", "1.000.000", "Write 1000000, with no separators"),
        ("steps", "100 000", "Write 100000, with no separators"),
        ("agent.epsilon_steps", "50.000", "Write 50000 or 50"),
        ("agent.gamma", "0,99", "Write decimals with a point"),
        ("agent.network.hidden", "1,024", "024 is ambiguous"),
        ("agent.network.hidden", "[64, 2,048]", "048 is ambiguous"),
        ("agent.network.hidden", "[1.000]", "Write 1000 or 1"),
    ],
)
def test_an_ambiguous_number_is_refused(given, name, text, message):
    with pytest.raises(InputError, match=message):
        given(name, text)


@every_way
def test_plain_numbers_keep_their_values(given):
    assert [given("steps", text).steps for text in ("1e5", "2.5e5", "100000.0", "100.0")] == [
        10**5,
        250_000,
        10**5,
        100,
    ]
    assert [given("agent.gamma", text).agent.gamma for text in ("0.990", "1.000", ".5")] == [0.99, 1, 0.5]
    for text in ("64,128", "[64,128]", "[64, 128]"):
        assert given("agent.network.hidden", text).agent.network.hidden == (64, 128)
    for text, value in {"9.810": 9.81, "-.5": -0.5, "+.5e1": 5.0, "2024-01-31": "2024-01-31"}.items():
        assert repr(given("env_options.x", text).env_options) == repr({"x": value})


@every_way
def test_what_may_be_right_as_it_stands_gets_a_warning(given):
    with pytest.warns(RunWarning, match="env_options.x is 100.000, which is ambiguous, and is passed on as 100.0"):
        assert given("env_options.x", "100.000").env_options == {"x": 100.0}
    with pytest.warns(RunWarning, match="passed on as '1,000'"):
        given("env_options.x", "1,000")
    with pytest.warns(RunWarning, match="1,536 is ambiguous, and is read as two numbers"):
        assert given("agent.network.hidden", "[1,536]").agent.network.hidden == (1, 536)


def test_a_range_leaves_its_ends_for_the_setting_to_judge():
    Path("file.yaml").write_text("base: dqn\nsearch: {steps: {low: 1.000, high: 9.000}}")
    sweep = read_sweep(Path("file.yaml"))
    low = sweep.search["steps"].low
    assert sweep.config({"agent.gamma": low}).agent.gamma == 1
    with pytest.raises(InputError, match="Write 1000 or 1"):
        sweep.config({"steps": low})


def test_a_time_is_not_a_number():
    with pytest.raises(InputError, match=r"line 2: 1:30\.5 is ambiguous"):
        in_a_file("checkpoint_seconds", "1:30.5")


def test_text_that_looks_like_a_number_comes_back_as_text():
    texts = ["-.5", ".5e3", "1:30.5", "100.000", "2024-01-31", "="]
    assert parse_yaml(dump_yaml(texts), "text") == texts
    stored_without_quotes = parse_yaml("{agent: {name: dqn}, env_options: {x: -.5}}", "text")
    assert config_from_dict(stored_without_quotes).env_options == {"x": "-.5"}
