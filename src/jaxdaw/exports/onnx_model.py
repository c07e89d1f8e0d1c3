"""A greedy policy as an ONNX model, from raw observations to valid actions."""

import json
import math
from importlib import metadata
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import onnx
from jaxtyping import Array, Float
from onnx import helper

from jaxdaw.core.hooks import implements
from jaxdaw.core.spaces import MASK_KEY, Choices, Spaces
from jaxdaw.core.steps import Percept, select
from jaxdaw.errors import InputError
from jaxdaw.exports.onnx_graph import Graph, Tensor, element_type
from jaxdaw.exports.onnx_tracing import Tracer
from jaxdaw.policies.protocol import Policy, ReadsReward

# Old enough for every runtime in use. The newest that `onnx` writes is ahead of them all.
OPSET, IR_VERSION = 18, 8


def as_onnx(policy: Policy, spaces: Spaces, description: str) -> bytes:
    inputs = _inputs(policy, spaces)
    with jax.enable_x64(False):
        examples = [jax.ShapeDtypeStruct(x.shape, jax.dtypes.canonicalize_dtype(x.dtype)) for x in inputs]
        traced = jax.make_jaxpr(lambda *arrays: _act(policy, spaces, inputs, arrays))(*examples)
        graph = Graph(inputs[0].name)
        narrowed = [graph.cast(x, example.dtype) for x, example in zip(inputs, examples, strict=True)]
        results = Tracer(graph).follow(traced, narrowed)

    kinds, outputs = (np.int64 if np.dtype(spaces.action.dtype).kind != "f" else np.float32, np.float32), []
    for name, result, kind in zip(("action", "next_state"), results, kinds, strict=False):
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
    names = {"feature_names": spaces.feature_names, "action_names": spaces.action_names}
    helper.set_model_props(model, {key: json.dumps(value) for key, value in names.items() if value})
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise InputError(f"The policy does something that jaxdaw cannot write as ONNX: {error}") from None
    return model.SerializeToString()


def _inputs(policy: Policy, spaces: Spaces) -> list[Tensor]:
    inputs: list[tuple[str, tuple[int, ...], Any]] = [
        (
            ".".join(["observation", *map(str, path)]),
            space.shape,
            np.int64 if isinstance(space, Choices) else np.float32,
        )
        for space, path in zip(spaces.observation, spaces.paths, strict=True)
    ]
    if (memory := policy.blank_memory(1)) is not None:
        inputs.append(("state", _packed(memory).shape, np.float32))
    if implements(policy, ReadsReward) and policy.reads_reward:
        inputs.append(("reward", (), np.float32))
    if spaces.masked and not spaces.mask_in_observation:
        inputs.append((MASK_KEY, (spaces.mask_size,), np.bool_))
    return [Tensor(name, shape, np.dtype(kind)) for name, shape, kind in inputs]


def _act(policy: Policy, spaces: Spaces, inputs: list[Tensor], arrays: tuple[Array, ...]) -> list[Array]:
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
    memory, action = policy(memory, jax.tree.map(lambda leaf: leaf[None], percept), None)
    return [spaces.action.from_agent(action)[0], *([] if memory is None else [_packed(memory)])]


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
