"""Infers the rule in use from the rows in automatic, and finds those rows if the log does not mark them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int

from jaxdaw.core.compiling import light_jit, tuned_jit
from jaxdaw.core.spaces import Choices, Space
from jaxdaw.envs.simulator.record import Record, Signals, changed
from jaxdaw.runs.verdicts.linear_rule import linear_rule
from jaxdaw.runs.verdicts.rule import (
    LAGS,
    Network,
    Rule,
    blank_rule,
    by_action,
    lately,
    logged_corrections,
    logged_memories,
    observations_of,
    with_network,
)

_UNITS = 32
_UPDATES = 2000
_BATCH = 128
_CHOICE_RATE = 0.05
_NUMBER_RATE = 0.003
# A choice departs from the rule if the rule gave it less than this chance. A number does if it is off by this many
# typical errors, and by this many of its own standard deviations.
_UNLIKELY = 0.1
_TYPICAL_ERRORS = 8
_LEAST_DEPARTURE = 0.1
_MANY_MISSED = 0.1
# A set point that changes at this share of the rows follows a curve, and has no steps.
_MANY_STEPS = 0.05
_SEARCHES_FOR_MANUAL = 2
_LEAST_ROWS_INSIDE = 200


class Inferred(NamedTuple):
    rule: Rule
    departures: Float[np.ndarray, "seen actions"]
    """How far each action that is not held out is from the rule's, in standard deviations. A choice's is 1 or 0."""
    manual: Bool[np.ndarray, " rows"]


class _Examples(NamedTuple):
    inputs: Float[np.ndarray, "rows inputs"]
    actions: Float[np.ndarray, "rows actions"]
    is_known: Bool[np.ndarray, " rows"]
    """Whether all that the rule read is in the log."""
    is_inside: Bool[np.ndarray, " rows"]
    """Whether no action of this row or its lags is at a bound, where an integrator would go on unseen."""
    is_stepping: Bool[np.ndarray, " rows"]
    """Whether a set point has just stepped. Such rows are so few that one operator among them would bend a fit."""


def infer_rule(signals: Signals, record: Record, seed: int) -> Inferred:
    """Fits the rule to the rows that are not held out. Where the log marks no row as manual, it finds such rows."""
    rng = np.random.default_rng(seed)
    is_marked = record.manual.any()
    seen = record.part(~record.held_out)
    rule = blank_rule(signals, seen)
    examples = _examples(rule, signals, seen)
    of_seen = seen.manual
    for _ in range(0 if is_marked else _SEARCHES_FOR_MANUAL):
        rule = _fitted(rule, signals, examples, ~lately(of_seen) & ~examples.is_stepping, rng)
        of_seen = _looks_manual(rule, examples, seen)
    rule = _fitted(rule, signals, examples, ~lately(of_seen), rng)

    manual = record.manual.copy()
    if not is_marked:
        held_out = record.part(record.held_out)
        manual[~record.held_out] = of_seen
        manual[record.held_out] = _looks_manual(rule, _examples(rule, signals, held_out), held_out)
    return Inferred(rule, _departures(rule, examples), manual)


def inferred_with(network: Network, signals: Signals, record: Record) -> Inferred:
    """What `infer_rule` gave, from the rule's weights and a record with the rows that it took for manual."""
    seen = record.part(~record.held_out)
    rule = with_network(blank_rule(signals, seen), network)
    return Inferred(rule, _departures(rule, _examples(rule, signals, seen)), record.manual)


def _examples(rule: Rule, signals: Signals, record: Record) -> _Examples:
    observations = observations_of(record)
    inputs = np.asarray(_inputs(rule, logged_memories(rule, record), observations))
    wanted = {wanted for _, wanted in signals.set_points}
    steps = changed(observations[:, np.isin(signals.feature_names, list(wanted))])
    return _Examples(
        inputs,
        record.actions,
        is_known=(record.age >= LAGS) & ~lately(~record.known),
        is_inside=~lately(_is_saturated(rule.space, record.actions)),
        is_stepping=lately(steps) & (steps.mean() < _MANY_STEPS),
    )


def _is_saturated(space: Space, actions: Float[np.ndarray, "rows actions"]) -> Bool[np.ndarray, " rows"]:
    if isinstance(space, Choices):
        return np.zeros(len(actions), bool)
    low, high = np.array([space.low, space.high], np.float32)
    return (((actions <= low) | (actions >= high)) & (low < high)).any(axis=1)


def _fitted(
    rule: Rule, signals: Signals, examples: _Examples, automatic: Bool[np.ndarray, " rows"], rng: np.random.Generator
) -> Rule:
    """With no row in automatic, the operators are the rule."""
    rows = np.flatnonzero(automatic & examples.is_known)
    if not len(rows):
        rows = np.arange(len(automatic))
    inside = rows[examples.is_inside[rows]]
    inside = inside if len(inside) >= _LEAST_ROWS_INSIDE else rows
    inputs = examples.inputs.shape[1]
    is_discrete = isinstance(rule.space, Choices)
    if isinstance(rule.space, Choices):
        weights = np.zeros((inputs + 1, sum(rule.space.sizes)))
    else:
        actions = np.asarray(rule.actions.standard(examples.actions[inside]))
        weights = linear_rule(rule, signals, examples.inputs[inside], actions)
    hidden = rng.normal(size=(inputs, _UNITS)) / np.sqrt(inputs)
    start = (weights[:-1], weights[-1], hidden, rng.normal(size=_UNITS), np.zeros((_UNITS, weights.shape[1])))
    rule = with_network(rule, Network(*(each.astype(np.float32) for each in start)))
    batches = rng.choice(rows, (_UPDATES, _BATCH)).astype(np.int32)
    learning_rate = _CHOICE_RATE if is_discrete else _NUMBER_RATE
    descended = jax.device_get(_descend(rule, examples.inputs, examples.actions, batches, learning_rate))
    if is_discrete:
        return descended
    # Hidden units that add little would only blur a linear rule, and its integrator would add up their errors.
    errors = [np.abs(_errors(each, examples)[inside]).mean() for each in (rule, descended)]
    return descended if errors[1] < errors[0] / 2 else rule


@tuned_jit()
def _descend(
    rule: Rule,
    inputs: Float[Array, "rows inputs"],
    actions: Float[Array, "rows actions"],
    batches: Int[Array, "updates batch"],
    learning_rate: Float[Array, ""],
) -> Rule:
    schedule = optax.cosine_decay_schedule(1.0, len(batches))
    optimiser = optax.adam(lambda count: learning_rate * schedule(count))

    def loss(network: Network, rows: Array) -> Array:
        of_row = jax.vmap(_error, in_axes=(None, None, 0, 0))
        return jnp.abs(of_row(rule, network, inputs[rows], actions[rows])).mean()

    def update(carried: tuple[Network, optax.OptState], rows: Array) -> tuple[tuple, None]:
        network, state = carried
        changes, state = optimiser.update(jax.grad(loss)(network, rows), state)
        return (optax.apply_updates(network, changes), state), None

    (network, _), _ = jax.lax.scan(update, (rule.network, optimiser.init(rule.network)), batches)
    return with_network(rule, network)


def _error(
    rule: Rule, network: Network, inputs: Float[Array, " inputs"], action: Float[Array, " actions"]
) -> Float[Array, " actions"]:
    """That of a choice is minus the logarithm of its chance."""
    outputs = network(inputs)
    if not isinstance(rule.space, Choices):
        return (action - rule.clipped(rule.actions.raw(outputs))) * rule.actions.gain
    pairs = zip(by_action(rule.space, outputs), rule.space.to_agent(action), strict=True)
    return jnp.array([-jax.nn.log_softmax(logits)[chosen] for logits, chosen in pairs])


def _errors(rule: Rule, examples: _Examples) -> Float[np.ndarray, "rows actions"]:
    return np.asarray(_each_error(rule, examples.inputs, examples.actions))


def _departures(rule: Rule, examples: _Examples) -> Float[np.ndarray, "rows actions"]:
    errors = _errors(rule, examples) * (examples.is_known & examples.is_inside)[:, None]
    if not isinstance(rule.space, Choices):
        return errors
    # A fitted rule misses a few choices near its thresholds. If it misses many, they were made at random.
    is_missed = errors > np.log(2)
    is_random = is_missed.mean(axis=0, keepdims=True) > _MANY_MISSED
    return np.where(is_random, is_missed, errors > -np.log(_UNLIKELY)).astype(np.float32)


def _looks_manual(rule: Rule, examples: _Examples, record: Record) -> Bool[np.ndarray, " rows"]:
    """An operator departs from the rule, and then holds the action for a while.

    The inferred rule errs most at a bound and at a step in a set point. A departure there counts only if the action is
    then held, and not if the rule in use may simply have saturated.
    """
    sizes = np.abs(_departures(rule, examples))
    usual = np.maximum(_TYPICAL_ERRORS * np.median(sizes, axis=0), _LEAST_DEPARTURE)
    moves = record.first | changed(record.actions)
    departs = (sizes > usual).any(axis=1) & ~examples.is_stepping
    if not isinstance(rule.space, Choices):
        is_corrected = (np.abs(logged_corrections(rule, record) * rule.actions.gain[None]) > usual).any(axis=1)
        may_be_saturation = _is_saturated(rule.space, record.actions) & (examples.is_stepping | ~moves)
        departs |= is_corrected & examples.is_known & ~np.roll(moves, -1) & ~may_be_saturation
    places = np.arange(record.rows)
    last_departure, last_move = (np.maximum.accumulate(np.where(flags, places, -1)) for flags in (departs, moves))
    return last_departure >= last_move


@light_jit()
def _inputs(rule: Rule, memories: Array, observations: Array) -> Array:
    return jax.vmap(rule.inputs)(memories, observations)


@light_jit()
def _each_error(rule: Rule, inputs: Array, actions: Array) -> Array:
    return jax.vmap(_error, in_axes=(None, None, 0, 0))(rule, rule.network, inputs, actions)
