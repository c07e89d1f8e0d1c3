"""Packs the modules of a user's environment as bytes, for machines that share no disk."""

import ast
import importlib.machinery
import site
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jaxdaw.envs.host.source import HostEnv
from jaxdaw.errors import InputError

Files = dict[str, bytes]
"""The contents of files, by their relative paths."""
MOST_MODULE_BYTES = 100_000_000


def modules_of(source: HostEnv) -> Files:
    """The modules of an environment's id, factory and entry point. A script's own classes travel in the pickle."""
    make: Any = source.make
    makers = [make.func, *(getattr(spec, "entry_point", None) for spec in make.args)]
    ids = {source.name}
    for maker in makers:
        ids.add(maker if isinstance(maker, str) else f"{getattr(maker, '__module__', '')}:")
    files: Files = {}
    for env_id in ids:
        if not env_id.startswith(("jaxdaw.", "__main__:")):
            files |= pack_module(env_id)
    return files


def pack_module(env: str) -> Files:
    """The module of an id such as `module:Name`, unless it is installed, with those beside it that it imports."""
    module = env.removeprefix("gymnasium/").rpartition(":")[0]
    top = _top_level_path(module)
    if top is None or is_installed(top):
        return {}
    folder = top.parent
    paths = []
    for name in _local_modules_needed(top):
        paths.append(folder / f"{name}.py")
        paths.extend((folder / name).rglob("*"))
    paths = [path for path in paths if path.is_file() and "__pycache__" not in path.parts]
    size = sum(path.stat().st_size for path in paths)
    if size > MOST_MODULE_BYTES:
        raise InputError(f"{module}'s files take {size / 1e6:,.0f} MB, too much to send. Install it on the nodes.")
    return read_files(folder, paths)


def read_files(root: Path, paths: list[Path]) -> Files:
    """Reads the files among `paths`, apart from hidden ones and those in hidden folders."""
    files = {}
    for path in paths:
        if not path.is_file():
            continue
        relative = path.relative_to(root)
        if not any(part.startswith(".") for part in relative.parts):
            files[relative.as_posix()] = path.read_bytes()
    return files


def _top_level_path(module: str) -> Path | None:
    """The file of a module, or the folder of the outermost package that holds it."""
    spec = importlib.machinery.PathFinder.find_spec(module.partition(".")[0], [*sys.path, str(Path.cwd())])
    if not module or spec is None:
        return None
    if spec.submodule_search_locations:
        return Path(next(iter(spec.submodule_search_locations)))
    return Path(spec.origin or "")


def is_installed(path: Path) -> bool:
    return any(path.is_relative_to(folder) for folder in (*site.getsitepackages(), site.getusersitepackages()))


def _local_modules_needed(top: Path) -> set[str]:
    """The name of `top`, and those of the modules and packages beside it that it imports, directly or not."""
    needed = {top.stem}
    unread = [top]
    while unread:
        for name in set(_imported_names(unread.pop())) - needed:
            package = top.parent / name
            file = top.parent / f"{name}.py"
            if (package / "__init__.py").is_file():
                needed.add(name)
                unread.append(package)
            elif file.is_file():
                needed.add(name)
                unread.append(file)
    return needed


def _imported_names(path: Path) -> Iterator[str]:
    """The top-level names in the import statements of a file, or of every file in a folder."""
    files = path.rglob("*.py") if path.is_dir() else [path]
    for file in files:
        try:
            tree = ast.parse(file.read_bytes())
        except (SyntaxError, ValueError):
            continue  # Importing it will give the better message, if it matters.
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and node.level == 0:
                yield node.module.partition(".")[0]
