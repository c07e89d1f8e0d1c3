"""Says in words what a policy's added features are, and what becomes of its action."""

from jaxdaw.core.spaces import Spaces
from jaxdaw.errors import printable


def describe_added(spaces: Spaces, used: set[int] | None = None) -> list[str]:
    """Gives a sentence for each kind of added feature among the `used` places, or among all, and for a rate limit."""
    added = spaces.added
    if added is None:
        return []
    names = [printable(name) for name in spaces.feature_names]
    used = set(range(spaces.size)) if used is None else used
    lines = []
    for pair in added.tracked:
        if used & {pair.error, pair.change, pair.sum}:
            wanted = f"{pair.constant:.9g}" if pair.wanted is None else names[pair.wanted]
            lines.append(f"{names[pair.error]} is {wanted} - {names[pair.measured]}.")
    if used & {pair.change for pair in added.tracked}:
        lines.append("error_change is an error less that of the step before, and 0 at an episode's start.")
    if used & {pair.sum for pair in added.tracked}:
        lines.append(
            f"error_sum adds up an episode's errors, within {added.sum_limit:g} times the largest so far either way."
        )
    totals = {place for place in used if place >= spaces.own.size and spaces.feature_names[place] in added.totals}
    if totals:
        lines.append("sum(x) adds up x over the episode's steps so far, and is 0 at its start.")
    if max(used - totals, default=0) >= spaces.own.size + 3 * len(added.tracked):
        lines.append("previous(x) is x a step ago, and previous(x, n) is x n steps ago.")
    if added.rate_limit:
        limits = ", ".join(f"{limit:g}" for limit in added.rate_limit)
        lines.append(f"After an episode's first step, the action changes by at most {limits} in a step.")
    return lines
