"""Repairs JAX's cache of compiled programs.

JAX writes an entry in place and never replaces one, so an entry that a kill or a full disk cut short stays. It warns
when it fails to read one, then compiles and stores the program. Deleting the entry at the warning lets that succeed.
"""

import contextlib
import glob
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_UNREADABLE = re.compile(r"Error reading persistent compilation cache entry for '(.+?)'")


@contextlib.contextmanager
def repairing_cache() -> Iterator[None]:
    """Within this context, a warning about a damaged entry deletes that entry, and is not shown."""
    with warnings.catch_warnings():
        show = warnings.showwarning

        def repair_or_show(message: Any, *arguments: Any, **keywords: Any) -> None:
            unreadable = _UNREADABLE.match(str(message))
            repaired = unreadable is not None and _delete_damaged(unreadable[1])
            if not repaired:
                show(message, *arguments, **keywords)

        warnings.filterwarnings("always", _UNREADABLE.pattern)
        warnings.showwarning = repair_or_show
        yield


def _delete_damaged(program: str) -> bool:
    """Deletes the damaged entries of a function, which has one for each shape, and says whether there were any."""
    # The command imports this module before it has chosen JAX's configuration.
    import jax
    from jax._src.compilation_cache import decompress_executable

    deleted = False
    cache = Path(jax.config.values["jax_compilation_cache_dir"])
    for entry in cache.glob(f"{glob.escape(program)}-*-cache"):
        try:
            decompress_executable(entry.read_bytes())
        except Exception:  # Each of its codecs has its own error.
            with contextlib.suppress(OSError):
                entry.unlink(missing_ok=True)
                deleted = True
    return deleted
