"""What a baseline keeps in its checkpoint in place of weights, and how it is played from that."""

import contextlib
import sys
import warnings
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np

from jaxdaw.core.packing import Arrays
from jaxdaw.errors import InputError, RunWarning, import_extra
from jaxdaw.policies.outside import OutsidePolicy, is_onnx, open_outside
from jaxdaw.runs.execution.plan import require_objects
from jaxdaw.runs.storage.checkpoint import Checkpoint

POLICY_OBJECT = "policy"
_MODEL, _CODE = "onnx_model", "code_crc32"


class NoWeights(NamedTuple):
    """A baseline's `Policy`. Whatever is asked of it, such as an export, is refused, and no code is imported."""

    path: Path
    source: str

    def __call__(self, *_: Any, **__: Any) -> NoReturn:
        raise InputError(
            f"{self.path} is a baseline ({self.source}), and has no weights of its own. "
            "To make a tree of it, train one with --teacher."
        )

    blank_memory = scores = forest = __call__


def stored_form(source: Any) -> tuple[Arrays, dict[str, Any]]:
    """The arrays and the manifest's entries of a source that has been opened. An ONNX model is copied whole."""
    if isinstance(source, str) and is_onnx(source):
        onnx = import_extra("onnx", "onnx", "An ONNX baseline")
        try:
            # Loading gathers the weights that some exporters keep in a second file.
            model = onnx.load(Path(source).expanduser(), "protobuf").SerializeToString()
        except (OSError, ValueError, onnx.checker.ValidationError) as error:
            raise InputError(f"Cannot copy {source} into a run folder: {error}") from None
        return {_MODEL: np.frombuffer(model, np.uint8)}, {}
    return {}, {_CODE: _checksum_of_module(source)}


def open_stored(checkpoint: Checkpoint, objects: Mapping[str, Any], seed: int) -> OutsidePolicy:
    """Only this imports a baseline's code."""
    require_objects(checkpoint.config, objects, (POLICY_OBJECT,))
    source, model = objects.get(POLICY_OBJECT, checkpoint.config.agent.source), checkpoint.policies().get(_MODEL)
    policy = open_outside(source, checkpoint.spaces, seed, model=None if model is None else model.tobytes())
    if None not in (both := {checkpoint.manifest.get(_CODE), _checksum_of_module(source)}) and len(both) > 1:
        message = (
            f"The file of {source} has changed since {checkpoint.path.parent.parent} was made. "
            "It plays as it is now, so the score in that folder may be out of date."
        )
        warnings.warn(message, RunWarning, stacklevel=2)
    return policy


def _checksum_of_module(source: Any) -> int | None:
    with contextlib.suppress(AttributeError, KeyError, OSError):
        file = sys.modules[source.rpartition(":")[0]].__file__
        return zlib.crc32(Path(file or "").read_bytes().replace(b"\r\n", b"\n"))
    return None
