"""What is wrong with an environment that can still be played.

Problems are reported when a run starts. A stored run goes on as it was trained, so opening an environment only notes
them.
"""

import warnings
from collections.abc import Iterable
from typing import NamedTuple

from jaxdaw.errors import InputError, RunWarning


class EnvProblem(NamedTuple):
    text: str
    fatal: bool = False
    """Whether a new run is refused. Otherwise it starts with a warning."""


def report_problems(name: str, problems: Iterable[EnvProblem]) -> None:
    problems = list(problems)
    for problem in problems:
        if problem.fatal:
            raise InputError(f"Cannot use the environment {name}: {problem.text}.")
    for problem in problems:
        warnings.warn(f"The environment {name}: {problem.text}.", RunWarning, stacklevel=3)
