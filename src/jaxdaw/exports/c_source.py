"""A plain tree as C99."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence

import numpy as np

from jaxdaw.core.spaces import MASK_KEY, Box, Choices, Spaces, name_of
from jaxdaw.errors import InputError, printable
from jaxdaw.exports.legend import action_legend, part_places
from jaxdaw.networks.trees.plain import Among, Below, Forest, Leaf, Node, Split, Test, walk
from jaxdaw.networks.trees.text import describe_leaf, describe_split, number
from jaxdaw.policies.validity import whole_limits

_INCLUDES = "#include <limits.h>\n#include <math.h>\n#include <stdint.h>\n\n"

_FINITE = """    int valid = 1;
    for (int i = 0; i < {size}; i++) {{ /* By its bits, since -ffast-math drops isfinite. */
        union {{ float number; uint32_t bits; }} entry = {{x[i]}};
        valid = valid && (entry.bits >> 23 & 0xFF) != 0xFF;
    }}
"""

_WHOLE = """    for (int i = {}; i < {}; i++)
        valid = valid && x[i] >= {} && x[i] <= {} && x[i] == (float)(long)x[i];
"""

_SUMS = """    /* Volatile, so that each product and sum is rounded to float32, whatever the optimiser. */
    volatile float sum, term;
#define JAXDAW_ADD(weight, value) (term = (weight) * (value), sum += term)

"""

_OWN_MASK = """    unsigned char own[SCORES];
    for (int k = 0; k < SCORES; k++) own[k] = x[{} + k] != 0;
    if (!mask) mask = own;
"""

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
    _refuse_inexact_choices(forest)
    head = "".join(f"/* {_comment(printable(line))} */\n" for line in _legend(forest)) + "\n" + _INCLUDES
    if forest.holds_actions:
        return f"{head}{signature} {{\n{_guard(forest)}{_branches(forest, range(len(forest.trees)))}}}\n"

    count = len(forest.trees)
    scores = sum(space.sizes) if isinstance(space, Choices) else space.scaling().shape[1]
    head += f"enum {{ TREES = {count}, SCORES = {scores} }};\n\n"
    for index, tree in enumerate(forest.trees):
        unused = "    (void)x;\n" if isinstance(tree, Leaf) else ""
        head += f"static void tree_{index}(const float *x, float *leaf) {{\n{unused}{_branches(forest, [index])}}}\n\n"
    calls = "".join(f"    tree_{index}(x, leaves[{index}]);\n" for index in range(count))
    body = f"    float leaves[TREES][SCORES + 1];\n{calls}{_VOTE}    {_deliver(forest, _from_scores(forest))}\n"
    return f"{head}{_BEST if discrete else ''}{signature} {{\n{_guard(forest)}{_own_mask(forest.spaces)}{body}}}\n"


def _refuse_inexact_choices(forest: Forest) -> None:
    for split in (node for tree in forest.trees for node in walk(tree) if isinstance(node, Split)):
        test = split.test
        if isinstance(test, Among) and (column := forest.columns[test.column]).values and abs(test.low) >= 2**24:
            raise InputError(
                f"The tree asks whether {column.name} is {test.low}, which C's float cannot tell from its "
                "neighbours. Export it as Python or ONNX, or let that space start nearer to 0."
            )


def _legend(forest: Forest) -> Iterator[str]:
    spaces = forest.spaces
    yield "A decision-tree policy exported by jaxdaw. x is a raw observation."
    yield from (f"x[{index}] is {column.name}" for index, column in enumerate(forest.columns))
    for path, places in zip(spaces.paths, part_places(spaces), strict=True):
        span = f"entry {places[0]}" if len(places) == 1 else f"entries {places[0]} to {places[-1]}"
        yield f"{name_of(path)} fills {span} of x{', row by row' * (len(places) > 1)}."
    yield from action_legend(spaces)
    if spaces.masked:
        default = "the observation's own" if spaces.mask_in_observation else "none"
        yield f"mask has {spaces.mask_size} flags, one for each choice. NULL stands for {default}."
    yield f"If x holds NaN, infinity or a value that a discrete part cannot take, the action is {_no_action(forest)}."


def _guard(forest: Forest) -> str:
    """It stays inside `act`, so that a program that includes two policies has no more names to keep apart."""
    spaces, checks = forest.spaces, _FINITE.format(size=forest.spaces.size)
    for space, places in zip(spaces.observation, part_places(spaces), strict=True):
        if (limits := whole_limits(space)) is not None:
            start, pairs = places.start, np.broadcast_to(limits.T, (len(places), 2)).astype(float).tolist()
            for pair, alike in itertools.groupby(pairs):
                checks += _WHOLE.format(start, start := start + len(list(alike)), *map(_literal, pair))
    refusal = _deliver(forest, [_no_action(forest)] * math.prod(spaces.action.shape))
    return f"{checks}    if (!valid) {refusal if _returns_action(forest) else f'{{ {refusal} return; }}'}\n\n"


def _no_action(forest: Forest) -> str:
    return "INT_MIN" if isinstance(forest.spaces.action, Choices) else "NAN"


def _own_mask(spaces: Spaces) -> str:
    if not (spaces.masked and spaces.mask_in_observation):
        return ""
    return _OWN_MASK.format(part_places(spaces)[spaces.paths.index((MASK_KEY,))].start)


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


def _branches(forest: Forest, trees: Sequence[int]) -> str:
    body = "".join(line for tree in trees for line in _lines(forest, forest.trees[tree], tree, 1))
    return _SUMS * forest.has_sums + body


def _lines(forest: Forest, node: Node, tree: int, depth: int) -> Iterator[str]:
    indent = "    " * depth
    if isinstance(node, Leaf) and node.slopes:
        yield f"{indent}/* {_comment(describe_leaf(forest, node, tree, 4))} */\n"
        yield from (f"{indent}{statement}\n" for statement in _linear(forest, node))
        return
    if isinstance(node, Leaf):
        values = list(map(_literal, node.values))
        statement = _deliver(forest, values) if forest.holds_actions else _assign("leaf", values)
        if forest.per_action:
            statement = f"action[{tree}] = {values[0]};"
        yield f"{indent}{statement} /* {_comment(describe_leaf(forest, node, tree, 4))} */\n"
        return
    (column, _), *others = node.test.terms
    if others:
        yield f"{indent}{_sum(f'x[{column}]', others)}\n"
    question = _question(node.test, "sum" if others else f"x[{column}]")
    yield f"{indent}if ({question}) {{ /* {_comment(describe_split(forest, node, 4))} */\n"
    yield from _lines(forest, node.yes, tree, depth + 1)
    yield f"{indent}}} else {{\n"
    yield from _lines(forest, node.no, tree, depth + 1)
    yield f"{indent}}}\n"


def _question(test: Test, subject: str) -> str:
    if isinstance(test, Below):
        return f"{subject} < {_literal(test.limit)}"
    low, high = _literal(test.low), _literal(test.high)
    return f"{subject} == {low}" if low == high else f"{subject} >= {low} && {subject} <= {high}"


def _linear(forest: Forest, leaf: Leaf) -> Iterator[str]:
    space = forest.spaces.action
    assert isinstance(space, Box)
    rounded = "{}" if np.issubdtype(space.dtype, np.floating) else "rintf({})"
    for index, (low, high) in enumerate(map(_literal, pair) for pair in space.scaling()[2:].T.tolist()):
        yield _sum(_literal(leaf.values[index]), leaf.slopes[index])
        yield f"action[{index}] = {rounded.format(f'sum > {low} ? (sum < {high} ? sum : {high}) : {low}')};"


def _sum(start: str, terms: Sequence[tuple[int, float]]) -> str:
    return " ".join([f"sum = {start};", *(f"JAXDAW_ADD({_literal(w)}, x[{column}]);" for column, w in terms)])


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
