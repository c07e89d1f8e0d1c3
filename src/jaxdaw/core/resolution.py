"""Finds features whose changes are too fine for float32, such as a Unix time that moves by seconds."""

import numpy as np
from jaxtyping import Real

LARGE = 1e6
"""Below this size, float32 tells apart values that are a sixteenth apart or less."""
TOO_FINE = "is so large that float32, in which agents learn, cannot tell its values apart"

# A change of fewer than this many steps of float32 is mostly rounding.
_LEAST_SPACINGS = 2
# A smaller relative change is the rounding of float64 itself.
_NOISE = 1e-14


def is_too_fine(values: Real[np.ndarray, " time"]) -> bool:
    """Says whether a feature is large, and float32 would lose its usual change from one value to the next."""
    if np.abs(values).max(initial=0) < LARGE:
        return False
    values = values.astype(float)
    # The median, so that a 0 in place of a missing reading hides nothing.
    size = np.median(np.abs(values))
    changes = np.abs(np.diff(values))
    changes = changes[changes > _NOISE * size]
    if size < LARGE or not len(changes):
        return False
    return bool(np.median(changes) < _LEAST_SPACINGS * np.spacing(np.float32(size)))
