"""A plain tree in words."""

from collections.abc import Iterator

import numpy as np

from jaxdaw.core.spaces import Choices
from jaxdaw.errors import printable
from jaxdaw.networks.trees.plain import Forest, Leaf, Node, Split


def as_text(forest: Forest) -> str:
    def lines(node: Node, tree: int, indent: str) -> Iterator[str]:
        if isinstance(node, Leaf):
            yield indent + describe_leaf(forest, node, tree)
            return
        yield f"{indent}if {describe_split(forest, node)}:"
        yield from lines(node.yes, tree, indent + "    ")
        yield f"{indent}else:"
        yield from lines(node.no, tree, indent + "    ")

    if forest.holds_actions:
        return "\n".join("\n".join(lines(tree, index, "")) + "\n" for index, tree in enumerate(forest.trees))
    blocks = ["\n".join([f"tree {index}:", *lines(tree, index, "    ")]) for index, tree in enumerate(forest.trees)]
    return "\n".join([*blocks, "The trees' scores are averaged, weighted by the softmax of their votes.\n"])


def describe_split(forest: Forest, split: Split, digits: int | None = None) -> str:
    name = printable(forest.columns[split.column].name)
    if forest.columns[split.column].flag:
        return name
    return f"{name} is {split.value}" if forest.is_choice(split) else f"{name} < {number(split.value, digits)}"


def describe_leaf(forest: Forest, leaf: Leaf, tree: int, digits: int | None = None) -> str:
    space, names = forest.spaces.action, [printable(name) for name in forest.spaces.action_names]
    shown = [number(value, digits) for value in leaf.values]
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


def number(value: float, digits: int | None = None) -> str:
    """Without `digits`, the shortest text that reads back as the same float32."""
    return str(value) if isinstance(value, int) else f"{value:.{digits}g}" if digits else str(np.float32(value))
