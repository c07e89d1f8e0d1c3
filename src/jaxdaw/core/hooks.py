"""Hooks are the optional members of a user's agent, policy or environment. A protocol declares each of them."""

import difflib
import inspect
import warnings
from collections.abc import Sequence
from typing import Any, TypeGuard, TypeVar

from jaxdaw.errors import RunWarning

T = TypeVar("T")

_LEAST_SIMILARITY = 0.85


def implements(owner: Any, hook: type[T]) -> TypeGuard[T]:
    """Whether `owner` has every member of `hook`. Unlike `isinstance`, this sees through a wrapper's `__getattr__`."""
    return all(hasattr(owner, name) for name in _member_names(hook))


def warn_of_near_misses(owner: Any, hooks: Sequence[type]) -> None:
    """Warns of each public member of `owner` whose name is nearly that of a hook which it lacks.

    Such a member may be a misspelt hook or a helper. Nothing tells the two apart, so it is not an error.
    """
    declared = {name: getattr(hook, name, None) for hook in hooks for name in _member_names(hook)}
    absent = [name for name in declared if not hasattr(owner, name)]
    for name in dir(owner):
        if name.startswith("_") or name in declared:
            continue
        matches = difflib.get_close_matches(name.lower(), absent, n=1, cutoff=_LEAST_SIMILARITY)
        if not matches:
            continue
        meant = matches[0]
        is_method = callable(inspect.getattr_static(owner, name, None))
        if is_method == inspect.isfunction(declared[meant]):
            message = (
                f"{type(owner).__name__} has `{name}`, which jaxdaw ignores. Did you mean `{meant}`? "
                "If not, start its name with an underscore."
            )
            warnings.warn(message, RunWarning, stacklevel=2)


def _member_names(hook: type) -> list[str]:
    names = [*vars(hook), *inspect.get_annotations(hook)]
    return [name for name in names if not name.startswith("_")]
