"""Follows the graph for a batch of one, and adds what each node computes to a `Program`."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from jaxdaw.exports.c.program import Array, Program
from jaxdaw.exports.graph import Graph, Tensor

Operand = Array | np.ndarray
"""An array of the program, or a constant of the graph."""

_REDUCTIONS = {"ReduceSum": "Add", "ReduceMax": "Max", "ReduceMin": "Min"}


def lower(program: Program, graph: Graph, inputs: Mapping[str, Array], outputs: Sequence[Tensor]) -> list[Array]:
    nodes, constants = graph.needed_for(outputs)
    values: dict[str, Operand] = {**inputs, **constants}
    for node in nodes:
        values[node.output] = _follow(program, node.kind, [values[name] for name in node.inputs], node.attributes)
    return [_array(program, values[output.name]) for output in outputs]


def _follow(program: Program, kind: str, operands: list[Any], attributes: dict[str, Any]) -> Operand:
    x, *rest = operands
    match kind:
        case "Shape":
            return np.array([1])
        case "Identity":
            return x
        case "Concat":
            return _rearranged(program, lambda *pieces: np.concatenate(pieces, attributes["axis"]), *operands)
        case "Pad":
            return _rearranged(program, lambda each, filler: _pad(each, rest[0], filler), x, rest[1])
        case _ if kind in _REARRANGEMENTS:
            return _rearranged(program, lambda each: _REARRANGEMENTS[kind](each, *rest, **attributes), x)
        case "Cast":
            return program.cast(_array(program, x), attributes["to"])
        case "Gather" | "GatherElements":
            return program.look_up(_array(program, x), _array(program, rest[0]))
        case "ArgMax" | "ArgMin":
            return _reduce(program, kind, x, [attributes["axis"]], keepdims=attributes["keepdims"])
        case _ if kind in _REDUCTIONS:
            return _reduce(program, _REDUCTIONS[kind], x, rest[0].tolist(), **attributes)
        case "CumSum":
            return _cumulative_sum(program, _array(program, x), int(rest[0]), **attributes)
        case "Call":
            return program.call([_array(program, each) for each in operands], **attributes)
        case "MatMul":
            return _matrix_product(program, x, rest[0])
        case "Conv":
            return _convolution(program, x, rest[0], **attributes)
    return program.apply(kind, *(_array(program, each) for each in operands))


def _array(program: Program, x: Operand) -> Array:
    return program.constant(x) if isinstance(x, np.ndarray) else x


def _rearranged(program: Program, rearrange: Callable[..., np.ndarray], *operands: Operand) -> Operand:
    """Applies a NumPy function that only moves numbers: to constants themselves, or else to cells."""
    if all(isinstance(x, np.ndarray) for x in operands):
        return rearrange(*operands)
    arrays = [_array(program, x) for x in operands]
    return Array(rearrange(*(x.cells for x in arrays)), arrays[0].dtype)


def _reshape(x: np.ndarray, shape: np.ndarray) -> np.ndarray:
    return x.reshape(shape[0] or len(x), *shape[1:])


def _expand(x: np.ndarray, shape: np.ndarray) -> np.ndarray:
    return np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(shape)))


def _transpose(x: np.ndarray, *, perm: Sequence[int]) -> np.ndarray:
    return x.transpose(perm)


def _slice(x: np.ndarray, starts: Any, stops: Any, axes: Any, steps: Any = None) -> np.ndarray:
    index = [slice(None)] * x.ndim
    for place, axis in enumerate(axes):
        index[axis] = slice(starts[place], stops[place], None if steps is None else steps[place])
    return x[tuple(index)]


def _pad(x: np.ndarray, pads: Any, filler: np.ndarray) -> np.ndarray:
    """`pads` has the width before each axis, and then the width after each. A negative width cuts."""
    widths = np.reshape(pads, (2, -1)).T
    padded = np.pad(x, widths.clip(min=0), constant_values=filler)
    cuts = (-widths).clip(min=0)
    return _slice(padded, cuts[:, 0], padded.shape - cuts[:, 1], range(x.ndim))


_REARRANGEMENTS: dict[str, Callable[..., np.ndarray]] = {
    "Expand": _expand,
    "Reshape": _reshape,
    "Slice": _slice,
    "Tile": np.tile,
    "Transpose": _transpose,
}


def _reduce(program: Program, kind: str, operand: Operand, axes: list[int], keepdims: int = 1) -> Array:
    x = _array(program, operand)
    moved = np.moveaxis(x.cells, axes, range(-len(axes), 0))
    rows = moved.reshape(*moved.shape[: -len(axes)], math.prod(moved.shape[-len(axes) :]))
    result = program.reduce(kind, Array(rows, x.dtype))
    return Array(np.expand_dims(result.cells, axes), result.dtype) if keepdims else result


def _cumulative_sum(program: Program, x: Array, axis: int, *, reverse: int) -> Array:
    direction = -1 if reverse else 1
    terms = [Array(cells, x.dtype) for cells in np.moveaxis(x.cells, axis, 0)[::direction]]
    sums = list(itertools.accumulate(terms, lambda total, term: program.apply("Add", total, term)))
    return Array(np.stack([total.cells for total in sums[::direction]], axis), x.dtype)


def _matrix_product(program: Program, left: Operand, right: Operand) -> Array:
    rows = _rearranged(program, lambda x: x[..., None, :], left)
    # Constant weights are stored as they are here, so the innermost loop reads them in order.
    columns = _rearranged(program, lambda x: x.swapaxes(-1, -2)[..., None, :, :], right)
    return program.reduce("Add", _array(program, rows), _array(program, columns))


def _convolution(
    program: Program, images: Array, kernel: np.ndarray, *, group: int, strides: Any, dilations: Any, pads: Any
) -> Array:
    """The axes of `images` are the batch, the channels and then space. The kernel's are outputs, inputs and space."""
    rank = len(strides)
    zero = program.constant(np.zeros((), images.dtype)).cells
    padded = Array(_pad(images.cells, [0, 0, *pads[:rank], 0, 0, *pads[rank:]], zero), images.dtype)
    spans = [(side - 1) * dilation + 1 for side, dilation in zip(kernel.shape[2:], dilations, strict=True)]
    windows = sliding_window_view(program.packed(padded).cells, spans, tuple(range(2, 2 + rank)))  # pyright: ignore
    windows = windows[..., *(slice(None, None, step) for step in (*strides, *dilations))]
    batch, _, *sides = windows.shape[: 2 + rank]
    by_group = windows.reshape(batch, group, -1, math.prod(sides), math.prod(kernel.shape[2:]))
    patches = by_group.swapaxes(2, 3).reshape(batch, group, 1, math.prod(sides), -1)
    weights = program.constant(kernel.reshape(group, len(kernel) // group, 1, -1))
    result = program.reduce("Add", Array(patches, images.dtype), weights)
    return Array(result.cells.reshape(batch, len(kernel), *sides), result.dtype)
