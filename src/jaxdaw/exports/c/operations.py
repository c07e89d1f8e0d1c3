"""How C spells the graph's types and its elementwise operations."""

import enum
from typing import NamedTuple

import numpy as np

from jaxdaw.errors import InputError
from jaxdaw.exports.c.text import identifier, literal

BOOL = np.dtype(np.bool_)
FLOAT = np.dtype(np.float32)
INT = np.dtype(np.int32)


class Binding(enum.IntEnum):
    """How tightly an expression holds together. It is coarser than C's own rules, where compilers warn of those."""

    CHOICE = 0
    LOGIC = 1
    COMPARISON = 2
    SUM = 3
    PRODUCT = 4
    UNARY = 5
    ATOM = 6


class Operation(NamedTuple):
    template: str
    dtype: np.dtype
    """The type of the result."""
    binding: Binding
    needs: tuple[Binding, ...]
    """An operand that binds less tightly than this gets brackets."""
    definition: str = ""
    """The function that the template calls, unless math.h has it."""
    library_call: str = ""
    """The function of math.h that it costs, unless that is as cheap as arithmetic."""


_TYPES = {
    "bool": "unsigned char",
    "float32": "float",
    "int8": "signed char",
    "int16": "short",
    "int32": "int",
    "int64": "long long",
    "uint8": "unsigned char",
    "uint16": "unsigned short",
    "uint32": "unsigned",
}

_SUM = (Binding.SUM, (Binding.SUM, Binding.PRODUCT))
_PRODUCT = (Binding.PRODUCT, (Binding.PRODUCT, Binding.UNARY))
_COMPARISON = (Binding.COMPARISON, (Binding.SUM, Binding.SUM))
_LOGIC = (Binding.LOGIC, (Binding.COMPARISON, Binding.COMPARISON))
_BITS = (Binding.LOGIC, (Binding.UNARY, Binding.UNARY))
_ARITHMETIC = {
    "Add": ("{} + {}", *_SUM),
    "Sub": ("{} - {}", *_SUM),
    "Mul": ("{} * {}", *_PRODUCT),
    "Div": ("{} / {}", *_PRODUCT),
    "Neg": ("-{}", Binding.UNARY, (Binding.ATOM,)),
    "Reciprocal": ("1.0f / {}", Binding.PRODUCT, (Binding.UNARY,)),
    "BitwiseAnd": ("{} & {}", *_BITS),
    "BitwiseOr": ("{} | {}", *_BITS),
    "BitwiseXor": ("{} ^ {}", *_BITS),
    "BitwiseNot": ("~{}", Binding.UNARY, (Binding.ATOM,)),
}
_TESTS = {
    "Equal": ("{} == {}", *_COMPARISON),
    "NotEqual": ("{} != {}", *_COMPARISON),
    "Greater": ("{} > {}", *_COMPARISON),
    "GreaterOrEqual": ("{} >= {}", *_COMPARISON),
    "Less": ("{} < {}", *_COMPARISON),
    "LessOrEqual": ("{} <= {}", *_COMPARISON),
    "And": ("{} && {}", *_LOGIC),
    "Or": ("{} || {}", *_LOGIC),
    "Xor": ("{} != {}", *_COMPARISON),
    "Not": ("!{}", Binding.COMPARISON, (Binding.ATOM,)),
}
_LIBRARY = {
    "Ceil": "ceilf",
    "Cos": "cosf",
    "Erf": "erff",
    "Exp": "expf",
    "Floor": "floorf",
    "Log": "logf",
    "Mod": "fmodf",
    "Pow": "powf",
    "Round": "rintf",
    "Sin": "sinf",
    "Sqrt": "sqrtf",
    "Tanh": "tanhf",
}
# Each is a name, and an expression of `a` and `b`. JAX's maximum passes NaN on, and C's fmaxf does not.
_FLOAT_FUNCTIONS = {
    "Max": ("larger", "a > b || isnan(a) ? a : b"),
    "Min": ("smaller", "a < b || isnan(a) ? a : b"),
    "Sigmoid": ("sigmoid", "1.0f / (1.0f + expf(-a))"),
    "Sign": ("sign", "a > 0.0f ? 1.0f : a < 0.0f ? -1.0f : a"),
}
# A division by zero would stop the program, so it has the result that JAX gives it.
_WHOLE_FUNCTIONS = {
    "Abs": ("magnitude", "a > 0 ? a : -a"),
    "Div": ("quotient", "b ? a / b : ({type})-1"),
    "Max": ("larger", "a > b ? a : b"),
    "Min": ("smaller", "a < b ? a : b"),
    "Mod": ("remainder", "b ? a % b : a"),
    "Sign": ("sign", "a > 0 ? 1 : a ? -1 : 0"),
}


def type_name(dtype: np.dtype) -> str:
    if dtype.name not in _TYPES:
        raise InputError(f"The policy computes in {dtype.name}, which C lacks. Give its network float32 weights.")
    return _TYPES[dtype.name]


def typed_literal(value: np.generic) -> str:
    return f"{value}u" if value.dtype == np.uint32 else literal(value.item())


def elementwise(kind: str, dtypes: list[np.dtype]) -> Operation:
    """Returns the operation for a node of the graph, whose operands have these types."""
    dtype = dtypes[-1] if kind == "Where" else dtypes[0]
    is_float = dtype == FLOAT
    functions = _FLOAT_FUNCTIONS if is_float else _WHOLE_FUNCTIONS
    if kind in functions:
        name, body = functions[kind]
        name = name if is_float else f"{name}_{identifier(type_name(dtype))}"
        operation = _function(name, body.format(type=type_name(dtype)), dtypes, dtype)
        return operation._replace(library_call="expf" if kind == "Sigmoid" else "")
    if kind == "Where":
        return Operation("{} ? {} : {}", dtype, Binding.CHOICE, (Binding.COMPARISON, Binding.SUM, Binding.SUM))
    if kind in _TESTS:
        template, binding, needs = _TESTS[kind]
        return Operation(template, BOOL, binding, needs)
    if kind in _ARITHMETIC:
        template, binding, needs = _ARITHMETIC[kind]
        if dtype.itemsize < INT.itemsize:
            # C computes in int, where JAX wraps around.
            return Operation(f"({type_name(dtype)})({template})", dtype, Binding.UNARY, needs)
        return Operation(template, dtype, binding, needs)
    if kind == "Abs":
        return _call("fabsf", 1, dtype)
    if kind in _LIBRARY and is_float:
        return _call(_LIBRARY[kind], len(dtypes), dtype)._replace(library_call=_LIBRARY[kind])
    raise InputError(f"The policy uses `{kind}` on {dtype.name}, which jaxdaw cannot write as C. Export it as ONNX.")


def conversion(source: np.dtype, target: np.dtype) -> Operation:
    name = type_name(target)
    if target == BOOL:
        return Operation("{} != 0", BOOL, Binding.COMPARISON, (Binding.SUM,))
    if source != FLOAT:
        return Operation(f"({name}){{}}", target, Binding.UNARY, (Binding.UNARY,))
    # C leaves the cast of a float that does not fit undefined. JAX takes the nearest value, and 0 for NaN.
    limits = np.iinfo(target)
    low, high = (typed_literal(target.type(limit)) for limit in (limits.min, limits.max))
    inside = f"a > {literal(float(limits.min))} ? ({name})a : {low}"
    body = f"isnan(a) ? 0 : a >= {literal(float(limits.max))} ? {high} : {inside}"
    return _function(f"to_{identifier(name)}", body, [source], target)


def _call(name: str, count: int, dtype: np.dtype) -> Operation:
    return Operation(f"{name}({', '.join(['{}'] * count)})", dtype, Binding.ATOM, (Binding.CHOICE,) * count)


def _function(name: str, body: str, dtypes: list[np.dtype], result: np.dtype) -> Operation:
    parameters = ", ".join(f"{type_name(dtype)} {letter}" for dtype, letter in zip(dtypes, "ab", strict=False))
    definition = f"static {type_name(result)} {name}({parameters}) {{ return {body}; }}"
    return _call(name, len(dtypes), result)._replace(definition=definition)
