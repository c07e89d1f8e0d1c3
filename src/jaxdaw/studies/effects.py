"""Charts what each setting did, among runs that differ in nothing else."""

import contextlib
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Float

from jaxdaw.runs.storage.names import STUDY
from jaxdaw.studies.charts import Chart, Numbers, Series, rounded
from jaxdaw.studies.comparison import Standing, other_policies
from jaxdaw.studies.records import MAIN
from jaxdaw.studies.variation import AGENT, varied
from jaxdaw.studies.wording import listed

MOST_EFFECTS = 12
_MOST_TICKS = 8
_MOST_NAMES = 3

Varied = Mapping[str, str]
"""One run's values of the settings that were varied."""
Family = dict[str, list[Standing]]
"""Runs that differ in one setting alone, by its value."""


def effects(rows: Sequence[Standing]) -> list[Chart]:
    """Returns a chart for each setting that was varied, of finished runs' scores against its value."""
    trained = [row for row in rows if not row.record.is_baseline]
    is_search = all((row.record.path.parent / STUDY).exists() for row in trained)
    if is_search:
        trained = [row for row in trained if not row.record.is_winner]
    by_record = varied([row.record for row in trained])
    names = sorted({name: None for values in by_record.values() for name in values}, key=lambda name: name != AGENT)
    scored = [(row, by_record[row.record]) for row in trained if row.estimate and row.record.finished]
    if names == [AGENT]:
        # The table says it all.
        return []
    if is_search and len(names) > 1:
        return [_scatter(name, scored) for name in names[:MOST_EFFECTS]]

    charts = []
    for linked in _linked(names, list(by_record.values())):
        if families := _families(linked, scored):
            charts.append(_effect(linked, families))
    return charts[:MOST_EFFECTS]


def _linked(names: Sequence[str], runs: Sequence[Varied]) -> list[list[str]]:
    """Groups the settings that always change together, since the runs cannot tell their effects apart."""
    groups = defaultdict(list)
    for name in names:
        numbering: dict[str | None, int] = {}
        pattern = tuple(numbering.setdefault(values.get(name), len(numbering)) for values in runs)
        groups[pattern].append(name)
    return list(groups.values())


def _families(linked: Sequence[str], scored: Sequence[tuple[Standing, Varied]]) -> list[Family]:
    by_others: dict[frozenset, Family] = defaultdict(dict)
    for row, values in scored:
        if linked[0] in values:
            others = frozenset((name, value) for name, value in values.items() if name not in linked)
            by_others[others].setdefault(values[linked[0]], []).append(row)
    return [family for family in by_others.values() if len(family) > 1]


def _effect(linked: Sequence[str], families: Sequence[Family]) -> Chart:
    """Makes one setting's chart. Families share a line only if they have the same values, so that it compares alike."""
    title = listed(linked, most=_MOST_NAMES)
    places, ticks = _axis({label for family in families for label in family})
    series = [_dots(families, places)]
    if ticks:
        alike = defaultdict(list)
        for family in families:
            alike[frozenset(family)].append(family)
        rows = [row for family in families for group in family.values() for row in group]
        for policy in (MAIN, *other_policies(rows)):
            series += [_mean_line(each, places, policy) for each in alike.values()]
    return _chart(title, title, series, places, ticks)


def _scatter(name: str, scored: Sequence[tuple[Standing, Varied]]) -> Chart:
    """Makes the chart of a search's trials, which differ in several settings at once, and so get no line."""
    trials: Family = {}
    for row, values in scored:
        if name in values:
            trials.setdefault(values[name], []).append(row)
    places, ticks = _axis(set(trials))
    return _chart(name, f"{name} (others vary too)", [_dots([trials], places)], places, ticks)


def _chart(title: str, x_label: str, series: list[Series], places: Mapping[str, float], ticks: list[str]) -> Chart:
    log_x = bool(places) and not ticks and 0 < 20 * min(places.values()) < max(places.values())
    return Chart(title=title, x_label=x_label, y_label="final return", series=series, ticks=ticks, log_x=log_x)


def _axis(labels: set[str]) -> tuple[dict[str, float], list[str]]:
    """Returns each value's place, and the ticks. Many numbers get a numeric axis, and no ticks."""
    numbers = {}
    for label in labels:
        with contextlib.suppress(ValueError):
            numbers[label] = float(label)
    ordered = [*sorted(labels - numbers.keys()), *sorted(numbers, key=float)]
    if len(numbers) == len(labels) > _MOST_TICKS:
        return {label: numbers[label] for label in ordered}, []
    return {label: place for place, label in enumerate(ordered)}, ordered


def _dots(families: Sequence[Family], places: Mapping[str, float]) -> Series:
    x: Numbers = []
    y = []
    for label, place in places.items():
        for family in families:
            for row in family.get(label, ()):
                x.append(place)
                y.append(_estimate(row, MAIN)[0])
    return Series("runs", x=x, y=rounded(np.array(y, float)), style="dots")


def _mean_line(families: Sequence[Family], places: Mapping[str, float], policy: str) -> Series:
    labels = [label for label in places if label in families[0]]
    # Every family counts equally at every value, however often one of its runs was repeated.
    estimates = [
        [np.mean([_estimate(row, policy) for row in family[label]], axis=0) for label in labels] for family in families
    ]
    x: Numbers = [places[label] for label in labels]
    heights, low, high = map(rounded, np.mean(estimates, axis=0).T)
    if policy == MAIN:
        return Series("mean", x=x, y=heights, low=low, high=high, rank=1)
    return Series(policy, x=x, y=heights, rank=2, style="dashed")


def _estimate(row: Standing, policy: str) -> Float[np.ndarray, " 3"]:
    """Returns a run's score and the ends of its interval, with NaN for what is not known."""
    if policy == MAIN:
        return np.array(row.estimate, float)
    return np.array([row.others.get(policy), None, None], float)
