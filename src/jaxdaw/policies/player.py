"""A player is anything that gives actions: trained or not, with a memory or without.

Evaluation, traces, GIFs, baselines, teachers and the verifying of exports ask for nothing more. A trained `Policy` is a
player as it stands, and `OutsidePlayer` makes one of a user's rule.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol, TypeVar

import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray, Shaped

from jaxdaw.core.compiling import plain_jit
from jaxdaw.core.spaces import RawAction, Spaces
from jaxdaw.core.steps import Percept

T = TypeVar("T")


class Player(Protocol):
    """A player is a pytree that JAX can trace, unless it has a true attribute `runs_on_host`.

    One that runs on the host is given NumPy arrays, in the environment's own precision. It plays one episode at a
    time, since it may keep a state that nothing can batch.
    """

    def blank_memory(self, batch: int) -> Any:
        """Starts `batch` episodes, and returns what the player remembers at their start."""

    def __call__(
        self, memory: Any, percept: Percept, key: PRNGKeyArray | None
    ) -> tuple[Any, Shaped[Array, "batch size"] | RawAction]:
        """The next memory, and an action for each episode. Without a key, the actions are greedy."""
        ...


def runs_on_host(player: Player) -> bool:
    return getattr(player, "runs_on_host", False)


def hand_overs(player: Player) -> list[bool] | None:
    """For each step of the episode that it played last, whether its fallback acted. `None` if it has no fallback."""
    return getattr(player, "hand_overs", None)


def is_memoryless(player: Player) -> bool:
    """Whether each action depends on its own percept alone, so that any percepts can be answered in one batch."""
    return not runs_on_host(player) and player.blank_memory(1) is None


def act(player: Player, memory: Any, percept: Percept, key: PRNGKeyArray | None, spaces: Spaces) -> tuple:
    """The player's next memory, its actions in the environment's own form, and the next key."""
    if runs_on_host(player):
        memory, action = player(memory, percept, None)
        return memory, spaces.action.from_agent(action), key
    return act_compiled(player, memory, percept, key, spaces)


def act_traced(player: Player, memory: Any, percept: Percept, key: PRNGKeyArray | None, spaces: Spaces) -> tuple:
    act_key = None
    if key is not None:
        key, act_key = jax.random.split(key)
    memory, action = player(memory, percept, act_key)
    return memory, spaces.action.from_agent(action), key


act_compiled = plain_jit(static_argnames="spaces")(act_traced)


def replay(player: Player, percepts: Iterable[Percept], ask: Callable[[Any, Percept], tuple[Any, T]]) -> Iterator[T]:
    """The player's answers to recorded percepts, each a batch of one, in the order in which they happened.

    `ask` takes a memory and a percept, and returns the next memory and the answer. The memory starts blank at the
    first percept, and again at the start of each episode.
    """
    memory = None
    for index, percept in enumerate(percepts):
        if index == 0 or percept.first[0]:
            memory = player.blank_memory(1)
        memory, answer = ask(memory, percept)
        yield answer


def greedy_actions(player: Player, percepts: Percept, spaces: Spaces) -> Shaped[np.ndarray, "time copies size"]:
    """What the player would have done, in the environment's units, at percepts with axes of time and of copies."""
    ticks, copies = percepts.first.shape

    def ask(memory: Any, percept: Percept) -> tuple[Any, np.ndarray]:
        memory, action, _ = act(player, memory, percept, None, spaces)
        return memory, np.asarray(action)

    def steps_of(copy: int) -> Iterator[Percept]:
        for tick in range(ticks):
            yield jax.tree.map(lambda leaf, tick=tick: leaf[tick, copy : copy + 1], percepts)

    if is_memoryless(player):
        together = jax.tree.map(lambda leaf: leaf.reshape(ticks * copies, *leaf.shape[2:]), percepts)
        _, actions = ask(None, together)
        return actions.reshape(ticks, copies, -1)
    by_copy = [list(replay(player, steps_of(copy), ask)) for copy in range(copies)]
    return np.array(by_copy).reshape(copies, ticks, -1).swapaxes(0, 1)
