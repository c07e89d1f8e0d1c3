"""Makes the top of a report, for the person who decides: the decision, its tables, an episode and the trees."""

import base64
import math
from collections.abc import Mapping

from jaxdaw.networks.trees.plain import Forest
from jaxdaw.networks.trees.svg import as_svg
from jaxdaw.networks.trees.text import as_text
from jaxdaw.studies.charts import COLOURS
from jaxdaw.studies.decisions.decision import Decision, decisions
from jaxdaw.studies.decisions.episode_section import episode_section
from jaxdaw.studies.decisions.results import INFO, LEAST_FOR_A_TENTH, RETURN, WORST_TENTH, Comparison
from jaxdaw.studies.decisions.scenario_table import limit_table, scenario_table
from jaxdaw.studies.decisions.verdict import sentences
from jaxdaw.studies.markup import Markup, note, tag
from jaxdaw.studies.wording import counted

METHOD = (
    "In the comparison at the top, every policy played the same episodes, and a difference is the mean over those "
    "pairs. Its interval is Student's, moved towards the side of any skew. Two policies are level only if all of it "
    "is within 1% of either's mean, and a fifth of either's standard deviation. Each interval holds alone, so among "
    "many about one in twenty misses, and none can show an event too rare to have been played. They are about these "
    "policies, not about what training again would give."
)
_REDUCTIONS = {
    "mean": "mean over an episode",
    "last": "at an episode's end",
    "max": "highest in an episode",
    "min": "lowest in an episode",
}
_MOST_SENTENCES = 6
_MOST_OPEN_DECISIONS = 3


def decision_sections(comparison: Comparison, ranks: Mapping[str, int]) -> list[Markup | None]:
    """Returns the sections in order, with `None` for one that has nothing to show. `ranks` pick the runs' colours."""
    return [
        _decision_section(comparison),
        _verdict_section(comparison, ranks),
        _limits_section(comparison, ranks),
        _quantities_section(comparison, ranks),
        _worst_tenth_section(comparison, ranks),
        episode_section(comparison, ranks),
        _trees_section(comparison),
    ]


def _decision_section(comparison: Comparison) -> Markup:
    decided = decisions(comparison)
    content = [_decision(each) for each in decided[:_MOST_OPEN_DECISIONS]]
    if rest := decided[_MOST_OPEN_DECISIONS:]:
        content.append(tag("details", tag("summary", counted(len(rest), "more run")), map(_decision, rest)))
    content.append(tag("dl", _entry("Never played", decided[0].unplayed)))
    if comparison.notes:
        cautions = [tag("li", caution) for caution in comparison.notes]
        content.append(tag("aside", tag("ul", cautions)))
    return tag("section", content, id="decision")


def _decision(decision: Decision) -> Markup:
    return tag(
        "article",
        tag("h2", decision.headline),
        tag("p", " ".join(decision.reasons)),
        tag("dl", _entry("Where it is worse", decision.worse), _entry("Limits", decision.limits)),
        data_answer=decision.answer,
    )


def _entry(term: str, lines: list[str]) -> list[Markup]:
    return [tag("dt", term), tag("dd", [tag("div", line) for line in lines])]


def _verdict_section(comparison: Comparison, ranks: Mapping[str, int]) -> Markup:
    headline, *details = sentences(comparison)[:_MOST_SENTENCES]
    notes = [f"The mean return over {comparison.episodes:,} episodes of {comparison.env}, with its 95% interval."]
    if len(comparison.runs) > 1:
        notes.append(f"Beneath it is the difference from {comparison.against} on the same episodes.")
    if any(len(seeds) > 1 for seeds in comparison.seeds.values()):
        notes.append("A run of several seeds counts as their mean.")
    content = [
        tag("h2", "Return"),
        tag("p", headline, class_="verdict"),
        [tag("p", sentence, class_="margins") for sentence in details],
        scenario_table(comparison, RETURN, ranks),
        note(*notes),
    ]
    return tag("section", content, id="return")


def _limits_section(comparison: Comparison, ranks: Mapping[str, int]) -> Markup | None:
    if not comparison.limits:
        return None
    notes = ["One step too far breaks an episode. Upper bounds hold at 95%, for episodes like those played."]
    if any(len(seeds) > 1 for seeds in comparison.seeds.values()):
        notes.append("A run of several seeds shows its worst.")
    tables = [[tag("h3", limit), limit_table(comparison, limit, ranks)] for limit in comparison.limits]
    return tag("section", tag("h2", "Limits"), note(*notes), tables, id="limits")


def _quantities_section(comparison: Comparison, ranks: Mapping[str, int]) -> Markup | None:
    measures = [measure for measure in comparison.measures if measure.startswith(INFO)]
    if not measures:
        return None
    content = [tag("h2", "Your quantities")]
    for measure in measures:
        content.append(_quantity_heading(measure.removeprefix(INFO)))
        content.append(scenario_table(comparison, measure, ranks))
    return tag("section", content, id="quantities")


def _quantity_heading(name: str) -> Markup:
    key, _, reduction = name.rpartition(":")
    if key and reduction in _REDUCTIONS:
        return tag("h3", key, " ", tag("small", _REDUCTIONS[reduction]))
    return tag("h3", name, " ", tag("small", "total over an episode"))


def _worst_tenth_section(comparison: Comparison, ranks: Mapping[str, int]) -> Markup:
    tenth = math.ceil(comparison.episodes / 10)
    notes = [f"The mean return of each policy's own {tenth:,} worst of the {comparison.episodes:,} episodes."]
    if comparison.episodes < LEAST_FOR_A_TENTH:
        notes.append(f"Intervals need {LEAST_FOR_A_TENTH} episodes.")
    heading = tag("h2", "The worst tenth of episodes")
    return tag("section", heading, note(*notes), scenario_table(comparison, WORST_TENTH, ranks), id="worst")


def _trees_section(comparison: Comparison) -> Markup | None:
    runs = list(comparison.trees)[: len(COLOURS)]
    if not runs:
        return None
    heading = tag("h2", "The tree" if len(runs) == 1 else "The trees")
    trees = [_tree(run, comparison.trees[run], comparison.seeds[run]) for run in runs]
    return tag("section", heading, trees, id="trees")


def _tree(run: str, forest: Forest, seeds: list[int]) -> list[Markup]:
    about = counted(forest.nodes, "node")
    if len(seeds) > 1:
        about += f", seed {seeds[0]}"
    # Inside an `img`, an SVG can run no script.
    encoded = base64.b64encode(as_svg(forest).encode(errors="replace")).decode()
    image = tag("img", src=f"data:image/svg+xml;base64,{encoded}", alt=f"The tree of {run}")
    return [
        tag("h3", run, " ", tag("small", about)),
        tag("div", image, class_="scroll drawn", tabindex=0),
        tag("pre", as_text(forest), class_="scroll written", tabindex=0),
    ]
