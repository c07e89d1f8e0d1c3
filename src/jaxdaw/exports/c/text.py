"""The pieces of C that a tree's export shares with any other policy's."""

import itertools
import math
import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from jaxdaw.core.spaces import Spaces, name_of
from jaxdaw.errors import printable
from jaxdaw.exports.legend import part_places
from jaxdaw.networks.trees.features import columns_of
from jaxdaw.networks.trees.text import number
from jaxdaw.policies.validity import whole_limits

LARGEST_EXACT_INTEGER = 2**24
BANNER = "/* Exported by jaxdaw."

_HEADER = """{banner} {description}
 *
{legend} */
#ifndef {guard}
#define {guard}

#ifdef __cplusplus
extern "C" {{
#endif

{declarations}
#ifdef __cplusplus
}}
#endif

#endif
"""

_WHOLE = """    for (int i = {start}; i < {stop}; i++)
        valid = valid && x[i] >= {low} && x[i] <= {high} && x[i] == (float)(long)x[i];
"""


def literal(value: float) -> str:
    if isinstance(value, int):
        # To C, -2147483648 is the negative of a number that no int holds.
        return "(-2147483647 - 1)" if value == -(2**31) else str(int(value))
    if math.isnan(value):
        return "NAN"
    if math.isinf(value):
        return "INFINITY" if value > 0 else "-INFINITY"
    return number(value) + "f"


def escaped(comment: str) -> str:
    """Keeps text on one line, and spaces out the pairs that would open or close a comment, or start a trigraph."""
    return re.sub(r"(\*(?=/)|/(?=\*)|\?(?=\?))", r"\1 ", printable(comment))


def identifier(name: str) -> str:
    """Keeps a name's ASCII letters and digits, joined by underscores. It needs a prefix to be sure not to clash."""
    return "_".join(re.findall(r"[a-z0-9]+", name.lower()))


def distinct(names: Sequence[str]) -> list[str]:
    """Numbers all the names if any two are alike."""
    if len(set(names)) == len(names):
        return list(names)
    return [f"{name}_{place}" for place, name in enumerate(names)]


def prefix_of(name: str) -> str:
    """What the public names of an export start with."""
    prefix = identifier(name)
    return prefix if prefix[:1].isalpha() else identifier(f"policy {prefix}")


def header_text(name: str, description: str, legend: Iterable[str], declarations: str) -> str:
    return _HEADER.format(
        banner=BANNER,
        description=escaped(description),
        legend="".join(f" * {escaped(line)}".rstrip() + "\n" for line in legend),
        guard=f"JAXDAW_{prefix_of(name).upper()}_H",
        declarations=declarations,
    )


def observation_legend(spaces: Spaces, *, names_entries: bool = True) -> Iterator[str]:
    if names_entries:
        for index, column in enumerate(columns_of(spaces)):
            yield f"x[{index}] is {column.name}"
    for path, places in zip(spaces.paths, part_places(spaces), strict=True):
        if len(places) == 1:
            yield f"{name_of(path)} fills entry {places[0]} of x."
        else:
            yield f"{name_of(path)} fills entries {places[0]} to {places[-1]} of x, row by row."


def whole_checks(spaces: Spaces) -> str:
    """Writes the loops that clear `valid` if `x` holds a value that a discrete part cannot take."""
    checks = ""
    for space, places in zip(spaces.observation, part_places(spaces), strict=True):
        limits = whole_limits(space)
        if limits is None:
            continue
        entry_limits = np.broadcast_to(limits.T, (len(places), 2)).astype(float).tolist()
        start = places.start
        # Neighbouring entries with the same limits share one loop.
        for (low, high), entries in itertools.groupby(entry_limits):
            stop = start + len(list(entries))
            checks += _WHOLE.format(start=start, stop=stop, low=literal(low), high=literal(high))
            start = stop
    return checks
