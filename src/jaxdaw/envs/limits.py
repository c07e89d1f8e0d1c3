"""Reads the limits that an environment carries, and refuses a limit on a name that it does not have."""

import contextlib
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import jax
import numpy as np

from jaxdaw.core.limits import Limits
from jaxdaw.core.limits.names import declared_places
from jaxdaw.envs.compiled import CompiledEnv
from jaxdaw.envs.host.random_play import play_copy
from jaxdaw.envs.host.source import HostEnv, reset_of
from jaxdaw.envs.host.sync import SyncVectorEnv
from jaxdaw.envs.host.wrappers import tap
from jaxdaw.errors import InputError, unknown

_TRIAL_STEPS = 1000
_IF_RARE = " If it is a rare entry of info, give it at every step, as NaN where it has no value."


def own_limits(env: Any) -> Sequence[str]:
    """An attribute of that name which holds no comparisons is the environment's own affair."""
    if isinstance(env, gymnasium.Env) and env.has_wrapper_attr("limits"):
        given = env.get_wrapper_attr("limits")
    else:
        given = getattr(env, "limits", ())
    texts = given if isinstance(given, list | tuple) else [given]
    return texts if any(isinstance(text, str) and ("<" in text or ">" in text) for text in texts) else ()


def require_limited_info(env: CompiledEnv | HostEnv) -> None:
    limits = Limits.of(env.spaces)
    if limits is None or not limits.info_keys:
        return
    info = _traced_info(env) if isinstance(env, CompiledEnv) else _tried_info(env, limits.info_keys)
    for limit in limits.each:
        for key in limits.keys_among(limit.names):
            start = f"The limit {limit.text!r} does not fit {env.name}."
            if key not in info:
                named = [name for name in declared_places(env.spaces) if "[" not in name or name.endswith("[0]")]
                remedy = _IF_RARE if isinstance(env, HostEnv) else ""
                raise InputError(f"{start} {unknown('name', key, [*named, *map(str, info)])}{remedy}")
            if not _is_one_number(info[key]):
                raise InputError(f"{start} Its info has {key!r}, but not as one number. Give each number an entry.")


def _traced_info(env: CompiledEnv) -> Mapping[str, Any]:
    if not hasattr(env.env, "info"):
        return {}
    return jax.eval_shape(lambda: env.env.info(env.env.reset(jax.random.key(0))[0]))


def _tried_info(env: HostEnv, wanted: Sequence[str]) -> Mapping[str, Any]:
    """Gymnasium declares no names, so a spare copy plays until it has shown these."""
    seen: dict[str, Any] = {}

    def watch(_row: int, made: Any) -> None:
        tap(made, "step", lambda _, result: seen.update(result[-1] or {}))

    with contextlib.closing(SyncVectorEnv(env, 1)) as copy:
        if not env.may_be_tried:
            return reset_of(copy.envs[0], seed=0)[1]
        watch(0, copy.envs[0])
        copy.on_new_env = watch
        for _ in itertools.islice(play_copy(copy), _TRIAL_STEPS):
            if seen.keys() >= set(wanted):
                break
    return seen


def _is_one_number(value: Any) -> bool:
    array = value if hasattr(value, "dtype") else np.asarray(value, object if isinstance(value, list) else None)
    return array.size == 1 and array.dtype.kind in "biuf"
