"""Arithmetic that a user writes as text, such as `-kwh * price`. It is read into a tree, and never run as code."""

import ast
import functools
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from jaxdaw.errors import InputError

_MOST_CHARACTERS = 1000
_MOST_DEPTH = 40
_LARGEST_NUMBER = 1e30

# Operations have NumPy's names.
_OPERATORS = {ast.Add: "add", ast.Sub: "subtract", ast.Mult: "multiply", ast.Div: "divide", ast.Pow: "power"}
_COMPARISONS = {
    ast.Lt: "less",
    ast.LtE: "less_equal",
    ast.Gt: "greater",
    ast.GtE: "greater_equal",
    ast.Eq: "equal",
    ast.NotEq: "not_equal",
}
_OF_ONE = ("abs", "sqrt", "exp", "log", "sum")
_OF_SEVERAL = {"min": "minimum", "max": "maximum"}
_ALLOWED = "Use numbers, names, + - * / **, comparisons, and abs, min, max, sqrt, exp and log."
_QUOTING = "A name with spaces or signs goes in quotes, as in 'heat flow'."


@dataclass(frozen=True)
class Operation:
    name: str
    """One of NumPy's functions. `sum` adds over an episode, and `all` joins the links of a chain of comparisons."""
    operands: tuple["Term", ...]
    text: str = field(compare=False)


Term = float | str | Operation
"""A number, a name, or an operation on other terms."""


@dataclass(frozen=True)
class Expression:
    text: str
    term: Term

    @property
    def names(self) -> tuple[str, ...]:
        """In the order in which they first appear."""
        return tuple(dict.fromkeys(term for term in terms_in(self.term) if isinstance(term, str)))

    def value(self, values: Mapping[str, Any], xp: Any) -> Any:
        """`values` are floats or arrays of them, and `xp` is NumPy or `jax.numpy`. A comparison is 1 or 0."""
        return value_of(self.term, values, xp)


def parse_expression(text: str, kind: str, *, sums: bool = False) -> Expression:
    """`kind` names the text in an error, as "reward" does. `sum(...)` is refused without `sums`."""
    try:
        term = _Reader(text, sums).whole()
    except InputError as error:
        raise InputError(f"The {kind} {text!r:.200} cannot be read: {error}") from None
    return Expression(text.strip(), term)


def terms_in(term: Term, *, inside_sums: bool = True) -> Iterator[Term]:
    yield term
    if isinstance(term, Operation) and (inside_sums or term.name != "sum"):
        for operand in term.operands:
            yield from terms_in(operand, inside_sums=inside_sums)


def is_sum(term: Term) -> bool:
    return isinstance(term, Operation) and term.name == "sum"


def value_of(term: Term, values: Mapping[Any, Any], xp: Any) -> Any:
    """The value of a sum is looked up as that of a name is, under the term itself."""
    if not isinstance(term, str | Operation):
        return term
    if isinstance(term, str) or is_sum(term):
        return values[term]
    operands = [value_of(operand, values, xp) for operand in term.operands]
    if term.name in _COMPARISONS.values():
        return getattr(xp, term.name)(*operands).astype(xp.float32)
    if term.name == "all":
        return functools.reduce(xp.minimum, operands)
    function = getattr(xp, term.name)
    return function(*operands) if len(operands) == 1 else functools.reduce(function, operands)


class _Reader:
    def __init__(self, text: str, sums: bool) -> None:
        if not isinstance(text, str):
            raise InputError("it is not text.")
        self.text = text.strip()
        self.sums = sums

    def whole(self) -> Term:
        if len(self.text) > _MOST_CHARACTERS:
            raise InputError(f"it is longer than {_MOST_CHARACTERS:,} characters.")
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(self.text, mode="eval")
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            raise InputError(f"it is not a whole formula. {_ALLOWED} {_QUOTING}") from None
        return self._term(tree.body, depth=0)

    def _term(self, node: ast.expr, depth: int) -> Term:
        if depth > _MOST_DEPTH:
            raise InputError(f"it is more than {_MOST_DEPTH} operations deep.")
        text = self._text_of(node)

        def operation(name: str, *operands: ast.expr) -> Operation:
            return Operation(name, tuple(self._term(operand, depth + 1) for operand in operands), text)

        match node:
            case ast.Constant(value=int() | float() as number):
                if abs(number) > _LARGEST_NUMBER:
                    raise InputError(f"{text:.40} is too large.")
                return float(number)
            case ast.UnaryOp(op=ast.UAdd()):
                return self._term(node.operand, depth + 1)
            case ast.UnaryOp(op=ast.USub()):
                return operation("negative", node.operand)
            case ast.BinOp() if type(node.op) in _OPERATORS:
                return operation(_OPERATORS[type(node.op)], node.left, node.right)
            case ast.Compare() if all(type(sign) in _COMPARISONS for sign in node.ops):
                sides = [node.left, *node.comparators]
                links = [operation(_COMPARISONS[type(sign)], *sides[at : at + 2]) for at, sign in enumerate(node.ops)]
                return Operation("all", tuple(links), text)
            case ast.Call(func=ast.Name(id=function), keywords=[]):
                return operation(self._function(function, len(node.args)), *node.args)
        return self._name(node)

    def _function(self, name: str, arguments: int) -> str:
        if name == "sum" and not self.sums:
            raise InputError("sum(...) adds over an episode, so only a limit may have it.")
        if name in _OF_ONE and arguments != 1:
            raise InputError(f"{name} takes one value, not {arguments}.")
        if name in _OF_SEVERAL and arguments < 2:
            raise InputError(f"{name} takes two values or more, and compares them within one step.")
        if name not in (*_OF_ONE, *_OF_SEVERAL):
            raise InputError(f"there is no function {name!r}. {_ALLOWED} {_QUOTING}")
        return _OF_SEVERAL.get(name, name)

    def _name(self, node: ast.expr) -> str:
        """Reads `level`, `'heat flow'`, `goal.x`, `observation[2]` and `info['heat flow']`."""
        match node:
            case ast.Name():
                # Python itself would change some letters, such as the µ of a unit.
                return self._text_of(node)
            case ast.Constant(value=str() as name) if name:
                return name
            case ast.Attribute(attr=key) | ast.Subscript(slice=ast.Constant(value=str() as key)):
                return f"{self._name(node.value)}.{key}"
            case ast.Subscript(slice=ast.Constant(value=int() as place)):
                return f"{self._name(node.value)}[{place}]"
        raise InputError(f"{self._text_of(node)!r:.80} is not allowed. {_ALLOWED}")

    def _text_of(self, node: ast.expr) -> str:
        return ast.get_source_segment(self.text, node) or ""
