"""How a user names one policy of a stored run."""

import contextlib
from pathlib import Path
from typing import Any

from jaxdaw.runs.storage.names import CHECKPOINTS


def with_policy(given: Any) -> tuple[Any, str | None]:
    """Splits `DIR:NAME` or a pair into a run and the name of one of its policies. Anything else names no policy."""
    if isinstance(given, tuple):
        return given
    with contextlib.suppress(OSError, RuntimeError):
        if isinstance(given, str) and not Path(given).expanduser().exists():
            folder, _, policy = given.rpartition(":")
            if folder and Path(folder).expanduser().is_dir():
                return folder, policy
    return given, None


def with_run_policy(name: str | None) -> tuple[str | None, str | None]:
    """As `with_policy`, where `name` may also be `module:function`, and a package is a folder too."""
    folder, policy = with_policy(name)
    if policy is None or Path(folder, CHECKPOINTS).expanduser().is_dir():
        return folder, policy
    return name, None
