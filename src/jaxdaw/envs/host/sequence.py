"""Finds an environment that goes through its episodes in a sequence of its own, such as recorded days.

Fresh copies of one would all replay its first episodes, so evaluation plays a single copy, and skips through it.
"""

import contextlib
import io
import itertools
import logging
import pickle
import time
import weakref
import zlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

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
# This is enough to play through a year of minutes in a quick environment.
_PLAYING_SECONDS = 30.0
# So many episodes must come again in order for a sequence to have come round.
_REPEATED = 8
# A state that episodes hand on, such as a battery's charge, gets this many to forget how it began.
_SETTLING = 8
_OPENING_STEPS = 24
_ROUNDS = 3
# A day of minutes ends within this many steps.
_MOST_STEPS = 1500
_SECONDS_A_ROUND = 0.1
_DEEPEST = 3
_LARGEST = 10_000

Snapshot = dict[tuple, Any]
"""A digest of each piece of state, by its path."""


class Span(NamedTuple):
    """The part of its sequence that evaluation samples an environment's episodes from."""

    episodes: int
    """With 0, evaluation takes the first episodes, in order."""
    is_whole: bool = False
    """Whether the sequence runs out or comes round after exactly that many."""
    needs_play: bool = False
    """Whether an episode must be played to be skipped. Otherwise a reset does it."""

    def places(self, count: int, seed: int) -> list[int]:
        """Places in the sequence, in order, that are a fair sample of the span."""
        rng = np.random.default_rng(seed)
        if self.episodes == 0:
            return list(range(count))
        if self.is_whole:
            rest = count % self.episodes
            in_whole_laps = count - rest
            sample = np.sort(rng.choice(self.episodes, rest, replace=False))
            return [*range(in_whole_laps), *(in_whole_laps + sample).tolist()]
        # No two have the same remainder by `count`, so a cycle of that many days is played exactly once.
        laps = rng.integers(max(round(self.episodes / count), 1), size=count)
        return np.sort(np.arange(count) + count * laps).tolist()


_log = logging.getLogger("jaxdaw")
_known_spans: weakref.WeakKeyDictionary[Any, Span | None] = weakref.WeakKeyDictionary()
"""By factory, since a run evaluates many times and a comparison plays many policies."""


def sequence_span(env: HostEnv) -> Span | None:
    """How much of its sequence evaluation may skip through, or `None` if the seed decides each episode."""
    if env.is_known:
        return None
    if env.make not in _known_spans:
        _known_spans[env.make] = _find_span(env)
    return _known_spans[env.make]


def _find_span(env: HostEnv) -> Span | None:
    # A failure is left for the real episodes to meet and report.
    with contextlib.suppress(EnvError):
        if _moves_on(env, 0):
            return _reachable(env)
        if env.may_be_tried and _moves_on(env, _MOST_STEPS):
            return _playable(env)
    return None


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


def _reachable(env: HostEnv) -> Span:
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
                return Span(count, is_whole=True)
            comes_round |= opening != last and opening in seen
            seen.add(opening)
            last = opening
            count += 1
    reached = max((span for span in _SPANS if comes_round and span <= count), default=0)
    if not reached and len(seen) > 1:
        _tell_of_first_episodes(env)
    return Span(reached)


def _playable(env: HostEnv) -> Span:
    """How many episodes a copy plays before they come round or run out. It is 0 if they do neither in good time."""
    days: list[int | None] = []
    count = 0
    started = time.monotonic()
    deadline = started + _SKIPPING_SECONDS
    has_changed = False
    with contextlib.closing(SyncVectorEnv(env, 1)) as copy:
        while len(days) < _SPANS[0] + _REPEATED and not _has_come_round(days):
            try:
                shown = _shown_until(copy, deadline)
            except EnvError:
                return Span(count, is_whole=True, needs_play=True)
            if shown is None:
                break
            count += 1
            if count > _SETTLING:
                days.append(_digest(shown))
                has_changed |= days[-1] != days[0]
            # A mere count of steps, or a simulator too slow to play a year, must not hold a command up for long.
            if has_changed and (time.monotonic() - started) / count < _PLAYING_SECONDS / _SPANS[-1]:
                deadline = started + _PLAYING_SECONDS
    if not has_changed:
        return Span(0)
    for period in range(2, len(days) - _REPEATED + 1):
        if days[period:] == days[:-period]:
            return Span(period, is_whole=True, needs_play=True)
    _tell_of_first_episodes(env)
    return Span(0)


def _has_come_round(days: list[int | None]) -> bool:
    """Weeks may repeat within a season, so less than a year does not show it."""
    return len(days) > _SPANS[-1] + _REPEATED and days[-_REPEATED:] == days[:_REPEATED]


def _shown_until(copy: SyncVectorEnv, deadline: float) -> list[Any] | None:
    """Plays an episode, and returns its first observation and its scores, or `None` if it has not ended in time."""
    shown = []
    for played in play_copy(copy, restart=False):
        if time.monotonic() > deadline:
            return None
        if not shown:
            shown.append([array.tobytes() for array in played.before.observation])
        shown.append(float(played.score[0]))
    return shown


def _tell_of_first_episodes(env: HostEnv) -> None:
    _log.info(
        f"{env.name} changes from one episode to the next whatever the seed, and was not seen to come round, so scores "
        "are of its first episodes. If those are recorded days, draw the day from self.np_random."
    )


def _opening(copy: SyncVectorEnv, steps: int) -> int | None:
    """Resets the copy once, and returns a digest of how the episode begins."""
    if not steps:
        return _digest(jax.tree.leaves(copy.reset([0])))
    played = itertools.islice(play_copy(copy, restart=False), steps)
    return _digest(jax.tree.leaves([(each.before.observation, each.score) for each in played]))
