"""Follows a traced JAX function into a graph. Whatever depends only on weights is computed here, once."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import Literal

from jaxdaw.errors import InputError
from jaxdaw.exports.graph import Graph, Tensor, Value
from jaxdaw.exports.rules import RULES

_FLOAT = np.dtype(np.float32)
# These primitives act on the real and imaginary parts of their operands separately.
_LINEAR = {
    "add",
    "sub",
    "neg",
    "reduce_sum",
    "reshape",
    "squeeze",
    "transpose",
    "broadcast_in_dim",
    "slice",
    "concatenate",
    "stack",
    "stop_gradient",
}


class Complex(NamedTuple):
    """A complex value as two real ones, since ONNX has no complex arithmetic."""

    real: Any
    imag: Any

    @property
    def shape(self) -> tuple[int, ...]:
        return self.real.shape


def trace(graph: Graph, function: Callable[..., Any], inputs: Sequence[Value]) -> Any:
    """Adds a JAX function of one sample to the graph. It returns the function's pytree, with values for leaves."""
    with jax.enable_x64(False):
        examples = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in inputs]
        jaxpr, shapes = jax.make_jaxpr(function, return_shape=True)(*examples)
        return jax.tree.unflatten(jax.tree.structure(shapes), Tracer(graph).follow(jaxpr, inputs))


class Tracer:
    """An interpreter of jaxprs whose values are constants, tensors of a graph, or `Complex` pairs of those."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    def follow(self, function: Any, inputs: Sequence[Any]) -> list[Any]:
        """Returns the outputs of `function`, which is a jaxpr with or without its constants."""
        jaxpr = getattr(function, "jaxpr", function)
        constants = [np.asarray(constant) for constant in getattr(function, "consts", ())]
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *inputs], strict=True))

        def read(variable: Any) -> Any:
            if isinstance(variable, Literal):
                return np.asarray(variable.val, getattr(variable.aval, "dtype", None))
            return values[variable]

        for equation in jaxpr.eqns:
            results = self._evaluate(equation, [read(variable) for variable in equation.invars])
            values.update(zip(equation.outvars, results, strict=True))
        return [read(variable) for variable in jaxpr.outvars]

    def _evaluate(self, equation: Any, operands: list[Any]) -> list[Any]:
        primitive = equation.primitive
        params = equation.params
        if primitive.name == "scan":
            return self._unroll(equation, operands)
        if platforms := params.get("branches_platforms"):
            # Of the forms that JAX chooses between by platform, the CPU's is the one that a loaded policy runs.
            branch = next(place for place, own in enumerate(platforms) if own is None or "cpu" in own)
            return self.follow(params["branches"][branch], operands[1:])
        called = params.get("jaxpr") or params.get("call_jaxpr")
        # A reduction's jaxpr is not a call: it joins two elements.
        if called and not primitive.name.startswith("reduce"):
            return self.follow(called, operands)
        if _are_constant(operands):
            results = primitive.bind(*operands, **params)
            if not primitive.multiple_results:
                results = [results]
            return [np.asarray(result) for result in results]
        if primitive.name == "optimization_barrier":
            return operands
        if primitive.name in ("split", "unstack"):
            return self._split(equation, operands[0])
        return [self._apply(primitive.name, equation.outvars[0].aval, *operands, **params)]

    def _apply(self, primitive: str, out: Any, /, *operands: Any, **params: Any) -> Any:
        """Applies a primitive with one result, whose shape and type `out` gives."""
        try:
            if out.dtype.kind == "c" or any(isinstance(operand, Complex) for operand in operands):
                return self._apply_complex(primitive, jax.ShapeDtypeStruct(out.shape, _FLOAT), operands, params)
            if primitive not in RULES:
                raise NotImplementedError
            if _are_constant(operands):
                # A constant part of a complex number can get here, and a rule needs a batch axis.
                operands = (self.graph.batched(operands[0]), *operands[1:])
            name = RULES[primitive](self.graph, out, *operands, **params)
        except NotImplementedError:
            raise InputError(
                f"The policy uses JAX's `{primitive}` in a way that jaxdaw cannot write as ONNX or C."
            ) from None
        return Tensor(name, out.shape, np.dtype(out.dtype))

    def _apply_complex(self, primitive: str, out: Any, operands: Sequence[Any], params: dict[str, Any]) -> Any:
        first, *rest = operands
        match primitive:
            case "complex":
                return Complex(*operands)
            case "real":
                return first.real
            case "imag":
                return first.imag
            case "convert_element_type" if params["new_dtype"].kind == "c":
                if isinstance(first, Complex):
                    return first
                return Complex(self.graph.cast(first, _FLOAT), np.zeros(out.shape, _FLOAT))
            case "select_n":
                real = self._apply(primitive, out, first, *_real_parts(rest))
                imag = self._apply(primitive, out, first, *_imaginary_parts(rest))
                return Complex(real, imag)
            case "mul" | "dot_general":
                return self._complex_product(primitive, out, first, rest[0], params)
            case _ if primitive in _LINEAR:
                real = self._apply(primitive, out, *_real_parts(operands), **params)
                imag = self._apply(primitive, out, *_imaginary_parts(operands), **params)
                return Complex(real, imag)
        raise NotImplementedError

    def _complex_product(self, primitive: str, out: Any, left: Any, right: Any, params: dict[str, Any]) -> Complex:
        def product(x: Value, y: Value) -> Value:
            return self._apply(primitive, out, x, y, **(params | {"preferred_element_type": None}))

        real_real = product(left.real, right.real)
        imag_imag = product(left.imag, right.imag)
        real_imag = product(left.real, right.imag)
        imag_real = product(left.imag, right.real)
        return Complex(self._apply("sub", out, real_real, imag_imag), self._apply("add", out, real_imag, imag_real))

    def _unroll(self, equation: Any, operands: list[Any]) -> list[Any]:
        """Writes out each step of a scan. A policy's loops are short: one step of a memory, or the levels of a tree."""
        params = equation.params
        fixed_count, carry_count = _scan_counts(params)
        fixed = operands[:fixed_count]
        carry = operands[fixed_count : fixed_count + carry_count]
        sequences = operands[fixed_count + carry_count :]

        steps = range(params["length"])
        outputs_by_step = {}
        for step in reversed(steps) if params["reverse"] else steps:
            elements = [self._piece(x, axis=0, start=step, shape=x.shape[1:]) for x in sequences]
            results = self.follow(params["jaxpr"], [*fixed, *carry, *elements])
            carry = results[:carry_count]
            outputs_by_step[step] = results[carry_count:]

        stacked = []
        for index, variable in enumerate(equation.outvars[carry_count:]):
            pieces = [outputs_by_step[step][index] for step in steps]
            stacked.append(self._apply("stack", variable.aval, *pieces, axis=0))
        return [*carry, *stacked]

    def _split(self, equation: Any, x: Any) -> list[Any]:
        """Cuts `x` along an axis, into pieces of given sizes or else into single elements."""
        sizes = equation.params.get("sizes", [1] * len(equation.outvars))
        pieces = []
        start = 0
        for variable, size in zip(equation.outvars, sizes, strict=True):
            pieces.append(self._piece(x, axis=equation.params["axis"], start=start, shape=variable.aval.shape))
            start += int(size)
        return pieces

    def _piece(self, x: Any, *, axis: int, start: int, shape: tuple[int, ...]) -> Any:
        """Returns the part of `x` that begins at `start` and has `shape`, which may lack the axis."""
        if isinstance(x, Complex):
            real = self._piece(x.real, axis=axis, start=start, shape=shape)
            imag = self._piece(x.imag, axis=axis, start=start, shape=shape)
            return Complex(real, imag)
        keeps_axis = len(shape) == len(x.shape)
        length = shape[axis] if keeps_axis else 1
        if isinstance(x, np.ndarray):
            return x.take(range(start, start + length), axis).reshape(shape)
        name = self.graph.node("Slice", x, [start], [start + length], [axis + 1])
        sliced_shape = (*x.shape[:axis], length, *x.shape[axis + 1 :])
        return self.graph.reshape(Tensor(name, sliced_shape, x.dtype), shape)


def _scan_counts(params: dict[str, Any]) -> tuple[int, int]:
    """Returns how many of a scan's operands are fixed, and how many are carried."""
    # JAX 0.10 counts the operands, and later versions group them.
    if "num_consts" in params:
        return params["num_consts"], params["num_carry"]
    fixed, carried, _ = params["ft_in"].unpack()
    return len(fixed), len(carried)


def _are_constant(operands: Sequence[Any]) -> bool:
    return all(isinstance(operand, np.ndarray) for operand in operands)


def _real_parts(operands: Sequence[Any]) -> list[Value]:
    return [x.real for x in operands]


def _imaginary_parts(operands: Sequence[Any]) -> list[Value]:
    return [x.imag for x in operands]
