"""Opens a scenario's environment, and plays every candidate in it."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

from jaxdaw.envs.registry import Env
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
    options: dict[str, Any]
    envs: dict[str, Env]
    """By candidate, since runs may differ in their use of masks."""
    follows_seed: bool
    note: str | None

    @property
    def env(self) -> Env:
        return next(iter(self.envs.values()))


def open_scenario(title: str | None, candidates: Sequence[Candidate], env: Any, scenario: Scenario) -> OpenScenario:
    with naming(None if title is None else f"In the scenario {title!r}"):
        source, note = common_env(candidates, env, scenario.stored["env_options"])
        (whole,) = read_scenarios({"whole": {"env_options": source.options}}).values()
        # Runs that play one object share its compiled programs.
        opened = {}
        for use_masks in {each.run.config.action_masks for each in candidates}:
            opened[use_masks] = opening.open_scenario(source.env, whole, use_masks=use_masks)
        envs = {each.name: each.run.contents.fitted(opened[each.run.config.action_masks]) for each in candidates}
        return OpenScenario(title, source.options, envs, follows_seed(envs[candidates[0].name]), note)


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
            players = [candidate.run.contents.in_env(player, env) for player in candidate.players(request.seed)]
            played[candidate.name] = [record(env, player, request) for player in players]
    return played
