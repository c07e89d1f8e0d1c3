"""Follows a traced JAX function into an ONNX graph. Whatever depends only on weights is computed here, once."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import Literal

from jaxdaw.errors import InputError
from jaxdaw.exports.onnx_graph import Graph, Tensor, Value
from jaxdaw.exports.onnx_rules import RULES

_FLOAT = np.dtype(np.float32)
# These act on the real and imaginary parts of their operands separately.
_LINEAR = {"add", "sub", "neg", "reduce_sum", "reshape", "squeeze", "transpose", "broadcast_in_dim", "slice"}
_LINEAR |= {"concatenate", "stack", "stop_gradient"}


class Complex(NamedTuple):
    """ONNX has no complex arithmetic."""

    real: Any
    imag: Any


class Tracer:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    def follow(self, closed: Any, inputs: Sequence[Any]) -> list[Any]:
        jaxpr, constants = getattr(closed, "jaxpr", closed), map(np.asarray, getattr(closed, "consts", ()))
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *inputs], strict=True))

        def read(variable: Any) -> Any:
            dtype = getattr(variable.aval, "dtype", None)
            return np.asarray(variable.val, dtype) if isinstance(variable, Literal) else values[variable]

        for equation in jaxpr.eqns:
            results = self._equation(equation, list(map(read, equation.invars)))
            values.update(zip(equation.outvars, results, strict=True))
        return list(map(read, jaxpr.outvars))

    def _equation(self, equation: Any, operands: list[Any]) -> list[Any]:
        name, params, outs = equation.primitive.name, equation.params, [each.aval for each in equation.outvars]
        if name == "scan":
            return self._unrolled(equation, operands)
        # A reduction's jaxpr is not a call: it joins two elements.
        if (inner := params.get("jaxpr") or params.get("call_jaxpr")) and not name.startswith("reduce"):
            return self.follow(inner, operands)
        if all(isinstance(operand, np.ndarray) for operand in operands):
            results = equation.primitive.bind(*operands, **params)
            return list(map(np.asarray, results if equation.primitive.multiple_results else [results]))
        if name == "optimization_barrier":
            return operands
        if name in ("split", "unstack"):
            sizes, axis = params.get("sizes", [1] * len(outs)), params["axis"]
            pieces = zip(outs, np.cumsum([0, *sizes]).tolist(), strict=False)
            return [self._piece(operands[0], axis, start, out.shape) for out, start in pieces]
        return [self._apply(name, outs[0], *operands, **params)]

    def _apply(self, primitive: str, out: Any, /, *operands: Any, **params: Any) -> Any:
        try:
            if out.dtype.kind == "c" or any(isinstance(operand, Complex) for operand in operands):
                return self._complex(primitive, jax.ShapeDtypeStruct(out.shape, _FLOAT), operands, params)
            if primitive not in RULES:
                raise NotImplementedError
            # A constant piece of a complex number can get here, and a rule needs a batch axis.
            if all(isinstance(operand, np.ndarray) for operand in operands):
                operands = (self.graph.batched(operands[0]), *operands[1:])
            return Tensor(RULES[primitive](self.graph, out, *operands, **params), out.shape, np.dtype(out.dtype))
        except NotImplementedError:
            raise InputError(
                f"The policy uses JAX's `{primitive}` in a way that jaxdaw cannot write as ONNX."
            ) from None

    def _complex(self, primitive: str, out: Any, operands: Sequence[Any], params: dict[str, Any]) -> Any:
        first, *rest = operands
        match primitive:
            case "complex":
                return Complex(*operands)
            case "real" | "imag":
                return getattr(first, primitive)
            case "convert_element_type" if params["new_dtype"].kind == "c":
                zeros = np.zeros(out.shape, _FLOAT)
                return first if isinstance(first, Complex) else Complex(self.graph.cast(first, _FLOAT), zeros)
            case "select_n":
                return Complex(*(self._apply(primitive, out, first, *parts) for parts in _parts(rest)))
            case "mul" | "dot_general":
                (a, c), (b, d) = _parts(operands)
                params = params | {"preferred_element_type": None}
                ac, bd, ad, bc = (self._apply(primitive, out, *xs, **params) for xs in ((a, c), (b, d), (a, d), (b, c)))
                return Complex(self._apply("sub", out, ac, bd), self._apply("add", out, ad, bc))
            case _ if primitive in _LINEAR:
                return Complex(*(self._apply(primitive, out, *parts, **params) for parts in _parts(operands)))
        raise NotImplementedError

    def _unrolled(self, equation: Any, operands: list[Any]) -> list[Any]:
        """A policy's loops are short: one step of a memory, or the levels of a tree."""
        params, rows = equation.params, []
        fixed, carried = _loop_counts(params)
        carry, order = operands[fixed : fixed + carried], slice(None, None, -1 if params["reverse"] else 1)
        for step in range(params["length"])[order]:
            given = [self._piece(x, 0, step, _shape(x)[1:]) for x in operands[fixed + carried :]]
            results = self.follow(params["jaxpr"], [*operands[:fixed], *carry, *given])
            carry, rows = results[:carried], [*rows, results[carried:]]
        columns = zip(equation.outvars[carried:], zip(*rows[order], strict=True), strict=True)
        return [*carry, *(self._apply("stack", out.aval, *column, axis=0) for out, column in columns)]

    def _piece(self, x: Any, axis: int, start: int, shape: tuple[int, ...]) -> Any:
        """The part of `x` that begins at `start` and has `shape`, which may lack the axis."""
        if isinstance(x, Complex):
            return Complex(*(self._piece(part, axis, start, shape) for part in x))
        end = start + (shape[axis] if len(shape) == len(x.shape) else 1)
        if isinstance(x, np.ndarray):
            return x.take(range(start, end), axis).reshape(shape)
        name = self.graph.node("Slice", x, [start], [end], [axis + 1])
        return self.graph.reshape(Tensor(name, (*x.shape[:axis], end - start, *x.shape[axis + 1 :]), x.dtype), shape)


def _loop_counts(params: dict[str, Any]) -> tuple[int, int]:
    """How many of a scan's operands are fixed, and how many carried. JAX 0.10 counts them, and later ones group."""
    if "num_consts" in params:
        return params["num_consts"], params["num_carry"]
    fixed, carried, _ = params["ft_in"].unpack()
    return len(fixed), len(carried)


def _parts(operands: Sequence[Any]) -> tuple[list[Value], list[Value]]:
    return [x.real for x in operands], [x.imag for x in operands]


def _shape(x: Any) -> tuple[int, ...]:
    return (x.real if isinstance(x, Complex) else x).shape
