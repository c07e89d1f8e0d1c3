"""Lengths of time as people write them, such as `15min`."""

import re

_SECONDS_IN = {"d": 86400, "h": 3600, "min": 60, "s": 1, "ms": 0.001}
_UNITS = {"day": "d", "hour": "h", "hr": "h", "minute": "min", "m": "min", "second": "s", "sec": "s"}
_DURATION = re.compile(r"(\d+\.?\d*) *(ms|[a-z]+?)s?")


def seconds_of(text: str) -> float | None:
    """`None` if the text is not a number with a unit of time."""
    found = _DURATION.fullmatch(text.strip().lower())
    if found is None:
        return None
    unit = _SECONDS_IN.get(_UNITS.get(found[2], found[2]))
    return None if unit is None else round(float(found[1]) * unit, 3)


def roughly(seconds: float) -> str:
    """The duration to two or three digits, in the largest unit of which it has at least two."""
    name, unit = next((each for each in _SECONDS_IN.items() if seconds >= 2 * each[1]), ("ms", 0.001))
    return f"{round(seconds / unit, 1 if seconds < 20 * unit else 0):g}{name}"


def as_duration(seconds: float) -> str:
    """The duration in the largest unit of which it is a whole number."""
    for name, unit in _SECONDS_IN.items():
        if seconds % unit == 0:
            return f"{seconds / unit:.0f}{name}"
    return f"{seconds:.3f}".rstrip("0") + "s"
