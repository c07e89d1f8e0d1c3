"""The folder of a simulator. It holds JSON and safetensors, so opening it executes no code."""

import dataclasses
import functools
import hashlib
import json
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors
import safetensors.numpy

from jaxdaw.core.spaces import Box, Choices
from jaxdaw.envs.simulator.ensemble import Ensemble, Networks, Scale, Scales
from jaxdaw.envs.simulator.environment import Simulator
from jaxdaw.envs.simulator.record import Record, Signals
from jaxdaw.errors import InputError
from jaxdaw.settings.migrations import SIMULATORS

MANIFEST = "simulator.json"
_RECORD = "record.safetensors"
_ENSEMBLE = "ensemble.safetensors"
_SPACES = {"Box": Box, "Choices": Choices}


@dataclass(frozen=True)
class Stored:
    """A simulator as `jaxdaw.fit` stored it."""

    path: Path = field(compare=False)
    signals: Signals
    record: Record = field(compare=False, repr=False)
    """It has the held-out rows too."""
    ensemble: Ensemble = field(compare=False, repr=False)
    episode_steps: int
    fit: Mapping[str, Any] = field(compare=False)
    """The figures by which its lags, its size and its episodes' length were chosen."""
    fingerprint: str
    """It changes with anything that an episode depends on."""

    def __fspath__(self) -> str:
        return os.fspath(self.path)

    def environment(self, caution: float = 1.0, episode_steps: int | None = None) -> Simulator:
        """The environment to train in, which has none of the held-out rows."""
        if isinstance(caution, bool) or not isinstance(caution, int | float) or not 0 <= caution < math.inf:
            raise InputError(f"its option caution is {caution!r}, but must be a number from 0")
        if episode_steps is not None and (type(episode_steps) is not int or not 0 < episode_steps < 2**31):
            raise InputError(f"its option episode_steps is {episode_steps!r}, but must be a whole number from 1")
        return _environment(self, caution, episode_steps or self.episode_steps)


@functools.lru_cache(maxsize=4)
def _environment(stored: Stored, caution: float, episode_steps: int) -> Simulator:
    """A simulator that is opened again is the same object, and so shares its compiled programs."""
    seen = stored.record.part(~stored.record.held_out)
    return Simulator(stored.signals, stored.ensemble, seen, episode_steps, caution, stored.fingerprint)


def is_simulator(path: Any) -> bool:
    return isinstance(path, str | os.PathLike) and os.path.isfile(Path(os.path.expanduser(path), MANIFEST))  # noqa: PTH111, PTH113


def write_simulator(path: Path, record: Record, ensemble: Ensemble, episode_steps: int, fit: Mapping[str, Any]) -> None:
    """Fills a new folder, which nobody else can see yet."""
    _write_arrays(path / _RECORD, record._asdict())
    write_ensemble(path / _ENSEMBLE, ensemble)
    manifest = {
        **SIMULATORS.stamp,
        "signals": dataclasses.asdict(ensemble.signals),
        "action_kind": type(ensemble.signals.action_space).__name__,
        "episode_steps": episode_steps,
        "files": {name: _digest((path / name).read_bytes()) for name in (_RECORD, _ENSEMBLE)},
        "fit": fit,
    }
    (path / MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n")


def open_simulator(given: str | os.PathLike) -> Stored:
    path = Path(given).expanduser()
    try:
        manifest = SIMULATORS.upgraded(json.loads((path / MANIFEST).read_bytes()), path)
        for name in (_RECORD, _ENSEMBLE):
            if _digest((path / name).read_bytes()) != manifest["files"][name]:
                raise ValueError(f"{name} has changed")
        fields = _with_tuples(manifest["signals"])
        signals = Signals(**fields | {"action_space": _SPACES[manifest["action_kind"]](**fields["action_space"])})
        return Stored(
            path=path,
            signals=signals,
            record=Record(**safetensors.numpy.load_file(path / _RECORD)),
            ensemble=read_ensemble(path / _ENSEMBLE, signals),
            episode_steps=manifest["episode_steps"],
            fit=manifest["fit"],
            fingerprint=_digest(json.dumps([manifest[key] for key in ("signals", "episode_steps", "files")]).encode()),
        )
    except InputError:
        raise
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"The simulator {path} is damaged ({error}). Make it again with `jaxdaw fit`.") from None


def write_ensemble(path: Path, ensemble: Ensemble) -> None:
    scales = {f"scales.{name}": np.array(scale) for name, scale in ensemble.scales._asdict().items()}
    _write_arrays(path, {**jax.device_get(ensemble.networks)._asdict(), **scales, "lags": np.array([ensemble.lags])})


def read_ensemble(path: Path, signals: Signals) -> Ensemble:
    arrays = safetensors.numpy.load_file(path)
    networks = Networks(*(arrays[name] for name in Networks._fields))
    scales = Scales(*(Scale(*arrays[f"scales.{name}"]) for name in Scales._fields))
    return Ensemble(networks, scales, signals, lags=arrays["lags"].item())


def _write_arrays(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    path.write_bytes(safetensors.numpy.save({name: np.ascontiguousarray(array) for name, array in arrays.items()}))


def _with_tuples(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_tuples(item) for key, item in value.items()}
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
