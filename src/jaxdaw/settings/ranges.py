"""The ranges within which `tune` searches a rule's keyword arguments."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from jaxdaw.errors import InputError, unknown

# With no ranges given, a number is searched from its default over this to its default times this.
_DEFAULT_FACTOR = 10
# A range whose ends differ by at least this factor is searched by ratios.
_RATIO_FACTOR = 50
_NOT_TUNED = ("reward", "action_mask")


class Range(NamedTuple):
    low: float
    high: float
    default: float | None
    """The rule's own value, if it has one within the range."""
    is_whole: bool

    def value_at(self, share: float) -> float:
        if self._is_by_ratios:
            return self.low * (self.high / self.low) ** share
        return self.low + share * (self.high - self.low)

    def share_of(self, value: float) -> float:
        if self._is_by_ratios:
            return math.log(value / self.low) / math.log(self.high / self.low)
        return (value - self.low) / (self.high - self.low)

    def allowed(self, value: float) -> float:
        """The nearest value that the rule may be given."""
        value = min(max(value, self.low), self.high)
        return round(value) if self.is_whole else float(value)

    @property
    def _is_by_ratios(self) -> bool:
        return self.low * self.high > 0 and max(self.high / self.low, self.low / self.high) >= _RATIO_FACTOR


def ranges_of(rule: Callable[..., Any], name: str, given: Mapping[str, Sequence[Any]]) -> dict[str, Range]:
    """A class's keyword arguments are its constructor's. Those of anything else follow the observation."""
    try:
        parameters = list(inspect.signature(rule if callable(rule) else rule.act).parameters.values())
    except (AttributeError, TypeError, ValueError):
        raise InputError(f"{name} has no keyword arguments that can be read, so there is nothing to tune.") from None
    if not isinstance(rule, type):
        parameters = [each for each in parameters[1:] if each.name not in _NOT_TUNED]
    named = {each.name: each for each in parameters if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)}
    if any(each.kind == each.VAR_KEYWORD for each in parameters):
        named = {
            key: inspect.Parameter(key, inspect.Parameter.KEYWORD_ONLY) for key in given if key.isidentifier()
        } | named
    given = given or _default_ends(named, name)
    for key in given:
        if key not in named:
            raise unknown(f"keyword argument of {name}", key, named)
    for key, parameter in named.items():
        if key not in given and parameter.default is parameter.empty:
            raise InputError(f"{name} needs {key}, which has no default. Add --range {key}=LOW,HIGH.")
    return {key: _checked(named[key], ends) for key, ends in given.items()}


def _default_ends(parameters: Mapping[str, inspect.Parameter], name: str) -> dict[str, list[float]]:
    defaults = {key: each.default for key, each in parameters.items() if isinstance(each.default, float)}
    if not defaults:
        raise InputError(f"{name} has no keyword argument with a float as its default. Add --range NAME=LOW,HIGH.")
    for key, default in defaults.items():
        if not default or not math.isfinite(default):
            raise InputError(f"The default of {key} is {default}, which suggests no range. Add --range {key}=LOW,HIGH.")
    return {key: sorted([default / _DEFAULT_FACTOR, default * _DEFAULT_FACTOR]) for key, default in defaults.items()}


def _checked(parameter: inspect.Parameter, ends: Sequence[Any]) -> Range:
    key = parameter.name
    try:
        low, high = map(float, ends.split(",") if isinstance(ends, str) else ends)
    except (TypeError, ValueError):
        raise InputError(f"The range of {key} is {ends!r}, but must be two numbers, as in {key}=0,10.") from None
    if not math.isfinite(high - low):
        raise InputError(f"The range of {key} is {low:g} to {high:g}, but its ends must be finite.")
    if low >= high:
        raise InputError(f"The range of {key}, {low:g} to {high:g}, is empty. Give the lower end first, then a higher.")
    is_whole = parameter.annotation in (int, "int")
    if is_whole:
        if math.ceil(low) >= math.floor(high):
            raise InputError(
                f"{key} is an int, and its range, {low:g} to {high:g}, has no two whole numbers. Widen it."
            )
        low, high = math.ceil(low), math.floor(high)
    default = parameter.default
    is_inside = isinstance(default, int | float) and low <= default <= high
    return Range(low, high, default if is_inside else None, is_whole)
