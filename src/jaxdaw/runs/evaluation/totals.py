"""Adds up the steps of episodes that are played side by side. `xp` is NumPy or `jax.numpy`."""

from collections.abc import Iterable
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxdaw.core.steps import Episodes, Step


def blank_totals(episodes: int, score_dtype: Any, xp: Any) -> Episodes:
    return Episodes(xp.zeros(episodes, score_dtype), xp.zeros(episodes, np.int32), xp.zeros(episodes, bool))


def with_step(
    totals: Episodes, running: Bool[Array, " episodes"], step: Step, scores: Float[Array, " episodes"], xp: Any
) -> Episodes:
    return Episodes(
        returns=totals.returns + xp.where(running, scores, 0),
        lengths=totals.lengths + running,
        terminated=totals.terminated | (running & step.terminated),
    )


def still_running(running: Bool[Array, " episodes"], step: Step) -> Bool[Array, " episodes"]:
    return running & ~(step.terminated | step.truncated)


def joined(parts: Iterable[Episodes]) -> Episodes:
    """Several sets of episodes, one after another."""
    return jax.tree.map(lambda *columns: np.concatenate(columns), *parts)


def stacked(by_seed: Iterable[Episodes]) -> Episodes:
    """A row for each seed."""
    return jax.tree.map(lambda *columns: np.stack(columns), *by_seed)
