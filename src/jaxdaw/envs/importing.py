"""Imports a user's module from the working folder, without putting that folder on `sys.path`."""

import importlib
import sys
import traceback
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any

from jaxdaw.envs.working_folder import WorkingFolder

_homes: dict[str, str] = {}
"""The folder of each top-level module that was imported from a working folder."""
_moved_to: dict[str, str | None] = {}
"""The working folder that importing each module changed to, if it did."""


class _BesideFinder:
    """Finds a user's module, and the modules beside it when its code asks for them, however much later that is.

    It comes last among the finders, so that a user's files cannot shadow installed packages.
    """

    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if path is not None:
            return None
        callers = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(sys._getframe()))
        tops = [name, *(str(caller).partition(".")[0] for caller in callers)]
        for folder in dict.fromkeys(_homes[top] for top in tops if top in _homes):
            spec = PathFinder.find_spec(name, [folder])
            if spec is not None:
                _homes[name] = folder
                return spec
        return None


def import_from_here(name: str) -> Any:
    """Imports a module that is installed, or that lies in the working folder."""
    top = name.partition(".")[0]
    here = str(Path.cwd())
    if top not in sys.modules and PathFinder.find_spec(top, [here]) is not None:
        _homes[top] = here
        if _BesideFinder not in sys.meta_path:
            sys.meta_path.append(_BesideFinder)
    folder = WorkingFolder()
    with folder:
        module = importlib.import_module(name)
    _moved_to.setdefault(name, folder.path)
    return module


def folder_after_import(name: str) -> str | None:
    """The working folder that a module chose as it was imported, in which its environments expect to start."""
    return _moved_to.get(name)


def worker_path() -> list[str]:
    """The `sys.path` with which another process finds all that this one has imported."""
    return [*sys.path, *dict.fromkeys(_homes.values())]
