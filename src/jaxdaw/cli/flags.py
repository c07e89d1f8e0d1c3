"""A flag for every setting. Values stay text here, and are read just as a file's are."""

import argparse
import contextlib
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from jaxdaw.errors import InputError, unknown
from jaxdaw.settings.agents import traits
from jaxdaw.settings.config import Config
from jaxdaw.settings.fields import convert, own_spelling, switchable, walk, with_kind
from jaxdaw.settings.migrations import refuse_renamed
from jaxdaw.settings.numerals import read_float
from jaxdaw.settings.yaml_files import parse_yaml

_PREFIX = "setting:"
_NAMES = tuple[str, ...]
# Such as "[north] wing", which is no list.
_BRACKETED_NAME = re.compile(r"\[[^\[\]]*\]\s*\w")
_WITHOUT_FLAG = {"agent", "env_options", "on_host", "on_track", "on_simulator", "task_clips", "python_objects"}
# The sections of the help. A setting goes in the first whose pattern is found in its name.
_RUN_TOPICS = {
    "evaluation": "^(eval_|keep_best|main_policy|stop_at)",
    "state of the policy": "^(track|sum_limit|lags|rate_limit)",
    "limits": "^limits",
    "scenarios": "^(scenarios|against|rebalance)",
    "data": "^(data|held_out|estimate)",
    "logs": "^(log_|outputs|env_info|tensorboard|wandb)",
    "execution": "",
}
_AGENT_TOPICS = {
    "exploration": "epsilon|entropy|explor|greedy|_std",
    "scaling": "normalise|scale|^observation",
    "replay": "capacity|priority|importance|sequence|overlap|burn_in|stored|segment|episode_steps",
    "updates": "rollout|epochs|batch|accumulate|update|prefill|target_b|plateau|averaged",
    "method": "",
}


class _Flag(NamedTuple):
    """How one setting appears on the command line."""

    spellings: Sequence[str]
    help: str
    metavar: str = "X"
    is_switch: bool = False
    """Whether the flag alone, with no value, means true."""
    holds_names: bool = False
    """Whether the flag may be repeated, so that its names add up."""


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def normalised(arguments: Sequence[str]) -> list[str]:
    """Lets flags be typed as settings are written in files, with underscores."""

    def fix(argument: str) -> str:
        if not argument.startswith("--"):
            return argument
        name, equals, value = argument.partition("=")
        return name.replace("_", "-") + equals + value

    if arguments and arguments[0] == "convert":
        # What follows is in another project's spelling.
        return list(arguments)
    return [fix(argument) for argument in arguments]


def with_kinds(config: Config, arguments: Sequence[str]) -> Config:
    """Applies the flags that decide which other flags exist."""
    parser = argparse.ArgumentParser("jaxdaw train", add_help=False, allow_abbrev=False)
    for name, _, kind in switchable(config):
        parser.add_argument(*_kind_flags(name), dest=name, default=kind)
    parsed, _ = parser.parse_known_args(arguments)
    for name, kind in vars(parsed).items():
        config = with_kind(config, name.removesuffix(".kind"), kind)
    return config


def respelt_flags(config: Config, arguments: Sequence[str]) -> list[str]:
    """Puts each setting's flag in the spelling that the parser knows."""
    typed: dict[str, str] = {}

    def fix(argument: str) -> str:
        flag, equals, value = argument.partition("=")
        name = flag.removeprefix("--").replace("-", "_")
        if name.startswith("agent."):
            refuse_renamed(type(config.agent), name.removeprefix("agent."), prefix="agent.")
        own = flag_of(own_spelling(config, name))
        if typed.setdefault(own, flag) != flag:
            raise InputError(f"{typed[own]} and {flag} are one setting. Keep one.")
        return own + equals + value

    return [fix(argument) if argument.startswith("--") else argument for argument in arguments]


def add_setting_flags(parser: argparse.ArgumentParser, config: Config) -> None:
    """Adds a flag for each setting in `config`. The help lists those that are often changed, then the rest by topic."""
    flags = _flags_of(config)
    often_changed = [name for name in _often_changed(config) if name in flags]
    others = [name for name in flags if name not in often_changed and name not in _WITHOUT_FLAG]
    sections = {"often changed": often_changed}
    for name in sorted(others, key=_topic_order):
        sections.setdefault(_topic(name), []).append(name)
    for title, names in sections.items():
        group = parser.add_argument_group(title)
        for name in names:
            _add_flag(group, name, flags[name])
            if name == "env":
                group.add_argument(
                    "--env-option", action="append", metavar="KEY=VALUE", help="An argument for the environment."
                )
                group.add_argument("--out", metavar="DIR", help="The run folder. [a new one under runs/]")


def add_data_flags(parser: argparse.ArgumentParser) -> None:
    """Adds the flags that describe a dataset on which a policy's value is estimated."""
    group = parser.add_argument_group("with --data, in place of the run's own")
    _add_flags_under(group, ("columns.", "data_ends", "estimate_"))


def add_onnx_flags(parser: argparse.ArgumentParser) -> None:
    _add_flags_under(parser.add_argument_group("for an ONNX model from another library"), ("onnx.",))


def _add_flags_under(group: Any, prefixes: tuple[str, ...]) -> None:
    for name, field, _ in walk(Config()):
        if name.startswith(prefixes):
            _add_flag(group, name, _Flag([flag_of(name)], field.metadata["help"], holds_names=field.type == _NAMES))


def _add_flag(group: Any, name: str, flag: _Flag) -> None:
    options: dict[str, Any] = {"nargs": "?", "const": "true"} if flag.is_switch else {}
    if flag.holds_names:
        options = {"action": "append"}
    group.add_argument(
        *flag.spellings, dest=_PREFIX + name, default=argparse.SUPPRESS, metavar=flag.metavar, help=flag.help, **options
    )


def _flags_of(config: Config) -> dict[str, _Flag]:
    """The flag of each setting, by its dotted name. Its help ends with the value in `config`."""
    flags = {}
    for name, text, kind in switchable(config):
        flags[name] = _Flag(_kind_flags(name), f"{text} It decides this group's settings. [{kind}]".replace("%", "%%"))
    for name, field, value in walk(config):
        text = f"{field.metadata['help']} [{_shown(value)}]".replace("%", "%%")
        if isinstance(value, bool):
            flags[name] = _Flag([flag_of(name)], text, metavar="true|false", is_switch=True)
        elif name == "limits":
            flags[name] = _Flag(["--limit", "--limits"], text, metavar="LIMIT", holds_names=True)
        elif isinstance(value, tuple):
            flags[name] = _Flag([flag_of(name)], text, metavar="N,N", holds_names=field.type == _NAMES)
        else:
            flags[name] = _Flag([flag_of(name)], text)
    if "teacher" not in traits(config.agent).parts:
        # An agent that takes no teacher still parses the flag, so that its refusal can say which agents do.
        flags["teacher"] = flags["teacher"]._replace(help=argparse.SUPPRESS)
    return flags


def _shown(value: Any) -> str:
    """A value as it would be typed after its flag."""
    if isinstance(value, tuple):
        return ",".join(map(str, value))
    if value is None or isinstance(value, bool):
        return str(value).lower()
    return str(value)


def _often_changed(config: Config) -> list[str]:
    agent = traits(config.agent)
    names = ["env"]
    if "teacher" in agent.parts:
        names.append("teacher")
    elif agent.learns_from_data:
        names.append("data")
    names += ["steps", "seed", "seeds"]
    names += [f"agent.{name}" for name in agent.often_changed.split()]
    return names


def _topic_order(name: str) -> tuple[bool, int, str]:
    """Sorts the agent's settings before the run's, and outer groups before inner ones."""
    return not name.startswith("agent."), name.count("."), _topic(name)


def _topic(name: str) -> str:
    """The title of the section of the help that holds a setting."""
    group, _, last = name.rpartition(".")
    if group in ("agent", "agent.teacher"):
        return f"{group}: {_first_match(_AGENT_TOPICS, last)}"
    if not group:
        return f"run: {_first_match(_RUN_TOPICS, last)}"
    return group


def _first_match(topics: dict[str, str], name: str) -> str:
    return next(topic for topic, pattern in topics.items() if re.search(pattern, name))


def changes_from(parsed: argparse.Namespace) -> dict[str, Any]:
    """The settings that were given as flags, by dotted name."""
    changes = {key.removeprefix(_PREFIX): value for key, value in vars(parsed).items() if key.startswith(_PREFIX)}
    repeated = [name for name, value in changes.items() if isinstance(value, list) and name != "limits"]
    changes |= {name: _names_in(changes[name], name) for name in repeated}
    if parsed.env_option:
        changes["env_options"] = dict(map(_env_option, parsed.env_option))
    return changes


def playing_options(parsed: argparse.Namespace) -> dict[str, Any]:
    """The given flags that say what is played, by the names of their arguments in Python."""
    names = ("env", "episodes", "episode_steps", "seed", "scenarios", "against", "trace", "fallback")
    options = {name: getattr(parsed, name, None) for name in names}
    options["limits"] = getattr(parsed, "limit", None)
    options["name"] = getattr(parsed, "policy", None)
    if parsed.env_option:
        options["env_options"] = dict(map(_env_option, parsed.env_option))
    if getattr(parsed, "env_info", None):
        options["env_info"] = _names_in(parsed.env_info, "env_info")
    return {name: value for name, value in options.items() if value is not None}


def _names_in(texts: Sequence[str], setting: str) -> list[str]:
    """The names in all the uses of a repeated flag."""
    return [name for text in texts for name in convert(_NAMES, text, setting)]


def refuse_leftovers(leftovers: Sequence[str], parser: argparse.ArgumentParser) -> None:
    """Refuses the arguments that `parser` did not know, and suggests the nearest flags."""
    for argument in leftovers:
        if argument.startswith("--"):
            flags = [flag for action in parser._actions for flag in action.option_strings]
            name = argument.partition("=")[0]
            in_a_group = [flag for flag in flags if flag.endswith("." + name.removeprefix("--"))]
            raise unknown("flag", name, in_a_group if in_a_group else flags)
    if leftovers:
        raise InputError(f"Unexpected argument {leftovers[0]!r}. See `{parser.prog} --help`.")


def keyword_ranges(texts: Sequence[str]) -> dict[str, Any]:
    """Reads each NAME=LOW,HIGH of `tune`, as far as it can without the rule."""
    ranges = {}
    for text in texts:
        name, sign, ends = text.partition("=")
        if not sign:
            raise InputError(f"--range is {text!r}, but takes NAME=LOW,HIGH, such as kp=0,10.")
        if name in ranges:
            raise InputError(f"--range names {name} twice. Keep one.")
        ranges[name] = ends
    return ranges


def score_range(text: str) -> tuple[str, tuple[float, float]]:
    """Reads the ENV=LOW,HIGH of `--range`."""
    env, _, numbers = text.rpartition("=")
    try:
        low, high = map(float, numbers.split(","))
    except ValueError:
        raise InputError(f"--range is {text!r}, but must be such as CartPole-v1=22,500.") from None
    return env, (low, high)


def _kind_flags(name: str) -> tuple[str, str]:
    return flag_of(name.removesuffix(".kind")), flag_of(name)


def _env_option(text: str) -> tuple[str, Any]:
    """Reads the KEY=VALUE of `--env-option`. An option has no declared type, so its form decides."""
    key, equals, value = text.partition("=")
    if not key or not equals:
        raise InputError(f"--env-option is {text!r}, but must be KEY=VALUE, such as layout=3.")
    if value.startswith(("[", "{", '"', "'")) and not _BRACKETED_NAME.match(value):
        return key, parse_yaml(value, f"--env-option {key}")
    for number in (int, read_float):
        with contextlib.suppress(ValueError):
            return key, number(value)
    return key, {"true": True, "false": False, "null": None, "none": None}.get(value.lower(), value)
