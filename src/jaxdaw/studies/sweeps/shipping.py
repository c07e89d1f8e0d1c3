"""Run folders as bytes, for machines that share no disk."""

import shutil
from pathlib import Path

from jaxdaw.envs.host.modules import Files, read_files
from jaxdaw.errors import RunError
from jaxdaw.runs.storage.files import write_atomically
from jaxdaw.runs.storage.folder import newest_first, remove_old
from jaxdaw.runs.storage.names import CHECKPOINTS, SUMMARY


def pack_run(run: Path, checkpoints: int) -> Files:
    """With that many of the newest checkpoints. The run may be training, so the order of reading matters.

    Logs that are ahead of a checkpoint are cut back on resuming. A summary must never be ahead of it.
    """
    files = read_files(run, [run / SUMMARY])
    for checkpoint in newest_first(run / CHECKPOINTS)[:checkpoints]:
        files |= {path.relative_to(run).as_posix(): path.read_bytes() for path in list(checkpoint.iterdir())}
    return read_files(run, [path for path in run.rglob("*") if path.relative_to(run).parts[0] != CHECKPOINTS]) | files


def unpack(files: Files, folder: Path) -> None:
    """A kill at any moment leaves a run that can be resumed: logs land first, then checkpoints, then the summary."""
    if any(not (folder / name).resolve().is_relative_to(folder.resolve()) for name in files):
        raise RunError(f"A file for {folder} would land outside it.")
    partial, saved = folder / CHECKPOINTS / ".partial", sorted(n for n in files if n.startswith(f"{CHECKPOINTS}/"))
    for name in sorted(files.keys() - {*saved, SUMMARY}):
        _write(folder / name, files[name])
    for step in sorted({Path(name).parts[1] for name in saved}, key=int):
        shutil.rmtree(partial, ignore_errors=True)
        for name in [name for name in saved if Path(name).parts[1] == step]:
            _write(partial / Path(name).name, files[name])
        shutil.rmtree(partial.with_name(step), ignore_errors=True)
        partial.rename(partial.with_name(step))
    remove_old(folder / CHECKPOINTS)
    if SUMMARY in files:
        _write(folder / SUMMARY, files[SUMMARY])


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, content)
