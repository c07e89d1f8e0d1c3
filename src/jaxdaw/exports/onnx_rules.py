"""The ONNX nodes for each of JAX's primitives, where an operand is not constant."""

import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxdaw.exports.onnx_graph import Graph, Tensor, Value

Rule = Callable[..., str]
"""Called with the graph, the output's shape and type, the operands, and the parameters. It returns a name."""

_DIRECT = {
    **{name: name.title() for name in ("add", "sub", "div", "neg", "abs", "sign", "exp", "log", "sqrt", "pow", "erf")},
    **{name: name.title() for name in ("sin", "cos", "tanh", "max", "min", "floor", "ceil", "mul")},
    "eq": "Equal",
    "lt": "Less",
    "le": "LessOrEqual",
    "gt": "Greater",
    "ge": "GreaterOrEqual",
    "logistic": "Sigmoid",
    "add_any": "Add",
    **dict.fromkeys(("copy", "copy_p", "stop_gradient"), "Identity"),
}
_REDUCTIONS = {"sum": "ReduceSum", "max": "ReduceMax", "min": "ReduceMin", "or": "ReduceMax", "and": "ReduceMin"}
_ONE = np.ones((), np.float32)


def _aligned(graph: Graph, out: Any, *operands: Value) -> list[Value]:
    """JAX lets a scalar meet an array, but a batch of scalars would meet the wrong axis."""
    return [x if x.shape or isinstance(x, np.ndarray) else graph.reshape(x, [1] * len(out.shape)) for x in operands]


def _widened(graph: Graph, x: Value) -> Value:
    """Runtimes lack many operations for flags, and for integers that are small or unsigned."""
    if x.dtype.kind not in "biu":
        return x
    return graph.cast(x, np.int32 if np.can_cast(x.dtype, np.int32) else np.int64)


def _as_output(graph: Graph, out: Any, name: str, dtype: np.dtype) -> str:
    return graph.batched(graph.cast(Tensor(name, out.shape, dtype), out.dtype)).name


def _elementwise(build: Callable[..., str]) -> Rule:
    return lambda graph, out, *operands, **_: build(graph, *_aligned(graph, out, *operands))


def _select(graph: Graph, out: Any, which: Value, *cases: Value) -> str:
    which, chosen, *others = _aligned(graph, out, which, *(_widened(graph, case) for case in cases))
    for index, case in enumerate(others, 1):
        wanted = which if which.dtype == bool else graph.node("Equal", which, np.array(index, which.dtype))
        chosen = Tensor(graph.node("Where", wanted, case, chosen), out.shape, case.dtype)
    return graph.batched(graph.cast(chosen, out.dtype)).name


def _logical(kind: str) -> Rule:
    def rule(graph: Graph, out: Any, *operands: Value) -> str:
        return graph.node(kind if out.dtype == bool else f"Bitwise{kind}", *_aligned(graph, out, *operands))

    return rule


def _round(graph: Graph, _: Any, x: Tensor, *, rounding_method: Any) -> str:
    if rounding_method != jax.lax.RoundingMethod.TO_NEAREST_EVEN:
        raise NotImplementedError
    return graph.node("Round", x)


def _near_zero(graph: Graph, x: Tensor, plain: str, second: float, third: float) -> str:
    """A series in place of `plain` where adding 1 would round `x` away."""
    slope = graph.node("Add", graph.node("Mul", x, _ONE * third), _ONE * second)
    series = graph.node("Mul", x, graph.node("Add", graph.node("Mul", x, slope), _ONE))
    return graph.node("Where", graph.node("Less", graph.node("Abs", x), _ONE / 100), series, plain)


def _integer_pow(graph: Graph, _: Any, x: Tensor, *, y: int) -> str:
    return graph.node("Mul", x, x) if y == 2 else graph.node("Pow", x, np.array(y, x.dtype))


def _reduction(name: str) -> Rule:
    def rule(graph: Graph, out: Any, x: Tensor, *, axes: tuple[int, ...], **_: Any) -> str:
        if not axes:
            return x.name
        if name in ("or", "and") and x.dtype != bool:
            raise NotImplementedError
        wide, shifted = _widened(graph, x), [axis + 1 for axis in axes]
        return _as_output(graph, out, graph.node(_REDUCTIONS[name], wide, shifted, keepdims=0), wide.dtype)

    return rule


def _extreme(kind: str) -> Rule:
    def rule(graph: Graph, out: Any, x: Tensor, *, axes: tuple[int], **_: Any) -> str:
        index = graph.node(kind, _widened(graph, x), axis=axes[0] + 1, keepdims=0)
        return _as_output(graph, out, index, np.dtype(np.int64))

    return rule


def _reshape(graph: Graph, out: Any, x: Value, dimensions: Any = None, **_: Any) -> str:
    return graph.batched(graph.reshape(graph.transpose(x, dimensions) if dimensions else x, out.shape)).name


def _broadcast(graph: Graph, out: Any, x: Tensor, *, broadcast_dimensions: tuple[int, ...], **_: Any) -> str:
    sizes = dict(zip(broadcast_dimensions, x.shape, strict=True))
    placed = graph.batched(graph.reshape(x, [sizes.get(axis, 1) for axis in range(len(out.shape))]))
    return placed.name if placed.shape == out.shape else graph.node("Expand", placed, [1, *out.shape])


def _slice(graph: Graph, _: Any, x: Tensor, *, start_indices: Any, limit_indices: Any, strides: Any) -> str:
    axes = list(range(1, len(x.shape) + 1))
    return graph.node("Slice", x, list(start_indices), list(limit_indices), axes, list(strides or [1] * len(axes)))


def _pad(graph: Graph, _: Any, x: Tensor, filler: Value, *, padding_config: Any) -> str:
    low, high, interior = zip(*padding_config, strict=True)
    if any(interior) or isinstance(filler, Tensor):
        raise NotImplementedError
    return graph.node("Pad", x, [0, *low, 0, *high], filler)


def _concatenate(graph: Graph, _: Any, *pieces: Value, dimension: int) -> str:
    return graph.node("Concat", *map(graph.batched, pieces), axis=dimension + 1)


def _stack(graph: Graph, out: Any, *pieces: Value, axis: int) -> str:
    shape = [1 if each == axis else size for each, size in enumerate(out.shape)]
    return _concatenate(graph, out, *(graph.reshape(piece, shape) for piece in pieces), dimension=axis)


def _dot(graph: Graph, out: Any, left: Value, right: Value, *, dimension_numbers: Any, **_: Any) -> str:
    def as_matrices(x: Value, summed: Any, paired: Any, flip: bool) -> Value:
        free = [axis for axis in range(len(x.shape)) if axis not in (*summed, *paired)]
        groups = [paired] * bool(paired) + ([summed, free] if flip else [free, summed])
        ordered = graph.transpose(x, [axis for group in groups for axis in group])
        return graph.reshape(ordered, [math.prod(x.shape[axis] for axis in group) for group in groups])

    # The operands' types may differ from each other and from the product's.
    left, right = (_widened(graph, graph.cast(x, out.dtype)) for x in (left, right))
    product = graph.node("MatMul", *map(as_matrices, (left, right), *dimension_numbers, (False, True)))
    return _as_output(graph, out, graph.node("Reshape", product, [0, *out.shape]), left.dtype)


def _convolution(graph: Graph, out: Any, x: Tensor, kernel: Value, **params: Any) -> str:
    if isinstance(kernel, Tensor) or set(params["lhs_dilation"]) != {1} or params["batch_group_count"] > 1:
        raise NotImplementedError
    inputs, kernels, outputs = params["dimension_numbers"]
    images, (low, high) = graph.transpose(x, inputs), zip(*params["padding"], strict=True)
    shape, merged = tuple(out.shape[axis] for axis in outputs), graph.node("Reshape", images, [-1, *images.shape[1:]])
    options = {"strides": params["window_strides"], "dilations": params["rhs_dilation"], "pads": [*low, *high]}
    convolved = graph.node("Conv", merged, kernel.transpose(kernels), group=params["feature_group_count"], **options)
    result = Tensor(graph.node("Reshape", convolved, [-1, *shape]), shape, out.dtype)
    return graph.batched(graph.transpose(result, np.argsort(outputs).tolist())).name


def _gather(
    graph: Graph, out: Any, x: Value, indices: Value, *, dimension_numbers: Any, slice_sizes: Any, **params: Any
) -> str:
    """Reads the flattened operand at the places that indices of 0 would give, plus each index times its stride."""
    numbered = np.arange(math.prod(x.shape), dtype=np.int32).reshape(x.shape)
    places = np.asarray(jax.lax.gather(numbered, np.zeros(indices.shape, np.int32), dimension_numbers, slice_sizes))
    axes = dimension_numbers.start_index_map
    last = np.array([x.shape[axis] - slice_sizes[axis] for axis in axes], np.int32)
    strides = np.array([math.prod(x.shape[axis + 1 :]) for axis in axes], np.int32)
    starts = graph.batched(graph.cast(indices, np.int32))
    clipped = graph.node("Min", graph.node("Max", starts, np.zeros_like(last)), last)
    shape = [1 if axis in dimension_numbers.offset_dims else size for axis, size in enumerate(out.shape)]

    def summed(by_axis: str) -> str:
        return graph.node("Reshape", graph.node("ReduceSum", by_axis, [-1]), [0, *shape])

    shifted = graph.node("Add", summed(graph.node("Mul", clipped, strides)), places)
    if isinstance(x, np.ndarray):
        found = graph.node("Gather", x.ravel(), shifted)
    else:
        found = graph.node("GatherElements", graph.flat(x), graph.node("Reshape", shifted, [0, places.size]), axis=1)
        found = graph.node("Reshape", found, [0, *out.shape])
    if params.get("mode") != jax.lax.GatherScatterMode.FILL_OR_DROP:
        return found
    moved = summed(graph.node("Abs", graph.node("Sign", graph.node("Sub", starts, clipped))))
    outside = graph.cast(Tensor(moved, tuple(shape), starts.dtype), bool)
    return _select(graph, out, outside, Tensor(found, out.shape, x.dtype), np.array(params["fill_value"], x.dtype))


def _dynamic_slice(graph: Graph, out: Any, x: Value, *starts: Value, slice_sizes: Any) -> str:
    axes, kind = tuple(range(len(starts))), starts[0].dtype
    index = _concatenate(graph, None, *(graph.reshape(start, [1]) for start in starts), dimension=0)
    numbers = jax.lax.GatherDimensionNumbers(offset_dims=axes, collapsed_slice_dims=(), start_index_map=axes)
    return _gather(graph, out, x, Tensor(index, (len(axes),), kind), dimension_numbers=numbers, slice_sizes=slice_sizes)


RULES: dict[str, Rule] = {
    **{name: _elementwise(lambda g, *xs, kind=kind: g.node(kind, *xs)) for name, kind in _DIRECT.items()},
    **{f"reduce_{name}": _reduction(name) for name in _REDUCTIONS},
    "ne": _elementwise(lambda g, x, y: g.node("Not", g.node("Equal", x, y))),
    "rem": _elementwise(lambda g, x, y: g.node("Mod", x, y, fmod=1)),
    "square": _elementwise(lambda g, x: g.node("Mul", x, x)),
    "rsqrt": _elementwise(lambda g, x: g.node("Reciprocal", g.node("Sqrt", x))),
    "log1p": _elementwise(lambda g, x: _near_zero(g, x, g.node("Log", g.node("Add", x, _ONE)), -1 / 2, 1 / 3)),
    "expm1": _elementwise(lambda g, x: _near_zero(g, x, g.node("Sub", g.node("Exp", x), _ONE), 1 / 2, 1 / 6)),
    "erfc": _elementwise(lambda g, x: g.node("Sub", _ONE, g.node("Erf", x))),
    "is_finite": _elementwise(lambda g, x: g.node("Less", g.node("Abs", x), _ONE * np.inf)),
    "clamp": _elementwise(lambda g, low, x, high: g.node("Min", g.node("Max", x, low), high)),
    **{name: _logical(name.title()) for name in ("and", "or", "not", "xor")},
    "round": _round,
    "integer_pow": _integer_pow,
    "select_n": _select,
    "convert_element_type": lambda g, out, x, **_: g.batched(g.cast(x, out.dtype)).name,
    "argmax": _extreme("ArgMax"),
    "argmin": _extreme("ArgMin"),
    "cumsum": lambda g, _, x, axis, reverse: g.node("CumSum", x, np.array(axis + 1), reverse=int(reverse)),
    "reshape": _reshape,
    "squeeze": lambda g, out, x, **_: _reshape(g, out, x),
    "transpose": lambda g, _, x, permutation: g.batched(g.transpose(x, permutation)).name,
    "broadcast_in_dim": _broadcast,
    "tile": lambda g, _, x, reps: g.node("Tile", x, [1, *reps]),
    "slice": _slice,
    "dynamic_slice": _dynamic_slice,
    "gather": _gather,
    "pad": _pad,
    "concatenate": _concatenate,
    "stack": _stack,
    "dot_general": _dot,
    "conv_general_dilated": _convolution,
}
