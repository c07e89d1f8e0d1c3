"""Puts counts and lists into English."""

from collections.abc import Sequence


def counted(count: int, noun: str) -> str:
    """Returns the count with its noun, such as `1 run` or `1,200 runs`."""
    if count == 1:
        return f"1 {noun}"
    return f"{count:,} {noun}s"


def named_seeds(seeds: Sequence[int]) -> str:
    """Returns `seed 2` or `seeds 2, 5 and 7`."""
    noun = "seed" if len(seeds) == 1 else "seeds"
    return f"{noun} {listed([str(seed) for seed in seeds], most=len(seeds))}"


def percentage(share: float) -> str:
    # Rounding must not turn "nearly all" into "all", or "a few" into "none".
    if 0 < share < 0.1:
        return f"{100 * share:.2g}%"
    if 0.99 < share < 1:
        return ">99%"
    return f"{share:.0%}"


def listed(names: Sequence[str], *, most: int) -> str:
    """Returns `a, b and c`. A list of more than `most` names ends by counting the rest."""
    if len(names) == 1:
        return names[0]
    if len(names) > most:
        shown = names[: most - 1]
        return f"{', '.join(shown)} and {len(names) - len(shown)} more"
    return f"{', '.join(names[:-1])} and {names[-1]}"
