"""What can be read from recorded play: a law like the teacher's, and the place where a law does worst."""

import numpy as np
from jaxtyping import Bool, Float

from jaxdaw.agents.pid.frame import Frame
from jaxdaw.core.spaces import Box, Spaces
from jaxdaw.networks.trees.interpreter import Rows
from jaxdaw.policies.law import Law, error_columns

_RIDGE = 1e-6
# A label this near to a bound, in half-ranges, counts as clipped.
_AT_BOUND = 1e-5
_TESTED_SHARES = (0.05, 0.1, 0.2, 0.35, 0.5)


def imitation(
    x: Float[np.ndarray, "time envs features"],
    first: Bool[np.ndarray, "time envs"],
    labels: Float[np.ndarray, "time envs actions"],
    spaces: Spaces,
) -> Law:
    """Fits each action on the steps at which the teacher did not clip it, and so states a plain PID exactly."""
    assert isinstance(spaces.action, Box)
    rows = x.reshape(-1, x.shape[-1])
    frame = Frame.of(rows, spaces, len(x))
    low, high = (spaces.action.scaling()[2:] - frame.action_centres) / frame.action_widths
    point = np.zeros_like(Law.blank(spaces).gains)
    for action in range(labels.shape[-1]):
        label = labels[..., action]
        is_inside = (label > low[action] + _AT_BOUND) & (label < high[action] - _AT_BOUND)
        sums = _running_sums(x[..., list(error_columns(spaces))] * is_inside[..., None], first)
        terms = np.concatenate([np.ones_like(x[..., :1]), x, sums], axis=2)
        scaled = ((terms - frame.centres[0]) / frame.widths)[..., frame.used]
        kept = is_inside if is_inside.sum() > 2 * scaled.shape[-1] else np.ones_like(is_inside)
        moments = scaled[kept].T @ scaled[kept] + _RIDGE * kept.sum() * np.eye(scaled.shape[-1])
        point[0, action, frame.used] = np.linalg.solve(moments, scaled[kept].T @ label[kept])
    return frame.law(np.append(point, 0))


def _running_sums(
    errors: Float[np.ndarray, "time envs pairs"], first: Bool[np.ndarray, "time envs"]
) -> Float[np.ndarray, "time envs pairs"]:
    sums = errors.copy()
    for tick in range(1, len(sums)):
        sums[tick] += np.where(first[tick, :, None], 0, sums[tick - 1])
    return sums


def poorest_region(
    x: Rows, rewards: Float[np.ndarray, " rows"], features: int
) -> tuple[Float[np.ndarray, " features"], float] | None:
    """The test and the limit, on one of the first `features`, that best set apart the steps with low rewards."""
    best = None
    best_shortfall = 0.0
    signs = np.eye(features, x.shape[1])
    for test in np.concatenate([signs, -signs]):
        values = x @ test
        for limit in np.quantile(values, _TESTED_SHARES):
            holds = values < limit
            if not holds.any():
                continue
            shortfall = (rewards.mean() - rewards[holds].mean()) * np.sqrt(holds.sum() / (~holds).sum())
            if shortfall > best_shortfall:
                best, best_shortfall = (test, float(limit)), shortfall
    return best
