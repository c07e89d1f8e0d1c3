"""The run folder, and who may write it."""

import contextlib
import itertools
import json
import os
import re
import shlex
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock

from jaxdaw.errors import InputError
from jaxdaw.runs.storage.files import cannot_write, write_atomically
from jaxdaw.runs.storage.names import (
    CHECKPOINT_FILE,
    CHECKPOINTS,
    CONFIG,
    CURVE,
    EVALUATIONS,
    LOCK,
    METRICS,
    OUTPUTS,
    PARTIAL,
    RESULTS,
    SUMMARY,
    TIMING,
    is_record,
)
from jaxdaw.settings.config import Config
from jaxdaw.settings.sources import config_from_dict
from jaxdaw.settings.yaml_files import dump_yaml, read_mapping

_KEPT = 2


def newest_first(checkpoints: Path) -> list[Path]:
    found = [path for path in checkpoints.glob("*") if path.name.isdecimal()]
    return sorted(found, key=lambda path: (-int(path.name), len(path.name)))


def remove_old(checkpoints: Path) -> None:
    for old in newest_first(checkpoints)[_KEPT:]:
        remove_checkpoint(old)


def remove_checkpoint(old: Path) -> None:
    """Keeps any file that the user put in it."""
    if theirs := [path for path in old.glob("[!.]*") if not CHECKPOINT_FILE.fullmatch(path.name)]:
        aside = Path(tempfile.mkdtemp(prefix=f"from-{int(old.name)}-", dir=old.parent))
        for path in theirs:
            path.rename(aside / path.name)
    # The rename means that a kill cannot leave half a checkpoint under a proper name.
    shutil.rmtree(old.rename(old.parent / PARTIAL))


@dataclass(frozen=True)
class Folder:
    path: Path

    @staticmethod
    def existing(path: str | os.PathLike) -> "Folder":
        folder = Folder(Path(path).expanduser())
        if not folder.path.is_dir():
            raise InputError(f"There is no run folder {folder.path}.")
        if not (folder / CONFIG).is_file():
            raise InputError(f"{folder.path} is not a run folder: it has no {CONFIG}.")
        return folder

    @staticmethod
    def create(path: str | os.PathLike | None, label: str) -> "Folder":
        """Makes `path`, or else a folder under `runs/` whose name no other has."""
        if path is not None and is_record(Path(path).expanduser()):
            raise InputError(f"{path} is among the records of another run. Choose another folder with --out.")
        try:
            if path is not None:
                Path(path).expanduser().mkdir(parents=True, exist_ok=True)
                return Folder(Path(path).expanduser())
            Path("runs").mkdir(exist_ok=True)
            stem = re.sub(r"[^a-z0-9]+", "-", label.lower())[:60] + time.strftime("-%Y%m%d-%H%M%S")
            for number in itertools.count(1):
                candidate = Path("runs", stem if number == 1 else f"{stem}-{number}")
                with contextlib.suppress(FileExistsError):
                    candidate.mkdir()
                    return Folder(candidate)
            raise AssertionError
        except OSError as error:
            raise cannot_write(Path(path or "runs"), error, "Choose another folder with --out.") from None

    def __truediv__(self, name: str) -> Path:
        return self.path / name

    @property
    def resume_command(self) -> str:
        return f"jaxdaw resume {shlex.quote(str(self.path))}"

    def require_unused(self, further: Iterable[str] = ()) -> None:
        """`further` are files that this run will write, and others do not."""
        if (self / CONFIG).exists() and ((self / SUMMARY).exists() or (self / CHECKPOINTS).exists()):
            raise InputError(
                f"{self.path} already holds a run. Continue it with `{self.resume_command}`, "
                "or choose another folder with --out."
            )
        for name in (CONFIG, SUMMARY, CHECKPOINTS, METRICS, EVALUATIONS, TIMING, RESULTS, CURVE, OUTPUTS, *further):
            if (self / name).exists():
                raise InputError(
                    f"{self / name} exists, and a run would overwrite it. Choose another folder with --out, "
                    "or use `jaxdaw resume` if it belongs to a run."
                )

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """The system releases the lock when its process dies, so a kill leaves none behind."""
        lock = filelock.FileLock(self / LOCK, timeout=0)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise InputError(f"Another process is writing to {self.path}. Wait for it, or stop it.") from None
        except OSError as error:
            raise self.cannot_write(error) from None
        try:
            yield
        finally:
            lock.release()

    def cannot_write(self, error: OSError) -> Exception:
        """The error for a folder that refuses writes before any training."""
        if (self / CONFIG).exists():
            return cannot_write(self.path, error, "Make it writable, or copy it elsewhere and resume the copy.")
        return cannot_write(self.path, error, "Choose another folder with --out.")

    def copy_records(self) -> Path:
        """Copies the logs and the summary to a new folder inside this one."""
        aside = Path(tempfile.mkdtemp(prefix="earlier-", dir=self.path))
        logs = [self / name for name in (SUMMARY, METRICS, EVALUATIONS, TIMING)]
        for path in (*logs, *self.path.glob("results*.csv")):
            if path.is_file():
                shutil.copyfile(path, aside / path.name)
        return aside

    def require_no_lost_checkpoint(self) -> None:
        """For a run without one. The summary leaves step 0 only once a checkpoint is written."""
        if steps := self.read_summary().get("steps"):
            raise InputError(
                f"{self.path} made {steps:,} steps, but its {CHECKPOINTS}/ is missing or empty. Restore it, or train "
                f"a new run with `jaxdaw train {shlex.quote(str(self / CONFIG))}`. Its logs still make a report."
            )

    def read_config(self) -> Config:
        values = read_mapping(self / CONFIG)
        try:
            return config_from_dict(values)
        except InputError as error:
            raise InputError(f"{self / CONFIG}: {error}") from None

    def write_config(self, config: Config) -> None:
        write_atomically(self / CONFIG, dump_yaml(config.as_dict()))

    def read_summary(self) -> dict[str, Any]:
        """Empty if the summary is missing or damaged. `resume` writes it again."""
        try:
            summary = json.loads((self / SUMMARY).read_bytes())
        except (OSError, ValueError):
            return {}
        return summary if isinstance(summary, dict) and isinstance(summary.get("steps", 0), int) else {}
