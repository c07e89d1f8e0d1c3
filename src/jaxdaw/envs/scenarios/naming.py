"""Says which scenario an error is about."""

import contextlib
from collections.abc import Iterator

from jaxdaw.errors import InputError

_WEIGHT = " A scenario's own weight goes beside its options, as in `{env_options: {peak: night}, weight: 2}`."


@contextlib.contextmanager
def in_scenario(name: str) -> Iterator[None]:
    """A scenario with no name is left for the caller to name."""
    try:
        yield
    except InputError as error:
        where = f"In the scenario {name!r}: " if name else ""
        hint = _WEIGHT if "'weight'" in str(error) else ""
        raise InputError(f"{where}{error}{hint}") from error.__cause__
