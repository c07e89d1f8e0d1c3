"""Packs run folders as bytes and unpacks them, for machines that share no disk."""

import shutil
from pathlib import Path

from jaxdaw.envs.host.modules import Files, read_files
from jaxdaw.errors import RunError
from jaxdaw.runs.storage.files import write_atomically
from jaxdaw.runs.storage.folder import newest_first, remove_old
from jaxdaw.runs.storage.names import CHECKPOINTS, SUMMARY


def pack_run(run: Path, *, checkpoints: int) -> Files:
    """Reads a run's files, with that many of its newest checkpoints.

    The run may be training, so the order of reading matters. Logs that are ahead of a checkpoint are cut back on
    resuming, but a summary must never be ahead of it.
    """
    summary = read_files(run, [run / SUMMARY])
    checkpoint_files = {}
    for checkpoint in newest_first(run / CHECKPOINTS)[:checkpoints]:
        for path in list(checkpoint.iterdir()):
            checkpoint_files[path.relative_to(run).as_posix()] = path.read_bytes()
    other_paths = [path for path in run.rglob("*") if path.relative_to(run).parts[0] != CHECKPOINTS]
    return read_files(run, other_paths) | summary | checkpoint_files


def unpack(files: Files, folder: Path) -> None:
    """Writes the logs, then the checkpoints, then the summary, so that a kill leaves a run that can be resumed."""
    if any(not (folder / name).resolve().is_relative_to(folder.resolve()) for name in files):
        raise RunError(f"A file for {folder} would land outside it.")
    by_step: dict[str, Files] = {}
    for name in sorted(files):
        if name.startswith(f"{CHECKPOINTS}/"):
            step = Path(name).parts[1]
            by_step.setdefault(step, {})[Path(name).name] = files[name]
        elif name != SUMMARY:
            _write(folder / name, files[name])
    for step in sorted(by_step, key=int):
        _write_checkpoint(folder / CHECKPOINTS / step, by_step[step])
    remove_old(folder / CHECKPOINTS)
    if SUMMARY in files:
        _write(folder / SUMMARY, files[SUMMARY])


def _write_checkpoint(checkpoint: Path, files: Files) -> None:
    """Fills another folder and renames it, so that a checkpoint is whole or absent."""
    partial = checkpoint.with_name(".partial")
    shutil.rmtree(partial, ignore_errors=True)
    for name, content in files.items():
        _write(partial / name, content)
    shutil.rmtree(checkpoint, ignore_errors=True)
    partial.rename(checkpoint)


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, content)
