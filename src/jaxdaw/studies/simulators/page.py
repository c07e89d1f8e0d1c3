"""The page on a simulator's fit. Its pictures are SVG, so it needs no script and no extra."""

import base64
from collections.abc import Iterable
from importlib import metadata

from jaxdaw.datasets.plants.durations import as_duration
from jaxdaw.datasets.plants.log import PlantLog
from jaxdaw.envs.simulator.folder import Stored
from jaxdaw.runs.verdicts.hearing import LEAST_MOVES, MOST_ERROR, MOST_INFERRED_SHORTFALL, Hearing
from jaxdaw.runs.verdicts.log_checks import errors_over_no_change
from jaxdaw.studies.charts import Chart
from jaxdaw.studies.figures import draw
from jaxdaw.studies.markup import Markup, note, table, tag
from jaxdaw.studies.page import head
from jaxdaw.studies.simulators.charts import predictions, step_responses

PAGE = "fit.html"


def fit_page(stored: Stored, log: PlantLog, hearing: Hearing) -> str:
    title = "The fit of a simulator"
    shape = stored.ensemble.shape
    lead = (
        f"{stored.ensemble.members} networks with {shape.lags} lags and {shape.units} hidden units, on steps of "
        f"{as_duration(log.step)}. Episodes have {stored.episode_steps:,} steps. A fifth of the rows were held out."
    )
    content = [
        tag("h1", title),
        tag("p", lead, class_="lead"),
        _trust_section(hearing),
        _prediction_section(stored, hearing),
        _response_section(stored),
        _log_section(log),
        tag("footer", f"Made with jaxdaw {metadata.version('jaxdaw')}."),
    ]
    return "<!doctype html>\n" + tag("html", head(title), tag("body", tag("main", content)), lang="en")


def _trust_section(hearing: Hearing) -> Markup:
    headline, *details = hearing.outlook
    checks = [
        (f"Moves of {name} that the rule does not explain", f"{count:,.0f}", f"{LEAST_MOVES} or more")
        for name, count in hearing.moves.items()
    ]
    checks += [
        (f"The judges' error in {name}, beside “nothing changes”", f"{error:.0%}", f"{MOST_ERROR:.0%} or less")
        for name, error in hearing.errors.items()
    ]
    shortfall = hearing.inferred.shortfall
    checks.append(
        ("What the inferred rule earns less than the log", f"{shortfall:.0%}", f"{MOST_INFERRED_SHORTFALL:.0%} or less")
    )
    return tag(
        "section",
        tag("p", headline, class_="verdict"),
        [tag("p", sentence) for sentence in details],
        table(("Check", "Found", "Needed"), checks, "checks"),
    )


def _prediction_section(stored: Stored, hearing: Hearing) -> Markup:
    held_out = hearing.panel.held_out
    errors = errors_over_no_change(stored.ensemble, held_out)
    return tag(
        "section",
        tag("h2", "Predicted against logged, on held-out rows"),
        note(
            "The simulator is given the logged actions and disturbances, and runs free between the breaks in its line.",
            "The band spans its members. An error is a share of that of guessing that nothing changes.",
        ),
        _gallery(predictions(stored.ensemble, held_out, errors)),
    )


def _response_section(stored: Stored) -> Markup:
    return tag(
        "section",
        tag("h2", "The response to a step in each action"),
        note(
            "Each line is the change that a step makes, with all else as it was. The band spans the members.",
            "Check the sign, the size and the dead time against what you know of the plant.",
        ),
        _gallery(step_responses(stored)),
    )


def _log_section(log: PlantLog) -> Markup:
    rows = [(each.reason, f"{each.count:,} {each.unit}", each.tag or "all", each.first) for each in log.dropped]
    dropped = table(("Why", "How much", "Tag", "The first"), rows, "checks") if rows else tag("p", "Nothing.")
    read = [line for line in log.summary() if not line.startswith("Dropped ")]
    return tag(
        "section",
        tag("h2", "What was dropped, and why"),
        dropped,
        tag("h3", "What was read"),
        tag("ul", [tag("li", line) for line in read]),
    )


def _gallery(charts: Iterable[Chart]) -> Markup:
    images = []
    for chart in charts:
        encoded = base64.b64encode(draw(chart, "svg")).decode()
        images.append(tag("img", src=f"data:image/svg+xml;base64,{encoded}", alt=chart.title))
    return tag("div", images, class_="plots")
