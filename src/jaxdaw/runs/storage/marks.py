"""The mark by which jaxdaw knows a file that it wrote, and that nobody has edited or renamed since.

It is an extended attribute, so that the content stays plain. Where the system has none, it is a hidden file.
A legend is kept in the same way. It says what the content has no place for, and holds until the content changes.
"""

import contextlib
import hashlib
import json
import os
from pathlib import Path
from typing import Any

_MARK = "user.jaxdaw.mark"
_LEGEND = "user.jaxdaw.legend"


def put_mark(partial: Path, path: Path, kind: str) -> None:
    """Marks the file `partial`, which is about to become `path`."""
    _attach(partial, path, _MARK, _checksum(partial, f"{kind}/{path.name}"))


def has_mark(path: Path, kind: str) -> bool:
    marks = _attached(path, _MARK)
    return bool(marks) and _checksum(path, f"{kind}/{path.name}") in marks


def put_legend(partial: Path, path: Path, legend: Any) -> None:
    _attach(partial, path, _LEGEND, _checksum(partial, _LEGEND) + b" " + json.dumps(legend).encode())


def legend_of(path: Path) -> Any:
    legends = dict(line.split(b" ", 1) for line in _attached(path, _LEGEND) if b" " in line)
    return json.loads(legends.get(_checksum(path, _LEGEND), "null")) if legends else None


def _attach(partial: Path, path: Path, attribute: str, line: bytes) -> None:
    try:
        os.setxattr(partial, attribute, line)
    except (AttributeError, OSError):
        # Earlier lines stay, since a kill may yet leave the earlier file in place.
        with _hidden_file(path).open("ab") as file:
            file.write(line + b"\n")


def _attached(path: Path, attribute: str) -> list[bytes]:
    """The lines that may be the file's, with the newest last."""
    lines = []
    with contextlib.suppress(OSError):
        lines += _hidden_file(path).read_bytes().splitlines()
    with contextlib.suppress(AttributeError, OSError):
        lines.append(os.getxattr(path, attribute))
    return lines


def _checksum(source: Path, label: str) -> bytes:
    with source.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256")
    digest.update(os.fsencode(label))
    return digest.hexdigest().encode()


def _hidden_file(path: Path) -> Path:
    return path.with_name(f".{path.name}.jaxdaw")
