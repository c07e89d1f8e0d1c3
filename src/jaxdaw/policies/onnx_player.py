"""Plays an ONNX model: one of jaxdaw's exports, or another library's."""

import functools
import json
import math
import operator
import os
from pathlib import Path
from typing import Any

import numpy as np

from jaxdaw.core.naming import are_reordered
from jaxdaw.core.spaces import MASK_KEY, Choices, Spaces, name_of
from jaxdaw.errors import InputError, import_extra

_STATE, _NEXT_STATE, _REWARD = "state", "next_state", "reward"
_TYPES = {"float": "float32", "double": "float64"}


def open_session(model: Path | bytes) -> Any:
    # Its Linux build uploads events unless this is set before it is imported.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    runtime = import_extra("onnxruntime", "onnx", "Playing an ONNX model")
    runtime.disable_telemetry_events()
    options = runtime.SessionOptions()
    # It is given one observation at a time, which threads only slow down.
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return runtime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


class OnnxPlayer:
    """The output `action`, or else the first, is the action. A score for each choice means the best allowed one."""

    def __init__(self, model: Path | bytes, spaces: Spaces) -> None:
        if isinstance(model, Path) and not model.is_file():
            raise InputError("there is no such file")
        self._session, self._spaces = open_session(model), spaces
        self._inputs = {each.name: each for each in self._session.get_inputs()}
        outputs = [each.name for each in self._session.get_outputs()]
        self.stateful = _STATE in self._inputs and _NEXT_STATE in outputs
        self._outputs = ["action" if "action" in outputs else outputs[0], *[_NEXT_STATE] * self.stateful]
        self._parts = self._match_parts()
        self._shapes = {name: self._fitted(name, shape) for name, shape in self._wanted_shapes().items()}
        self._refuse_other_order()
        self.reset()
        # Outputs often have no declared shape, so only running the model shows whether it fits.
        lowest = [
            np.reshape(x.starts, x.shape) if isinstance(x, Choices) else np.zeros(x.shape) for x in spaces.observation
        ]
        self._action(self._run(lowest, 0.0, None), None, strict=False)
        self.reset()

    def reset(self) -> None:
        self._state = np.zeros(self._shapes[_STATE]) if self.stateful else None

    def __call__(self, observation: Any, reward: float | None = None, action_mask: np.ndarray | None = None) -> Any:
        parts = [functools.reduce(operator.getitem, path, observation) for path in self._spaces.paths]
        return self._action(self._run(parts, reward, action_mask), action_mask, strict=True)

    def _match_parts(self) -> dict[str, int]:
        """Which part of the observation each input takes."""
        paths, own = self._spaces.paths, {_STATE} if self.stateful else set()
        if len(paths) == 1 and len(self._inputs) == 1:
            return dict.fromkeys(self._inputs, 0)
        found = {}
        for index, path in enumerate(paths):
            keys = [str(key) for key in path]
            spellings = [name_of(path), ".".join(["observation", *keys]), ".".join(keys) or "obs"]
            if name := next((x for x in spellings if x in self._inputs.keys() - own - found.keys()), None):
                found[name] = index
        others = self._inputs.keys() - found.keys() - own - {_REWARD, MASK_KEY}
        if len(paths) == 1 and not found and len(others) == 1:
            return dict.fromkeys(others, 0)
        if others or any(index not in found.values() and path != (MASK_KEY,) for index, path in enumerate(paths)):
            wanted = ", ".join(".".join(["observation", *map(str, path)]) for path in paths)
            raise InputError(f"its inputs are {', '.join(self._inputs)}, but the environment gives {wanted}")
        return found

    def _wanted_shapes(self) -> dict[str, tuple[int, ...]]:
        shapes = {_REWARD: (), MASK_KEY: (self._spaces.mask_size,)}
        if self.stateful:
            shapes[_STATE] = tuple(self._inputs[_STATE].shape[1:])
        shapes |= {name: self._spaces.observation[index].shape for name, index in self._parts.items()}
        return {name: shapes[name] for name in self._inputs}

    def _fitted(self, name: str, shape: tuple[int, ...]) -> tuple[int, ...]:
        """The shape in which an input is fed, with a batch axis if it has one."""
        declared = self._inputs[name].shape
        for option in [(1, *shape), shape, *[(1, 1)] * (shape == ())]:
            sides = zip(declared, option, strict=False)
            if len(declared) == len(option) and all(not isinstance(side, int) or side == own for side, own in sides):
                return option
        raise InputError(f"its input {name!r} has shape {tuple(declared)}, but the environment gives {(1, *shape)}")

    def _refuse_other_order(self) -> None:
        stored = self._session.get_modelmeta().custom_metadata_map
        for kind in ("feature_names", "action_names"):
            theirs, ours = json.loads(stored.get(kind, "[]")), list(getattr(self._spaces, kind))
            if ours and (are_reordered(ours, theirs) or 0 < len(theirs) != len(ours)):
                raise InputError(f"its {kind} are {theirs}, but the environment's are {ours}")

    def _run(self, parts: list[Any], reward: float | None, mask: np.ndarray | None) -> np.ndarray:
        allowed = np.ones(self._spaces.mask_size) if mask is None else mask
        values = {_STATE: self._state, _REWARD: reward, MASK_KEY: allowed}
        values |= {name: parts[index] for name, index in self._parts.items()}
        if _REWARD in self._inputs and values[_REWARD] is None:
            raise InputError("it reads the reward. Call it as policy(observation, reward=reward)")
        feed = {}
        for name, declared in self._inputs.items():
            kind = declared.type.removeprefix("tensor(").removesuffix(")")
            feed[name] = np.asarray(values[name], _TYPES.get(kind, kind)).reshape(self._shapes[name])
        output, *state = self._session.run(self._outputs, feed)
        self._state = state[0] if state else None
        return np.asarray(output)

    def _action(self, output: np.ndarray, mask: np.ndarray | None, *, strict: bool) -> np.ndarray:
        space, flat = self._spaces.action, output.ravel()
        if flat.size == math.prod(space.shape):
            if isinstance(space, Choices):
                return flat.reshape(space.shape)
            whole = np.dtype(space.dtype).kind != "f"
            return np.clip(flat.round() if whole else flat, space.low, space.high).reshape(space.shape)
        if isinstance(space, Choices) and flat.size == self._spaces.mask_size and flat.dtype.kind == "f":
            if strict and np.isnan(flat).any():
                raise InputError("its scores hold NaN")
            scores = np.split(flat if mask is None else np.where(mask, flat, -np.inf), np.cumsum(space.sizes)[:-1])
            return np.add([part.argmax() for part in scores], space.starts).reshape(space.shape)
        choices = f", or a score for each of {self._spaces.mask_size} choices" * isinstance(space, Choices)
        raise InputError(
            f"its output {self._outputs[0]!r} has shape {output.shape}, "
            f"but the environment takes an action of shape {space.shape}{choices}"
        )
