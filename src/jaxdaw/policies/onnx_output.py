"""Which output of an ONNX model holds its action, and how that becomes one. What could be read two ways is refused."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int, Real

from jaxdaw.core.spaces import Box, Choices, Space
from jaxdaw.errors import InputError, unknown
from jaxdaw.policies.checked_action import checked_action

_ACTION_NAMES = ("action", "actions")
_MEANINGS = {
    "action": "the action itself",
    "clipped": "a number to move to the nearest valid action",
    "scaled": "an action in which -1 and 1 stand for the bounds",
    "fraction": "an action in which 0 and 1 stand for the bounds",
    "index": "the place of a choice, counted from 0",
    "scores": "a score for each choice",
    "joint_scores": "a score for each combination of choices",
    "probabilities": "the probability of the second of two choices",
    "logits": "the logit of the second of two choices",
}
_RANGES = {"scaled": (-1, 1), "fraction": (0, 1)}
_EVEN_ODDS = {"probabilities": 0.5, "logits": 0.0}


def chosen_output(outputs: Mapping[str, Any], space: Space, wanted: str | None) -> str:
    """The name of the output to read. `outputs` are the results of one step."""
    if wanted is not None:
        if wanted not in outputs:
            raise unknown("--onnx.output", wanted, outputs)
        return wanted
    named = [name for name in _ACTION_NAMES if name in outputs]
    fitting = [name for name, output in outputs.items() if _possible_meanings(space, output)]
    whole = [name for name in fitting if isinstance(space, Choices) and outputs[name].dtype.kind != "f"]
    candidates = named or whole or fitting or list(outputs)[:1]
    # A lone float beside other outputs is as likely a critic's value as an action.
    may_be_value = len(outputs) > 1 and not (named or whole) and np.size(outputs[candidates[0]]) == 1
    if len(candidates) > 1 or may_be_value:
        raise InputError(f"it has the outputs {', '.join(outputs)}. Name the one with the action with --onnx.output")
    return candidates[0]


def chosen_meaning(name: str, output: Any, space: Space, given: str, *, squashed: str | None) -> str:
    """What the output called `name` holds. `squashed` is the meaning that a last tanh or sigmoid suggests."""
    possible = _possible_meanings(space, output)
    if not possible:
        wanted = f"an action of shape {space.shape}"
        if isinstance(space, Choices):
            wanted += f", or a score for each of {sum(space.sizes)} choices"
        raise InputError(f"its output {name!r} has shape {np.shape(output)}, but the environment takes {wanted}")
    if given in possible:
        return given
    if given != "auto":
        raise InputError(f"its output {name!r} of shape {output.shape} cannot be {given}. {_remedy(possible)}")
    likely = [meaning for meaning in possible if _is_likely(meaning, space, output, squashed)]
    # Nothing says in which order another library numbers combinations.
    if len(likely) != 1 or likely == ["joint_scores"]:
        raise InputError(f"its output {name!r} can be read in more than one way. {_remedy(possible)}")
    return likely[0]


def action_from(output: np.ndarray, meaning: str, space: Space, mask: Bool[np.ndarray, " choices"] | None) -> Any:
    """A valid action. Where the output gives a preference, it is the best one that `mask` allows."""
    numbers = output.ravel().astype(float)
    if np.isnan(numbers).any():
        raise InputError("its output holds NaN")
    if meaning == "clipped":
        action = _nearest(space, numbers)
    elif meaning == "action":
        action = numbers
    elif isinstance(space, Box):
        action = _nearest(space, _unscaled(space, numbers, *_RANGES[meaning]))
    elif meaning == "index":
        action = _at_places(space, numbers)
    else:
        action = _at_places(space, _best_allowed(space, numbers, meaning, mask))
    try:
        return checked_action(space, action.reshape(space.shape), None)
    except InputError as error:
        others = [other for other in _possible_meanings(space, output) if other != meaning]
        raise InputError(f"{error}. {_remedy(others)}") from None


def _remedy(meanings: list[str]) -> str:
    options = "; ".join(f"{meaning} for {_MEANINGS[meaning]}" for meaning in meanings)
    return f"Say what it holds with --onnx.gives, when you make the baseline or name the teacher: {options}"


def _possible_meanings(space: Space, output: Any) -> list[str]:
    """All that an output of this size could be."""
    if not isinstance(output, np.ndarray) or output.dtype.kind not in "biuf":
        return []
    is_one_each = output.size == math.prod(space.shape)
    if isinstance(space, Box):
        is_bounded = np.isfinite([*space.low, *space.high]).all()
        fits = {"action": is_one_each, "clipped": is_one_each} | dict.fromkeys(_RANGES, is_one_each and is_bounded)
    else:
        is_one_for_two = is_one_each and set(space.sizes) == {2} and output.dtype.kind == "f"
        fits = {
            "action": is_one_each,
            "clipped": is_one_each,
            "index": is_one_each and (any(space.starts) or bool(space.levels)),
            "probabilities": is_one_for_two,
            "logits": is_one_for_two,
            "scores": output.size == sum(space.sizes) and not is_one_each,
            "joint_scores": output.size == math.prod(space.sizes) and len(space.sizes) > 1,
        }
    return [meaning for meaning, does_fit in fits.items() if does_fit]


def _is_likely(meaning: str, space: Space, output: np.ndarray, squashed: str | None) -> bool:
    if meaning in _RANGES:
        assert isinstance(space, Box)
        low, high = _RANGES[meaning]
        return meaning == squashed and (set(space.low), set(space.high)) != ({low}, {high})
    if meaning == "scores":
        return output.dtype.kind == "f"
    # The need to clip shows itself in play.
    return meaning != "clipped"


def _nearest(space: Space, numbers: Float[np.ndarray, " size"]) -> Float[np.ndarray, " size"]:
    if isinstance(space, Choices):
        pairs = zip(space.values, numbers, strict=True)
        return _at_places(space, np.array([np.abs(np.subtract(values, number)).argmin() for values, number in pairs]))
    if np.dtype(space.dtype).kind != "f":
        numbers = numbers.round()
    return numbers.clip(space.low, space.high)


def _at_places(space: Choices, places: Real[np.ndarray, " size"]) -> Float[np.ndarray, " size"]:
    if ((places % 1 != 0) | (places < 0) | (places >= space.sizes)).any():
        raise InputError(f"it returned {places.tolist()!s:.80}, which is not the place of a choice, counted from 0")
    return np.array([values[int(place)] for values, place in zip(space.values, places, strict=True)], float)


def _unscaled(space: Box, numbers: Float[np.ndarray, " size"], low: float, high: float) -> Float[np.ndarray, " size"]:
    return space.low + (numbers - low) / (high - low) * np.subtract(space.high, space.low)


def _best_allowed(
    space: Choices, numbers: Float[np.ndarray, " outputs"], meaning: str, mask: Bool[np.ndarray, " choices"] | None
) -> Int[np.ndarray, " size"]:
    """The best choice of each component, counted from 0."""
    if meaning == "probabilities" and not ((numbers >= 0) & (numbers <= 1)).all():
        raise InputError(f"it returned {numbers.tolist()!s:.80}, which are no probabilities. Try --onnx.gives logits")
    if meaning in _EVEN_ODDS:
        numbers = np.column_stack([np.full_like(numbers, _EVEN_ODDS[meaning]), numbers]).ravel()
    # An allowed choice must beat a forbidden one even with a score of minus infinity.
    scores = np.nan_to_num(numbers)
    boundaries = np.cumsum(space.sizes)[:-1]
    allowed = np.ones(sum(space.sizes), bool) if mask is None else mask
    if meaning == "joint_scores":
        all_allowed = np.all(np.meshgrid(*np.split(allowed, boundaries), indexing="ij"), axis=0)
        best = np.where(all_allowed.ravel(), scores, -np.inf).argmax()
        return np.array(np.unravel_index(best, space.sizes))
    return np.array([component.argmax() for component in np.split(np.where(allowed, scores, -np.inf), boundaries)])
