"""Gives the verdict on a stored run's policies."""

import dataclasses
import functools
import logging
import os
from collections.abc import Sequence
from pathlib import Path

from jaxdaw.core.spaces import Box, Spaces
from jaxdaw.datasets.plants.description import is_description
from jaxdaw.datasets.plants.reading import read_plant_log
from jaxdaw.envs.registry import Env, open_env, with_limits
from jaxdaw.envs.simulator.choosing import choose_shape, episode_steps, slowest_steps
from jaxdaw.envs.simulator.fitting import fit_ensemble
from jaxdaw.envs.simulator.folder import is_simulator, open_simulator
from jaxdaw.errors import InputError
from jaxdaw.runs.contents import Contents
from jaxdaw.runs.offline.records import fittable
from jaxdaw.runs.verdicts.fitting import fit_panel
from jaxdaw.runs.verdicts.hearing import Heard, Hearing, Reference
from jaxdaw.runs.verdicts.panel import Panel, read_panel
from jaxdaw.settings.config import Config

_log = logging.getLogger("jaxdaw")


def is_plant(source: object) -> bool:
    """Whether it is a simulator's folder or a plant's description."""
    return isinstance(source, str | os.PathLike) and (is_simulator(source) or is_description(os.fspath(source)))


def plant_of(config: Config) -> str | None:
    """The plant that a run learned from, if it did."""
    return next(filter(is_plant, (config.env, config.data)), None)


class Court:
    """Plays stored runs before the judges of one plant."""

    def __init__(self, plant: str | os.PathLike) -> None:
        if not is_plant(plant):
            raise InputError(f"{plant} is neither a simulator from `jaxdaw fit` nor a plant's description in YAML.")
        self.name = os.fspath(plant)
        panel = read_panel(open_simulator(plant)) if is_simulator(plant) else _panel_of_description(Path(plant))
        self.hearing = Hearing(panel)

    @property
    def inferred(self) -> Reference:
        return self.hearing.inferred

    def hear(self, run: Contents, policy: str, limits: str | Sequence[str] = ()) -> list[Heard]:
        """Plays each seed. The run's own limits count as well as the plant's, and so do `limits`."""
        env = with_limits(run.fitted(_with_range_of(run.spaces, self._env)), limits)
        players = [run.in_env(run.policies.player(seed, policy, seed), env) for seed in run.config.seed_values]
        return [self.hearing.hear(player, env.spaces) for player in players]

    def rule(self, name: str, baseline: Sequence[Heard]) -> Reference:
        return self.hearing.reference(name, baseline[0].play)

    def likely_rule(self, name: str, baseline: Sequence[Heard]) -> Reference:
        """A baseline that does not give back the log's figures was not the rule in use."""
        rule = self.rule(name, baseline)
        return rule if rule.gives_back_log else self.inferred

    @functools.cached_property
    def _env(self) -> Env:
        return dataclasses.replace(open_env(self.hearing.panel.plant), name=self.name)


def _with_range_of(trained: Spaces, env: Env) -> Env:
    """A continuous action's range is only what a log happened to show, so a policy keeps the one that it learned in."""
    ours, theirs = env.spaces.action, trained.action
    is_alike = isinstance(ours, Box) and isinstance(theirs, Box) and ours.shape == theirs.shape
    if not is_alike or trained.action_names not in ((), env.spaces.action_names):
        return env
    return dataclasses.replace(env, spaces=dataclasses.replace(env.spaces, action=theirs))


def _panel_of_description(path: Path) -> Panel:
    _log.info("Fitting the judges to the log")
    log = read_plant_log(path)
    signals, record = fittable(log, log.plant.lags)
    seen = record.part(~record.held_out)
    choosing = record.choosing[~record.held_out]
    shape = choose_shape(signals, seen, choosing, seed=0, lags=log.plant.lags, units=None).shape
    slowest = slowest_steps(fit_ensemble(signals, seen, shape, seed=0), seen)
    steps = episode_steps(slowest, log.step, has_set_points=bool(signals.set_points))
    return fit_panel(signals, record, shape, steps, seed=0)
