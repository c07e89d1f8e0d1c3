"""Plays the episodes that an `Evaluator` would, with any player, and keeps what happened at each step."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int, Shaped

from jaxdaw.core.keys import Stream
from jaxdaw.core.limits import Limits
from jaxdaw.core.pytrees import row_of
from jaxdaw.core.steps import Episodes, Percept
from jaxdaw.datasets.minari_store import Episode
from jaxdaw.envs.compiled import CompiledEnv
from jaxdaw.envs.host.sequence import sequence_span
from jaxdaw.envs.host.source import HostEnv
from jaxdaw.envs.host.sync import SyncVectorEnv
from jaxdaw.envs.registry import Env, with_info
from jaxdaw.errors import EnvError
from jaxdaw.policies.player import Player, hand_overs, runs_on_host
from jaxdaw.runs.evaluation.evaluator import Evaluator
from jaxdaw.runs.evaluation.host_copies import HostCopies, RawResults, copies_for
from jaxdaw.runs.evaluation.info import HostInfo, InfoReader, JaxInfo
from jaxdaw.runs.evaluation.jax_copies import JaxCopies
from jaxdaw.runs.evaluation.keys import EvaluationKeys
from jaxdaw.runs.evaluation.limit import EpisodeLimit
from jaxdaw.runs.evaluation.quantities import Quantity, figures_of_episode, keys_of
from jaxdaw.runs.evaluation.results import EpisodesWithInfo
from jaxdaw.runs.evaluation.rule_loop import RuleEpisode, play_rule
from jaxdaw.runs.evaluation.stepwise_loop import Batch, Copies, Tick, batches_for, play_stepwise
from jaxdaw.runs.evaluation.totals import blank_totals, joined, stacked, totals_of, with_limits_judged, with_step


@dataclass(frozen=True)
class Request:
    episodes: int
    max_steps: int
    seed: int = 0
    greedy: bool = True
    quantities: Sequence[Quantity] = ()
    trajectories: int = 0
    """How many episodes, from the first, are kept step by step."""
    features: Sequence[int] = ()
    """The places in the flattened observation that are kept."""
    one_copy: bool = False
    """Whether a Gymnasium environment plays all its episodes in one copy."""
    stream: Stream = Stream.PLAY
    tick: int = 0
    """With the stream, it can pick the episodes of an evaluation during training."""

    @property
    def schedule(self) -> EvaluationKeys:
        return EvaluationKeys.of(self.seed, self.episodes, self.stream, self.tick)


class Trajectory(NamedTuple):
    """One episode. A step has the features that were acted on, and the reward and info that followed."""

    features: Float[np.ndarray, "steps features"]
    actions: Shaped[np.ndarray, "steps size"]
    rewards: Float[np.ndarray, " steps"]
    info: Float[np.ndarray, "steps keys"]
    terminated: bool
    truncated: bool
    final: Float[np.ndarray, " features"]
    """Where the last step led."""
    handed_over: Sequence[bool] | None = None
    """Whether the player's fallback acted at each step, if it has one."""

    def as_episode(self) -> Episode:
        observations = np.vstack([self.features, self.final])
        return Episode(observations, self.actions, self.rewards, self.terminated, self.truncated)


class Recording(NamedTuple):
    episodes: Episodes
    quantities: Float[np.ndarray, "episodes quantities"]
    trajectories: list[Trajectory]
    cut: int
    """How many episodes were still going at `max_steps`."""
    offered: dict[str, bool]
    """The names in the environment's info, and whether each is a single number."""
    handed_over: Int[np.ndarray, " episodes"] | None = None
    """The steps at which the player's fallback acted, if it has one."""


def score(env: Env, players: Sequence[Player], request: Request) -> Episodes:
    """The totals alone, with a row for each player. They take far less time than a recording."""
    if any(map(runs_on_host, players)):
        return stacked(record(env, player, request).episodes for player in players)
    with _blaming(env):
        episodes = stacked(_evaluated(env, player, request) for player in players)
        _require_finite(episodes)
    return episodes


def results_of(env: Env, players: Sequence[Player], request: Request) -> EpisodesWithInfo:
    """As `score`, with the names of the limits and with any hand-overs."""
    if any(map(runs_on_host, players)):
        return by_seed(env, [record(env, player, request) for player in players], ())
    return EpisodesWithInfo.named(score(env, players, request), env.spaces.limits)


def _evaluated(env: Env, player: Player, request: Request) -> Episodes:
    with contextlib.closing(Evaluator(env, request.episodes, request.max_steps, greedy=request.greedy)) as evaluator:
        return evaluator(player, request.seed, request.stream, request.tick)


def record(env: Env, player: Player, request: Request) -> Recording:
    def play(episodes: int, max_steps: int) -> Recording:
        # A play of fewer episodes only shows whether they end.
        kept = request.trajectories if episodes == request.episodes else 0
        changed = dataclasses.replace(request, episodes=episodes, max_steps=max_steps, trajectories=kept)
        return record_cut(env, player, changed)

    return EpisodeLimit(env.name, request.max_steps).play(play, request.episodes)


def record_cut(env: Env, player: Player, request: Request) -> Recording:
    """As `record_once`, by the quickest loop that the player has."""
    if runs_on_host(player) and isinstance(env, CompiledEnv):
        return _record_rule(env, player, request)
    return record_once(env, player, request)


def record_once(env: Env, player: Player, request: Request) -> Recording:
    """Cuts episodes at `max_steps` without a word, which suits a trial that gives no score."""
    batches = []
    flags = []
    with _blaming(env), open_copies(env, request) as (copies, info):
        for batch in batches_for(player, copies):
            recorder = _BatchRecorder(batch, request, copies.score_dtype, Limits.of(copies.env.spaces))
            for tick in play_stepwise(player, copies, batch, request.max_steps):
                recorder.add(tick, info.read(tick))
            batches.append(recorder.recording(info.offered))
            flags.append(_hand_overs_of(player))
        episodes = joined(each.episodes for each in batches)
        _require_finite(episodes)
    recording = Recording(
        episodes=episodes,
        quantities=np.concatenate([each.quantities for each in batches]),
        trajectories=[trajectory for each in batches for trajectory in each.trajectories],
        cut=sum(each.cut for each in batches),
        offered=info.offered,
    )
    return _with_hand_overs(recording, flags)


def _record_rule(env: CompiledEnv, player: Player, request: Request) -> Recording:
    informed: Any = with_info(env, keys_of(request.quantities))
    by_episode = []
    figures = []
    trajectories = []
    flags = []
    limits = Limits.of(informed.spaces)

    def keep(episode: RuleEpisode) -> None:
        totals = totals_of(episode.rewards, episode.terminated, episode.truncated)
        by_episode.append(totals._replace(excess=limits and _excess_of_rule(episode, limits)))
        episode = episode._replace(info=episode.info[:, : len(keys_of(request.quantities))])
        figures.append(figures_of_episode(request.quantities, episode.info))
        flags.append(_hand_overs_of(player))
        if len(trajectories) < request.trajectories:
            trajectories.append(_trajectory_of(episode, env, request))

    with _blaming(env):
        kept = request.episodes if limits else request.trajectories
        play_rule(player, informed, keep, schedule=request.schedule, max_steps=request.max_steps, kept=kept)
        totals = jax.tree.map(lambda *values: np.array(values), *by_episode)
        _require_finite(totals.episodes)
    recording = Recording(totals.episodes, np.array(figures, float), trajectories, totals.cut, JaxInfo(env).offered)
    return _with_hand_overs(recording, flags)


def _hand_overs_of(player: Player) -> list[bool] | None:
    flags = hand_overs(player)
    return None if flags is None else list(flags)


def _with_hand_overs(recording: Recording, flags: Sequence[list[bool] | None]) -> Recording:
    """A player with a fallback plays one episode at a time, so `flags` then has an entry for each."""
    if flags[0] is None:
        return recording
    kept = zip(recording.trajectories, flags, strict=False)
    trajectories = [trajectory._replace(handed_over=own) for trajectory, own in kept]
    return recording._replace(trajectories=trajectories, handed_over=np.array([sum(own or ()) for own in flags]))


def _excess_of_rule(episode: RuleEpisode, limits: Limits) -> Float[np.ndarray, " limits"]:
    actions = np.asarray(limits.spaces.action.from_agent(joined(episode.actions)))
    info = dict(zip(limits.spaces.info_names, episode.info.T, strict=True))
    return np.asarray(limits.of_episode(joined(episode.observations[1:]), actions, info))


def _trajectory_of(episode: RuleEpisode, env: CompiledEnv, request: Request) -> Trajectory:
    features = _features_of(joined(episode.observations), request.features)
    actions = np.asarray(env.spaces.action.from_agent(joined(episode.actions)))
    return Trajectory(
        features=features[:-1],
        actions=actions.reshape(len(actions), -1),
        rewards=episode.rewards,
        info=episode.info,
        terminated=episode.terminated,
        truncated=episode.truncated or not episode.terminated,
        final=features[-1],
    )


def _features_of(observation: Sequence[np.ndarray], places: Sequence[int]) -> Float[np.ndarray, "rows features"]:
    parts = [array.reshape(len(array), -1) for array in observation]
    return np.concatenate(parts, axis=1)[:, list(places)].astype(float)


def by_seed(env: Env, recordings: Sequence[Recording], quantities: Sequence[Quantity]) -> EpisodesWithInfo:
    results = EpisodesWithInfo.named(stacked(each.episodes for each in recordings), env.spaces.limits)
    if recordings[0].handed_over is not None:
        results.handed_over = np.array([each.handed_over for each in recordings])
    figures = np.stack([each.quantities for each in recordings])
    results.info = {quantity.name: figures[..., index] for index, quantity in enumerate(quantities)}
    return results


@contextlib.contextmanager
def open_copies(env: Env, request: Request) -> Iterator[tuple[Copies, InfoReader]]:
    """Copies in this process that are ready for any player, and what reads their info."""
    keys = keys_of(request.quantities)
    if not isinstance(env, HostEnv):
        informed: Any = with_info(env, keys)
        yield JaxCopies(informed, request.schedule, greedy=request.greedy), JaxInfo(env)
        return
    # The vector would cut info to float32, so it is read from the environments themselves.
    env = with_info(env, ())
    span = sequence_span(env)
    width = 1 if request.one_copy else copies_for(env, request.episodes)
    with contextlib.closing(SyncVectorEnv(env, width)) as vector:
        raw = RawResults(vector)
        copies = HostCopies(
            env,
            vector,
            width=width,
            episodes=request.episodes,
            seed=request.seed,
            stream=request.stream,
            tick=request.tick,
            greedy=request.greedy,
            raw=raw,
            span=span,
        )
        yield copies, HostInfo(raw, keys)


@contextlib.contextmanager
def _blaming(env: Env) -> Iterator[None]:
    try:
        yield
    except EnvError as error:
        raise EnvError(f"The environment {env.name} failed: {error}.") from error


def _require_finite(episodes: Episodes) -> None:
    if not np.isfinite(episodes.returns).all():
        raise EnvError("a reward is NaN or infinite")


class _BatchRecorder:
    def __init__(self, batch: Batch, request: Request, score_dtype: Any, limits: Limits | None) -> None:
        self.request = request
        self.limits = limits
        self.rows = batch.rows
        wanted = max(request.trajectories - batch.first_episode, 0)
        self.kept_rows = slice(batch.rows.start, min(batch.rows.stop, batch.rows.start + wanted))
        self.totals = blank_totals(batch.width, score_dtype, np, limits)
        # Each of these has an entry for each tick.
        self.infos: list[Float[np.ndarray, "rows keys"]] = []
        self.features: list[Float[np.ndarray, "kept features"]] = []
        self.actions: list[Shaped[np.ndarray, "kept size"]] = []
        self.rewards: list[Float[np.ndarray, " kept"]] = []
        self.finals: Float[np.ndarray, "#kept #features"] = np.zeros((1, 1))

    def add(self, tick: Tick, info: Float[np.ndarray, "copies keys"] | None) -> None:
        actions, step, scores = tick.move
        running: Any = tick.running
        self.totals = with_step(self.totals, running, step, scores, np)  # pyright: ignore[reportArgumentType]
        self.totals = with_limits_judged(self.totals, running, step, actions, self.limits, np)
        if info is not None:
            self.infos.append(info[self.rows, : len(keys_of(self.request.quantities))])
        kept = self.kept_rows
        if kept.stop > kept.start:
            self.features.append(self._features(tick.before))
            self.actions.append(actions[kept].reshape(kept.stop - kept.start, -1).copy())
            self.rewards.append(scores[kept].copy())
            self.finals = np.where(running[kept, None], self._features(step.reached), self.finals)

    def recording(self, offered: dict[str, bool]) -> Recording:
        infos = self._info_by_episode()
        totals = row_of(self.totals, self.rows)
        return Recording(
            episodes=totals.episodes,
            quantities=np.array([figures_of_episode(self.request.quantities, info) for info in infos], float),
            trajectories=self._trajectories(infos),
            cut=totals.cut,
            offered=offered,
        )

    def _trajectories(self, infos: Sequence[np.ndarray]) -> list[Trajectory]:
        if not self.features:
            return []
        features = np.stack(self.features, axis=1)
        actions = np.stack(self.actions, axis=1)
        rewards = np.stack(self.rewards, axis=1)
        trajectories = []
        for index, row in enumerate(range(self.kept_rows.start, self.kept_rows.stop)):
            length = self.totals.lengths[row]
            trajectory = Trajectory(
                features=features[index, :length],
                actions=actions[index, :length],
                rewards=rewards[index, :length],
                info=infos[index],
                terminated=bool(self.totals.terminated[row]),
                truncated=bool(self.totals.truncated[row] or not self.totals.terminated[row]),
                final=self.finals[index],
            )
            trajectories.append(trajectory)
        return trajectories

    def _info_by_episode(self) -> list[Float[np.ndarray, "_ keys"]]:
        lengths = self.totals.lengths[self.rows].tolist()
        if not self.infos:
            return [np.zeros((length, 0)) for length in lengths]
        infos = np.stack(self.infos, axis=1).astype(float)
        return [info[:length] for info, length in zip(infos, lengths, strict=True)]

    def _features(self, percept: Percept) -> Float[np.ndarray, "kept features"]:
        return _features_of(row_of(percept.observation, self.kept_rows), self.request.features)
