"""Finds an environment that goes through its episodes in a sequence of its own, such as recorded days.

Fresh copies of one would all replay its first episodes, so evaluation plays a single copy, and skips through it.
"""

import contextlib
import io
import itertools
import pickle
import time
import weakref
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium
import jax
import numpy as np

from jaxdaw.envs.host.random_play import play_copy
from jaxdaw.envs.host.source import HostEnv
from jaxdaw.envs.host.sync import SyncVectorEnv
from jaxdaw.envs.host.wrappers import is_foreign, layers_of
from jaxdaw.errors import EnvError

# Ten years of days, or one where resets are too slow for that.
_SPANS = (3650, 365)
_SKIPPING_SECONDS = 2.0
_OPENING_STEPS = 24
_ROUNDS = 3
_MOST_STEPS = 1000
_SECONDS_A_ROUND = 0.1
_DEEPEST = 3
_LARGEST = 10_000

Snapshot = dict[tuple, Any]
"""A digest of each piece of state, by its path."""


_known_spans: weakref.WeakKeyDictionary[Any, int | None] = weakref.WeakKeyDictionary()
"""By factory, since a run evaluates many times and a comparison plays many policies."""


def sequence_span(env: HostEnv) -> int | None:
    """How many episodes of its sequence evaluation may skip through, or `None` if the seed decides each episode.

    It is 0 if only playing moves the sequence on, or if it neither comes round nor runs out.
    """
    if env.is_known:
        return None
    if env.make not in _known_spans:
        _known_spans[env.make] = _find_span(env)
    return _known_spans[env.make]


def _find_span(env: HostEnv) -> int | None:
    # A failure is left for the real episodes to meet and report.
    with contextlib.suppress(EnvError):
        if _moves_on(env, 0):
            return _reachable(env)
        if env.may_be_tried and _moves_on(env, _MOST_STEPS):
            return 0
    return None


def episode_places(span: int, episodes: int, seed: int) -> list[int]:
    """Places in a sequence, in order, that sample its first `span` evenly.

    No two have the same remainder by `episodes`, so a cycle of that many days is played exactly once.
    """
    laps = np.random.default_rng(seed).integers(max(span // episodes, 1), size=episodes)
    return np.sort(np.arange(episodes) + episodes * laps).tolist()


def _moves_on(env: HostEnv, steps: int) -> bool:
    """Whether something changes between episodes of one seed, and just so in a second copy, which noise does not."""
    first, steps = _snapshots(env, steps, _SECONDS_A_ROUND)
    changing = [path for path in first[-1] if first[-1][path] != first[-2].get(path)]
    if not changing:
        return False
    second, _ = _snapshots(env, steps, np.inf)
    return any([each.get(path) for each in first] == [each.get(path) for each in second] for path in changing)


def _snapshots(env: HostEnv, steps: int, seconds: float) -> tuple[list[Snapshot], int]:
    """The state after each of a few resets, with the same play between them, and the steps of that play."""
    snapshots = []
    with contextlib.closing(SyncVectorEnv(env, 1)) as copy:
        is_slow = False
        for turn in range(_ROUNDS):
            deadline = time.monotonic() + seconds
            shown = []
            for played in itertools.islice(play_copy(copy, restart=False), steps):
                shown.append(played.score)
                if turn == 0 and time.monotonic() > deadline:
                    steps = len(shown)
                    is_slow = True
                    break
            start = copy.reset([0])
            snapshot: Snapshot = {("rewards",): _digest(shown)}
            if not env.wrapper_effects.keeps_state:
                snapshot["observation",] = _digest(jax.tree.leaves(start))
            # A slow simulator would lose too much if a mere count of its steps kept it to one copy.
            if not (is_slow and steps):
                snapshot |= _state_of(copy.envs[0], env.wrapper_effects.scored_at, turn)
            snapshots.append(snapshot)
    return snapshots, steps


def _state_of(env: gymnasium.Env, scored_at: int, turn: int) -> Snapshot:
    """The attributes of the user's layers, apart from those of wrappers that may keep statistics."""
    state = {}
    for depth, layer in enumerate(layers_of(env)):
        if depth >= scored_at and is_foreign(layer) and not isinstance(layer, gymnasium.ObservationWrapper):
            state |= dict(_pieces(vars(layer), (depth,), turn))
    return state


def _pieces(value: Any, path: tuple, turn: int) -> Iterator[tuple[tuple, Any]]:
    if callable(value) or isinstance(value, gymnasium.Env | gymnasium.Space | io.IOBase):
        return
    if isinstance(value, Iterator):
        yield path, turn  # One cannot be looked into, but it is there to be moved on.
        return
    members = value if isinstance(value, Mapping) else getattr(value, "__dict__", None)
    if members and len(members) <= _LARGEST and len(path) <= _DEEPEST:
        for name, member in members.items():
            yield from _pieces(member, (*path, name), turn)
    else:
        yield path, _digest(value)


def _digest(value: Any) -> int | None:
    """A checksum, or the length of something large."""
    with contextlib.suppress(TypeError):
        if len(value) > _LARGEST:
            return len(value)
    with contextlib.suppress(Exception):
        return zlib.crc32(pickle.dumps(value))
    return None


def _reachable(env: HostEnv) -> int:
    """How many resets a copy makes in good time, or before its episodes run out.

    It is 0 unless an episode comes again after others. The rest may be a machine that ages, which skipping would wear.
    """
    seen = set()
    last = None
    comes_round = False
    count = 0
    with contextlib.closing(SyncVectorEnv(env, 1)) as copy:
        deadline = time.monotonic() + _SKIPPING_SECONDS
        while count < _SPANS[0] and time.monotonic() < deadline:
            try:
                opening = _opening(copy, _OPENING_STEPS if env.may_be_tried and not comes_round else 0)
            except EnvError:
                return count
            comes_round |= opening != last and opening in seen
            seen.add(opening)
            last = opening
            count += 1
    return max((span for span in _SPANS if comes_round and span <= count), default=0)


def _opening(copy: SyncVectorEnv, steps: int) -> int | None:
    """Resets the copy once, and returns a digest of how the episode begins."""
    if not steps:
        return _digest(jax.tree.leaves(copy.reset([0])))
    played = itertools.islice(play_copy(copy, restart=False), steps)
    return _digest(jax.tree.leaves([(each.before.observation, each.score) for each in played]))
