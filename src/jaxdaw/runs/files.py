"""Writing files so that a kill leaves either the old one or the new one."""

import io
import json
import os
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import UInt8
from PIL import Image

from jaxdaw.errors import InputError


def sync(path: Path) -> None:
    """Waits until a file, or a folder's list of names, is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_atomically(path: Path, content: str | bytes) -> None:
    partial = path.with_name(f".{path.name}.partial")
    try:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)
        sync(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_requested(path: Path, content: str | bytes) -> None:
    """Writes a file that the user named."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, content)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None


def write_json(path: Path, values: Any) -> None:
    write_atomically(path, json.dumps(values, indent=2) + "\n")


def write_picture(path: Path, picture: UInt8[np.ndarray, "height width 3"]) -> None:
    encoded = io.BytesIO()
    Image.fromarray(picture).save(encoded, "PNG")
    write_atomically(path, encoded.getvalue())
