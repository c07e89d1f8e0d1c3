"""The random keys of episodes in a JAX environment. All loops take them from here, and so play the same episodes."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Key, PRNGKeyArray, UInt32

from jaxdaw.core.compiling import quick_jit
from jaxdaw.core.keys import GENERATOR, Stream, stream_key


class TickKeys(NamedTuple):
    act: PRNGKeyArray
    move: Key[Array, " episodes"]


def evaluation_key(seed: Any, stream: Stream, tick: Any) -> PRNGKeyArray:
    """The key of the set of episodes that is played at a tick of training."""
    return jax.random.fold_in(stream_key(seed, stream), tick)


def reset_keys(key: PRNGKeyArray, episodes: int) -> Key[Array, " episodes"]:
    reset_key, _ = jax.random.split(key)
    return jax.random.split(reset_key, episodes)


def play_key(key: PRNGKeyArray) -> PRNGKeyArray:
    _, key = jax.random.split(key)
    return key


def tick_keys(play_key: PRNGKeyArray, tick: Any, episodes: int) -> TickKeys:
    act_key, moves_key = jax.random.split(jax.random.fold_in(play_key, tick))
    return TickKeys(act_key, jax.random.split(moves_key, episodes))


def move_key(play_key: PRNGKeyArray, tick: Any, episode: Any) -> PRNGKeyArray:
    """One episode's key among those of `tick_keys`, without making the others. Philox splits a key by folding in."""
    _, key = jax.random.split(jax.random.fold_in(play_key, tick))
    return jax.random.fold_in(key, episode)


class KeySchedule(Protocol):
    """A pytree that deals out keys to the stepwise loop. It holds one array, since each costs time in every call."""

    @property
    def episodes(self) -> int: ...

    def starting_at(self, episode: int) -> Self:
        """The schedule at the start of a batch of episodes, of which this is the first."""
        ...

    def resets(self) -> Key[Array, " episodes"]: ...

    def deal(self, width: int) -> tuple[Self, TickKeys]:
        """The schedule after a tick, and that tick's keys for a batch of `width` episodes."""
        ...


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class EvaluationKeys:
    """The episodes that the compiled loop plays for a seed."""

    counters: UInt32[Array, "4"] | UInt32[np.ndarray, "4"]
    """The seed, the tick of training that picks the set, the tick of play, and the first episode of the batch."""
    episodes: int = field(metadata={"static": True})
    stream: Stream = field(metadata={"static": True})

    @staticmethod
    def of(seed: int, episodes: int, stream: Stream = Stream.PLAY, tick: int = 0) -> "EvaluationKeys":
        return EvaluationKeys(np.array([seed, tick, 0, 0], np.uint32), episodes, stream)

    @property
    def key(self) -> PRNGKeyArray:
        return evaluation_key(self.counters[0], self.stream, self.counters[1])

    def starting_at(self, episode: int) -> "EvaluationKeys":
        return replace(self, counters=np.array([*self.counters[:2], 0, episode], np.uint32))

    def resets(self) -> Key[Array, " episodes"]:
        return reset_keys(self.key, self.episodes)

    def deal(self, width: int) -> tuple["EvaluationKeys", TickKeys]:
        seed, trained, tick, first = self.counters
        keys = tick_keys(play_key(self.key), tick, self.episodes)
        own = keys.move[first + jnp.arange(width, dtype=jnp.uint32)]
        return replace(self, counters=jnp.stack([seed, trained, tick + 1, first])), keys._replace(move=own)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ShowcaseKeys:
    """The one episode of a seed that its GIF, its pictures and its measurements show. No score depends on it."""

    words: UInt32[Array, "2 2"]
    """Two keys: one that is split again at each tick, and the one that resets the environment."""
    episodes = 1

    @staticmethod
    def of(seed: int) -> "ShowcaseKeys":
        return ShowcaseKeys(_showcase_words(np.uint32(seed)))

    def starting_at(self, episode: int) -> "ShowcaseKeys":
        return self

    def resets(self) -> Key[Array, "1"]:
        return jax.random.wrap_key_data(self.words[1:], impl=GENERATOR)

    def deal(self, width: int) -> tuple["ShowcaseKeys", TickKeys]:
        following, key = jax.random.split(jax.random.wrap_key_data(self.words[0], impl=GENERATOR))
        words = self.words.at[0].set(jax.random.key_data(following))
        # The episode is greedy, so nothing reads the key for acting.
        return ShowcaseKeys(words), TickKeys(act=key, move=key[None])


@quick_jit()
def _showcase_words(seed: UInt32[Array, ""]) -> UInt32[Array, "2 2"]:
    return jax.random.key_data(jax.random.split(stream_key(seed, Stream.PLAY)))
