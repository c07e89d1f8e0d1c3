"""Checkpoints: a folder of safetensors files and a JSON manifest with their checksums, renamed into place."""

import errno
import functools
import json
import os
import re
import shutil
import tempfile
import warnings
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from jaxdaw.core.naming import with_matched_names
from jaxdaw.core.outputs import BEST_POLICY
from jaxdaw.core.packing import Arrays
from jaxdaw.core.spaces import Spaces
from jaxdaw.errors import InputError, RunWarning
from jaxdaw.runs.storage.arrays import inside, is_under, repacked, stacked
from jaxdaw.runs.storage.files import sync, write_json
from jaxdaw.runs.storage.folder import newest_first, remove_checkpoint, remove_old
from jaxdaw.runs.storage.migrations import CHECKPOINT_FORMATS, renamed, stored_layout
from jaxdaw.runs.storage.names import MANIFEST, PARTIAL, POLICIES
from jaxdaw.settings.config import Config
from jaxdaw.settings.sources import config_from_dict


@dataclass(frozen=True)
class Checkpoint:
    """A run at one step: the policies of all its seeds in one file, and each seed's whole state in another."""

    path: Path
    config: Config
    spaces: Spaces
    step: int
    failed: dict[int, int]
    """The step at which each failed seed diverged."""
    manifest: dict[str, Any] = field(repr=False, compare=False)
    """The manifest has the `layouts` of packed fields, and the paths that are `left_out` of the states.
    It may also say how the `best` policies were chosen, and what the run's `origin` was."""
    held_policies: Arrays | None = field(default=None, repr=False, compare=False)
    """The policies, read at once for a reader without the lock. A run in training may delete their file."""

    def policies(self) -> Arrays:
        """Returns the arrays of the policies, each with a row for each seed."""
        if self.held_policies is not None:
            return self.held_policies
        return safetensors.numpy.load_file(self.path / POLICIES)

    def has_state(self, seed: int) -> bool:
        """Says whether the seed's state is there and whole, which a reader of the policies alone has not checked."""
        path = self.path / _state_name(seed)
        return path.exists() and _fingerprint(path) == self.manifest["files"][path.name]

    def state(self, seed: int, leaving_out: Sequence[str] = ()) -> Arrays:
        """Returns one seed's state. What lies under the paths in `leaving_out` is not even read."""
        with safetensors.safe_open(self.path / _state_name(seed), "numpy") as file:
            names = [name for name in file.keys() if not is_under(name, leaving_out)]  # noqa: SIM118
            return renamed({name: file.get_tensor(name) for name in names}, self.manifest)

    def best_state(self, seed: int) -> Arrays | None:
        """Returns the part of a state that a seed had at its best policy, or `None` if it is missing or damaged."""
        path = self.path / _best_name(seed)
        if not path.exists() or _fingerprint(path) != self.manifest["files"].get(path.name):
            return None
        return renamed(inside(safetensors.numpy.load_file(path), BEST_POLICY), self.manifest)

    def states(self, seeds: Iterable[int], template: Any) -> Arrays:
        """Returns the states of `seeds`, with a row for each seed, and with packed fields in `template`'s order."""
        arrays = stacked([self.state(seed) for seed in seeds])
        return repacked(template, arrays, functools.partial(stored_layout, self.manifest))

    def write(
        self, policies: Arrays, states: Iterable[tuple[int, Arrays]], best_states: Iterable[tuple[int, Arrays]] = ()
    ) -> None:
        """Writes this checkpoint, and only then removes the older ones beyond the last two."""
        parent = self.path.parent
        parent.mkdir(exist_ok=True)
        partial = parent / PARTIAL
        shutil.rmtree(partial, ignore_errors=True)
        # A checkpoint of this very step waits under a leading zero, where it is still found after a kill.
        replaced = self.path.with_name(f"0{self.path.name}")
        if self.path.exists():
            _discard(replaced)
        partial.mkdir()
        try:
            files = {POLICIES: _save(policies, partial / POLICIES)}
            for seed, arrays in states:
                files[_state_name(seed)] = _save(arrays, partial / _state_name(seed))
            for seed, arrays in best_states:
                named = {f"{BEST_POLICY}.{name}": array for name, array in arrays.items()}
                files[_best_name(seed)] = _save(named, partial / _best_name(seed))
            write_json(partial / MANIFEST, self._whole_manifest(files))
            sync(partial)
            if self.path.exists():
                self.path.rename(replaced)
            partial.rename(self.path)
            sync(parent)
            _discard(replaced)
            remove_old(parent)
        finally:
            shutil.rmtree(partial, ignore_errors=True)

    def _whole_manifest(self, files: dict[str, dict[str, int]]) -> dict[str, Any]:
        """Returns the manifest as it is stored. `files` has the fingerprint of each file by its name."""
        stamp = CHECKPOINT_FORMATS.stamp
        manifest = {
            **stamp,
            **{name: value for name, value in self.manifest.items() if name not in stamp},
            "step": self.step,
            "failed": {str(seed): step for seed, step in self.failed.items()},
            "config": self.config.as_dict(),
            "spaces": self.spaces.as_dict(),
            "files": files,
        }
        return manifest | {"crc32": _checksum(manifest)}


def latest_checkpoint(parent: Path, *, with_states: bool) -> Checkpoint | None:
    """Returns the newest whole checkpoint in `parent`, or `None` if there never was one.

    Unless `with_states`, only the policies are held to their checksum, and they are read at once.
    """
    problems: list[str] = []
    candidates = newest_first(parent)
    while candidates:
        path = candidates.pop(0)
        try:
            manifest = _verified_manifest(path, with_states)
            policies = None if with_states else safetensors.numpy.load((path / POLICIES).read_bytes())
        except InputError:
            raise
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            present = newest_first(parent)
            if path in present:
                problems.append(f"{path} is damaged ({error})")
            else:
                # A run that is training has replaced it, so the search starts again.
                problems = []
                candidates = present
            continue
        if problems:
            warnings.warn(f"{'; '.join(problems)}. Falling back to {path}.", RunWarning, stacklevel=2)
        return _from_manifest(path, manifest, policies)
    if problems:
        raise InputError(f"No checkpoint is whole: {'; '.join(problems)}. Restore a copy, or train again.")
    return None


def tidy(checkpoint: Checkpoint) -> None:
    """Clears what a kill left, and moves damaged checkpoints past this one out of the way without deleting them."""
    parent = checkpoint.path.parent
    shutil.rmtree(parent / PARTIAL, ignore_errors=True)
    for path in newest_first(parent):
        if int(path.name) > int(checkpoint.path.name):
            path.rename(Path(tempfile.mkdtemp(prefix="damaged-", dir=parent.parent)) / path.name)
    remove_old(parent)


def _from_manifest(path: Path, manifest: dict[str, Any], policies: Arrays | None) -> Checkpoint:
    config = config_from_dict(manifest["config"])
    spaces = Spaces.from_dict(manifest["spaces"])
    if manifest.get("names_as_listed"):
        spaces = with_matched_names(spaces)
    return Checkpoint(
        path=path,
        config=config,
        spaces=spaces,
        step=manifest["step"],
        failed={int(seed): step for seed, step in manifest["failed"].items()},
        manifest=manifest,
        held_policies=policies,
    )


def _discard(path: Path) -> None:
    if path.exists():
        remove_checkpoint(path)


def _verified_manifest(path: Path, with_states: bool) -> dict[str, Any]:
    """Returns a checkpoint's manifest in the current format, and raises if it or a file that it lists is damaged."""
    try:
        manifest = json.loads((path / MANIFEST).read_bytes())
    except ValueError:
        raise ValueError(f"{MANIFEST} is not JSON") from None
    # A newer format may have another checksum, and deserves to be named all the same.
    CHECKPOINT_FORMATS.refuse_newer(manifest, path)
    if manifest.pop("crc32", None) != _checksum(manifest):
        raise ValueError(f"{MANIFEST} fails its checksum")
    for name, recorded in manifest["files"].items():
        file = path / Path(name).name
        if with_states or name == POLICIES:
            if _fingerprint(file) != recorded:
                raise ValueError(f"{name} fails its checksum")
        elif file.exists() and file.stat().st_size != recorded["bytes"]:
            raise ValueError(f"{name} has the wrong size")
    return CHECKPOINT_FORMATS.upgraded(manifest, path)


def _save(arrays: Arrays, path: Path) -> dict[str, int]:
    """Writes `arrays` through to the disk, and returns the file's fingerprint."""
    try:
        # safetensors silently scrambles an array that is not contiguous.
        safetensors.numpy.save_file({name: np.asarray(x, order="C") for name, x in arrays.items()}, path)
    except safetensors.SafetensorError as error:
        # It gives the system's error only as text.
        if found := re.search(r"os error (\d+)", str(error)):
            number = int(found[1])
            raise OSError(number, os.strerror(number), str(path)) from error
        raise OSError(errno.EIO, str(error), str(path)) from error
    # safetensors makes a file that only its owner can read, whatever the umask.
    path.chmod(path.parent.stat().st_mode & 0o666)
    sync(path)
    return _fingerprint(path)


def _fingerprint(path: Path) -> dict[str, int]:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(2**22):
            checksum = zlib.crc32(block, checksum)
    return {"bytes": path.stat().st_size, "crc32": checksum}


def _checksum(manifest: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(manifest).encode())


def _state_name(seed: int) -> str:
    return f"state-{seed}.safetensors"


def _best_name(seed: int) -> str:
    return f"best-{seed}.safetensors"
