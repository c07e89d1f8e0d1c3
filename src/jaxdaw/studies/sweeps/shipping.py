"""Run folders and users' modules as bytes, for machines that share no disk."""

import importlib.machinery
import modulefinder
import shutil
import site
import sys
from pathlib import Path

from jaxdaw.errors import InputError, RunError
from jaxdaw.runs.storage.files import write_atomically
from jaxdaw.runs.storage.folder import newest_first, remove_old
from jaxdaw.runs.storage.names import CHECKPOINTS, SUMMARY

Files = dict[str, bytes]
MOST_MODULE_BYTES = 100_000_000


def pack_run(run: Path, checkpoints: int) -> Files:
    """With that many of the newest checkpoints. The run may be training, so the order of reading matters.

    Logs that are ahead of a checkpoint are cut back on resuming. A summary must never be ahead of it.
    """
    files = _read(run, [run / SUMMARY])
    for checkpoint in newest_first(run / CHECKPOINTS)[:checkpoints]:
        files |= {path.relative_to(run).as_posix(): path.read_bytes() for path in list(checkpoint.iterdir())}
    return _read(run, [path for path in run.rglob("*") if path.relative_to(run).parts[0] != CHECKPOINTS]) | files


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


def pack_module(env: str) -> Files:
    """The module of an id such as `module:Name`, unless it is installed, with those beside it that it imports."""
    module = env.removeprefix("gymnasium/").rpartition(":")[0]
    spec = importlib.machinery.PathFinder.find_spec(module.partition(".")[0], [*sys.path, str(Path.cwd())])
    if not module or spec is None:
        return {}
    top = Path(next(iter(spec.submodule_search_locations or [spec.origin or ""])))
    if any(top.is_relative_to(installed) for installed in (*site.getsitepackages(), site.getusersitepackages())):
        return {}
    finder = modulefinder.ModuleFinder([str(top.parent)])
    for source in top.rglob("*.py") if top.is_dir() else [top]:
        try:
            finder.load_file(str(source))
        except (SyntaxError, ImportError, AttributeError):
            continue  # Importing it will give the better message, if it matters.
    names = {top.stem, *(name.partition(".")[0] for name in finder.modules)}
    paths = [path for name in names for path in (top.parent / f"{name}.py", *(top.parent / name).rglob("*"))]
    paths = [path for path in paths if path.is_file() and "__pycache__" not in path.parts]
    if (size := sum(path.stat().st_size for path in paths)) > MOST_MODULE_BYTES:
        raise InputError(f"{module}'s files take {size / 1e6:,.0f} MB, too much to send. Install it on the nodes.")
    return _read(top.parent, paths)


def _read(root: Path, paths: list[Path]) -> Files:
    named = {path.relative_to(root).as_posix(): path for path in paths if path.is_file()}
    return {name: path.read_bytes() for name, path in named.items() if "/." not in f"/{name}"}


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, content)
