"""A trial trains a config, and plays its last policies for 100 fresh episodes."""

import dataclasses
import functools
import json
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from measurement import ROOT, Figures, Measurement

import jaxdaw
from jaxdaw.settings.config import Config
from jaxdaw.settings.sources import build_config
from jaxdaw.settings.sweeps import read_sweep, shown

EPISODES = 100
OTHER_POLICIES = ("teacher", "passive", "soft")


class Trained(NamedTuple):
    run: jaxdaw.Run
    seconds: float
    """This is processor time, which other work disturbs little. Any part before an interruption is by the clock."""


def trained(config: Config, folder: Path) -> Trained:
    """Trains the config in `folder`, or goes on with the run that is there.

    Its main policy is the last one, since a research table must not gain from choosing among a run's policies.
    """
    summary = folder / "summary.json"
    earlier_seconds = json.loads(summary.read_text())["seconds"]["total"] if summary.exists() else 0
    started = time.process_time()
    if (folder / "config.yaml").exists():
        run = jaxdaw.resume(folder)
    else:
        run = jaxdaw.train(dataclasses.replace(config, main_policy="last"), out=folder)
    return Trained(run, round(earlier_seconds + time.process_time() - started, 1))


def returns_of(run: jaxdaw.Run, **how: Any) -> list[float]:
    """Each seed's mean return. `how` is passed to `evaluate`."""
    return [float(f"{each:.6g}") for each in run.evaluate(EPISODES, **how).returns.mean(axis=1)]


def figures_of(run: jaxdaw.Run, seconds: float, twin: str | None = None) -> Figures:
    """`twin` is another implementation of the task, in which the same policies also play."""
    figures = {"seeds": run.seeds, "steps": run.steps, "seconds": seconds, "returns": returns_of(run)}
    for name in run.summary.get("outputs", ()):
        figures[name] = run.summary[name]
    for name in OTHER_POLICIES:
        if name in run.policy_names:
            figures[name] = returns_of(run, name=name)
    if twin is not None:
        figures["twin"] = returns_of(run, env=twin, env_options=run.config.env_options)
    return figures


def trial_of(
    name: str, config: Callable[[], Config], required: float | None = None, twin: str | None = None
) -> Measurement:
    """`required` is the least mean return that will do, in the `twin` if there is one."""

    def measure(folder: Path) -> Figures:
        run, seconds = trained(config(), folder)
        return figures_of(run, seconds, twin)

    def is_met(figures: Figures) -> bool:
        returns = figures.get("twin", figures["returns"])
        return required is None or statistics.fmean(returns) >= required

    return Measurement(name, lambda: [config()], measure, is_met)


def trial(
    preset: str,
    *,
    seeds: int,
    required: float | None = None,
    changes: dict[str, Any] | None = None,
    twin: str | None = None,
    seed: int = 100,
) -> Measurement:
    """A preset that is changed after a result moves on to a fresh `seed`."""
    if changes is None:
        changes = {}
    name = " ".join([preset, *map(shown, changes.values())])
    return trial_of(name, lambda: build_config(preset, {"seed": seed, "seeds": seeds, **changes}), required, twin)


def points_of(sweep: str) -> Iterator[Measurement]:
    """A trial for each run that `jaxdaw sweep` makes of a file in the examples."""
    spec = read_sweep(ROOT / "examples" / "sweeps" / f"{sweep}.yaml")
    for values in spec.points():
        kinds = [value["kind"] if isinstance(value, dict) else value for value in values.values()]
        name = " ".join(["sweep", sweep, *map(shown, kinds)])
        yield trial_of(name, functools.partial(spec.config, values))
