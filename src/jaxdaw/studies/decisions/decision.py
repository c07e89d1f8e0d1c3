"""Decides whether a run should replace the one that it is compared against.

A run ships only if nothing speaks against it and nothing is left open. Only one of its seeds is exported, so each seed
must also pass alone.
"""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from jaxdaw.errors import unknown
from jaxdaw.runs.verdicts.verdict import by_seed
from jaxdaw.studies.decisions.phrases import breach_clause, has_scenarios, in_scenarios, margins, score_of
from jaxdaw.studies.decisions.results import LEAST_FOR_A_TENTH, RETURN, WORST_TENTH, Comparison
from jaxdaw.studies.outcomes import Outcome, describe_unseen
from jaxdaw.studies.wording import counted, named_seeds, percentage

Answer = Literal["ship", "cannot tell", "do not ship"]

_HEADLINES: dict[Answer, str] = {
    "ship": "Ship {}",
    "cannot tell": "Cannot tell whether to ship {}",
    "do not ship": "Do not ship {}",
}
# The chance of shipping any of some runs, none of which is better, is at most half of this.
_RISK = 0.01


class Decision(NamedTuple):
    """Whether to ship a run. All but the first two fields are lists of sentences."""

    run: str
    answer: Answer
    reasons: list[str]
    worse: list[str]
    """Where it is worse than the run that it is compared against."""
    limits: list[str]
    """Which limits hold."""
    unplayed: list[str]
    """What the episodes leave out."""

    @property
    def headline(self) -> str:
        return _HEADLINES[self.answer].format(self.run)


def decisions(comparison: Comparison) -> list[Decision]:
    """Decides on each run but the one that they are compared against. The fittest to ship comes first."""
    runs = comparison.runs[1:] or comparison.runs
    runs.sort(key=lambda run: -sum(score_of(comparison, run, scenario).value for scenario in comparison.scenarios))
    decided = [decide(comparison, run) for run in runs]
    return sorted(decided, key=lambda decision: list(_HEADLINES).index(decision.answer))


def decide(comparison: Comparison, run: str | None = None) -> Decision:
    """Says whether `run` should replace the run that it is compared against. The default is the fittest to ship."""
    if run is None:
        return decisions(comparison)[0]
    candidates = comparison.runs[1:] or comparison.runs
    if run not in candidates:
        raise unknown("run to decide on", run, candidates)
    answer, reasons = _answer(comparison, run)
    if not comparison.doubts.get(run):
        reasons += by_seed(comparison.seeds[run], comparison.verdicts.get(run, ()))
    limits = [_describe_limit(comparison, run, limit) for limit in comparison.limits]
    return Decision(
        run=run,
        answer=answer,
        reasons=reasons,
        worse=_where_worse(comparison, run),
        limits=limits or ["None was stated, so none was checked. State one with --limit."],
        unplayed=[*comparison.unplayed, describe_unseen(comparison.episodes)],
    )


def _answer(comparison: Comparison, run: str) -> tuple[Answer, list[str]]:
    breaches = list(_broken_limits(comparison, run))
    if doubts := comparison.doubts.get(run):
        is_unfit = any(breaches or each.answer == "worse" for each in comparison.verdicts.get(run, ()))
        return "do not ship" if is_unfit else "cannot tell", [*doubts, *breaches]
    if run == comparison.against:
        alone = "Nothing was played beside it. Name the rule in use, which `jaxdaw baseline` stores as a run."
        return ("do not ship", breaches) if breaches else ("cannot tell", [alone])
    if objections := [*breaches, *_losses(comparison, run)]:
        return "do not ship", objections
    if questions := [*_open_questions(comparison, run), *comparison.reservations.get(run, ())]:
        return "cannot tell", questions
    return "ship", [_describe_gain(comparison, run)]


def _broken_limits(comparison: Comparison, run: str) -> Iterator[str]:
    breached = [limit for limit, _ in comparison.breaches(run)[:1]]
    if breached:
        yield f"It {breach_clause(comparison, run)}."
    for limit in comparison.limits:
        if limit not in breached and (broken := comparison.where_broken(run, limit)):
            yield f"It breaks “{limit}”{in_scenarios(comparison, broken)}."


def _losses(comparison: Comparison, run: str) -> Iterator[str]:
    against = comparison.against
    if worse := _plain_losses(comparison, run):
        yield f"It is worse than {against}{in_scenarios(comparison, worse)}."
    elif seeds := [seed for seed, alone in _each_seed(comparison, run) if _plain_losses(alone, run)]:
        yield f"It is worse than {against} with {named_seeds(seeds)}."
    elif not _where(comparison, run, "better", "worse", "unclear", "breaks_limit") and not _is_safer(comparison, run):
        yield f"It gains nothing over {against}."


def _open_questions(comparison: Comparison, run: str) -> Iterator[str]:
    against = comparison.against
    if unclear := _where(comparison, run, "unclear"):
        needed = max(comparison.judgement(run, scenario).needed or 0 for scenario in unclear)
        advice = f" Try --episodes {needed}." if needed else ""
        where = in_scenarios(comparison, unclear)
        yield f"{counted(comparison.episodes, 'episode')} cannot tell it from {against}{where}.{advice}"
    elif comparison.episodes < LEAST_FOR_A_TENTH:
        yield f"Its worst episodes cannot be judged from so few. Try --episodes {LEAST_FOR_A_TENTH}."
    elif worse := _where(comparison, run, "worse"):
        yield (
            f"It keeps a limit that {against} breaks, at a lower return{in_scenarios(comparison, worse)}. "
            "Compare it with a rule that keeps the limit too."
        )
    elif tails := _where(comparison, run, "worse", measure=WORST_TENTH):
        yield f"It gains on the whole, but loses in its worst episodes{in_scenarios(comparison, tails)}."
    elif not _is_proven(comparison, run, rivals=len(comparison.runs) - 1):
        yield f"Its lead is so narrow that it may be luck. Try --episodes {4 * comparison.episodes}."
    elif seeds := [seed for seed, alone in _each_seed(comparison, run) if not _passes_alone(alone, run)]:
        yield f"Its seeds are ahead on the whole, but that is not shown of {named_seeds(seeds)} alone."


def _is_proven(comparison: Comparison, run: str, rivals: int) -> bool:
    """Every run and scenario is one more chance of a lucky lead."""
    confidence = 1 - _RISK / (rivals * len(comparison.scenarios))
    gains = [comparison.difference(run, each, confidence=confidence) for each in _where(comparison, run, "better")]
    return _is_safer(comparison, run) or any(gain and gain.low and gain.low > 0 for gain in gains)


def _passes_alone(alone: Comparison, run: str) -> bool:
    has_gain = _where(alone, run, "better") or _is_safer(alone, run)
    has_loss = _where(alone, run, "worse", "unclear") or _where(alone, run, "worse", measure=WORST_TENTH)
    return bool(has_gain) and not has_loss


def _plain_losses(comparison: Comparison, run: str) -> list[str]:
    """Where the other run breaks a limit, a lower return may be the price of keeping it."""
    excused = _where_safer(comparison, run)
    return [scenario for scenario in _where(comparison, run, "worse") if scenario not in excused]


def _where_safer(comparison: Comparison, run: str) -> list[str]:
    """One broken episode could be luck, so the other run's share must lie above this one's upper bound."""

    def is_safer(limit: str, scenario: str) -> bool:
        ours = comparison.limit(run, limit, scenario)
        theirs = comparison.limit(comparison.against, limit, scenario)
        return ours is not None and theirs is not None and theirs.broken_share > 2 * ours.upper_bound

    return [each for each in comparison.scenarios if any(is_safer(limit, each) for limit in comparison.limits)]


def _is_safer(comparison: Comparison, run: str) -> bool:
    return bool(_where_safer(comparison, run))


def _each_seed(comparison: Comparison, run: str) -> list[tuple[int, Comparison]]:
    """It is empty for a run of one seed, which has been judged already."""
    seeds = comparison.seeds[run]
    return [(seed, comparison.of_seed(run, seed)) for seed in seeds if len(seeds) > 1]


def _where(comparison: Comparison, run: str, *outcomes: Outcome, measure: str = RETURN) -> list[str]:
    return [scenario for scenario in comparison.scenarios if comparison.outcome(run, scenario, measure) in outcomes]


def _describe_gain(comparison: Comparison, run: str) -> str:
    if better := _where(comparison, run, "better"):
        gain = f"It is better than {comparison.against}{in_scenarios(comparison, better)}"
    else:
        gain = f"It keeps a limit that {comparison.against} breaks, at no cost in return"
    seeds = len(comparison.seeds[run])
    if seeds > 1:
        gain += f", on each of its {seeds} seeds"
    return f"{gain}. That holds only for the conditions that were played."


def _where_worse(comparison: Comparison, run: str) -> list[str]:
    if run == comparison.against or comparison.doubts.get(run):
        return ["That is not known."]
    found = []
    worse = _where(comparison, run, "worse")
    if worse:
        found.append(f"Its return is lower{margins(comparison, run, worse, RETURN, explained=True)}.")
    if tails := [each for each in _where(comparison, run, "worse", measure=WORST_TENTH) if each not in worse]:
        sizes = margins(comparison, run, tails, WORST_TENTH, explained=not worse)
        found.append(f"Its worst tenth of episodes is lower{sizes}.")
    for seed, alone in _each_seed(comparison, run):
        if own := [each for each in _where(alone, run, "worse") if each not in worse]:
            found.append(f"Seed {seed} is behind{margins(alone, run, own, RETURN, explained=False)}.")
    if unclear := _where(comparison, run, "unclear"):
        found.append(f"It may be behind{in_scenarios(comparison, unclear)}.")
    if found:
        return found
    scenario = max(comparison.scenarios, key=lambda each: comparison.shares(run, each)[1])
    _, behind = comparison.shares(run, scenario)
    if not behind:
        return ["In no episode that was played."]
    nowhere = "In no scenario's mean" if has_scenarios(comparison) else "Not in the mean"
    return [f"{nowhere}, but it is behind in {percentage(behind)} of episodes{in_scenarios(comparison, [scenario])}."]


def _describe_limit(comparison: Comparison, run: str, limit: str) -> str:
    records = {each: record for each in comparison.scenarios if (record := comparison.limit(run, limit, each))}
    scenario = max(records, key=lambda each: records[each])
    worst = records[scenario]
    if worst.broken_share:
        furthest = max(records.values(), key=lambda record: record.worst_excess)
        text = (
            f"“{limit}” is broken in {percentage(worst.broken_share)} of episodes{in_scenarios(comparison, [scenario])}"
            f" (at most {percentage(worst.upper_bound)}), and by up to {furthest.excess_in_words}."
        )
    else:
        text = f"“{limit}” held in every episode, so at most {percentage(worst.upper_bound)} would break it."
    if run == comparison.against:
        return text
    if theirs := comparison.where_broken(comparison.against, limit):
        return f"{text} {comparison.against} breaks it{in_scenarios(comparison, theirs)}."
    return f"{text} {comparison.against} keeps it."
