"""Finds the variables that an environment shares with the user's script, and keeps workers' values of them current.

They are the globals, closed-over variables and class attributes that the user's code reads.
"""

import collections
import contextlib
import dis
import enum
import functools
import inspect
import random
import sys
import sysconfig
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from jaxdaw.envs.host.modules import is_installed

# Comparing a large table takes time, so it gets at most this share of it.
_WATCHING_SHARE = 0.05
_CONTAINERS = (list, dict, set, collections.deque)
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)


class Variable(NamedTuple):
    holder: Any
    """A module, a class, a function that reads it, or a tuple of the one argument that a factory is bound to."""
    name: str

    def get(self) -> Any:
        holder = self.holder
        if isinstance(holder, tuple):
            return holder[0]
        if not isinstance(holder, FunctionType):
            return vars(holder).get(self.name)
        cell = self._cell()
        return holder.__globals__.get(self.name) if cell is None else cell.cell_contents

    def set(self, value: Any) -> None:
        if isinstance(self.holder, tuple):
            return
        if not isinstance(self.holder, FunctionType):
            setattr(self.holder, self.name, value)
        elif (cell := self._cell()) is not None:
            cell.cell_contents = value
        else:
            self.holder.__globals__[self.name] = value

    def _cell(self) -> Any:
        cells = zip(self.holder.__code__.co_freevars, self.holder.__closure__ or (), strict=True)
        return dict(cells).get(self.name)


class Change(NamedTuple):
    place: int
    """The variable's place among those that are watched."""
    pickled: bytes
    in_place: bool
    """Whether the same object has other contents, which whatever else refers to it must see too."""


class Watch:
    """Tells which variables have changed since it last looked. It raises if one cannot be pickled."""

    def __init__(self, variables: Iterable[Variable] = ()) -> None:
        self.variables = list(variables)
        self._values = [variable.get() for variable in self.variables]
        self._pickles = [cloudpickle.dumps(value) for value in self._values]
        self._next_look = 0.0

    def everything(self) -> list[Change]:
        """What a new worker needs, since importing a module gives it only the first values."""
        return [Change(place, pickled, in_place=False) for place, pickled in enumerate(self._pickles)]

    def changes(self) -> list[Change]:
        started = time.perf_counter()
        if not self.variables or started < self._next_look:
            return []
        changes = []
        for place, variable in enumerate(self.variables):
            value = variable.get()
            pickled = cloudpickle.dumps(value)
            if pickled != self._pickles[place]:
                changes.append(Change(place, pickled, in_place=value is self._values[place]))
            self._values[place] = value
            self._pickles[place] = pickled
        self._next_look = started + (time.perf_counter() - started) / _WATCHING_SHARE
        return changes


class Relay:
    """Stands in for the run's `Watch` on another machine, which is told of the changes."""

    def __init__(self, values: list[Change]) -> None:
        self._values = values
        self.pending: list[Change] = []

    def everything(self) -> list[Change]:
        return self._values

    def changes(self) -> list[Change]:
        changes = self.pending
        self.pending = []
        return changes


def can_be_sent(variable: Variable) -> bool:
    """Not if it cannot be pickled, or if it is a random generator, whose copies would all draw the same."""
    try:
        cloudpickle.dumps(variable.get())
    except Exception:
        return False
    return not isinstance(variable.get(), _GENERATORS)


def apply_changes(variables: list[Variable], changes: Iterable[Change]) -> None:
    for place, pickled, in_place in changes:
        variable = variables[place]
        value = cloudpickle.loads(pickled)
        variable.set(_become(variable.get(), value) if in_place else value)


def _become(old: Any, new: Any) -> Any:
    """Gives `old` the contents of `new` and returns it, or returns `new` if that cannot be done."""
    if old is new or type(old) is not type(new) or isinstance(old, type | FunctionType | enum.Enum):
        return new
    if isinstance(old, dict):
        contents = {key: _become(old.get(key), value) for key, value in new.items()}
        old.clear()
        old.update(contents)
    elif isinstance(old, list):
        old[:] = [*map(_become, old, new), *new[len(old) :]]
    elif isinstance(old, np.ndarray) and old.flags.writeable and (old.shape, old.dtype) == (new.shape, new.dtype):
        old[...] = new
    elif hasattr(old, "__dict__"):
        _become(vars(old), vars(new))
    else:
        return new
    return old


class SharedVariables:
    """What the user's code among `roots` shares, by a reading of that code. `roots` are a factory and its layers."""

    def __init__(self, roots: Iterable[Any]) -> None:
        roots = list(roots)
        self.hazard: str | None = None
        """Why the code could act otherwise in another process, even with its variables kept current."""
        self._packages = {type(root).__module__.partition(".")[0] for root in roots}
        self._packages -= {"gymnasium", "jaxdaw", *sys.stdlib_module_names}
        self._seen: dict[int, Any] = {}
        self._found: dict[tuple[int, str], Variable] = {}
        self._names: set[str] = set()
        self._assigned_names: set[str] = set()
        self._namespaces: list[type | ModuleType] = []
        for root in roots:
            self._visit(root)
        # Which attributes count depends on the names in the code, and they may lead to more code.
        known = None
        while known != len(self._seen):
            known = len(self._seen)
            for holder in list(self._namespaces):
                for name in sorted(self._names & vars(holder).keys()):
                    self._add(Variable(holder, name), vars(holder) if isinstance(holder, ModuleType) else holder)

    @property
    def variables(self) -> list[Variable]:
        return list(self._found.values())

    @property
    def is_read_only(self) -> bool:
        """Whether the code could not change any of its variables, however late in a run."""
        return self.hazard is None and all(
            _is_immutable(variable.get()) and variable.name not in self._assigned_names for variable in self.variables
        )

    def _add(self, variable: Variable, namespace: Any) -> None:
        value = variable.get()
        self._visit(value)
        if variable.name.startswith("__") or (_is_code(value) and not _was_patched_in(value, variable.holder)):
            return
        self._found.setdefault((id(namespace), variable.name), variable)
        if isinstance(value, _CONTAINERS) and not value:
            self.hazard = f"it may fill `{variable.name}`, which it shares"

    def _visit(self, value: Any) -> None:
        if id(value) in self._seen:
            return
        self._seen[id(value)] = value
        if isinstance(value, functools.partial):
            self._visit(value.func)
            for name, argument in [*(("an argument", each) for each in value.args), *value.keywords.items()]:
                self._visit_argument(name, argument, value.func)
        elif inspect.ismethod(value):
            self._visit(value.__func__)
            self._add(Variable((value.__self__,), "self"), value)
        elif isinstance(value, FunctionType) and self._is_users(value.__globals__.get("__name__")):
            self._visit_function(value)
        elif isinstance(value, property):
            self._visit(value.fget)
        elif isinstance(value, functools.cached_property):
            self._visit(value.func)
        elif isinstance(value, ModuleType):
            self._namespaces += [value] if self._is_users(value.__name__) else []
        elif isinstance(value, type):
            self._visit_class(value)
        else:
            self._visit(type(value))
            self._visit_members(value)

    def _visit_argument(self, name: str, argument: Any, function: Any) -> None:
        """jaxdaw binds a factory to plain options and to ids, which the script does not hold."""
        module = getattr(function, "__module__", "")
        if isinstance(function, functools.partial) or not str(module).startswith("jaxdaw."):
            self._add(Variable((argument,), name), argument)

    def _visit_members(self, value: Any) -> None:
        """An object leads to the code of its members. Their values are its own state."""
        for member in list(getattr(value, "__dict__", {}).values()):
            is_plain_function = isinstance(member, FunctionType)
            if is_plain_function or self._is_users(type(member).__module__):
                self._visit(member)
        if isinstance(value, staticmethod | classmethod):
            self._visit(value.__func__)

    def _visit_class(self, kind: type) -> None:
        if not self._is_users(kind.__module__) or issubclass(kind, enum.Enum):
            return
        self._namespaces.append(kind)
        for member in (*kind.__bases__, *filter(_is_code, vars(kind).values())):
            self._visit(member)
        self._names.update(("reset", "step"))

    def _visit_function(self, function: FunctionType) -> None:
        closed_over = function.__code__.co_freevars
        for instruction in _instructions(function.__code__):
            name = instruction.argval
            operation = instruction.opname
            if operation == "STORE_GLOBAL" or (operation == "STORE_DEREF" and name in closed_over):
                self.hazard = f"it assigns `{name}`, which it shares"
            elif operation == "LOAD_GLOBAL" and name in function.__globals__:
                self._add(Variable(function, name), function.__globals__)
            elif operation == "STORE_ATTR":
                self._assigned_names.add(name)
            elif operation in ("LOAD_ATTR", "LOAD_METHOD"):
                self._names.add(name)
                if name in ("environ", "getenv") and function.__name__ != "__init__":
                    self.hazard = "it reads environment variables as it runs"
        for name, cell in zip(closed_over, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # A cell may be empty.
                self._add(Variable(function, name), cell)

    def _is_users(self, module_name: Any) -> bool:
        package = str(module_name).partition(".")[0]
        if package in self._packages or package == "__main__":
            return True
        file = getattr(sys.modules.get(module_name), "__file__", None)
        if file is None or package == "jaxdaw":
            return False
        return not (is_installed(Path(file)) or Path(file).is_relative_to(sysconfig.get_path("stdlib")))


def _is_immutable(value: Any) -> bool:
    if isinstance(value, tuple | frozenset):
        return all(map(_is_immutable, value))
    return value is None or isinstance(value, int | float | str | bytes | np.generic | enum.Enum)


def _is_code(value: Any) -> bool:
    is_descriptor = hasattr(type(value), "__get__")
    return is_descriptor or inspect.isbuiltin(value) or isinstance(value, type | ModuleType | np.ufunc)


def _was_patched_in(value: Any, holder: Any) -> bool:
    """Whether a script has put a function of its own in a module or a class, where importing would not."""
    if not isinstance(value, FunctionType) or isinstance(holder, tuple):
        return False
    module = holder.__name__ if isinstance(holder, ModuleType) else holder.__module__
    is_unnamed = value.__module__ == "__main__" or "<" in value.__qualname__
    return is_unnamed and value.__module__ != module


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)
