"""Optional members of users' objects. A protocol declares each, so that a misspelt one can be told from a helper."""

import difflib
import dis
import inspect
from collections.abc import Iterator, Sequence
from types import CodeType
from typing import Any, TypeGuard, TypeVar

from jaxdaw.errors import InputError

T = TypeVar("T")


def implements(owner: Any, hook: type[T]) -> TypeGuard[T]:
    """Unlike `isinstance`, it sees through a wrapper's `__getattr__`."""
    return all(hasattr(owner, name) for name in _members(hook))


def refuse_near_misses(owner: Any, hooks: Sequence[type]) -> None:
    """A member that is nearly a hook's name, and that the object's own code never reads, was meant as that hook."""
    known = {name: getattr(hook, name, None) for hook in hooks for name in _members(hook)}
    absent = [name for name in known if not hasattr(owner, name)]
    for name in [name for name in dir(owner) if not name.startswith("_") and name not in known]:
        for meant in difflib.get_close_matches(name.lower(), absent, n=1, cutoff=0.85):
            same_kind = callable(inspect.getattr_static(owner, name, None)) == inspect.isfunction(known[meant])
            members = (member for cls in type(owner).__mro__ for member in vars(cls).values())
            if same_kind and not any(name in _read_by(member) for member in members):
                raise InputError(
                    f"{type(owner).__name__} has `{name}`, which jaxdaw would ignore. Did you mean `{meant}`? "
                    "If not, start its name with an underscore."
                )


def _members(hook: type) -> list[str]:
    return [name for name in (*vars(hook), *inspect.get_annotations(hook)) if not name.startswith("_")]


def _read_by(member: Any) -> Iterator[str]:
    function: Any = member.fget if isinstance(member, property) else getattr(member, "func", member)
    code = member if isinstance(member, CodeType) else getattr(inspect.unwrap(function), "__code__", None)
    for step in dis.get_instructions(code) if isinstance(code, CodeType) else ():
        if step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            yield step.argval
        elif isinstance(step.argval, CodeType):
            yield from _read_by(step.argval)
