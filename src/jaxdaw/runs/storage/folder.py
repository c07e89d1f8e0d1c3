"""The run folder, and who may write it."""

import contextlib
import json
import os
import re
import shlex
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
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

_CHECKPOINTS_KEPT = 2


def newest_first(checkpoints: Path) -> list[Path]:
    """Returns the checkpoints by falling step. One that was being replaced, under a leading zero, follows its step."""
    found = [path for path in checkpoints.glob("*") if path.name.isdecimal()]
    return sorted(found, key=lambda path: (-int(path.name), len(path.name)))


def remove_old(checkpoints: Path) -> None:
    """Removes all but the newest two checkpoints."""
    for old in newest_first(checkpoints)[_CHECKPOINTS_KEPT:]:
        remove_checkpoint(old)


def remove_checkpoint(old: Path) -> None:
    """Removes a checkpoint, after moving aside any file that the user put in it."""
    users_files = [path for path in old.glob("[!.]*") if not CHECKPOINT_FILE.fullmatch(path.name)]
    if users_files:
        aside = Path(tempfile.mkdtemp(prefix=f"from-{int(old.name)}-", dir=old.parent))
        for path in users_files:
            path.rename(aside / path.name)
    # The rename means that a kill cannot leave half a checkpoint under a proper name.
    shutil.rmtree(old.rename(old.parent / PARTIAL))


def working_folder() -> Path:
    """Returns the working folder, so that relative paths can keep their meaning if an environment changes it."""
    try:
        return Path.cwd()
    except OSError:  # It has been deleted.
        return Path()


def _make_unique_folder(label: str, home: Path) -> Path:
    """Makes a folder under `runs/` whose name has the label and the time, and a number if another has those too."""
    parent = Path("runs")
    (home / parent).mkdir(exist_ok=True)
    stem = re.sub(r"[^a-z0-9]+", "-", label.lower())[:60] + time.strftime("-%Y%m%d-%H%M%S")
    candidate = parent / stem
    number = 1
    while True:
        with contextlib.suppress(FileExistsError):
            (home / candidate).mkdir()
            return candidate
        number += 1
        candidate = parent / f"{stem}-{number}"


@dataclass(frozen=True)
class Folder:
    """The folder of one run. `folder / name` is the path of a file in it."""

    given: Path
    home: Path = field(default_factory=working_folder)
    """The working folder in which the path was given."""

    @property
    def path(self) -> Path:
        """The path as it was given, for as long as that leads here."""
        return self.given if working_folder() == self.home else self.whole_path

    @property
    def whole_path(self) -> Path:
        return self.home / self.given

    @staticmethod
    def existing(path: str | os.PathLike) -> "Folder":
        """Returns the run folder at `path`, and raises if there is none."""
        folder = Folder(Path(path).expanduser())
        if not folder.path.is_dir():
            raise InputError(f"There is no run folder {folder.path}.")
        if not (folder / CONFIG).is_file():
            raise InputError(f"{folder.path} is not a run folder: it has no {CONFIG}.")
        return folder

    @staticmethod
    def create(path: str | os.PathLike | None, label: str, home: Path | None = None) -> "Folder":
        """Makes the folder `path`, or for `None` a new one under `runs/` that is named after `label`."""
        home = home or working_folder()
        if path is not None and is_record(home / Path(path).expanduser()):
            raise InputError(f"{path} is among the records of another run. Choose another folder with --out.")
        try:
            if path is None:
                return Folder(_make_unique_folder(label, home), home)
            chosen = Path(path).expanduser()
            (home / chosen).mkdir(parents=True, exist_ok=True)
            return Folder(chosen, home)
        except OSError as error:
            raise cannot_write(Path(path or "runs"), error, "Choose another folder with --out.") from None

    def __truediv__(self, name: str) -> Path:
        return self.whole_path / name

    @property
    def resume_command(self) -> str:
        return f"jaxdaw resume {shlex.quote(str(self.path))}"

    def require_unused(self, further: Iterable[str] = ()) -> None:
        """Raises if a new run would overwrite a file here. `further` names files that only this run will write."""
        has_started = (self / SUMMARY).exists() or (self / CHECKPOINTS).exists()
        if self._holds_baseline():
            raise InputError(f"{self.path} already holds a run, which is a baseline. Choose another folder with --out.")
        if (self / CONFIG).exists() and has_started:
            raise InputError(
                f"{self.path} already holds a run. Continue it with `{self.resume_command}`, "
                "or choose another folder with --out."
            )
        for name in (CONFIG, SUMMARY, CHECKPOINTS, METRICS, EVALUATIONS, TIMING, RESULTS, CURVE, OUTPUTS, *further):
            if (self / name).exists():
                raise InputError(
                    f"{self.path / name} exists, and a run would overwrite it. Choose another folder with --out, "
                    "or use `jaxdaw resume` if it belongs to a run."
                )

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other processes from writing here. The system releases the lock of a process that is killed."""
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
        """Returns the error for a folder that refuses writes before any training."""
        if (self / CONFIG).exists():
            return cannot_write(self.path, error, "Make it writable, or copy it elsewhere and resume the copy.")
        return cannot_write(self.path, error, "Choose another folder with --out.")

    def copy_records(self) -> Path:
        """Copies the logs and the summary to a new folder inside this one, and returns that folder."""
        aside = Path(tempfile.mkdtemp(prefix="earlier-", dir=self.path))
        logs = [self / name for name in (SUMMARY, METRICS, EVALUATIONS, TIMING)]
        for path in (*logs, *self.path.glob("results*.csv")):
            if path.is_file():
                shutil.copyfile(path, aside / path.name)
        return aside

    def require_no_lost_checkpoint(self) -> None:
        """Raises if this run, which has no checkpoint, once had one."""
        if self._holds_baseline():
            raise InputError(f"{self.path} is a baseline that was not saved whole. Run `jaxdaw baseline` again.")
        # The summary leaves step 0 only once a checkpoint is written.
        if steps := self.read_summary().get("steps"):
            raise InputError(
                f"{self.path} made {steps:,} steps, but its {CHECKPOINTS}/ is missing or empty. Restore it, or train "
                f"a new run with `jaxdaw train {shlex.quote(str(self.path / CONFIG))}`. Its logs still make a report."
            )

    def _holds_baseline(self) -> bool:
        with contextlib.suppress(InputError):
            return self.read_config().is_baseline
        return False

    def read_config(self) -> Config:
        values = read_mapping(self / CONFIG)
        try:
            return config_from_dict(values)
        except InputError as error:
            raise InputError(f"{self.path / CONFIG}: {error}") from None

    def write_config(self, config: Config) -> None:
        write_atomically(self / CONFIG, dump_yaml(config.as_dict()))

    def read_summary(self) -> dict[str, Any]:
        """Returns the summary, or an empty one if it is missing or damaged. `resume` writes it again."""
        try:
            summary = json.loads((self / SUMMARY).read_bytes())
        except (OSError, ValueError):
            return {}
        if not isinstance(summary, dict) or not isinstance(summary.get("steps", 0), int):
            return {}
        return summary
