"""The report as one HTML page, which needs nothing beside itself."""

import json
from collections.abc import Mapping, Sequence
from importlib import metadata, resources
from typing import Any

from jaxdaw.errors import import_extra
from jaxdaw.settings.sweeps import shown
from jaxdaw.studies.charts import COLOURS, MOST_EFFECTS, Chart
from jaxdaw.studies.comparison import Overall, Standing, differing, other_policies
from jaxdaw.studies.findings import Findings
from jaxdaw.studies.markup import Markup, chart_element, table, tag
from jaxdaw.studies.particulars import atari_scores, tandem_gaps
from jaxdaw.studies.pictures import gather_pictures
from jaxdaw.studies.records import Record
from jaxdaw.studies.statistics import LEAST_SEEDS, LEAST_SEEDS_A_TASK, Estimate
from jaxdaw.studies.tables import interval, number

_POLICY = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data: blob:"
_METHOD = (
    "A seed's score is its final policy's mean return on fresh episodes, or in an unfinished run its latest. Lines and "
    "IQM are the interquartile mean over seeds: the mean without the lowest and highest quarter. Bands and intervals "
    f"are 95% bootstrap intervals, widened for small samples. They need {LEAST_SEEDS} seeds, or across tasks "
    f"{LEAST_SEEDS_A_TASK} in each. “Beats the first” is the chance that a seed scores above one of the first row's. "
    "The first row was picked for its score, so its lead is flattered. The methods follow Agarwal et al. (2021)."
)
_EFFECTS = (
    "Each dot is a run's IQM, and the line joins their means. A run that was cut short, or whose seeds all diverged, "
    f"has no dot. At most {MOST_EFFECTS} settings are drawn."
)
_MOST_COLUMNS, _MOST_OPEN = 6, 4


def require_plotly() -> Any:
    return import_extra("plotly.offline", "report", "A report")


def page(findings: Findings, title: str, opening: Sequence[Any] = (), method: str | None = None) -> str:
    """`opening` are sections that come before those about training, and `method` says how they were made."""
    records = [row.record for rows in findings.ranked.values() for row in rows]
    counts = {"run": len(records), "seed": sum(len(record.seeds) for record in records), "task": len(findings.ranked)}
    problems = (tag("li", tag("b", name), ": ", problem) for name, problem in findings.damaged.items())
    credit = f"Made with jaxdaw {metadata.version('jaxdaw')}. Charts by Plotly."
    body = [
        tag("h1", title),
        [*opening, tag("h2", "Training, over seeds", class_="part")] if opening else None,
        tag("p", ", ".join(f"{count:,} {noun}{'s' * (count != 1)}" for noun, count in counts.items()), class_="lead"),
        tag("aside", "Left out, because they are damaged:", tag("ul", problems)) if findings.damaged else None,
        _overall(findings.overall, findings.profiles) if findings.overall and findings.profiles else None,
        [_task(task, rows, findings.curves[task], findings.effects[task]) for task, rows in findings.ranked.items()],
        _settings([record for record in records if not record.is_baseline]),
        _pictures(records),
        tag("footer", (tag("p", text) for text in (method, _METHOD, credit) if text)),
    ]
    head = [
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("link", rel="icon", href="data:,"),
        tag("title", title),
        tag("style", _asset("page.css")),
    ]
    scripts = tag("script", Markup(require_plotly().get_plotlyjs())), tag("script", _asset("page.js"))
    content = tag("body", tag("main", body), scripts, data_colours=json.dumps(COLOURS))
    return "<!doctype html>\n" + tag("html", tag("head", head), content, lang="en")


def _task(task: str, rows: Sequence[Standing], curves: Mapping[str, Chart], effects: Sequence[Chart]) -> Markup:
    scores = [score for row in rows for score in row.scores]
    span = min(scores, default=0), max(scores, default=0)
    others = other_policies(rows)
    header = ["Run", "IQM", "95% interval", *(f"IQM, {name}" for name in others), "Each seed", "Beats the first"]
    header += ["Agent", "Seeds", "Steps", "Time"]
    lines = [
        (
            _label(row.record.name, rank, row.status),
            tag("b", number(row.estimate and row.estimate.value)),
            interval(row.estimate),
            *(number(row.others.get(name)) for name in others),
            _strip(row.scores, row.estimate, span, rank),
            _chance(row.against_leader),
            row.record.agent,
            len(row.scores),
            f"{row.record.steps:,}",
            _duration(row.record.seconds),
        )
        for rank, row in enumerate(rows)
    ]
    views = (("evaluation", "training"), ("steps", "time"))
    buttons = [[tag("button", x.title(), value=x, aria_pressed=str(x == xs[0]).lower()) for x in xs] for xs in views]
    switches = [tag("div", pair, role="group") for pair in buttons]
    notes = [f"The best {len(COLOURS)} are drawn. Tick others to add them."] * (len(rows) > len(COLOURS))
    if any(len(row.scores) < LEAST_SEEDS for row in rows):
        notes.append(f"Runs with fewer than {LEAST_SEEDS} seeds get no band: so few cannot say how far results vary.")
    if any(row.record.is_baseline for row in rows):
        notes.append("A baseline is a level line.")
    if others:
        notes.append(f"Dashed lines are a run's other policies: {', '.join(others)}.")
    return tag(
        "section",
        tag("header", tag("h2", task), tag("nav", switches)),
        chart_element(curves),
        tag("p", " ".join(notes), class_="note") if notes else None,
        table(header, lines, "scores"),
        (particulars([row.record for row in rows]) for particulars in (atari_scores, tandem_gaps)),
        tag("h3", "What each setting did") if effects else None,
        tag("p", _EFFECTS, class_="note") if effects else None,
        tag("div", (chart_element({"": chart}, "small") for chart in effects), class_="effects"),
    )


def _overall(overall: Overall, profiles: Chart) -> Markup:
    pooled = {name: [x for scores in by_task.values() for x in scores] for name, by_task in overall.scores.items()}
    span = min(map(min, pooled.values())), max(map(max, pooled.values()))
    lines = [
        (
            _label(name, rank, ""),
            tag("b", f"{estimate.value:.3f}"),
            interval(estimate, "{:.3f}".format),
            _strip(pooled[name], estimate, span, rank),
            _chance(overall.against_leader.get(name)),
        )
        for rank, (name, estimate) in enumerate(overall.estimates.items())
    ]
    scales = "; ".join(f"{task}: {scale}" for task, scale in overall.scales.items())
    return tag(
        "section",
        tag("header", tag("h2", f"Across {len(overall.scales)} tasks")),
        chart_element({"": profiles}),
        tag("p", f"Scores are normalised to run from 0 to 1. {scales}. {' '.join(overall.notes)}", class_="note"),
        table(("Method", "IQM", "95% interval", "Each seed", "Beats the first"), lines, "scores"),
    )


def _settings(records: Sequence[Record]) -> Markup | None:
    if len(records) < 2:
        return None
    names = differing(records)
    grid = [["Run", *names], *([r.name, *(shown(r.settings.get(name, "")) for name in names)] for r in records)]
    if len(records) <= max(_MOST_COLUMNS, len(names)):
        grid = list(zip(["Setting", *names], *grid[1:], strict=True))
    content = table(grid[0], grid[1:], "settings") if names else tag("p", "None, apart from seeds and logging.")
    return tag("section", tag("h2", "Settings that differ"), content)


def _pictures(records: Sequence[Record]) -> Markup | None:
    pictures, missing = gather_pictures(records)
    galleries = []
    for record, own in pictures.items():
        figures = (tag("figure", tag("img", src=uri, alt=alt, tabindex=0), tag("figcaption", alt)) for alt, uri in own)
        if own:
            gallery = tag("div", figures, class_="gallery")
            galleries.append(tag("details", tag("summary", record.name), gallery, open=len(galleries) < _MOST_OPEN))
    note = "Click one to enlarge it." + f" The run folders hold {missing:,} more." * bool(missing)
    return tag("section", tag("h2", "Pictures"), tag("p", note, class_="note"), galleries) if galleries else None


def _label(name: str, rank: int, status: str) -> list[Any]:
    box = tag("input", type="checkbox", value=rank, checked=rank < len(COLOURS), style=f"accent-color:{_colour(rank)}")
    return [tag("label", box, tag("span", name)), tag("small", status) if status else None]


def _strip(scores: Sequence[float], estimate: Estimate | None, span: tuple[float, float], rank: int) -> Markup:
    """A dot for each seed, over the interval, on the scale of the whole table."""

    def place(score: float) -> float:
        return round(6 + 168 * (score - span[0]) / (span[1] - span[0]) if span[1] > span[0] else 90, 1)

    marks = [tag("circle", cx=x, cy=9, r=3, opacity=0.6) for x in sorted(set(map(place, scores)))]
    if estimate and estimate.low is not None and estimate.high is not None:
        width = round(place(estimate.high) - place(estimate.low), 1)
        marks.insert(0, tag("rect", x=place(estimate.low), y=1, width=width, height=16, opacity=0.2))
    label = f"from {number(min(scores, default=None))} to {number(max(scores, default=None))}"
    return tag("svg", tag("title", label), marks, width=180, height=18, fill=_colour(rank), role="img")


def _chance(estimate: Estimate | None) -> Any:
    if estimate is None:
        return ""
    return [f"{estimate.value:.0%} ", tag("small", f"({interval(estimate, '{:.0%}'.format)})")]


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def _colour(rank: int) -> str:
    return COLOURS[rank % len(COLOURS)]


def _asset(name: str) -> Markup:
    return Markup(resources.files("jaxdaw.studies").joinpath(name).read_text(encoding="utf-8"))
