"""Writes the Python that keeps the totals of a policy's limits, as `Totals` does. No text of the user's is code."""

import numpy as np

from jaxdaw.core.limits import Limits
from jaxdaw.errors import printable
from jaxdaw.settings.expressions import Operation, Term

INFO_PARAMETER = ", info=None"
INFO_USAGE = """

After an episode's first step, info is a dict with the entries in _INFO, as they came with the observation."""

_TOTALS = '''_INFO = {keys!a}
# What a step adds to each total, from its observation, the action that led to it, and its info.
_SUMMANDS = [
{summands}]


def _totals(x, state, info):
    """The totals so far. A step adds nothing where its formula has no value."""
    if not state:
        return [0.0] * len(_SUMMANDS)
    try:
        given = [_float32(float(info[key])) for key in _INFO]
    except (LookupError, TypeError, ValueError, OverflowError) as error:
        raise ValueError("info must have a number for each of %s: %r" % (_INFO, error)) from None
    if not all(map(math.isfinite, given)):
        raise ValueError("info holds %s for %s, but must be finite in float32" % (given, _INFO))
    totals = []
    for total, summand in zip(state["totals"], _SUMMANDS):
        try:
            added = summand(x, state["applied"], given)
        except (ArithmeticError, ValueError):
            added = 0.0
        totals.append(_float32(total + added) if math.isfinite(added) else total)
    return totals


'''

_SIGNS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/"}
_SIGNS |= {"less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">=", "equal": "==", "not_equal": "!="}
_FUNCTIONS = {"negative": "-", "abs": "abs", "minimum": "min", "maximum": "max"}
_FUNCTIONS |= {"power": "math.pow", "sqrt": "math.sqrt", "exp": "math.exp", "log": "math.log"}


def totals_helpers(limits: Limits) -> str:
    lines = [
        f"    lambda x, action, info: {_written(total.operands[0], limits)},  # {printable(total.text)}\n"
        for total in limits.sums
    ]
    return _TOTALS.format(keys=list(limits.summed_info_keys), summands="".join(lines))


def _written(term: Term, limits: Limits) -> str:
    """Every result is rounded to float32, as in training."""
    if not isinstance(term, str | Operation):
        return repr(float(np.float32(term)))
    if isinstance(term, str):
        source, key = limits.places[term]
        if isinstance(key, str):
            return f"info[{limits.summed_info_keys.index(key)}]"
        return f"x[{key}]" if source == "observation" else f"action[{key}]"
    operands = [_written(operand, limits) for operand in term.operands]
    if term.name == "all":
        return f"({' * '.join(operands)})"
    if term.name in _SIGNS:
        return f"_float32({f' {_SIGNS[term.name]} '.join(operands)})"
    return f"_float32({_FUNCTIONS[term.name]}({', '.join(operands)}))"
