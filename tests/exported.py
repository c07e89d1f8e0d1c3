"""Runs exported source code as a user would."""

import ctypes
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest


def compiled_c(source, *options):
    if not shutil.which("cc"):
        pytest.skip("no C compiler")
    # A library is loaded only once under one name.
    folder = Path(tempfile.mkdtemp(dir=".")).resolve()
    (folder / "tree.c").write_text(source)
    strict = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic"]
    subprocess.run(["cc", *strict, *options, "-fPIC", "-c", "tree.c"], check=True, cwd=folder)
    # Linked with -ffast-math, a library would change the arithmetic of this whole process.
    subprocess.run(["cc", "-shared", "tree.o", "-o", "tree.so", "-lm"], check=True, cwd=folder)
    return ctypes.CDLL(str(folder / "tree.so")).act


def python_act(source):
    module = {}
    exec(source, module)
    return module["act"]
