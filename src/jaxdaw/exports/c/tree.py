"""Writes a plain tree as C99."""

import math
from collections.abc import Iterator, Sequence

from jaxdaw.core.spaces import MASK_KEY, Box, Choices, Spaces
from jaxdaw.errors import InputError
from jaxdaw.exports.c.costs import ESTIMATES, tree_costs
from jaxdaw.exports.c.text import LARGEST_EXACT_INTEGER, escaped, header_text, literal, observation_legend, whole_checks
from jaxdaw.exports.legend import action_legend, choice_blocks, gives_integers, has_whole_actions, part_places
from jaxdaw.networks.trees.added import describe_added
from jaxdaw.networks.trees.plain import Among, Below, Forest, Leaf, Node, Split, Terms, Test, walk
from jaxdaw.networks.trees.text import describe_leaf, describe_split

_COMMENT_DIGITS = 4

_INCLUDES = "#include <math.h>\n\n"
_INT_MIN = "-(int)(~0u >> 1) - 1 /* INT_MIN */"

_FINITE = """    int valid = 1;
    for (int i = 0; i < {size}; i++) {{ /* By its bits, since -ffast-math drops isfinite. */
        union {{ float number; unsigned word; unsigned long wide; }} entry = {{x[i]}};
        valid = valid && ((sizeof entry.word == sizeof(float) ? entry.word : entry.wide) >> 23 & 0xFF) != 0xFF;
    }}
"""

_SUMS = """    /* Volatile, so that each product and sum is rounded to float32, whatever the optimiser. */
    volatile float sum, term;
#define JAXDAW_ADD(weight, value) (term = (weight) * (value), sum += term)

"""

_OWN_MASK = """    unsigned char own[SCORES];
    for (int k = 0; k < SCORES; k++) own[k] = x[{start} + k] != 0;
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
    """Writes `int act(x)` for a Discrete action, and `void act(x, action)` for others. Masks add an argument."""
    definitions, body = _definitions_and_body(forest)
    legend = "".join(f"/* {escaped(line)} */\n" for line in _legend(forest))
    return f"{legend}\n{_INCLUDES}{definitions}{_signature(forest)} {{\n{_validation(forest)}{body}}}\n"


def as_header(forest: Forest, name: str) -> str:
    """Declares the function that `as_c` writes. Its source does not need this header."""
    return header_text(name, "A decision tree.", _legend(forest), f"{_signature(forest)};\n")


def as_static_function(forest: Forest) -> str:
    """Writes `act` for a file that has checked the observation, and has put the added features after it."""
    definitions, body = _definitions_and_body(forest)
    lines = [f"x[{place}] is {forest.columns[place].name}" for place in sorted(forest.used_columns)]
    lines += describe_added(forest.spaces, forest.used_columns)
    legend = "".join(f"/* {escaped(line)} */\n" for line in lines)
    unused = "" if forest.used_columns else "    (void)x;\n"
    return f"{legend}{definitions}static {_signature(forest)} {{\n{unused}{body}}}\n"


def call_template(forest: Forest) -> str:
    """Writes a call of `act` that fills the array `result`, in a form for `str.format`."""
    return "{result}[0] = act({arguments});" if _returns_action(forest) else "act({arguments}, {result});"


def _definitions_and_body(forest: Forest) -> tuple[str, str]:
    _refuse_inexact_choices(forest)
    if not forest.holds_actions:
        return _voting_definitions(forest), _voting_body(forest)
    return "", _sum_declarations(forest) + "".join(_branches(forest, index) for index in range(len(forest.trees)))


def _refuse_inexact_choices(forest: Forest) -> None:
    tests = [node.test for tree in forest.trees for node in walk(tree) if isinstance(node, Split)]
    for test in tests:
        if not isinstance(test, Among):
            continue
        column = forest.columns[test.column]
        if column.values and abs(test.low) >= LARGEST_EXACT_INTEGER:
            raise InputError(
                f"The tree asks whether {column.name} is {test.low}, which C's float cannot tell from its "
                "neighbours. Export it as Python or ONNX, or let that space start nearer to 0."
            )


def _legend(forest: Forest) -> Iterator[str]:
    """Yields the lines of the comment at the top of the file."""
    spaces = forest.spaces
    yield "A decision-tree policy exported by jaxdaw. x is a raw observation."
    yield from tree_costs(forest).sentences()
    yield ESTIMATES
    yield from observation_legend(spaces)
    yield from action_legend(spaces)
    if spaces.masked:
        null = "stands for the observation's own" if spaces.mask_in_observation else f"gives {_no_action(forest)}"
        yield f"mask has {spaces.mask_size} flags, one for each choice. NULL {null}."
    yield f"If x holds NaN, infinity or a value that a discrete part cannot take, the action is {_no_action(forest)}."


def _signature(forest: Forest) -> str:
    parameters = ["const float *x"]
    if forest.spaces.masked:
        parameters.append("const unsigned char *mask")
    if _returns_action(forest):
        return f"int act({', '.join(parameters)})"
    parameters.append("int *action" if gives_integers(forest.spaces.action) else "float *action")
    return f"void act({', '.join(parameters)})"


def _validation(forest: Forest) -> str:
    """Writes the statements that refuse an invalid observation, or the lack of a mask.

    They stay inside `act`, so that a program that includes two policies has no more names to keep apart.
    """
    spaces = forest.spaces
    checks = _FINITE.format(size=spaces.size) + whole_checks(spaces)
    if spaces.masked and not spaces.mask_in_observation:
        checks += "    if (!mask) valid = 0;\n"
    no_action = _INT_MIN if gives_integers(spaces.action) else "NAN"
    refusal = _give_action(forest, [no_action] * math.prod(spaces.action.shape))
    if not _returns_action(forest):
        refusal = f"{{ {refusal} return; }}"
    return f"{checks}    if (!valid) {refusal}\n\n"


def _no_action(forest: Forest) -> str:
    """Its name, for comments."""
    return "INT_MIN" if gives_integers(forest.spaces.action) else "NAN"


def _voting_definitions(forest: Forest) -> str:
    """Writes what comes before `act` when leaves hold scores: the sizes, and a function for each tree."""
    space = forest.spaces.action
    scores = sum(space.sizes) if isinstance(space, Choices) else space.scaling().shape[1]
    definitions = f"enum {{ TREES = {len(forest.trees)}, SCORES = {scores} }};\n\n"
    for index, tree in enumerate(forest.trees):
        body = _sum_declarations(forest) + _branches(forest, index)
        if isinstance(tree, Leaf):
            # Compilers warn of a parameter that is not used.
            body = "    (void)x;\n" + body
        definitions += f"static void tree_{index}(const float *x, float *leaf) {{\n{body}}}\n\n"
    if isinstance(space, Choices):
        definitions += _BEST
    return definitions


def _voting_body(forest: Forest) -> str:
    """Writes the statements of `act` that call each tree, weigh their scores, and pick the action."""
    body = _mask_from_observation(forest.spaces)
    body += "    float leaves[TREES][SCORES + 1];\n"
    for index in range(len(forest.trees)):
        body += f"    tree_{index}(x, leaves[{index}]);\n"
    body += _VOTE
    return body + f"    {_give_action(forest, _action_from_scores(forest.spaces))}\n"


def _mask_from_observation(spaces: Spaces) -> str:
    if not (spaces.masked and spaces.mask_in_observation):
        return ""
    places = part_places(spaces)[spaces.paths.index((MASK_KEY,))]
    return _OWN_MASK.format(start=places.start)


def _action_from_scores(spaces: Spaces) -> list[str]:
    """Returns an expression for each element of the action."""
    space = spaces.action
    if isinstance(space, Choices):
        mask = "mask" if spaces.masked else "0"
        return [
            _chosen(space, own, f"best(scores, {mask}, {first}, {len(own)})") for own, first in choice_blocks(space)
        ]
    rounding = "rintf" if has_whole_actions(space) else ""
    expressions = []
    for index, scaling in enumerate(space.scaling().T.tolist()):
        centre, half_range, low, high = map(literal, scaling)
        expressions.append(f"{rounding}(fminf(fmaxf({centre} + {half_range} * scores[{index}], {low}), {high}))")
    return expressions


def _chosen(space: Choices, values: Sequence[float], place: str) -> str:
    if not space.levels:
        return f"{values[0]} + {place}"
    kind = "int" if gives_integers(space) else "float"
    return f"((const {kind}[]){{{', '.join(map(literal, values))}}})[{place}]"


def _sum_declarations(forest: Forest) -> str:
    return _SUMS if forest.has_sums else ""


def _branches(forest: Forest, tree_index: int) -> str:
    """Writes one tree as nested `if` statements."""
    lines = _node_lines(forest, forest.trees[tree_index], tree_index)
    return "".join(f"    {line}\n" for line in lines)


def _node_lines(forest: Forest, node: Node, tree_index: int) -> list[str]:
    if isinstance(node, Leaf):
        return _leaf_lines(forest, node, tree_index)
    lines = []
    (first_column, _), *other_terms = node.test.terms
    subject = f"x[{first_column}]"
    if other_terms:
        lines.append(_sum(subject, tuple(other_terms)))
        subject = "sum"
    comment = escaped(describe_split(forest, node, _COMMENT_DIGITS))
    lines.append(f"if ({_condition(node.test, subject)}) {{ /* {comment} */")
    lines += [f"    {line}" for line in _node_lines(forest, node.yes, tree_index)]
    lines.append("} else {")
    lines += [f"    {line}" for line in _node_lines(forest, node.no, tree_index)]
    lines.append("}")
    return lines


def _leaf_lines(forest: Forest, leaf: Leaf, tree_index: int) -> list[str]:
    comment = f"/* {escaped(describe_leaf(forest, leaf, tree_index, _COMMENT_DIGITS))} */"
    if leaf.slopes:
        return [comment, *_linear_leaf_lines(forest, leaf)]
    values = [literal(value) for value in leaf.values]
    if forest.per_action:
        statement = f"action[{tree_index}] = {values[0]};"
    elif forest.holds_actions:
        statement = _give_action(forest, values)
    else:
        statement = _assign("leaf", values)
    return [f"{statement} {comment}"]


def _linear_leaf_lines(forest: Forest, leaf: Leaf) -> Iterator[str]:
    space = forest.spaces.action
    assert isinstance(space, Box)
    for index, bounds in enumerate(space.scaling()[2:].T.tolist()):
        low, high = map(literal, bounds)
        value = f"sum > {low} ? (sum < {high} ? sum : {high}) : {low}"
        if has_whole_actions(space):
            value = f"rintf({value})"
        yield _sum(literal(leaf.values[index]), leaf.slopes[index])
        yield f"action[{index}] = {value};"


def _condition(test: Test, subject: str) -> str:
    if isinstance(test, Below):
        return f"{subject} < {literal(test.limit)}"
    low = literal(test.low)
    high = literal(test.high)
    if low == high:
        return f"{subject} == {low}"
    return f"{subject} >= {low} && {subject} <= {high}"


def _sum(start: str, terms: Terms) -> str:
    """Writes the statements that leave `start` plus the weighted columns in the variable `sum`."""
    additions = [f"JAXDAW_ADD({literal(weight)}, x[{column}]);" for column, weight in terms]
    return " ".join([f"sum = {start};", *additions])


def _returns_action(forest: Forest) -> bool:
    """Says whether the action is one integer, which `act` returns. Any other is written through a pointer."""
    return isinstance(forest.spaces.action, Choices) and not forest.spaces.action.shape


def _give_action(forest: Forest, values: list[str]) -> str:
    if _returns_action(forest):
        return f"return {values[0]};"
    return _assign("action", values)


def _assign(array: str, values: list[str]) -> str:
    return " ".join(f"{array}[{index}] = {value};" for index, value in enumerate(values))
