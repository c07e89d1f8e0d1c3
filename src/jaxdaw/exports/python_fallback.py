"""Writes the Python that tests a tree's range, and hands over to the caller's rule outside it."""

from jaxdaw.core.spaces import Spaces
from jaxdaw.policies.trained_range import TrainedRange

FALLBACK_USAGE = """

act also needs fallback=rule. Where outside(observation) is true, it gives what rule(observation) returns."""

FALLBACK_PARAMETER = ", *, fallback"
HAND_OVER = "    if outside(observation):\n        return fallback(observation)\n"

_TEST = '''# For each feature: its place in x, the range that it had in training, and any values that it never had.
_TRAINED = [
{rows}]


def outside(observation):
    """Whether the observation is outside the range that the policy was trained on."""
    x = _read(observation)
    return not all(
        _float32(low) <= x[place] <= _float32(high) and x[place] not in unseen for place, low, high, unseen in _TRAINED
    )


'''


def range_test(trained: TrainedRange, spaces: Spaces) -> str:
    pairs = zip(trained.bounds, trained.describe(spaces), strict=True)
    return _TEST.format(rows="".join(f"    {tuple(bounds)!r},  # {words}\n" for bounds, words in pairs))
