"""Feeds a schedule's points to a runner, and tries a point again if its process or machine was lost."""

import threading
import warnings
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from jaxdaw.errors import InputError, RunError, RunWarning
from jaxdaw.runs.storage.files import write_atomically
from jaxdaw.runs.storage.folder import Folder
from jaxdaw.runs.storage.names import ERROR
from jaxdaw.settings.notices import Checked, warn_of_inert_points
from jaxdaw.settings.sweeps import Sweep
from jaxdaw.studies.sweeps.jobs import Advanced, Ended, Job, Runner
from jaxdaw.studies.sweeps.points import Point, Schedule, describe
from jaxdaw.studies.sweeps.sources import Sources, require_same_sources, sources_of

TRIES = 3
POLL_SECONDS = 0.2


@dataclass(frozen=True)
class SweepProgress:
    """How far a sweep has come, in points."""

    folder: Path
    done: int
    total: int
    running: dict[str, float]
    """The share of its steps that each point in training has made."""


SweepCallback = Callable[[SweepProgress], bool | None]


class Dispatcher:
    """Keeps a runner busy with a schedule's points, until they are done or `stop` is set."""

    def __init__(
        self, sweep: Sweep, schedule: Schedule, runner: Runner, stop: threading.Event, sources: Sources
    ) -> None:
        self.sweep = sweep
        self.schedule = schedule
        self.runner = runner
        self.stop = stop
        self.sources = sources
        self.done = 0
        self.running: dict[str, Point] = {}
        self.progress: dict[str, float] = {}
        self.queued: deque[Point] = deque()
        self.times_lost: Counter[str] = Counter()

    def check(self) -> None:
        """Refuses the sweep if every member of a group of the schedule's examples fails.

        A worker checks them, since that is where the environment's packages, the devices and the memory are.
        The names of the environments' features and actions join the `sources`.
        """
        groups = self.schedule.examples()
        times_lost = 0
        checked = []
        while groups and not self.stop.is_set():
            examples = [group[0] for group in groups]
            ended = self._wait_for(Job("check", [example.config.as_dict() for example in examples]))
            if ended.lost:
                times_lost += 1
                if times_lost == TRIES:
                    raise RunError(f"The points could not be checked. {ended.errors[0]}")
                continue
            for index, error in ended.errors.items():
                if len(groups[index]) == 1:
                    raise InputError(f"{self.sweep.path}, at {describe(examples[index].values)}: {error}")
            for index, inert in ended.inert.items():
                checked.append(Checked(examples[index].values, examples[index].config, inert))
            self.sources = self.sources | dict(ended.sources)
            groups = [groups[index][1:] for index in ended.errors]
        warn_of_inert_points(checked)

    def run(self, out: Path, callback: SweepCallback | None) -> None:
        """Trains the points that remain. It returns early if `callback` returns `True`."""
        self.done = self.schedule.begin()
        while not self.stop.is_set():
            self._start_points()
            progress = SweepProgress(out, self.done, self.schedule.total, dict(self.progress))
            if callback is not None and callback(progress) is True:
                return
            if self._is_idle:
                return
            for event in self.runner.poll(POLL_SECONDS):
                if isinstance(event, Advanced):
                    self.progress[event.name] = event.share
                else:
                    self._finish(event)

    @property
    def _is_idle(self) -> bool:
        return not self.running and not self.queued

    def _start_points(self) -> None:
        # A search proposes as late as it can, to know more. An idle sweep takes one point even without room for it.
        while (self._is_idle or self.runner.has_room()) and not self.stop.is_set():
            point = self.queued.popleft() if self.queued else self.schedule.next()
            if point is None:
                return
            if point.is_over:
                self._tell_schedule(point, failed=False)
            elif self.runner.has_room():
                self._start(point)
            else:
                self.queued.append(point)

    def _start(self, point: Point) -> None:
        name = point.folder.name
        self.running[name] = point
        self.progress[name] = 0.0
        (point.folder / ERROR).unlink(missing_ok=True)
        try:
            config = self.sweep.config(point.values | dict(point.changes))
            # A log may grow, or a teacher train on, while the sweep runs.
            require_same_sources(sources_of([config]), self.sources)
        except InputError as error:
            self._finish(Ended(name, errors={0: str(error)}))
            return
        self.runner.start(Job(name, [config.as_dict()], folder=point.folder, until=point.until, sources=self.sources))

    def _finish(self, ended: Ended) -> None:
        point = self.running.pop(ended.name)
        del self.progress[ended.name]
        problem = ended.errors.get(0)
        if ended.lost:
            self.times_lost[ended.name] += 1
            if self.times_lost[ended.name] < TRIES:
                step = Folder(point.folder).read_summary().get("steps", 0)
                warnings.warn(f"{ended.name}: {problem} It goes on from step {step:,}.", RunWarning, stacklevel=2)
                self.queued.append(point)
                return
        if problem is not None:
            point.folder.mkdir(exist_ok=True)
            write_atomically(point.folder / ERROR, problem + "\n")
            warnings.warn(f"{ended.name} failed: {problem}", RunWarning, stacklevel=2)
        self._tell_schedule(point, failed=problem is not None)

    def _tell_schedule(self, point: Point, *, failed: bool) -> None:
        if self.schedule.ended(point, failed=failed):
            self.done += 1

    def _wait_for(self, job: Job) -> Ended:
        """Runs one job to its end. If the sweep is stopped first, the result has no errors."""
        started = False
        while not self.stop.is_set():
            if not started and self.runner.has_room():
                self.runner.start(job)
                started = True
            for event in self.runner.poll(POLL_SECONDS):
                if isinstance(event, Ended):
                    return event
        return Ended(job.name, errors={})
