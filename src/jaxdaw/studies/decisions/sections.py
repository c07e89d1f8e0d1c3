"""The top of a report, for the person who decides: the verdict, the tables behind it, an episode and the trees."""

import base64
import dataclasses
import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from jaxdaw.core.spaces import Choices
from jaxdaw.networks.trees.svg import as_svg
from jaxdaw.networks.trees.text import as_text
from jaxdaw.runs.evaluation.recording import Track
from jaxdaw.runs.evaluation.trace import action_columns
from jaxdaw.studies.charts import COLOURS, Chart, Series
from jaxdaw.studies.decisions.comparing import AS_GIVEN
from jaxdaw.studies.decisions.results import INFO, LEAST_FOR_A_TENTH, RETURN, WORST_TENTH, Comparison, Example
from jaxdaw.studies.decisions.verdict import Form, form_of, sentences, size_of, span
from jaxdaw.studies.markup import Markup, chart_element, table, tag
from jaxdaw.studies.statistics import Estimate
from jaxdaw.studies.tables import number

METHOD = (
    "In the comparison at the top, every policy played the same episodes, and a difference is the mean over those "
    "pairs. Its interval is Student's, lengthened on the side of any skew. Each interval holds alone, so among many "
    "about one in twenty misses, and none can show an event too rare to have been played. They are about these very "
    "policies, not about what training again would give."
)
_FIGURES = {"mean": "mean over an episode", "last": "at an episode's end", "max": "highest in an episode"}
_FIGURES |= {"min": "lowest in an episode"}
_GREY = -1
_MOST_EXAMPLES, _MOST_STEPS, _MOST_ACTIONS, _MOST_SENTENCES = 6, 500, 6, 6


def decision_sections(comparison: Comparison, ranks: Mapping[str, int]) -> list[Any]:
    """`ranks` give each run its colour."""
    return [
        _verdict(comparison, ranks),
        _quantities(comparison, ranks),
        _worst(comparison, ranks),
        _episodes(comparison, ranks),
        _trees(comparison),
    ]


def _verdict(comparison: Comparison, ranks: Mapping[str, int]) -> Markup:
    opening, *rest = sentences(comparison)[:_MOST_SENTENCES]
    note = f"The mean return over {comparison.episodes:,} episodes of {comparison.env}, with its 95% interval."
    if comparison.runs[1:]:
        note += f" Beneath it is the difference from {comparison.against} on the same episodes."
    if any(seeds[1:] for seeds in comparison.seeds.values()):
        note += " A run of several seeds counts as their mean."
    return tag(
        "section",
        tag("p", opening, class_="verdict"),
        [tag("p", sentence, class_="margins") for sentence in rest],
        _grid(comparison, RETURN, ranks),
        tag("p", note, class_="note"),
        tag("aside", tag("ul", (tag("li", each) for each in comparison.notes))) if comparison.notes else None,
        id="decision",
    )


def _quantities(comparison: Comparison, ranks: Mapping[str, int]) -> Markup | None:
    parts = []
    for measure in [each for each in comparison.measures if each.startswith(INFO)]:
        key, _, figure = (name := measure.removeprefix(INFO)).rpartition(":")
        key, kind = (key, _FIGURES[figure]) if key and figure in _FIGURES else (name, "total over an episode")
        parts += [tag("h3", key, " ", tag("small", kind)), _grid(comparison, measure, ranks)]
    return tag("section", tag("h2", "Your quantities"), parts, id="quantities") if parts else None


def _worst(comparison: Comparison, ranks: Mapping[str, int]) -> Markup:
    count = -(-comparison.episodes // 10)
    note = f"The mean return of each policy's own {count:,} worst of the {comparison.episodes:,} episodes."
    note += f" Intervals need {LEAST_FOR_A_TENTH} episodes." * (comparison.episodes < LEAST_FOR_A_TENTH)
    grid = _grid(comparison, WORST_TENTH, ranks)
    return tag("section", tag("h2", "The worst tenth of episodes"), tag("p", note, class_="note"), grid, id="worst")


def _grid(comparison: Comparison, measure: str, ranks: Mapping[str, int]) -> Markup:
    """A row for each scenario and a column for each run. On a phone each row becomes a card."""

    def row(scenario: str, options: Mapping[str, Any]) -> Markup:
        form = form_of(comparison, scenario, measure)
        listed = ", ".join(f"{k}={x if isinstance(x, str) else json.dumps(x)}" for k, x in options.items())
        name = comparison.env if list(comparison.scenarios) == [AS_GIVEN] else scenario
        heading = tag("th", name, tag("small", listed[:200]) if measure == RETURN else None, scope="row")
        return tag("tr", heading, (_cell(comparison, run, scenario, measure, form) for run in comparison.runs))

    header = [
        tag("th", "Scenario", scope="col"),
        *(tag("th", _key(run, ranks), scope="col") for run in comparison.runs),
    ]
    body = tag("tbody", (row(*each) for each in comparison.scenarios.items()))
    grid = tag("table", tag("thead", tag("tr", header)), body, class_="paired", style=f"--runs:{len(comparison.runs)}")
    return tag("div", grid, class_="wide", tabindex=0)


def _cell(comparison: Comparison, run: str, scenario: str, measure: str, form: Form) -> Markup:
    if (score := comparison.score(run, scenario, measure)) is None:
        return tag("td", tag("div", "no figure"), data_run=run)
    lines = [tag("div", tag("b", form(score.value)), " ", _interval(score, form))]
    if run != comparison.against:
        lines += _against(comparison, run, scenario, measure, form)
    returns = np.asarray(comparison.results[scenario][run].returns, float)
    if measure == RETURN and len(means := returns.mean(axis=1)) > 1:
        lines.append(tag("small", f"its {len(means)} seeds score {form(means.min())} to {form(means.max())}"))
    if measure == WORST_TENTH:
        lines.append(tag("small", f"the very worst: {form(returns.min())}"))
    return tag("td", tag("div", lines), data_run=run)


def _against(comparison: Comparison, run: str, scenario: str, measure: str, form: Form) -> Iterator[Markup]:
    difference, outcome = comparison.difference(run, scenario, measure), comparison.outcome(run, scenario, measure)
    if difference is None or outcome == "same":
        yield tag("div", "the same" * (outcome == "same"), class_="same")
        return
    if outcome == "unclear":
        text = form(difference.value, True) + ", too close to call" * (difference.low is not None)
        yield tag("div", tag("span", text), " ", _interval(difference, form, signed=True), class_=outcome)
    else:
        # Only the user knows whether more of a quantity is good.
        word = {"better": "higher", "worse": "lower"}[outcome] if measure.startswith(INFO) else outcome
        margin = size_of(difference)
        yield tag("div", tag("span", f"{word} by {form(margin.value)}"), " ", _interval(margin, form), class_=word)
    if measure == RETURN:
        ahead, behind = comparison.shares(run, scenario)
        (most, word), (fewer, other) = sorted([(ahead, "ahead"), (behind, "behind")], reverse=True)
        ties = fewer > 0 and ahead + behind < 0.999
        yield tag("small", f"{word} in {_share(most)} of episodes" + f", {other} in {_share(fewer)}" * ties)


def _interval(estimate: Estimate, form: Form, signed: bool = False) -> Markup | None:
    return None if estimate.low is None else tag("small", f"({span(estimate, form, signed)})")


def _share(share: float) -> str:
    """Rounding must not turn "nearly all" into "all"."""
    return "<1%" if 0 < share < 0.01 else ">99%" if 0.99 < share < 1 else f"{share:.0%}"


def _key(run: str, ranks: Mapping[str, int]) -> Markup:
    return tag("span", tag("i", style=f"background:{COLOURS[ranks[run] % len(COLOURS)]}"), run, class_="key")


def _episodes(comparison: Comparison, ranks: Mapping[str, int]) -> Markup:
    parts, runs = [], comparison.runs[: len(COLOURS)]
    for scenario, example in list(comparison.examples.items())[:_MOST_EXAMPLES]:
        tracks = {run: example.tracks[run] for run in runs}
        title = f"Episode {example.episode}" + f" of “{scenario}”" * (list(comparison.scenarios) != [AS_GIVEN])
        legend = tag("p", (_key(run, ranks) for run in runs), class_="legend")
        charts = tag(
            "div", (chart_element({"": x}, "small") for x in _charts(example, tracks, ranks)), class_="effects"
        )
        steps = [tag("details", tag("summary", f"Each step of {run}"), _steps(example, x)) for run, x in tracks.items()]
        parts.append(tag("details", tag("summary", title), legend, charts, steps, open=not parts))
    note = "A typical episode." + " A grey line is the same for every policy." * bool(runs[1:])
    note += " A run of several seeds shows its first." * any(seeds[1:] for seeds in comparison.seeds.values())
    if any(len(track.rewards) > _MOST_STEPS for each in comparison.examples.values() for track in each.tracks.values()):
        note += f" Only the first {_MOST_STEPS} steps are shown."
    note += " “jaxdaw eval --trace” writes every step of every episode."
    return tag("section", tag("h2", "One episode, step by step"), tag("p", note, class_="note"), parts, id="episode")


def _columns(example: Example, track: Track) -> Iterator[tuple[str, np.ndarray]]:
    """The actions first, then what followed, then what was seen."""
    names, given = action_columns(example.spaces), example.spaces.action_names
    names = list(given) if len(given) == len(names) and example.spaces.action.shape else names
    yield from zip(names[:_MOST_ACTIONS], track.actions.T, strict=False)
    yield "return so far", np.cumsum(track.rewards, dtype=float)
    yield from zip(example.features, track.features.T, strict=False)
    yield from zip(example.keys, track.info.T, strict=True)


def _choices(example: Example) -> dict[int, str]:
    """The name of each value of a Discrete action."""
    space, names = example.spaces.action, example.spaces.action_names
    if not isinstance(space, Choices) or space.shape or space.sizes[0] > 12:
        return {}
    values = range(space.starts[0], space.starts[0] + space.sizes[0])
    return dict(zip(values, names if len(names) == len(values) else map(str, values), strict=True))


def _charts(example: Example, tracks: Mapping[str, Track], ranks: Mapping[str, int]) -> Iterator[Chart]:
    choices = _choices(example)
    for index, columns in enumerate(zip(*(_columns(example, track) for track in tracks.values()), strict=True)):
        series, named = [], bool(choices) and index == 0
        for place, (run, (_, values)) in enumerate(zip(tracks, columns, strict=True)):
            values = values[:_MOST_STEPS].astype(float)
            if named:  # Runs that choose alike would hide one another.
                values += 0.05 * ((len(tracks) - 1) / 2 - place) - min(choices)
            points = [float(f"{value:.5g}") if np.isfinite(value) else None for value in values.tolist()]
            series.append(Series(run, list(range(len(points))), points, rank=ranks[run], style="steps"))
        if len(series) > 1 and all(each.y == series[0].y for each in series):
            series = [dataclasses.replace(series[0], name="every policy", rank=_GREY)]
        yield Chart(columns[0][0], "step", columns[0][0], series, y_ticks=list(choices.values()) * named)


def _steps(example: Example, track: Track) -> Markup:
    (names, columns), choices = zip(*_columns(example, track), strict=True), _choices(example)
    rows = [
        [step, choices[row[0]] if choices else _shown(row[0]), *map(_shown, row[1:])]
        for step, row in enumerate(zip(*(column[:_MOST_STEPS].tolist() for column in columns), strict=True))
    ]
    return table(["Step", *names], rows, "steps")


def _shown(value: float) -> str:
    return "" if np.isnan(value) else number(value)


def _trees(comparison: Comparison) -> Markup | None:
    parts = []
    for run, forest in list(comparison.trees.items())[: len(COLOURS)]:
        # Inside an `img`, an SVG can run no script.
        uri = f"data:image/svg+xml;base64,{base64.b64encode(as_svg(forest).encode(errors='replace')).decode()}"
        seeds = comparison.seeds[run]
        about = f"{forest.nodes:,} node{'s' * (forest.nodes != 1)}" + f", seed {seeds[0]}" * bool(seeds[1:])
        picture = tag("div", tag("img", src=uri, alt=f"The tree of {run}"), class_="scroll drawn", tabindex=0)
        text = tag("pre", as_text(forest), class_="scroll written", tabindex=0)
        parts += [tag("h3", run, " ", tag("small", about)), picture, text]
    return tag("section", tag("h2", f"The tree{'s' * (len(parts) > 3)}"), parts, id="trees") if parts else None
