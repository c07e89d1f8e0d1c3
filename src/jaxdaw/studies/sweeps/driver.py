"""Feeds a schedule's points to a runner, and tries again what was lost."""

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

TRIES, POLL_SECONDS = 3, 0.2


@dataclass(frozen=True)
class SweepProgress:
    folder: Path
    done: int
    total: int
    running: dict[str, float]
    """The share of its steps that each point in training has made."""


SweepCallback = Callable[[SweepProgress], bool | None]


class Dispatcher:
    def __init__(self, sweep: Sweep, schedule: Schedule, runner: Runner, stop: threading.Event) -> None:
        self.sweep, self.schedule, self.runner, self.stop = sweep, schedule, runner, stop
        self.points: dict[str, Point] = {}
        self.shares: dict[str, float] = {}
        self.again: deque[Point] = deque()
        self.losses: Counter[str] = Counter()

    def check(self) -> None:
        """A worker does it, since that is where the environment's packages, the devices and the memory are."""
        groups, attempt, checked = self.schedule.examples(), 0, []
        while groups and not self.stop.is_set():
            ended = self._wait_for(Job("check", [group[0][1].as_dict() for group in groups]))
            if ended.lost and (attempt := attempt + 1) == TRIES:
                raise RunError(f"The points could not be checked. {ended.errors[0]}")
            for index, error in () if ended.lost else ended.errors.items():
                if len(groups[index]) == 1:
                    raise InputError(f"{self.sweep.path}, at {describe(groups[index][0][0])}: {error}")
            checked += [Checked._make((*groups[index][0], inert)) for index, inert in ended.inert.items()]
            groups = groups if ended.lost else [groups[index][1:] for index in ended.errors]
        warn_of_inert_points(checked)

    def run(self, out: Path, callback: SweepCallback | None) -> None:
        self.done = self.schedule.begin()
        while not self.stop.is_set():
            self._fill()
            if callback and callback(SweepProgress(out, self.done, self.schedule.total, dict(self.shares))) is True:
                return
            if not self.points and not self.again:
                return
            for event in self.runner.poll(POLL_SECONDS):
                if isinstance(event, Advanced):
                    self.shares[event.name] = event.share
                else:
                    self._settle(event)

    def _fill(self) -> None:
        """A search proposes as late as it can, to know more. With nothing running, one point is taken in any case."""
        while (self.runner.has_room() if self.points or self.again else True) and not self.stop.is_set():
            if (point := self.again.popleft() if self.again else self.schedule.next()) is None:
                return
            if point.is_over:
                self.done += self.schedule.ended(point, failed=False)
            elif self.runner.has_room():
                self._start(point)
            else:
                self.again.append(point)

    def _start(self, point: Point) -> None:
        name = point.folder.name
        self.points[name], self.shares[name] = point, 0.0
        (point.folder / ERROR).unlink(missing_ok=True)
        try:
            config = self.sweep.config(point.values | dict(point.changes))
        except InputError as error:
            return self._settle(Ended(name, {0: str(error)}))
        return self.runner.start(Job(name, [config.as_dict()], point.folder, point.until))

    def _settle(self, ended: Ended) -> None:
        point, problem = self.points.pop(ended.name), ended.errors.get(0)
        del self.shares[ended.name]
        if ended.lost:
            self.losses[ended.name] += 1
            if self.losses[ended.name] < TRIES:
                step = Folder(point.folder).read_summary().get("steps", 0)
                warnings.warn(f"{ended.name}: {problem} It goes on from step {step:,}.", RunWarning, stacklevel=2)
                self.again.append(point)
                return
        if problem is not None:
            point.folder.mkdir(exist_ok=True)
            write_atomically(point.folder / ERROR, problem + "\n")
            warnings.warn(f"{ended.name} failed: {problem}", RunWarning, stacklevel=2)
        self.done += self.schedule.ended(point, failed=problem is not None)

    def _wait_for(self, job: Job) -> Ended:
        started = False
        while not self.stop.is_set():
            if not started and (started := self.runner.has_room()):
                self.runner.start(job)
            for event in self.runner.poll(POLL_SECONDS):
                if isinstance(event, Ended):
                    return event
        return Ended(job.name, {})
