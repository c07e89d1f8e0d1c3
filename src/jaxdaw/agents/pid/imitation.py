"""Fits a law to what a teacher would do in recorded play."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jaxdaw.agents.pid.frame import Frame
from jaxdaw.core.spaces import Box, Spaces
from jaxdaw.networks.trees.interpreter import Rows
from jaxdaw.policies.branches import Branches, limits_between
from jaxdaw.policies.law import Law, error_columns

_RIDGE = 1e-6
# A label this near to a bound, in half-ranges, counts as clipped.
_AT_BOUND = 1e-5
# A fit with this mean squared error, in half-ranges, needs no further test.
_EXACT = 1e-6
# The tree grows while a test leaves at most the first share of the error. It is kept if it leaves the second in all.
_GROWING_SHARE = 0.6
_KEPT_SHARE = 0.1
# A term that moves the action by less than this, in half-ranges, is left out of a law with tests.
_NEGLIGIBLE = 1e-3
# A limit is looked for at so many shares of the rows. Each zoom then looks between the best one's neighbours.
_LIMITS = 7
_ZOOMS = 5
# With more gains in a set than this, looking for tests would take minutes.
_MOST_SCHEDULED_GAINS = 128


class Lesson(NamedTuple):
    x: Float[np.ndarray, "time envs features"]
    first: Bool[np.ndarray, "time envs"]
    labels: Float[np.ndarray, "time envs actions"]
    """In half-ranges of the action, from its middle."""
    spaces: Spaces

    @property
    def rows(self) -> Rows:
        return self.x.reshape(-1, self.x.shape[-1])


class _Fit(NamedTuple):
    law: Law
    error: float
    """The mean of its squares."""


def imitation(lesson: Lesson, max_tests: int, max_numbers: int) -> Law:
    """The law has tests only if the teacher plainly switches, as a scheduled PID or a thermostat does.

    Tests that only patch up a poor fit bring more numbers than the search could drop again.
    """
    plain = _fit(lesson, Branches.blank(max_tests, lesson.spaces.size))
    if plain.law.gains[0].size > _MOST_SCHEDULED_GAINS:
        return plain.law
    scheduled = plain
    while scheduled.error > _EXACT and not scheduled.law.branches.is_full:
        grown = _with_best_test(lesson, scheduled)
        if grown.error > _GROWING_SHARE * scheduled.error:
            break
        scheduled = grown
    if scheduled.error > _KEPT_SHARE * plain.error:
        return plain.law
    frame = Frame.of(lesson.rows, lesson.spaces, len(lesson.x), scheduled.law.branches)
    point = frame.point(scheduled.law)
    law = frame.law(np.where(frame.droppable & (np.abs(point) < _NEGLIGIBLE), 0, point))
    return law if law.branches.size and law.numbers <= max_numbers else plain.law


def _with_best_test(lesson: Lesson, before: _Fit) -> _Fit:
    spaces = lesson.spaces
    branches = before.law.branches

    def best_among(column: int, shares: Float[np.ndarray, " shares"]) -> _Fit:
        values = lesson.rows[:, column]
        fits = []
        for limit in limits_between(values, shares):
            # The branch takes the rarer side.
            sign = 1 if limit <= np.median(values) else -1
            fits.append(_fit(lesson, branches.with_branch(sign * np.eye(spaces.size)[column], sign * limit)))
        return min(fits, key=lambda fit: fit.error, default=before)

    shares, spacing = np.linspace(0, 1, _LIMITS + 2, retstep=True)
    by_column = {
        column: best_among(column, shares[1:-1]) for column in (*range(spaces.own.size), *error_columns(spaces))
    }
    column = min(by_column, key=lambda column: by_column[column].error)
    best = by_column[column]
    for _ in range(_ZOOMS if best.law.branches.size > branches.size else 0):
        holds = best.law.branches.hold(lesson.rows)[:, branches.size]
        is_below = best.law.branches.tests[branches.size, column] > 0
        share = holds.mean() if is_below else 1 - holds.mean()
        shares, spacing = np.linspace(share - spacing, share + spacing, _LIMITS + 2, retstep=True)
        best = min(best, best_among(column, shares[1:-1].clip(0, 1)), key=lambda fit: fit.error)
    return best


def _fit(lesson: Lesson, branches: Branches) -> _Fit:
    """It states a PID exactly, if that stops integrating while it is clipped."""
    x, first, labels, spaces = lesson
    assert isinstance(spaces.action, Box)
    frame = Frame.of(lesson.rows, spaces, len(x), branches)
    lows, highs = (spaces.action.scaling()[2:] - frame.action_centres) / frame.action_widths
    sets = 1 + branches.size
    counts = np.insert(branches.hold(lesson.rows), 0, True, axis=1)[:, :sets].reshape(*first.shape, sets, 1)
    direct = counts * (np.insert(x, 0, 1, axis=2)[:, :, None] - frame.centres[:sets, : 1 + spaces.size])
    errors = counts * x[:, :, None, list(error_columns(spaces))]
    gains = np.zeros_like(Law.blank(spaces, len(branches.limits)).gains)
    squared_errors = []
    for action, (low, high) in enumerate(zip(lows, highs, strict=True)):
        label = labels[..., action]
        is_inside = (label > low + _AT_BOUND) & (label < high - _AT_BOUND)
        kept_errors = errors * is_inside[..., None, None]
        # A PID adds the present error before it finds that it is clipped.
        sums = _running_sums(kept_errors, first) - kept_errors + errors
        terms = (np.concatenate([direct, sums], axis=3) / frame.widths)[..., frame.used].reshape(label.size, -1)
        weights, error = _clipped_regression(terms, label.ravel(), is_inside.ravel(), low, high)
        gains[:sets, action, frame.used] = weights.reshape(sets, -1)
        squared_errors.append(error)
    law = frame.law(np.append(gains, np.zeros_like(branches.limits)))
    return _Fit(law._replace(branches=branches), float(np.mean(squared_errors)))


def _clipped_regression(
    terms: Float[np.ndarray, "rows terms"],
    labels: Float[np.ndarray, " rows"],
    is_inside: Bool[np.ndarray, " rows"],
    low: float,
    high: float,
) -> tuple[Float[np.ndarray, " terms"], float]:
    """A clipped label says only that the sum was past its bound, so it counts only if the fit falls short of that."""

    def solved(counted: Bool[np.ndarray, " rows"]) -> tuple[np.ndarray, np.ndarray]:
        rows = terms[counted]
        moments = rows.T @ rows + _RIDGE * max(len(rows), 1) * np.eye(terms.shape[1])
        weights = np.linalg.solve(moments, rows.T @ labels[counted])
        return weights, np.clip(terms @ weights, low, high) - labels

    weights, misses = solved(is_inside)
    falls_short = ~is_inside & (misses**2 > _EXACT)
    if falls_short.any():
        weights, misses = solved(is_inside | falls_short)
    return weights, float(np.mean(misses**2))


def _running_sums(
    errors: Float[np.ndarray, "time envs sets pairs"], first: Bool[np.ndarray, "time envs"]
) -> Float[np.ndarray, "time envs sets pairs"]:
    """Each episode's sum starts afresh."""
    sums = errors.cumsum(axis=0)
    starts = np.maximum.accumulate(np.where(first, np.arange(len(first))[:, None], 0), axis=0)
    return sums - np.take_along_axis(sums - errors, starts[..., None, None], axis=0)
