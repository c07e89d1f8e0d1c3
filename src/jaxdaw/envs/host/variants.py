"""One copy of a Gymnasium environment that changes its scenario from episode to episode."""

import random
from collections.abc import Callable
from typing import Any

from jaxdaw.envs.draws import Draws


class Variants:
    """A constructor may be slow, so a scenario's environment is kept, unless it has ranges or must be `alone`."""

    def __init__(self, draws: Draws, make: Callable[..., Any], close: Callable[[Any], None], *, alone: bool) -> None:
        self.draws = draws
        self._make = make
        self._close = close
        self._alone = alone
        self._open: dict[str, Any] = {}
        self._seeded: set[str] = set()
        self._seeds = random.Random(0)
        """It gives the seeds of the episodes that are started without one."""

    def first(self) -> Any:
        """An environment that stands for the copy until it is reset."""
        return self._made(*self.draws.drawn(0))

    def for_episode(self, seed: int | None) -> tuple[Any, int | None]:
        """The environment of the next episode, and the seed to reset it with. One that has had a seed needs none."""
        if seed is None:
            drawn = self._seeds.getrandbits(32)
        else:
            drawn = seed
            self._seeds.seed(seed)
            self._seeded.clear()
        name, values = self.draws.drawn(drawn)
        env = self._made(name, values) if values or name not in self._open else self._open[name]
        if name in self._seeded:
            return env, None
        self._seeded.add(name)
        return env, drawn

    def close(self) -> None:
        for name in list(self._open):
            self._drop(name)

    def _made(self, name: str, values: list[float]) -> Any:
        if self._alone:
            self.close()
        elif name in self._open:
            self._drop(name)
        self._open[name] = self._make(**self.draws.scenarios[name].at(values))
        return self._open[name]

    def _drop(self, name: str) -> None:
        self._seeded.discard(name)
        self._close(self._open.pop(name))
