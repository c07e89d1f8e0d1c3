"""Puts a simulator's folder in its place all at once, and loses nothing of the user's."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path

from jaxdaw.envs.simulator.folder import is_simulator
from jaxdaw.errors import InputError
from jaxdaw.runs.storage.files import cannot_write, sync
from jaxdaw.runs.storage.names import is_record

_REMEDY = "Choose another folder with --out."


@contextlib.contextmanager
def placed(path: Path, *, overwrite: bool) -> Iterator[Path]:
    """Yields a hidden folder to fill, which then becomes `path`. It refuses first if that would lose anything."""
    target = Path(os.path.realpath(path))
    partial = target.parent / f".{target.name}.{secrets.token_hex(4)}.partial"
    try:
        _require_room(path, overwrite=overwrite)
        partial.mkdir(parents=True)
        yield partial
        for each in (*partial.rglob("*"), partial):
            sync(each)
        _require_room(path, overwrite=overwrite)
        _replace(target, partial)
    except OSError as error:
        raise cannot_write(path, error, _REMEDY) from None
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _require_room(path: Path, *, overwrite: bool) -> None:
    if is_record(path.absolute()):
        raise InputError(f"{path} is among the records of a run. {_REMEDY}")
    if is_simulator(path):
        if not overwrite:
            raise InputError(
                f"{path} already holds a simulator. {_REMEDY} Or replace it with --overwrite (overwrite=True in "
                "Python), after which the runs that were trained in it cannot be resumed."
            )
    elif path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise InputError(f"{path} exists, and is neither a simulator nor an empty folder. {_REMEDY}")


def _replace(target: Path, partial: Path) -> None:
    """Whatever else the user has put beside an earlier simulator stays."""
    if not is_simulator(target):
        partial.rename(target)
        return
    earlier = target.rename(partial.with_suffix(".earlier"))
    partial.rename(target)
    for kept in earlier.iterdir():
        if not (target / kept.name).exists():
            kept.rename(target / kept.name)
    shutil.rmtree(earlier)
