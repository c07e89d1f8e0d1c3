"""A plain tree in words."""

from collections.abc import Iterator

import numpy as np

from jaxdaw.core.spaces import Choices
from jaxdaw.errors import printable
from jaxdaw.networks.trees.plain import Below, Forest, Leaf, Node, Split, Terms


def as_text(forest: Forest) -> str:
    def lines(node: Node, tree: int, indent: str) -> Iterator[str]:
        if isinstance(node, Leaf):
            yield indent + describe_leaf(forest, node, tree)
            return
        yield f"{indent}if {describe_split(forest, node)}:"
        yield from lines(node.yes, tree, indent + "    ")
        yield f"{indent}else:"
        yield from lines(node.no, tree, indent + "    ")

    if forest.holds_actions or forest.is_ranked:
        text = "\n".join("\n".join(lines(tree, index, "")) + "\n" for index, tree in enumerate(forest.trees))
        return text + "Actions are clipped to their bounds.\n" * forest.has_linear_leaves
    blocks = ["\n".join([f"tree {index}:", *lines(tree, index, "    ")]) for index, tree in enumerate(forest.trees)]
    return "\n".join([*blocks, "The trees' scores are averaged, weighted by the softmax of their votes.\n"])


def describe_split(forest: Forest, split: Split, digits: int | None = None) -> str:
    test = split.test
    if isinstance(test, Below):
        return f"{_sum(forest, test.terms, digits)} < {number(test.limit, digits)}"
    column = forest.columns[test.column]
    values = test.low if test.low == test.high else f"{test.low} to {test.high}"
    return printable(column.name) if column.flag else f"{printable(column.name)} is {values}"


def describe_leaf(forest: Forest, leaf: Leaf, tree: int, digits: int | None = None) -> str:
    visits = (
        "" if leaf.share is None else f"  [{'under 1%' if 0 < leaf.share < 0.005 else f'{leaf.share:.0%}'} of steps]"
    )
    return (_ranking(forest, leaf) if forest.is_ranked else _action(forest, leaf, tree, digits)) + visits


def _action(forest: Forest, leaf: Leaf, tree: int, digits: int | None) -> str:
    space, names = forest.spaces.action, [printable(name) for name in forest.spaces.action_names]
    shown = [number(value, digits) for value in leaf.values]
    for index, terms in enumerate(leaf.slopes):
        shown[index] = _sum(forest, terms, digits, shown[index] if leaf.values[index] or not terms else "")
    if not forest.holds_actions:
        return f"scores {', '.join(shown[:-1])}; vote {shown[-1]}"
    if forest.per_action:
        return f"{names[tree] if len(names) == len(forest.trees) else f'action[{tree}]'} = {shown[0]}"
    if isinstance(space, Choices) and not space.shape:
        return names[int(leaf.values[0]) - space.starts[0]] if len(names) == space.sizes[0] else f"action {shown[0]}"
    if isinstance(space, Choices) and len(shown) != len(names) == sum(space.sizes):
        firsts = np.cumsum([0, *space.sizes[:-1]]) - space.starts
        return ", ".join(names[first + int(value)] for first, value in zip(firsts, leaf.values, strict=True))
    if len(names) == len(shown):
        return ", ".join(f"{name} = {value}" for name, value in zip(names, shown, strict=True))
    return f"action {', '.join(shown)}"


def _ranking(forest: Forest, leaf: Leaf) -> str:
    space, names = forest.spaces.action, forest.spaces.action_names
    assert isinstance(space, Choices)
    if len(names) != sum(space.sizes):
        names = [str(start + k) for start, size in zip(space.starts, space.sizes, strict=True) for k in range(size)]
    components = np.split(np.arange(len(names)), np.cumsum(space.sizes)[:-1])
    orders = (sorted(places, key=lambda place: -leaf.values[place]) for places in components)
    return "; ".join("first allowed of " + ", ".join(printable(names[place]) for place in order) for order in orders)


def _sum(forest: Forest, terms: Terms, digits: int | None, text: str = "") -> str:
    for column, weight in terms:
        sign = (" - " if weight < 0 else " + ") if text else "-" * (weight < 0)
        factor = "" if abs(weight) == 1 else f"{number(abs(weight), digits)} * "
        text += sign + factor + printable(forest.columns[column].name)
    return text


def number(value: float, digits: int | None = None) -> str:
    """Without `digits`, the shortest text that reads back as the same float32."""
    return str(value) if isinstance(value, int) else f"{value:.{digits}g}" if digits else str(np.float32(value))
