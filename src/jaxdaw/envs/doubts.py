"""What is amiss with an environment that can still be played.

Doubts are raised when a run starts. A stored run goes on as it was trained, so opening an environment only notes them.
"""

import warnings
from collections.abc import Iterable
from typing import NamedTuple

from jaxdaw.errors import InputError, RunWarning


class Doubt(NamedTuple):
    text: str
    refuses: bool = False


def raise_doubts(name: str, doubts: Iterable[Doubt]) -> None:
    for doubt in sorted(doubts, key=lambda doubt: not doubt.refuses):
        if doubt.refuses:
            raise InputError(f"Cannot use the environment {name}: {doubt.text}.")
        warnings.warn(f"The environment {name}: {doubt.text}.", RunWarning, stacklevel=3)
