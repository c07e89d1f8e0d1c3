"""Groups runs into methods, and gives each method one label and one colour."""

import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from jaxdaw.errors import InputError, RunWarning, printable, unknown
from jaxdaw.settings.groups import Network
from jaxdaw.settings.sweeps import shown
from jaxdaw.studies.comparison import grouped
from jaxdaw.studies.own_names import passed_parts
from jaxdaw.studies.records import Record
from jaxdaw.studies.variation import AGENT, varied_names

_ACTOR = "agent.actor.kind"
_MOST_SETTINGS_IN_FULL = 3
_BETWEEN_SETTINGS = re.compile(r",\s*(?=[\w.]+=)")

Traits = dict[str, str]
"""What sets a run apart from the others, as text by the short names of settings."""


class Method(NamedTuple):
    """An agent with those settings that tell its runs on one task apart. The rest may be tuned for each task."""

    label: str
    colour: int
    """Its place in legends and tables. It never depends on a score."""
    panel: str = ""
    """Its values of the settings that have panels of their own."""
    panel_place: int = 0

    @property
    def name(self) -> str:
        return f"{self.label}, {self.panel}" if self.panel else self.label


@dataclass(frozen=True)
class Legend:
    """What a report calls things."""

    methods: dict[Record, Method]
    titles: dict[str, str]
    """The heading of each task, in the order of panels and columns."""

    @staticmethod
    def of(records: Sequence[Record], labels: Mapping[str, str], panels: Sequence[str]) -> "Legend":
        """`labels` renames methods, tasks and panels. The settings in `panels` are kept out of methods' labels."""
        apart = [setting_called(name, (each for run in records for each in run.settings)) for name in panels]
        panel_of = {run: _as_text(_values(run, apart)) for run in records}
        defaults = _default_labels(records, panel_of, apart)
        headings = {*panel_of.values(), *(run.task for run in records), *(run.env for run in records)}
        patterns = {pattern: label for pattern, label in labels.items() if pattern not in headings}
        chosen = {}
        for run, default in defaults.items():
            matching = (label for pattern, label in patterns.items() if _matches(pattern, run, default))
            chosen[run] = next(matching, default)
        panel_titles = {run: labels.get(panel, panel) for run, panel in panel_of.items()}
        colours = _places(patterns.values(), chosen.values())
        places = _places(labels.values(), panel_titles.values())
        methods = {
            run: Method(label, colours[label], panel_titles[run], places[panel_titles[run]])
            for run, label in chosen.items()
        }
        _refuse_mixtures(methods, {run: Method(defaults[run], 0, panel_of[run]).name for run in records})
        _warn_of_unused([each for each in patterns if not any(_matches(each, *pair) for pair in defaults.items())])
        return Legend(methods, _titles(records, labels))


def short_name(setting: str) -> str:
    return "agent" if setting == AGENT else setting.removeprefix("agent.").removesuffix(".kind")


def setting_called(name: str, settings: Iterable[str]) -> str:
    """Finds a setting for panels by its full or its short name."""
    by_short_name = {short_name(setting): setting for setting in settings}
    if short_name(name) not in by_short_name:
        raise unknown("setting for panels", name, by_short_name)
    return by_short_name[short_name(name)]


def _places(given: Iterable[str], found: Iterable[str]) -> dict[str, int]:
    """Orders the texts as the user gave them, and then the rest by the alphabet."""
    ordered = dict.fromkeys([*given, *sorted(found, key=_natural)])
    return {text: place for place, text in enumerate(ordered)}


def _natural(text: str) -> list[Any]:
    """A key that sorts the numbers in a text by their size."""
    pieces = re.split(r"([0-9]+(?:\.[0-9]+)?(?:e[-+][0-9]+)?)", text)
    return [float(piece) if index % 2 else piece for index, piece in enumerate(pieces)]


def _default_labels(
    records: Sequence[Record], panel_of: Mapping[Record, str], apart: Sequence[str]
) -> dict[Record, str]:
    def varied_among(runs: Sequence[Record]) -> list[str]:
        side_by_side = grouped(runs, lambda run: (run.task, panel_of[run])).values()
        names = dict.fromkeys(name for rivals in side_by_side for name in varied_names(rivals))
        return [name for name in names if name != "python_objects"]

    # The kinds come first, since each kind of actor or memory may have been tuned by itself.
    traits: dict[Record, Traits] = {}
    for runs in grouped(records, lambda run: run.agent).values():
        kinds = [name for name in varied_among(runs) if name.endswith(".kind")]
        for run in runs:
            is_tree = run.settings.get(_ACTOR, Network.kind) != Network.kind
            traits[run] = _values(run, [AGENT, *kinds, _ACTOR] if is_tree else [AGENT, *kinds]) | _own(run)
    for runs in grouped(records, lambda run: tuple(traits[run].items())).values():
        names = _enough(varied_among(runs), runs)
        for run in runs:
            traits[run] |= _values(run, names)

    in_panels = set(map(short_name, apart))
    agents = {run: traits[run].pop("agent") for run in records}
    labels = {
        run: _as_text({key: text for key, text in traits[run].items() if key not in in_panels}) for run in records
    }
    if len(set(agents.values())) > 1 or not all(labels.values()) or any("agent" in run.own for run in records):
        labels = {run: ", ".join(filter(None, (agents[run], labels[run]))) for run in records}
    by_cell = grouped(records, lambda run: (labels[run], run.task, panel_of[run]))
    for alike in by_cell.values():
        if len(alike) > 1 and _cannot_be_pooled(alike):
            labels |= {run: f"{labels[run]} in {run.name}" for run in alike}
    return labels


def _cannot_be_pooled(runs: Sequence[Record]) -> bool:
    # The seeds on which a search chose its winner would flatter it.
    if any(run.is_winner for run in runs):
        return True
    # Settings do not say how an object was built, nor whether code was edited between two runs of one seed.
    results = {result for run in runs if run.finished for result in run.scores().items()}
    return bool(passed_parts(runs[0].settings)) or len(results) > len(dict(results))


def _enough(names: Sequence[str], runs: Sequence[Record]) -> list[str]:
    """Of many settings, keeps only those that it takes to tell the runs apart."""

    def variety(settings: Sequence[str]) -> int:
        return len({tuple(_values(run, settings).items()) for run in runs})

    if len(names) <= _MOST_SETTINGS_IN_FULL:
        return list(names)
    kept: list[str] = []
    for name in sorted(names, key=lambda name: variety([name])):
        if variety([*kept, name]) > variety(kept):
            kept.append(name)
    return kept


def _values(run: Record, settings: Iterable[str]) -> Traits:
    return {short_name(name): shown(run.settings[name]) for name in settings if name in run.settings}


def _own(run: Record) -> Traits:
    return {short_name(place): name for place, name in run.own.items()}


def _as_text(traits: Traits) -> str:
    return ", ".join(f"{name}={value}" for name, value in traits.items() if value != shown(None))


def _matches(pattern: str, run: Record, default: str) -> bool:
    """A pattern is a method's default label, a run's name with wildcards, or settings such as `memory=gru`."""
    if pattern in (default, run.name) or fnmatchcase(run.name, pattern):
        return True
    values = _values(run, run.settings) | _own(run)
    wanted = (setting.partition("=") for setting in _BETWEEN_SETTINGS.split(pattern))
    # The name of a user's class is enough, without the numbers and the mark that follow it.
    return all(f"{values.get(short_name(name))} ".startswith(f"{value} ") for name, _, value in wanted)


def _titles(records: Sequence[Record], labels: Mapping[str, str]) -> dict[str, str]:
    titles = {}
    for env, runs in grouped(records, lambda run: run.env).items():
        tasks = {run.task for run in runs}
        for task in tasks:
            # The options stay in a title where they tell two tasks apart.
            renamed = labels.get(env, task) if len(tasks) == 1 else task.replace(env, labels.get(env, env), 1)
            titles[task] = labels.get(task, renamed)
    places = _places(labels.values(), titles.values())
    return dict(sorted(titles.items(), key=lambda entry: places[entry[1]]))


def _refuse_mixtures(methods: Mapping[Record, Method], defaults: Mapping[Record, str]) -> None:
    first_with: dict[Any, Record] = {}
    for run, method in methods.items():
        for seed in run.seeds:
            first = first_with.setdefault((method, run.task, seed), run)
            if defaults[first] != defaults[run]:
                raise InputError(
                    f"{method.label!r} would be the label of both {defaults[first]!r} and {defaults[run]!r}, which "
                    f"share seed {seed} on {run.task}. Give each a label of its own."
                )


def _warn_of_unused(patterns: Sequence[str]) -> None:
    for pattern in patterns:
        message = f"The label for {pattern!r} fits no method, run or task here."
        warnings.warn(printable(message), RunWarning, stacklevel=5)
