"""Tries a memory model on random episodes, and refuses one that would learn something other than it acts on.

Only outputs and gradients are compared, since a correct state may hold stale entries that it never reads.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Shaped

from jaxdaw.core.compiling import quick_jit
from jaxdaw.errors import InputError, unknown
from jaxdaw.networks.memory.protocol import Firsts, Inputs, Memory, Outputs, build_memory, checked_output_width
from jaxdaw.settings.memory import optional_memory_kinds

DEFAULT_STEPS = 64
LEAST_STEPS = 8
# The chance that an episode starts at a step, in each row. The first row's one episode outlasts a window or a cache.
_START_CHANCES = np.array([0, 0.05, 0.2, 0.5])
_ROWS = len(_START_CHANCES)
# Differences of up to this share of the largest output are rounding, in 32 bits and in 16.
_TOLERANCE = 1e-3
_HALF_TOLERANCE = 0.05
_NUDGE = 1e-4
_NUDGES_ALLOWED = 10
_FAINT_WEIGHT = 0.01
_WOKEN_WEIGHT = 0.05

Results = Float[np.ndarray, "time batch outputs"]


class Episodes(NamedTuple):
    """The arguments of a call of a memory."""

    state: Any
    inputs: Float[np.ndarray, "time batch width"]
    first: Bool[np.ndarray, "time batch"]


def check_memory(memory: Any, width: int = 32, *, steps: int = DEFAULT_STEPS) -> None:
    """Raises an `InputError` that says what is wrong with a memory model, if anything is.

    `memory` is a function of `(width, key)` as `train` takes it, a model that is built for inputs of this `width`, a
    memory's settings, or its registered name. It is tried on sequences of `steps` steps.
    """
    for name, value, least in (("width", width, 1), ("steps", steps, LEAST_STEPS)):
        if not isinstance(value, int) or value < least:
            raise InputError(f"{name} is {value!r}, but must be a whole number of at least {least}.")
    factory, settings = _factory_or_settings(memory)
    built = quick_jit()(lambda: build_memory(factory, settings, width, jax.random.key(0))[0])()
    check_built(built, width, steps)


def check_built(memory: Memory, width: int, steps: int) -> None:
    """Checks a model whose leaves are all arrays."""
    checked_output_width(memory, width, steps)
    fault = next(_faults(memory, width, steps), None)
    if fault is not None:
        raise InputError(f"This memory {fault}")


def _factory_or_settings(memory: Any) -> tuple[Callable[..., Any] | None, Any]:
    if isinstance(memory, str):
        kinds = optional_memory_kinds()
        if memory not in kinds:
            raise unknown("memory", memory, kinds)
        memory = kinds[memory] if isinstance(kinds[memory], type) else kinds[memory].load()
    is_class = isinstance(memory, type)
    if hasattr(memory, "implementation"):
        return None, memory() if is_class else memory
    if hasattr(memory, "blank") and not is_class:
        return lambda width, key: memory, None
    if not callable(memory):
        raise InputError(f"memory is {memory!r}, but must be a function of (width, key), a model, settings or a name.")
    return memory, None


def _faults(memory: Memory, width: int, steps: int) -> Iterator[str]:
    """The plainest faults come first, because a model with one of those has most of the later ones too."""
    rng = np.random.default_rng(0)
    memory = jax.tree.map(lambda weights: jnp.asarray(_woken(np.asarray(weights), rng)), memory)

    def draw(state: Any) -> Episodes:
        inputs = rng.standard_normal((steps, _ROWS, width), np.float32)
        return Episodes(state, inputs, rng.random((steps, _ROWS)) < _START_CHANCES)

    def fresh() -> Episodes:
        episodes = draw(jax.device_get(memory.blank(_ROWS)))
        episodes.first[0] = True
        return episodes

    ours = fresh()
    used_state, _ = jax.device_get(stepwise(memory, *fresh()))
    others = draw(used_state)
    # Starts are planted, so that even in a short sequence the others' differ from ours.
    others.first[1::3] = True
    is_half_precision = "f16[" in str(jax.make_jaxpr(at_once.__wrapped__)(memory, *ours))
    tolerance = _HALF_TOLERANCE if is_half_precision else _TOLERANCE
    for form in (at_once, stepwise, _learning):
        yield from _leaks(functools.partial(_outputs, form, memory), ours, others, tolerance)
    yield from _disagreements(memory, ours, draw(None), tolerance)
    yield from _gradient_leaks(memory, ours, tolerance)


def _woken(weights: Shaped[np.ndarray, "*shape"], rng: np.random.Generator) -> Shaped[np.ndarray, "*shape"]:
    """Weights that start near zero, such as a residual branch's gain, would hide a fault until they had grown."""
    if np.abs(weights).max(initial=0) > _FAINT_WEIGHT:
        return weights
    noise = rng.normal(scale=_WOKEN_WEIGHT, size=weights.shape)
    return np.where(weights == 0, noise, np.sign(weights) * np.abs(noise)).astype(weights.dtype)


class _Expected:
    """The outputs of `run`, and how far rounding may move them. That is further where a nudge of the inputs does."""

    def __init__(self, run: Callable[[Episodes], Results], episodes: Episodes, tolerance: float) -> None:
        self.outputs = run(episodes)
        nudge = _NUDGE * np.random.default_rng(1).standard_normal(episodes.inputs.shape, np.float32)
        nudged = run(episodes._replace(inputs=episodes.inputs + nudge))
        with np.errstate(all="ignore"):
            allowed = tolerance * np.abs(self.outputs) + _NUDGES_ALLOWED * np.abs(nudged - self.outputs)
        self.allowed = np.maximum.accumulate(allowed.max(axis=(1, 2)))[:, None]

    def differs(self, outputs: Results) -> Bool[np.ndarray, "time batch"]:
        """Steps after an overflow are not judged, since a task's episodes may all end sooner."""
        with np.errstate(all="ignore"):
            agrees = np.abs(outputs - self.outputs).max(axis=2) <= self.allowed
        return np.isfinite(self.allowed) & ~agrees


def _leaks(run: Callable[[Episodes], Results], ours: Episodes, others: Episodes, tolerance: float) -> Iterator[str]:
    """Replaces what some outputs may not depend on with the `others`, and sees whether those outputs move."""
    steps = len(ours.first)
    times, rows = _places(ours)
    cuts = (1, 2, steps // 2 - 1, steps // 2, steps - 2)

    def replaced(episodes: Episodes, where: Bool[np.ndarray, "time batch"]) -> Episodes:
        inputs = np.where(where[..., None], others.inputs, episodes.inputs)
        return Episodes(episodes.state, inputs, np.where(where, others.first, episodes.first))

    expected = _Expected(run, ours, tolerance)
    if not np.isfinite(expected.outputs[:LEAST_STEPS]).all():
        yield "gives outputs that are not finite, within a few steps of inputs from a standard normal distribution."
    for row in range(_ROWS):
        if expected.differs(run(replaced(ours, rows != row)))[:, row].any():
            yield (
                "leaks between the rows of a batch: one row's outputs change with the others' inputs or `first`. "
                "Look for a mean, a norm, a reshape or an `any` that spans the batch axis."
            )
    for cut in cuts:
        if expected.differs(run(replaced(ours, times >= cut)))[:cut].any():
            yield (
                f"looks into the future: outputs before step {cut} of a sequence change with the inputs or `first` "
                "from that step on. Look for a missing causal mask, a shift the wrong way, or a norm over time."
            )
    for cut in (0, *cuts):
        restarted = ours._replace(first=ours.first | (times == cut))
        other_past = replaced(restarted, times < cut)._replace(state=others.state)
        moved = _Expected(run, restarted, tolerance).differs(run(other_past))[cut:]
        if moved.any():
            yield (
                f"leaks across episodes: an episode that starts at step {cut} of a sequence has outputs that change "
                "with what came before it. Reset all of the state where `first` is true, before that step's input is "
                "read and not after."
            )


def _disagreements(memory: Memory, opening: Episodes, sequel: Episodes, tolerance: float) -> Iterator[str]:
    """Plays two sequences in a row, with each either at once or step by step."""
    steps = len(opening.first)
    whole = Episodes(opening.state, *(np.concatenate(pair) for pair in zip(opening[1:], sequel[1:], strict=True)))

    def run(earlier: Callable[..., Any], later: Callable[..., Any], episodes: Episodes) -> Results:
        state, head = jax.device_get(earlier(memory, episodes.state, episodes.inputs[:steps], episodes.first[:steps]))
        _, tail = later(memory, state, episodes.inputs[steps:], episodes.first[steps:])
        return np.concatenate([head, tail], dtype=np.float32)

    acting = _Expected(functools.partial(run, stepwise, stepwise), whole, tolerance)
    moved = acting.differs(run(at_once, stepwise, whole))
    if moved[:steps].any():
        yield (
            f"gives other outputs one step at a time than for a whole sequence, from step {moved.any(axis=1).argmax()}"
            " on, so it would act on something other than it learns. Look for a scan whose operator is not "
            "associative, a position that is counted from the start of the call, or a state that holds too little."
        )
    if moved.any():
        yield "returns a state from a sequence that is not the one after its last step: the steps after it go wrong."
    if acting.differs(run(stepwise, at_once, whole)).any():
        yield "does not go on from the state that it is given: a sequence from there differs from single steps."


def _gradient_leaks(memory: Memory, episodes: Episodes, tolerance: float) -> Iterator[str]:
    """Differentiates the outputs of an episode's first steps. Episodes are short, so that nothing overflows."""
    times, rows = _places(episodes)
    episodes = episodes._replace(first=times % 4 == 0)
    chosen = (rows == 1) & (times >= 4) & (times < 7)
    _, gradient = _outputs_and_gradient(memory, *episodes, chosen)
    sizes = np.abs(gradient).max(axis=2)
    if not np.isfinite(sizes).all():
        yield "has gradients that are not finite. Look for a root, a logarithm or a division of a blank state."
    reached = sizes > tolerance * sizes.max()
    forbidden = {"into other rows of the batch": rows != 1, "into the future": times >= 7, "across episodes": times < 4}
    for place, where in forbidden.items():
        if reached[where].any():
            yield (
                f"leaks gradients {place}, although its outputs do not leak. Look for a `stop_gradient` or a custom "
                "derivative that hides the dependence. `jnp.where(first, blank, state)` resets values and gradients."
            )


def _places(episodes: Episodes) -> tuple[Int[np.ndarray, "time batch"], ...]:
    """Each step's time, and its row."""
    return tuple(np.meshgrid(np.arange(len(episodes.first)), np.arange(_ROWS), indexing="ij"))


def _outputs(form: Callable[..., Any], memory: Memory, episodes: Episodes) -> Results:
    _, outputs = form(memory, *episodes)
    return np.asarray(outputs, np.float32)


@quick_jit()
def at_once(memory: Memory, state: Any, inputs: Inputs, first: Firsts) -> tuple[Any, Outputs]:
    return memory(state, inputs, first, None)


@quick_jit()
def stepwise(memory: Memory, state: Any, inputs: Inputs, first: Firsts) -> tuple[Any, Outputs]:
    state, outputs = jax.lax.scan(
        lambda state, step: memory(state, *step, None), state, (inputs[:, None], first[:, None])
    )
    return state, outputs[:, 0]


def _learning(memory: Memory, state: Any, inputs: Any, first: Any) -> tuple[None, Any]:
    """A model may take another path when it is given a key, as one with a batch norm does."""
    outputs, _ = _outputs_and_gradient(memory, state, inputs, first, np.zeros_like(first))
    return None, outputs


@quick_jit()
def _outputs_and_gradient(
    memory: Memory, state: Any, inputs: Inputs, first: Firsts, chosen: Bool[Array, "time batch"]
) -> tuple[Outputs, Inputs]:
    """The gradient is that of the `chosen` steps' outputs, in the inputs."""
    outputs, backward = jax.vjp(lambda inputs: memory(state, inputs, first, jax.random.key(0))[1], inputs)
    # A plain sum of outputs that have been through a layer norm would have no gradient.
    mixture = jnp.cos(jnp.arange(outputs.shape[2]))
    (gradient,) = backward(jnp.where(chosen[..., None], mixture, 0).astype(outputs.dtype))
    return outputs, gradient
