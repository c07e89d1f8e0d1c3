"""How far a comparison's evidence reaches: what it never played, and why it may be too little to ship on."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from jaxdaw.envs.registry import factory_of
from jaxdaw.policies.outside import RANDOM
from jaxdaw.runs.evaluation.recording import Request
from jaxdaw.settings.redaction import redacted
from jaxdaw.settings.scenarios import Between, Scenario
from jaxdaw.studies.decisions.candidates import Candidate
from jaxdaw.studies.decisions.playing import OpenScenario, Played, recordings_of, repeats_itself
from jaxdaw.studies.wording import listed, named_seeds

_MOST_NAMES = 6


def held_out(candidates: Sequence[Candidate], scenarios: Mapping[str, Scenario]) -> list[str]:
    """The scenarios that are marked so, unless one of these runs trained in the very same."""
    trained = [each.options for run in candidates for each in run.scenarios.values() if not each.held_out]
    return [name for name, scenario in scenarios.items() if scenario.held_out and scenario.options not in trained]


def unplayed(
    candidates: Sequence[Candidate],
    scenarios: Mapping[str, Scenario],
    opened: Mapping[str, OpenScenario],
    played: Mapping[str, Played],
) -> list[str]:
    found = []
    has_ranges = any(scenario.ranges for scenario in scenarios.values())
    own = {name: scenario for candidate in candidates for name, scenario in candidate.scenarios.items()}
    options = [scenario.options for scenario in scenarios.values()]
    if missed := [f"“{name}”" for name, scenario in own.items() if scenario.options not in options]:
        found.append(f"{listed(missed, most=_MOST_NAMES)}, of the runs' own scenarios.")
    if len(scenarios) == 1 and not has_ranges:
        found.append("Any other conditions than these. Name some with --scenarios.")
    elif all(each in [seen.options for seen in own.values() if not seen.held_out] for each in options):
        found.append("Conditions that training did not see. Add a scenario with `held_out: true`.")
    else:
        found.append("Any conditions outside these scenarios.")
    found += _other_values(list(opened.values()))
    if has_ranges:
        found.append("The worst that the ranges hold, since they were only drawn from. `jaxdaw stress` searches them.")
    if steps := _cut_at(played):
        found.append(f"Anything after step {steps:,} of an episode.")
    return found


def reservations(
    candidates: Sequence[Candidate], opened: Mapping[str, OpenScenario], played: Mapping[str, Played], request: Request
) -> dict[str, list[str]]:
    against, *others = candidates
    shared = list(_about_episodes(against, opened, played, request))
    found = {}
    for candidate in others:
        run = candidate.run
        found[candidate.name] = own = shared.copy()
        if _cut_at(played) and request.max_steps < run.contents.playing.eval_episode_steps:
            own.append("Episodes were cut short. Leave out --episode-steps.")
        if run.failed_seeds:
            own.append(f"The training of {named_seeds(run.failed_seeds)} diverged.")
    return found


def _about_episodes(
    against: Candidate, opened: Mapping[str, OpenScenario], played: Mapping[str, Played], request: Request
) -> Iterator[str]:
    if against.run.is_baseline and against.run.config.agent.source == RANDOM:
        yield "It was compared only with random play. Name the rule in use with --against."
    if not request.greedy:
        yield "Actions were sampled, but an export is greedy. Leave out --stochastic."
    if not all(scenario.follows_seed for scenario in opened.values()):
        yield "The environment ignores its seed, so the runs may not have met the same episodes."
    if all(map(repeats_itself, played.values())):
        yield "Every episode of a scenario was the same one. Let starts vary, or give an option a range."


def _other_values(opened: Sequence[OpenScenario]) -> Iterator[str]:
    """Names the values that no episode had, of the arguments that the environment declares."""
    factory = factory_of(opened[0].source)
    parameters = inspect.signature(factory).parameters.values() if factory else ()
    fixed = []
    for parameter in parameters:
        name = parameter.name
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD) or name == "render_mode":
            continue
        values = [end for each in opened for end in _ends(each.scenario.options.get(name, parameter.default))]
        if len(set(map(repr, values))) == 1 and not Scenario({name: values[0]}).ranges:
            fixed.append(name)
        elif all(type(value) in (int, float) for value in values) and redacted({name: values}) == {name: values}:
            yield f"Values of {name} below {min(values):g} or above {max(values):g}."
    if fixed:
        yield f"Other values of {listed(fixed, most=_MOST_NAMES)}."


def _ends(value: Any) -> list[Any]:
    return [value.low, value.high] if isinstance(value, Between) else [value]


def _cut_at(played: Mapping[str, Played]) -> int:
    """The step at which episodes were cut off, or 0 if none was."""
    recordings = [each for by_run in played.values() for each in recordings_of(by_run)]
    return max((int(each.episodes.lengths.max()) for each in recordings if each.cut), default=0)
