"""Opens a scenario's environment, and plays every candidate in it."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxdaw.envs.registry import Env, with_limits
from jaxdaw.envs.scenarios import opening
from jaxdaw.envs.seeding import follows_seed
from jaxdaw.errors import printable
from jaxdaw.runs.evaluation.recording import Recording, Request, record
from jaxdaw.settings.scenarios import Scenario, read_scenarios
from jaxdaw.studies.decisions.candidates import Candidate, common_env, naming

Played = dict[str, list[Recording]]
"""A recording for each seed, by candidate."""

_log = logging.getLogger("jaxdaw")


class OpenScenario(NamedTuple):
    title: str | None
    """Unset in a comparison that has no scenarios."""
    source: Any
    scenario: Scenario
    """With the run's own options."""
    envs: dict[str, Env]
    """By candidate, since runs may differ in their use of masks."""
    follows_seed: bool
    note: str | None

    @property
    def options(self) -> dict[str, Any]:
        return self.scenario.stored["env_options"]

    @property
    def env(self) -> Env:
        return next(iter(self.envs.values()))


def open_scenario(
    title: str | None, candidates: Sequence[Candidate], env: Any, scenario: Scenario, limits: str | Sequence[str] = ()
) -> OpenScenario:
    """Every candidate is held to `limits`, to the environment's, and to those of all the others."""
    with naming(None if title is None else f"In the scenario {title!r}"):
        source, note = common_env(candidates, env, scenario.stored["env_options"])
        (whole,) = read_scenarios({"whole": {"env_options": source.options}}).values()
        # Runs that play one object share its compiled programs.
        opened = {}
        own_limits = [limit for each in candidates for limit in each.run.contents.spaces.limits]
        for use_masks in {each.run.config.action_masks for each in candidates}:
            plain = opening.open_scenario(source.env, whole, use_masks=use_masks)
            opened[use_masks] = with_limits(with_limits(plain, own_limits), limits)
        envs = {each.name: each.run.contents.fitted(opened[each.run.config.action_masks]) for each in candidates}
        return OpenScenario(title, source.env, whole, envs, follows_seed(envs[candidates[0].name]), note)


def play_scenario(scenario: OpenScenario, candidates: Sequence[Candidate], request: Request) -> Played:
    # One copy that counts through its days shows each policy all of them. Many would each show the first few.
    request = dataclasses.replace(request, one_copy=not scenario.follows_seed)
    played = {}
    for candidate in candidates:
        where = candidate.name
        if scenario.title is not None:
            where += f" in the scenario {scenario.title!r}"
        _log.info(printable(f"Playing {where}"))
        env = scenario.envs[candidate.name]
        with naming(where):
            played[candidate.name] = [record(env, player, request) for player in candidate.players_in(env, request)]
    return played


def recordings_of(played: Played) -> list[Recording]:
    return [recording for by_seed in played.values() for recording in by_seed]


def repeats_itself(played: Played) -> bool:
    """Whether each policy played one episode over and over."""
    return all(map(_is_one_episode, recordings_of(played)))


def _is_one_episode(recording: Recording) -> bool:
    distinct = {
        (each.features.tobytes(), each.actions.tobytes(), each.rewards.tobytes()) for each in recording.trajectories
    }
    return len(distinct) == 1 and np.ptp(recording.episodes.returns) == 0
