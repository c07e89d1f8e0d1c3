"""Plays several runs on the same episodes of each scenario."""

import dataclasses
import itertools
import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxdaw.core.naming import named_features
from jaxdaw.core.outputs import MAIN_POLICY
from jaxdaw.core.spaces import Spaces
from jaxdaw.envs.host.source import LOST_LIFE, HostEnv
from jaxdaw.envs.registry import Env, with_info
from jaxdaw.errors import InputError, RunWarning, printable
from jaxdaw.networks.trees.plain import Forest
from jaxdaw.policies.protocol import forest_in
from jaxdaw.runs.evaluation.info import JaxInfo
from jaxdaw.runs.evaluation.quantities import Quantity, keys_of, read_quantities, require_offered
from jaxdaw.runs.evaluation.recording import Request, by_seed, record
from jaxdaw.runs.evaluation.trace import MOST_IMAGE_COLUMNS, TraceGroup, trace_path, traced_features, write_trace
from jaxdaw.settings.redaction import redacted
from jaxdaw.settings.scenarios import AS_GIVEN, Scenario, Scenarios, read_scenarios
from jaxdaw.studies.decisions import scope
from jaxdaw.studies.decisions.candidates import Candidate, Given, candidates_of, naming, own_scenarios
from jaxdaw.studies.decisions.cautions import cautions
from jaxdaw.studies.decisions.doubts import court_for, with_verdicts
from jaxdaw.studies.decisions.playing import Played, open_scenario, play_scenario
from jaxdaw.studies.decisions.results import INFO, RETURN, WORST_TENTH, Comparison, Example

EPISODES = 100
_MOST_FEATURES = 12
_MOST_QUANTITIES = 6
# A scenario's typical episode is chosen among this many.
_POSSIBLE_EXAMPLES = 32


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
    limits: str | Sequence[str] = (),
    fallback: Any = None,
    trace: str | os.PathLike | None = None,
    episode_steps: int | None = None,
    overwrite: bool = False,
) -> Comparison:
    """Plays every seed of each run on the same `episodes` (100) of each scenario, and pairs the results.

    `scenarios` is a YAML file or a mapping from names to options, which go on top of the run's own and `env_options`.
    Unless it, `env` or `env_options` is given, the runs play the scenarios that they were trained in. Differences are
    from `against`, by default the first baseline or else the first run, and for a lone run the one that it was trained
    against. `name` picks the policy of each trained run, and `"DIR:NAME"` that of one. An `env_info` of `None` takes
    what the runs or the environment name. Every run is held to `limits`, to the environment's and to those of all the
    runs. `fallback` is given to each trained run.
    """
    named = {} if scenarios is None else read_scenarios(scenarios)
    candidates = candidates_of(runs, name, against, fallback)
    if against is None and len(candidates) == 1 and (baseline := candidates[0].own_baseline):
        candidates = candidates_of(runs, name, baseline, fallback)
    if not named and env is None and not env_options:
        named = own_scenarios(candidates)
    by_name = named or {AS_GIVEN: Scenario({})}
    inputs = [given for each in candidates for given in each.run.config.inputs]
    path = None if trace is None else trace_path(trace, overwrite=overwrite, inputs=inputs)
    count = EPISODES if episodes is None else episodes
    requests = [each.run.contents.request(count, episode_steps, seed, greedy=greedy) for each in candidates]
    request = max(requests, key=lambda each: each.max_steps)

    # All is opened before anything is played, so that a slip in the last scenario costs no wait.
    court = court_for(candidates, env)
    trees = _trees(candidates, request.seed)
    opened = {}
    for scenario, each in by_name.items():
        title = scenario if named else None
        opened[scenario] = open_scenario(title, candidates, env, each.over(env_options or {}), limits)
    envs = [scenario.env for scenario in opened.values()]
    quantities = _usual_quantities(candidates, envs, request) if env_info is None else read_quantities(env_info)
    for each in envs:
        with_info(each, keys_of(quantities))
    spaces = envs[0].spaces
    if path:
        features = traced_features(spaces)
    else:
        features = dict(itertools.islice(named_features(spaces, largest_image=0).items(), _MOST_FEATURES))
    kept = request.episodes if path else _POSSIBLE_EXAMPLES
    request = dataclasses.replace(request, quantities=quantities, trajectories=kept)

    if path:
        _require_same_actions(envs)
    played = {}
    for scenario, each in opened.items():
        in_order = dataclasses.replace(request, features=_places_of(features, each.env.spaces))
        played[scenario] = play_scenario(each, candidates, in_order)
    offered = _offered(played)
    if env_info is not None:
        require_offered(quantities, offered, envs[0].name)
    if path:
        groups = _trace_groups(candidates, played)
        write_trace(path, spaces, features.values(), keys_of(quantities), groups, overwrite=overwrite)
    notes = cautions(candidates, opened, played, request)
    for note in notes:
        warnings.warn(printable(note), RunWarning, stacklevel=2)

    shown_features = list(features.values())[:_MOST_FEATURES]
    results = {}
    examples = {}
    for scenario, by_candidate in played.items():
        own_envs = opened[scenario].envs
        results[scenario] = {run: by_seed(own_envs[run], each, quantities) for run, each in by_candidate.items()}
        examples[scenario] = _example(by_candidate, opened[scenario].env, shown_features, quantities)
    comparison = Comparison(
        env=envs[0].name,
        episodes=request.episodes,
        scenarios={scenario: redacted(each.options) for scenario, each in opened.items()},
        seeds={each.name: each.run.seeds for each in candidates},
        results=results,
        measures=[RETURN, WORST_TENTH, *(INFO + each.name for each in quantities if each.key in offered)],
        examples=examples,
        trees=trees,
        notes=notes,
        diverged={each.name: list(each.run.failed_seeds) for each in candidates if each.run.failed_seeds},
        held_out=scope.held_out(candidates, by_name),
        unplayed=scope.unplayed(candidates, by_name, opened, played),
        reservations=scope.reservations(candidates, opened, played, request),
    )
    return comparison if court is None else with_verdicts(comparison, candidates, court, envs[0])


def _require_same_actions(envs: Sequence[Env]) -> None:
    if len({env.spaces.action_names for env in envs}) > 1:
        raise InputError("The scenarios differ in their action_names, so one trace cannot hold them. Trace each alone.")


def _places_of(features: Mapping[int, str], spaces: Spaces) -> list[int]:
    """Where a scenario has the first one's features, since an option may put them in another order."""
    places = {name: place for place, name in named_features(spaces, MOST_IMAGE_COLUMNS).items()}
    return [places.get(name, place) for place, name in features.items()]


def _trees(candidates: Sequence[Candidate], playing_seed: int) -> dict[str, Forest]:
    """The first seed's tree, of each candidate that is one. It opens every player, and so refuses any that fails."""
    trees = {}
    for candidate in candidates:
        with naming(candidate.name):
            first = candidate.players(playing_seed)[0]
        if forest := forest_in(first, candidate.run.contents.spaces):
            trees[candidate.name] = forest
    return trees


def _usual_quantities(candidates: Sequence[Candidate], envs: Sequence[Env], request: Request) -> list[Quantity]:
    """Those that a run was told to log, or else the single numbers in the environment's info."""
    keys = [key for each in candidates for key in each.run.config.env_info]
    if not isinstance(envs[0], HostEnv):
        offers = [JaxInfo(env).offered for env in envs if not isinstance(env, HostEnv)]
        wanted = keys or _single_numbers(offers[0])
        keys = [key for key in wanted if all(key in offered for offered in offers)]
    elif not keys:
        first = candidates[0]
        with naming(first.name):
            player = first.players_in(envs[0], request)[0]
            trial = record(envs[0], player, Request(1, request.max_steps, request.seed))
        keys = _single_numbers(trial.offered)
    return [Quantity(key) for key in dict.fromkeys(keys)]


def _single_numbers(offered: Mapping[str, bool]) -> list[str]:
    return [key for key, is_single in offered.items() if is_single and key != LOST_LIFE][:_MOST_QUANTITIES]


def _offered(played: Mapping[str, Played]) -> set[str]:
    offered: set[str] = set()
    for by_candidate in played.values():
        for recordings in by_candidate.values():
            offered.update(*(recording.offered for recording in recordings))
    return offered


def _trace_groups(candidates: Sequence[Candidate], played: Mapping[str, Played]) -> list[TraceGroup]:
    groups = []
    for scenario, by_candidate in played.items():
        for candidate in candidates:
            for seed, recording in zip(candidate.run.seeds, by_candidate[candidate.name], strict=True):
                labels = {"scenario": scenario, "run": candidate.name, "seed": seed}
                groups.append(TraceGroup(labels, recording.trajectories))
    return groups


def _example(played: Played, env: Env, features: list[str], quantities: list[Quantity]) -> Example:
    """The episode in which the runs' returns are nearest to their means."""
    first_seeds = {run: recordings[0] for run, recordings in played.items()}
    returns = np.array([recording.episodes.returns for recording in first_seeds.values()], float)
    distances = np.square(returns - returns.mean(axis=1, keepdims=True)).sum(axis=0)
    episode = int(distances[:_POSSIBLE_EXAMPLES].argmin())
    trajectories = {run: recording.trajectories[episode] for run, recording in first_seeds.items()}
    return Example(episode, env.spaces, features, keys_of(quantities), trajectories)
