"""Writing files so that a kill leaves either the old one or the new one, and so that no file of the user's is lost."""

import contextlib
import errno
import io
import json
import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import UInt8
from PIL import Image

from jaxdaw.errors import InputError, RunError
from jaxdaw.runs.storage.marks import has_mark, put_legend, put_mark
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
    with _replacing(path) as partial:
        partial.write_bytes(_as_bytes(content))


def refuse_records(path: Path, kind: str = "file", *, overwrite: bool = False, inputs: Iterable[Any] = ()) -> None:
    """Raises if writing to `path` would lose anything. Call it before any long work.

    A file may be replaced if jaxdaw wrote it as the same `kind` of thing, such as a trace, and it is unchanged since.
    `overwrite` allows any other, except the records of a run or a sweep, and the paths among `inputs`.
    """
    target = _place_of(path)
    if is_record(path) or is_record(_target_of(path)):
        raise InputError(
            f"{path} is the place of a run's own log, checkpoint or result, or of a sweep's. Choose another name."
        )
    with _blaming(path):
        if not os.path.lexists(target):
            return
        if not target.is_file():
            raise InputError(f"Cannot write {path}: it is a folder, or no plain file. Name another place for it.")
        if any(_is_same_file(target, each) for each in inputs):
            raise InputError(f"{path} is an input, such as a run's own log or its teacher. Choose another name.")
        is_empty = target.stat().st_size == 0
        if not (overwrite or is_empty or has_mark(target, kind)):
            raise InputError(
                f"{path} exists, and is not an unchanged {kind} that jaxdaw wrote. Choose another name, "
                "or replace it with --overwrite (overwrite=True in Python)."
            )


def refuse_repeats(paths: Iterable[Path]) -> None:
    """Raises if two outputs of one command are the same file."""
    targets = set()
    for path in paths:
        if _target_of(path) in targets:
            raise InputError(f"{path} is named for two outputs, and one would replace the other. Choose another name.")
        targets.add(_target_of(path))


def already_holds(path: Path, content: str | bytes) -> bool:
    with _blaming(path):
        return path.is_file() and path.read_bytes() == _as_bytes(content)


def write_requested(
    path: Path, content: str | bytes, kind: str = "file", *, overwrite: bool = False, legend: Any = None
) -> None:
    """Writes a file that the user named, if `refuse_records` allows it. A file that is replaced keeps its mode."""
    target = _place_of(path)
    loses_nothing = already_holds(path, content)
    # An export of a tree may be the very file that its run wrote.
    if loses_nothing and is_record(_target_of(path)):
        return
    refuse_records(path, kind, overwrite=overwrite or loses_nothing)
    with _blaming(path):
        target.parent.mkdir(parents=True, exist_ok=True)
        with _replacing(target) as partial:
            partial.write_bytes(_as_bytes(content))
            put_mark(partial, target, kind)
            if legend is not None:
                put_legend(partial, target, legend)
            if target.exists():
                shutil.copymode(target, partial)


def write_json(path: Path, values: Any) -> None:
    write_atomically(path, json.dumps(values, indent=2) + "\n")


def write_picture(path: Path, picture: UInt8[np.ndarray, "height width 3"]) -> None:
    encoded = io.BytesIO()
    Image.fromarray(picture).save(encoded, "PNG")
    write_atomically(path, encoded.getvalue())


@contextlib.contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    """Yields the place for a hidden file, which then takes the place of `path`."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        yield partial
        sync(partial)
        partial.replace(path)
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


@contextlib.contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise cannot_write(path, error, "Name another place for it.") from None


def _target_of(path: Path) -> Path:
    """Follows symbolic links. Unlike `Path.resolve`, it does not raise at a loop of them."""
    return Path(os.path.realpath(path))


def _place_of(path: Path) -> Path:
    """Where to write. Links to folders are left to the system, since one into a container resolves elsewhere."""
    return _target_of(path) if path.is_symlink() else path


def _is_same_file(target: Path, given: Any) -> bool:
    """An input need not be a file: it may be unset, an id or a Python object."""
    with contextlib.suppress(OSError, TypeError):
        return target.samefile(Path(given).expanduser())
    return False


def _as_bytes(content: str | bytes) -> bytes:
    return content.encode() if isinstance(content, str) else content
