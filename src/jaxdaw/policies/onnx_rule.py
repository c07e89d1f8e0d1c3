"""An ONNX model as a rule that gives actions. It may be one of jaxdaw's exports, or another library's."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from jaxdaw.core.naming import are_reordered, folded
from jaxdaw.core.spaces import MASK_KEY, Box, Choices, Space, Spaces, name_of, part_at
from jaxdaw.errors import InputError, import_extra
from jaxdaw.policies.onnx_output import action_from, chosen_meaning, chosen_output
from jaxdaw.settings.onnx_reading import OnnxReading

_STATE = "state"
_NEXT_STATE = "next_state"
_REWARD = "reward"
_NUMPY_TYPES = {"float": "float32", "double": "float64"}
_RESHAPING = ("Identity", "Reshape", "Squeeze", "Unsqueeze", "Flatten", "Cast")
_SQUASHING = {"Tanh": "scaled", "Softsign": "scaled", "Sigmoid": "fraction", "HardSigmoid": "fraction"}
# Runs under earlier rules read the first output, and clipped it.
_RULES_THAT_ASK = 3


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
    """`reading` settles which output holds the action and in what form, where the model leaves that open."""

    def __init__(self, model: Path | bytes, spaces: Spaces, reading: OnnxReading) -> None:
        if isinstance(model, Path) and not model.is_file():
            raise InputError("there is no such file")
        self._session = open_session(model)
        self._spaces = spaces
        self._inputs = {each.name: each for each in self._session.get_inputs()}
        self._outputs = [each.name for each in self._session.get_outputs()]
        self._is_own_export = self._session.get_modelmeta().producer_name == "jaxdaw"
        self.stateful = _STATE in self._inputs and _NEXT_STATE in self._outputs
        self._parts = self._match_parts()
        self._shapes = {name: self._fed_shape(name, shape) for name, shape in self._wanted_shapes().items()}
        self._refuse_other_names()
        self._require_masks()
        self._output, self._meaning = self._settled(model, reading)

    def reset(self) -> None:
        self._state = np.zeros(self._shapes[_STATE]) if self.stateful else None

    def __call__(self, observation: Any, reward: float | None = None, action_mask: np.ndarray | None = None) -> Any:
        parts = [part_at(observation, path) for path in self._spaces.paths]
        output = self._run(parts, reward, action_mask)[self._output]
        return action_from(output, self._meaning, self._spaces.action, action_mask)

    def _settled(self, model: Path | bytes, reading: OnnxReading) -> tuple[str, str]:
        """The name of the output that is read, and what it holds."""
        space = self._spaces.action
        outputs = self._try_once()
        if reading == OnnxReading() and self._spaces.rules < _RULES_THAT_ASK:
            name = "action" if "action" in outputs else self._outputs[0]
            given = _by_size(space, outputs[name])
        else:
            name = chosen_output(outputs, space, reading.output)
            is_own_action = self._is_own_export and name == "action"
            given = "action" if is_own_action and reading.gives == "auto" else reading.gives
        squashed = _SQUASHING.get(_last_operator(model, name)) if given == "auto" and isinstance(space, Box) else None
        return name, chosen_meaning(name, outputs[name], space, given, squashed=squashed)

    def _try_once(self) -> dict[str, Any]:
        """Outputs often have no declared shape, so only running the model shows what they may be."""
        parts = []
        for space in self._spaces.observation:
            parts.append(np.reshape(space.starts, space.shape) if isinstance(space, Choices) else np.zeros(space.shape))
        self.reset()
        outputs = self._run(parts, 0.0, None)
        self.reset()
        return outputs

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
            if not exported or not found:
                continue
            differ = len(exported) != len(found) or are_reordered(found, exported)
            if self._spaces.rules >= _RULES_THAT_ASK:
                differ |= list(map(folded, found)) != list(map(folded, exported))
            if differ:
                raise InputError(f"its {kind} are {exported}, but the environment's are {found}")

    def _require_masks(self) -> None:
        learned_with_masks = self._is_own_export and MASK_KEY in self._inputs
        if learned_with_masks and not self._spaces.masked and self._spaces.rules >= _RULES_THAT_ASK:
            raise InputError("it learned with action masks, but the environment has none, or --action-masks is false")

    def _run(self, parts: list[Any], reward: float | None, mask: np.ndarray | None) -> dict[str, Any]:
        allowed = np.ones(self._spaces.mask_size) if mask is None else mask
        values = {_STATE: self._state, _REWARD: reward, MASK_KEY: allowed}
        values |= {name: parts[index] for name, index in self._parts.items()}
        if _REWARD in self._inputs and values[_REWARD] is None:
            raise InputError("it reads the reward. Call it as policy(observation, reward=reward)")
        feed = {}
        for name, declared in self._inputs.items():
            kind = declared.type.removeprefix("tensor(").removesuffix(")")
            feed[name] = np.asarray(values[name], _NUMPY_TYPES.get(kind, kind)).reshape(self._shapes[name])
        outputs = dict(zip(self._outputs, self._session.run(self._outputs, feed), strict=True))
        if self.stateful:
            self._state = outputs.pop(_NEXT_STATE)
        return outputs


def _fits(declared: list[Any], shape: tuple[int, ...]) -> bool:
    """A side that is declared by a name, and not a number, may have any length."""
    if len(declared) != len(shape):
        return False
    return all(not isinstance(side, int) or side == length for side, length in zip(declared, shape, strict=True))


def _by_size(space: Space, output: np.ndarray) -> str:
    if isinstance(space, Box):
        return "clipped"
    return "action" if output.size == len(space.sizes) else "scores"


def _last_operator(model: Path | bytes, output: str) -> str:
    onnx = import_extra("onnx", "onnx", "Playing an ONNX model")
    graph = onnx.load_from_string(model.read_bytes() if isinstance(model, Path) else model).graph
    makers = {name: node for node in graph.node for name in node.output}
    while output in makers and makers[output].op_type in _RESHAPING:
        output = makers[output].input[0]
    return makers[output].op_type if output in makers else "Identity"
