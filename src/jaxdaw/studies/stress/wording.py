"""Puts a stress test into sentences: what it found, and what its scan rules out."""

from collections.abc import Iterator

import numpy as np

from jaxdaw.core.limits import upper_bound
from jaxdaw.studies.stress.results import Place, Search, Stress, limit_records
from jaxdaw.studies.stress.trials import describe_place
from jaxdaw.studies.tables import interval, number
from jaxdaw.studies.wording import counted, listed, percentage

_MOST_NAMES = 5


def paragraphs(stress: Stress) -> list[list[str]]:
    """Each is a heading and the sentences beneath it. The first is the result in brief."""
    found = [[_headline(stress)]]
    for place in stress.places:
        kind = "Found" if place.is_find else "No failure confirmed"
        heading = f"{kind} in “{place.scenario}” at {describe_place(place.values)}"
        found.append([heading, *_describe_place(stress, place)])
    for scenario, search in stress.searches.items():
        heading = f"Over all of “{scenario}”, from {len(search.scan.values):,} episodes that were spread evenly"
        found.append([heading, *_describe_scan(stress, search)])
    if fixed := [f"“{name}”" for name in stress.scenarios if name not in stress.searches]:
        found.append([f"Not searched, for want of a range: {listed(fixed, most=_MOST_NAMES)}. See `jaxdaw eval`."])
    return found


def _headline(stress: Stress) -> str:
    failures = []
    if any(find.is_behind for find in stress.finds):
        failures.append(f"is behind {stress.against}")
    if any(find.broken for find in stress.finds):
        failures.append("breaks a limit")
    spent = counted(stress.episodes, "episode")
    if failures:
        return f"{stress.run} {' and '.join(failures)}. {spent} confirmed {counted(len(stress.finds), 'place')}."
    if any((search.trials.excess > 0).any() for search in stress.searches.values()):
        return f"{stress.run} broke a limit during the search, but {spent} confirmed no place where it does so."
    return f"{spent} confirmed no place where {stress.run} fails."


def _describe_place(stress: Stress, place: Place) -> Iterator[str]:
    fresh = f"{place.episodes:,} fresh episodes"
    if place.margin is not None:
        whose = f"seed {place.seed}'s" if len(stress.seeds) > 1 else "its"
        margin = f"{number(place.margin.value)} (95% interval {interval(place.margin)})"
        yield f"On {fresh}, {whose} margin over {stress.against} is {margin}."
    for limit, record in place.limits.items():
        if not record.broken_share:
            yield f"It keeps “{limit}” in all {fresh}."
            continue
        text = f"It breaks “{limit}” in {percentage(record.broken_share)} of {fresh}, by up to {record.excess_in_words}"
        if theirs := place.baseline_limits.get(limit):
            own = f"breaks it in {percentage(theirs.broken_share)}" if theirs.broken_share else "keeps it"
            text += f", and {stress.against} {own}"
        yield f"{text}."


def _describe_scan(stress: Stress, search: Search) -> Iterator[str]:
    scan = search.scan
    episodes = len(scan.values)
    unseen = percentage(upper_bound(0, episodes))
    if scan.margins is not None:
        margins = scan.margins.min(axis=1)
        behind = int(np.count_nonzero(margins < 0))
        subject = "Some seed" if len(stress.seeds) > 1 else "It"
        if behind:
            share = f"{percentage(behind / episodes)} of them (at most {percentage(upper_bound(behind, episodes))})"
            yield f"{subject} was behind in {share}, and by no more than {number(-margins.min())}."
        else:
            yield f"It was behind in none of them, and its lowest margin was {number(margins.min())}."
    for place, (limit, record) in enumerate(limit_records(search.limits, scan.excess).items()):
        share, bound, _ = record.cells
        elsewhere = int((search.trials.excess[episodes:, :, place] > 0).any(axis=1).sum())
        if record.broken_share:
            yield f"It broke “{limit}” in {share} of them (at most {bound})."
        elif elsewhere:
            yield f"It kept “{limit}” in all of them, but broke it in {counted(elsewhere, 'later episode')}."
        else:
            yield f"It kept “{limit}” in all of them."
    yield f"At 95% confidence, at most {unseen} of such episodes are worse than these. A rarer failure may be unseen."
