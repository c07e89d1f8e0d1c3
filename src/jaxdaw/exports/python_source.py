"""Writes a plain tree as Python that needs only the standard library."""

import math
from typing import Any

import numpy as np

from jaxdaw.core.policy_state import PolicyState
from jaxdaw.core.spaces import MASK_KEY, Box, Choices, Spaces
from jaxdaw.errors import printable
from jaxdaw.exports.legend import action_legend, choice_blocks, has_whole_actions
from jaxdaw.exports.python_fallback import FALLBACK_PARAMETER, FALLBACK_USAGE, HAND_OVER, range_test
from jaxdaw.exports.python_state import USAGE, applied_numbers, state_helpers, stateful_act
from jaxdaw.exports.python_totals import INFO_USAGE
from jaxdaw.networks.trees.added import describe_added
from jaxdaw.networks.trees.plain import Below, Forest, Leaf, Node, Terms, Test
from jaxdaw.networks.trees.text import describe_leaf, describe_split, number
from jaxdaw.policies.trained_range import TrainedRange
from jaxdaw.policies.validity import OVERFLOW, whole_limits

_COMMENT_DIGITS = 4

_HEAD = '''"""A decision-tree policy exported by jaxdaw. {usage}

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

_READ = "    x = _read(observation)\n"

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


"""

_FLOAT32 = """def _float32(number):
    return array.array("f", [number])[0]


"""

_CLIP = """def _clip(value, low, high):
    return min(value, high) if value > low else low


"""

_BEST = """def _best(scores, mask, first, count):
    allowed = [k for k in range(count) if mask is None or mask[first + k]] or range(count)
    return max(allowed, key=lambda k: scores[first + k])


"""


def as_python(forest: Forest, trained: TrainedRange | None = None) -> str:
    """Writes a module with the function `act(observation)`. Where trees vote on choices, it also takes a mask."""
    helpers, mask, body = _choosing(forest)
    state = PolicyState.of(forest.spaces)
    head = _head(forest, trained)
    if state is None and trained is not None:
        return f"{head}{helpers}def act(observation{mask}{FALLBACK_PARAMETER}):\n{HAND_OVER}{_READ}{body}"
    if state is None:
        return f"{head}{helpers}def act(observation{mask}):\n{_READ}{body}"
    act = stateful_act(
        state, mask, action=_nested(applied_numbers(state), forest.spaces.action.shape), hands_over=bool(trained)
    )
    return f"{head}{state_helpers(state)}{helpers}def _ask(observation, x{mask}):\n{body}{act}"


def _choosing(forest: Forest) -> tuple[str, str, str]:
    """Writes what turns `x` into an action: its helpers, its parameter for a mask if it has one, and its body."""
    if forest.holds_actions and not forest.per_action:
        return "", "", _branches(forest, 0)

    indices = range(len(forest.trees))
    trees = "".join(f"def _tree_{index}(x):\n{_branches(forest, index)}\n\n" for index in indices)
    calls = [f"_tree_{index}(x)" for index in indices]
    space = forest.spaces.action
    if forest.per_action:
        return trees, "", f"    return {_nested(calls, space.shape)}\n"
    vote = f"    leaves = [{', '.join(calls)}]\n{_VOTE}"
    if isinstance(space, Choices):
        needs_mask = forest.spaces.masked and not forest.spaces.own.mask_in_observation
        mask = ", action_mask" if needs_mask else ", action_mask=None"
        return trees + _BEST, mask, vote + _choose(forest.spaces.own, space)
    return trees, "", vote + _scale(space)


def _head(forest: Forest, trained: TrainedRange | None) -> str:
    """Writes the legend, the code that reads an observation, and the helpers that the trees call."""
    spaces = forest.spaces.own
    has_state = forest.spaces.added is not None
    parts = ""
    for space, path in zip(spaces.observation, spaces.paths, strict=True):
        sides = [side for side in space.shape if side > 1]
        limits = whole_limits(space)
        entry_limits = [] if limits is None else limits.T.tolist()
        parts += f"    {(list(path), math.prod(space.shape), sides, entry_limits)!a},\n"
    names = [f"x[{index}] is {printable(column.name)}" for index, column in enumerate(forest.columns)]
    legend = "".join(f"# {line}\n" for line in names + action_legend(spaces) + describe_added(forest.spaces))
    usage = USAGE if has_state else "Call act(observation) with a raw observation."
    if (state := PolicyState.of(forest.spaces)) and state.limits and state.limits.summed_info_keys:
        usage += INFO_USAGE
    if trained is not None:
        usage += FALLBACK_USAGE
    head = _HEAD.format(usage=usage, legend=legend, parts=parts, overflow=OVERFLOW)
    if forest.has_sums:
        head += _SUM
    if forest.has_sums or has_state or trained is not None:
        head += _FLOAT32
    if forest.has_linear_leaves:
        head += _CLIP
    if trained is not None:
        head += range_test(trained, spaces)
    return head


def _choose(spaces: Spaces, space: Choices) -> str:
    """Writes the statements that return the allowed choices with the highest scores."""
    fallback = "None"
    if spaces.masked and spaces.mask_in_observation:
        fallback = f"_flat(observation[{MASK_KEY!r}])[0]"
    values = []
    for own, first in choice_blocks(space):
        place = f"_best(scores, mask, {first}, {len(own)})"
        values.append(f"{list(own)}[{place}]" if space.levels else f"{own[0]} + {place}")
    return _MASK.format(fallback=fallback, size=spaces.mask_size) + f"    return {_nested(values, space.shape)}\n"


def _scale(space: Box) -> str:
    """Writes the statement that returns the scores in the action's own units."""
    rounding = "round" if has_whole_actions(space) else ""
    values = [
        f"{rounding}(min(max({centre!r} + {half_range!r} * scores[{index}], {low!r}), {high!r}))"
        for index, (centre, half_range, low, high) in enumerate(space.scaling().T.tolist())
    ]
    return f"    return {_nested(values, space.shape)}\n"


def _branches(forest: Forest, tree_index: int) -> str:
    """Writes one tree as the body of a function."""
    lines = _node_lines(forest, forest.trees[tree_index], tree_index)
    return "".join(f"    {line}\n" for line in lines)


def _node_lines(forest: Forest, node: Node, tree_index: int) -> list[str]:
    if isinstance(node, Leaf):
        comment = describe_leaf(forest, node, tree_index, _COMMENT_DIGITS)
        return [f"return {_leaf_expression(forest, node)}  # {comment}"]
    lines = [f"if {_condition(node.test)}:  # {describe_split(forest, node, _COMMENT_DIGITS)}"]
    lines += [f"    {line}" for line in _node_lines(forest, node.yes, tree_index)]
    # Every path above has returned, so no `else` is needed.
    return lines + _node_lines(forest, node.no, tree_index)


def _condition(test: Test) -> str:
    first_column, _ = test.terms[0]
    subject = f"x[{first_column}]"
    if isinstance(test, Below):
        return f"{_sum(subject, test.terms[1:])} < {_exactly(test.limit)}"
    low = _exactly(test.low)
    high = _exactly(test.high)
    if low == high:
        return f"{subject} == {low}"
    return f"{low} <= {subject} <= {high}"


def _exactly(limit: float) -> str:
    if isinstance(limit, int):
        return repr(limit)
    # A flag's value is its Box's bound, which may be a float64.
    return repr(float(np.float32(limit)))


def _leaf_expression(forest: Forest, leaf: Leaf) -> str:
    space = forest.spaces.action
    if leaf.slopes and isinstance(space, Box):
        values = _linear_values(leaf, space)
    else:
        values = [repr(value) for value in leaf.values]
    if forest.per_action:
        return _nested(values, ())
    if forest.holds_actions:
        return _nested(values, space.shape)
    return _nested(values, (len(values),))


def _linear_values(leaf: Leaf, space: Box) -> list[str]:
    lows, highs = space.scaling()[2:].tolist()
    values = []
    for intercept, terms, low, high in zip(leaf.values, leaf.slopes, lows, highs, strict=True):
        total = _sum(number(intercept), terms) if terms else repr(intercept)
        value = f"_clip({total}, {low!r}, {high!r})"
        values.append(f"round({value})" if has_whole_actions(space) else value)
    return values


def _sum(start: str, terms: Terms) -> str:
    if not terms:
        return start
    pairs = ", ".join(f"({number(weight)}, x[{column}])" for column, weight in terms)
    return f"_sum({start}, {pairs})"


def _nested(expressions: list[str], shape: tuple[int, ...]) -> str:
    """Writes flat expressions as nested lists of that shape."""

    def join(items: Any) -> str:
        if isinstance(items, str):
            return items
        return f"[{', '.join(map(join, items))}]"

    return join(np.array(expressions).reshape(shape).tolist())
