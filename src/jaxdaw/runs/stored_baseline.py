"""The rule in a baseline's checkpoint: a copy of an ONNX model, or the name of some code and its checksum."""

import contextlib
import sys
import warnings
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from jaxdaw.core.outputs import MAIN_POLICY
from jaxdaw.core.packing import Arrays
from jaxdaw.errors import InputError, RunWarning, import_extra, unknown
from jaxdaw.policies.outside import OutsidePlayer, OutsidePolicy, is_onnx, open_outside
from jaxdaw.policies.player import Player
from jaxdaw.runs.objects import require_objects
from jaxdaw.runs.storage.checkpoint import Checkpoint

POLICY_OBJECT = "policy"
_MODEL = "onnx_model"
_CODE_CHECKSUM = "code_crc32"


class BaselinePolicies:
    """A baseline has one policy. Its code is imported only when that is to be played."""

    def __init__(self, checkpoint: Checkpoint, objects: Mapping[str, Any]) -> None:
        self.checkpoint = checkpoint
        self.objects = objects
        self.folder = checkpoint.path.parent.parent
        self.names = [MAIN_POLICY]

    def player(self, seed: int, name: str, playing_seed: int, *, greedy: bool = True) -> Player:
        return OutsidePlayer(self._open(name, playing_seed))

    def loaded(self, seed: int, name: str, *, greedy: bool) -> OutsidePolicy:
        return self._open(name, seed)

    def weights(self, seed: int, name: str) -> NoReturn:
        raise InputError(
            f"{self.folder} is a baseline ({self.checkpoint.config.agent.source}), and has no weights of its own. "
            "To make a tree of it, train one with --teacher."
        )

    def _open(self, name: str, playing_seed: int) -> OutsidePolicy:
        if name not in self.names:
            raise unknown("policy", name, self.names)
        checkpoint = self.checkpoint
        require_objects(checkpoint.config, self.objects, (POLICY_OBJECT,))
        source = self.objects.get(POLICY_OBJECT, checkpoint.config.agent.source)
        model = checkpoint.policies().get(_MODEL)
        content = None if model is None else model.tobytes()
        config = checkpoint.config
        policy = open_outside(
            source, checkpoint.spaces, playing_seed, model=content, onnx=config.onnx, keywords=config.agent.keywords
        )
        stored = checkpoint.manifest.get(_CODE_CHECKSUM)
        found = _checksum_of_module(source)
        if stored is not None and found is not None and stored != found:
            message = (
                f"The file of {source} has changed since {self.folder} was made. "
                "It plays as it is now, so the score in that folder may be out of date."
            )
            warnings.warn(message, RunWarning, stacklevel=2)
        return policy


def stored_form(source: Any) -> tuple[Arrays, dict[str, Any]]:
    """The arrays and the manifest's entries of a source that has been opened. An ONNX model is copied whole."""
    if not (isinstance(source, str) and is_onnx(source)):
        return {}, {_CODE_CHECKSUM: _checksum_of_module(source)}
    onnx = import_extra("onnx", "onnx", "An ONNX baseline")
    try:
        # Loading gathers the weights that some exporters keep in a second file.
        model = onnx.load(Path(source).expanduser(), "protobuf").SerializeToString()
    except (OSError, ValueError, onnx.checker.ValidationError) as error:
        raise InputError(f"Cannot copy {source} into a run folder: {error}") from None
    return {_MODEL: np.frombuffer(model, np.uint8)}, {}


def _checksum_of_module(source: Any) -> int | None:
    """`None` unless the source is `module:name`, and the module has a file."""
    with contextlib.suppress(AttributeError, KeyError, OSError):
        file = sys.modules[source.rpartition(":")[0]].__file__
        return zlib.crc32(Path(file or "").read_bytes().replace(b"\r\n", b"\n"))
    return None
