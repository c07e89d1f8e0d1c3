"""Digests of modules as they stand in memory, which is what a trace runs: patches and all."""

import functools
import importlib
import operator
import sys
import types
from collections.abc import Iterable, Iterator
from typing import Any

from jaxdaw.core.cache.describing import Indescribable, contents, describe, digest, home_of, is_annotation, is_own

_LIBRARY_NAMESPACES = (
    "jax",
    "jax.lax",
    "jax.nn",
    "jax.nn.initializers",
    "jax.numpy",
    "jax.random",
    "equinox",
    "equinox.nn",
    "optax",
)
_SLOTS = (types.MemberDescriptorType, types.GetSetDescriptorType)
_CHANGEABLE = operator.attrgetter("__code__", "__defaults__", "__kwdefaults__")

_readings: dict[str, "_Reading"] = {}
_changed: set[str] = set()


def loaded_modules() -> list[str]:
    """Those that a trace can have used, of the ones that are watched."""
    return [*filter(is_own, list(sys.modules)), *_LIBRARY_NAMESPACES]


def digests_of(modules: Iterable[str]) -> dict[str, str]:
    """Fails from the first change on: JAX keeps its traces, so after that they may be of either version."""
    digests = {}
    for name in modules:
        if _changed:
            break
        module = importlib.import_module(name)
        earlier = _readings.get(name)
        try:
            reading = earlier if earlier and earlier.is_current(module) else _Reading(module)
        except Exception:
            _changed.add(name)
            raise
        if earlier and reading.digest != earlier.digest:
            _changed.add(name)
        _readings[name] = reading
        digests[name] = reading.digest
    if _changed:
        raise Indescribable(_changed)
    return digests


class _Reading:
    """A module's digest, with a quick way to tell that it still holds."""

    def __init__(self, module: types.ModuleType) -> None:
        self._owners: list[Any] = [module]
        self._functions: list[types.FunctionType] = []
        self._data: list[Any] = []
        members = self._own_members(module) if is_own(module.__name__) else self._public_names(module)
        code = list(members)
        self._described_data = describe(self._data)
        self.digest = digest([code, self._described_data])
        self._objects = self._watched_objects()

    def is_current(self, module: types.ModuleType) -> bool:
        objects = self._watched_objects()
        are_same = len(objects) == len(self._objects) and all(map(operator.is_, objects, self._objects))
        return module is self._owners[0] and are_same and describe(self._data) == self._described_data

    def _watched_objects(self) -> list[Any]:
        objects = []
        for owner in self._owners:
            objects += vars(owner).values()
        for function in self._functions:
            objects += _CHANGEABLE(function)
        return objects

    def _own_members(self, owner: Any) -> Iterator[Any]:
        """Describes the members of a module or a class. The values of those that are not code go into `_data`."""
        module = self._owners[0].__name__
        for name, value in list(vars(owner).items()):
            if _is_bookkeeping(name, value) or _is_submodule(module, value) or is_annotation(value):
                continue
            if name.endswith("implementation") and isinstance(value, str) and not value.startswith("jaxdaw."):
                raise Indescribable(value)  # It names a class, which is imported during the trace.
            yield name
            if isinstance(value, staticmethod | classmethod):
                yield type(value).__name__
                value = value.__func__
            is_defined_here = getattr(value, "__module__", None) == module
            if not _is_code(value):
                self._data.append(value)
            elif isinstance(value, type):
                yield describe([value, value.__bases__] if is_defined_here else value)
                if is_defined_here and value not in self._owners:
                    self._owners.append(value)
                    yield list(self._own_members(value))
            elif is_defined_here or isinstance(owner, type):
                self._functions += [value] if isinstance(value, types.FunctionType) else []
                yield contents(value)
            else:
                yield describe(value)

    def _public_names(self, library: types.ModuleType) -> Iterator[Any]:
        """Says where each of a library's functions and classes comes from, which shows one that was replaced."""
        for name, value in list(vars(library).items()):
            if name.startswith("_") or not callable(value):
                continue
            while isinstance(value, functools.partial) or hasattr(value, "__wrapped__"):
                yield home_of(value)
                value = getattr(value, "func" if isinstance(value, functools.partial) else "__wrapped__")
            yield name, home_of(value), getattr(value, "__qualname__", None)
            if isinstance(value, type):
                self._owners.append(value)
                yield [home_of(method) for method in vars(value).values() if isinstance(method, types.FunctionType)]


def _is_code(value: Any) -> bool:
    return callable(value) or hasattr(value, "__get__") or isinstance(value, types.ModuleType)


def _is_bookkeeping(name: str, value: Any) -> bool:
    """Python's own records, and a process's state, such as a lock. jaxdaw names its constants in capitals."""
    if name == "__repr__" or isinstance(value, _SLOTS):
        return True
    return name.startswith("_") and name.islower() and not _is_code(value)


def _is_submodule(package: str, value: Any) -> bool:
    """A package gains these as they are imported."""
    return isinstance(value, types.ModuleType) and value.__name__.startswith(f"{package}.")
