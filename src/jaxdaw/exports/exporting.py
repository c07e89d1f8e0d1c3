"""Writes one seed's policy in a chosen format."""

import importlib
import os
from pathlib import Path
from typing import Any

from jaxdaw.core.outputs import MAIN_POLICY
from jaxdaw.errors import InputError, import_extra, unknown
from jaxdaw.exports.c_source import as_c
from jaxdaw.exports.python_source import as_python
from jaxdaw.exports.runners import require_runnable
from jaxdaw.exports.verifying import forest_in, verify_export
from jaxdaw.networks.trees.plain import Forest
from jaxdaw.networks.trees.svg import as_svg
from jaxdaw.networks.trees.text import as_text
from jaxdaw.runs.storage.files import write_requested
from jaxdaw.runs.stored import Run, load, raw_policy

_WRITERS = {"text": as_text, "svg": as_svg, "python": as_python, "c": as_c}
_BY_SUFFIX = {".txt": "text", ".svg": "svg", ".py": "python", ".c": "c", ".onnx": "onnx"}


def export(
    run: Run | str | os.PathLike,
    /,
    format: str | None = None,
    *,
    seed: int | None = None,
    out: str | os.PathLike | None = None,
    name: str = MAIN_POLICY,
    verify: bool = False,
) -> Any:
    """Any policy as the bytes of an ONNX model, or a tree as text, SVG, Python or C. It is also written to `out`.

    `format` follows the suffix of `out` if it is left out, and is otherwise text. `name` picks the policy,
    if the agent has several. `verify` first runs the export beside the policy. If they disagree, it raises
    `RunError` and writes nothing.
    """
    path = None if out is None else Path(out).expanduser()
    format = (format or _BY_SUFFIX.get(path.suffix.lower() if path else "", "text")).lower()
    if format not in _BY_SUFFIX.values():
        raise unknown("format", format, _BY_SUFFIX.values())
    if verify:
        require_runnable(format)
    run = run if isinstance(run, Run) else load(run)
    seed = run.seeds[0] if seed is None else seed
    content = _onnx(run, seed, name) if format == "onnx" else _tree(run, seed, name, format)
    if verify:
        verify_export(run, seed, name, format, content)
    if path is not None:
        write_requested(path, content)
    return content


def _onnx(run: Run, seed: int, name: str) -> bytes:
    import_extra("onnx", "onnx", "An ONNX export")
    about = f"The greedy {name} policy of {run.config.agent.name}, seed {seed}, after {run.steps:,} steps."
    return importlib.import_module("jaxdaw.exports.onnx_model").as_onnx(*raw_policy(run, seed, name), about)


def _forest(run: Run, seed: int, name: str) -> Forest | None:
    return forest_in(*raw_policy(run, seed, name))


def _tree(run: Run, seed: int, name: str, format: str) -> str:
    forest = _forest(run, seed, name)
    if forest is None:
        for other in [other for other in run.policy_names if _forest(run, seed, other)]:
            raise InputError(f"The policy {name!r} is not a plain tree, but {other!r} is. Add --policy {other}.")
        raise InputError(
            f"The format {format} is for trees, and the policy in {run.path} is a neural network. "
            "Use --format onnx, or train a tree with a sympol preset."
        )
    return _WRITERS[format](forest)
