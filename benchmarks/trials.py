"""A trial trains a config, and plays its final policies for 100 fresh episodes."""

import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from measurement import ROOT, Figures, Measurement

import jaxdaw
from jaxdaw.envs.registry import open_env
from jaxdaw.runs.storage.folder import Folder
from jaxdaw.runs.storage.names import CONFIG
from jaxdaw.settings.config import Config
from jaxdaw.settings.sources import build_config
from jaxdaw.settings.sweeps import read_sweep, shown

EPISODES = 100
OTHER_POLICIES = ("teacher", "passive", "soft")


class Trained(NamedTuple):
    run: jaxdaw.Run
    seconds: float
    """Of the processor, which other work disturbs less than the clock. Before an interruption, of the clock."""


def trained(config: Config, folder: Path) -> Trained:
    """Goes on with the run in `folder`, if there is one."""
    started = time.process_time() - Folder(folder).read_summary().get("seconds", {}).get("total", 0)
    run = jaxdaw.resume(folder) if (folder / CONFIG).exists() else jaxdaw.train(config, out=folder)
    return Trained(run, round(time.process_time() - started, 1))


def returns_of(run: jaxdaw.Run, **how: Any) -> list[float]:
    return [float(f"{each:.6g}") for each in run.evaluate(EPISODES, **how).returns.mean(axis=1)]


def figures_of(run: jaxdaw.Run, seconds: float, twin: str | None = None) -> Figures:
    """`twin` is another implementation of the task, in which the same policies also play."""
    figures = {"seeds": run.seeds, "steps": run.steps, "seconds": seconds}
    figures |= {"returns": returns_of(run)} | {name: run.summary[name] for name in run.summary.get("outputs", ())}
    figures |= {name: returns_of(run, name=name) for name in OTHER_POLICIES if name in run.policy_names}
    return figures | ({"twin": returns_of(run, env=open_env(twin, run.config.env_options).make)} if twin else {})


def trial_of(
    name: str, config: Callable[[], Config], required: float | None = None, twin: str | None = None
) -> Measurement:
    return Measurement(
        name,
        lambda: [config()],
        lambda folder: figures_of(*trained(config(), folder), twin),
        lambda figures: required is None or statistics.fmean(figures.get("twin", figures["returns"])) >= required,
    )


def trial(
    preset: str,
    seeds: int,
    required: float | None = None,
    changes: dict[str, Any] | None = None,
    *,
    twin: str | None = None,
    seed: int = 100,
) -> Measurement:
    """A preset that is changed after a result moves on to a fresh `seed`."""
    name = " ".join([preset, *map(shown, (changes or {}).values())])
    source = ROOT / preset if preset.endswith(".yaml") else preset
    return trial_of(
        name, lambda: build_config(source, {"seed": seed, "seeds": seeds, **(changes or {})}), required, twin
    )


def points_of(sweep: str) -> Iterator[Measurement]:
    """The runs that `jaxdaw sweep` makes of a file in the examples."""
    spec = read_sweep(ROOT / "examples" / "sweeps" / f"{sweep}.yaml")
    for values in spec.points():
        yield trial_of(" ".join(["sweep", sweep, *map(shown, values.values())]), lambda own=values: spec.config(own))
