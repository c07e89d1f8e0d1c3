"""Chooses where a run steps its copies of a host environment: in its own process, in others, or on a cluster."""

import contextlib
import logging
import math
import pickle
import random
import time
import warnings
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from jaxdaw.core.cores import core_count
from jaxdaw.envs.host.modules import modules_of
from jaxdaw.envs.host.nodes import NodePool
from jaxdaw.envs.host.random_play import play_copy
from jaxdaw.envs.host.shares import SharedVectorEnv, WorkerLost, WorkerPool
from jaxdaw.envs.host.source import HostEnv, describe
from jaxdaw.envs.host.streams import PoolWithOwnShare
from jaxdaw.envs.host.subprocesses import SubprocessPool
from jaxdaw.envs.host.sync import SyncVectorEnv
from jaxdaw.envs.host.variables import SharedVariables, Variable, Watch, can_be_sent
from jaxdaw.envs.host.wrappers import layers_of
from jaxdaw.envs.protocol import VectorEnv
from jaxdaw.errors import EnvError, RunWarning

# A worker costs about a tenth of a millisecond a tick, and a few seconds to start.
SLOW_STEP_SECONDS = 1e-3
LONG_RUN_SECONDS = 10
LONG_RUN_STEPS = 1000
MOST_WORKERS = 64
# Workers that act for themselves cost nothing a tick, so each need only have this much to do in all.
ACTING_PROCESS_SECONDS = 1.5

# A run stops if it loses more workers than this within so many ticks.
MOST_FAILURES = 3
FAILURE_WINDOW_TICKS = 1000

_LEAST_TIMED_STEPS = 2
_USUAL_TIMED_STEPS = 5
_MOST_TIMED_STEPS = 40
_TIMING_SECONDS = 1
# A quick environment's first steps take several times as long as its later ones.
_WARMING_SECONDS = 0.003
_SECONDS_BETWEEN_TRIES = (1, 2, 4, 8)
_logger = logging.getLogger("jaxdaw")


class StepTime(NamedTuple):
    """How long a step takes, and how much of that is processor time."""

    seconds: float
    busy_seconds: float

    def workers(self, cores: float) -> int:
        """The number of workers that keeps the cores busy. A simulator that mostly waits can have many to a core."""
        wanted = round(cores * self.seconds / max(self.busy_seconds, 1e-9))
        return int(np.clip(wanted, 1, MOST_WORKERS))


def time_steps(source: HostEnv) -> StepTime:
    """The median time of a few random steps in a spare copy. A failure is left for the run to meet and report."""
    times = []
    deadline = time.perf_counter() + _TIMING_SECONDS
    with contextlib.suppress(EnvError), contextlib.closing(SyncVectorEnv(source, 1)) as copy:
        for played in play_copy(copy):
            times.append((played.seconds, played.busy_seconds))
            out_of_time = len(times) >= _LEAST_TIMED_STEPS and time.perf_counter() >= deadline
            is_warm = sum(seconds for seconds, _ in times) >= _WARMING_SECONDS or len(times) >= _MOST_TIMED_STEPS
            if out_of_time or (is_warm and len(times) >= _USUAL_TIMED_STEPS):
                break
    if not times:
        return StepTime(0, 0)
    seconds, busy_seconds = np.quantile(times, 0.5, axis=0, method="lower").tolist()
    return StepTime(seconds, busy_seconds)


def shared_variables(source: HostEnv) -> tuple[list[Variable], str | None]:
    """The variables that an environment shares with its script, and why it cannot be moved, if that is so."""
    try:
        shared = _shared_by(source)
        watch = Watch(shared.variables)
        time_steps(source)
        written = watch.changes()
    except Exception as error:
        return [], f"copying what it shares raised {describe(error)}"
    if written:
        return [], f"it changes `{shared.variables[written[0].place].name}`, which it shares"
    return shared.variables, shared.hazard


def _fewest_processes(count: int, most: int) -> int:
    """The run waits for the largest share of the copies, so more processes help only if they make that smaller."""
    return math.ceil(count / math.ceil(count / most))


def _acting_processes(source: HostEnv, seconds: float) -> int:
    """The processes that would repay their start, if they acted for steps that take so long in all. It is never 1."""
    processes = min(int(seconds / ACTING_PROCESS_SECONDS), core_count())
    return processes if processes > 1 and (source.is_known or _is_self_contained(source)) else 0


def _is_self_contained(source: HostEnv) -> bool:
    """A quick environment gains less than a slow one from being moved, so there must be no doubt that it is safe."""
    try:
        return _shared_by(source).is_read_only and not _draws_from_global_streams(source)
    except Exception:
        return False


def _draws_from_global_streams(source: HostEnv) -> bool:
    """Copies in one process share those streams, so their draws depend on which process each is in."""

    def streams() -> bytes:
        return pickle.dumps((np.random.get_state(), random.getstate()))

    before = streams()
    time_steps(source)
    return streams() != before


def _shared_by(source: HostEnv) -> SharedVariables:
    with contextlib.closing(SyncVectorEnv(source, 1)) as copy:
        return SharedVariables([source.make, *layers_of(copy.envs[0])])


class Placement:
    """Opens copies of a host environment in the place that suits it.

    With `workers` unset, a simulator goes to subprocesses if it is slow enough for that to pay over a run of `steps`,
    and if that cannot change what it does. If workers `can_act` for themselves, a quick one in a long run goes too.
    With `ray`, the copies go to that cluster's nodes.
    """

    def __init__(
        self, source: HostEnv, workers: int | None = 0, steps: int = 0, ray: Any = None, *, can_act: bool = False
    ) -> None:
        self.source = source
        self.workers = workers
        self.ray = ray
        self._has_announced = False
        may_pay = steps >= LONG_RUN_STEPS and source.vectorised is None
        if workers is None and not source.alone and (may_pay or ray):
            self.time = time_steps(source)
        else:
            self.time = StepTime(0, 0)
        self.is_slow = self.time.seconds >= max(SLOW_STEP_SECONDS, LONG_RUN_SECONDS / max(steps, 1))
        self.acting_processes = 0
        if can_act and not self.is_slow:
            self.acting_processes = _acting_processes(source, self.time.seconds * steps)
        self.variables: list[Variable] = []
        self.is_asked_for = bool(workers or ray)
        if self.is_asked_for and not source.is_known:
            shared = _shared_by(source)
            self.variables = list(filter(can_be_sent, shared.variables))
            if shared.hazard is not None:
                _logger.info(f"{source.name} is moved as you asked, though {shared.hazard}. Each worker has its own.")
        elif (self.is_slow or self.acting_processes) and not source.is_known:
            self.variables, hazard = shared_variables(source)
            if hazard is not None:
                self._keep_here()
                _logger.info(
                    f"{source.name} is slow, but stays in this process, since {hazard}. If that does not matter, "
                    "--env-workers N steps it in N others."
                )

    def open(self, count: int, *, acting: bool = False) -> VectorEnv:
        """`acting` says that workers would choose these copies' actions."""
        if acting and self.acting_processes and self.workers is None and not self.ray:
            pool = self._pool_with_own_share(count)
        else:
            pool = self._worker_pool(count, self._local_workers(count))
        if pool is not None:
            return SharedVectorEnv(pool)
        if self.source.vectorised is not None:
            return self.source.vectorised(count, self.source.spaces.info_names)
        return SyncVectorEnv(self.source, count)

    def _pool_with_own_share(self, count: int) -> WorkerPool | None:
        processes = _fewest_processes(count, self.acting_processes)
        own_count = count // processes
        workers: Any = self._worker_pool(count - own_count, processes - 1)
        if workers is None:
            return None
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(workers.close)
            pool = PoolWithOwnShare(SyncVectorEnv(self.source, own_count), own_count, workers)
            on_failure.pop_all()
        self._announce(
            f"The run is long, so the environment's {count} copies are stepped in {processes} processes, of which this "
            "is one. env_workers = 0 keeps them all here."
        )
        return pool

    def _worker_pool(self, count: int, local_workers: int) -> WorkerPool | None:
        """Workers that hold `count` copies, or `None` if the copies stay in this process."""
        if not self.ray and not local_workers:
            return None
        try:
            guarded = [] if self.is_asked_for else self.variables
            pickled = cloudpickle.dumps((self.source, self.variables, guarded))
        except Exception as error:
            self._stay_in_this_process(f"pickling it raised {describe(error)}")
            return None
        if self.ray:
            nodes = self._on_cluster(pickled, count)
            if nodes is not None:
                return nodes
        return self._in_subprocesses(pickled, count, local_workers)

    def _on_cluster(self, pickled: bytes, count: int) -> NodePool | None:
        try:
            nodes = self._open_nodes(pickled, count)
        except EnvError as error:
            self.ray = None
            text = f"{self.source.name} cannot be stepped on the cluster, since there {error}"
            warnings.warn(f"{text}. It stays on this machine.", RunWarning, stacklevel=2)
            return None
        self._announce(f"The environment's {count} copies are stepped on {len(nodes.counts)} of Ray's nodes.")
        return nodes

    def _open_nodes(self, pickled: bytes, count: int) -> NodePool:
        modules = modules_of(self.source)

        def attempt() -> NodePool:
            return NodePool(self.ray, modules, pickled, Watch(self.variables), count, self._workers_of_node)

        # Ray's list of nodes takes some seconds to agree with its scheduler, once one has joined or died.
        for seconds in _SECONDS_BETWEEN_TRIES:
            with contextlib.suppress(WorkerLost):
                return attempt()
            time.sleep(seconds)
        return attempt()

    def _in_subprocesses(self, pickled: bytes, count: int, workers: int) -> SubprocessPool | None:
        if not workers:
            return None
        try:
            pool = SubprocessPool(pickled, count, workers, Watch(self.variables), self._keep_here)
        except (EnvError, OSError) as error:
            self._stay_in_this_process(f"there {error}")
            return None
        if self.workers is None and self.is_slow:
            self._announce(
                f"A step takes {1000 * self.time.seconds:.3g} ms, so the environment's {count} copies are stepped in "
                f"{workers} processes. env_workers = 0 keeps them here."
            )
        return pool

    def _local_workers(self, count: int) -> int:
        if self.workers is not None:
            return self.workers
        workers = _fewest_processes(count, self.time.workers(core_count()))
        return workers if self.is_slow and workers > 1 else 0

    def _workers_of_node(self, cores: float, share: float) -> int:
        if self.workers is not None:
            return max(round(self.workers * share), 1)
        return self.time.workers(cores) if self.is_slow else 1

    def _announce(self, message: str) -> None:
        if not self._has_announced:
            self._has_announced = True
            _logger.info(message)

    def _keep_here(self) -> None:
        self.workers = 0
        self.ray = None

    def _stay_in_this_process(self, reason: str) -> None:
        self._keep_here()
        message = f"{self.source.name} cannot be sent to another process, since {reason}. It stays in this one."
        if self.is_slow or self.is_asked_for:
            warnings.warn(message, RunWarning, stacklevel=2)
        else:
            _logger.info(message)


class WorkerFailures:
    """Counts lost workers, to tell an occasional failure from a simulator that keeps crashing."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.ticks: list[int] = []
        """The ticks of the recent failures."""

    def record(self, failure: WorkerLost, tick: int, when: str, remedy: str) -> None:
        """Warns of a failure, or raises an `EnvError` if there have been too many."""
        self.ticks = [earlier for earlier in self.ticks if tick - earlier < FAILURE_WINDOW_TICKS]
        self.ticks.append(tick)
        if len(self.ticks) > MOST_FAILURES:
            raise EnvError(f"{failure}, which makes {len(self.ticks)} such losses in a short time") from None
        warnings.warn(f"{self.name} was cut off {when}: {failure}. {remedy}", RunWarning, stacklevel=2)
