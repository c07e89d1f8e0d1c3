"""An ONNX graph under construction. Code is traced for one sample, and every tensor here has a batch axis in front."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: tuple[int, ...]
    """One sample's."""
    dtype: np.dtype


Value = Tensor | np.ndarray
"""An array is a constant, which is the same for every sample."""


class Graph:
    def __init__(self, batched: str) -> None:
        """`batched` names the input from which the batch size is read."""
        self.nodes: list[NodeProto] = []
        self.constants: dict[tuple, TensorProto] = {}
        self._made: dict[bytes, str] = {}
        self._batch = self.node("Shape", batched, start=0, end=1)

    def node(self, kind: str, *inputs: Value | str | list[int], **attributes: Any) -> str:
        """Returns the name of its output. A list is a constant of int64.

        Asking twice makes one node, so the action and the scores share a pass through the network.
        """
        node = helper.make_node(kind, list(map(self._name, inputs)), [], **attributes)
        if (key := node.SerializeToString()) not in self._made:
            self._made[key] = f"{kind.lower()}_{len(self.nodes)}"
            node.output.append(self._made[key])
            self.nodes.append(node)
        return self._made[key]

    def cast(self, value: Value, dtype: Any) -> Value:
        if isinstance(value, np.ndarray):
            return value.astype(dtype)
        if value.dtype == dtype:
            return value
        return Tensor(self.node("Cast", value, to=element_type(dtype)), value.shape, np.dtype(dtype))

    def reshape(self, value: Value, shape: Sequence[int]) -> Value:
        if isinstance(value, np.ndarray):
            return value.reshape(shape)
        if value.shape == tuple(shape):
            return value
        return Tensor(self.node("Reshape", value, [0, *shape]), tuple(shape), value.dtype)

    def flat(self, value: Value) -> Value:
        return self.reshape(value, [math.prod(value.shape)])

    def transpose(self, value: Value, order: Sequence[int]) -> Value:
        if isinstance(value, np.ndarray):
            return value.transpose(order)
        if list(order) == sorted(order):
            return value
        name = self.node("Transpose", value, perm=[0, *(axis + 1 for axis in order)])
        return Tensor(name, tuple(value.shape[axis] for axis in order), value.dtype)

    def batched(self, value: Value) -> Tensor:
        if isinstance(value, Tensor):
            return value
        shape = self.node("Concat", self._batch, [1] * value.ndim, axis=0) if value.ndim else self._batch
        return Tensor(self.node("Expand", value, shape), value.shape, value.dtype)

    def _name(self, value: Value | str | list[int]) -> str:
        if isinstance(value, Tensor | str):
            return value if isinstance(value, str) else value.name
        array = np.array(value, np.int64) if isinstance(value, list) else np.asarray(value)
        key = array.dtype, array.shape, array.tobytes()
        if key not in self.constants:
            self.constants[key] = numpy_helper.from_array(array, f"constant_{len(self.constants)}")
        return self.constants[key].name


def element_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
