"""A plain tree as C99."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from jaxdaw.core.spaces import Choices
from jaxdaw.errors import printable
from jaxdaw.networks.trees.plain import Forest, Leaf, Node
from jaxdaw.networks.trees.text import describe_leaf, describe_split, number

_VOTE = """    float top = leaves[0][SCORES], total = 0, scores[SCORES] = {0};
    for (int t = 1; t < TREES; t++) top = fmaxf(top, leaves[t][SCORES]);
    for (int t = 0; t < TREES; t++) total += expf(leaves[t][SCORES] - top);
    for (int t = 0; t < TREES; t++)
        for (int k = 0; k < SCORES; k++) scores[k] += expf(leaves[t][SCORES] - top) / total * leaves[t][k];
"""

_BEST = """static int best(const float *scores, const unsigned char *mask, int first, int count) {
    int chosen = -1;
    for (int k = 0; k < count; k++)
        if ((!mask || mask[first + k]) && (chosen < 0 || scores[first + k] > scores[first + chosen])) chosen = k;
    return chosen < 0 ? best(scores, 0, first, count) : chosen;
}

"""


def as_c(forest: Forest) -> str:
    """`int act(x)` for a Discrete action, and `void act(x, action)` for others. Masks add an argument."""
    space = forest.spaces.action
    discrete = isinstance(space, Choices)
    parameters = ["const float *x", *(["const unsigned char *mask"] if forest.spaces.masked else [])]
    parameters += [] if _returns_action(forest) else [f"{'int' if discrete else 'float'} *action"]
    signature = f"{'int' if _returns_action(forest) else 'void'} act({', '.join(parameters)})"
    legend = [f"/* x[{index}] is {_comment(printable(x.name))} */\n" for index, x in enumerate(forest.columns)]
    head = "/* A decision-tree policy exported by jaxdaw. x is a raw observation. */\n" + "".join(legend) + "\n"
    if forest.holds_actions:
        return head + _function(signature, forest, range(len(forest.trees)))

    count = len(forest.trees)
    scores = sum(space.sizes) if isinstance(space, Choices) else space.scaling().shape[1]
    head += f"#include <math.h>\n\nenum {{ TREES = {count}, SCORES = {scores} }};\n\n"
    for index in range(count):
        head += _function(f"static void tree_{index}(const float *x, float *leaf)", forest, [index]) + "\n"
    calls = "".join(f"    tree_{index}(x, leaves[{index}]);\n" for index in range(count))
    body = f"    float leaves[TREES][SCORES + 1];\n{calls}{_VOTE}    {_deliver(forest, _from_scores(forest))}\n"
    return f"{head}{_BEST if discrete else ''}{signature} {{\n{body}}}\n"


def _from_scores(forest: Forest) -> list[str]:
    space = forest.spaces.action
    if isinstance(space, Choices):
        mask, firsts = "mask" if forest.spaces.masked else "0", np.cumsum([0, *space.sizes]).tolist()
        triples = zip(space.starts, firsts, space.sizes, strict=False)
        return [f"{start} + best(scores, {mask}, {first}, {size})" for start, first, size in triples]
    rounded = "" if np.issubdtype(space.dtype, np.floating) else "rintf"
    return [
        f"{rounded}(fminf(fmaxf({centre} + {half} * scores[{index}], {low}), {high}))"
        for index, (centre, half, low, high) in enumerate(map(_literal, row) for row in space.scaling().T.tolist())
    ]


def _function(signature: str, forest: Forest, trees: Sequence[int]) -> str:
    unused = "    (void)x;\n" if all(isinstance(forest.trees[tree], Leaf) for tree in trees) else ""
    body = "".join(line for tree in trees for line in _lines(forest, forest.trees[tree], tree, 1))
    return f"{signature} {{\n{unused}{body}}}\n"


def _lines(forest: Forest, node: Node, tree: int, depth: int) -> Iterator[str]:
    indent = "    " * depth
    if isinstance(node, Leaf):
        values = list(map(_literal, node.values))
        statement = _deliver(forest, values) if forest.holds_actions else _assign("leaf", values)
        if forest.per_action:
            statement = f"action[{tree}] = {values[0]};"
        yield f"{indent}{statement} /* {_comment(describe_leaf(forest, node, tree, 4))} */\n"
        return
    test = f"x[{node.column}] {'==' if forest.is_choice(node) else '<'} {_literal(node.value)}"
    yield f"{indent}if ({test}) {{ /* {_comment(describe_split(forest, node, 4))} */\n"
    yield from _lines(forest, node.yes, tree, depth + 1)
    yield f"{indent}}} else {{\n"
    yield from _lines(forest, node.no, tree, depth + 1)
    yield f"{indent}}}\n"


def _returns_action(forest: Forest) -> bool:
    return isinstance(forest.spaces.action, Choices) and not forest.spaces.action.shape


def _deliver(forest: Forest, values: list[str]) -> str:
    return f"return {values[0]};" if _returns_action(forest) else _assign("action", values)


def _assign(array: str, values: list[str]) -> str:
    return " ".join(f"{array}[{index}] = {value};" for index, value in enumerate(values))


def _literal(value: float) -> str:
    return str(int(value)) if isinstance(value, int) else number(value) + "f"


def _comment(text: str) -> str:
    """Spaces out the pairs that would open or close a comment, or start a trigraph."""
    return re.sub(r"(\*(?=/)|/(?=\*)|\?(?=\?))", r"\1 ", text)
