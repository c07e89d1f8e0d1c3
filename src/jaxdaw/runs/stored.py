"""A run on disk, and what a user can do with it. Opening one executes nothing from it."""

import dataclasses
import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxdaw.core.outputs import MAIN_POLICY, column_of
from jaxdaw.datasets.minari_store import is_minari_id, require_unused, write_minari
from jaxdaw.envs.registry import with_limits
from jaxdaw.errors import InputError, RunWarning
from jaxdaw.policies.loaded import LoadedPolicy
from jaxdaw.policies.outside import OutsidePolicy
from jaxdaw.runs.contents import Contents
from jaxdaw.runs.evaluation.episode import play_episode
from jaxdaw.runs.evaluation.gif import make_gif
from jaxdaw.runs.evaluation.quantities import keys_of, read_quantities, require_offered
from jaxdaw.runs.evaluation.recording import by_seed, record, results_of
from jaxdaw.runs.evaluation.results import EpisodesWithInfo
from jaxdaw.runs.evaluation.trace import TraceGroup, trace_path, traced_features, write_trace
from jaxdaw.runs.fallback.rule import Rule, named_rule
from jaxdaw.runs.logs.csv_log import Row
from jaxdaw.runs.logs.holes import check_log
from jaxdaw.runs.objects import FALLBACK_OBJECT, data_name, fallback_source
from jaxdaw.runs.offline.estimating import Estimate, discount_of, estimate
from jaxdaw.runs.offline.opening import open_dataset
from jaxdaw.runs.references import with_policy
from jaxdaw.runs.storage.checkpoint import Checkpoint, latest_checkpoint
from jaxdaw.runs.storage.edits import edits, listed
from jaxdaw.runs.storage.files import refuse_records, write_requested
from jaxdaw.runs.storage.folder import Folder
from jaxdaw.runs.storage.names import CHECKPOINTS, EVALUATIONS, METRICS
from jaxdaw.runs.verdicts.judging import Court, plant_of, require_same_fit
from jaxdaw.runs.verdicts.verdict import Verdict
from jaxdaw.settings.config import Config
from jaxdaw.settings.fields import convert, dotted, updated
from jaxdaw.settings.onnx_reading import OnnxReading


def load(path: str | os.PathLike, /, **objects: Any) -> "Run":
    """Opens a run at its last whole checkpoint. `objects` are Python objects that it was started with.

    Any run may also be given a `fallback`, as by `Run.with_fallback`.
    """
    folder = Folder.existing(path)
    # A run in training writes its summary after each checkpoint, so this order never finds the summary ahead.
    reached = folder.read_summary().get("steps", 0)
    checkpoint = latest_checkpoint(folder / CHECKPOINTS, with_states=False)
    if checkpoint is None:
        folder.require_no_lost_checkpoint()
        raise InputError(f"{folder.path} has no checkpoint yet. Train it with `{folder.resume_command}`.")
    if reached > checkpoint.step and not (folder / CHECKPOINTS / str(reached)).exists():
        message = f"The checkpoint of step {reached:,} is gone. Falling back to {checkpoint.path}."
        warnings.warn(message, RunWarning, stacklevel=2)
    fallback = objects.pop(FALLBACK_OBJECT, None)
    return Run(folder, checkpoint, objects).with_fallback(fallback)


def with_verdicts(run: "Run", summary: dict[str, Any]) -> dict[str, Any]:
    """Returns the summary, with a verdict for each seed if the run learned from a plant's log."""
    # Uncompiled, the judges would take many minutes.
    if plant_of(run.config) is None or run.config.debug:
        return summary
    try:
        return summary | {"verdicts": [each.as_dict() for each in run.verdict()]}
    except InputError as error:
        message = f"There is no verdict, so nothing says that this policy is any good. {error}"
        warnings.warn(message, RunWarning, stacklevel=2)
        return summary | {"verdicts": []}


class Run:
    """A run folder at one checkpoint. `train`, `resume`, `baseline` and `load` each return one."""

    def __init__(
        self, folder: Folder, checkpoint: Checkpoint, objects: dict[str, Any], fallback: Rule | None = None
    ) -> None:
        self.contents = Contents(folder, checkpoint, objects, fallback)
        self.config = checkpoint.config
        self.steps = checkpoint.step
        self.seeds = list(self.config.seed_values)
        self.failed_seeds = sorted(checkpoint.failed)
        self.summary = folder.read_summary()

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r}, steps={self.steps}, seeds={self.seeds})"

    @property
    def path(self) -> Path:
        return self.contents.path

    def metrics(self) -> list[Row]:
        """The rows of `metrics.csv`."""
        return self._rows_of(METRICS)

    def evaluations(self) -> list[Row]:
        """The rows of `evaluations.csv`."""
        return self._rows_of(EVALUATIONS)

    @property
    def is_baseline(self) -> bool:
        """Whether its policy came from outside, and was not trained here."""
        return self.config.is_baseline

    @property
    def policy_names(self) -> list[str]:
        """What `name` may be, with `main` first."""
        return self.contents.policy_names

    def with_fallback(self, fallback: Any) -> "Run":
        """This run, with policies that hand over to `fallback` outside the range that they were trained on.

        It may be a run, or anything that `baseline` takes. `None` changes nothing, and neither changes the folder.
        """
        if fallback is None:
            return self
        if self.is_baseline:
            raise InputError(f"{self.path} is a baseline, which was trained on no range. Leave out the fallback.")
        contents = self.contents
        rule = named_rule(fallback_source(fallback), contents.spaces, OnnxReading())
        return Run(contents.folder, contents.checkpoint, contents.objects, rule)

    def policy(
        self, seed: int | None = None, *, name: str = MAIN_POLICY, greedy: bool = True
    ) -> LoadedPolicy | OutsidePolicy:
        """The policy of one of `seeds`, by default the first. It needs no environment."""
        return self.contents.loaded(self.seeds[0] if seed is None else seed, name, greedy=greedy)

    def evaluate(
        self,
        episodes: int | None = None,
        *,
        seed: int = 0,
        greedy: bool = True,
        env: Any = None,
        name: str = MAIN_POLICY,
        env_options: Mapping[str, Any] | None = None,
        env_info: str | Sequence[str] = (),
        limits: str | Sequence[str] = (),
        trace: str | os.PathLike | None = None,
        episode_steps: int | None = None,
        fallback: Any = None,
        overwrite: bool = False,
    ) -> EpisodesWithInfo:
        """Plays each trained seed on the same fresh episodes, which `seed` picks. Results have a row for each seed.

        `env` is another environment with the same spaces, to play in place of the run's own, and `env_options` go
        on top of the run's own. `name` picks the policy, if the agent has several. With `env_info`, the result has
        `.info`, each entry's total by seed and episode. `trace` is a CSV file that gets a row for each step, or
        the id of a new Minari dataset. `overwrite` lets it replace a file that is not an unchanged trace.
        `fallback` is as for `with_fallback`.

        `limits` are checked beside the run's own and the environment's. The result's `.limits` has the figures of each.
        """
        contents = self.with_fallback(fallback).contents
        if found := edits(contents.playing, self.config, ("eval_greedy", "eval_least_steps")):
            message = f"{listed(found)} That is for evaluations during training. Here, use --stochastic or --episodes."
            warnings.warn(message, RunWarning, stacklevel=2)
        minari_id = None
        csv_path = None
        if isinstance(trace, str) and is_minari_id(trace):
            require_unused(trace)
            minari_id = trace
        elif trace is not None:
            # The environment may change the working folder.
            csv_path = trace_path(trace, overwrite=overwrite, inputs=self.config.inputs).absolute()
        quantities = read_quantities(env_info)
        request = contents.request(episodes, episode_steps, seed, greedy=greedy, quantities=quantities)
        players = [contents.player(trained, name, request.seed, greedy=greedy) for trained in self.seeds]
        opened = with_limits(contents.open_env(env, env_options), limits)
        players = [contents.in_env(player, opened) for player in players]
        if not quantities and trace is None:
            return results_of(opened, players, request)

        columns = traced_features(opened.spaces) if csv_path else {}
        if trace is not None:
            features = range(opened.spaces.size) if minari_id else columns.keys()
            request = dataclasses.replace(request, trajectories=request.episodes, features=list(features))
        recordings = [record(opened, player, request) for player in players]
        require_offered(quantities, {key for each in recordings for key in each.offered}, opened.name)
        if csv_path:
            pairs = zip(self.seeds, recordings, strict=True)
            groups = [TraceGroup({"seed": trained}, recording.trajectories) for trained, recording in pairs]
            write_trace(csv_path, opened.spaces, columns.values(), keys_of(quantities), groups, overwrite=overwrite)
        if minari_id:
            played = [trajectory.as_episode() for each in recordings for trajectory in each.trajectories]
            write_minari(minari_id, opened.spaces, played)
        return by_seed(opened, recordings, quantities)

    def verdict(
        self, plant: Any = None, *, against: Any = None, name: str = MAIN_POLICY, limits: str | Sequence[str] = ()
    ) -> list[Verdict]:
        """Whether each seed's policy is better than the rule in use, as far as a plant's log can tell.

        `plant` is a simulator or a description, by default the run's own. `against` is a baseline of the rule in use.
        Without one, the run's own `against` stands in if it gives back the log, or else the rule is inferred.
        """
        if plant is None:
            require_same_fit(self.contents)
            plant = plant_of(self.contents.playing)
        if plant is None:
            raise InputError(f"{self.path} did not learn from a plant's log, so name a simulator or a description.")
        baseline = self._baseline(against)
        court = Court(plant)
        court.admit(self.contents)
        rule = court.inferred
        if baseline is not None:
            named = court.likely_rule if against is None else court.rule
            rule = named(baseline.path.name, court.hear(baseline, MAIN_POLICY))
        return [court.hearing.verdict(heard, rule) for heard in court.hear(self.contents, name, limits)]

    def estimate(
        self,
        data: str | os.PathLike | None = None,
        *,
        name: str = MAIN_POLICY,
        gamma: float | None = None,
        **settings: Any,
    ) -> list[Estimate]:
        """Each seed's value by fitted Q evaluation, on all of the log `data`, or on the held-out part of the run's own.

        It cannot say whether a policy is better than the log's own. `settings` are those that say how a log is read,
        such as `columns`, and `estimate_updates`.
        """
        if data is None and self.config.data is None:
            raise InputError(f"{self.path} did not learn from a log, so name one to judge it by.")
        config = updated(self.config, settings)
        learned = self.contents.checkpoint.manifest.get("data")
        dataset = open_dataset(config, self.contents.spaces, data_name(data), learned=learned)
        rows = dataset.held_out if dataset.fingerprint == learned else np.ones_like(dataset.first)
        gamma = discount_of(config) if gamma is None else convert(float, gamma, "gamma")
        assert gamma is not None
        updates = config.estimate_updates or Config().estimate_updates
        estimates = []
        for seed in self.seeds:
            estimates.append(estimate(self.contents.player(seed, name, seed), dataset, rows, gamma, updates))
            for message in estimates[-1].warnings(updates):
                warnings.warn(f"Seed {seed}: {message}", RunWarning, stacklevel=2)
        return estimates

    def watch(
        self,
        out: str | os.PathLike | None = None,
        *,
        seed: int | None = None,
        env: Any = None,
        name: str = MAIN_POLICY,
        env_options: Mapping[str, Any] | None = None,
        fallback: Any = None,
        overwrite: bool = False,
    ) -> Path:
        """Writes a GIF of one trained seed playing a greedy episode, by default in the run folder."""
        seed = self.seeds[0] if seed is None else seed
        path = self.path / f"{column_of('watch', name)}-{seed}.gif" if out is None else Path(out).expanduser()
        if path.suffix.lower() != ".gif":
            raise InputError(f"out is {path}, but the gif is a GIF, so its name must end in .gif.")
        refuse_records(path, "GIF", overwrite=overwrite)
        place = Folder(path.parent)  # The environment may change the working folder.
        player = self.with_fallback(fallback).contents.player(seed, name, seed)
        opened = self.contents.open_env(env, env_options)
        moments = play_episode(opened, self.contents.in_env(player, opened), seed)
        gif = make_gif(opened.name, moments, self.contents.playing.eval_episode_steps)
        write_requested(place / path.name, gif, "GIF", overwrite=overwrite)
        return place.path / path.name

    def human_normalised(self, score: float) -> float | None:
        """0 for random play and 1 for a human's, on the Atari games that have published scores."""
        return self.contents.spaces.human_normalised(score)

    def _baseline(self, against: Any) -> Contents | None:
        given = self.config.against if against is None else against
        if given is None:
            return None
        run = given if isinstance(given, Run) else load(with_policy(given)[0])
        if against is not None and not run.is_baseline:
            raise InputError(f"against is {run.path}, but must be the rule in use, as `jaxdaw baseline` stores it.")
        return run.contents if run.is_baseline else None

    def _rows_of(self, name: str) -> list[Row]:
        log = check_log(self.path / name, self.summary, dict(dotted(self.config.as_dict())))
        if log.problems:
            warnings.warn(f"In {self.path}, {' '.join(log.problems)}", RunWarning, stacklevel=3)
        return log.rows
