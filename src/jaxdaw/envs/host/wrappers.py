"""Wrappers that keep statistics or change the reward. Left alone, they would make scores and exports untrue."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import wrappers

from jaxdaw.envs.problems import EnvProblem

# These only move numbers about, so they work as well on raw ones.
_REARRANGING = (
    wrappers.FlattenObservation,
    wrappers.ReshapeObservation,
    wrappers.FrameStackObservation,
    wrappers.TimeAwareObservation,
    wrappers.DelayObservation,
)
_SAMPLE_REWARDS = (0.0, 1.0, -1.0, 0.3, -0.3, 50.0, -50.0)


class WrapperEffects(NamedTuple):
    """What is done about an environment's wrappers."""

    bypassed: tuple[int, ...] = ()
    """The layers whose running statistics are turned off, counted from the outside."""
    scored_at: int = 0
    """The layer whose rewards evaluation adds up."""
    reward_statistics: bool = False
    """Whether the agent's rewards depend on earlier episodes."""
    keeps_state: bool = False
    """Whether its observations do."""


def layers_of(env: gymnasium.Env) -> list[Any]:
    """The wrappers from the outside in, and then the environment."""
    return [env, *layers_of(env.env)] if isinstance(env, gymnasium.Wrapper) else [env]


def is_foreign(layer: Any) -> bool:
    """Whether a wrapper runs its user's code, so that only trying it shows what it does."""
    transforms = type(layer) in (wrappers.TransformObservation, wrappers.TransformAction)
    return transforms or not type(layer).__module__.startswith(("gymnasium.", "jaxdaw."))


def tap(layer: Any, method: str, listener: Callable[[tuple, Any], None]) -> None:
    """Tells `listener` the arguments and the result of each call of a layer's method."""
    original = getattr(layer, method)

    @functools.wraps(original)
    def tapped(*arguments: Any, **keywords: Any) -> Any:
        listener(arguments, result := original(*arguments, **keywords))
        return result

    vars(layer)[method] = tapped


def bypass(env: gymnasium.Env, wrapper_effects: WrapperEffects) -> None:
    for depth in wrapper_effects.bypassed:
        layers_of(env)[depth].observation = np.float32


def wrapper_effects_of(env: gymnasium.Env) -> tuple[WrapperEffects, list[EnvProblem]]:
    """It calls the reward wrappers, so `env` must be a copy that is then thrown away."""
    layers, problems = layers_of(env)[:-1], []
    bypassed = tuple(n for n, x in enumerate(layers) if _is_running(x, wrappers.NormalizeObservation))
    if bypassed:
        problem = "NormalizeObservation keeps statistics that a loaded or exported policy would lack"
        # A clip that follows is for standardised numbers, and goes with them.
        bypassed += tuple(n for n, layer in enumerate(layers[: bypassed[-1]]) if _only_clips(layer))
        outside = [x for n, x in enumerate(layers[: max(bypassed)]) if n not in bypassed]
        if users := [x for x in outside if isinstance(x, gymnasium.ObservationWrapper) and type(x) not in _REARRANGING]:
            text = f"{problem}, and {_names(users)} relies on them. Remove it, and use agent.normalise_observations"
            problems.append(EnvProblem(text, fatal=True))
        text = f"{problem}, so it is bypassed, and agent.normalise_observations takes its place"
        problems.append(EnvProblem(f"{text}. Give the policy observations that have not been through the wrapper"))

    kinds = {n: kind for n, layer in enumerate(layers) if (kind := _reward_kind(layer))}
    scored_at = max((n + 1 for n, kind in kinds.items() if kind == "statistics"), default=0)
    for depth in [depth for depth in kinds if depth >= scored_at]:
        if kinds[depth] != "scales":
            break
        scored_at = depth + 1
    if left_out := [layers[n] for n in kinds if n < scored_at]:
        text = f"the agent learns from the rewards of {_names(left_out)}, and metrics.csv logs those"
        problems.append(EnvProblem(f"{text}. Evaluation scores the rewards beneath"))
    if counted := [layers[n] for n in kinds if n >= scored_at]:
        text = f"{_names(counted)} does more than scale or clip rewards, so it counts as part of the task"
        problems.append(
            EnvProblem(f"{text}, and scores include it. To score without it, evaluate on the bare environment")
        )
    return WrapperEffects(bypassed, scored_at, "statistics" in kinds.values()), problems


def _is_running(layer: Any, kind: type) -> bool:
    return isinstance(layer, kind) and layer.update_running_mean


def _only_clips(layer: Any) -> bool:
    if type(layer) is wrappers.TransformObservation:
        with contextlib.suppress(Exception):
            shape = layer.env.observation_space.shape or ()
            small = np.linspace(-1, 1, np.prod(shape, dtype=int), dtype=np.float32).reshape(shape)
            kept, large, larger = (layer.observation(small * scale) for scale in (1, 1e12, 1e13))
            return np.array_equal(kept, small) and np.array_equal(large, larger)
    return False


def _reward_kind(layer: Any) -> str | None:
    """A wrapper that keeps every sign is an aid to learning. One that does not sets another task."""
    if isinstance(layer, wrappers.NormalizeReward):
        return "statistics" if layer.update_running_mean else "scales"
    if isinstance(layer, wrappers.ClipReward):
        return "scales"
    if not isinstance(layer, gymnasium.RewardWrapper):
        return None
    with contextlib.suppress(Exception), np.errstate(all="ignore"):  # It may need a step to have been made.
        first, second = (np.array([layer.reward(x) for x in _SAMPLE_REWARDS], float) for _ in range(2))
        if not np.array_equal(first, second, equal_nan=True):
            return "statistics"
        if (np.sign(first) == np.sign(_SAMPLE_REWARDS)).all():
            return "scales"
    return "changes"


def _names(layers: list[Any]) -> str:
    return " and ".join(type(layer).__name__ for layer in layers)
