"""Chooses a simulator's lags and size by their error on rows that they were not fitted to, and its episodes' length."""

import math
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from jaxdaw.core.compiling import light_jit
from jaxdaw.core.spaces import Choices
from jaxdaw.envs.simulator.ensemble import Ensemble, Networks, Scales, Shape, free_rollouts, rows_of
from jaxdaw.envs.simulator.examples import Examples, rollout_errors
from jaxdaw.envs.simulator.fitting import fit_networks
from jaxdaw.envs.simulator.record import Record, Signals
from jaxdaw.envs.simulator.starts import spread

LAGS = (1, 2, 4, 8, 16)
UNITS = (0, 4, 8, 16)
_FEW_LAGS = 4
_STRETCHES = 64
_STRETCH_STEPS = 96
# A larger model must lower the error by this share.
_TOLERANCE = 0.02
# So many standard deviations are added to each error, so that no size is spent on what is all but exact.
_NEGLIGIBLE = 0.01
_ROWS_FOR_A_LAG = 8

_RESPONSE_STARTS = 16
_RESPONSE_STEPS = 1000
# An episode lasts this many times the slowest response, or this many days, whichever is longer.
_RESPONSES = 5
_DAYS = 3
# Longer episodes leave a search few generations, so they have only as many responses as they must.
_MANY_STEPS = 1000
_LEAST_RESPONSES = 2
_ROUND_STEPS = 200
# A simulator has drifted once the rule earns this much less than it did in the log, and this much less than at first.
# They are shares of the rewards' size, so the first means twice the logged cost.
_BEHIND_LOG = 1.0
_BEHIND_START = 0.25


class Candidate(NamedTuple):
    lags: int
    units: int
    error: float
    """Over long stretches, in standard deviations of what is predicted."""


class Choice(NamedTuple):
    shape: Shape
    by_lags: list[Candidate]
    """These are linear, and fitted by least squares."""
    by_units: list[Candidate]
    stretch_steps: int


def choose_shape(
    signals: Signals, seen: Record, choosing: np.ndarray, *, seed: int, lags: int | None, units: int | None
) -> Choice:
    """Fits candidates to the rows that are not for `choosing`. The lags come first, and then the units."""
    rng = np.random.default_rng(seed)
    scales = Scales.of(signals, seen)
    record = seen._replace(first=seen.first | (choosing != np.roll(choosing, 1)))
    possible = [each for each in LAGS if np.mean(record.age >= each) > 1 / 2 and _has_rows_for(signals, seen, each)]
    # Fewer lags than a few would blur a short dead time, and the error hardly shows that.
    tried = [lags] if lags else [each for each in possible if each >= _FEW_LAGS] or possible or [1]
    starts, steps = _stretches(record, choosing, max(tried))

    def candidates(lags: int, sizes: list[int], *, rollouts: bool) -> list[Candidate]:
        examples = Examples.of(signals, scales, lags, record)
        weights = np.tile(~choosing, (len(sizes), 1)).astype(float)
        networks = fit_networks(examples, weights, sizes, rng, rollouts=rollouts)
        errors = _errors(networks, rows_of(examples, starts[:, None] + np.arange(steps)))
        return [Candidate(lags, size, float(error)) for size, error in zip(sizes, errors, strict=True)]

    by_lags = [candidate for each in tried for candidate in candidates(each, [0], rollouts=False)]
    linear_lags = _smallest_good(by_lags).lags
    sizes: list[int] = list(UNITS) if units is None else [units]
    by_units = candidates(linear_lags, sizes, rollouts=True)
    # A linear network uses lags to stand in for a curve, and one with hidden units may do better with few.
    if lags is None and linear_lags > _FEW_LAGS:
        by_units = candidates(_FEW_LAGS, sizes, rollouts=True) + by_units
    best = _smallest_good(by_units)
    return Choice(Shape(best.lags, best.units), by_lags, by_units, steps)


def slowest_steps(ensemble: Ensemble, record: Record) -> int:
    """The most steps that a state takes to make 63% of its response to a step in an action.

    A response counts only until it spans the state's logged range, since a tank's would never end.
    """
    signals = ensemble.signals
    starts = spread(record.starts(ensemble.lags, steps=1), _RESPONSE_STARTS)
    usual = np.sort(record.actions, axis=0)[record.rows // 2]
    slowest = 1
    for place, ends in enumerate(_steps_of_actions(signals, record)):
        paths = []
        for value in ends:
            held = np.where(np.arange(len(usual)) == place, np.float32(value), usual)
            paths.append(ensemble.rolled_out(record, starts, _RESPONSE_STEPS, held)[..., : len(signals.states)])
        response = np.median(np.abs(paths[1] - paths[0]), axis=(0, 2))
        size = np.minimum(response.max(axis=0), np.ptp(record.states, axis=0))
        steps = (response >= (1 - 1 / math.e) * size).argmax(axis=0) + 1
        slowest = max(slowest, steps[size > record.states.std(axis=0) / 4].max(initial=1))
    return int(slowest)


def episode_steps(slowest: int, step_seconds: float, *, has_set_points: bool, longest_run: float = math.inf) -> int:
    """In a short episode, a policy gains by using up what the plant has stored, unless it must hold a set point.

    `longest_run` is the most steps that the log has between long gaps. A plant that works in batches, and warms up
    through each, would leave all that was logged in a longer episode.
    """
    wanted = _LEAST_RESPONSES * slowest
    if not has_set_points:
        wanted = max(wanted, min(_RESPONSES * slowest, _MANY_STEPS))
    of_days = _DAYS * 86_400 / step_seconds
    if of_days <= _MANY_STEPS:
        wanted = max(wanted, of_days)
    if has_set_points:
        wanted = min(wanted, longest_run)
    return _ROUND_STEPS * math.ceil(wanted / _ROUND_STEPS)


def faithful_steps(simulated: Float[np.ndarray, " steps"], logged: Float[np.ndarray, " rows"]) -> int:
    """How long a simulator keeps to the log, by the mean reward of the rule in use at each step of an episode.

    What a simulator gets wrong adds up. In the steps beyond, a search would only learn to fight that drift.
    """
    rounds = simulated.reshape(-1, _ROUND_STEPS).mean(axis=1)
    is_behind_log = logged.mean() - rounds > _BEHIND_LOG * np.abs(logged).mean()
    is_behind_start = rounds[0] - rounds > _BEHIND_START * abs(rounds[0])
    drifted = np.flatnonzero(is_behind_log & is_behind_start)
    return int(_ROUND_STEPS * drifted[0]) if len(drifted) else len(simulated)


def _has_rows_for(signals: Signals, record: Record, lags: int) -> bool:
    columns = len(signals.states) + len(signals.actions) + len(signals.disturbances)
    return record.rows >= _ROWS_FOR_A_LAG * columns * (lags + 4)


def _stretches(record: Record, choosing: np.ndarray, lags: int) -> tuple[Int[np.ndarray, " starts"], int]:
    """Their starts and their length, which is less in a log of short pieces."""
    steps = _STRETCH_STEPS
    while True:
        starts = record.starts(lags, steps)
        starts = starts[choosing[starts]]
        if len(starts) >= choosing.sum() / 4 or steps == 1:
            return spread(starts, _STRETCHES), steps
        steps //= 2


def _errors(networks: Networks, windows: Examples) -> Float[np.ndarray, " members"]:
    """The geometric mean of the errors of free rollouts, and of those that fitting makes.

    The first kind shows drift, but favours a model that reads hidden disturbances from the rule's actions.
    """
    free = np.asarray(free_rollouts(networks, rows_of(windows.past, np.s_[:, 0]), windows.drive))
    drifts = (free - windows.targets[:, :, None]) * windows.counts[:, :, None, None]
    sizes = [np.abs(each).mean(axis=(0, 1)) for each in (drifts, _guided_errors(networks, windows))]
    return np.exp(np.log(np.add(sizes, _NEGLIGIBLE)).mean(axis=(0, 2)))


@light_jit()
def _guided_errors(networks: Networks, windows: Examples) -> Float[jax.Array, "starts steps members targets"]:
    of_members = jax.vmap(rollout_errors, in_axes=(0, None), out_axes=1)
    return jax.vmap(of_members, in_axes=(None, 0))(networks, windows)


def _smallest_good(candidates: list[Candidate]) -> Candidate:
    least = min(each.error for each in candidates)
    return next(each for each in candidates if each.error <= (1 + _TOLERANCE) * least)


def _steps_of_actions(signals: Signals, record: Record) -> list[tuple[float, float]]:
    """The values between which each action is stepped."""
    space = signals.action_space
    if isinstance(space, Choices):
        return [(values[0], values[-1]) for values in space.values]
    return [(low, high) for low, high in np.quantile(record.actions, [0.1, 0.9], axis=0).T]
