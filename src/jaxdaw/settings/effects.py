"""How a class of settings says which of its own fields are inert, which means that they cannot change the run.

A class does so with the method `inert_fields(situation)`, which yields pairs of a name and a reason. The name is that
of a field, of a whole group, or of a field in a group, such as `replay.offset`. The class passes on what its groups say
of themselves with `inert_inside`. Where several reasons hold for one setting, the user is told the first.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from jaxdaw.settings.fields import settings_in


class TaskFacts(NamedTuple):
    """The facts about an environment or a dataset that decide whether a setting matters."""

    continuous: int = 0
    """The numbers in an action, or 0 if it is discrete."""
    boxes: bool = True
    """Whether an observation has a Box that is not an image."""
    images: bool = False
    lives: bool = False
    masks: bool = False
    on_host: bool = False
    draws_outputs: bool = False


class Situation(NamedTuple):
    """All that decides whether a class's fields matter, beside their own values."""

    task: TaskFacts
    parts: frozenset[str]
    """The names of the Python objects that the user passed in place of the agent's own."""
    has_dataset: bool
    has_teacher: bool
    """Whether the run is given a teacher, so that it need not train one."""
    eval_greedy: bool
    fine_tunes: bool


class Inert(NamedTuple):
    """A setting or a group of settings that has no effect, and the reason that the user is given."""

    name: str
    reason: str


def inert(*names: str, because: str) -> Iterator[Inert]:
    for name in names:
        yield Inert(name, because)


def replaced_by(part: str, situation: Situation, *names: str) -> Iterator[Inert]:
    """The settings in `names` are inert if the user passed an object of their own as `part`."""
    if part in situation.parts:
        yield from inert(*names, because=f"your own `{part}` takes its place")


def inert_inside(owner: Any, name: str, situation: Situation) -> Iterator[Inert]:
    """What the group `name` of `owner` says of its own fields. A group need not say anything."""
    group = getattr(owner, name)
    if hasattr(group, "inert_fields"):
        yield from prefixed(name, group.inert_fields(situation))


def prefixed(group: str, found: Iterable[tuple[str, str]]) -> Iterator[Inert]:
    for name, reason in found:
        yield Inert(f"{group}.{name}", reason)


def field_names(group: Any, *, without: tuple[str, ...] = ()) -> list[str]:
    return [field.name for field in settings_in(group) if field.name not in without]
