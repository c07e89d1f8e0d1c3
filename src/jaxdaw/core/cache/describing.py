"""Describes objects as they stand in memory, in terms that are the same in every process.

Only plain data, jaxdaw's own code and its libraries' can be described. A user's code may read anything, so nothing
short of tracing it says what it does.
"""

import dataclasses
import functools
import hashlib
import marshal
import os
import re
import sys
import types
import typing
from pathlib import Path
from typing import Any

import jax
import jaxtyping
import numpy as np

TRACED_LIBRARIES = ("jax", "jaxlib", "equinox", "optax", "jaxtyping", "numpy", "ml_dtypes", "gymnasium")
_OTHER_LIBRARIES = ("cloudpickle", "filelock", "nanobind", "PIL", "psutil", "safetensors", "scipy", "yaml")
# No program of a run can reach the layers above these.
_OWN_MODULE = re.compile(r"jaxdaw\.(agents|core|datasets|envs|errors|networks|policies|replay|runs|settings)(\..+)?")
_PLAIN = frozenset({type(None), bool, int, float, complex, str, bytes, range, type(...)})
_STANDARD_FOLDER = str(Path(os.__file__).parent)
_IMMUTABLE_TYPE = 1 << 8
# These change how a function is run, and not what it computes.
_WRAPPERS = ("CachedJit", "PjitFunction", "_lru_cache_wrapper")


class Indescribable(Exception):
    """The object holds, or names, code whose effect is unknown."""


def digest(description: Any) -> str:
    return hashlib.sha256(ascii(description).encode()).hexdigest()


@functools.cache
def is_own(module: str) -> bool:
    return _OWN_MODULE.fullmatch(module) is not None


def describe(value: Any) -> Any:
    """Returns nested lists of plain values. What a module defines goes by its name, and `modules` has the rest."""
    kind = type(value)
    if kind in _PLAIN:
        return value
    if kind in (tuple, list):
        return [kind.__name__, *map(describe, value)]
    if kind in (dict, types.MappingProxyType):
        return ["dict", *map(describe, value.items())]
    if kind in (set, frozenset):
        return ["set", *sorted(ascii(describe(each)) for each in value)]
    if isinstance(value, types.ModuleType):
        return ["module", _known(value.__name__)]
    if is_annotation(value):
        origin = typing.get_origin(value)
        return ["annotation", isinstance(origin, type) and describe(origin)]
    return (callable(value) and _import_name(value)) or contents(value)


def home_of(value: Any) -> str:
    """The module of the code itself, which must be known. `functools.wraps` gives a function another's `__module__`."""
    if isinstance(value, types.FunctionType):
        return _known(value.__globals__.get("__name__", ""))
    return _known((value if isinstance(value, type) else type(value)).__module__)


def _known(module: str) -> str:
    if not _is_known(module):
        raise Indescribable(module)
    return module


@functools.cache
def _is_known(module: str) -> bool:
    package = module.partition(".")[0]
    if package in sys.stdlib_module_names:
        # A user's file may have the name of a standard module.
        file = getattr(sys.modules.get(package), "__file__", None)
        return file is None or file.startswith(_STANDARD_FOLDER)
    is_generated = package.startswith("namedtuple_") and package not in sys.modules
    is_library = package in TRACED_LIBRARIES or package in _OTHER_LIBRARIES
    return is_generated or is_library or is_own(module) or module == "jaxdaw"


def _import_name(value: Any) -> list[str] | None:
    """The name under which its module has this very object, if it does."""
    home_of(value)
    module = getattr(value, "__module__", None)
    name = getattr(value, "__qualname__", None)
    if not (isinstance(module, str) and isinstance(name, str)):
        return None
    found: Any = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, part, None)
    return ["name", _known(module), name] if found is value else None


def contents(value: Any) -> Any:
    """Describes what an object holds, even if it has a name."""
    home = home_of(value)
    if isinstance(value, types.FunctionType):
        held = [cell.cell_contents for cell in value.__closure__ or ()]
        given = describe([value.__defaults__, value.__kwdefaults__, held])
        return ["function", home, _code_digest(value.__code__), given]
    if isinstance(value, type):
        # Some classes that are written in C are not found under their names. Any other may be a user's.
        if not (value.__flags__ & _IMMUTABLE_TYPE or value is jax.Array):
            raise Indescribable(value)
        return ["type", home, value.__qualname__]
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        return _array_contents(np.asarray(value)) + describe([type(value), getattr(value, "weak_type", False)])
    return ["object", describe(type(value)), describe(_parts(value))]


def _code_digest(code: types.CodeType) -> str:
    # Later versions of the format depend on which objects happen to be shared.
    return hashlib.sha256(marshal.dumps(code, 2)).hexdigest()


def _array_contents(array: np.ndarray) -> list[Any]:
    if array.dtype.hasobject:
        raise Indescribable(array)
    return ["array", str(array.dtype), array.shape, hashlib.sha256(array.tobytes()).hexdigest()]


def _parts(value: Any) -> Any:
    """All that an object holds: what pickle would keep, but for the kinds that it refuses or keeps by name."""
    if isinstance(value, jax.tree_util.PyTreeDef):
        return [value.node_data(), value.children()]
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, dataclasses.Field):
        factory = None if value.default_factory is dataclasses.MISSING else value.default_factory
        return [value.name, value.default, factory, value.metadata]
    if isinstance(value, re.Pattern):
        return [value.pattern, value.flags]
    if isinstance(value, property):
        return [value.fget, value.fset]
    if isinstance(value, functools.cached_property):
        return value.func
    if type(value).__name__ in _WRAPPERS:
        return value.__wrapped__
    if dataclasses.is_dataclass(type(value)) and hasattr(value, "__dict__"):
        # A cached property follows from the fields, and is there or not by whether a trace has asked for it.
        derived = [name for name in vars(value) if isinstance(getattr(type(value), name, 0), functools.cached_property)]
        return {name: held for name, held in vars(value).items() if name not in derived}
    reduced = value.__reduce_ex__(4)
    if isinstance(reduced, str):
        raise Indescribable(value)
    return [*reduced[:3], *(list(items or ()) for items in reduced[3:5])]


def is_annotation(value: Any) -> bool:
    if isinstance(value, type):
        return jaxtyping.AbstractArray in value.__mro__
    return type(value).__module__ == "typing" or isinstance(value, types.UnionType | types.GenericAlias)
