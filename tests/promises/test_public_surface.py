"""What has been released keeps working: each line of `public_surface.txt` must stay true.

After adding to the interface, `python tests/promises/test_public_surface.py` appends the new lines.
"""

import argparse
import dataclasses
import inspect
from pathlib import Path

import jaxdaw
from jaxdaw.cli.main import _parser
from jaxdaw.policies.loaded import LoadedPolicy
from jaxdaw.settings.config import Config
from jaxdaw.settings.environments import BUILT_IN_ENVS
from jaxdaw.settings.fields import walk
from jaxdaw.settings.memory import memory_kinds
from jaxdaw.settings.sources import build_config, presets

PINNED = Path(__file__).with_name("public_surface.txt")


def parameters(name, function):
    """A line for each, so that a new optional one breaks no line."""
    yield name
    given = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    for place, parameter in enumerate(given):
        position = f"{place}: " * (parameter.kind <= parameter.POSITIONAL_OR_KEYWORD)
        yield f"{name}({position}{parameter.replace(annotation=parameter.empty)})"


def members(name, kind):
    yield name
    if dataclasses.is_dataclass(kind):
        yield from (f"{name}.{field.name}" for field in dataclasses.fields(kind))
        return
    for member, value in vars(kind).items():
        if member == "__call__" or not member.startswith("_"):
            yield from parameters(f"{name}.{member}", value) if inspect.isfunction(value) else [f"{name}.{member}"]


def surface():
    for name in jaxdaw.__all__:
        value = getattr(jaxdaw, name)
        yield from (members if isinstance(value, type) else parameters)(f"jaxdaw.{name}", value)
    yield from parameters("jaxdaw.Trainer", jaxdaw.Trainer)
    yield from members("policy", LoadedPolicy)
    (commands,) = [action for action in _parser(Config())._actions if isinstance(action, argparse._SubParsersAction)]
    for command, parser in commands.choices.items():
        yield from (f"jaxdaw {command} {flag}" for action in parser._actions for flag in action.option_strings)
    yield from (f"setting {name}" for name, _, _ in walk(build_config("dqn")) if not name.startswith("agent."))
    yield from (f"preset {name}" for name in presets())
    yield from (f"environment {name}" for name in BUILT_IN_ENVS)
    yield from (f"memory {name}" for name in memory_kinds())


def test_nothing_public_has_gone_or_changed():
    assert sorted(set(PINNED.read_text().splitlines()) - set(surface())) == []


def test_everything_public_is_pinned():
    assert sorted(set(surface()) - set(PINNED.read_text().splitlines())) == []


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in sorted({*PINNED.read_text().splitlines(), *surface()})))
