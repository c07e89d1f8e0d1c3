"""Builds a graph of ONNX's operations, from which both ONNX and C are written.

Code is traced for one sample, and every tensor of the graph has a batch axis in front.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np


@dataclass(frozen=True)
class Tensor:
    """A value that the graph computes."""

    name: str
    shape: tuple[int, ...]
    """The shape of one sample, without the batch axis."""
    dtype: np.dtype


Value = Tensor | np.ndarray
"""A tensor, or a constant that is the same for every sample."""


class Node(NamedTuple):
    kind: str
    inputs: tuple[str, ...]
    output: str
    attributes: dict[str, Any]


class Graph:
    """The nodes and constants of a graph under construction. Operations on constants are done at once, in NumPy."""

    def __init__(self, first_input: str) -> None:
        """The graph reads its batch size from the input named `first_input`."""
        self._nodes: list[Node] = []
        self._constants: dict[str, np.ndarray] = {}
        self._names_by_content: dict[tuple, str] = {}
        self._outputs_by_node: dict[tuple, str] = {}
        self._batch_size = self.node("Shape", first_input, start=0, end=1)

    def node(self, kind: str, *inputs: Value | str | list[int], **attributes: Any) -> str:
        """Adds a node, and returns the name of its output. An input that is a list is a constant of int64.

        Asking twice makes one node, so the action and the scores share a pass through the network.
        """
        names = tuple(self._name(value) for value in inputs)
        key = (kind, names, repr(attributes))
        if key not in self._outputs_by_node:
            output = f"{kind.lower()}_{len(self._nodes)}"
            self._nodes.append(Node(kind, names, output, attributes))
            self._outputs_by_node[key] = output
        return self._outputs_by_node[key]

    def output(self, name: str, value: Value, dtype: Any) -> Tensor:
        """Gives a value the name and the type under which the model returns it."""
        tensor = self.batched(self.cast(value, dtype))
        self._nodes.append(Node("Identity", (tensor.name,), name, {}))
        return Tensor(name, value.shape, np.dtype(dtype))

    def needed_for(self, outputs: Iterable[Tensor]) -> tuple[list[Node], dict[str, np.ndarray]]:
        """Returns the nodes and the constants on which the outputs depend, in the order in which they were made."""
        needed = {output.name for output in outputs}
        nodes = []
        for node in reversed(self._nodes):
            if node.output in needed:
                nodes.append(node)
                needed.update(node.inputs)
        nodes.reverse()
        return nodes, {name: constant for name, constant in self._constants.items() if name in needed}

    def cast(self, value: Value, dtype: Any) -> Value:
        if isinstance(value, np.ndarray):
            return value.astype(dtype)
        if value.dtype == dtype:
            return value
        return Tensor(self.node("Cast", value, to=np.dtype(dtype)), value.shape, np.dtype(dtype))

    def reshape(self, value: Value, shape: Sequence[int]) -> Value:
        if isinstance(value, np.ndarray):
            return value.reshape(shape)
        if value.shape == tuple(shape):
            return value
        # To ONNX, a size of 0 keeps the axis as it is.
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
        """Repeats a constant for each sample of the batch. A tensor is returned as it is."""
        if isinstance(value, Tensor):
            return value
        shape = self._batch_size
        if value.ndim > 0:
            shape = self.node("Concat", self._batch_size, [1] * value.ndim, axis=0)
        return Tensor(self.node("Expand", value, shape), value.shape, value.dtype)

    def _name(self, value: Value | str | list[int]) -> str:
        if isinstance(value, str):
            return value
        if isinstance(value, Tensor):
            return value.name
        array = np.array(value, np.int64) if isinstance(value, list) else np.asarray(value)
        key = (array.dtype, array.shape, array.tobytes())
        if key not in self._names_by_content:
            name = f"constant_{len(self._constants)}"
            self._constants[name] = array
            self._names_by_content[key] = name
        return self._names_by_content[key]
