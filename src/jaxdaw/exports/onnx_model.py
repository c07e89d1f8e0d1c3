"""Writes a greedy policy as an ONNX model, from raw observations to valid actions."""

import json
from collections.abc import Sequence
from importlib import metadata
from typing import Any

import numpy as np
import onnx
from jaxtyping import Array
from onnx import helper, numpy_helper

from jaxdaw.core.spaces import MASK_KEY, Choices, Spaces, name_of
from jaxdaw.errors import InputError
from jaxdaw.exports.graph import Graph, Node, Tensor, Value
from jaxdaw.exports.legend import FALLBACK_INPUT, NO_ACTION, action_labels, has_whole_actions, part_places, score_names
from jaxdaw.exports.onnx_step import pack_memory, step
from jaxdaw.exports.tracing import trace
from jaxdaw.policies.protocol import Policy, info_read, reads_reward
from jaxdaw.policies.trained_range import TrainedRange

# These are old enough for every runtime in use. The newest that `onnx` writes is ahead of them all.
OPSET = 18
IR_VERSION = 8


def as_onnx(policy: Policy, spaces: Spaces, description: str, trained: TrainedRange | None = None) -> bytes:
    """With a `trained` range, the model takes the action of the caller's fallback, and says whether it is outside."""
    inputs = _inputs(policy, spaces)
    action_type = np.int64 if has_whole_actions(spaces.action) else np.float32
    if trained is not None:
        inputs.append(Tensor(FALLBACK_INPUT, spaces.action.shape, np.dtype(action_type)))
    graph = Graph(inputs[0].name)
    outputs = []
    for name, result in _trace(graph, policy, spaces, inputs, trained).items():
        outputs.append(graph.output(name, result, {"action": action_type, "outside": np.bool_}.get(name, np.float32)))

    nodes, constants = graph.needed_for(outputs)
    weights = [numpy_helper.from_array(array, name) for name, array in constants.items()]
    model = helper.make_model(
        helper.make_graph(list(map(_node, nodes)), "policy", _declared(inputs), _declared(outputs), weights),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="jaxdaw",
        producer_version=metadata.version("jaxdaw"),
        doc_string=description,
    )
    legend = _legend(policy, spaces, inputs, outputs)
    if trained is not None:
        legend["trained_range"] = [bounds._asdict() for bounds in trained.bounds]
    helper.set_model_props(model, {key: json.dumps(value) for key, value in legend.items() if value})
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise InputError(f"The policy does something that jaxdaw cannot write as ONNX: {error}") from None
    return model.SerializeToString()


def _inputs(policy: Policy, spaces: Spaces) -> list[Tensor]:
    """Returns the model's inputs: the parts of the observation, and then whatever else the policy reads."""
    inputs = []
    for space, name in zip(spaces.observation, _part_names(spaces), strict=True):
        dtype = np.int64 if isinstance(space, Choices) else np.float32
        inputs.append(Tensor(name, space.shape, np.dtype(dtype)))
    memory = policy.blank_memory(1)
    if memory is not None:
        inputs.append(Tensor("state", pack_memory(memory).shape, np.dtype(np.float32)))
    if reads_reward(policy):
        inputs.append(Tensor("reward", (), np.dtype(np.float32)))
    if keys := info_read(policy):
        inputs.append(Tensor("info", (len(keys),), np.dtype(np.float32)))
    if spaces.masked and not spaces.mask_in_observation:
        inputs.append(Tensor(MASK_KEY, (spaces.mask_size,), np.dtype(np.bool_)))
    return inputs


def _part_names(spaces: Spaces) -> list[str]:
    """Names each part of the observation by its keys, joined with dots.

    Keys with dots in them can make two parts read alike. Those parts are named as in Python.
    """
    dotted = [".".join(["observation", *map(str, path)]) for path in spaces.paths]
    return [name if dotted.count(name) == 1 else name_of(path) for name, path in zip(dotted, spaces.paths, strict=True)]


def _trace(
    graph: Graph, policy: Policy, spaces: Spaces, inputs: Sequence[Tensor], trained: TrainedRange | None
) -> dict[str, Value]:
    """Adds one step of the policy to the graph, and returns its results by name."""
    part_count = len(spaces.observation)
    other_names = [tensor.name for tensor in inputs[part_count:]]

    def from_arrays(*arrays: Array) -> dict[str, Array]:
        others = dict(zip(other_names, arrays[part_count:], strict=True))
        return step(
            policy,
            spaces,
            parts=arrays[:part_count],
            state=others.get("state"),
            reward=others.get("reward"),
            info=others.get("info"),
            mask=others.get(MASK_KEY),
            trained=trained,
            fallback=others.get(FALLBACK_INPUT),
        )

    return trace(graph, from_arrays, [_narrowed(graph, tensor) for tensor in inputs])


def _narrowed(graph: Graph, x: Tensor) -> Value:
    """Turns int64 into JAX's int32. A value too wide becomes a choice that no space has, where a cast would wrap it."""
    if x.dtype != np.int64:
        return x
    narrow = graph.cast(x, np.int32)
    fits = graph.node("Equal", graph.cast(narrow, np.int64), x)
    return Tensor(graph.node("Where", fits, narrow, np.array(NO_ACTION, np.int32)), x.shape, narrow.dtype)


def _legend(policy: Policy, spaces: Spaces, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> dict[str, Any]:
    """Returns the names that the model carries as metadata."""
    features_by_input = {}
    if len(spaces.feature_names) == spaces.size:
        for name, places in zip(_part_names(spaces), part_places(spaces), strict=True):
            features_by_input[name] = spaces.feature_names[places.start : places.stop]
    legend = {
        "feature_names": spaces.feature_names,
        "action_names": spaces.action_names,
        "info_names": info_read(policy),
        "features_by_input": features_by_input,
        "action_labels": action_labels(spaces),
        "input_names": [tensor.name for tensor in inputs],
        "output_names": [tensor.name for tensor in outputs],
    }
    output_shapes = {tensor.name: tensor.shape for tensor in outputs}
    if "scores" in output_shapes:
        (count,) = output_shapes["scores"]
        legend["score_names"] = score_names(policy, spaces, count)
    return legend


def _node(node: Node) -> onnx.NodeProto:
    attributes: dict[str, Any] = (
        {"to": _element_type(node.attributes["to"])} if node.kind == "Cast" else node.attributes
    )
    return helper.make_node(node.kind, node.inputs, [node.output], **attributes)


def _element_type(dtype: np.dtype) -> int:
    return helper.np_dtype_to_tensor_dtype(dtype)


def _declared(tensors: Sequence[Tensor]) -> list[onnx.ValueInfoProto]:
    return [helper.make_tensor_value_info(x.name, _element_type(x.dtype), ["batch", *x.shape]) for x in tensors]
