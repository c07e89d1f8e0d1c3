"""Runs a stress test, and writes its files."""

import logging
import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxdaw.core.outputs import MAIN_POLICY
from jaxdaw.envs.simulator.folder import is_simulator
from jaxdaw.errors import InputError, RunWarning, printable
from jaxdaw.runs.storage.files import refuse_records, refuse_repeats, write_requested
from jaxdaw.settings.fields import convert
from jaxdaw.settings.scenarios import Scenarios, read_scenarios
from jaxdaw.settings.yaml_files import dump_yaml
from jaxdaw.studies.decisions.candidates import Candidate, Given, candidates_of, common_env
from jaxdaw.studies.decisions.cautions import about_run
from jaxdaw.studies.decisions.playing import open_scenario
from jaxdaw.studies.stress.margin_map import FORMATS, draw_map
from jaxdaw.studies.stress.results import Search, Stress
from jaxdaw.studies.stress.search import LEAST_EPISODES, Budget, worst_places
from jaxdaw.studies.stress.trials import Tester, joined

PathLike = str | os.PathLike
EPISODES_A_POLICY = 1000
_KIND = "stress test"

_log = logging.getLogger("jaxdaw")


def stress(
    run: Given,
    scenarios: Scenarios | None = None,
    against: Given | None = None,
    *,
    episodes: int | None = None,
    seed: int = 0,
    limits: str | Sequence[str] = (),
    out: PathLike | None = None,
    map: PathLike | None = None,
    name: str = MAIN_POLICY,
    env: Any = None,
    env_options: Mapping[str, Any] | None = None,
    episode_steps: int | None = None,
    fallback: Any = None,
    overwrite: bool = False,
) -> Stress:
    """Searches the ranges of `scenarios` for where `run` is furthest behind `against`, or breaks a limit.

    Both default to those that the run was trained with. `episodes` counts all that is played, by every seed of both
    runs, and is 1,000 for each of them by default. `out` is a YAML file for the scenarios with the finds added, and
    `map` a picture of the margin. The other arguments are those of `compare`.
    """
    (tested,) = candidates_of([run], name, None, fallback)
    candidates = _with_baseline(tested, against or tested.own_baseline)
    tested = candidates[-1]
    baseline = candidates[0] if len(candidates) > 1 else None
    if is_simulator(common_env(candidates[::-1], env, {})[0].env):
        raise InputError(
            "A simulator from `jaxdaw fit` replays its log's conditions, so it has no ranges to search, and its "
            "returns are no evidence about the plant. `jaxdaw eval` gives the verdict of the log."
        )
    given = tested.scenarios if scenarios is None else read_scenarios(scenarios)
    ranged = {title: scenario for title, scenario in given.items() if scenario.ranges}
    if not ranged:
        raise InputError(
            "There is no range to search. Give --scenarios a file with a line such as "
            "`Any weather: {weather: {between: [-10, 10]}}`."
        )
    policies = sum(len(each.run.seeds) for each in candidates)
    budget = Budget.of(_episodes_each(episodes, shares=policies * len(ranged), policies=policies))
    out_path, map_path = _checked_paths(out, map, [scenarios, *tested.run.config.inputs], overwrite=overwrite)

    requests = [each.run.contents.request(None, episode_steps, seed) for each in candidates]
    request = max(requests, key=lambda each: each.max_steps)
    # The run under test comes first, so that its environment is the one that both play.
    opened = {
        title: open_scenario(title, candidates[::-1], env, scenario.over(env_options or {}), limits)
        for title, scenario in ranged.items()
    }
    if baseline is None and not all(each.env.spaces.limits for each in opened.values()):
        raise InputError("There is nothing to fail against. Name a baseline with --against, or a limit with --limit.")
    notes = [each.note for each in opened.values() if each.note]
    notes += [note for each in candidates for note in about_run(each)]
    notes = list(dict.fromkeys(notes))
    for note in notes:
        warnings.warn(printable(note), RunWarning, stacklevel=2)

    rng = np.random.default_rng(request.seed)
    searches = {title: _search(Tester(each, tested, baseline, request, rng), budget) for title, each in opened.items()}
    result = Stress(
        run=tested.name,
        seeds=tested.run.seeds,
        against=baseline.name if baseline else None,
        scenarios=given,
        searches=searches,
        episodes=policies * sum(len(search.trials.values) for search in searches.values()),
        notes=notes,
    )
    if out_path:
        write_requested(out_path, dump_yaml(result.to_train_on()), _KIND, overwrite=overwrite)
    if map_path:
        write_requested(map_path, draw_map(result, map_path.suffix[1:].lower()), _KIND, overwrite=overwrite)
    return result


def _search(tester: Tester, budget: Budget) -> Search:
    _log.info(printable(f"Searching the scenario {tester.scenario.title!r}"))
    places = worst_places(tester, len(tester.ranges), budget, tester.rng)
    episodes = budget.confirmation // len(places)
    confirmations = [tester.play(np.tile(place, (episodes, 1))) for place in places]
    return Search(list(tester.ranges), tester.limits, tester.played[0], joined(tester.played), confirmations)


def _with_baseline(tested: Candidate, against: Given | None) -> list[Candidate]:
    """Returns the baseline, if there is one, and then the run under test. They are named together."""
    if not against:
        return [tested]
    candidates = candidates_of([against, (tested.run, tested.policy)], MAIN_POLICY, against)
    if len(candidates) == 1:
        raise InputError(f"{tested.name} is named as its own baseline. Give --against the rule that it would replace.")
    return candidates


def _episodes_each(episodes: Any, *, shares: int, policies: int) -> int:
    """The episodes that each policy plays in each scenario."""
    least = LEAST_EPISODES * shares
    total = max(EPISODES_A_POLICY * policies, least) if episodes is None else convert(int, episodes, "episodes")
    if total < least:
        raise InputError(
            f"episodes is {total}, but must be at least {least}: {LEAST_EPISODES} for each seed of each run, "
            "in each scenario that has a range."
        )
    return total // shares


def _checked_paths(
    out: PathLike | None, map: PathLike | None, inputs: Sequence[Any], *, overwrite: bool
) -> tuple[Path | None, Path | None]:
    # The environment may change the working folder.
    out_path, map_path = (None if path is None else Path(path).expanduser().absolute() for path in (out, map))
    if out_path and out_path.suffix.lower() not in (".yaml", ".yml"):
        raise InputError(f"out is {out}, but it is a file of scenarios, so its name must end in .yaml.")
    if map_path and map_path.suffix[1:].lower() not in FORMATS:
        raise InputError(f"map is {map}, but its name must end in .png, .svg or .pdf.")
    paths = [path for path in (out_path, map_path) if path]
    refuse_repeats(paths)
    for path in paths:
        refuse_records(path, _KIND, overwrite=overwrite, inputs=inputs)
    return out_path, map_path
