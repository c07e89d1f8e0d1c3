"""The modules of a user's environment as bytes, for machines that share no disk."""

import importlib.machinery
import modulefinder
import site
import sys
from pathlib import Path
from typing import Any

from jaxdaw.envs.host.source import HostEnv
from jaxdaw.errors import InputError

Files = dict[str, bytes]
MOST_MODULE_BYTES = 100_000_000


def modules_of(source: HostEnv) -> Files:
    """Those of its id, its factory and its registered entry point. A script's own classes travel in the pickle."""
    make: Any = source.make
    makers = [make.func, *(getattr(spec, "entry_point", None) for spec in make.args)]
    ids = {source.name, *(x if isinstance(x, str) else f"{getattr(x, '__module__', '')}:" for x in makers)}
    own = [env for env in ids if not env.startswith(("jaxdaw.", "__main__:"))]
    return {name: content for env in own for name, content in pack_module(env).items()}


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
    return read_files(top.parent, paths)


def read_files(root: Path, paths: list[Path]) -> Files:
    named = {path.relative_to(root).as_posix(): path for path in paths if path.is_file()}
    return {name: path.read_bytes() for name, path in named.items() if "/." not in f"/{name}"}
