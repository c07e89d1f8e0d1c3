"""A flag for every setting. Values stay text here, and are read just as a file's are."""

import argparse
import contextlib
from collections.abc import Sequence
from typing import Any

from jaxdaw.errors import InputError, unknown
from jaxdaw.settings.config import Config
from jaxdaw.settings.fields import switchable, walk, with_kind
from jaxdaw.settings.yaml_files import parse_yaml

_PREFIX = "setting:"
_WITHOUT_FLAG = ("agent", "env_options", "python_objects")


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


def add_setting_flags(parser: argparse.ArgumentParser, config: Config) -> None:
    """The help shows the values in `config`."""
    run = parser.add_argument_group("the run")
    run.add_argument(
        "--env-option",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="An argument for the environment.",
    )
    agent = parser.add_argument_group("the agent", config.agent.__doc__) if config.agent else run
    for name, kinds, kind in switchable(config):
        text = f"One of {', '.join(kinds)}. It decides which settings this group has. [{kind}]"
        agent.add_argument(*_kind_flags(name), dest=_PREFIX + name, default=argparse.SUPPRESS, metavar="X", help=text)
    for name, field, value in walk(config):
        if name not in _WITHOUT_FLAG:
            shown = ",".join(map(str, value)) if isinstance(value, tuple) else str(value)
            shown = shown.lower() if value is None or isinstance(value, bool) else shown
            switch: dict[str, Any] = {"nargs": "?", "const": "true"} if isinstance(value, bool) else {}
            (agent if name.startswith("agent.") else run).add_argument(
                flag_of(name),
                dest=_PREFIX + name,
                default=argparse.SUPPRESS,
                metavar="true|false" if switch else "N,N" if isinstance(value, tuple) else "X",
                help=f"{field.metadata['help']} [{shown}]".replace("%", "%%"),
                **switch,
            )


def changes_from(parsed: argparse.Namespace) -> dict[str, Any]:
    changes = {key.removeprefix(_PREFIX): value for key, value in vars(parsed).items() if key.startswith(_PREFIX)}
    if parsed.env_option:
        changes["env_options"] = dict(map(_env_option, parsed.env_option))
    return changes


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
    for number in (int, float):
        with contextlib.suppress(ValueError):
            return key, number(value)
    return key, {"true": True, "false": False, "null": None, "none": None}.get(value.lower(), value)
