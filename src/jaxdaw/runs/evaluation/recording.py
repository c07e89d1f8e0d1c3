"""Plays the episodes that `Evaluator` would, with any policy, and keeps what happened at each step.

A policy from outside plays its episodes one after another, since it may keep a state that nothing can batch.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Shaped, UInt

from jaxdaw.core.compiling import light_jit
from jaxdaw.core.keys import Stream, host_seeds, stream_key
from jaxdaw.core.steps import Episodes, Percept, Step
from jaxdaw.datasets.minari_store import Episode
from jaxdaw.envs.compiled import CompiledEnv
from jaxdaw.envs.host.source import HostEnv
from jaxdaw.envs.host.sync import SyncVectorEnv
from jaxdaw.envs.registry import Env, with_info
from jaxdaw.errors import EnvError, InputError
from jaxdaw.policies.loaded import act
from jaxdaw.policies.outside import OutsidePolicy
from jaxdaw.runs.evaluation.evaluator import MAX_HOST_COPIES, add_step
from jaxdaw.runs.evaluation.players import Heard, Player, blank_memory, chosen
from jaxdaw.runs.evaluation.quantities import Quantity, keys_of


@dataclass(frozen=True)
class Request:
    episodes: int
    max_steps: int
    seed: int = 0
    greedy: bool = True
    quantities: Sequence[Quantity] = ()
    tracked: int = 0
    """How many episodes, from the first, are kept step by step."""
    features: Sequence[int] = ()
    """The places in the flattened observation that are kept."""
    one_copy: bool = False


class Track(NamedTuple):
    """One episode. A step has the features that were acted on, and the reward and info that followed."""

    features: Float[np.ndarray, "steps features"]
    actions: Shaped[np.ndarray, "steps size"]
    rewards: Float[np.ndarray, " steps"]
    info: Float[np.ndarray, "steps keys"]
    terminated: bool
    truncated: bool
    final: Float[np.ndarray, " features"]
    """Where the last step led."""

    def as_episode(self) -> Episode:
        return Episode(np.vstack([self.features, self.final]), self.actions, self.rewards, *self[4:6])


class Recording(NamedTuple):
    episodes: Episodes
    quantities: Float[np.ndarray, "episodes quantities"]
    tracks: list[Track]
    cut: int
    """How many episodes were still going at `max_steps`."""
    offered: dict[str, bool]
    """The names in the environment's info, and whether each is a single number."""


class EpisodesWithInfo(Episodes):
    """It unpacks as `Episodes` does."""

    info: dict[str, Float[np.ndarray, "seeds episodes"]]


class _Tick(NamedTuple):
    before: Percept
    action: Any
    step: Step
    scores: Any


def record(env: Env, player: Player, request: Request) -> Recording:
    offered: dict[str, bool] = {}
    try:
        given = player, request, offered
        parts = list(_on_host(env, *given) if isinstance(env, HostEnv) else _compiled(env, *given))
        episodes = jax.tree.map(lambda *each: np.concatenate(each), *(part.episodes for part in parts))
        if not np.isfinite(episodes.returns).all():
            raise EnvError("a reward is NaN or infinite")
    except EnvError as error:
        raise EnvError(f"The environment {env.name} failed: {error}.") from error
    quantities, tracks = np.concatenate([x.quantities for x in parts]), [x for part in parts for x in part.tracks]
    return Recording(episodes, quantities, tracks, sum(part.cut for part in parts), offered)


def by_seed(recordings: Sequence[Recording], quantities: Sequence[Quantity]) -> EpisodesWithInfo:
    results = EpisodesWithInfo(*jax.tree.map(lambda *each: np.stack(each), *(each.episodes for each in recordings)))
    figures = np.stack([each.quantities for each in recordings])
    results.info = {quantity.name: figures[..., index] for index, quantity in enumerate(quantities)}
    return results


class _Batch:
    """Episodes that are played side by side, in some of the rows of a batch of copies."""

    def __init__(self, request: Request, first: int, rows: range, width: int, kind: type) -> None:
        self.request, self.rows = request, slice(rows.start, rows.stop)
        self.tracked = slice(rows.start, min(rows.stop, rows.start + max(request.tracked - first, 0)))
        self.running = np.isin(np.arange(width), rows)
        self.results = Episodes._make(np.zeros(width, each) for each in (kind, np.int32, bool))
        self.truncated, self.infos, self.kept, self.ticks = np.zeros(width, bool), [], [], 0
        self.finals = np.zeros((1, 1))

    @property
    def going(self) -> bool:
        return self.ticks < self.request.max_steps and bool(self.running.any())

    def add(self, tick: _Tick) -> None:
        self.truncated |= self.running & tick.step.truncated
        self.running, self.results = add_step(self.results, self.running, tick.step, tick.scores, np)
        self.ticks += 1
        if tick.step.info is not None:
            self.infos.append(tick.step.info[self.rows])
        if count := self.tracked.stop - self.tracked.start:
            actions = tick.action[self.tracked].reshape(count, -1).copy()
            self.kept.append((self._features(tick.before, count), actions, tick.scores[self.tracked].copy()))
            reached, moved = self._features(tick.step.reached, count), self.results.lengths[self.tracked] == self.ticks
            self.finals = np.where(moved[:, None], reached, self.finals)

    def _features(self, percept: Percept, count: int) -> Float[np.ndarray, "tracked features"]:
        parts = [array[self.tracked].reshape(count, -1) for array in percept.observation]
        return np.concatenate(parts, axis=1)[:, list(self.request.features)].astype(float)

    def recording(self) -> Recording:
        results, quantities = Episodes._make(x[self.rows] for x in self.results), self.request.quantities
        lengths, ends, keys = results.lengths.tolist(), (self.truncated | self.running)[self.rows], keys_of(quantities)
        infos = np.stack(self.infos, axis=1).astype(float) if keys else np.zeros((len(lengths), self.ticks, 0))
        figures = [
            [each.of_episode(info[:length, keys.index(each.key)]) for each in quantities]
            for info, length in zip(infos, lengths, strict=True)
        ]
        kept = zip(*(np.stack(column, axis=1) for column in zip(*self.kept, strict=True)), strict=True)
        tracks = [
            Track(features[:n], actions[:n], rewards[:n], info[:n], bool(terminated), bool(truncated), final)
            for (features, actions, rewards), info, n, terminated, truncated, final in zip(
                kept, infos, lengths, results.terminated, ends, self.finals, strict=False
            )
        ]
        return Recording(results, np.array(figures, float), tracks, int(self.running.sum()), {})


def _compiled(env: CompiledEnv, player: Player, request: Request, offered: dict[str, bool]) -> Iterator[Recording]:
    offered |= offered_by(env)
    outside, seed, count = isinstance(player, OutsidePolicy), np.uint32(request.seed), request.episodes
    width, informed = 1 if outside else count, with_info(env, keys_of(request.quantities))
    move = functools.partial(_move, env=informed, episodes=count, greedy=request.greedy or outside)
    starts = jax.device_get(_start(seed, env=env, episodes=count))
    for first in range(0, count, width):
        states, percept = jax.tree.map(lambda leaf, first=first: leaf[first : first + width], starts)
        batch, memory = _Batch(request, first, range(width), width, np.float32), blank_memory(player, width)
        while batch.going:
            policy = player
            if isinstance(player, OutsidePolicy):
                policy = chosen(player, env.spaces, jax.tree.map(lambda leaf: leaf[0], percept))
            clock = np.array([seed, batch.ticks, first], np.uint32)
            memory, states, *shown = move(policy, memory, states, None if outside else percept, clock)
            action, step = jax.tree.map(np.asarray, shown)
            batch.add(_Tick(percept, action, step, step.reached.reward))
            percept = step.reached
        yield batch.recording()


def offered_by(env: Any) -> dict[str, bool]:
    """`Recording.offered` of a JAX environment, which needs no playing."""
    with contextlib.suppress(Exception):  # `info` is optional, and need not be traceable until it is asked for.
        shapes = jax.eval_shape(lambda: env.env.info(env.reset(jax.random.key(0))[0].inner))
        return {name: getattr(shape, "size", 0) == 1 for name, shape in shapes.items()}
    return {}


def _keys(seed: Array) -> Array:
    return jax.random.split(jax.random.fold_in(stream_key(seed, Stream.PLAY), 0))


@light_jit(static_argnames=("env", "episodes"))
def _start(seed: Array, *, env: CompiledEnv, episodes: int) -> tuple:
    return jax.vmap(env.reset)(jax.random.split(_keys(seed)[0], episodes))


@light_jit(static_argnames=("env", "episodes", "greedy"))
def _move(
    policy: Any,
    memory: Any,
    states: Any,
    percept: Percept | None,
    clock: UInt[Array, "3"],
    *,
    env: CompiledEnv,
    episodes: int,
    greedy: bool,
) -> tuple:
    """`clock` is the seed, the tick and the first of the episodes in this batch. The keys are `play_compiled`'s."""
    seed, tick, first = clock
    act_key, move_key = jax.random.split(jax.random.fold_in(_keys(seed)[1], tick))
    memory, action = policy(memory, percept, None if greedy else act_key)
    own = env.spaces.action.from_agent(action)
    keys = jax.random.split(move_key, episodes)[first + jnp.arange(len(own), dtype=jnp.uint32)]
    states, step = jax.vmap(env.move)(keys, states, action)
    return memory, states, own, step._replace(following=None)


def _on_host(env: HostEnv, player: Player, request: Request, offered: dict[str, bool]) -> Iterator[Recording]:
    env = dataclasses.replace(env, spaces=dataclasses.replace(env.spaces, info_names=()))
    space, keys = env.spaces.action, keys_of(request.quantities)
    width = 1 if env.alone or request.one_copy else min(request.episodes, MAX_HOST_COPIES)
    seeds = host_seeds(request.seed, Stream.PLAY, 0, request.episodes + width)
    key = None if request.greedy else jax.random.fold_in(stream_key(request.seed, Stream.PLAY), 0)
    with contextlib.closing(SyncVectorEnv(env, width)) as copies:
        heard = Heard(copies)
        for first in range(0, request.episodes, width):
            start, rows = copies.reset(seeds[first : first + width]), range(min(width, request.episodes - first))
            for together in [range(row, row + 1) for row in rows] if isinstance(player, OutsidePolicy) else [rows]:
                batch = _Batch(request, first + together.start, together, width, float)
                percept, memory = start, blank_memory(player, width)
                while batch.going:
                    if isinstance(player, OutsidePolicy):
                        action = np.zeros((width, *space.shape), space.dtype)
                        action[together.start] = heard.ask(player, percept, together.start)
                    else:
                        memory, action, key = act(player, memory, percept, key, env.spaces)
                    step = copies.move(action := np.asarray(action), batch.running)
                    step = step._replace(info=_read_info(heard, batch.running, keys, offered))
                    batch.add(_Tick(percept, action.astype(space.dtype), step, copies.scores()))
                    percept = step.reached
                yield batch.recording()


def _read_info(
    heard: Heard, running: Bool[np.ndarray, " copies"], keys: Sequence[str], offered: dict[str, bool]
) -> Any:
    """NaN marks an entry that a step lacks. An array counts as its mean."""
    values = np.full((len(running), len(keys)), np.nan)
    for row in running.nonzero()[0].tolist():
        info = heard.info(row)
        for name in [name for name in info if name not in offered and isinstance(name, str)]:
            offered[name] = isinstance(info[name], int | float | np.number | np.bool_)
        for column, name in enumerate(keys):
            value = info.get(name, np.nan)
            try:
                values[row, column] = value if isinstance(value, float) else np.asarray(value, float).mean()
            except (TypeError, ValueError):
                raise InputError(f"env_info asks for {name!r}, but that is {value!r:.80}, not a number.") from None
    return values if keys else None
