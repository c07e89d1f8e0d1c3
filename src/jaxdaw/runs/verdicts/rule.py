"""The rule in use, inferred from the rows in automatic.

It reads its own last actions, so it can have hysteresis, and it can integrate as a PID in velocity form does.
"""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int

from jaxdaw.core.compiling import light_jit, tuned_jit
from jaxdaw.core.spaces import Choices, Space
from jaxdaw.envs.simulator.ensemble import Numbers, Scale, encoded
from jaxdaw.envs.simulator.record import Record, Signals

LAGS = 2
_UNITS = 32
_UPDATES = 2000
_BATCH = 128
_LEARNING_RATES = {True: 0.05, False: 0.003}
_REWEIGHTINGS = 12
_TOLERANCE = 1.2
_RIDGE = 1e-9
_LEAST_ERROR = 1e-4
_LEAST_DAYS_FOR_HOUR = 5
_HARMONICS = np.arange(1, 4, dtype=np.float32)
# A choice departs from the rule if the rule gave it less than this chance. A number does if it is off by this many
# typical errors, and by this many of its own standard deviations.
_UNLIKELY = 0.1
_TYPICAL_ERRORS = 8
_LEAST_DEPARTURE = 0.1
_SEARCHES_FOR_MANUAL = 2


class Network(NamedTuple):
    """A linear path, and one hidden layer beside it. It gives standardised actions, or the logits of choices."""

    linear: Float[Numbers, "inputs outputs"]
    bias: Float[Numbers, " outputs"]
    hidden: Float[Numbers, "inputs units"]
    hidden_bias: Float[Numbers, " units"]
    output: Float[Numbers, "units outputs"]

    def __call__(self, inputs: Float[Array, " inputs"]) -> Float[Array, " outputs"]:
        activations = jnp.tanh(inputs @ self.hidden + self.hidden_bias)
        return inputs @ self.linear + self.bias + activations @ self.output


class Rule(eqx.Module):
    """A row of its memory has a step's standardised readings and action. The latest comes first."""

    network: Network
    readings: Scale
    actions: Scale
    clock: Float[Numbers, " harmonics"]
    """The frequencies at which it reads the hour. They are 0 if the log is too short to show a daily schedule."""
    space: Space = eqx.field(static=True)

    def __call__(
        self, memory: Float[Array, "lags row"], observation: Float[Array, " features"]
    ) -> tuple[Float[Array, "lags row"], Float[Array, " actions"]]:
        outputs = self.network(self.inputs(memory, observation))
        action = self.action_of(outputs)
        kept = action if isinstance(self.space, Choices) else self._kept(observation, outputs, action)
        return jnp.concatenate([self.row(observation, kept)[None], memory[:-1]]), action

    def row(self, observation: Float[Array, " features"], action: Float[Array, " actions"]) -> Float[Array, " row"]:
        applied = self.actions.standard(encoded(self.space, action, jnp))
        return jnp.concatenate([self.readings.standard(observation[:-1]), applied])

    def inputs(
        self, memory: Float[Array, "lags row"], observation: Float[Array, " features"]
    ) -> Float[Array, " inputs"]:
        angles = self.clock * observation[-1]
        return jnp.concatenate([self.readings.standard(observation[:-1]), jnp.sin(angles), jnp.cos(angles), *memory])

    def action_of(self, outputs: Float[Array, " outputs"]) -> Float[Array, " actions"]:
        space = self.space
        if isinstance(space, Choices):
            chosen = jnp.array([logits.argmax() for logits in _by_action(space, outputs)])
            return space.from_agent(chosen).astype(jnp.float32).reshape(-1)
        return self.actions.raw(outputs).clip(np.float32(space.low), np.float32(space.high))

    def _kept(self, observation: Array, outputs: Array, action: Array) -> Float[Array, " actions"]:
        """At a bound, a PID still knows what it asked for, and only its integrator stops.

        Hidden units have met only actions within the bounds, so a rule that has any keeps what was applied.
        """
        asked = self.actions.raw(outputs)
        at_rest = jnp.tile(self.row(observation, action), (LAGS, 1))
        integrated = self.actions.raw(self.network(self.inputs(at_rest, observation))) - action
        winds_up = (asked - action) * integrated > 0
        return jnp.where(self.network.output.any(), action, asked - winds_up * integrated)


class Inferred(NamedTuple):
    rule: Rule
    departures: Float[np.ndarray, "rows actions"]
    """How far each logged action is from the rule's, in its standard deviations. A choice's is 1 or 0."""
    manual: Bool[np.ndarray, " rows"]


class _Examples(NamedTuple):
    inputs: Float[np.ndarray, "rows inputs"]
    actions: Float[np.ndarray, "rows actions"]
    is_known: Bool[np.ndarray, " rows"]
    """Whether all that the rule read is in the log."""
    is_inside: Bool[np.ndarray, " rows"]
    """Whether no action of this row or its lags is at a bound, where an integrator would go on unseen."""


def infer_rule(signals: Signals, record: Record, seed: int) -> Inferred:
    """Fits the rule to the rows that are not held out. Where the log marks no row as manual, it finds such rows."""
    rng = np.random.default_rng(seed)
    rule = _blank_rule(signals, record)
    examples = _examples(rule, record)
    manual = record.manual
    for _ in range(0 if manual.any() else _SEARCHES_FOR_MANUAL):
        rule = _fitted(rule, examples, ~record.held_out & ~lately(manual), rng)
        manual = _looks_manual(_departures(rule, examples), record)
    rule = _fitted(rule, examples, ~record.held_out & ~lately(manual), rng)
    return Inferred(rule, _departures(rule, examples), manual)


def inferred_with(network: Network, signals: Signals, record: Record) -> Inferred:
    """What `infer_rule` gave, from the rule's weights and a record with the rows that it took for manual."""
    rule = _with_network(_blank_rule(signals, record), network)
    return Inferred(rule, _departures(rule, _examples(rule, record)), record.manual)


def lately(flags: Bool[np.ndarray, " rows"]) -> Bool[np.ndarray, " rows"]:
    """Whether each row, or one that the rule reads with it, is flagged."""
    return np.convolve(flags, np.ones(LAGS + 1))[: len(flags)] > 0


def logged_memories(rule: Rule, record: Record) -> Float[np.ndarray, "rows lags row"]:
    rows = np.asarray(_rows(rule, observations_of(record), record.actions))
    return rows[np.arange(record.rows)[:, None] - np.minimum(np.arange(1, LAGS + 1), record.age[:, None])]


def observations_of(record: Record) -> Float[np.ndarray, "rows features"]:
    return np.column_stack([record.states, record.disturbances, record.hour])


def _blank_rule(signals: Signals, record: Record) -> Rule:
    has_days = record.rows * signals.step_seconds >= _LEAST_DAYS_FOR_HOUR * 86_400
    return Rule(
        network=Network(*np.zeros((5, 0), np.float32)),
        readings=Scale.of(observations_of(record)[:, :-1]),
        actions=Scale.of(encoded(signals.action_space, record.actions, np)),
        clock=_HARMONICS * np.float32(has_days * 2 * np.pi / 24),
        space=signals.action_space,
    )


def _with_network(rule: Rule, network: Network) -> Rule:
    return Rule(network, rule.readings, rule.actions, rule.clock, rule.space)


def _examples(rule: Rule, record: Record) -> _Examples:
    inputs = np.asarray(_inputs(rule, logged_memories(rule, record), observations_of(record)))
    is_known = (record.age >= LAGS) & ~lately(~record.known)
    if isinstance(rule.space, Choices):
        return _Examples(inputs, record.actions, is_known, np.ones(record.rows, bool))
    varies = np.ptp(record.actions, axis=0) > 0
    is_at_bound = (record.actions == record.actions.min(axis=0)) | (record.actions == record.actions.max(axis=0))
    return _Examples(inputs, record.actions, is_known, ~lately((is_at_bound & varies).any(axis=1)))


def _fitted(rule: Rule, examples: _Examples, automatic: Bool[np.ndarray, " rows"], rng: np.random.Generator) -> Rule:
    """With no row in automatic, the operators are the rule."""
    rows = np.flatnonzero(automatic & examples.is_known)
    if not len(rows):
        rows = np.arange(len(automatic))
    inputs = examples.inputs.shape[1]
    is_discrete = isinstance(rule.space, Choices)
    if isinstance(rule.space, Choices):
        weights = np.zeros((inputs + 1, sum(rule.space.sizes)))
    else:
        inside = rows[examples.is_inside[rows]]
        inside = inside if len(inside) > len(rows) / 10 else rows
        weights = _linear_rule(examples.inputs[inside], rule.actions.standard(examples.actions[inside]))
    hidden = rng.normal(size=(inputs, _UNITS)) / np.sqrt(inputs)
    start = (weights[:-1], weights[-1], hidden, rng.normal(size=_UNITS), np.zeros((_UNITS, weights.shape[1])))
    rule = _with_network(rule, Network(*(np.float32(each) for each in start)))
    batches = rng.choice(rows, (_UPDATES, _BATCH)).astype(np.int32)
    descended = jax.device_get(_descend(rule, examples.inputs, examples.actions, batches, _LEARNING_RATES[is_discrete]))
    if is_discrete:
        return descended
    # Hidden units that add little would only blur a linear rule, and its integrator would add up their errors.
    errors = [np.abs(_errors(each, examples)[rows]).mean() for each in (rule, descended)]
    return descended if errors[1] < errors[0] / 2 else rule


def _linear_rule(
    inputs: Float[np.ndarray, "rows inputs"], actions: Float[np.ndarray, "rows actions"]
) -> Float[np.ndarray, "weights actions"]:
    """Each action is a sum of readings, or changes by one as a PID does, or else reads the last actions freely.

    The simplest form that fits is taken. A free one can mistake the plant's own equations for the rule's, and be
    unstable. The last weight is the bias.
    """
    x = np.column_stack([inputs, np.ones(len(inputs))])
    count = actions.shape[1]
    readings = (inputs.shape[1] - 2 * len(_HARMONICS) - LAGS * count) // (LAGS + 1)
    row_ends = inputs.shape[1] - (readings + count) * np.arange(LAGS)[::-1]
    earlier_actions = row_ends[:, None] + np.arange(-count, 0)[None]
    is_reading = ~np.isin(np.arange(x.shape[1]), earlier_actions)
    columns = []
    for last, y in zip(earlier_actions[0], actions.T, strict=True):
        forms = np.zeros((3, x.shape[1]))
        forms[0, is_reading] = _least_deviations(x[:, is_reading], y)
        forms[1, is_reading] = _least_deviations(x[:, is_reading], y - x[:, last])
        forms[1, last] = 1
        forms[2] = _least_deviations(x, y)
        errors = np.abs(forms @ x.T - y[None]).mean(axis=1)
        columns.append(forms[np.argmax(errors <= _TOLERANCE * errors.min() + _LEAST_ERROR)])
    return np.column_stack(columns)


def _least_deviations(
    x: Float[np.ndarray, "rows columns"], y: Float[np.ndarray, " rows"]
) -> Float[np.ndarray, " columns"]:
    """The linear fit with the least absolute error, which a minority of other rows does not bend."""
    weights = np.ones(len(x))
    fit = np.zeros(x.shape[1])
    for _ in range(_REWEIGHTINGS):
        weighted = x.T * weights / weights.sum()
        fit = np.linalg.solve(weighted @ x + _RIDGE * np.eye(x.shape[1]), weighted @ y)
        weights = 1 / np.maximum(np.abs(x @ fit - y), _LEAST_ERROR)
    return fit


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
    return _with_network(rule, network)


def _error(
    rule: Rule, network: Network, inputs: Float[Array, " inputs"], action: Float[Array, " actions"]
) -> Float[Array, " actions"]:
    """That of a choice is minus the logarithm of its chance."""
    outputs = network(inputs)
    if not isinstance(rule.space, Choices):
        return (action - rule.action_of(outputs)) * rule.actions.gain
    pairs = zip(_by_action(rule.space, outputs), rule.space.to_agent(action), strict=True)
    return jnp.array([-jax.nn.log_softmax(logits)[chosen] for logits, chosen in pairs])


def _errors(rule: Rule, examples: _Examples) -> Float[np.ndarray, "rows actions"]:
    return np.asarray(_each_error(rule, examples.inputs, examples.actions))


def _departures(rule: Rule, examples: _Examples) -> Float[np.ndarray, "rows actions"]:
    errors = _errors(rule, examples) * (examples.is_known & examples.is_inside)[:, None]
    return (errors > -np.log(_UNLIKELY)).astype(np.float32) if isinstance(rule.space, Choices) else errors


def _looks_manual(departures: Float[np.ndarray, "rows actions"], record: Record) -> Bool[np.ndarray, " rows"]:
    """An operator departs from the rule, and then holds the action for a while."""
    sizes = np.abs(departures)
    departs = (sizes > np.maximum(_TYPICAL_ERRORS * np.median(sizes, axis=0), _LEAST_DEPARTURE)).any(axis=1)
    moves = record.first | (record.actions != np.roll(record.actions, 1, axis=0)).any(axis=1)
    places = np.arange(record.rows)
    last_departure, last_move = (np.maximum.accumulate(np.where(flags, places, -1)) for flags in (departs, moves))
    return last_departure >= last_move


def _by_action(space: Choices, logits: Float[Array, " outputs"]) -> list[Array]:
    return jnp.split(logits, np.cumsum(space.sizes[:-1], dtype=int))


@light_jit()
def _rows(rule: Rule, observations: Array, actions: Array) -> Array:
    return jax.vmap(rule.row)(observations, actions)


@light_jit()
def _inputs(rule: Rule, memories: Array, observations: Array) -> Array:
    return jax.vmap(rule.inputs)(memories, observations)


@light_jit()
def _each_error(rule: Rule, inputs: Array, actions: Array) -> Array:
    return jax.vmap(_error, in_axes=(None, None, 0, 0))(rule, rule.network, inputs, actions)
