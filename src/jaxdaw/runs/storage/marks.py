"""The mark by which jaxdaw knows a file that it wrote, and that nobody has edited or renamed since.

It is an extended attribute, so that the content stays plain. Where the system has none, it is a hidden file.
"""

import contextlib
import hashlib
import os
from pathlib import Path

_ATTRIBUTE = "user.jaxdaw.mark"


def put_mark(partial: Path, path: Path, kind: str) -> None:
    """Marks the file `partial`, which is about to become `path`."""
    mark = _mark_of(partial, path.name, kind)
    try:
        os.setxattr(partial, _ATTRIBUTE, mark)
    except (AttributeError, OSError):
        # Earlier marks stay, since a kill may yet leave the earlier file in place.
        with _hidden_file(path).open("ab") as file:
            file.write(mark + b"\n")


def has_mark(path: Path, kind: str) -> bool:
    marks = []
    with contextlib.suppress(AttributeError, OSError):
        marks.append(os.getxattr(path, _ATTRIBUTE))
    with contextlib.suppress(OSError):
        marks += _hidden_file(path).read_bytes().splitlines()
    return bool(marks) and _mark_of(path, path.name, kind) in marks


def _mark_of(source: Path, name: str, kind: str) -> bytes:
    with source.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256")
    digest.update(os.fsencode(f"{kind}/{name}"))
    return digest.hexdigest().encode()


def _hidden_file(path: Path) -> Path:
    return path.with_name(f".{path.name}.jaxdaw")
