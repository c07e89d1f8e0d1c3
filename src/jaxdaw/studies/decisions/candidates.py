"""The policies that take part in a comparison: their names, their order, and the environment that they all play."""

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from jaxdaw.core.outputs import MAIN_POLICY
from jaxdaw.envs.registry import Env
from jaxdaw.errors import InputError, unknown
from jaxdaw.policies.outside import RANDOM
from jaxdaw.policies.player import Player
from jaxdaw.runs.contents import EnvSource
from jaxdaw.runs.evaluation.recording import Request
from jaxdaw.runs.references import with_policy
from jaxdaw.runs.stored import Run, load
from jaxdaw.settings.scenarios import Scenario, read_scenarios
from jaxdaw.studies.folders import run_names

Given = Run | str | os.PathLike | tuple[Run | str | os.PathLike, str]


class Candidate(NamedTuple):
    name: str
    run: Run
    policy: str

    @property
    def scenarios(self) -> dict[str, Scenario]:
        """Those that the run was trained in, with any that were held out."""
        stored = self.run.contents.playing.scenarios
        return read_scenarios(stored) if stored else {}

    @property
    def own_baseline(self) -> str | None:
        """The run that it was trained against, if that is still there."""
        against = self.run.config.against
        return against if against and Path(with_policy(against)[0]).is_dir() else None

    def players(self, playing_seed: int, *, greedy: bool = True) -> list[Player]:
        """A fresh player for each of the run's seeds. A comparison names those that diverged among its cautions."""
        policies = self.run.contents.policies
        return [policies.player(seed, self.policy, playing_seed, greedy=greedy) for seed in self.run.seeds]

    def players_in(self, env: Env, request: Request) -> list[Player]:
        return [self.run.contents.in_env(player, env) for player in self.players(request.seed, greedy=request.greedy)]


def candidates_of(runs: Sequence[Given], policy: str, against: Any, fallback: Any = None) -> list[Candidate]:
    """First comes the one that the others are set against: `against`, or the first baseline, or the first.

    `against` need not be among the runs.
    """
    if not runs:
        raise InputError("Name at least one run folder.")
    distinct: dict[tuple[Path, str], Run] = {}
    for given, named in map(with_policy, runs):
        run = given if isinstance(given, Run) else load(given)
        unnamed = MAIN_POLICY if run.is_baseline else policy
        distinct.setdefault((run.path.resolve(), named or unnamed), run)
    # A link keeps its own name.
    shown = {path: Path(os.path.normpath(run.path.absolute())) for (path, _), run in distinct.items()}
    names = run_names(list(shown.values()))
    candidates = []
    for (path, own_policy), run in distinct.items():
        name = names[shown[path]]
        if own_policy != MAIN_POLICY:
            name += f":{own_policy}"
        candidates.append(Candidate(name, run if run.is_baseline else run.with_fallback(fallback), own_policy))
    first = _default_reference(candidates) if against is None else _named(candidates, against)
    if first is None:
        reference, own_policy = with_policy(against)
        if not (isinstance(reference, Run) or Path(reference).expanduser().is_dir()):
            raise unknown("run to compare against", str(against), [each.name for each in candidates])
        return candidates_of([*runs, (reference, own_policy or MAIN_POLICY)], policy, against, fallback)
    return [first, *(each for each in candidates if each is not first)]


def own_scenarios(candidates: Sequence[Candidate]) -> dict[str, Scenario]:
    """The scenarios of all the runs. Where two runs mean different things by one name, the later has its run's too."""
    found: dict[str, Scenario] = {}
    for candidate in candidates:
        for name, scenario in candidate.scenarios.items():
            is_taken = name in found and found[name].options != scenario.options
            found.setdefault(f"{name} ({candidate.name})" if is_taken else name, scenario)
    return found


def common_env(candidates: Sequence[Candidate], env: Any, options: Mapping[str, Any]) -> tuple[EnvSource, str | None]:
    """The first trained run's environment and options, and a note if another run's own would differ."""
    trained_first = sorted(candidates, key=lambda each: each.run.is_baseline)
    sources: dict[str, EnvSource] = {}
    errors = []
    for candidate in trained_first:
        try:
            sources[candidate.name] = candidate.run.contents.env_source(env, options)
        except InputError as error:
            # A run whose environment came from Python can play another's.
            errors.append(error)
    if not sources:
        raise errors[0]
    owner, chosen = next(iter(sources.items()))
    others = [name for name, source in sources.items() if _identity(source) != _identity(chosen)]
    if not others:
        return chosen, None
    return chosen, (
        f"The environment or options of {', '.join(others)} differ from those of {owner}. "
        f"All play {owner}'s, wherever no others are given."
    )


@contextlib.contextmanager
def naming(what: str | None) -> Iterator[None]:
    """Says which run or scenario an error is about."""
    try:
        yield
    except InputError as error:
        if what is None:
            raise
        raise InputError(f"{what}: {error}") from error.__cause__


def _identity(source: EnvSource) -> tuple[str | None, dict[str, Any]]:
    """Python objects cannot be compared, so they are all taken to be one environment."""
    return source.env if isinstance(source.env, str) else None, source.options


def _default_reference(candidates: Sequence[Candidate]) -> Candidate:
    baselines = [each for each in candidates if each.run.is_baseline]
    rules = [each for each in baselines if each.run.config.agent.source != RANDOM]
    return [*rules, *baselines, *candidates][0]


def _named(candidates: Sequence[Candidate], against: Any) -> Candidate | None:
    given, policy = with_policy(against)
    path = Path(getattr(given, "path", given)).expanduser().resolve()
    by_name = [each for each in candidates if each.name == against]
    by_path = [each for each in candidates if each.run.path.resolve() == path and policy in (None, each.policy)]
    return next(iter(by_name + by_path), None)
