"""Proves that a wrapper only scales or clips rewards. Trying it cannot, since what it adds may be zero just then."""

import dis
import inspect
import math
import numbers
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

import gymnasium
import numpy as np
from gymnasium import wrappers

_PURE_FUNCTIONS = {"clip", "sign", "min", "max", "minimum", "maximum", "float", "float32", "float64"}
_STORES = ("STORE_ATTR", "STORE_GLOBAL", "STORE_DEREF", "STORE_SUBSCR")
_SIZES = np.logspace(-6, 9, 61)
_REWARDS = np.concatenate([-_SIZES[::-1], [0], _SIZES])


def only_scales(layer: Any, layers: list[Any]) -> bool:
    """Whether `layer`, which is one of `layers`, multiplies rewards by a constant, clips them or takes their sign."""
    if type(layer) is wrappers.ClipReward:
        return True
    if type(layer).step is not gymnasium.RewardWrapper.step:
        return False
    function = layer.func if type(layer).reward is wrappers.TransformReward.reward else type(layer).reward
    if function is np.sign:
        return True
    if not isinstance(function, FunctionType) or not _only_multiplies(function.__code__):
        return False
    return _reads_only_constants(function, layer, layers) and _has_the_shape_of_a_clip(layer)


def _only_multiplies(code: CodeType) -> bool:
    """Whether the code has no branch, stores nothing, and has no operator but * and /."""
    for instruction in dis.get_instructions(code):
        name = instruction.opname
        if name.startswith("BINARY") and instruction.argrepr not in ("*", "/", "*=", "/="):
            return False
        if "JUMP" in name or name in (*_STORES, "COMPARE_OP", "MAKE_FUNCTION"):
            return False
    return True


def _reads_only_constants(function: FunctionType, layer: Any, layers: list[Any]) -> bool:
    visible = function.__globals__ | dict(inspect.getclosurevars(function).nonlocals)
    assigned = set(_assigned_after_init(layers))
    code = function.__code__
    for name in {*code.co_names, *code.co_freevars} - _PURE_FUNCTIONS:
        value = visible[name] if name in visible else inspect.getattr_static(layer, name, None)
        is_constant = isinstance(value, numbers.Real) and name not in assigned
        if not (is_constant or value is np or value is math):
            return False
    return True


def _assigned_after_init(layers: list[Any]) -> Iterator[str]:
    """The names of the attributes and outer variables that the layers' methods assign."""
    for kind in {kind for layer in layers for kind in type(layer).__mro__}:
        for name, method in vars(kind).items():
            if isinstance(method, FunctionType) and name != "__init__":
                yield from (each.argval for each in dis.get_instructions(method) if each.opname in _STORES)


def _has_the_shape_of_a_clip(layer: Any) -> bool:
    try:
        given = np.array([layer.reward(reward) for reward in _REWARDS.tolist()], float)
    except Exception:
        return False
    if not np.array_equal(np.sign(given), np.sign(_REWARDS)):
        return False
    smallest_gain = len(_SIZES) + 1
    scale = given[smallest_gain] / _REWARDS[smallest_gain]
    return np.allclose(given, np.clip(scale * _REWARDS, given[0], given[-1]), rtol=1e-5, atol=0)
