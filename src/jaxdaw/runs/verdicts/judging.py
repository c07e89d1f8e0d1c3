"""Gives the verdict on a stored run's policies."""

import dataclasses
import functools
import logging
import os
from collections.abc import Iterator, Sequence

from jaxdaw.core.spaces import Box, Spaces
from jaxdaw.datasets.plants.description import is_description
from jaxdaw.datasets.plants.log import PlantLog
from jaxdaw.datasets.plants.reading import read_plant_log
from jaxdaw.datasets.plants.row_sample import Column, RowSample
from jaxdaw.envs.registry import Env, open_env, with_limits
from jaxdaw.envs.simulator.folder import Stored, is_simulator, open_simulator
from jaxdaw.errors import InputError
from jaxdaw.runs.contents import Contents
from jaxdaw.runs.lineage import stored_inherited_rows
from jaxdaw.runs.offline.records import fittable
from jaxdaw.runs.verdicts.fitting import fit_plant
from jaxdaw.runs.verdicts.hearing import Doubt, Heard, Hearing, Reference
from jaxdaw.runs.verdicts.panel import Panel, read_panel
from jaxdaw.settings.config import Config

_log = logging.getLogger("jaxdaw")


def is_plant(source: object) -> bool:
    """Whether it is a simulator's folder or a plant's description."""
    return isinstance(source, str | os.PathLike) and (is_simulator(source) or is_description(os.fspath(source)))


def plant_of(config: Config) -> str | None:
    """The plant that a run learned from, if it did."""
    return next(filter(is_plant, (config.env, config.data)), None)


def require_same_fit(run: Contents) -> None:
    """Another fit may have another log, reward or limits. It judges a run only if the user names it."""
    env = run.config.env
    sample = run.row_sample
    if sample is None or sample.simulator is None or env is None or env != run.playing.env:
        return
    if is_simulator(env) and open_simulator(env).fingerprint != sample.simulator:
        raise InputError(
            f"The simulator {env} has been fitted again since {run.path} was trained in it, and its judges with it. "
            f"Train again. Or, to judge this run by the new fit, name that with --env, or as `plant` in Python."
        )


class Court:
    """Plays stored runs before the judges of one plant."""

    def __init__(self, plant: str | os.PathLike) -> None:
        if not is_plant(plant):
            raise InputError(f"{plant} is neither a simulator from `jaxdaw fit` nor a plant's description in YAML.")
        self.name = os.fspath(plant)
        self._source = open_simulator(plant) if is_simulator(plant) else read_plant_log(plant)

    @functools.cached_property
    def hearing(self) -> Hearing:
        source = self._source
        return Hearing(read_panel(source) if isinstance(source, Stored) else _panel_of_log(source))

    def admit(self, run: Contents) -> None:
        """Refuses a run that has learned from the rows which it would be judged on, as after a log has grown."""
        if run.row_sample is not None and self._holds_out(run.row_sample):
            raise InputError(
                f"{self.name} judges on days that {run.path} has learned from, so its verdict would flatter the run. "
                f"Train again on this log, or judge by one that begins after {run.row_sample.end} UTC."
            )

    @property
    def inferred(self) -> Reference:
        return self.hearing.inferred

    def hear(self, run: Contents, policy: str, limits: str | Sequence[str] = ()) -> list[Heard]:
        """Plays each seed. The run's own limits count as well as the plant's, and so do `limits`."""
        self.admit(run)
        env = with_limits(run.fitted(_with_range_of(run.spaces, self._env)), limits)
        players = [run.in_env(run.policies.player(seed, policy, seed), env) for seed in run.config.seed_values]
        doubts = tuple(self._doubts_of_lineage(run))
        return [self.hearing.hear(player, env.spaces)._replace(doubts=doubts) for player in players]

    def rule(self, name: str, baseline: Sequence[Heard]) -> Reference:
        return self.hearing.reference(name, baseline[0].play)

    def likely_rule(self, name: str, baseline: Sequence[Heard]) -> Reference:
        """A baseline that does not give back the log's figures was not the rule in use."""
        rule = self.rule(name, baseline)
        return rule if rule.gives_back_log else self.inferred

    def _doubts_of_lineage(self, run: Contents) -> Iterator[Doubt]:
        """Such a run is not refused, since it was trained for this log and has no other to be judged by."""
        for setting, samples in stored_inherited_rows(run.checkpoint).items():
            if ends := [sample.end for sample in samples if self._holds_out(sample)]:
                flag = "--" + setting.replace("_", "-")
                yield Doubt(
                    f"It has learned from the held-out days through {flag}, so the judges would flatter it.",
                    f"To tell, train again without that {flag}, or judge by a log that begins after {max(ends)} UTC.",
                )

    def _holds_out(self, sample: RowSample) -> bool:
        return sample.is_among(*self._held_out)

    @functools.cached_property
    def _held_out(self) -> tuple[Column, dict[str, Column]]:
        """The times of the held-out rows, and their columns. Nothing is fitted to find them."""
        source = self._source
        signals, record = (source.signals, source.record) if isinstance(source, Stored) else fittable(source, None)
        held_out = record.part(record.held_out)
        return held_out.time, held_out.columns(signals)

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


def _panel_of_log(log: PlantLog) -> Panel:
    _log.info("Fitting the judges to the log")
    return fit_plant(log).panel
