"""Writing files so that a kill leaves either the old one or the new one."""

import contextlib
import errno
import io
import json
import os
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import UInt8
from PIL import Image

from jaxdaw.errors import InputError, RunError
from jaxdaw.runs.storage.names import is_record

_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def is_full(error: OSError) -> bool:
    """Says whether a disk, a quota or a limit on a file's size left no room."""
    return error.errno in _FULL


def cannot_write(path: Path, error: OSError, remedy: str) -> InputError | RunError:
    """Returns the error to raise. A full disk is a failure, and anything else is bad input, which `remedy` mends."""
    if is_full(error):
        return RunError(f"Cannot write {path}: {error.strerror}. Once there is room, run the same command again.")
    return InputError(f"Cannot write {path}: {error.strerror}. {remedy}")


def sync(path: Path) -> None:
    """Waits until a file, or a folder's list of names, is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_atomically(path: Path, content: str | bytes) -> None:
    """Writes a hidden file beside `path`, and renames it once it is on the disk."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        partial.write_bytes(_as_bytes(content))
        sync(partial)
        partial.replace(path)
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def refuse_records(path: Path) -> None:
    """Raises if writing to `path` would replace a file that a run or a sweep keeps."""
    if is_record(path):
        raise InputError(
            f"{path} is the place of a run's own log, checkpoint or result, or of a sweep's. Choose another name."
        )


def write_requested(path: Path, content: str | bytes) -> None:
    """Writes a file that the user named, unless it would replace one of a run's own."""
    try:
        # An export of a tree may be the very file that its run wrote.
        if path.is_file() and is_record(path) and path.read_bytes() == _as_bytes(content):
            return
        refuse_records(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, content)
    except OSError as error:
        raise cannot_write(path, error, "Name another place for it.") from None


def write_json(path: Path, values: Any) -> None:
    write_atomically(path, json.dumps(values, indent=2) + "\n")


def write_picture(path: Path, picture: UInt8[np.ndarray, "height width 3"]) -> None:
    encoded = io.BytesIO()
    Image.fromarray(picture).save(encoded, "PNG")
    write_atomically(path, encoded.getvalue())


def _as_bytes(content: str | bytes) -> bytes:
    return content.encode() if isinstance(content, str) else content
