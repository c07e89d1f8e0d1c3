"""Translates one step of a policy into the statements of a C function."""

import itertools
import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxdaw.core.spaces import Choices, Spaces, name_of
from jaxdaw.core.steps import Percept
from jaxdaw.errors import InputError
from jaxdaw.exports.c.costs import Costs, code_costs
from jaxdaw.exports.c.lowering import lower
from jaxdaw.exports.c.operations import BOOL, FLOAT, INT
from jaxdaw.exports.c.program import Array, Block, Cells, Given, Program, cells_of
from jaxdaw.exports.c.schedule import schedule
from jaxdaw.exports.c.statements import Writer, table_definition
from jaxdaw.exports.c.text import LARGEST_EXACT_INTEGER, distinct, identifier
from jaxdaw.exports.graph import Graph, Tensor
from jaxdaw.exports.legend import gives_integers, part_places
from jaxdaw.exports.step import greedy_step, memory_from, named_info, without_complex
from jaxdaw.exports.tracing import trace
from jaxdaw.policies.protocol import Policy, info_read, reads_reward
from jaxdaw.policies.takeover import Takeover
from jaxdaw.policies.validity import whole_limits

# A step is written without loops if that takes few operations, which is tried unless its loops take many.
_MOST_UNROLLED = 400
_MOST_TRIED = 3000
_STATE = "state->"
_STARTED = "started"


@dataclass(frozen=True)
class Translation:
    reset: list[str]
    """The lines that set the memory to what it is at the start of an episode."""
    step: list[str]
    """The lines that act on a valid observation."""
    memory: dict[str, Block]
    """The fields of the state that last from step to step."""
    buffers: dict[str, Block]
    """Its other fields, each of which the lines know by its bare name."""
    definitions: list[str]
    """The functions and the constants that the lines use."""
    costs: Costs
    """It leaves out the state."""
    score_count: int = 0


def translate(policy: Policy, spaces: Spaces, hands_over: bool = False) -> Translation:
    """The lines of a policy that `hands_over` read `outside` and `ruled`."""
    _refuse_inexact_choices(spaces)
    with jax.enable_x64(False):
        blank = _memory_fields(policy.blank_memory(1))
    inputs = [
        Tensor("x", (spaces.size,), FLOAT),
        Tensor("reward", (), FLOAT),
        Tensor("info", (len(info_read(policy)),), FLOAT),
        Tensor("mask", (spaces.mask_size if takes_mask(spaces) else 0,), np.dtype(np.uint8)),
        Tensor(_STATE + _STARTED, (), BOOL),
        Tensor("outside", (), BOOL),
        Tensor("ruled", (math.prod(spaces.action.shape) if hands_over else 0,), FLOAT),
        *(Tensor(_STATE + name, values.shape, values.dtype) for name, values in blank.items()),
    ]
    graph = Graph("x")
    action, scores, memory = trace(graph, lambda *arrays: _step(policy, spaces, *arrays), inputs)
    outputs = {"action": graph.batched(graph.cast(action, INT if gives_integers(spaces.action) else FLOAT))}
    # A continuous action says all that its scores do.
    if scores is not None and isinstance(spaces.action, Choices):
        outputs["scores"] = graph.batched(graph.cast(scores, FLOAT))
    for (name, values), value in zip(blank.items(), memory, strict=True):
        outputs[_STATE + name] = graph.batched(graph.cast(value, values.dtype))

    looped = _written(Program(unrolled=False), graph, inputs, outputs, blank, spaces)
    if looped.costs.operations.total() > _MOST_TRIED:
        return looped
    unrolled = _written(Program(unrolled=True), graph, inputs, outputs, blank, spaces)
    return unrolled if unrolled.costs.operations.total() <= _MOST_UNROLLED else looped


def takes_mask(spaces: Spaces) -> bool:
    return spaces.masked and not spaces.mask_in_observation


def _refuse_inexact_choices(spaces: Spaces) -> None:
    for space, path in zip(spaces.observation, spaces.paths, strict=True):
        limits = whole_limits(space)
        if limits is not None and np.abs(limits).max() >= LARGEST_EXACT_INTEGER:
            raise InputError(
                f"{name_of(path)} has choices as large as {np.abs(limits).max()}, which C's float cannot tell from "
                "their neighbours. Export the policy as ONNX, or let that space start nearer to 0."
            )


def _memory_fields(memory: Any) -> dict[str, np.ndarray]:
    """Names each array of a memory after its own field, or else after its whole path."""
    leaves = jax.tree.leaves_with_path(without_complex(memory))
    paths = [jax.tree_util.keystr(path) for path, _ in leaves]
    names = [identifier(path.rpartition(".")[2]) for path in paths]
    if len(set(names)) < len(names):
        names = [identifier(path) for path in paths]
    fields = distinct([f"m_{name or 'memory'}" for name in names])
    return {field: np.asarray(jnp.asarray(leaf)) for field, (_, leaf) in zip(fields, leaves, strict=True)}


def _step(policy: Policy, spaces: Spaces, *arrays: Any) -> tuple:
    x, reward, info, mask, started, outside, ruled, *fields = arrays
    pairs = zip(spaces.observation, part_places(spaces), strict=True)
    parts = tuple(x[places.start : places.stop].reshape(space.shape) for space, places in pairs)
    blank = policy.blank_memory(1)
    percept = Percept(
        parts,
        mask != 0 if takes_mask(spaces) else None,
        reward if reads_reward(policy) else jnp.zeros(()),
        jnp.array(True) if blank is None else ~started,
        named_info(policy, info),
    )
    takeover = Takeover(outside[None], ruled[None]) if ruled.size else None
    memory, action, scores = greedy_step(policy, spaces, memory_from(fields, blank), percept, takeover)
    return action, scores, jax.tree.leaves(without_complex(memory))


def _written(
    program: Program,
    graph: Graph,
    inputs: list[Tensor],
    outputs: dict[str, Tensor],
    blank: dict[str, np.ndarray],
    spaces: Spaces,
) -> Translation:
    given = {}
    for name, tensor in ({x.name: x for x in inputs} | outputs).items():
        is_array = name not in ("reward", "outside", _STATE + _STARTED)
        given[name] = program.add(Given(math.prod(tensor.shape), tensor.dtype, name, is_array))
    arrays = {x.name: Array(cells_of(given[x.name]).reshape(1, *x.shape), x.dtype) for x in inputs}
    results = lower(program, graph, arrays, list(outputs.values()))
    stores = {given[name]: result.cells.ravel() for name, result in zip(outputs, results, strict=True)}
    memory = {given[_STATE + name]: stores.pop(given[_STATE + name]) for name in blank}
    statements = schedule(program, stores, memory)
    targets = {statement.target for statement in statements}
    kept = {name: given[_STATE + name] for name in blank if given[_STATE + name] in targets}

    features = _feature_names(given["x"], spaces) if program.unrolled else {}
    writer = Writer(statements, features | _next_value_names(program, {name: memory[kept[name]] for name in kept}))
    step = []
    for gives_scores, group in itertools.groupby(statements, lambda each: each.target is given.get("scores")):
        lines = writer.lines(group)
        step += ["if (scores) {", *(f"    {line}" for line in lines), "}"] if gives_scores else lines
    used = [name for name in features.values() if name in writer.aliases_used]
    blank_stores = {field: program.constant(blank[name]).cells.ravel() for name, field in kept.items()}
    reset = writer.lines(schedule(program, blank_stores, {}))
    functions = ["".join(f"{definition}\n" for definition in sorted(writer.functions))] if writer.functions else []
    costs = code_costs(writer.operations, terms=writer.terms, variables=writer.variables, loops=writer.loops)
    return Translation(
        reset=reset,
        step=[*(f"const float {name} = {writer.aliases_used[name]};" for name in used), *step],
        memory=kept,
        buffers=writer.buffers(),
        definitions=[*functions, *itertools.starmap(table_definition, writer.tables.items())],
        costs=costs._replace(constant_bytes=sum(values.nbytes for values in writer.tables.values())),
        score_count=given["scores"].size if "scores" in given else 0,
    )


def _feature_names(x: Given, spaces: Spaces) -> dict[tuple[Block, int], str]:
    if len(spaces.feature_names) != spaces.size:
        return {}
    names = distinct([f"x_{identifier(name)}" for name in spaces.feature_names])
    return {(x, place): name for place, name in enumerate(names)}


def _next_value_names(program: Program, memory: dict[str, Cells]) -> dict[tuple[Block, int], str]:
    """Names each single number that the step computes for the memory after the field that it goes to."""
    names = {}
    for field, cells in memory.items():
        for places in program.pieces(cells):
            block = program.block_of(cells[places])
            if block.size == 1 and not isinstance(block, Given):
                suffix = f"_{places[0]}" if cells.size > 1 else ""
                names[block, 0] = f"next_{field.removeprefix('m_')}{suffix}"
    return dict(zip(names, distinct(list(names.values())), strict=True))
