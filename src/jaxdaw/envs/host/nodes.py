"""Steps copies of an environment on the nodes of a Ray cluster. One actor on each node keeps a `SubprocessPool`."""

import contextlib
import sys
import tempfile
from collections.abc import Callable, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

from jaxdaw.envs.host.modules import Files
from jaxdaw.envs.host.shares import Answer, Request, SharedVectorEnv, WorkerLost, answer, divided
from jaxdaw.envs.host.subprocesses import SECONDS_TO_CLOSE, SubprocessPool
from jaxdaw.envs.host.variables import Change, Relay, Watch
from jaxdaw.errors import EnvError


class NodeActor:
    """The Ray actor that holds one node's share of the copies."""

    def __init__(self) -> None:
        self.scratch = tempfile.TemporaryDirectory(prefix="jaxdaw-")
        self.copies: SharedVectorEnv | None = None
        self.relay = Relay([])

    def open(self, version: str, modules: Files, source: bytes, values: list[Change], count: int, workers: int) -> None:
        """Unpacks the user's modules, and makes `count` copies of the pickled `source` in `workers` processes."""
        installed = metadata.version("jaxdaw")
        if version != installed:
            raise EnvError(f"a node has jaxdaw {installed}, but the run has {version}")
        for name, content in modules.items():
            path = Path(self.scratch.name, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        sys.path.insert(0, self.scratch.name)
        self.relay = Relay(values)
        self.copies = SharedVectorEnv(SubprocessPool(source, count, workers, self.relay))

    def answer(self, changes: list[Change], method: str, *arguments: Any) -> Answer:
        self.relay.pending += changes
        return answer(self.copies, method, *arguments)

    def close(self) -> None:
        with self.scratch:
            if self.copies is not None:
                self.copies.close()


class NodePool:
    """A `WorkerPool` whose workers are the nodes of a cluster, with copies in proportion to their cores.

    `workers_of_node` gives the number of a node's processes from its cores and its fraction of the copies.
    `watch` has the variables of the pickled `source`, whose changes are sent on to the nodes.
    """

    def __init__(
        self,
        ray: Any,
        modules: Files,
        source: bytes,
        watch: Watch,
        count: int,
        workers_of_node: Callable[[float, float], int],
    ) -> None:
        cores = {node["NodeID"]: node["Resources"].get("CPU", 0) for node in ray.nodes() if node["Alive"]}
        if not any(cores.values()):
            raise EnvError("no node has a CPU")
        shares = divided(count, list(cores.values()))
        counts = {node: share for node, share in zip(cores, shares, strict=True) if share}
        self.ray = ray
        self.watch = watch
        self.counts = list(counts.values())

        # Training and evaluation take turns on the same cores, and would wait for ever if each reserved them.
        actor_class = ray.remote(num_cpus=0)(NodeActor)
        self.actors = []
        for node in counts:
            # A soft affinity would silently put the share of a node that has just joined on another.
            affinity = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(node, soft=False)
            self.actors.append(actor_class.options(scheduling_strategy=affinity).remote())

        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self.close)
            version = metadata.version("jaxdaw")
            opening = []
            for actor, (node, share) in zip(self.actors, counts.items(), strict=True):
                workers = workers_of_node(cores[node], share / count)
                opening.append(actor.open.remote(version, modules, source, watch.everything(), share, workers))
            self._wait_for(opening)
            on_failure.pop_all()

    def ask(self, requests: Sequence[Request]) -> list[Answer]:
        changes = self.watch.changes()
        pairs = zip(self.actors, requests, strict=True)
        return self._wait_for([actor.answer.remote(changes, *request) for actor, request in pairs])

    def close(self) -> None:
        actors = self.actors
        self.actors = []
        with contextlib.suppress(Exception):  # The cluster may be gone.
            closing = [actor.close.remote() for actor in actors]
            self.ray.wait(closing, num_returns=len(actors), timeout=SECONDS_TO_CLOSE)
            for actor in actors:
                self.ray.kill(actor)

    def _wait_for(self, calls: list[Any]) -> list[Any]:
        try:
            return self.ray.get(calls)
        except self.ray.exceptions.RayError as error:
            cause = getattr(error, "cause", None)
            if isinstance(cause, EnvError):
                raise cause from None
            lines = str(error).strip().splitlines()
            reason = lines[-1].strip() if lines else type(error).__name__
            raise WorkerLost(f"its node was lost (Ray says: {reason:.200})") from None
