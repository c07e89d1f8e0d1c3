"""A flag for every setting. Values stay text here, and are read just as a file's are."""

import argparse
import contextlib
import functools
import re
from collections.abc import Sequence
from typing import Any

from jaxdaw.errors import InputError, unknown
from jaxdaw.settings.agents import traits
from jaxdaw.settings.config import Config
from jaxdaw.settings.fields import own_spelling, switchable, walk, with_kind
from jaxdaw.settings.numerals import read_float
from jaxdaw.settings.yaml_files import parse_yaml

_PREFIX = "setting:"
_WITHOUT_FLAG = {"agent", "env_options", "on_host", "python_objects"}
_RUN_TOPICS = {
    "evaluation": "^(eval_|keep_best|stop_at)",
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


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def normalised(arguments: Sequence[str]) -> list[str]:
    """Lets flags be typed as settings are written in files, with underscores."""

    def fix(argument: str) -> str:
        name, equals, value = argument.partition("=")
        return name.replace("_", "-") + equals + value if argument.startswith("--") else argument

    # What follows `convert` is in another project's spelling.
    return list(arguments) if list(arguments[:1]) == ["convert"] else [fix(argument) for argument in arguments]


def with_kinds(config: Config, arguments: Sequence[str]) -> Config:
    """Applies the flags that decide which other flags exist."""
    parser = argparse.ArgumentParser("jaxdaw train", add_help=False, allow_abbrev=False)
    for name, _, kind in switchable(config):
        parser.add_argument(*_kind_flags(name), dest=name, default=kind)
    for name, kind in vars(parser.parse_known_args(arguments)[0]).items():
        config = with_kind(config, name.removesuffix(".kind"), kind)
    return config


def respelt_flags(config: Config, arguments: Sequence[str]) -> list[str]:
    """Puts each setting's flag in the spelling that the parser knows."""
    typed: dict[str, str] = {}

    def fix(argument: str) -> str:
        flag, equals, value = argument.partition("=")
        own = flag_of(own_spelling(config, flag[2:].replace("-", "_")))
        if typed.setdefault(own, flag) != flag:
            raise InputError(f"{typed[own]} and {flag} are one setting. Keep one.")
        return own + equals + value

    return [fix(argument) if argument.startswith("--") else argument for argument in arguments]


def add_setting_flags(parser: argparse.ArgumentParser, config: Config) -> None:
    """The help shows the values in `config`: first the settings that are often changed, then the rest by topic."""
    taught = "teacher" in traits(config.agent).parts
    first = [
        "env",
        *["data"] * (traits(config.agent).learns_from_data and not taught),
        *["teacher"] * taught,
        "steps",
        "seed",
        "seeds",
    ]
    first += [f"agent.{name}" for name in traits(config.agent).often_changed.split()]
    section = functools.cache(lambda title: parser.add_argument_group(title))
    flags = {}
    for name, kinds, kind in switchable(config):
        flags[name] = _kind_flags(name), f"One of {', '.join(kinds)}. It decides this group's settings. [{kind}]", {}
    for name, field, value in walk(config):
        shown = ",".join(map(str, value)) if isinstance(value, tuple) else str(value)
        shown = shown.lower() if value is None or isinstance(value, bool) else shown
        form: dict[str, Any] = {"nargs": "?", "const": "true", "metavar": "true|false"} if type(value) is bool else {}
        form |= {"metavar": "N,N"} if isinstance(value, tuple) else {}
        flags[name] = [flag_of(name)], f"{field.metadata['help']} [{shown}]".replace("%", "%%"), form
    rest = sorted((name for name in flags if name not in (*first, *_WITHOUT_FLAG)), key=_topic_order)
    for name in [name for name in first if name in flags] + rest:
        spellings, text, form = flags[name]
        # An agent that takes no teacher still parses the flag, so that its refusal can say which agents do.
        text = argparse.SUPPRESS if name == "teacher" and not taught else text
        group, form = section("often changed" if name in first else _topic(name)), {"metavar": "X", "help": text} | form
        group.add_argument(*spellings, dest=_PREFIX + name, default=argparse.SUPPRESS, **form)
        if name == "env":
            group.add_argument("--env-option", action="append", metavar="KEY=VALUE", help="An argument for it.")
            group.add_argument("--out", metavar="DIR", help="The run folder. [a new one under runs/]")


def add_data_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("with --data, in place of the run's own")
    for name, field, _ in walk(Config()):
        if name.startswith(("columns.", "data_ends", "estimate_")):
            how = {"dest": _PREFIX + name, "default": argparse.SUPPRESS, "help": field.metadata["help"]}
            group.add_argument(flag_of(name), metavar="X", **how)


def _topic_order(name: str) -> tuple[bool, int, str]:
    return not name.startswith("agent."), name.count("."), _topic(name)


def _topic(name: str) -> str:
    group, _, last = name.rpartition(".")
    if group not in ("", "agent", "agent.teacher"):
        return group
    topics = _AGENT_TOPICS if group else _RUN_TOPICS
    return f"{group or 'run'}: {next(topic for topic, words in topics.items() if re.search(words, last))}"


def changes_from(parsed: argparse.Namespace) -> dict[str, Any]:
    changes = {key.removeprefix(_PREFIX): value for key, value in vars(parsed).items() if key.startswith(_PREFIX)}
    if parsed.env_option:
        changes["env_options"] = dict(map(_env_option, parsed.env_option))
    return changes


def playing_options(parsed: argparse.Namespace) -> dict[str, Any]:
    """The flags that were given of those that say what is played, by their names in Python."""
    names = ("env", "episodes", "episode_steps", "seed", "scenarios", "against", "trace")
    options = {name: getattr(parsed, name, None) for name in names} | {"name": getattr(parsed, "policy", None)}
    if parsed.env_option:
        options["env_options"] = dict(map(_env_option, parsed.env_option))
    if getattr(parsed, "env_info", None):
        options["env_info"] = ",".join(parsed.env_info)
    return {name: value for name, value in options.items() if value is not None}


def refuse_leftovers(leftovers: Sequence[str], parser: argparse.ArgumentParser) -> None:
    for argument in leftovers:
        if argument.startswith("--"):
            flags = [flag for action in parser._actions for flag in action.option_strings]
            name = argument.partition("=")[0]
            inside = [flag for flag in flags if flag.endswith("." + name[2:])]
            raise unknown("flag", name, inside or flags)
    if leftovers:
        raise InputError(f"Unexpected argument {leftovers[0]!r}. See `{parser.prog} --help`.")


def score_range(text: str) -> tuple[str, tuple[float, float]]:
    env, _, numbers = text.rpartition("=")
    try:
        low, high = map(float, numbers.split(","))
    except ValueError:
        raise InputError(f"--range is {text!r}, but must be such as CartPole-v1=22,500.") from None
    return env, (low, high)


def _kind_flags(name: str) -> tuple[str, str]:
    return flag_of(name.removesuffix(".kind")), flag_of(name)


def _env_option(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not key or not equals:
        raise InputError(f"--env-option is {text!r}, but must be KEY=VALUE, such as layout=3.")
    if value[:1] in ("[", "{", '"', "'"):
        return key, parse_yaml(value, f"--env-option {key}")
    for number in (int, read_float):
        with contextlib.suppress(ValueError):
            return key, number(value)
    return key, {"true": True, "false": False, "null": None, "none": None}.get(value.lower(), value)
