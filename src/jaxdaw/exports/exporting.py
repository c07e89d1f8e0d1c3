"""Writes one seed's policy in a chosen format."""

import os
from pathlib import Path
from typing import Any

from jaxdaw.core.outputs import MAIN_POLICY
from jaxdaw.errors import InputError, import_extra, unknown
from jaxdaw.exports.c_source import as_c
from jaxdaw.exports.python_source import as_python
from jaxdaw.exports.runners import require_runnable
from jaxdaw.exports.verifying import verify_export
from jaxdaw.networks.trees.plain import Forest
from jaxdaw.networks.trees.svg import as_svg
from jaxdaw.networks.trees.text import as_text
from jaxdaw.policies.protocol import forest_in
from jaxdaw.runs.storage.files import already_holds, refuse_records, write_requested
from jaxdaw.runs.stored import Run, load

_TREE_WRITERS = {"text": as_text, "svg": as_svg, "python": as_python, "c": as_c}
_BY_SUFFIX = {".txt": "text", ".svg": "svg", ".py": "python", ".c": "c", ".h": "c", ".onnx": "onnx"}
_KIND = "export"


def export(
    run: Run | str | os.PathLike,
    /,
    format: str | None = None,
    *,
    seed: int | None = None,
    out: str | os.PathLike | None = None,
    name: str = MAIN_POLICY,
    verify: bool = False,
    overwrite: bool = False,
) -> Any:
    """Any policy as the bytes of an ONNX model, or a tree as text, SVG, Python or C. It is also written to `out`.

    The suffix of `out` decides the format. Without one, `format` does, and is text by default. `name` picks the
    policy, if the agent has several. `verify` first runs the export beside the policy. If they disagree, it raises
    `RunError` and writes nothing. `overwrite` lets it replace a file that is not an unchanged export.
    """
    path = None if out is None else Path(out).expanduser()
    format = _format_of(path, format)
    if verify:
        require_runnable(format)
    run = run if isinstance(run, Run) else load(run)
    seed = run.seeds[0] if seed is None else seed
    content = _onnx(run, seed, name) if format == "onnx" else _tree(run, seed, name, format)
    if path is not None and not already_holds(path, content):
        refuse_records(path, _KIND, overwrite=overwrite, inputs=run.config.inputs)
    if verify:
        verify_export(run, seed, name, format, content)
    if path is not None:
        write_requested(path, content, _KIND, overwrite=overwrite)
    return content


def _format_of(path: Path | None, given: str | None) -> str:
    format = given.lower() if given else None
    if format is not None and format not in _BY_SUFFIX.values():
        raise unknown("format", format, _BY_SUFFIX.values())
    if path is None or not path.suffix:
        return format or "text"
    by_suffix = _BY_SUFFIX.get(path.suffix.lower())
    if by_suffix is None:
        raise InputError(
            f"out is {path}, but no export is a {path.suffix} file. Choose another name, "
            f"which ends in one of {', '.join(_BY_SUFFIX)}."
        )
    if format not in (None, by_suffix):
        raise InputError(
            f"format is {format}, but the suffix of {path} stands for {by_suffix}. "
            "Choose another name, or leave out --format."
        )
    return by_suffix


def _onnx(run: Run, seed: int, name: str) -> bytes:
    import_extra("onnx", "onnx", "An ONNX export")
    from jaxdaw.exports.onnx_model import as_onnx  # It needs the extra.

    about = f"The greedy {name} policy of {run.config.agent.name}, seed {seed}, after {run.steps:,} steps."
    return as_onnx(run.contents.weights(seed, name), run.contents.spaces, about)


def _forest(run: Run, seed: int, name: str) -> Forest | None:
    return forest_in(run.contents.weights(seed, name), run.contents.spaces)


def _tree(run: Run, seed: int, name: str, format: str) -> str:
    forest = _forest(run, seed, name)
    if forest is not None and forest.spaces.added and format == "c":
        raise InputError("A tree with track, lags or rate_limit is not exported as C. Use --format python or onnx.")
    if forest is not None:
        return _TREE_WRITERS[format](forest)
    trees = [other for other in run.policy_names if _forest(run, seed, other)]
    if trees:
        raise InputError(f"The policy {name!r} is not a plain tree, but {trees[0]!r} is. Add --policy {trees[0]}.")
    raise InputError(
        f"The format {format} is for trees, and the policy in {run.path} is a neural network. "
        "Use --format onnx, or train a tree with a sympol preset."
    )
