"""Reads the entries of an environment's `info` that a recording asks for, and notes which it offers."""

import contextlib
from collections.abc import Sequence
from typing import Any, Protocol

import jax
import numpy as np
from jaxtyping import Float

from jaxdaw.envs.compiled import CompiledEnv
from jaxdaw.errors import InputError
from jaxdaw.runs.evaluation.host_copies import RawResults
from jaxdaw.runs.evaluation.stepwise_loop import Tick


class InfoReader(Protocol):
    offered: dict[str, bool]
    """The names that are known to be in the info, and whether each is a single number."""

    def read(self, tick: Tick) -> Float[np.ndarray, "copies keys"] | None:
        """Call it before the next tick. NaN marks an entry that a step lacks, and an array counts as its mean."""
        ...


class JaxInfo:
    """A JAX environment's steps carry the entries, and its names are known without playing."""

    def __init__(self, env: CompiledEnv) -> None:
        self.offered: dict[str, bool] = {}
        with contextlib.suppress(Exception):  # `info` is optional, and need not be traceable until it is asked for.
            shapes = jax.eval_shape(lambda: env.env.info(env.reset(jax.random.key(0))[0].inner))
            self.offered = {name: getattr(shape, "size", 0) == 1 for name, shape in shapes.items()}

    def read(self, tick: Tick) -> Any:
        return tick.move.step.info


class HostInfo:
    """Gymnasium declares no names, so they are gathered as the episodes are played."""

    def __init__(self, raw: RawResults, keys: Sequence[str]) -> None:
        self.raw = raw
        self.keys = keys
        self.offered: dict[str, bool] = {}

    def read(self, tick: Tick) -> Float[np.ndarray, "copies keys"] | None:
        infos = {row: self.raw.info(row) for row in tick.running.nonzero()[0].tolist()}
        for info in infos.values():
            for name in info:
                if name not in self.offered and isinstance(name, str):
                    self.offered[name] = isinstance(info[name], int | float | np.number | np.bool_)
        if not self.keys:
            return None
        values = np.full((len(tick.running), len(self.keys)), np.nan)
        for row, info in infos.items():
            values[row] = [_as_number(name, info.get(name, np.nan)) for name in self.keys]
        return values


def _as_number(name: str, value: Any) -> float:
    if isinstance(value, float):
        return value
    try:
        return float(np.asarray(value, float).mean())
    except (TypeError, ValueError):
        raise InputError(f"env_info asks for {name!r}, but that is {value!r:.80}, not a number.") from None
