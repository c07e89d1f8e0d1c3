"""The cache's files. Loading one runs code, so none is read that another user could have written.

The cache only ever saves time: whatever goes wrong with a file counts as its absence.
"""

import contextlib
import hashlib
import os
import stat
import tempfile
from pathlib import Path

import jax

_MOST_BYTES = 2**29
# Small entries count as this large, so that the folder stays quick to list.
_LEAST_BYTES = 2**16
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def cache_folder() -> Path | None:
    """Returns the folder, which it makes if need be, or `None` if the cache is off or is not this user's alone."""
    if not jax.config.values["jax_enable_compilation_cache"] or os.name != "posix":
        return None
    try:
        folder = _home() / "jaxdaw" / "programs"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return folder if _is_private(folder.stat()) else None
    except (OSError, RuntimeError):  # The second is for a user with no home.
        return None


def read_entry(folder: Path, name: str) -> bytes | None:
    try:
        with open(folder / name, "rb", opener=_open_plain_file) as file:
            if not _is_private(os.fstat(file.fileno())):
                return None
            checksum = file.read(_CHECKSUM_BYTES)
            content = file.read()
    except OSError:
        return None
    if checksum != _checksum(name, content):
        return None
    with contextlib.suppress(OSError):
        os.utime(folder / name)
    return content


def write_entry(folder: Path, name: str, content: bytes) -> None:
    """Other processes see the whole entry or none of it. Those that were used longest ago make room."""
    chosen = jax.config.values["jax_compilation_cache_max_size"]
    most_bytes = _MOST_BYTES if chosen < 0 else chosen
    if len(content) > most_bytes:
        return
    with contextlib.suppress(OSError):
        descriptor, unfinished = tempfile.mkstemp(dir=folder)
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(_checksum(name, content))
                file.write(content)
            Path(unfinished).replace(folder / name)
        finally:
            Path(unfinished).unlink(missing_ok=True)
        _trim(folder, most_bytes)


def _home() -> Path:
    chosen = jax.config.values["jax_compilation_cache_dir"]
    if chosen and "://" not in str(chosen):
        return Path(chosen).expanduser()
    usual = Path(os.environ.get("XDG_CACHE_HOME", ""))
    return usual if usual.is_absolute() else Path.home() / ".cache"


def _open_plain_file(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK)


def _is_private(status: os.stat_result) -> bool:
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _checksum(name: str, content: bytes) -> bytes:
    """It covers the name, so that one entry cannot pass for another."""
    checksum = hashlib.sha256(name.encode())
    checksum.update(content)
    return checksum.digest()


def _trim(folder: Path, most_bytes: int) -> None:
    files = []
    with os.scandir(folder) as listing:
        for entry in listing:
            with contextlib.suppress(FileNotFoundError):  # Another process is trimming too.
                status = entry.stat(follow_symlinks=False)
                files.append((status.st_mtime_ns, status.st_size, entry.path))
    total = 0
    for _, size, path in sorted(files, reverse=True):
        total += max(size, _LEAST_BYTES)
        if total > most_bytes:
            Path(path).unlink(missing_ok=True)
