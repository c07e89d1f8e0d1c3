"""A plain tree as Python that needs only the standard library."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxdaw.core.spaces import MASK_KEY, Choices
from jaxdaw.errors import printable
from jaxdaw.exports.legend import action_legend
from jaxdaw.networks.trees.plain import Below, Forest, Leaf, Node, Terms, Test
from jaxdaw.networks.trees.text import describe_leaf, describe_split, number
from jaxdaw.policies.validity import OVERFLOW, whole_limits

_HEAD = '''"""A decision-tree policy exported by jaxdaw. Call act(observation) with a raw observation.

It raises ValueError if a part has the wrong size, or holds NaN, infinity or a value that a discrete part cannot take.
"""

import array
import math

{legend}
# For each part: its keys, its size, its sides longer than 1, and the limits of its numbers if they must be whole.
_PARTS = [
{parts}]


def _flat(values):
    """The numbers row by row, and the sides longer than 1."""
    try:
        rows = None if isinstance(values, str) else list(values)
    except TypeError:
        rows = None
    if rows is None:
        return [float(values)], []
    rows = [_flat(row) for row in rows]
    return [number for row in rows for number in row[0]], [len(rows)] * (len(rows) > 1) + (rows[0][1] if rows else [])


def _read(observation):
    x = []
    for keys, size, sides, limits in _PARTS:
        name, part = "observation" + "".join("[%r]" % key for key in keys), observation
        try:
            for key in keys:
                part = part[key]
            numbers, given = _flat(part)
        except (LookupError, TypeError, ValueError, OverflowError) as error:
            raise ValueError("%s does not fit its space: %r" % (name, error)) from None
        if len(numbers) != size:
            raise ValueError("%s has %d numbers, but expected %d numbers" % (name, len(numbers), size))
        if len(given) > 1 and len(sides) > 1 and given != sides:
            raise ValueError("%s has sides %s, but its space has %s" % (name, given, sides))
        for index, number in enumerate(numbers):
            if not abs(number) < {overflow!r}:
                raise ValueError("%s holds %r, but must be finite in float32" % (name, number))
            if limits:
                low, high = limits[index % len(limits)]
                if number % 1 or not low <= number <= high:
                    raise ValueError("%s holds %r, but must be whole, from %d to %d" % (name, number, low, high))
        x.extend(numbers if limits else array.array("f", numbers))  # Tests are made in float32, as in training.
    return x


'''

_MASK = """    mask = {fallback} if action_mask is None else _flat(action_mask)[0]
    if mask is not None and len(mask) != {size}:
        raise ValueError("the action mask has %d flags, but there are {size} choices" % len(mask))
"""

_VOTE = """    top = max(leaf[-1] for leaf in leaves)
    weights = [math.exp(leaf[-1] - top) for leaf in leaves]
    scores = [sum(w * v for w, v in zip(weights, values)) / sum(weights) for values in zip(*leaves)]
"""

_SUM = """def _sum(total, *terms):
    for weight, value in terms:  # Every result is rounded to float32, as in training.
        total = _float32(_float32(total) + _float32(_float32(weight) * value))
    return _float32(total)


def _float32(number):
    return array.array("f", [number])[0]


"""

_CLIP = """def _clip(value, low, high):
    return min(value, high) if value > low else low


"""

_BEST = """def _best(scores, mask, first, count):
    allowed = [k for k in range(count) if mask is None or mask[first + k]] or range(count)
    return max(allowed, key=lambda k: scores[first + k])


"""


def as_python(forest: Forest) -> str:
    spaces, head, read = forest.spaces, _head(forest), "    x = _read(observation)\n"
    bodies = ["".join(_lines(forest, tree, index, 1)) for index, tree in enumerate(forest.trees)]
    trees = [f"def _tree_{index}(x):\n{body}\n\n" for index, body in enumerate(bodies)]
    calls = [f"_tree_{index}(x)" for index in range(len(trees))]
    if forest.holds_actions:
        joined = f"    return {_nested(calls, spaces.action.shape)}\n" if forest.per_action else bodies[0]
        helpers = "".join(trees) if forest.per_action else ""
        return head + helpers + "def act(observation):\n" + read + joined

    body = read + f"    leaves = [{', '.join(calls)}]\n" + _VOTE
    space = spaces.action
    if isinstance(space, Choices):
        fallback = f"_flat(observation[{MASK_KEY!r}])[0]" if spaces.masked and spaces.mask_in_observation else None
        body += _MASK.format(fallback=fallback, size=spaces.mask_size)
        firsts = np.cumsum([0, *space.sizes]).tolist()
        triples = zip(space.starts, firsts, space.sizes, strict=False)
        values = [f"{start} + _best(scores, mask, {first}, {size})" for start, first, size in triples]
        trees.append(_BEST)
    else:
        rounded = "" if np.issubdtype(space.dtype, np.floating) else "round"
        values = [
            f"{rounded}(min(max({centre!r} + {half!r} * scores[{index}], {low!r}), {high!r}))"
            for index, (centre, half, low, high) in enumerate(space.scaling().T.tolist())
        ]
    signature = "observation, action_mask=None" if isinstance(space, Choices) else "observation"
    ending = f"def act({signature}):\n{body}    return {_nested(values, space.shape)}\n"
    return head + "".join(trees) + ending


def _head(forest: Forest) -> str:
    spaces, parts = forest.spaces, []
    for space, path in zip(spaces.observation, spaces.paths, strict=True):
        limits, sides = whole_limits(space), [side for side in space.shape if side > 1]
        pairs = [] if limits is None else limits.T.tolist()
        parts.append(f"    {(list(path), math.prod(space.shape), sides, pairs)!a},\n")
    names = [f"x[{index}] is {printable(column.name)}" for index, column in enumerate(forest.columns)]
    legend = "".join(f"# {line}\n" for line in (*names, *action_legend(spaces)))
    helpers = _SUM * forest.has_sums + _CLIP * forest.has_linear_leaves
    return _HEAD.format(legend=legend, parts="".join(parts), overflow=OVERFLOW) + helpers


def _lines(forest: Forest, node: Node, tree: int, depth: int) -> Iterator[str]:
    indent = "    " * depth
    if isinstance(node, Leaf):
        shape = forest.spaces.action.shape if forest.holds_actions else (len(node.values),)
        value = _nested(_values(forest, node), () if forest.per_action else shape)
        yield f"{indent}return {value}  # {describe_leaf(forest, node, tree, 4)}\n"
        return
    yield f"{indent}if {_question(node.test)}:  # {describe_split(forest, node, 4)}\n"
    yield from _lines(forest, node.yes, tree, depth + 1)
    yield from _lines(forest, node.no, tree, depth)


def _question(test: Test) -> str:
    def exactly(limit: float) -> str:
        # A flag's value is its Box's bound, which may be a float64.
        return repr(limit if isinstance(limit, int) else float(np.float32(limit)))

    subject = f"x[{test.terms[0][0]}]"
    if isinstance(test, Below):
        return f"{_sum(subject, test.terms[1:])} < {exactly(test.limit)}"
    low, high = exactly(test.low), exactly(test.high)
    return f"{subject} == {low}" if low == high else f"{low} <= {subject} <= {high}"


def _values(forest: Forest, leaf: Leaf) -> list[str]:
    space = forest.spaces.action
    if not leaf.slopes or isinstance(space, Choices):
        return list(map(repr, leaf.values))
    rounded = "{}" if np.issubdtype(space.dtype, np.floating) else "round({})"
    return [
        rounded.format(f"_clip({_sum(number(value) if terms else repr(value), terms)}, {low!r}, {high!r})")
        for value, terms, low, high in zip(leaf.values, leaf.slopes, *space.scaling()[2:].tolist(), strict=True)
    ]


def _sum(start: str, terms: Terms) -> str:
    return f"_sum({start}, {', '.join(f'({number(w)}, x[{column}])' for column, w in terms)})" if terms else start


def _nested(expressions: list[str], shape: tuple[int, ...]) -> str:
    def join(items: Any) -> str:
        return items if isinstance(items, str) else f"[{', '.join(map(join, items))}]"

    return join(np.array(expressions).reshape(shape).tolist())
