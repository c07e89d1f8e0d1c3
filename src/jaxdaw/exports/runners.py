"""Runs an export as its user would: C through a compiler, Python without any package, and ONNX in onnxruntime."""

import importlib
import json
import math
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxdaw.core.spaces import MASK_KEY, Choices, Spaces
from jaxdaw.errors import InputError, RunError
from jaxdaw.exports.cases import Case
from jaxdaw.exports.legend import NO_ACTION

_C_MAIN = """#include <stdio.h>

{prototype};

int main(void) {{
    static float x[{size}];
    static unsigned char mask[{flags} + 1];
    static {kind} action[{count}];
    while (fread(x, sizeof x, 1, stdin) == 1 && fread(mask, 1, {flags}, stdin) == {flags}) {{
        {call};
        for (int i = 0; i < {count}; i++) printf("%.17g ", (double)action[i]);
        printf("\\n");
    }}
    return 0;
}}
"""

_PYTHON_MAIN = """import json, runpy, sys

act = runpy.run_path("policy.py")["act"]
for line in sys.stdin:
    try:
        print(json.dumps(act(*json.loads(line))))
    except ValueError:
        print("null")
"""


class Answer(NamedTuple):
    action: Float[np.ndarray, " size"] | None
    """Flat, in the environment's units. Unset if the observation was refused."""
    scores: Float[np.ndarray, " outputs"] | None = None


def require_runnable(format: str) -> None:
    if format in ("text", "svg"):
        raise InputError(f"The format {format} is for reading, so it cannot be verified. Use c, python or onnx.")
    if format == "onnx":
        _runtime()
    if format == "c":
        _compiler()


def run_c(source: str, spaces: Spaces, cases: list[Case]) -> list[Answer]:
    discrete, flags = isinstance(spaces.action, Choices), 0 if cases[0].mask is None else spaces.mask_size
    kind, parameters, arguments = "int" if discrete else "float", "const float *", "x"
    if spaces.masked:
        parameters, arguments = f"{parameters}, const unsigned char *", f"x, {'mask' if flags else 'NULL'}"
    prototype, call = f"void act({parameters}, {kind} *)", f"act({arguments}, action)"
    if discrete and not spaces.action.shape:
        prototype, call = f"int act({parameters})", f"action[0] = act({arguments})"
    sizes = {"size": spaces.size, "flags": flags, "count": math.prod(spaces.action.shape)}
    given = b"".join(np.float32(c.x).tobytes() + (b"" if c.mask is None else c.mask.tobytes()) for c in cases)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "policy.c").write_text(source, encoding="utf-8")
        Path(folder, "main.c").write_text(_C_MAIN.format(prototype=prototype, call=call, kind=kind, **sizes))
        command = [*_compiler(), "-std=c99", "-O2", "policy.c", "main.c", "-o", "policy", "-lm"]
        _run(command, folder, b"", "Compiling the exported C")
        lines = _run([str(Path(folder, "policy"))], folder, given, "The exported C")
    return [Answer(_action([float(word) for word in line.split()])) for line in lines]


def run_python(source: str, spaces: Spaces, cases: list[Case]) -> list[Answer]:
    def arguments(case: Case) -> str:
        given = [spaces.nest(case.parts(spaces)), *([] if case.mask is None else [case.mask])]  # pyright: ignore
        return json.dumps(given, default=np.ndarray.tolist) + "\n"

    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "policy.py").write_text(source, encoding="utf-8")
        command = [sys.executable, "-I", "-S", "-c", _PYTHON_MAIN]
        lines = _run(command, folder, "".join(map(arguments, cases)).encode(), "The exported Python")
    return [Answer(None if line == "null" else np.ravel(json.loads(line)).astype(float)) for line in lines]


def run_onnx(model: bytes, spaces: Spaces, cases: list[Case]) -> list[Answer]:
    """A model with a memory is given its own last state, so that errors add up as they would in use."""
    runtime, answers = _runtime(), []
    try:
        session = runtime.InferenceSession(model, providers=["CPUExecutionProvider"])
        inputs, names = session.get_inputs(), [output.name for output in session.get_outputs()]
        blank = state = next((np.zeros(each.shape[1], np.float32) for each in inputs if each.name == "state"), None)
        kinds = [np.int64 if isinstance(space, Choices) else np.float32 for space in spaces.observation]
        for case in cases:
            others = {"state": blank if case.first else state, "reward": np.float32(case.reward), MASK_KEY: case.mask}
            given: list[Any] = [part.astype(kind) for part, kind in zip(case.parts(spaces), kinds, strict=True)]
            given += [others[each.name] for each in inputs[len(given) :]]
            results = session.run(None, {each.name: np.asarray(x)[None] for each, x in zip(inputs, given, strict=True)})
            found = {name: result[0] for name, result in zip(names, results, strict=True)}
            state = found.get("next_state")
            answers.append(Answer(_action(found["action"]), found.get("scores")))
    except Exception as error:  # onnxruntime's errors share no class of their own.
        raise RunError(f"onnxruntime cannot run the exported model: {error}") from error
    return answers


def _action(numbers: Any) -> Float[np.ndarray, " size"] | None:
    action = np.ravel(numbers).astype(float)
    return None if (np.isnan(action) | (action == NO_ACTION)).all() else action


def _runtime() -> ModuleType:
    """No extra names it, since its builds for CPUs and GPUs exclude one another."""
    try:
        return importlib.import_module("onnxruntime")
    except ImportError as error:
        raise InputError("Verifying an ONNX export needs a runtime: pip install onnxruntime") from error


def _compiler() -> list[str]:
    named = shlex.split(os.environ.get("CC", ""))
    for program, *options in [named] if named else (["cc"], ["gcc"], ["clang"]):
        if found := shutil.which(program):
            return [str(Path(found).absolute()), *options]
    missing = f"CC is {named[0]!r}, which was not found" if named else "none of cc, gcc and clang was found"
    raise InputError(f"Verifying C needs a compiler, but {missing}. Install one, or name it in CC.")


def _run(command: list[str], folder: str, given: bytes, what: str) -> list[str]:
    try:
        done = subprocess.run(command, cwd=folder, input=given, capture_output=True, check=False)
    except OSError as error:
        raise RunError(f"{what} could not be started: {error.strerror}.") from error
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip()[-1000:]
        raise RunError(f"{what} failed with status {done.returncode}. {said}".strip())
    return done.stdout.decode().splitlines()
