"""Config and sweep files as people save them: each gives the clean file's result, or names its fault."""

import json
from pathlib import Path

import pytest
import yaml

from jaxdaw.errors import InputError
from jaxdaw.settings import yaml_files
from jaxdaw.settings.sources import build_config
from jaxdaw.settings.sweeps import read_sweep
from jaxdaw.settings.yaml_files import dump_yaml, parse_yaml

CONFIG = """\
base: recurrent-dqn
steps: 1000000
wandb_name: café
agent:
  prefill_steps: 100000
  optimiser:
    learning_rate: 0.0001
"""
GRID = CONFIG + "grid:\n  agent.capacity: [100000, 1000000]\n  agent.epsilon_end: [0.0001, 0.5]\n"
SEARCH = CONFIG + (
    "final_seeds: 2\nsearch:\n  agent.capacity: {low: 100000, high: 1000000, log: true}\n"
    "  agent.epsilon_end: {low: 0.0001, high: 0.5}\n"
)
KINDS = {"config": CONFIG, "grid": GRID, "search": SEARCH}


def read(kind, content, name="file.yaml"):
    """All that the file decides. A sweep's own values name its folders, so their types count too."""
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    if kind == "config":
        return build_config(name)
    sweep = read_sweep(Path(name))
    return [sweep.config(point) for point in (*sweep.points(), {})], repr((sweep.grids, sweep.search, sweep.budget))


SAVED = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "tabs between": lambda text: text.replace(": ", ":\t").replace("\n", "\t# A note\n"),
    "json": lambda text: json.dumps(yaml.safe_load(text), separators=(",", ":")),
    "json with tabs": lambda text: json.dumps(yaml.safe_load(text), indent="\t"),
    "exponents": lambda text: text.replace("1000000", "1e6").replace("100000", "1.0E5").replace("0.0001", "1e-4"),
    "underscores": lambda text: text.replace("1000000", "1_000_000").replace("100000", "100_000"),
    "hyphens": lambda text: text.replace("_", "-").replace("recurrent-dqn", "recurrent_dqn"),
    "capitals": lambda text: text.upper().replace("CAFÉ", "café"),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("way", SAVED)
def test_a_file_saved_another_way_means_the_same(kind, way):
    name = "other.json" if "json" in way else "other.yml"
    assert read(kind, SAVED[way](KINDS[kind]), name) == read(kind, KINDS[kind])


def doubling(first, later, times=30):
    return f"a0: &a0 {first}\n" + "".join(f"a{n + 1}: &a{n + 1} {later.replace('@', f'*a{n}')}\n" for n in range(times))


@pytest.mark.parametrize("kind", ["config", "grid"])
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda text: "", "is empty"),
        (lambda text: "\ufeff# Nothing yet\r\n", "is empty"),
        (lambda text: "- dqn", "not a mapping"),
        (lambda text: text.encode("cp1252"), "Save it as UTF-8"),
        (lambda text: text.replace("é", "e").encode("utf-16-le"), "Save it as UTF-8"),
        (lambda text: text.replace("  ", "\t"), "line 5: .* spaces, not tabs"),
        (lambda text: text.replace("steps: ", "steps:\xa0"), "Line 2 has a no-break space"),
        (lambda text: text + "---\nseed: 1", "expected a single document"),
        (lambda text: "seed: 010\n" + text, "line 1: 010 is ambiguous"),
        (lambda text: "agent.network.hidden: [1,024]\n" + text, "024 is ambiguous"),
        (lambda text: "checkpoint_seconds: 1:30\n" + text, "1:30 is ambiguous"),
        (lambda text: "steps: 5\n" + text, "line 3: 'steps' is given twice"),
        (lambda text: '{"steps": 5, "steps": 6}', "'steps' is given twice"),
        (lambda text: "Steps: 5\n" + text, "'steps' is given twice"),
        (lambda text: "Base: ppo\n" + text, "'base' is given twice"),
        (lambda text: "agent.prefill-steps: 5\n" + text, "'agent.prefill_steps' is given twice"),
        (lambda text: text.replace("agent:", "agent:\n  name: dqn\n  Name: ppo"), "'agent.name' is given twice"),
        (lambda text: "base: !!python/object/apply:os.getcwd []", "could not determine a constructor"),
        (lambda text: "#" * 1_000_001, "larger than the limit of 1,000,000 bytes"),
        (lambda text: "a: " + "[" * 100 + "]" * 100, "deeper than 20 levels"),
        (lambda text: doubling("[1]", "[@]"), "deeper than 20 levels"),
        (lambda text: doubling("[1]", "[@, @, @, @]"), "more than 100,000 values"),
        (lambda text: doubling("{k: 1}", "{<<: [@, @, @, @, @, @]}"), "more than 100,000 values"),
        (lambda text: doubling("x" * 1000, "[@, @]"), "more than 1,000,000 characters"),
        (lambda text: "agent: &a {network: *a}", r"\*a is inside what it refers to"),
        (lambda text: "agent: &a {<<: *a}", r"\*a is inside what it refers to"),
    ],
)
def test_a_spoilt_file_is_named_with_its_fault(kind, spoil, message):
    with pytest.raises(InputError, match=f"file.yaml.*{message}"):
        read(kind, spoil(KINDS[kind]))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (GRID + "Grid: {seed: [1]}", "'grid' is given twice"),
        (GRID + "  Agent.Epsilon-End: [0.1]", "agent.epsilon_end is in the grid twice"),
        (GRID + "  agent: [{capacity: 5000}]", "'agent.capacity' is given twice"),
        (GRID + "  steps: [1e6, 1_000_000]", "steps lists a value twice"),
        (SEARCH + "Final-Seeds: 3", "'final_seeds' is given twice"),
        (SEARCH + "  agent.gamma: {low: 0.1, Low: 0.2, high: 1}", "'agent.gamma.low' is given twice"),
    ],
    ids=range(6),
)
def test_a_sweep_says_nothing_twice(content, message):
    with pytest.raises(InputError, match=message):
        read("sweep", content)


def test_reading_stops_at_the_limit(monkeypatch):
    monkeypatch.setattr(yaml_files, "MAX_VALUES", 50)
    with pytest.raises(InputError, match="line 51: it expands to more than 50 values"):
        parse_yaml("- 1\n" * 1000 + "\t]", "text")


def test_a_merged_key_can_be_overridden_however_the_merges_nest():
    values = parse_yaml("a: {b: &b {<<: {x: 1, y: 1}, x: 2}}\nc: {<<: *b, y: 3}", "text")
    assert values == {"a": {"b": {"x": 2, "y": 1}}, "c": {"x": 2, "y": 3}}


def test_what_is_written_comes_back_with_its_type():
    values = ["1e5", "010", "1:30", "a\tb", 1e5, 1e16, 1e-5, 0, -0.0]
    assert repr(parse_yaml(dump_yaml(values), "text")) == repr(values)


def test_an_environments_options_can_be_dotted_and_keep_their_spelling():
    config = read("config", CONFIG + "Env-Options.K: 1e3\nenv_options: {max-x: 1e10}")
    assert repr(config.env_options) == repr({"K": 1000, "max-x": 1e10})
    assert read("config", CONFIG + "env_options.layout: 3").env_options == {"layout": 3}


@pytest.mark.parametrize(("kind", "rest"), [("config", ""), ("grid", "\ngrid: {seed: [1]}")])
def test_a_chain_of_bases_has_a_limit_and_cannot_loop(kind, rest):
    Path("0.yaml").write_text("agent: dqn")
    for number in range(1, 21):
        Path(f"{number}.yaml").write_text(f"base: {number - 1}.yaml")
    assert read(kind, "base: 18.yaml" + rest)
    with pytest.raises(InputError, match="chain of more than 20 files"):
        read(kind, "base: 20.yaml" + rest)
    for base, message in [("2.yaml", "2.yaml is its own base"), ("gone.yml", "0.yaml, base: There is no config file")]:
        Path("0.yaml").write_text(f"base: {base}")
        with pytest.raises(InputError, match=message):
            read(kind, "base: 2.yaml" + rest)
