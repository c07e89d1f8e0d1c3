"""Elementwise operations that need no code, because of their constants. A sparse law has many of them."""

from collections.abc import Sequence

import numpy as np

# The operand that leaves the other one as it is. It may also come first, except in a difference or a quotient.
_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1, "And": True, "Or": False, "Max": -np.inf, "Min": np.inf}
# Any other operation on constants is left to the compiler.
_IN_NUMPY = {
    "Abs": np.abs,
    "Add": np.add,
    "Equal": np.equal,
    "Greater": np.greater,
    "Less": np.less,
    "Max": np.maximum,
    "Min": np.minimum,
    "Mul": np.multiply,
    "Sub": np.subtract,
}


def unchanged_operand(kind: str, operands: Sequence[np.ndarray], values: Sequence[np.generic | None]) -> int | None:
    """Says which operand is the result, if any is. `values` has those that are one constant throughout."""
    if kind == "Where":
        condition, chosen, other = values
        if condition is not None:
            return 1 if condition else 2
        are_alike = np.array_equal(operands[1], operands[2]) or (chosen is not None and chosen == other)
        return 1 if are_alike else None
    for place, value in enumerate(values):
        if value is None or kind not in _NEUTRAL:
            continue
        if value == 0 and kind in ("Mul", "And"):
            return place
        if value == _NEUTRAL[kind] and (place == 1 or kind not in ("Sub", "Div")):
            return 1 - place
    return None


def folded(kind: str, values: Sequence[np.generic | None], dtype: np.dtype) -> np.ndarray | None:
    """Returns the result of an operation whose operands are all constant."""
    if kind not in _IN_NUMPY or any(value is None for value in values):
        return None
    with np.errstate(all="ignore"):
        return np.asarray(_IN_NUMPY[kind](*values), dtype)
