"""The interval for a mean of paired differences, which comparisons and verdicts share."""

import math

import numpy as np
import scipy
from jaxtyping import Float


def interval_of_mean(values: Float[np.ndarray, " count"], confidence: float = 0.95) -> tuple[float, float]:
    """The interval is Student's, but for rare large values.

    They make it too short on their side, so that end moves out by Johnson's (1978) correction for skew. They also make
    it too long on the other side, so that end is drawn in.
    """
    mean = float(values.mean())
    return min(-_upper_bound(-values, confidence), mean), max(_upper_bound(values, confidence), mean)


def _upper_bound(values: Float[np.ndarray, " count"], confidence: float) -> float:
    """Returns the upper end of the interval for a mean.

    Raising the lowest values to a floor can only raise the mean, so a bound for those values holds for these too.
    Taking the least of such bounds keeps one great loss from passing for a chance of a gain.
    """
    count = len(values)
    tail = (1 - confidence) / 2
    ranks = [0]
    # With fewer values, even the highest of them is below the mean too often.
    if 0.5**count <= tail:
        ranks += [2**power for power in range((count - 1).bit_length())] + [count - 1]
    floors = np.sort(values)[ranks]
    # Values that are counted from their floor stay exact when they all lie on it.
    excess = np.maximum(values - floors[:, None], 0)

    centred = excess - excess.mean(axis=1, keepdims=True)
    deviation = centred.std(axis=1)
    standardised = centred / np.where(deviation > 0, deviation, 1)[:, None]
    skew = (standardised**2 * standardised).mean(axis=1)
    critical_value = scipy.special.stdtrit(count - 1, 1 - tail)
    correction = np.maximum(skew, 0) * (2 * critical_value**2 + 1) / (6 * math.sqrt(count))
    bounds = floors + excess.mean(axis=1) + (critical_value + correction) * deviation / math.sqrt(count - 1)
    return float(bounds.min())
