"""Fits an ensemble: by least squares, then by gradients on single steps, and then on rollouts.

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
_LEAST_VARIANCE = 1e-4
_LEAST_ERROR = 1e-4


class Stage(NamedTuple):
    updates: int
    batch: int
    steps: int
    learning_rate: float


SINGLE_STEPS = Stage(updates=1000, batch=128, steps=1, learning_rate=0.02)
ROLLOUTS = Stage(updates=300, batch=16, steps=24, learning_rate=0.01)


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
    networks, frame = _least_squares(examples, weights, units, rng)
    stages = [SINGLE_STEPS] * any(units) + [ROLLOUTS] * rollouts
    for stage in stages:
        size = (stage.updates, stage.batch)
        middles = np.stack([rng.choice(len(own), size, p=own) for own in weights])
        starts = middles - rng.integers(stage.steps, size=middles.shape)
        networks = _descend(networks, frame, examples, starts.astype(np.int32), stage.learning_rate, steps=stage.steps)
    return jax.device_get(networks)


def rollout_errors(member: Networks, window: Examples) -> Float[Array, "steps targets"]:
    """`window` has consecutive rows. The error of a row that does not count is 0."""

    def step(past: Past, row: Examples) -> tuple[Past, Array]:
        past = jax.tree.map(functools.partial(jnp.where, row.is_free), past, row.past)
        predicted = member.predict(past, row.drive)
        error = jnp.where(row.counts, predicted - row.targets, 0)
        return past.after(row.drive, predicted[: len(past.states)]), error

    _, errors = jax.lax.scan(step, rows_of(window.past, 0), window)
    return errors


@tuned_jit(static_argnames="steps")
def _descend(
    networks: Networks,
    frame: Frame,
    examples: Examples,
    starts: Int[Array, "members updates batch"],
    learning_rate: Float[Array, ""],
    steps: int,
) -> Networks:
    schedule = optax.cosine_decay_schedule(1.0, starts.shape[1])
    optimiser = optax.chain(optax.clip_by_global_norm(1.0), optax.adam(lambda count: learning_rate * schedule(count)))

    def descend(start: Networks, frame: Frame, starts: Array) -> Networks:
        def loss(moves: Networks, windows: Examples) -> Array:
            errors = jax.vmap(rollout_errors, in_axes=(None, 0))(frame.moved(start, moves), windows)
            # The likelihood of normal errors of unknown size, which weighs each target by how well it can be predicted.
            return jnp.log(jnp.mean(errors**2, axis=(0, 1)) + _LEAST_ERROR**2).mean()

        def update(carried: tuple[Networks, optax.OptState], starts: Array) -> tuple[tuple, None]:
            moves, state = carried
            rows = (starts[:, None] + jnp.arange(steps)[None]) % len(examples.counts)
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


def _least_squares(
    examples: Examples, weights: Float[np.ndarray, "members rows"], units: list[int], rng: np.random.Generator
) -> tuple[Networks, Frame]:
    """The best linear paths for single steps, beside hidden units that have no effect yet."""
    x = logged_inputs(examples.past, examples.drive).astype(float)
    y = examples.changes.astype(float)
    inputs = x.shape[1]
    width = max(units)
    members = []
    for own, count in zip(weights, units, strict=True):
        centred = x - own @ x
        weighted = centred.T * own
        variances, axes = np.linalg.eigh(weighted @ centred)
        linear = axes / (variances + _RIDGE) @ axes.T @ (weighted @ y)
        bias = own @ y - own @ x @ linear
        errors = np.sqrt(own @ (x @ linear + bias - y) ** 2)
        hidden = rng.normal(size=(inputs, width)) / np.sqrt(inputs)
        networks = Networks(linear, bias, hidden, rng.normal(size=width) / 2, np.zeros((width, y.shape[1])))
        whitening = axes / np.sqrt(inputs * (variances + _LEAST_VARIANCE))
        members.append((networks, Frame(whitening, errors, np.arange(width) < count)))
    return jax.tree.map(lambda *parts: np.array(parts, np.float32), *members)
