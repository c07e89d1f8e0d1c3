"""A plain tree in words."""

from collections.abc import Iterator

import numpy as np

from jaxdaw.core.naming import choice_names
from jaxdaw.core.spaces import Choices
from jaxdaw.errors import printable
from jaxdaw.networks.trees.added import describe_added
from jaxdaw.networks.trees.plain import Below, Forest, Leaf, Node, Split, Terms

_INDENT = "    "


def as_text(forest: Forest) -> str:
    """Writes a forest's trees as nested `if` and `else`, and then what any added features are."""
    return _trees_as_text(forest) + "".join(f"{line}\n" for line in describe_added(forest.spaces, forest.used_columns))


def _trees_as_text(forest: Forest) -> str:
    def lines(node: Node, tree: int, indent: str) -> Iterator[str]:
        if isinstance(node, Leaf):
            yield f"{indent}{describe_leaf(forest, node, tree)}\n"
            return
        yield f"{indent}if {describe_split(forest, node)}:\n"
        yield from lines(node.yes, tree, indent + _INDENT)
        yield f"{indent}else:\n"
        yield from lines(node.no, tree, indent + _INDENT)

    if forest.holds_actions or forest.is_ranked:
        text = "\n".join("".join(lines(root, tree, "")) for tree, root in enumerate(forest.trees))
        if forest.has_linear_leaves:
            text += "Actions are clipped to their bounds.\n"
        return text
    text = ""
    for tree, root in enumerate(forest.trees):
        text += f"tree {tree}:\n" + "".join(lines(root, tree, _INDENT))
    return text + "The trees' scores are averaged, weighted by the softmax of their votes.\n"


def describe_split(forest: Forest, split: Split, digits: int | None = None) -> str:
    """Gives the question that a split asks."""
    test = split.test
    if isinstance(test, Below):
        return f"{_sum(forest, test.terms, digits)} < {number(test.limit, digits)}"
    column = forest.columns[test.column]
    name = printable(column.name)
    if column.flag:
        return name
    if column.words and column.values:
        chosen = [
            word for word, value in zip(column.words, column.values, strict=True) if test.low <= value <= test.high
        ]
        return f"{name} is {' or '.join(map(printable, chosen))}"
    if test.low == test.high:
        return f"{name} is {test.low}"
    return f"{name} is {test.low} to {test.high}"


def describe_leaf(forest: Forest, leaf: Leaf, tree: int, digits: int | None = None) -> str:
    """Says what a leaf of the forest's tree of this number does, and how often it was visited."""
    text = _ranking(forest, leaf) if forest.is_ranked else _action(forest, leaf, tree, digits)
    if leaf.share is None:
        return text
    share = "under 1%" if 0 < leaf.share < 0.005 else f"{leaf.share:.0%}"
    return f"{text}  [{share} of steps]"


def number(value: float, digits: int | None = None) -> str:
    """Writes a number to so many digits, or else as the shortest text that reads back as the same float32."""
    if isinstance(value, int):
        return str(value)
    return f"{value:.{digits}g}" if digits else str(np.float32(value))


def _action(forest: Forest, leaf: Leaf, tree: int, digits: int | None) -> str:
    space = forest.spaces.action
    names = [printable(name) for name in forest.spaces.action_names]
    outputs = [_output(forest, leaf, index, digits) for index in range(len(leaf.values))]
    if not forest.holds_actions:
        *scores, vote = outputs
        return f"scores {', '.join(scores)}; vote {vote}"
    if forest.per_action:
        name = names[tree] if len(names) == len(forest.trees) else f"action[{tree}]"
        return f"{name} = {outputs[0]}"
    # The names may be those of the action's dimensions, or those of its choices.
    is_one_choice = isinstance(space, Choices) and not space.shape
    if len(names) == len(outputs) and not is_one_choice:
        return ", ".join(f"{name} = {output}" for name, output in zip(names, outputs, strict=True))
    if isinstance(space, Choices) and len(names) == sum(space.sizes):
        components = zip(choice_names(forest.spaces), space.values, leaf.values, strict=True)
        return ", ".join(printable(words[np.abs(np.subtract(own, value)).argmin()]) for words, own, value in components)
    return f"action {', '.join(outputs)}"


def _output(forest: Forest, leaf: Leaf, index: int, digits: int | None) -> str:
    """Writes one number of a leaf, or its sum, from which an intercept of zero is left out."""
    value = leaf.values[index]
    terms = leaf.slopes[index] if leaf.slopes else ()
    if terms and value == 0:
        return _sum(forest, terms, digits)
    return _sum(forest, terms, digits, start=number(value, digits))


def _ranking(forest: Forest, leaf: Leaf) -> str:
    space = forest.spaces.action
    assert isinstance(space, Choices)
    names = forest.spaces.action_names
    if len(names) != sum(space.sizes):
        ranges = zip(space.starts, space.sizes, strict=True)
        names = [str(value) for start, size in ranges for value in range(start, start + size)]
    sentences = []
    for choices in np.split(np.arange(len(names)), np.cumsum(space.sizes)[:-1]):
        best_first = sorted(choices, key=lambda choice: -leaf.values[choice])
        sentences.append("first allowed of " + ", ".join(printable(names[choice]) for choice in best_first))
    return "; ".join(sentences)


def _sum(forest: Forest, terms: Terms, digits: int | None, start: str = "") -> str:
    text = start
    for column, weight in terms:
        if text:
            text += " - " if weight < 0 else " + "
        elif weight < 0:
            text = "-"
        if abs(weight) != 1:
            text += f"{number(abs(weight), digits)} * "
        text += printable(forest.columns[column].name)
    return text
