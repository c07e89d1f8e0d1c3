"""Writes a report as one HTML page, which needs nothing beside itself."""

import base64
import json
from collections.abc import Sequence
from importlib import metadata, resources
from typing import Any, NamedTuple

from jaxdaw.errors import import_extra
from jaxdaw.settings.sweeps import shown
from jaxdaw.studies.charts import PALETTE
from jaxdaw.studies.figures import encoded
from jaxdaw.studies.findings import Findings
from jaxdaw.studies.markup import Markup, note, table, tag
from jaxdaw.studies.pictures import Picture, gather_pictures
from jaxdaw.studies.records import Record
from jaxdaw.studies.score_sections import overall_section, task_section
from jaxdaw.studies.statistics import LEAST_SEEDS, LEAST_SEEDS_A_TASK
from jaxdaw.studies.variation import differing, is_under, varied_names
from jaxdaw.studies.wording import counted

_SECURITY_POLICY = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data: blob:"
_METHOD = (
    "A seed's score is its final policy's mean return on fresh episodes, or in an unfinished run its latest. Lines and "
    "IQM are the interquartile mean over seeds: the mean without the lowest and highest quarter. Bands and intervals "
    f"are 95% bootstrap intervals, widened for small samples. They need {LEAST_SEEDS} seeds, or across tasks "
    f"{LEAST_SEEDS_A_TASK} in each. “Beats the first” is the chance that a seed scores above one of the first row's. "
    "A seed that diverged loses there, and is left out of the IQM. A verdict needs that chance's interval to leave "
    "out a half. "
    "The first row was picked for its score, so its lead is flattered. The methods follow Agarwal et al. (2021)."
)
_MOST_COLUMNS = 6
_MOST_OPEN_GALLERIES = 4


class Opening(NamedTuple):
    """The part of a page that comes before the sections on training."""

    sections: Sequence[Markup | None]
    method: str
    """The footer's paragraph on how these sections were made."""


def require_plotly() -> Any:
    return import_extra("plotly.offline", "report", "A report")


def page(findings: Findings, title: str, opening: Opening | None = None, plot: Sequence[str] = ()) -> str:
    """`plot` names the logged quantities that get a figure."""
    content: list[Any] = [tag("h1", title)]
    methods = [_METHOD]
    if opening is not None:
        content += [opening.sections, tag("h2", "Training, over seeds", class_="part")]
        methods.insert(0, opening.method)
    content += _training_sections(findings, plot)
    credit = f"Made with jaxdaw {metadata.version('jaxdaw')}. Charts by Plotly."
    content.append(tag("footer", [tag("p", text) for text in (*methods, credit)]))

    scripts = [tag("script", Markup(require_plotly().get_plotlyjs())), tag("script", _asset("page.js"))]
    body = tag("body", tag("main", content), scripts, data_colours=json.dumps(PALETTE))
    return "<!doctype html>\n" + tag("html", head(title), body, lang="en")


def head(title: str) -> Markup:
    return tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("meta", http_equiv="Content-Security-Policy", content=_SECURITY_POLICY),
        tag("link", rel="icon", href="data:,"),
        tag("title", title),
        tag("style", _asset("page.css")),
    )


def _training_sections(findings: Findings, plot: Sequence[str]) -> list[Markup | None]:
    records = findings.records
    seeds = sum(len(record.seeds) for record in records)
    counts = [counted(len(records), "run"), counted(seeds, "seed"), counted(len(findings.ranked), "task")]
    sections: list[Markup | None] = [tag("p", ", ".join(counts), class_="lead")]
    if findings.damaged:
        problems = [tag("li", tag("b", name), ": ", problem) for name, problem in findings.damaged.items()]
        sections.append(tag("aside", "Left out, because they are damaged:", tag("ul", problems)))
    sections += [_quantity_section(findings, quantity) for quantity in plot]
    if findings.overall and findings.profiles:
        sections.append(overall_section(findings.overall, findings.profiles))
    for task, rows in findings.ranked.items():
        curves = findings.curves[task]
        sections.append(task_section(task, rows, findings.legend, curves=curves, effects=findings.effects[task]))
    sections.append(_settings_section([record for record in records if not record.is_baseline]))
    sections.append(_pictures_section(records))
    return sections


def _quantity_section(findings: Findings, quantity: str) -> Markup:
    svg = base64.b64encode(encoded(findings.figure(quantity), "svg")).decode()
    image = tag("img", src=f"data:image/svg+xml;base64,{svg}", alt=quantity, class_="quantity")
    return tag("section", tag("h2", quantity), image)


def _settings_section(records: Sequence[Record]) -> Markup | None:
    if len(records) < 2:
        return None
    names = differing(records)
    varied = varied_names(records)
    kinds = [name for name in names if name.endswith(".kind")]
    brought = [name for name in names if name not in varied and any(is_under(name, kind) for kind in kinds)]
    names = [name for name in names if name not in brought]
    content = _settings_table(records, names, brought) if names else tag("p", "None, apart from seeds and logging.")
    return tag("section", tag("h2", "Settings that differ"), content)


def _settings_table(records: Sequence[Record], names: Sequence[str], brought: Sequence[str]) -> Markup:
    """Makes a table with a column for each run, or a row for each if the runs are many.

    The sizes that a kind of memory or network has `brought` go beside its name.
    """

    def cell(record: Record, name: str) -> str:
        value = shown(record.settings.get(name, ""))
        own = [size for size in brought if name.endswith(".kind") and is_under(size, name) and size in record.settings]
        sizes = ", ".join(f"{size.rpartition('.')[2]} {shown(record.settings[size])}" for size in own)
        return f"{value} ({sizes})" if sizes else value

    if len(records) <= max(_MOST_COLUMNS, len(names)):
        header = ["Setting", *(record.name for record in records)]
        rows = [[name, *(cell(record, name) for record in records)] for name in names]
    else:
        header = ["Run", *names]
        rows = [[record.name, *(cell(record, name) for name in names)] for record in records]
    return table(header, rows, "settings")


def _pictures_section(records: Sequence[Record]) -> Markup | None:
    pictures_by_run, left_out = gather_pictures(records)
    galleries = []
    for record, pictures in pictures_by_run.items():
        if pictures:
            gallery = tag("div", map(_figure, pictures), class_="gallery")
            is_open = len(galleries) < _MOST_OPEN_GALLERIES
            galleries.append(tag("details", tag("summary", record.name), gallery, open=is_open))
    if not galleries:
        return None
    notes = ["Click one to enlarge it."]
    if left_out:
        notes.append(f"The run folders hold {left_out:,} more.")
    return tag("section", tag("h2", "Pictures"), note(*notes), galleries)


def _figure(picture: Picture) -> Markup:
    image = tag("img", src=picture.uri, alt=picture.caption, tabindex=0)
    return tag("figure", image, tag("figcaption", picture.caption))


def _asset(name: str) -> Markup:
    return Markup(resources.files("jaxdaw.studies").joinpath(name).read_text(encoding="utf-8"))
