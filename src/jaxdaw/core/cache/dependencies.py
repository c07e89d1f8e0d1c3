"""What a program depends on, beside its arguments: the machine, JAX's settings, and the code that is traced."""

import functools
import importlib
import itertools
import os
import platform
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import jaxlib.version
import psutil

from jaxdaw.core.cache.describing import TRACED_LIBRARIES, Indescribable, digest
from jaxdaw.core.cores import core_count, threads_of

_VARIABLES = ("XLA_", "TF_", "LIBTPU_", "NVIDIA_TF32", "EQX_")
_IDLE_OPTIONS = ("cache", "jax_log", "jax_platforms", "jax_default_device")
_PROCESSOR_FIELDS = ("vendor_id", "cpu family", "model", "flags", "Features", "CPU implementer", "CPU part")
_WRITTEN_IN_PYTHON = ("jaxdaw", "jax", "equinox", "optax")


def compiler_facts(device: Any) -> Any:
    """All that decides what XLA makes of a lowered program."""
    options = {name: value for name, value in jax.config.values.items() if not any(map(name.count, _IDLE_OPTIONS))}
    variables = {name: value for name, value in os.environ.items() if name.startswith(_VARIABLES)}
    client = device.client
    return [
        [sys.version, jax.__version__, jaxlib.version.__version__],
        [sorted(options.items()), sorted(variables.items())],
        [client.platform, client.platform_version, device.device_kind, device.id, jax.default_backend()],
        # XLA divides large operations among the threads that it has, which changes their rounding.
        [_processor(), core_count(), threads_of(device)],
    ]


@functools.cache
def installed_code() -> str:
    """A digest of jaxdaw's files and its libraries', as they were when this process imported them."""
    files = unedited_files()
    versions = [getattr(importlib.import_module(name), "__version__", None) for name in TRACED_LIBRARIES]
    return digest([files, versions, sys.flags.optimize])


def unedited_files() -> list[tuple[str, int, int]]:
    """A file that is newer than this process may not be the one that it imported."""
    folders = [folder for name in _WRITTEN_IN_PYTHON for folder in importlib.import_module(name).__path__]
    files = sorted(itertools.chain.from_iterable(map(_source_files, folders)))
    path, modified, _ = max(files, key=lambda file: file[1])
    if modified / 1e9 >= psutil.Process().create_time():
        raise Indescribable(path)
    return files


def _source_files(folder: str) -> Iterator[tuple[str, int, int]]:
    with os.scandir(folder) as listing:
        for entry in listing:
            if entry.name.endswith(".py"):
                status = entry.stat()
                yield entry.path, status.st_mtime_ns, status.st_size
            elif entry.is_dir() and entry.name != "__pycache__":
                yield from _source_files(entry.path)


@functools.cache
def _processor() -> list[str]:
    """Where its features cannot be read, the machine's name stands for them."""
    try:
        with Path("/proc/cpuinfo").open() as file:
            lines = [line for line in itertools.takewhile(str.strip, file) if line.startswith(_PROCESSOR_FIELDS)]
    except OSError:
        lines = []
    return [platform.machine(), *(lines or [platform.node()])]
