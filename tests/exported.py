"""Runs exported source code as a user would."""

import ctypes
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from jaxdaw.exports.c.files import as_c_files
from jaxdaw.exports.runners import run_c

STRICT = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic"]


def compiled_c(source, *options):
    if not shutil.which("cc"):
        pytest.skip("no C compiler")
    # A library is loaded only once under one name.
    folder = Path(tempfile.mkdtemp(dir=".")).resolve()
    (folder / "tree.c").write_text(source)
    subprocess.run(["cc", *STRICT, *options, "-fPIC", "-c", "tree.c"], check=True, cwd=folder)
    # Linked with -ffast-math, a library would change the arithmetic of this whole process.
    subprocess.run(["cc", "-shared", "tree.o", "-o", "tree.so", "-lm"], check=True, cwd=folder)
    return ctypes.CDLL(str(folder / "tree.so")).act


def c_answers(policy, spaces, cases):
    """Any policy's C, under a compiler that refuses a warning or a double."""
    if not shutil.which("cc"):
        pytest.skip("no C compiler")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CC", " ".join(["cc", *STRICT, "-Wdouble-promotion", "-Wshadow"]))
        return run_c(as_c_files(policy, spaces, ""), spaces, cases)


def python_act(source):
    module = {}
    exec(source, module)
    return module["act"]
