"""Finds the range that a policy was trained on: that of its log, or else of its own play where it was trained.

What training itself met would not do, since an untrained policy, or a search's wild candidate, goes everywhere.
"""

import dataclasses
import itertools
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxdaw.core.spaces import Spaces
from jaxdaw.datasets.dataset import Dataset
from jaxdaw.envs.registry import Env
from jaxdaw.errors import InputError, RunWarning
from jaxdaw.policies.protocol import Policy
from jaxdaw.policies.trained_range import Seen, TrainedRange, distinct_values, tested_places, tested_values
from jaxdaw.runs.evaluation.recording import Request, record, record_once
from jaxdaw.runs.evaluation.starts import from_seeds
from jaxdaw.runs.objects import require_objects
from jaxdaw.runs.offline.opening import open_dataset
from jaxdaw.runs.storage.checkpoint import Checkpoint
from jaxdaw.runs.task import open_task
from jaxdaw.settings.config import MAX_SEED, Config

# Play goes on until so many episodes in a row have stayed in the range of those before them,
_SETTLED_EPISODES = 200
_SETTLED_IN_EACH_SCENARIO = 20
# or until it has taken this much.
_MOST_EPISODES = 2000
_MOST_STEPS = 10**6
_MOST_TOGETHER = 50

Source = Dataset | Env


def training_source(checkpoint: Checkpoint, objects: Mapping[str, Any]) -> Source:
    """What the run was trained on, whatever its `config.yaml` says now."""
    config = checkpoint.config
    if config.data is None:
        require_objects(config, objects, ("env",))
        env = open_task(config, objects, checkpoint.spaces).env
        assert env is not None
        return env
    learned = checkpoint.manifest.get("data")
    dataset = open_dataset(config, checkpoint.spaces, learned=learned)
    if dataset.fingerprint != learned:
        raise InputError(
            f"A fallback needs the range of the log that this run learned from, but {config.data} has changed. "
            "Put that log back, or train again with --fallback."
        )
    return dataset


def measure_range(policy: Policy, source: Source, config: Config, spaces: Spaces) -> TrainedRange:
    if isinstance(source, Dataset):
        rows: Any = tested_values(source.observation, tested_places(spaces), np)
        return TrainedRange.around(distinct_values(rows[~source.held_out].T), spaces)
    return TrainedRange.around(_seen_in(source, policy, config), spaces)


def _seen_in(env: Env, policy: Policy, config: Config) -> Seen:
    rounds = _rounds(env, policy, config)
    played = next(rounds)
    seen = distinct_values(np.vstack(played).T)
    steps = sum(map(len, played))
    # For each episode since the first round, whether it left the range as that stood.
    has_left: list[bool] = []
    settled = max(_SETTLED_EPISODES, _SETTLED_IN_EACH_SCENARIO * _scenario_count(env))
    while len(has_left) < settled or any(has_left[-settled:]):
        is_spent = len(has_left) >= _MOST_EPISODES or steps >= _MOST_STEPS
        if is_spent and len(has_left) >= _scenario_count(env):
            _warn_if_unsettled(env, has_left[-settled:])
            break
        so_far = TrainedRange.around(seen, env.spaces)
        played = next(rounds)
        has_left += [bool(so_far.excludes(episode.astype(np.float32)).any()) for episode in played]
        seen = distinct_values(map(np.concatenate, zip(seen, np.vstack(played).T, strict=True)))
        steps += sum(map(len, played))
    return seen


def _rounds(env: Env, policy: Policy, config: Config) -> Iterator[list[Float[np.ndarray, "_ tested"]]]:
    """What the greedy policy acted on, by episode. The seeds count down from the highest, which no score uses."""
    episodes = min(config.eval_episodes, _MOST_TOGETHER)
    places = tested_places(env.spaces)
    request = Request(episodes, config.eval_episode_steps, MAX_SEED, trajectories=episodes, features=places)
    recording = record(_in_turn(env, 0, episodes), policy, request)
    if recording.cut:
        request = dataclasses.replace(request, max_steps=int(recording.episodes.lengths.max()))
    for done in itertools.count(episodes, episodes):
        yield [trajectory.features for trajectory in recording.trajectories]
        recording = record_once(
            _in_turn(env, done, episodes), policy, dataclasses.replace(request, seed=MAX_SEED - done)
        )


def _in_turn(env: Env, done: int, episodes: int) -> Env:
    """The next episodes take the scenarios in turn, so that one of little weight is not missed."""
    if env.scenario_draws is None:
        return env
    seeds = np.random.default_rng(done).integers(MAX_SEED, size=episodes, dtype=np.uint32)
    scenarios = np.arange(done, done + episodes) % _scenario_count(env)
    return from_seeds(env, env.scenario_draws.steered(seeds, scenarios, np))


def _scenario_count(env: Env) -> int:
    return 1 if env.scenario_draws is None else len(env.scenario_draws.scenarios)


def _warn_if_unsettled(env: Env, has_left: list[bool]) -> None:
    if any(has_left):
        message = (
            f"In {env.name}, {sum(has_left)} of the last {len(has_left)} episodes still widened the policy's range, "
            "so it will sometimes hand over in the conditions that it was trained in."
        )
        warnings.warn(message, RunWarning, stacklevel=2)
