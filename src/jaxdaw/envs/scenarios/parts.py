"""Takes an environment apart into its numbers and all the rest, and puts it together with other numbers.

Pickle does the walking, so the numbers are found wherever a constructor has put them or whatever it has derived.
"""

import io
import pickle
import types
from collections.abc import Mapping
from typing import Any, NamedTuple

import cloudpickle
import gymnasium
import jax
import numpy as np

from jaxdaw.envs.names import KINDS


class Parts(NamedTuple):
    env: Any
    skeleton: bytes | None
    """A pickle with gaps for the `leaves`. It is unset if the environment cannot be pickled."""
    leaves: list[Any]
    """Its numbers and arrays, and the classes, functions and spaces that it refers to."""

    @staticmethod
    def of(env: Any) -> "Parts":
        # These may be properties, which pickle would not read.
        declared = [getattr(env, name, None) for name in ("observation_space", "action_space", *KINDS)]
        file = io.BytesIO()
        pickler = _Pickler(file)
        try:
            pickler.dump((env, declared))
        except Exception:
            return Parts(env, None, [])
        return Parts(env, file.getvalue(), pickler.leaves)

    def differences(self, other: "Parts") -> dict[int, np.ndarray] | None:
        """The leaves of `other` that differ, by place, or `None` unless it differs only in what float32 can hold."""
        if self.skeleton is None or self.skeleton != other.skeleton:
            return None
        found = {}
        for place, (own, theirs) in enumerate(zip(self.leaves, other.leaves, strict=True)):
            if own is theirs:
                continue
            if not (_is_numeric(own) and _is_numeric(theirs)):
                if not (isinstance(own, gymnasium.Space) and own == theirs):
                    return None
            elif not np.array_equal(own, theirs, equal_nan=True):
                if np.shape(own) != np.shape(theirs) or not (_fits_float32(own) and _fits_float32(theirs)):
                    return None
                found[place] = np.asarray(theirs)
        return found

    def with_leaves(self, changed: Mapping[int, Any]) -> Any:
        """A copy of the environment with other leaves at some places. They may be traced."""
        if not changed:
            return self.env
        assert self.skeleton is not None
        leaves = [changed.get(place, leaf) for place, leaf in enumerate(self.leaves)]
        env, _ = _Unpickler(self.skeleton, leaves).load()
        return env


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.leaves: list[Any] = []

    def persistent_id(self, obj: Any) -> int | None:
        # An inner function is pickled, since it may have closed over an option.
        is_outer_function = isinstance(obj, types.FunctionType) and "<locals>" not in obj.__qualname__
        is_shared = is_outer_function or isinstance(obj, type | types.ModuleType | types.CodeType | gymnasium.Space)
        if not (is_shared or _is_numeric(obj)):
            return None
        self.leaves.append(obj)
        return len(self.leaves) - 1


class _Unpickler(pickle.Unpickler):
    def __init__(self, skeleton: bytes, leaves: list[Any]) -> None:
        super().__init__(io.BytesIO(skeleton))
        self.leaves = leaves

    def persistent_load(self, pid: int) -> Any:
        return self.leaves[pid]


def _is_numeric(value: Any) -> bool:
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        return isinstance(value.dtype, np.dtype) and value.dtype.kind in "biuf"
    return type(value) in (bool, float) or (type(value) is int and value.bit_length() < 64)


def _fits_float32(value: Any) -> bool:
    """Whole numbers must be exact, and others neither overflow nor vanish."""
    array = np.asarray(value)
    sizes = np.abs(array[array != 0].astype(float))
    largest = np.finfo(np.float32).max if array.dtype.kind == "f" else 2**24
    return bool(((np.finfo(np.float32).tiny <= sizes) & (sizes <= largest)).all())
