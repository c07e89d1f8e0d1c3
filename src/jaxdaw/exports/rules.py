"""Writes each of JAX's primitives as ONNX nodes, for when an operand is not constant.

A tensor's first axis is the batch, so JAX's axis `n` is ONNX's axis `n + 1`.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jaxdaw.exports.graph import Graph, Tensor, Value

Rule = Callable[..., str]
"""A function of the graph, the result's shape and type, the operands and the parameters. It names the result."""

_ONE = np.ones((), np.float32)


# Shapes and types


def _aligned(graph: Graph, out: Any, operands: Sequence[Value]) -> list[Value]:
    """Gives scalar tensors the result's rank, since a batch of scalars would broadcast along the wrong axis."""
    aligned = []
    for x in operands:
        is_scalar_tensor = isinstance(x, Tensor) and not x.shape
        aligned.append(graph.reshape(x, [1] * len(out.shape)) if is_scalar_tensor else x)
    return aligned


def _widened(graph: Graph, x: Value) -> Value:
    """Casts flags, and integers that are small or unsigned, for which runtimes lack many operations."""
    if x.dtype.kind not in "biu":
        return x
    return graph.cast(x, np.int32 if np.can_cast(x.dtype, np.int32) else np.int64)


def _as_result(graph: Graph, out: Any, name: str, dtype: np.dtype) -> str:
    """Casts the node `name`, which has the result's shape and the type `dtype`, to the result's type."""
    return _convert(graph, out, Tensor(name, out.shape, dtype))


def _convert(graph: Graph, out: Any, x: Value, **_: Any) -> str:
    return graph.batched(graph.cast(x, out.dtype)).name


# Elementwise operations


def _elementwise(build: Callable[..., str]) -> Rule:
    """Makes a rule from a function of the graph and the operands."""

    def rule(graph: Graph, out: Any, *operands: Value, **_: Any) -> str:
        return build(graph, *_aligned(graph, out, operands))

    return rule


def _direct(kind: str) -> Rule:
    """Makes the rule for a primitive that ONNX has as one node."""
    return _elementwise(lambda graph, *operands: graph.node(kind, *operands))


def _logical(kind: str) -> Rule:
    def rule(graph: Graph, out: Any, *operands: Value) -> str:
        operator = kind if out.dtype == bool else f"Bitwise{kind}"
        return graph.node(operator, *_aligned(graph, out, operands))

    return rule


def _not_equal(graph: Graph, x: Value, y: Value) -> str:
    return graph.node("Not", graph.node("Equal", x, y))


def _remainder(graph: Graph, x: Value, y: Value) -> str:
    return graph.node("Mod", x, y, fmod=1)


def _square(graph: Graph, x: Value) -> str:
    return graph.node("Mul", x, x)


def _rsqrt(graph: Graph, x: Value) -> str:
    return graph.node("Reciprocal", graph.node("Sqrt", x))


def _log1p(graph: Graph, x: Value) -> str:
    plain = graph.node("Log", graph.node("Add", x, _ONE))
    return _with_series_near_zero(graph, x, plain, quadratic=-1 / 2, cubic=1 / 3)


def _expm1(graph: Graph, x: Value) -> str:
    plain = graph.node("Sub", graph.node("Exp", x), _ONE)
    return _with_series_near_zero(graph, x, plain, quadratic=1 / 2, cubic=1 / 6)


def _with_series_near_zero(graph: Graph, x: Value, plain: str, *, quadratic: float, cubic: float) -> str:
    """Uses a Taylor series in place of `plain` where adding 1 would round `x` away."""
    slope = graph.node("Add", graph.node("Mul", x, _ONE * cubic), _ONE * quadratic)
    series = graph.node("Mul", x, graph.node("Add", graph.node("Mul", x, slope), _ONE))
    is_small = graph.node("Less", graph.node("Abs", x), _ONE / 100)
    return graph.node("Where", is_small, series, plain)


def _erfc(graph: Graph, x: Value) -> str:
    return graph.node("Sub", _ONE, graph.node("Erf", x))


def _is_finite(graph: Graph, x: Value) -> str:
    return graph.node("Less", graph.node("Abs", x), _ONE * np.inf)


def _clamp(graph: Graph, low: Value, x: Value, high: Value) -> str:
    return graph.node("Min", graph.node("Max", x, low), high)


def _round(graph: Graph, _: Any, x: Tensor, *, rounding_method: Any) -> str:
    if rounding_method != jax.lax.RoundingMethod.TO_NEAREST_EVEN:
        raise NotImplementedError
    return graph.node("Round", x)


def _integer_pow(graph: Graph, _: Any, x: Tensor, *, y: int) -> str:
    if y == 2:
        return _square(graph, x)
    return graph.node("Pow", x, np.array(y, x.dtype))


def _select(graph: Graph, out: Any, which: Value, *cases: Value) -> str:
    wide_cases = [_widened(graph, case) for case in cases]
    which, chosen, *other_cases = _aligned(graph, out, [which, *wide_cases])
    for index, case in enumerate(other_cases, start=1):
        is_wanted = which if which.dtype == bool else graph.node("Equal", which, np.array(index, which.dtype))
        chosen = Tensor(graph.node("Where", is_wanted, case, chosen), out.shape, case.dtype)
    return _convert(graph, out, chosen)


# Reductions


def _reduction(kind: str, *, flags_only: bool = False) -> Rule:
    def rule(graph: Graph, out: Any, x: Tensor, *, axes: tuple[int, ...], **_: Any) -> str:
        if not axes:
            return x.name
        if flags_only and x.dtype != bool:
            raise NotImplementedError
        wide = _widened(graph, x)
        reduced = graph.node(kind, wide, [axis + 1 for axis in axes], keepdims=0)
        return _as_result(graph, out, reduced, wide.dtype)

    return rule


def _index_of_extreme(kind: str) -> Rule:
    def rule(graph: Graph, out: Any, x: Tensor, *, axes: tuple[int], **_: Any) -> str:
        index = graph.node(kind, _widened(graph, x), axis=axes[0] + 1, keepdims=0)
        return _as_result(graph, out, index, np.dtype(np.int64))

    return rule


def _cumsum(graph: Graph, _: Any, x: Tensor, *, axis: int, reverse: bool) -> str:
    return graph.node("CumSum", x, np.array(axis + 1), reverse=int(reverse))


# Rearranging


def _reshape(graph: Graph, out: Any, x: Value, dimensions: Any = None, **_: Any) -> str:
    if dimensions:
        x = graph.transpose(x, dimensions)
    return graph.batched(graph.reshape(x, out.shape)).name


def _squeeze(graph: Graph, out: Any, x: Value, **_: Any) -> str:
    return _reshape(graph, out, x)


def _transpose(graph: Graph, _: Any, x: Value, *, permutation: Sequence[int]) -> str:
    return graph.batched(graph.transpose(x, permutation)).name


def _broadcast(graph: Graph, out: Any, x: Tensor, *, broadcast_dimensions: tuple[int, ...], **_: Any) -> str:
    sizes = dict(zip(broadcast_dimensions, x.shape, strict=True))
    shape = [sizes.get(axis, 1) for axis in range(len(out.shape))]
    reshaped = graph.batched(graph.reshape(x, shape))
    if reshaped.shape == out.shape:
        return reshaped.name
    return graph.node("Expand", reshaped, [1, *out.shape])


def _tile(graph: Graph, _: Any, x: Tensor, *, reps: Sequence[int]) -> str:
    return graph.node("Tile", x, [1, *reps])


def _pad(graph: Graph, _: Any, x: Tensor, filler: Value, *, padding_config: Any) -> str:
    low, high, interior = zip(*padding_config, strict=True)
    if any(interior) or isinstance(filler, Tensor):
        raise NotImplementedError
    return graph.node("Pad", x, [0, *low, 0, *high], filler)


def _concatenate(graph: Graph, _: Any, *pieces: Value, dimension: int) -> str:
    return graph.node("Concat", *map(graph.batched, pieces), axis=dimension + 1)


def _stack(graph: Graph, out: Any, *pieces: Value, axis: int) -> str:
    shape = list(out.shape)
    shape[axis] = 1
    reshaped = [graph.reshape(piece, shape) for piece in pieces]
    return _concatenate(graph, out, *reshaped, dimension=axis)


# Indexing


def _slice(graph: Graph, _: Any, x: Tensor, *, start_indices: Any, limit_indices: Any, strides: Any) -> str:
    axes = list(range(1, len(x.shape) + 1))
    if not strides:
        strides = [1] * len(axes)
    return graph.node("Slice", x, list(start_indices), list(limit_indices), axes, list(strides))


def _gather(
    graph: Graph, out: Any, x: Value, indices: Value, *, dimension_numbers: Any, slice_sizes: Any, **params: Any
) -> str:
    """Reads the flattened operand at the places that indices of 0 would give, plus each index times its stride."""
    numbered = np.arange(math.prod(x.shape), dtype=np.int32).reshape(x.shape)
    zero_indices = np.zeros(indices.shape, np.int32)
    base_places = np.asarray(jax.lax.gather(numbered, zero_indices, dimension_numbers, slice_sizes))

    indexed_axes = dimension_numbers.start_index_map
    last_starts = np.array([x.shape[axis] - slice_sizes[axis] for axis in indexed_axes], np.int32)
    strides = np.array([math.prod(x.shape[axis + 1 :]) for axis in indexed_axes], np.int32)
    starts = graph.batched(graph.cast(indices, np.int32))
    clipped = graph.node("Min", graph.node("Max", starts, np.zeros_like(last_starts)), last_starts)
    # One number for each slice has this shape, which broadcasts over the slice's elements.
    per_slice = [1 if axis in dimension_numbers.offset_dims else size for axis, size in enumerate(out.shape)]

    def sum_over_indexed_axes(by_axis: str) -> str:
        return graph.node("Reshape", graph.node("ReduceSum", by_axis, [-1]), [0, *per_slice])

    offsets = sum_over_indexed_axes(graph.node("Mul", clipped, strides))
    places = graph.node("Add", offsets, base_places)
    if isinstance(x, np.ndarray):
        gathered = graph.node("Gather", x.ravel(), places)
    else:
        flat = graph.flat(x)
        flat_places = graph.node("Reshape", places, [0, base_places.size])
        gathered = graph.node("Reshape", graph.node("GatherElements", flat, flat_places, axis=1), [0, *out.shape])
    if params.get("mode") != jax.lax.GatherScatterMode.FILL_OR_DROP:
        return gathered

    was_clipped = graph.node("Abs", graph.node("Sign", graph.node("Sub", starts, clipped)))
    is_outside = graph.cast(Tensor(sum_over_indexed_axes(was_clipped), tuple(per_slice), starts.dtype), bool)
    fill = np.array(params["fill_value"], x.dtype)
    return _select(graph, out, is_outside, Tensor(gathered, out.shape, x.dtype), fill)


def _dynamic_slice(graph: Graph, out: Any, x: Value, *starts: Value, slice_sizes: Any) -> str:
    """Writes the slice as a gather with one index."""
    axes = tuple(range(len(starts)))
    pieces = [graph.reshape(start, [1]) for start in starts]
    index = Tensor(_concatenate(graph, None, *pieces, dimension=0), (len(axes),), starts[0].dtype)
    numbers = jax.lax.GatherDimensionNumbers(offset_dims=axes, collapsed_slice_dims=(), start_index_map=axes)
    return _gather(graph, out, x, index, dimension_numbers=numbers, slice_sizes=slice_sizes)


# Products


def _dot(graph: Graph, out: Any, left: Value, right: Value, *, dimension_numbers: Any, **_: Any) -> str:
    """Writes a general product as one of matrices, or of stacks of matrices if it pairs axes."""
    (left_summed, right_summed), (left_paired, right_paired) = dimension_numbers
    # The operands' types may differ from each other and from the product's.
    left = _widened(graph, graph.cast(left, out.dtype))
    right = _widened(graph, graph.cast(right, out.dtype))
    left_free = [axis for axis in range(len(left.shape)) if axis not in (*left_summed, *left_paired)]
    right_free = [axis for axis in range(len(right.shape)) if axis not in (*right_summed, *right_paired)]
    left_matrices = _as_matrices(graph, left, stack=left_paired, rows=left_free, columns=left_summed)
    right_matrices = _as_matrices(graph, right, stack=right_paired, rows=right_summed, columns=right_free)
    product = graph.node("MatMul", left_matrices, right_matrices)
    return _as_result(graph, out, graph.node("Reshape", product, [0, *out.shape]), left.dtype)


def _as_matrices(graph: Graph, x: Value, *, stack: Sequence[int], rows: Sequence[int], columns: Sequence[int]) -> Value:
    """Merges each group of axes into one axis. Without axes to stack, the result is a single matrix."""
    groups = [stack, rows, columns] if stack else [rows, columns]
    ordered = graph.transpose(x, [axis for group in groups for axis in group])
    return graph.reshape(ordered, [math.prod(x.shape[axis] for axis in group) for group in groups])


def _convolution(graph: Graph, out: Any, x: Tensor, kernel: Value, **params: Any) -> str:
    if isinstance(kernel, Tensor) or set(params["lhs_dilation"]) != {1} or params["batch_group_count"] > 1:
        raise NotImplementedError
    input_order, kernel_order, output_order = params["dimension_numbers"]
    low_padding, high_padding = zip(*params["padding"], strict=True)
    images = graph.transpose(x, input_order)
    # A sample has a batch axis of its own, which is merged with the graph's.
    merged = graph.node("Reshape", images, [-1, *images.shape[1:]])
    convolved = graph.node(
        "Conv",
        merged,
        kernel.transpose(kernel_order),
        group=params["feature_group_count"],
        strides=params["window_strides"],
        dilations=params["rhs_dilation"],
        pads=[*low_padding, *high_padding],
    )
    shape = tuple(out.shape[axis] for axis in output_order)
    result = Tensor(graph.node("Reshape", convolved, [-1, *shape]), shape, out.dtype)
    return graph.batched(graph.transpose(result, np.argsort(output_order).tolist())).name


def _c_call(graph: Graph, out: Any, *arguments: Value, template: str, **_: Any) -> str:
    """Only C has this node. It calls a function that is written in another way."""
    return graph.node("Call", *arguments, template=template, size=out.size, dtype=out.dtype)


RULES: dict[str, Rule] = {
    # Elementwise operations
    "abs": _direct("Abs"),
    "add": _direct("Add"),
    "add_any": _direct("Add"),
    "and": _logical("And"),
    "ceil": _direct("Ceil"),
    "clamp": _elementwise(_clamp),
    "convert_element_type": _convert,
    "copy": _direct("Identity"),
    "copy_p": _direct("Identity"),
    "cos": _direct("Cos"),
    "div": _direct("Div"),
    "eq": _direct("Equal"),
    "erf": _direct("Erf"),
    "erfc": _elementwise(_erfc),
    "exp": _direct("Exp"),
    "expm1": _elementwise(_expm1),
    "floor": _direct("Floor"),
    "ge": _direct("GreaterOrEqual"),
    "gt": _direct("Greater"),
    "integer_pow": _integer_pow,
    "is_finite": _elementwise(_is_finite),
    "le": _direct("LessOrEqual"),
    "log": _direct("Log"),
    "log1p": _elementwise(_log1p),
    "logistic": _direct("Sigmoid"),
    "lt": _direct("Less"),
    "max": _direct("Max"),
    "min": _direct("Min"),
    "mul": _direct("Mul"),
    "ne": _elementwise(_not_equal),
    "neg": _direct("Neg"),
    "not": _logical("Not"),
    "or": _logical("Or"),
    "pow": _direct("Pow"),
    "rem": _elementwise(_remainder),
    "round": _round,
    "rsqrt": _elementwise(_rsqrt),
    "select_n": _select,
    "sign": _direct("Sign"),
    "sin": _direct("Sin"),
    "sqrt": _direct("Sqrt"),
    "square": _elementwise(_square),
    "stop_gradient": _direct("Identity"),
    "sub": _direct("Sub"),
    "tanh": _direct("Tanh"),
    "xor": _logical("Xor"),
    # Reductions
    "argmax": _index_of_extreme("ArgMax"),
    "argmin": _index_of_extreme("ArgMin"),
    "cumsum": _cumsum,
    "reduce_and": _reduction("ReduceMin", flags_only=True),
    "reduce_max": _reduction("ReduceMax"),
    "reduce_min": _reduction("ReduceMin"),
    "reduce_or": _reduction("ReduceMax", flags_only=True),
    "reduce_sum": _reduction("ReduceSum"),
    # Rearranging
    "broadcast_in_dim": _broadcast,
    "concatenate": _concatenate,
    "pad": _pad,
    "reshape": _reshape,
    "squeeze": _squeeze,
    "stack": _stack,
    "tile": _tile,
    "transpose": _transpose,
    # Indexing
    "dynamic_slice": _dynamic_slice,
    "gather": _gather,
    "slice": _slice,
    # Products
    "conv_general_dilated": _convolution,
    "dot_general": _dot,
    "c_call": _c_call,
}
