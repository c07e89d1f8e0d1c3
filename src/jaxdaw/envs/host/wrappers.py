"""Deals with wrappers that keep statistics or change rewards, which would make scores and exports untrue."""

import contextlib
import enum
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import wrappers

from jaxdaw.envs.host.reward_scaling import only_scales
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
# The environments of these packages follow their seeds, and leave the process as they find it.
_KNOWN_PACKAGES = ("gymnasium.", "jaxdaw.", "ale_py.", "minigrid.", "popgym.")
_STEPS_THAT_KEEP_REWARDS = (gymnasium.Wrapper.step, gymnasium.ObservationWrapper.step, gymnasium.ActionWrapper.step)


class WrapperEffects(NamedTuple):
    """How an environment's wrappers affect a run. A depth counts layers from the outermost, which is 0."""

    bypassed: tuple[int, ...] = ()
    """The depths of the wrappers whose running statistics are turned off."""
    scored_at: int = 0
    """The depth of the layer whose rewards evaluation adds up."""
    reward_statistics: bool = False
    """Whether the agent's rewards depend on earlier episodes."""
    keeps_state: bool = False
    """Whether the agent's observations depend on earlier episodes."""


class _RewardEffect(enum.Enum):
    """What a wrapper does to rewards. One that scales or clips is an aid to learning, and any other sets a task."""

    USES_STATISTICS = enum.auto()
    SCALES = enum.auto()
    MAY_CHANGE_TASK = enum.auto()


def layers_of(env: gymnasium.Env) -> list[Any]:
    """Lists the wrappers from the outside in, and then the environment."""
    return [env, *layers_of(env.env)] if isinstance(env, gymnasium.Wrapper) else [env]


def is_foreign(layer: Any) -> bool:
    """Whether a layer runs its user's code, so that only trying it shows what it does."""
    transforms = type(layer) in (wrappers.TransformObservation, wrappers.TransformAction)
    return transforms or not type(layer).__module__.startswith(("gymnasium.", "jaxdaw."))


def is_known(env: gymnasium.Env) -> bool:
    """Whether an environment and all its wrappers come from packages whose behaviour need not be tried."""
    return all(type(layer).__module__.startswith(_KNOWN_PACKAGES) for layer in layers_of(env))


def tap(layer: Any, method: str, listener: Callable[[tuple, Any], None]) -> None:
    """Tells `listener` the arguments and the result of each call of a layer's method."""
    original = getattr(layer, method)

    @functools.wraps(original)
    def tapped(*arguments: Any, **keywords: Any) -> Any:
        result = original(*arguments, **keywords)
        listener(arguments, result)
        return result

    vars(layer)[method] = tapped


def bypass(env: gymnasium.Env, wrapper_effects: WrapperEffects) -> None:
    """Makes the bypassed wrappers of `env` pass observations on unchanged, as float32."""
    for depth in wrapper_effects.bypassed:
        layers_of(env)[depth].observation = np.float32


def wrapper_effects_of(env: gymnasium.Env) -> tuple[WrapperEffects, list[EnvProblem]]:
    """Finds what the wrappers of `env` do. It calls them, so `env` must be a copy that is then thrown away."""
    layers = layers_of(env)[:-1]
    bypassed = _depths_to_bypass(layers)
    reward_effects = {}
    for depth, layer in enumerate(layers):
        effect = _reward_effect(layer, layers_of(env))
        if effect is not None:
            reward_effects[depth] = effect
    scored_at = _depth_to_score(reward_effects)

    problems = _bypass_problems(layers, bypassed)
    aids = (_RewardEffect.SCALES, _RewardEffect.USES_STATISTICS)
    hidden = [layers[depth] for depth, effect in reward_effects.items() if depth < scored_at and effect not in aids]
    if hidden:
        text = (
            f"{_names(hidden)} may change the rewards that NormalizeReward has scaled, so no score would be both whole "
            "and in your own units. Remove NormalizeReward, or make it the outer wrapper"
        )
        problems.append(EnvProblem(text, fatal=True))
    left_out = [layers[depth] for depth in reward_effects if depth < scored_at]
    if left_out:
        text = f"the agent learns from the rewards of {_names(left_out)}, and metrics.csv logs those"
        problems.append(EnvProblem(f"{text}. Evaluation scores the rewards beneath"))
    reward_statistics = _RewardEffect.USES_STATISTICS in reward_effects.values() or any(map(_drifts, layers))
    return WrapperEffects(bypassed, scored_at, reward_statistics), problems


def _depths_to_bypass(layers: list[Any]) -> tuple[int, ...]:
    normalisers = [
        depth
        for depth, layer in enumerate(layers)
        if isinstance(layer, wrappers.NormalizeObservation) and layer.update_running_mean
    ]
    if not normalisers:
        return ()
    # A clip that follows is for standardised numbers, and goes with them.
    clips = [depth for depth, layer in enumerate(layers[: normalisers[-1]]) if _only_clips(layer)]
    return (*normalisers, *clips)


def _bypass_problems(layers: list[Any], bypassed: tuple[int, ...]) -> list[EnvProblem]:
    if not bypassed:
        return []
    problems = []
    cause = "NormalizeObservation keeps statistics that a loaded or exported policy would lack"
    outside = [layer for depth, layer in enumerate(layers[: max(bypassed)]) if depth not in bypassed]
    dependent = [
        layer
        for layer in outside
        if isinstance(layer, gymnasium.ObservationWrapper) and type(layer) not in _REARRANGING
    ]
    if dependent:
        text = f"{cause}, and {_names(dependent)} relies on them. Remove it, and use agent.normalise_observations"
        problems.append(EnvProblem(text, fatal=True))
    text = f"{cause}, so it is bypassed, and agent.normalise_observations takes its place"
    problems.append(EnvProblem(f"{text}. Give the policy observations that have not been through the wrapper"))
    return problems


def _only_clips(layer: Any) -> bool:
    """Whether a wrapper leaves small numbers as they are, and gives one result for all huge ones."""
    if type(layer) is not wrappers.TransformObservation:
        return False
    try:
        shape = layer.env.observation_space.shape or ()
        small = np.linspace(-1, 1, np.prod(shape, dtype=int), dtype=np.float32).reshape(shape)
        kept, large, larger = (layer.observation(small * scale) for scale in (1, 1e12, 1e13))
        return np.array_equal(kept, small) and np.array_equal(large, larger)
    except Exception:
        return False


def _depth_to_score(reward_effects: dict[int, _RewardEffect]) -> int:
    """The depth beneath every wrapper that uses statistics, and beneath those next to them that only scale."""
    scored_at = 0
    for depth, effect in reward_effects.items():
        if effect is _RewardEffect.USES_STATISTICS:
            scored_at = depth + 1
    for depth, effect in reward_effects.items():
        if depth < scored_at:
            continue
        if effect is not _RewardEffect.SCALES:
            break
        scored_at = depth + 1
    return scored_at


def _reward_effect(layer: Any, layers: list[Any]) -> _RewardEffect | None:
    """`None` if the wrapper passes rewards on as they are."""
    if isinstance(layer, wrappers.NormalizeReward) and type(layer).step is wrappers.NormalizeReward.step:
        return _RewardEffect.USES_STATISTICS if layer.update_running_mean else _RewardEffect.SCALES
    if isinstance(layer, gymnasium.RewardWrapper):
        return _RewardEffect.SCALES if only_scales(layer, layers) else _RewardEffect.MAY_CHANGE_TASK
    if is_foreign(layer) and type(layer).step not in _STEPS_THAT_KEEP_REWARDS:
        return _RewardEffect.MAY_CHANGE_TASK
    return None


def _drifts(layer: Any) -> bool:
    """Whether a wrapper turns one reward into different ones at different times."""
    if not isinstance(layer, gymnasium.RewardWrapper):
        return False
    with contextlib.suppress(Exception), np.errstate(all="ignore"):  # It may need a step to have been made.
        first = np.array([layer.reward(reward) for reward in _SAMPLE_REWARDS], float)
        second = np.array([layer.reward(reward) for reward in _SAMPLE_REWARDS], float)
        return not np.array_equal(first, second, equal_nan=True)
    return False


def _names(layers: list[Any]) -> str:
    return " and ".join(type(layer).__name__ for layer in layers)
