"""A limit as a user writes it: `temp <= 80` at every step, or `sum(wear) <= 30` over an episode."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from jaxdaw.errors import InputError
from jaxdaw.settings.expressions import Expression, Operation, is_sum, parse_expression, terms_in, value_of

_EXAMPLES = "such as 'temp <= 80', '2 <= temp <= 5' or 'sum(wear) <= 30'"
_LEAST_EXCESS = 1e-30
"""That of a value which equals a bound that it must stay below."""


@dataclass(frozen=True)
class Limit:
    expression: Expression
    links: tuple[Operation, ...]
    """The comparisons that must all hold."""

    @property
    def text(self) -> str:
        return self.expression.text

    @property
    def names(self) -> tuple[str, ...]:
        return self.expression.names

    @property
    def sums(self) -> tuple[Any, ...]:
        """Its `sum(...)` terms. With none, it is a limit at every step."""
        return tuple(dict.fromkeys(filter(is_sum, terms_in(self.expression.term))))

    def excess(self, values: Mapping[Any, Any], xp: Any) -> Any:
        """How far the limit is passed, in float32. One that holds has 0 or less: minus the room that is left."""
        return functools.reduce(xp.maximum, [_excess_of(link, values, xp) for link in self.links])


def parse_limit(text: str) -> Limit:
    expression = parse_expression(text, "limit", sums=True)
    term = expression.term
    if not isinstance(term, Operation) or term.name != "all":
        raise InputError(f"The limit {text!r} compares nothing. Write one {_EXAMPLES}.")
    limit = Limit(expression, tuple(link for link in term.operands if isinstance(link, Operation)))
    if problem := _problem_of(limit):
        raise InputError(f"The limit {text!r} {problem}")
    return limit


def _problem_of(limit: Limit) -> str | None:
    outside_sums = [term for term in terms_in(limit.expression.term, inside_sums=False) if isinstance(term, str)]
    if any(link.name in ("equal", "not_equal") for link in limit.links):
        return "has == or !=, but must be a bound. To forbid a value, count it, as in 'sum(action == 2) <= 0'."
    if not (limit.names or limit.sums):
        return f"names nothing. Write one {_EXAMPLES}."
    if limit.sums and outside_sums:
        return f"mixes an episode's sum with {outside_sums[0]!r}, which has a value at every step. Sum that too."
    if any(is_sum(term) for total in limit.sums for term in terms_in(total.operands[0])):
        return "has a sum inside a sum. Keep one."
    return None


def _excess_of(link: Operation, values: Mapping[Any, Any], xp: Any) -> Any:
    # In float64, an action that is clipped to 0.3 would be above 0.3.
    left, right = (xp.asarray(value_of(side, values, xp), xp.float32) for side in link.operands)
    excess = left - right if link.name.startswith("less") else right - left
    is_strict = not link.name.endswith("equal")
    return xp.where(excess == 0, _LEAST_EXCESS, excess) if is_strict else excess
