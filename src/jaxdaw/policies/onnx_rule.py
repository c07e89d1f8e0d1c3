"""An ONNX model as a rule that gives actions. It may be one of jaxdaw's exports, or another library's."""

import json
import math
import os
from pathlib import Path
from typing import Any

import numpy as np

from jaxdaw.core.naming import are_reordered
from jaxdaw.core.spaces import MASK_KEY, Box, Choices, Spaces, name_of, part_at
from jaxdaw.errors import InputError, import_extra

_STATE = "state"
_NEXT_STATE = "next_state"
_REWARD = "reward"
_NUMPY_TYPES = {"float": "float32", "double": "float64"}


def open_session(model: Path | bytes) -> Any:
    # Its Linux build uploads events unless this is set before it is imported.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    runtime = import_extra("onnxruntime", "onnx", "Playing an ONNX model")
    runtime.disable_telemetry_events()
    options = runtime.SessionOptions()
    # It is given one observation at a time, which threads only slow down.
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return runtime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


class OnnxRule:
    """The output `action`, or else the first, is the action. A score for each choice means the best allowed one."""

    def __init__(self, model: Path | bytes, spaces: Spaces) -> None:
        if isinstance(model, Path) and not model.is_file():
            raise InputError("there is no such file")
        self._session = open_session(model)
        self._spaces = spaces
        self._inputs = {each.name: each for each in self._session.get_inputs()}
        outputs = [each.name for each in self._session.get_outputs()]
        self.stateful = _STATE in self._inputs and _NEXT_STATE in outputs
        self._outputs = ["action" if "action" in outputs else outputs[0]]
        if self.stateful:
            self._outputs.append(_NEXT_STATE)
        self._parts = self._match_parts()
        self._shapes = {name: self._fed_shape(name, shape) for name, shape in self._wanted_shapes().items()}
        self._refuse_other_names()
        self._try_once()

    def reset(self) -> None:
        self._state = np.zeros(self._shapes[_STATE]) if self.stateful else None

    def __call__(self, observation: Any, reward: float | None = None, action_mask: np.ndarray | None = None) -> Any:
        parts = [part_at(observation, path) for path in self._spaces.paths]
        output = self._run(parts, reward, action_mask)
        if self._is_scores(output) and np.isnan(output).any():
            raise InputError("its scores hold NaN")
        return self._action(output, action_mask)

    def _try_once(self) -> None:
        """Outputs often have no declared shape, so only running the model shows whether it fits."""
        parts = []
        for space in self._spaces.observation:
            parts.append(np.reshape(space.starts, space.shape) if isinstance(space, Choices) else np.zeros(space.shape))
        self.reset()
        self._action(self._run(parts, 0.0, None), None)
        self.reset()

    def _match_parts(self) -> dict[str, int]:
        """Which part of the observation each input takes."""
        paths = self._spaces.paths
        if len(paths) == 1 and len(self._inputs) == 1:
            return dict.fromkeys(self._inputs, 0)
        unmatched = set(self._inputs)
        if self.stateful:
            unmatched.remove(_STATE)
        found = {}
        for index, path in enumerate(paths):
            keys = [str(key) for key in path]
            spellings = [name_of(path), ".".join(["observation", *keys]), ".".join(keys) or "obs"]
            name = next((spelling for spelling in spellings if spelling in unmatched), None)
            if name is not None:
                found[name] = index
                unmatched.remove(name)
        unmatched -= {_REWARD, MASK_KEY}
        if len(paths) == 1 and not found and len(unmatched) == 1:
            return dict.fromkeys(unmatched, 0)
        unused = [path for index, path in enumerate(paths) if index not in found.values() and path != (MASK_KEY,)]
        if unmatched or unused:
            wanted = ", ".join(".".join(["observation", *map(str, path)]) for path in paths)
            raise InputError(f"its inputs are {', '.join(self._inputs)}, but the environment gives {wanted}")
        return found

    def _wanted_shapes(self) -> dict[str, tuple[int, ...]]:
        shapes = {_REWARD: (), MASK_KEY: (self._spaces.mask_size,)}
        if self.stateful:
            shapes[_STATE] = tuple(self._inputs[_STATE].shape[1:])
        shapes |= {name: self._spaces.observation[index].shape for name, index in self._parts.items()}
        return {name: shapes[name] for name in self._inputs}

    def _fed_shape(self, name: str, shape: tuple[int, ...]) -> tuple[int, ...]:
        """The shape in which an input is fed, with a batch axis if it has one."""
        declared = self._inputs[name].shape
        options = [(1, *shape), shape]
        if shape == ():
            options.append((1, 1))
        for option in options:
            if _fits(declared, option):
                return option
        raise InputError(f"its input {name!r} has shape {tuple(declared)}, but the environment gives {(1, *shape)}")

    def _refuse_other_names(self) -> None:
        metadata = self._session.get_modelmeta().custom_metadata_map
        for kind in ("feature_names", "action_names"):
            exported = json.loads(metadata.get(kind, "[]"))
            found = list(getattr(self._spaces, kind))
            if exported and found and (len(exported) != len(found) or are_reordered(found, exported)):
                raise InputError(f"its {kind} are {exported}, but the environment's are {found}")

    def _run(self, parts: list[Any], reward: float | None, mask: np.ndarray | None) -> np.ndarray:
        allowed = np.ones(self._spaces.mask_size) if mask is None else mask
        values = {_STATE: self._state, _REWARD: reward, MASK_KEY: allowed}
        values |= {name: parts[index] for name, index in self._parts.items()}
        if _REWARD in self._inputs and values[_REWARD] is None:
            raise InputError("it reads the reward. Call it as policy(observation, reward=reward)")
        feed = {}
        for name, declared in self._inputs.items():
            kind = declared.type.removeprefix("tensor(").removesuffix(")")
            feed[name] = np.asarray(values[name], _NUMPY_TYPES.get(kind, kind)).reshape(self._shapes[name])
        results = self._session.run(self._outputs, feed)
        if self.stateful:
            self._state = results[1]
        return np.asarray(results[0])

    def _is_scores(self, output: np.ndarray) -> bool:
        space = self._spaces.action
        if not isinstance(space, Choices) or output.size == math.prod(space.shape):
            return False
        return output.size == self._spaces.mask_size and output.dtype.kind == "f"

    def _action(self, output: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
        space = self._spaces.action
        if isinstance(space, Choices) and self._is_scores(output):
            return _best_allowed(space, output.ravel(), mask)
        if output.size == math.prod(space.shape):
            return _clipped(space, output.ravel()) if isinstance(space, Box) else output.reshape(space.shape)
        wanted = f"an action of shape {space.shape}"
        if isinstance(space, Choices):
            wanted += f", or a score for each of {self._spaces.mask_size} choices"
        raise InputError(
            f"its output {self._outputs[0]!r} has shape {output.shape}, but the environment takes {wanted}"
        )


def _fits(declared: list[Any], shape: tuple[int, ...]) -> bool:
    """A side that is declared by a name, and not a number, may have any length."""
    if len(declared) != len(shape):
        return False
    return all(not isinstance(side, int) or side == length for side, length in zip(declared, shape, strict=True))


def _best_allowed(space: Choices, scores: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
    if mask is not None:
        scores = np.where(mask, scores, -np.inf)
    best = [component.argmax() for component in np.split(scores, np.cumsum(space.sizes)[:-1])]
    return np.reshape([values[choice] for values, choice in zip(space.values, best, strict=True)], space.shape)


def _clipped(space: Box, action: np.ndarray) -> np.ndarray:
    if np.dtype(space.dtype).kind != "f":
        action = action.round()
    return np.clip(action, space.low, space.high).reshape(space.shape)
