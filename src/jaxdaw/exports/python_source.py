"""A plain tree as Python that needs only the standard library."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxdaw.core.spaces import MASK_KEY, Choices
from jaxdaw.networks.trees.plain import Forest, Leaf, Node
from jaxdaw.networks.trees.text import describe_leaf, describe_split

_HEAD = '''"""A decision-tree policy exported by jaxdaw. Call act(observation) with a raw observation."""

import array
{math}

def _flat(values):
    try:
        return [number for item in values for number in _flat(item)]
    except TypeError:
        return [float(values)]


'''

_VOTE = """    top = max(leaf[-1] for leaf in leaves)
    weights = [math.exp(leaf[-1] - top) for leaf in leaves]
    scores = [sum(w * v for w, v in zip(weights, values)) / sum(weights) for values in zip(*leaves)]
"""

_BEST = """def _best(scores, mask, first, count):
    allowed = [k for k in range(count) if mask is None or mask[first + k]] or range(count)
    return max(allowed, key=lambda k: scores[first + k])


"""


def as_python(forest: Forest) -> str:
    spaces = forest.spaces
    parts = ", ".join("observation" + "".join(f"[{key!a}]" for key in path) for path in spaces.paths)
    # Rounding to float32 first makes values on a threshold go the way that they do in the policy.
    read = f'    x = array.array("f", _flat([{parts}]))  # Tests are made in float32, as in training.\n'
    count = len(forest.columns)
    check = f'    if len(x) != {count}:\n        raise ValueError("expected {count} numbers")\n'
    bodies = ["".join(_lines(forest, tree, index, 1)) for index, tree in enumerate(forest.trees)]
    trees = [f"def _tree_{index}(x):\n{body}\n\n" for index, body in enumerate(bodies)]
    calls = [f"_tree_{index}(x)" for index in range(len(trees))]
    if forest.holds_actions:
        joined = f"    return {_nested(calls, spaces.action.shape)}\n" if forest.per_action else bodies[0]
        helpers = "".join(trees) if forest.per_action else ""
        return _HEAD.format(math="") + helpers + "def act(observation):\n" + read + check + joined

    body = read + check + f"    leaves = [{', '.join(calls)}]\n" + _VOTE
    space = spaces.action
    if isinstance(space, Choices):
        fallback = f"_flat(observation[{MASK_KEY!r}])" if spaces.masked and spaces.mask_in_observation else None
        body += f"    mask = {fallback} if action_mask is None else _flat(action_mask)\n"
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
    return _HEAD.format(math="import math\n") + "".join(trees) + ending


def _lines(forest: Forest, node: Node, tree: int, depth: int) -> Iterator[str]:
    indent = "    " * depth
    if isinstance(node, Leaf):
        shape = forest.spaces.action.shape if forest.holds_actions else (len(node.values),)
        value = _nested(list(map(repr, node.values)), () if forest.per_action else shape)
        yield f"{indent}return {value}  # {describe_leaf(forest, node, tree, 4)}\n"
        return
    test = f"x[{node.column}] {'==' if forest.is_choice(node) else '<'} {node.value!r}"
    yield f"{indent}if {test}:  # {describe_split(forest, node, 4)}\n"
    yield from _lines(forest, node.yes, tree, depth + 1)
    yield from _lines(forest, node.no, tree, depth)


def _nested(expressions: list[str], shape: tuple[int, ...]) -> str:
    def join(items: Any) -> str:
        return items if isinstance(items, str) else f"[{', '.join(map(join, items))}]"

    return join(np.array(expressions).reshape(shape).tolist())
