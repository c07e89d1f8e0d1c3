"""Writes the range test of a policy that has a fallback, and the part of its step that takes the fallback's action."""

import math
from collections import Counter
from typing import NamedTuple

from jaxdaw.core.naming import all_feature_names
from jaxdaw.core.spaces import Spaces
from jaxdaw.exports.c.costs import Costs, range_costs
from jaxdaw.exports.c.text import escaped, literal
from jaxdaw.policies.trained_range import TrainedRange

_DECLARATION = """/* Returns 1 if x is outside the range that the policy was trained on, as NaN is, and else 0. */
int {prefix}_outside(const float *x);

"""

_TEST = """
/* For each feature, its place in x and the range that the policy was trained on. */
static const struct {{ int place; float low, high; }} {prefix}_trained[{count}] = {{
{rows}}};

int {prefix}_outside(const float *x) {{
    for (int i = 0; i < {count}; i++) {{
        const float value = x[{prefix}_trained[i].place];
        if (!(value >= {prefix}_trained[i].low && value <= {prefix}_trained[i].high)) return 1;
    }}
{unseen}    return 0;
}}
"""

_TAKING = """    const int outside = {prefix}_outside(x);
    float ruled[{size}] = {{0}};
    if (outside && !fallback) valid = 0;
    for (int i = 0; valid && outside && i < {size}; i++) {{
        ruled[i] = (float)fallback[i];
        valid = isfinite(ruled[i]);
    }}
"""


class HandingOver(NamedTuple):
    """As it stands, it is that of a policy with no fallback."""

    declaration: str = ""
    definition: str = ""
    taking: str = ""
    """The statements that set `outside`, and put the fallback's action in `ruled`."""
    status: str = "0"
    """What a valid step returns."""
    costs: Costs = Costs(0, 0, 0, 0, Counter())


def handing_over(trained: TrainedRange | None, spaces: Spaces, prefix: str) -> HandingOver:
    if trained is None:
        return HandingOver()
    names = all_feature_names(spaces)
    rows = []
    unseen = []
    for place, low, high, values in trained.bounds:
        comment = f"/* {escaped(names[place])} */"
        rows.append(f"    {{{place}, {literal(float(low))}, {literal(float(high))}}}, {comment}\n")
        unseen += [f"    if (x[{place}] == {literal(value)}) return 1; {comment}\n" for value in values]
    return HandingOver(
        declaration=_DECLARATION.format(prefix=prefix),
        definition=_TEST.format(prefix=prefix, count=len(rows), rows="".join(rows), unseen="".join(unseen)),
        taking=_TAKING.format(prefix=prefix, size=math.prod(spaces.action.shape)),
        status="outside",
        costs=range_costs(len(rows), len(unseen), math.prod(spaces.action.shape)),
    )
