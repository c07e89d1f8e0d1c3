"""A greedy policy as an ONNX model, from raw observations to valid actions."""

import json
import math
from collections import OrderedDict
from importlib import metadata
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import onnx
from jaxtyping import Array, Bool, Float
from onnx import helper

from jaxdaw.core.hooks import implements
from jaxdaw.core.spaces import MASK_KEY, Choices, Space, Spaces, name_of
from jaxdaw.core.steps import Percept, select
from jaxdaw.errors import InputError
from jaxdaw.exports.legend import NO_ACTION, action_labels, part_places, score_names
from jaxdaw.exports.onnx_graph import Graph, Tensor, Value, element_type
from jaxdaw.exports.onnx_tracing import Tracer
from jaxdaw.policies.protocol import Policy, ReadsReward
from jaxdaw.policies.scoring import scores_given
from jaxdaw.policies.validity import whole_limits

# Old enough for every runtime in use. The newest that `onnx` writes is ahead of them all.
OPSET, IR_VERSION = 18, 8


def as_onnx(policy: Policy, spaces: Spaces, description: str) -> bytes:
    inputs = _inputs(policy, spaces)
    with jax.enable_x64(False):
        examples = [jax.ShapeDtypeStruct(x.shape, jax.dtypes.canonicalize_dtype(x.dtype)) for x in inputs]
        traced, names = jax.make_jaxpr(lambda *x: _act(policy, spaces, inputs, x), return_shape=True)(*examples)
        graph = Graph(inputs[0].name)
        results = Tracer(graph).follow(traced, [_narrowed(graph, x) for x in inputs])

    outputs = []
    for name, result in zip(names, results, strict=True):
        kind = np.int64 if name == "action" and np.dtype(spaces.action.dtype).kind != "f" else np.float32
        graph.nodes.append(helper.make_node("Identity", [graph.batched(graph.cast(result, kind)).name], [name]))
        outputs.append(Tensor(name, result.shape, np.dtype(kind)))
    nodes, needed = [], {output.name for output in outputs}
    for node in reversed(graph.nodes):
        if node.output[0] in needed:
            nodes.append(node)
            needed.update(node.input)

    constants = [constant for constant in graph.constants.values() if constant.name in needed]
    body = helper.make_graph(nodes[::-1], "policy", _declared(inputs), _declared(outputs), constants)
    about = {"producer_name": "jaxdaw", "producer_version": metadata.version("jaxdaw"), "doc_string": description}
    model = helper.make_model(body, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION, **about)
    legend = _names(spaces) | {"input_names": [x.name for x in inputs], "output_names": [x.name for x in outputs]}
    if "scores" in names:
        legend["score_names"] = score_names(policy, spaces, outputs[-1].shape[0])
    helper.set_model_props(model, {key: json.dumps(value) for key, value in legend.items() if value})
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise InputError(f"The policy does something that jaxdaw cannot write as ONNX: {error}") from None
    return model.SerializeToString()


def _part_names(spaces: Spaces) -> list[str]:
    """Keys with dots in them can make two parts read alike. Those are written as in Python."""
    dotted = [".".join(["observation", *map(str, path)]) for path in spaces.paths]
    return [name if dotted.count(name) == 1 else name_of(path) for name, path in zip(dotted, spaces.paths, strict=True)]


def _names(spaces: Spaces) -> dict[str, Any]:
    features = spaces.feature_names
    parts = zip(_part_names(spaces), part_places(spaces), strict=True) if len(features) == spaces.size else ()
    return {
        "feature_names": features,
        "action_names": spaces.action_names,
        "features_by_input": {name: features[places.start : places.stop] for name, places in parts},
        "action_labels": action_labels(spaces),
    }


def _inputs(policy: Policy, spaces: Spaces) -> list[Tensor]:
    inputs: list[tuple[str, tuple[int, ...], Any]] = [
        (name, space.shape, np.int64 if isinstance(space, Choices) else np.float32)
        for space, name in zip(spaces.observation, _part_names(spaces), strict=True)
    ]
    if (memory := policy.blank_memory(1)) is not None:
        inputs.append(("state", _packed(memory).shape, np.float32))
    if implements(policy, ReadsReward) and policy.reads_reward:
        inputs.append(("reward", (), np.float32))
    if spaces.masked and not spaces.mask_in_observation:
        inputs.append((MASK_KEY, (spaces.mask_size,), np.bool_))
    return [Tensor(name, shape, np.dtype(kind)) for name, shape, kind in inputs]


def _narrowed(graph: Graph, x: Tensor) -> Value:
    """JAX's integers have 32 bits. A wider one becomes a choice that no space has, where a cast would wrap it."""
    if x.dtype != np.int64:
        return x
    narrow = graph.cast(x, np.int32)
    fits = graph.node("Equal", graph.cast(narrow, np.int64), x)
    return Tensor(graph.node("Where", fits, narrow, np.array(NO_ACTION, np.int32)), x.shape, narrow.dtype)


def _is_valid(space: Space, array: Array) -> Bool[Array, ""]:
    flat, limits = array.ravel(), whole_limits(space)
    if limits is None:
        return jnp.isfinite(flat).all()
    return ((flat >= limits[0]) & (flat <= limits[1]) & (flat == jnp.floor(flat))).all()


def _act(policy: Policy, spaces: Spaces, inputs: list[Tensor], arrays: tuple[Array, ...]) -> dict[str, Array]:
    """The outputs in their order, which JAX would not keep for a plain dict."""
    named = {tensor.name: array for tensor, array in zip(inputs, arrays, strict=True)}
    observation = tuple(x.astype(space.stored_dtype) for space, x in zip(spaces.observation, arrays, strict=False))
    mask, blank, first = named.get(MASK_KEY), policy.blank_memory(1), jnp.array(True)
    if spaces.masked and spaces.mask_in_observation:
        mask = spaces.flatten_mask(observation[spaces.paths.index((MASK_KEY,))])
    memory = blank
    if blank is not None:
        first = named["state"][0] == 0
        memory = select(first, blank, _unpacked(named["state"], blank))
    percept = Percept(observation, mask, named.get("reward", jnp.zeros(())), first)
    batch = jax.tree.map(lambda leaf: leaf[None], percept)
    scores, (memory, action) = scores_given(policy, memory, batch), policy(memory, batch, None)
    checks = [_is_valid(space, x) for space, x in zip(spaces.observation, arrays, strict=False)]
    valid = jnp.stack([*checks, jnp.isfinite(percept.reward)]).all()
    refusal = jnp.nan if np.dtype(spaces.action.dtype).kind == "f" else NO_ACTION
    outputs = OrderedDict(action=jnp.where(valid, spaces.action.from_agent(action)[0], refusal))
    if memory is not None:
        outputs["next_state"] = jnp.where(valid, _packed(memory), named["state"])
    if scores is not None:
        outputs["scores"] = jnp.where(valid, scores[0].ravel(), jnp.nan)
    return outputs


def _packed(memory: Any) -> Float[Array, " size"]:
    """It starts with a 1, so that a state of zeros can stand for the start of an episode."""
    parts = [part for x in jax.tree.leaves(memory) for part in ((x.real, x.imag) if jnp.iscomplexobj(x) else (x,))]
    return jnp.concatenate([jnp.ones(1), *(part.ravel() for part in parts)], dtype=jnp.float32)


def _unpacked(state: Float[Array, " size"], like: Any) -> Any:
    end = 1

    def take(leaf: Array) -> Array:
        nonlocal end
        if jnp.iscomplexobj(leaf):
            return jax.lax.complex(take(leaf.real), take(leaf.imag))
        start, end = end, end + math.prod(leaf.shape)
        return state[start:end].reshape(leaf.shape).astype(leaf.dtype)

    return jax.tree.map(take, like)


def _declared(tensors: list[Tensor]) -> list[onnx.ValueInfoProto]:
    return [helper.make_tensor_value_info(x.name, element_type(x.dtype), ["batch", *x.shape]) for x in tensors]
