"""Plays several runs on the same episodes of each scenario."""

import dataclasses
import itertools
import logging
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxdaw.core.hooks import implements
from jaxdaw.core.outputs import MAIN_POLICY
from jaxdaw.envs.host.source import LOST_LIFE, HostEnv
from jaxdaw.envs.registry import Env, open_env, with_info
from jaxdaw.envs.seeding import follows_seed
from jaxdaw.errors import RunWarning, printable
from jaxdaw.networks.trees.plain import Forest
from jaxdaw.policies.protocol import HasForest
from jaxdaw.runs.evaluation.players import Player
from jaxdaw.runs.evaluation.quantities import Quantity, keys_of, read_quantities, require_offered
from jaxdaw.runs.evaluation.recording import Recording, Request, by_seed, offered_by, record
from jaxdaw.runs.evaluation.trace import named_features, trace_path, traced_features, write_trace
from jaxdaw.runs.stored import fitted, player_of, request_of, suited, trained_spaces
from jaxdaw.studies.decisions.entrants import Entrant, Given, common_task, entrants_of, naming
from jaxdaw.studies.decisions.results import INFO, RETURN, WORST_TENTH, Comparison, Example
from jaxdaw.studies.decisions.scenarios import Scenarios, read_scenarios

EPISODES = 100
AS_GIVEN = "default"
_MOST_FEATURES, _MOST_QUANTITIES, _CANDIDATE_EXAMPLES = 12, 6, 32
_log = logging.getLogger("jaxdaw")


class _Arena(NamedTuple):
    """One scenario, ready to be played."""

    options: dict[str, Any]
    envs: dict[str, Env]
    """By run, since runs may differ in their use of masks."""
    follows_seed: bool

    @property
    def env(self) -> Env:
        return next(iter(self.envs.values()))


def compare(
    *runs: Given,
    scenarios: Scenarios | None = None,
    episodes: int | None = None,
    seed: int = 0,
    against: Any = None,
    name: str = MAIN_POLICY,
    greedy: bool = True,
    env: Any = None,
    env_options: Mapping[str, Any] | None = None,
    env_info: str | Sequence[str] | None = (),
    trace: str | os.PathLike | None = None,
    episode_steps: int | None = None,
) -> Comparison:
    """Plays every seed of each run on the same `episodes` (100) of each scenario, and pairs the results.

    `scenarios` is a YAML file or a mapping from names to options, which go on top of the run's own and `env_options`.
    Differences are from `against`, by default the first baseline or else the first run. `name` picks the policy of
    each trained run, and `"DIR:NAME"` that of one. An `env_info` of `None` takes what the runs or the environment name.
    """
    named = {AS_GIVEN: {}} if scenarios is None else read_scenarios(scenarios)
    path, entrants = None if trace is None else trace_path(trace), entrants_of(runs, name, against)
    count = EPISODES if episodes is None else episodes
    requests = [request_of(each.run, count, episode_steps, seed, greedy=greedy) for each in entrants]
    request, notes = min(requests, key=lambda each: each.max_steps), []
    # All is opened before anything is played, so that a slip in the last scenario costs no wait.
    players = {each.name: _players(each, request.seed) for each in entrants}
    arenas = {}
    for scenario, options in named.items():
        with naming(None if scenarios is None else f"In the scenario {scenario!r}"):
            arenas[scenario] = _arena(entrants, env, {**(env_options or {}), **options}, notes)

    first = next(iter(arenas.values())).env
    quantities = _usual_quantities(entrants, arenas, request) if env_info is None else read_quantities(env_info)
    for arena in arenas.values():
        with_info(arena.env, keys_of(quantities))
    features = traced_features(first.spaces) if path else named_features(first.spaces, largest_image=0)
    features = features if path else dict(itertools.islice(features.items(), _MOST_FEATURES))
    tracked = request.episodes if path else _CANDIDATE_EXAMPLES
    request = dataclasses.replace(request, quantities=quantities, tracked=tracked, features=list(features))
    played = {
        scenario: _play(None if scenarios is None else scenario, arena, entrants, players, request)
        for scenario, arena in arenas.items()
    }
    offered = {key for by_run in played.values() for own in by_run.values() for each in own for key in each.offered}
    if env_info is not None:
        require_offered(quantities, offered, first.name)
    if path:
        groups = [
            ({"scenario": scenario, "run": each.name, "seed": own_seed}, recording.tracks)
            for scenario, by_run in played.items()
            for each in entrants
            for own_seed, recording in zip(each.run.seeds, by_run[each.name], strict=True)
        ]
        write_trace(path, first.spaces, features.values(), keys_of(quantities), groups)

    notes = list(dict.fromkeys([*notes, *_cautions(entrants, arenas, played, request)]))
    for note in notes:
        warnings.warn(printable(note), RunWarning, stacklevel=2)
    return Comparison(
        env=first.name,
        episodes=request.episodes,
        scenarios={scenario: arena.options for scenario, arena in arenas.items()},
        seeds={each.name: each.run.seeds for each in entrants},
        results={k: {run: by_seed(own, quantities) for run, own in by_run.items()} for k, by_run in played.items()},
        measures=[RETURN, WORST_TENTH, *(INFO + each.name for each in quantities if each.key in offered)],
        examples={
            scenario: _example(by_run, arenas[scenario].env, list(features.values())[:_MOST_FEATURES], quantities)
            for scenario, by_run in played.items()
        },
        trees={each.name: forest for each in entrants if (forest := _forest(each, players[each.name][0]))},
        notes=notes,
    )


def _players(entrant: Entrant, seed: int) -> list[Player]:
    with naming(entrant.name):
        return [player_of(entrant.run, own, entrant.policy, seed) for own in entrant.run.seeds]


def _arena(entrants: Sequence[Entrant], env: Any, options: dict[str, Any], notes: list[str]) -> _Arena:
    source, options, note = common_task(entrants, env, options)
    notes += [note] if note else []
    # Runs that play one object share its compiled programs.
    opened = {
        masks: open_env(source, options, use_masks=masks) for masks in {x.run.config.action_masks for x in entrants}
    }
    envs = {each.name: fitted(each.run, opened[each.run.config.action_masks]) for each in entrants}
    return _Arena(options, envs, follows_seed(envs[entrants[0].name]))


def _usual_quantities(entrants: Sequence[Entrant], arenas: Mapping[str, _Arena], request: Request) -> list[Quantity]:
    """Those that a run was told to log, or else the single numbers in the environment's info."""
    keys, envs = [key for each in entrants for key in each.run.config.env_info], [x.env for x in arenas.values()]
    if not isinstance(envs[0], HostEnv):
        first, *rest = map(offered_by, envs)
        keys = [key for key in keys or _plain_numbers(first) if all(key in each for each in (first, *rest))]
    elif not keys:
        with naming(entrants[0].name):
            player = suited(entrants[0].run, _players(entrants[0], request.seed)[0], envs[0])
            trial = record(envs[0], player, Request(1, request.max_steps, request.seed))
        keys = _plain_numbers(trial.offered)
    return [Quantity(key) for key in dict.fromkeys(keys)]


def _plain_numbers(offered: Mapping[str, bool]) -> list[str]:
    return [key for key, single in offered.items() if single and key != LOST_LIFE][:_MOST_QUANTITIES]


def _play(
    scenario: str | None,
    arena: _Arena,
    entrants: Sequence[Entrant],
    players: Mapping[str, list[Player]],
    request: Request,
) -> dict[str, list[Recording]]:
    # One copy that counts through its days shows each policy all of them. Many would each show the first few.
    request, played = dataclasses.replace(request, one_copy=not arena.follows_seed), {}
    for each in entrants:
        where = each.name + ("" if scenario is None else f" in the scenario {scenario!r}")
        _log.info(printable(f"Playing {where}"))
        with naming(where):
            own = _players(each, request.seed) if each.run.is_baseline else players[each.name]
            env = arena.envs[each.name]
            played[each.name] = [record(env, suited(each.run, player, env), request) for player in own]
    return played


def _cautions(
    entrants: Sequence[Entrant],
    arenas: Mapping[str, _Arena],
    played: Mapping[str, Mapping[str, list[Recording]]],
    request: Request,
) -> Iterator[str]:
    for arena in arenas.values():
        if not arena.follows_seed:
            yield (
                f"{arena.env.name} does not repeat an episode when it is reset with the same seed. Each policy played "
                "one fresh copy of it, and they may not have met the same episodes. Draw from self.np_random."
            )
    for each in entrants:
        for failed in each.run.failed_seeds:
            yield f"Seed {failed} of {each.name} diverged, so it plays its last good policy."
        if not each.run.summary.get("finished", True):
            yield f"{each.name} is unfinished, and plays as it was after {each.run.steps:,} steps."
        if cut := sum(recording.cut for by_run in played.values() for recording in by_run[each.name]):
            yield f"{cut:,} episodes of {each.name} were cut off at {request.max_steps:,} steps (--episode-steps)."
    for scenario, by_run in played.items():
        if request.episodes > 1 and all(_repeats_itself(each) for own in by_run.values() for each in own):
            where = "" if list(played) == [AS_GIVEN] else f" of “{scenario}”"
            yield f"Every episode{where} was the same, so {request.episodes:,} of them say no more than one would."
    outcomes = {
        scenario: [(x.episodes.returns.tobytes(), x.quantities.tobytes()) for own in by_run.values() for x in own]
        for scenario, by_run in played.items()
    }
    for one, other in itertools.combinations(arenas, 2):
        if outcomes[one] == outcomes[other] and arenas[one].options != arenas[other].options:
            yield f"“{one}” and “{other}” gave the very same results. Check that the environment reads their options."


def _repeats_itself(recording: Recording) -> bool:
    steps = {b"".join(column.tobytes() for column in track[:3]) for track in recording.tracks}
    return len(steps) == 1 and np.ptp(recording.episodes.returns) == 0


def _example(
    played: Mapping[str, list[Recording]], env: Env, features: list[str], quantities: list[Quantity]
) -> Example:
    """The episode in which the runs' returns are nearest to their means."""
    returns = np.array([own[0].episodes.returns for own in played.values()], float)
    distances = np.square(returns - returns.mean(axis=1, keepdims=True)).sum(axis=0)
    episode = int(distances[:_CANDIDATE_EXAMPLES].argmin())
    tracks = {run: own[0].tracks[episode] for run, own in played.items()}
    return Example(episode, env.spaces, features, keys_of(quantities), tracks)


def _forest(entrant: Entrant, player: Any) -> Forest | None:
    return player.forest(trained_spaces(entrant.run)) if implements(player, HasForest) else None
