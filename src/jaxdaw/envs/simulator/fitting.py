"""Fits an ensemble: by least squares, then by descent on single steps, and then on rollouts.

Under a feedback rule, a logged action tells what hidden disturbances have done to the state. A free rollout would use
that, and take it for the action's effect. So a rollout goes back to the logged past wherever the rule has just changed
the action, and runs free while the action is held or is set by hand.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int

from jaxdaw.core.compiling import tuned_jit
from jaxdaw.envs.simulator.ensemble import (
    Drive,
    Ensemble,
    Networks,
    Numbers,
    Past,
    Scales,
    Shape,
    logged,
    logged_inputs,
    rows_of,
)
from jaxdaw.envs.simulator.record import Record, Signals

MEMBERS = 4
_BOOTSTRAP_BLOCKS = 64
# The rows in which the action is free show its effect best. They get up to half of the weight, and this much each.
_MOST_EMPHASIS = 10
_RIDGE = 1e-7
# Descent goes further from a start that has no large weights which cancel, and it undoes the ridge's bias.
_STARTING_RIDGE = 1e-3
_LEAST_VARIANCE = 1e-4
_LEAST_ERROR = 1e-4

_UPDATES = 1000
_WINDOWS = 16
_WINDOW_STEPS = 24
_SINGLE_STEP_RATE = 0.02
_ROLLOUT_RATE = 0.01
# Networks are fitted at this width or more, so that all sizes share one compiled program.
_LEAST_WIDTH = 16
# Rollouts run on through this share of the rule's changes too, which steadies slow dynamics at little bias.
_FREED_SHARE = 0.5
# Inputs are held within this share of a state's logged range beyond its ends.
_REACH = 0.1


class Examples(NamedTuple):
    """A record's rows, as fitting reads them."""

    past: Past
    drive: Drive
    targets: Float[Numbers, "rows targets"]
    counts: Bool[Numbers, " rows"]
    """Whether the row's error is known, and is to be learned from."""
    is_free: Bool[Numbers, " rows"]
    """Whether a rollout goes on into this row from its own prediction."""

    @staticmethod
    def of(signals: Signals, scales: Scales, lags: int, record: Record) -> "Examples":
        is_held = (record.actions == np.roll(record.actions, 1, axis=0)).all(axis=1)
        has_past = record.age >= lags
        return Examples(
            *logged(signals, scales, lags, record),
            targets=np.asarray(scales.targets.standard(record.targets)),
            counts=record.has_targets & has_past,
            is_free=(record.manual | is_held) & (record.age > lags),
        )

    @property
    def changes(self) -> Float[np.ndarray, "rows targets"]:
        """What a network is to give."""
        outcomes = self.targets.shape[1] - self.past.states.shape[1]
        return np.asarray(self.targets) - np.pad(self.past.states, [(0, 0), (0, outcomes)])


class Frame(NamedTuple):
    """The units in which each member's weights move. Lagged inputs are so alike that descent would else crawl."""

    whitening: Float[Numbers, "members inputs inputs"]
    errors: Float[Numbers, "members targets"]
    """The size of what the linear path leaves unexplained."""
    has_unit: Float[Numbers, "members units"]

    def moved(self, start: Networks, moves: Networks) -> Networks:
        """Takes one member's frame and weights."""
        errors = self.errors[None]
        return Networks(
            linear=start.linear + self.whitening @ moves.linear * errors,
            bias=start.bias + moves.bias * self.errors,
            hidden=start.hidden + moves.hidden,
            hidden_bias=start.hidden_bias + moves.hidden_bias,
            output=start.output + moves.output * errors * self.has_unit[:, None],
            reach=start.reach,
        )


def fit_ensemble(
    signals: Signals, record: Record, shape: Shape, *, seed: int, members: int = MEMBERS, rollouts: bool = True
) -> Ensemble:
    """Each member weighs spans of the record at random. Without `rollouts`, it is fitted only to single steps."""
    rng = np.random.default_rng(seed)
    scales = Scales.of(signals, record)
    examples = Examples.of(signals, scales, shape.lags, record)
    weights = rng.exponential(size=(members, _BOOTSTRAP_BLOCKS))[:, record.blocks(_BOOTSTRAP_BLOCKS)]
    networks = fit_networks(examples, weights, [shape.units] * members, rng, rollouts=rollouts)
    return Ensemble(networks, scales, signals, shape.lags)


def fit_networks(
    examples: Examples,
    weights: Float[np.ndarray, "members rows"],
    units: list[int],
    rng: np.random.Generator,
    *,
    rollouts: bool,
) -> Networks:
    """Members may differ in their `units`. The spare ones of a smaller member have no output."""
    weights = weights * examples.counts * _emphasis(examples)
    weights = weights / weights.sum(axis=1, keepdims=True)
    networks, frame = _least_squares(
        examples, weights, units, rng, _STARTING_RIDGE if rollouts or any(units) else _RIDGE
    )

    def descended(networks: Networks, is_free: Bool[Numbers, " rows"], learning_rate: float) -> Networks:
        rows = np.stack([rng.choice(len(own), (_UPDATES, _WINDOWS), p=own) for own in weights])
        starts = (rows - rng.integers(_WINDOW_STEPS, size=rows.shape)).astype(np.int32)
        return jax.device_get(_descend(networks, frame, examples._replace(is_free=is_free), starts, learning_rate))

    if any(units):
        networks = descended(networks, np.zeros_like(examples.is_free), _SINGLE_STEP_RATE)
    if rollouts:
        is_freed = np.roll(examples.counts, 1) & (rng.random(len(examples.counts)) < _FREED_SHARE)
        networks = descended(networks, examples.is_free | is_freed, _ROLLOUT_RATE)
    used = slice(max(units))
    return networks._replace(
        hidden=networks.hidden[..., used], hidden_bias=networks.hidden_bias[:, used], output=networks.output[:, used]
    )


def rollout_errors(member: Networks, window: Examples) -> Float[Array, "steps targets"]:
    """`window` has consecutive rows. The error of a row that does not count is 0."""

    def step(past: Past, row: Examples) -> tuple[Past, Array]:
        past = jax.tree.map(functools.partial(jnp.where, row.is_free), past, row.past)
        predicted = member.predict(past, row.drive)
        error = jnp.where(row.counts, predicted - row.targets, 0)
        return past.after(row.drive, predicted[: len(past.states)]), error

    _, errors = jax.lax.scan(step, rows_of(window.past, 0), window)
    return errors


@tuned_jit()
def _descend(
    networks: Networks,
    frame: Frame,
    examples: Examples,
    starts: Int[Array, "members updates batch"],
    learning_rate: Float[Array, ""],
) -> Networks:
    schedule = optax.cosine_decay_schedule(1.0, starts.shape[1])
    adam = optax.adam(lambda count: learning_rate * schedule(count), b2=0.99)
    optimiser = optax.chain(optax.clip_by_global_norm(0.5), adam)

    def descend(start: Networks, frame: Frame, starts: Array) -> Networks:
        def loss(moves: Networks, windows: Examples) -> Array:
            errors = jax.vmap(rollout_errors, in_axes=(None, 0))(frame.moved(start, moves), windows)
            # The likelihood of Laplace errors of unknown size, so that no unit and no upset outweighs the rest.
            return jnp.log(jnp.sqrt(errors**2 + _LEAST_ERROR**2).mean(axis=(0, 1))).mean()

        def update(carried: tuple[Networks, optax.OptState], starts: Array) -> tuple[tuple, None]:
            moves, state = carried
            rows = (starts[:, None] + jnp.arange(_WINDOW_STEPS)[None]) % len(examples.counts)
            gradient = jax.tree.map(jnp.nan_to_num, jax.grad(loss)(moves, rows_of(examples, rows)))
            changes, state = optimiser.update(gradient, state)
            return (optax.apply_updates(moves, changes), state), None

        unmoved = jax.tree.map(jnp.zeros_like, start)
        (moves, _), _ = jax.lax.scan(update, (unmoved, optimiser.init(unmoved)), starts)
        return frame.moved(start, moves)

    return jax.vmap(descend)(networks, frame, starts)


def _emphasis(examples: Examples) -> Float[np.ndarray, " rows"]:
    is_free = np.asarray(examples.is_free)
    odds = (~is_free).sum() / max(is_free.sum(), 1)
    return np.where(is_free | np.roll(is_free, -1), np.clip(odds, 1, _MOST_EMPHASIS), 1)


def _reach(examples: Examples) -> Float[np.ndarray, "2 inputs"]:
    """Only the states have bounds, wherever they stand among the inputs."""
    past, drive = rows_of((examples.past, examples.drive), slice(2))
    states = np.asarray(examples.past.states)
    signs = np.array([[-1], [1]])
    ends = np.array([states.min(axis=0), states.max(axis=0)]) + signs * _REACH * np.ptp(states, axis=0)
    endless = Drive(*(np.tile(signs * np.inf, part.shape[1]) for part in drive))
    row = np.concatenate([ends, endless.actions, endless.disturbances], axis=1)
    lagged, averages = (np.tile(row, part.shape[1] // row.shape[1]) for part in (past.lagged, past.averages))
    return logged_inputs(Past(ends, lagged, averages), endless)


def _least_squares(
    examples: Examples,
    weights: Float[np.ndarray, "members rows"],
    units: list[int],
    rng: np.random.Generator,
    ridge: float,
) -> tuple[Networks, Frame]:
    """The best linear paths for single steps, beside hidden units that have no effect yet."""
    x = logged_inputs(examples.past, examples.drive).astype(float)
    y = examples.changes.astype(float)
    inputs = x.shape[1]
    width = max(*units, _LEAST_WIDTH)
    reach = _reach(examples)
    members = []
    for own, count in zip(weights, units, strict=True):
        centred = x - own @ x
        weighted = centred.T * own
        variances, axes = np.linalg.eigh(weighted @ centred)
        linear = axes / (variances + ridge) @ axes.T @ (weighted @ y)
        bias = own @ y - own @ x @ linear
        errors = np.sqrt(own @ (x @ linear + bias - y) ** 2)
        hidden = rng.normal(size=(inputs, width)) / np.sqrt(inputs)
        networks = Networks(linear, bias, hidden, rng.normal(size=width) / 2, np.zeros((width, y.shape[1])), reach)
        whitening = axes / np.sqrt(inputs * (variances + _LEAST_VARIANCE))
        members.append((networks, Frame(whitening, errors, np.arange(width) < count)))
    return jax.tree.map(lambda *parts: np.array(parts, np.float32), *members)
