"""Writes one seed's policy in a chosen format."""

import contextlib
import logging
import os
import re
from pathlib import Path
from typing import Any

from jaxdaw.core.outputs import MAIN_POLICY
from jaxdaw.errors import InputError, import_extra, printable, unknown
from jaxdaw.exports.c.costs import tree_costs
from jaxdaw.exports.c.files import CFiles, as_c_files
from jaxdaw.exports.c.text import BANNER
from jaxdaw.exports.c.tree import as_c, as_header
from jaxdaw.exports.legend import range_legend
from jaxdaw.exports.python_source import as_python
from jaxdaw.exports.runners import require_runnable
from jaxdaw.exports.verifying import verify_export
from jaxdaw.networks.trees.plain import Forest
from jaxdaw.networks.trees.svg import as_svg
from jaxdaw.networks.trees.text import as_text
from jaxdaw.policies.law import text_of_law
from jaxdaw.policies.protocol import forest_in
from jaxdaw.runs.storage.files import already_holds, refuse_records, refuse_repeats, write_requested
from jaxdaw.runs.stored import Run, load
from jaxdaw.runs.verdicts.verdict import stored_verdicts

_BY_SUFFIX = {".txt": "text", ".svg": "svg", ".py": "python", ".c": "c", ".h": "c", ".onnx": "onnx"}
_KIND = "export"
_log = logging.getLogger("jaxdaw")


def export(
    run: Run | str | os.PathLike,
    /,
    format: str | None = None,
    *,
    seed: int | None = None,
    out: str | os.PathLike | None = None,
    name: str = MAIN_POLICY,
    verify: bool = False,
    fallback: Any = None,
    overwrite: bool = False,
) -> Any:
    """Any policy as C or as the bytes of an ONNX model, or a tree as text, SVG or Python. It is also written to `out`.

    The suffix of `out` decides the format. Without one, `format` does, and is text by default. A `.c` file comes
    with a `.h` file of the same name. `name` picks the policy, if the agent has several.
    `verify` first runs the export beside the policy. If they disagree, it raises `RunError` and writes nothing.
    `overwrite` lets it replace a file that is not an unchanged export.
    The export of a policy with a fallback has the range test, and takes the action of the caller's own rule.
    """
    path = None if out is None else Path(out).expanduser()
    format = _format_of(path, format)
    if verify:
        require_runnable(format)
    run = (run if isinstance(run, Run) else load(run)).with_fallback(fallback)
    seed = run.seeds[0] if seed is None else seed
    forest = _forest(run, seed, name)
    companions = {}
    if format == "c" and (forest is None or forest.spaces.added or run.contents.trained_range(seed, name)):
        exported = _c_files(run, seed, name, path)
        content, companions = _c_texts(exported, path)
    else:
        exported = content = _onnx(run, seed, name) if format == "onnx" else _tree(run, seed, name, format)
        if forest is not None and path is not None and path.suffix.lower() == ".c":
            companions = _tree_header(forest, path.with_suffix(".h"))
    files = {} if path is None else {path: content, **companions}
    refuse_repeats(files)
    for place, text in files.items():
        if not already_holds(place, text):
            if place in companions:
                _refuse_users_file(place)
            refuse_records(place, _KIND, overwrite=overwrite, inputs=run.config.inputs)
    if verify:
        verify_export(run, seed, name, format, exported)
    for place, text in files.items():
        write_requested(place, text, _KIND, overwrite=overwrite)
    for place in companions:
        _log.info(f"Wrote {place} too.")
    if isinstance(exported, CFiles):
        _log.info(" ".join(exported.costs.sentences()))
    elif format == "c" and forest is not None:
        _log.info(" ".join(tree_costs(forest).sentences()))
    if run.summary.get("simulated") or run.contents.row_sample:
        _tell_verdict(run, seed, name, is_as_stored=fallback is None)
    return content


def _tell_verdict(run: Run, seed: int, name: str, *, is_as_stored: bool) -> None:
    """That an export agrees with its policy does not make it fit for the plant. A run stores its main policy's."""
    verdicts = stored_verdicts(run.summary) if name == MAIN_POLICY and is_as_stored else []
    if not verdicts:
        _log.warning(
            "The plant's log has given no verdict on this policy. Get one from `jaxdaw eval` before you use it."
        )
        return
    verdict = verdicts[run.seeds.index(seed)]
    level = logging.INFO if verdict.answer == "better" else logging.WARNING
    _log.log(level, printable(f"The verdict, from the plant's log: {verdict}"))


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

    contents = run.contents
    description = _description(run, seed, name)
    return as_onnx(contents.weights(seed, name), contents.spaces, description, contents.trained_range(seed, name))


def _description(run: Run, seed: int, name: str) -> str:
    description = f"The greedy {name} policy of {run.config.agent.name}, seed {seed}, after {run.steps:,} steps."
    if run.contents.trained_range(seed, name) is None:
        return description
    return f"{description} Outside the range that it was trained on, it hands over to {run.contents.fallback_name}."


def _c_files(run: Run, seed: int, name: str, path: Path | None) -> CFiles:
    stem = "policy" if path is None else path.stem
    contents = run.contents
    trained = contents.trained_range(seed, name)
    return as_c_files(contents.weights(seed, name), contents.spaces, _description(run, seed, name), stem, trained)


def _c_texts(files: CFiles, path: Path | None) -> tuple[str, dict[Path, str]]:
    """Returns the text for `path`, and that of the file that goes with it. Without a suffix, one text holds both."""
    if path is None or not path.suffix:
        return files.single_file(), {}
    header = path if path.suffix.lower() == ".h" else path.with_suffix(".h")
    if not header.name.isprintable() or re.search(r"""["'\\]|\?\?""", header.name):
        raise InputError(f"C cannot include a header named {header.name!r}. Choose a plainer name.")
    if path == header:
        return files.header, {path.with_suffix(".c"): files.source(header.name)}
    return files.source(header.name), {header: files.header}


def _tree_header(forest: Forest, path: Path) -> dict[Path, str]:
    """A tree's source stands alone, so its header is left out where it would replace anything but another header."""
    try:
        _refuse_users_file(path)
        refuse_records(path, _KIND)
    except InputError:
        return {}
    return {path: as_header(forest, path.stem)}


def _refuse_users_file(path: Path) -> None:
    """The user did not name this file, so not even `overwrite` replaces it unless it began as such an export."""
    with contextlib.suppress(OSError):
        if path.is_file() and (text := path.read_bytes()) and not text.startswith(BANNER.encode()):
            raise InputError(
                f"This policy's C is a source and a header, but {path} exists and is not one that jaxdaw wrote. "
                "Choose another name, or move that file."
            )


def _forest(run: Run, seed: int, name: str) -> Forest | None:
    return forest_in(run.contents.weights(seed, name), run.contents.spaces)


def _tree(run: Run, seed: int, name: str, format: str) -> str:
    trained = run.contents.trained_range(seed, name)
    notes = range_legend(trained, run.contents.spaces)
    ending = "".join(f"{line}\n" for line in notes)
    if law := text_of_law(run.contents.weights(seed, name), run.contents.spaces):
        if format != "text":
            raise InputError(
                f"The format {format} is for trees, and this policy is a law. Use --format text, c or onnx."
            )
        return law + ending
    forest = _forest(run, seed, name)
    if forest is not None:
        writers = {
            "text": lambda: as_text(forest) + ending,
            "svg": lambda: as_svg(forest, notes),
            "python": lambda: as_python(forest, trained),
            "c": lambda: as_c(forest),
        }
        return writers[format]()
    trees = [other for other in run.policy_names if _forest(run, seed, other)]
    if trees:
        raise InputError(f"The policy {name!r} is not a plain tree, but {trees[0]!r} is. Add --policy {trees[0]}.")
    raise InputError(
        f"The format {format} is for trees, and the policy in {run.path} is a neural network. "
        "Use --format c or onnx, or train a tree with a sympol preset."
    )
