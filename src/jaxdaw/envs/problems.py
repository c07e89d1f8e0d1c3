"""Problems with an environment that can be opened all the same.

Opening an environment only notes them, because a stored run goes on as it was trained. A new run reports them.
"""

import warnings
from collections.abc import Iterable
from typing import NamedTuple

from jaxdaw.errors import InputError, RunWarning


class EnvProblem(NamedTuple):
    """One fault of an environment, with its remedy."""

    text: str
    fatal: bool = False
    """Whether a new run is refused. Otherwise it starts with a warning."""


def report_problems(name: str, problems: Iterable[EnvProblem]) -> None:
    """Raises an `InputError` for the first fatal problem. If there is none, it warns of each."""
    problems = list(problems)
    for problem in problems:
        if problem.fatal:
            raise InputError(f"Cannot use the environment {name}: {problem.text}.")
    for problem in problems:
        warnings.warn(f"The environment {name}: {problem.text}.", RunWarning, stacklevel=3)
