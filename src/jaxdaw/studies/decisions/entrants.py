"""The runs that take part in a comparison: their names, their order, and what they are all to play."""

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from jaxdaw.core.outputs import MAIN_POLICY
from jaxdaw.errors import InputError, unknown
from jaxdaw.policies.outside import RANDOM
from jaxdaw.runs.stored import Run, load, task_of
from jaxdaw.studies.records import run_names, with_policy

Given = Run | str | os.PathLike | tuple[Run | str | os.PathLike, str]


class Entrant(NamedTuple):
    name: str
    run: Run
    policy: str


def entrants_of(runs: Sequence[Given], policy: str, against: Any) -> list[Entrant]:
    """First comes the one that the others are set against: `against`, or the first baseline, or the first."""
    if not runs:
        raise InputError("Name at least one run folder.")
    found: dict[tuple[Path, str], Run] = {}
    for given, named in map(with_policy, runs):
        run = given if isinstance(given, Run) else load(given)
        found.setdefault((run.path.resolve(), named or (MAIN_POLICY if run.is_baseline else policy)), run)
    shown = {path: Path(os.path.normpath(run.path.absolute())) for (path, _), run in found.items()}
    names = run_names(list(shown.values()))
    entrants = [
        Entrant(names[shown[path]] + f":{own}" * (own != MAIN_POLICY), run, own) for (path, own), run in found.items()
    ]
    rules = [each for each in entrants if each.run.is_baseline]
    rules.sort(key=lambda each: each.run.config.agent.source == RANDOM)
    first = (rules or entrants)[0] if against is None else _named(entrants, against)
    return [first, *(each for each in entrants if each is not first)]


def common_task(
    entrants: Sequence[Entrant], env: Any, options: Mapping[str, Any]
) -> tuple[Any, dict[str, Any], str | None]:
    """The first trained run's environment and options, and a note if another run's own would differ."""
    ordered, tasks = sorted(entrants, key=lambda each: each.run.is_baseline), {}
    for each in ordered:
        # A run whose environment came from Python can play another's.
        with contextlib.suppress(InputError):
            tasks[each.name] = task_of(each.run, env, options)
    owner, (source, settled) = next(iter(tasks.items()), None) or ("", task_of(ordered[0].run, env, options))
    others = [name for name, task in tasks.items() if task[1] != settled or _id_of(task[0]) != _id_of(source)]
    note = (
        f"The environment or options of {', '.join(others)} differ from those of {owner}. "
        f"All play {owner}'s, wherever no others are given."
    )
    return source, settled, note if others else None


@contextlib.contextmanager
def naming(what: str | None) -> Iterator[None]:
    """Says which run or scenario an error is about."""
    try:
        yield
    except InputError as error:
        if what is None:
            raise
        raise InputError(f"{what}: {error}") from error.__cause__


def _id_of(source: Any) -> str | None:
    return source if isinstance(source, str) else None


def _named(entrants: Sequence[Entrant], against: Any) -> Entrant:
    given, policy = with_policy(against)
    path = Path(getattr(given, "path", given)).expanduser().resolve()
    by_path = [each for each in entrants if each.run.path.resolve() == path and policy in (None, each.policy)]
    for each in [each for each in entrants if each.name == against] + by_path:
        return each
    raise unknown("run to compare against", str(against), [each.name for each in entrants])
