"""Makes the sections of a report's page that rank runs within a task, and methods across tasks."""

from collections.abc import Mapping, Sequence
from typing import Any

from jaxdaw.runs.verdicts.verdict import by_seed
from jaxdaw.studies.charts import COLOURS, RETURN_KINDS, X_AXES, Chart, colour_of, colours_of
from jaxdaw.studies.comparison import Standing, other_policies
from jaxdaw.studies.effects import MOST_EFFECTS
from jaxdaw.studies.markup import Markup, chart_element, note, table, tag
from jaxdaw.studies.methods import Legend
from jaxdaw.studies.overall import Overall
from jaxdaw.studies.particulars import atari_scores, tandem_gaps
from jaxdaw.studies.records import Record
from jaxdaw.studies.statistics import LEAST_SEEDS, Estimate
from jaxdaw.studies.tables import interval, number, verdict_over_seeds

_EFFECTS_NOTE = (
    "Each dot is a run's IQM, and a line joins the means of runs that differ in that setting alone. Its band is the "
    "mean of their intervals: a change within it, or with too few seeds for one, may be luck. A run that was cut "
    f"short, or whose seeds all diverged, has no dot. At most {MOST_EFFECTS} settings are drawn."
)
_STRIP_WIDTH = 180
_STRIP_MARGIN = 6


def task_section(
    task: str, rows: Sequence[Standing], legend: Legend, *, curves: Mapping[str, Chart], effects: Sequence[Chart]
) -> Markup:
    records = [row.record for row in rows]
    switches = tag("nav", _switch(RETURN_KINDS), _switch(X_AXES))
    content = [tag("header", tag("h2", legend.titles[task]), switches), _verdicts(records), chart_element(curves)]
    if notes := _curve_notes(rows):
        content.append(note(*notes))
    content.append(_task_table(rows, legend))
    content += atari_scores(records)
    content += tandem_gaps(records)
    if effects:
        content += [tag("h3", "What each setting did"), note(_EFFECTS_NOTE)]
    content.append(tag("div", [chart_element({"": chart}, "small") for chart in effects], class_="effects"))
    return tag("section", content)


def overall_section(overall: Overall, profiles: Chart) -> Markup:
    pooled = {
        method: [score for scores in by_task.values() for score in scores] for method, by_task in overall.scores.items()
    }
    limits = _limits([score for scores in pooled.values() for score in scores])
    header = ("Method", "IQM", "95% interval", "Each seed", "Beats the first", "Verdict")
    lines = [
        (
            _label(method, rank, profiles.series[rank].shade),
            tag("b", f"{estimate.value:.3f}"),
            interval(estimate, "{:.3f}".format),
            _strip_plot(pooled[method], estimate, limits=limits, colour=profiles.series[rank].shade),
            _chance(overall.against_leader.get(method)),
            verdict_over_seeds(overall.judgements.get(method)),
        )
        for rank, (method, estimate) in enumerate(overall.estimates.items())
    ]
    scales = "; ".join(f"{task}: {scale}" for task, scale in overall.scales.items())
    return tag(
        "section",
        tag("header", tag("h2", f"Across {len(overall.scales)} tasks")),
        chart_element({"": profiles}),
        note(f"Scores are normalised to run from 0 to 1. {scales}.", " ".join(overall.notes)),
        table(header, lines, "scores"),
    )


def _verdicts(records: Sequence[Record]) -> Markup | None:
    items = [
        tag("li", tag("b", record.name), ": ", paragraph)
        for record in records
        for paragraph in by_seed(record.seeds, record.verdicts)
    ]
    if not items:
        return None
    return tag("aside", "The verdict of the plant's log, which the returns below cannot replace:", tag("ul", items))


def _switch(options: Sequence[str]) -> Markup:
    """Makes a group of buttons, of which the first is pressed."""
    buttons = []
    for option in options:
        pressed = "true" if option == options[0] else "false"
        buttons.append(tag("button", option.title(), value=option, aria_pressed=pressed))
    return tag("div", buttons, role="group")


def _curve_notes(rows: Sequence[Standing]) -> list[str]:
    notes = []
    if len(rows) > len(COLOURS):
        notes.append(f"The best {len(COLOURS)} are drawn. Tick others to add them.")
    if any(len(row.scores) < LEAST_SEEDS for row in rows):
        notes.append(f"Runs with fewer than {LEAST_SEEDS} seeds get a thin line for each, in place of a band.")
    if any(row.record.is_baseline for row in rows):
        notes.append("A baseline is a horizontal line.")
    if policies := other_policies(rows):
        notes.append(f"Dashed lines are a run's other policies: {', '.join(policies)}.")
    return notes


def _task_table(rows: Sequence[Standing], legend: Legend) -> Markup:
    colours = list(map(colour_of, colours_of(rows, legend)))
    limits = _limits([score for row in rows for score in row.scores])
    policies = other_policies(rows)
    header = [
        "Run",
        "IQM",
        "95% interval",
        *(f"IQM, {policy}" for policy in policies),
        "Each seed",
        "Beats the first",
        "Verdict",
        "Method",
        "Seeds",
        "Steps",
        "Time",
    ]
    lines = [
        (
            _label(row.record.name, rank, colours[rank], row.status),
            tag("b", number(None if row.estimate is None else row.estimate.value)),
            interval(row.estimate),
            *(number(row.others.get(policy)) for policy in policies),
            _strip_plot(row.scores, row.estimate, limits=limits, colour=colours[rank]),
            _chance(row.against_leader),
            verdict_over_seeds(row.judgement),
            legend.methods[row.record].name,
            len(row.scores),
            f"{row.record.steps:,}",
            _duration(row.record.seconds),
        )
        for rank, row in enumerate(rows)
    ]
    return table(header, lines, "scores")


def _label(name: str, rank: int, colour: str, status: str = "") -> list[Markup]:
    """Makes a row's heading, whose checkbox shows or hides its line in the chart."""
    is_drawn = rank < len(COLOURS)
    checkbox = tag("input", type="checkbox", value=rank, checked=is_drawn, style=f"accent-color:{colour}")
    label = [tag("label", checkbox, tag("span", name))]
    if status:
        label.append(tag("small", status))
    return label


def _limits(scores: Sequence[float]) -> tuple[float, float]:
    return min(scores, default=0), max(scores, default=0)


def _strip_plot(
    scores: Sequence[float], estimate: Estimate | None, *, limits: tuple[float, float], colour: str
) -> Markup:
    """Draws a dot for each seed, over the interval. `limits` are the lowest and highest score of the whole table."""
    lowest, highest = limits

    def place(score: float) -> float:
        if highest <= lowest:
            return _STRIP_WIDTH // 2
        inner_width = _STRIP_WIDTH - 2 * _STRIP_MARGIN
        return round(_STRIP_MARGIN + inner_width * (score - lowest) / (highest - lowest), 1)

    marks = []
    if estimate is not None and estimate.low is not None and estimate.high is not None:
        width = round(place(estimate.high) - place(estimate.low), 1)
        marks.append(tag("rect", x=place(estimate.low), y=1, width=width, height=16, opacity=0.2))
    marks += [tag("circle", cx=x, cy=9, r=3, opacity=0.6) for x in sorted(set(map(place, scores)))]
    title = tag("title", f"from {number(min(scores, default=None))} to {number(max(scores, default=None))}")
    return tag("svg", title, marks, width=_STRIP_WIDTH, height=18, fill=colour, role="img")


def _chance(estimate: Estimate | None) -> list[Any]:
    if estimate is None:
        return []
    return [f"{estimate.value:.0%} ", tag("small", f"({interval(estimate, '{:.0%}'.format)})")]


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    if seconds < 7200:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h"
