"""Runs an export as its user would: C through a compiler, Python without any package, and ONNX in onnxruntime."""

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
from jaxdaw.exports.c.files import CFiles
from jaxdaw.exports.cases import Case
from jaxdaw.exports.legend import FALLBACK_INPUT, NO_ACTION, gives_integers, has_whole_actions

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

_C_STEP_MAIN = """#include <stdio.h>

#include "policy.h"

int main(void) {{
    static {prefix}_state state[1];
    static float given[2 + {size} + {infos}], scores[{scores} + 1];
    static unsigned char mask[{flags} + 1];
    static {kind} action[{count}], fallback[{count}];
    while (fread(given, sizeof given, 1, stdin) == 1 && fread(mask, 1, {flags}, stdin) == {flags}) {{
        const float first = given[0], reward = given[1], *x = given + 2, *info = x + {size};
        (void)reward;
        (void)info;
        if (fread(fallback, sizeof *fallback, {ruled}, stdin) != {ruled}) return 1;
        if (first != 0) {prefix}_reset(state);
        printf("%d ", {prefix}_step({arguments}));
        for (int i = 0; i < {count}; i++) printf("%.17g ", (double)action[i]);
        for (int i = 0; i < {scores}; i++) printf("%.17g ", (double)scores[i]);
        printf("\\n");
    }}
    return 0;
}}
"""

_PYTHON_MAIN = """import inspect, json, runpy, sys

module = runpy.run_path("policy.py")
act = module["act"]
state = [{}] if "state" in inspect.signature(act).parameters else []
for line in sys.stdin:
    first, ruled, info, observation, *mask = json.loads(line)
    if first and state:
        state = [{}]
    rule = {} if ruled is None else {"fallback": lambda _: ruled}
    told = {} if info is None else {"info": info}
    try:
        action = act(observation, *state, *mask, **rule, **told)
        print(json.dumps([action, module["outside"](observation) if rule else False]))
    except ValueError:
        print("[null, false]")
"""


_COMPILERS = ("cc", "gcc", "clang")


class Answer(NamedTuple):
    """What an export gave for one observation."""

    action: Float[np.ndarray, " size"] | None
    """The flattened action, in the environment's units, or `None` if the observation was refused."""
    scores: Float[np.ndarray, " outputs"] | None = None
    outside: bool = False
    """Whether the policy handed over."""


def require_runnable(format: str) -> None:
    """Raises `InputError` unless this machine can run an export of that format."""
    if format in ("text", "svg"):
        raise InputError(f"The format {format} is for reading, so it cannot be verified. Use c, python or onnx.")
    if format == "onnx":
        _onnxruntime()
    if format == "c":
        _compiler()


def run_c(content: str | CFiles, spaces: Spaces, cases: list[Case]) -> list[Answer]:
    """Compiles a tree's source, or any policy's files, with a `main` that reads each case and prints its answer."""
    if isinstance(content, CFiles):
        return _run_c_step(content, spaces, cases)
    given = []
    for case in cases:
        given.append(np.float32(case.x).tobytes())
        if case.mask is not None:
            given.append(case.mask.tobytes())
    sources = {"policy.c": content, "main.c": _c_main(spaces, has_masks=cases[0].mask is not None)}
    return [Answer(_action(numbers)) for numbers in _compile_and_run(sources, b"".join(given))]


def _run_c_step(files: CFiles, spaces: Spaces, cases: list[Case]) -> list[Answer]:
    """The program keeps its own state through each episode, so that errors add up as in use."""
    count = math.prod(spaces.action.shape)
    hands_over = FALLBACK_INPUT in files.parameters
    # As a caller would, it gives the rule's action only where the range test asks for it.
    given_if_outside = {FALLBACK_INPUT: f"{files.prefix}_outside(x) ? fallback : 0"}
    main = _C_STEP_MAIN.format(
        prefix=files.prefix,
        arguments=", ".join(given_if_outside.get(name, name) for name in files.parameters),
        infos=len(cases[0].info_values),
        ruled=count if hands_over else 0,
        kind="int" if gives_integers(spaces.action) else "float",
        size=spaces.size,
        flags=spaces.mask_size if "mask" in files.parameters else 0,
        count=count,
        scores=files.score_count,
    )
    given = []
    for case in cases:
        given.append(np.concatenate([[case.first, case.reward], case.x, case.info_values], dtype=np.float32).tobytes())
        if "mask" in files.parameters:
            given.append(np.asarray(case.mask).tobytes())
        if hands_over:
            given.append(np.asarray(case.fallback, np.int32 if gives_integers(spaces.action) else np.float32).tobytes())
    sources = {"policy.h": files.header, "policy.c": files.source("policy.h"), "main.c": main}
    answers = []
    for row in _compile_and_run(sources, b"".join(given)):
        status, action, scores = np.split(row, [1, 1 + count])
        answers.append(Answer(_action(action), scores if files.score_count else None, bool(status == 1)))
    return answers


def _compile_and_run(sources: dict[str, str], stdin: bytes) -> list[Float[np.ndarray, " numbers"]]:
    """Returns the numbers on each line that the program printed."""
    with tempfile.TemporaryDirectory() as folder:
        for name, text in sources.items():
            Path(folder, name).write_text(text, encoding="utf-8")
        command = [*_compiler(), "-std=c99", "-O2", "policy.c", "main.c", "-o", "policy", "-lm"]
        _run(command, folder, stdin=b"", what="Compiling the exported C")
        lines = _run([str(Path(folder, "policy"))], folder, stdin=stdin, what="The exported C")
    return [np.array(line.split(), float) for line in lines]


def run_python(source: str, spaces: Spaces, cases: list[Case]) -> list[Answer]:
    """Runs the source in an interpreter with no packages, which reads each case as JSON and prints its action."""
    given = []
    for case in cases:
        arguments = [case.first, _ruled(case, spaces), case.info, spaces.nest(case.parts(spaces))]  # pyright: ignore
        if case.mask is not None:
            arguments.append(case.mask)
        given.append(json.dumps(arguments, default=np.ndarray.tolist) + "\n")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "policy.py").write_text(source, encoding="utf-8")
        command = [sys.executable, "-I", "-S", "-c", _PYTHON_MAIN]
        lines = _run(command, folder, stdin="".join(given).encode(), what="The exported Python")
    return [
        Answer(None if action is None else np.ravel(action).astype(float), outside=outside)
        for action, outside in map(json.loads, lines)
    ]


def run_onnx(model: bytes, spaces: Spaces, cases: list[Case]) -> list[Answer]:
    """Runs the model on each case. One with a memory gets its own last state, so that errors add up as in use."""
    runtime = _onnxruntime()
    answers = []
    try:
        session = runtime.InferenceSession(model, providers=["CPUExecutionProvider"])
        input_shapes = {tensor.name: tensor.shape for tensor in session.get_inputs()}
        output_names = [tensor.name for tensor in session.get_outputs()]
        blank_state = np.zeros(input_shapes["state"][1], np.float32) if "state" in input_shapes else None
        state = blank_state
        for case in cases:
            if case.first:
                state = blank_state
            results = session.run(None, _onnx_inputs(list(input_shapes), spaces, case, state))
            outputs = {name: batch[0] for name, batch in zip(output_names, results, strict=True)}
            state = outputs.get("next_state")
            answers.append(Answer(_action(outputs["action"]), outputs.get("scores"), bool(outputs.get("outside"))))
    except Exception as error:  # onnxruntime's errors share no class of their own.
        raise RunError(f"onnxruntime cannot run the exported model: {error}") from error
    return answers


def _c_main(spaces: Spaces, *, has_masks: bool) -> str:
    parameters = "const float *"
    arguments = "x"
    if spaces.masked:
        parameters += ", const unsigned char *"
        arguments += ", mask" if has_masks else ", NULL"
    is_discrete = gives_integers(spaces.action)
    kind = "int" if is_discrete else "float"
    if is_discrete and not spaces.action.shape:
        prototype = f"int act({parameters})"
        call = f"action[0] = act({arguments})"
    else:
        prototype = f"void act({parameters}, {kind} *)"
        call = f"act({arguments}, action)"
    return _C_MAIN.format(
        prototype=prototype,
        call=call,
        kind=kind,
        size=spaces.size,
        flags=spaces.mask_size if has_masks else 0,
        count=math.prod(spaces.action.shape),
    )


def _onnx_inputs(
    names: list[str], spaces: Spaces, case: Case, state: Float[np.ndarray, " state"] | None
) -> dict[str, np.ndarray]:
    """Returns a case as a batch of one. A model's first inputs are the parts of the observation, in order."""
    inputs: dict[str, Any] = {"state": state, "reward": np.float32(case.reward), MASK_KEY: case.mask}
    inputs["info"] = case.info_values
    inputs[FALLBACK_INPUT] = _ruled(case, spaces)
    for name, space, part in zip(names, spaces.observation, case.parts(spaces), strict=False):
        inputs[name] = part.astype(np.int64 if isinstance(space, Choices) else np.float32)
    return {name: np.asarray(inputs[name])[None] for name in names}


def _ruled(case: Case, spaces: Spaces) -> np.ndarray | None:
    """The rule's action, in the action's own shape."""
    if case.fallback is None:
        return None
    return case.fallback.reshape(spaces.action.shape).astype(
        np.int64 if has_whole_actions(spaces.action) else np.float32
    )


def _action(numbers: Any) -> Float[np.ndarray, " size"] | None:
    action = np.ravel(numbers).astype(float)
    is_refusal = (np.isnan(action) | (action == NO_ACTION)).all()
    return None if is_refusal else action


def _onnxruntime() -> ModuleType:
    # No extra names it, since its builds for CPUs and GPUs exclude one another.
    try:
        import onnxruntime
    except ImportError as error:
        raise InputError("Verifying an ONNX export needs a runtime: pip install onnxruntime") from error
    return onnxruntime


def _compiler() -> list[str]:
    """Returns the command of the compiler that `CC` names, or else of the first usual one that is installed."""
    if named := shlex.split(os.environ.get("CC", "")):
        candidates = [named]
        problem = f"CC is {named[0]!r}, which was not found"
    else:
        candidates = [[program] for program in _COMPILERS]
        problem = "none of cc, gcc and clang was found"
    for program, *options in candidates:
        if path := shutil.which(program):
            return [str(Path(path).absolute()), *options]
    raise InputError(f"Verifying C needs a compiler, but {problem}. Install one, or name it in CC.")


def _run(command: list[str], folder: str, *, stdin: bytes, what: str) -> list[str]:
    """Runs a command and returns the lines that it printed. `what` names it in an error."""
    try:
        process = subprocess.run(command, cwd=folder, input=stdin, capture_output=True, check=False)
    except OSError as error:
        raise RunError(f"{what} could not be started: {error.strerror}.") from error
    if process.returncode != 0:
        stderr = process.stderr.decode(errors="replace").strip()[-1000:]
        raise RunError(f"{what} failed with status {process.returncode}. {stderr}".strip())
    return process.stdout.decode().splitlines()
