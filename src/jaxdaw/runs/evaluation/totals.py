"""Adds up the steps of episodes that are played side by side. `xp` is NumPy or `jax.numpy`."""

from collections.abc import Iterable
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxdaw.core.limits import LimitedEpisodes, Limits, Tally
from jaxdaw.core.steps import Episodes, Step
from jaxdaw.settings.episodes import ENDLESS_EPISODE

T = TypeVar("T")


class Totals(NamedTuple):
    sums: Float[Array, " episodes"]
    rounded_away: Float[Array, " episodes"]
    """What `sums` has lost to rounding. In float32 that is a few percent of a year of minutes."""
    lengths: Int[Array, " episodes"]
    terminated: Bool[Array, " episodes"]
    truncated: Bool[Array, " episodes"]
    tally: Tally | None = None
    excess: Float[Array, "episodes limits"] | None = None

    @property
    def episodes(self) -> Episodes:
        # A shorter episode loses nothing that matters, and keeps the plain sum that stored scores have.
        returns = self.sums + self.rounded_away * (self.lengths > ENDLESS_EPISODE)
        episodes = Episodes(returns, self.lengths, self.terminated)
        return episodes if self.excess is None else LimitedEpisodes.of(episodes, self.excess)

    @property
    def cut(self) -> int:
        """How many episodes have not ended."""
        return int(np.count_nonzero(~(self.terminated | self.truncated)))


def blank_totals(episodes: int, score_dtype: Any, xp: Any, limits: Limits | None = None) -> Totals:
    zeros = xp.zeros(episodes, score_dtype)
    flags = xp.zeros(episodes, bool)
    totals = Totals(zeros, zeros, xp.zeros(episodes, np.int32), flags, flags)
    if limits is None:
        return totals
    tally = limits.blank_tally(episodes, xp)
    return totals._replace(tally=tally, excess=limits.excess(tally, xp))


def with_step(
    totals: Totals, running: Bool[Array, " episodes"], step: Step, scores: Float[Array, " episodes"], xp: Any
) -> Totals:
    added = xp.where(running, scores, 0)
    sums = totals.sums + added
    return totals._replace(
        sums=sums,
        rounded_away=totals.rounded_away + (added - (sums - totals.sums)),
        lengths=totals.lengths + running,
        terminated=totals.terminated | (running & step.terminated),
        truncated=totals.truncated | (running & step.truncated),
    )


def with_limits_judged(
    totals: Totals, running: Bool[Array, " episodes"], step: Step, actions: Any, limits: Limits | None, xp: Any
) -> Totals:
    """`actions` are in the environment's own form."""
    if limits is None or totals.tally is None:
        return totals
    following = limits.with_step(totals.tally, limits.values_of(step, actions, xp), xp)
    tally = jax.tree.map(lambda new, old: xp.where(running[:, None], new, old), following, totals.tally)
    return totals._replace(tally=tally, excess=limits.excess(tally, xp))


def totals_of(scores: Float[np.ndarray, " steps"], terminated: bool, truncated: bool) -> Totals:
    """What `with_step` makes of all the steps of one episode, as single numbers."""
    with np.errstate(over="ignore", invalid="ignore"):
        sums = scores.cumsum()
        lost = scores[1:] - (sums[1:] - sums[:-1])
    rounded_away = lost.cumsum()[-1] if len(lost) else scores.dtype.type(0)
    return Totals._make((sums[-1], rounded_away, np.int32(len(scores)), terminated, truncated, None, None))


def still_running(running: Bool[Array, " episodes"], step: Step) -> Bool[Array, " episodes"]:
    return running & ~(step.terminated | step.truncated)


def joined(parts: Iterable[T]) -> T:
    """Several sets of episodes, one after another."""
    return jax.tree.map(lambda *columns: np.concatenate(columns), *parts)


def stacked(by_seed: Iterable[Episodes]) -> Episodes:
    """A row for each seed."""
    return jax.tree.map(lambda *columns: np.stack(columns), *by_seed)
