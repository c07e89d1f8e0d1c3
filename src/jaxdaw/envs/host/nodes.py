"""Workers on the nodes of a Ray cluster. One actor a node keeps that node's `Subprocesses`."""

import contextlib
import sys
import tempfile
from collections.abc import Callable, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

from jaxdaw.envs.host.modules import Files
from jaxdaw.envs.host.shares import Answer, Request, SharedVectorEnv, WorkerLost, answer, divided
from jaxdaw.envs.host.subprocesses import Subprocesses
from jaxdaw.errors import EnvError

_SECONDS_TO_CLOSE = 10


class _Outpost:
    """The actor."""

    def __init__(self) -> None:
        self.scratch, self.copies = tempfile.TemporaryDirectory(prefix="jaxdaw-"), None

    def open(self, version: str, modules: Files, source: bytes, count: int, workers: int) -> None:
        if version != (ours := metadata.version("jaxdaw")):
            raise EnvError(f"a node has jaxdaw {ours}, but the run has {version}")
        for name, content in modules.items():
            (path := Path(self.scratch.name, name)).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        sys.path.insert(0, self.scratch.name)
        self.copies = SharedVectorEnv(Subprocesses(source, count, workers))

    def answer(self, method: str, *arguments: Any) -> Answer:
        return answer(self.copies, method, *arguments)

    def close(self) -> None:
        with self.scratch:
            if self.copies:
                self.copies.close()


class Nodes:
    """A `Crew`. `workers` gives a node's processes from its cores and its share of the copies."""

    def __init__(
        self, ray: Any, modules: Files, source: bytes, count: int, workers: Callable[[float, float], int]
    ) -> None:
        cores = {node["NodeID"]: node["Resources"].get("CPU", 0) for node in ray.nodes() if node["Alive"]}
        if not any(cores.values()):
            raise EnvError("no node has a CPU")
        counts = {node: own for node, own in zip(cores, divided(count, list(cores.values())), strict=True) if own}
        # Training and evaluation take turns on the same cores, and would wait for ever if each reserved them.
        outpost, on = ray.remote(num_cpus=0)(_Outpost), ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy
        self.ray, self.counts = ray, list(counts.values())
        # A soft affinity would silently put the share of a node that has just joined on another.
        self.actors = [outpost.options(scheduling_strategy=on(node, soft=False)).remote() for node in counts]
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self.close)
            same = metadata.version("jaxdaw"), modules, source
            sizes = [(own, workers(cores[node], own / count)) for node, own in counts.items()]
            self._get([actor.open.remote(*same, *size) for actor, size in zip(self.actors, sizes, strict=True)])
            on_failure.pop_all()

    def ask(self, requests: Sequence[Request]) -> list[Answer]:
        return self._get([actor.answer.remote(*request) for actor, request in zip(self.actors, requests, strict=True)])

    def close(self) -> None:
        actors, self.actors = self.actors, []
        with contextlib.suppress(Exception):  # The cluster may be gone.
            self.ray.wait([x.close.remote() for x in actors], num_returns=len(actors), timeout=_SECONDS_TO_CLOSE)
            for actor in actors:
                self.ray.kill(actor)

    def _get(self, answers: list[Any]) -> list[Any]:
        try:
            return self.ray.get(answers)
        except self.ray.exceptions.RayError as error:
            if isinstance(cause := getattr(error, "cause", None), EnvError):
                raise cause from None
            lines = str(error).strip().splitlines() or [type(error).__name__]
            raise WorkerLost(f"its node was lost (Ray says: {lines[-1].strip():.200})") from None
