"""Where a run steps its copies of a host environment: in its own process, in others, or on a cluster."""

import contextlib
import logging
import math
import time
import warnings
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from jaxdaw.core.cores import core_count
from jaxdaw.envs.host.modules import modules_of
from jaxdaw.envs.host.nodes import Nodes
from jaxdaw.envs.host.shares import Crew, SharedVectorEnv, WorkerLost
from jaxdaw.envs.host.source import HostEnv, describe
from jaxdaw.envs.host.subprocesses import Subprocesses
from jaxdaw.envs.host.sync import SyncVectorEnv, random_action
from jaxdaw.envs.protocol import VectorEnv
from jaxdaw.errors import EnvError, RunWarning

# A worker costs about a tenth of a millisecond a tick, and a few seconds to start.
SLOW_STEP_SECONDS, LONG_RUN_SECONDS, LONG_RUN_STEPS = 1e-3, 10, 1000
MOST_WORKERS, MOST_LOSSES, LOSS_TICKS = 64, 3, 1000
_TRIAL_STEPS, _TRIAL_SECONDS = 5, 1
_SECONDS_BETWEEN_TRIES = (1, 2, 4, 8)
_log = logging.getLogger("jaxdaw")


class StepTime(NamedTuple):
    seconds: float
    busy_seconds: float

    def workers(self, cores: float) -> int:
        """As many as keep the cores busy. A simulator that mostly waits can have many more workers than cores."""
        return int(np.clip(round(cores * self.seconds / max(self.busy_seconds, 1e-9)), 1, MOST_WORKERS))


def time_steps(source: HostEnv) -> StepTime:
    """The median of a few random steps in a spare copy. A failure is left for the run to meet and report."""
    times, rng, end = [], np.random.default_rng(0), time.perf_counter() + _TRIAL_SECONDS
    with contextlib.suppress(EnvError), contextlib.closing(SyncVectorEnv(source, 1)) as copy:
        percept: Any = copy.reset([0])
        while len(times) < _TRIAL_STEPS and (len(times) < 2 or time.perf_counter() < end):
            action = random_action(source.spaces, percept.action_mask[0] if source.spaces.masked else None, rng)
            started, busy = time.perf_counter(), time.process_time()
            percept = copy.step(action[None], False).following
            times.append((time.perf_counter() - started, time.process_time() - busy))
    return StepTime(*np.quantile(times or [(0, 0)], 0.5, axis=0, method="lower").tolist())


class Placement:
    """With `workers` unset, it spreads a simulator that is slow enough for that to pay over a run of `steps`."""

    def __init__(self, source: HostEnv, workers: int | None = 0, steps: int = 0, ray: Any = None) -> None:
        self.source, self.workers, self.ray, self.has_announced = source, workers, ray, False
        may_pay = steps >= LONG_RUN_STEPS and not source.vectorised
        timed = workers is None and not source.alone and (may_pay or ray)
        self.time = time_steps(source) if timed else StepTime(0, 0)
        self.is_slow = self.time.seconds >= max(SLOW_STEP_SECONDS, LONG_RUN_SECONDS / max(steps, 1))

    def open(self, count: int) -> VectorEnv:
        if crew := self._crew(count):
            return SharedVectorEnv(crew)
        source = self.source
        return source.vectorised(count, source.spaces.info_names) if source.vectorised else SyncVectorEnv(source, count)

    def _crew(self, count: int) -> Crew | None:
        if not (self.ray or self._local_workers(count)):
            return None
        try:
            pickled = cloudpickle.dumps(self.source)
        except Exception as error:
            return self._stay(f"pickling it raised {describe(error)}")
        if self.ray:
            try:
                nodes = self._nodes(pickled, count)
                self._announce(f"The environment's {count} copies are stepped on {len(nodes.counts)} of Ray's nodes.")
                return nodes
            except EnvError as error:
                self.ray, text = None, f"{self.source.name} cannot be stepped on the cluster, since there {error}"
                warnings.warn(f"{text}. It stays on this machine.", RunWarning, stacklevel=2)
        if not (workers := self._local_workers(count)):
            return None
        try:
            crew = Subprocesses(pickled, count, workers)
        except (EnvError, OSError) as error:
            return self._stay(f"there {error}")
        if self.workers is None:
            self._announce(
                f"A step takes {1000 * self.time.seconds:.3g} ms, so the environment's {count} copies are stepped in "
                f"{workers} processes, which share no variables with this one. env_workers = 0 keeps them here."
            )
        return crew

    def _nodes(self, pickled: bytes, count: int) -> Nodes:
        """Ray's list of nodes takes some seconds to agree with its scheduler, once one has joined or died."""
        arguments = self.ray, modules_of(self.source), pickled, count, self._workers_of_node
        for seconds in _SECONDS_BETWEEN_TRIES:
            with contextlib.suppress(WorkerLost):
                return Nodes(*arguments)
            time.sleep(seconds)
        return Nodes(*arguments)

    def _local_workers(self, count: int) -> int:
        if self.workers is not None:
            return self.workers
        # A tick waits for the largest share, so more workers help only if they make that smaller.
        workers = math.ceil(count / math.ceil(count / self.time.workers(core_count())))
        return workers if self.is_slow and workers > 1 else 0

    def _workers_of_node(self, cores: float, share: float) -> int:
        if self.workers is not None:
            return max(round(self.workers * share), 1)
        return self.time.workers(cores) if self.is_slow else 1

    def _announce(self, message: str) -> None:
        if not self.has_announced:
            self.has_announced = True
            _log.info(message)

    def _stay(self, reason: str) -> None:
        self.workers, self.ray = 0, None
        message = f"{self.source.name} cannot be sent to another process, since {reason}. It stays in this one."
        warnings.warn(message, RunWarning, stacklevel=2)


class WorkerFailures:
    """Tells the odd lost worker from a simulator that keeps crashing."""

    def __init__(self, name: str) -> None:
        self.name, self.ticks = name, []

    def record(self, loss: WorkerLost, tick: int, when: str, remedy: str) -> None:
        self.ticks = [*(earlier for earlier in self.ticks if tick - earlier < LOSS_TICKS), tick]
        if len(self.ticks) > MOST_LOSSES:
            raise EnvError(f"{loss}, which makes {len(self.ticks)} such losses in a short time") from None
        warnings.warn(f"{self.name} was cut off {when}: {loss}. {remedy}", RunWarning, stacklevel=2)
