"""Fits an ensemble: by least squares, then by descent on single steps, and then on rollouts."""

import jax
import numpy as np
from jaxtyping import Float, Int

from jaxdaw.envs.simulator.descending import WINDOW_STEPS, Frame, descend_on_rollouts, descend_on_steps
from jaxdaw.envs.simulator.ensemble import Drive, Ensemble, Networks, Past, Scales, Shape, logged_inputs, rows_of
from jaxdaw.envs.simulator.examples import Examples
from jaxdaw.envs.simulator.record import Record, Signals

MEMBERS = 4
_BOOTSTRAP_BLOCKS = 64
# The rows in which the action is free show its effect best. They get up to half of the weight, and this much each.
_MOST_EMPHASIS = 10
_RIDGE = 1e-7
# Descent goes further from a start that has no large weights which cancel, and it undoes the ridge's bias.
_STARTING_RIDGE = 1e-3
_LEAST_VARIANCE = 1e-4

_SINGLE_STEP_BATCHES = (8000, 128)
_ROLLOUT_BATCHES = (1000, 16)
# Networks are fitted at this width or more, so that all sizes share one compiled program.
_LEAST_WIDTH = 16
# Rollouts run on through this share of the rule's changes too, which steadies slow dynamics at little bias.
_FREED_SHARE = 0.5
# Inputs are held within this share of a state's logged range beyond its ends.
_REACH = 0.1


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

    def drawn(batches: tuple[int, int]) -> Int[np.ndarray, "members updates batch"]:
        return np.stack([rng.choice(len(own), batches, p=own) for own in weights]).astype(np.int32)

    if any(units):
        inputs = logged_inputs(examples.past, examples.drive)
        networks = descend_on_steps(networks, frame, inputs, examples.changes, drawn(_SINGLE_STEP_BATCHES))
    if rollouts:
        is_freed = np.roll(examples.counts, 1) & (rng.random(len(examples.counts)) < _FREED_SHARE)
        rows = drawn(_ROLLOUT_BATCHES)
        starts = rows - rng.integers(WINDOW_STEPS, size=rows.shape, dtype=np.int32)
        networks = descend_on_rollouts(networks, frame, examples._replace(is_free=examples.is_free | is_freed), starts)
    networks = jax.device_get(networks)
    used = slice(max(units))
    return networks._replace(
        hidden=networks.hidden[..., used], hidden_bias=networks.hidden_bias[:, used], output=networks.output[:, used]
    )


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
