"""The figures on which a verdict rests. None of them needs the true plant."""

from typing import NamedTuple

import numpy as np
import scipy.stats
from jaxtyping import Bool, Float, Int

from jaxdaw.core.limits import Limits
from jaxdaw.core.spaces import Choices, Spaces
from jaxdaw.envs.simulator.ensemble import Ensemble, Scale, encoded, free_rollouts, rows_of
from jaxdaw.envs.simulator.record import Record, Signals
from jaxdaw.runs.verdicts.panel import Panel
from jaxdaw.runs.verdicts.playing import Play, Timeline
from jaxdaw.runs.verdicts.rule import observations_of
from jaxdaw.settings.expressions import parse_expression

_SPANS = 16
_LEAST_SPANS = 8
_CONFIDENCE = 0.975
_HORIZONS = (16, 64)
_STARTS = 256
_USUAL_QUANTILE = 0.99
_ANSWER_STEPS = 12
_CLEAR = 8
_HIGH_GAIN_QUANTILE = 0.95
_LEAST_VARIANCE = 1e-6


class Interval(NamedTuple):
    value: Float[np.ndarray, " judges"]
    low: Float[np.ndarray, " judges"]
    high: Float[np.ndarray, " judges"]


class Straying(NamedTuple):
    share: float
    """That of the steps which are further from the log's middle than 99% of its own."""
    is_far: Bool[np.ndarray, "judges steps"]


def leads(policy: Play, other: Play, timeline: Timeline, step_seconds: float) -> Interval:
    """Under each judge, the mean difference in a step's reward, with a 95% interval from its spread over time.

    The interval also covers the difference without the first steps of each play. In those, a policy may gain by using
    up what the plant has stored, or by meeting a rule whose integrator is still empty. And it covers the mean of the
    calm steps, since a judge's errors in an operator's move come back as upsets that the plant never had.
    """
    gains = policy.rewards.astype(float) - other.rewards
    whole, settled = (mean_over_time(each, step_seconds) for each in (gains, gains[:, timeline.is_settled]))
    calm = gains[:, timeline.is_calm].mean(axis=1)
    return Interval(
        value=np.minimum(whole.value, settled.value),
        low=np.min([whole.low, settled.low, calm], axis=0),
        high=np.max([whole.high, settled.high, calm], axis=0),
    )


def mean_over_time(gains: Float[np.ndarray, "judges steps"], step_seconds: float) -> Interval:
    """Neighbouring steps are alike, so the interval is Student's over the means of long spans."""
    spans = np.array_split(gains, _span_count(gains.shape[1], step_seconds), axis=1)
    errors = scipy.stats.sem([span.mean(axis=1) for span in spans])
    half_widths = scipy.stats.t.ppf(_CONFIDENCE, len(spans) - 1) * errors
    means = gains.mean(axis=1)
    return Interval(means, means - half_widths, means + half_widths)


def calm_rewards(rule: Play, panel: Panel, timeline: Timeline) -> tuple[float, Float[np.ndarray, " judges"]]:
    """The mean reward of the log, and of the rule under each judge, in the calm steps."""
    columns = panel.held_out.columns(panel.signals)
    with np.errstate(all="ignore"):
        logged = parse_expression(panel.signals.reward, "reward").value(columns, np)[timeline.rows]
    counts = timeline.is_calm & np.isfinite(logged)
    return float(logged[counts].mean(dtype=float)), rule.rewards[:, counts].mean(axis=1, dtype=float)


def highest_gain(panel: Panel) -> float:
    """How many times as strongly as the judges expect the plant has answered a move by hand, one time in twenty.

    An answer is taken as soon as it stands out from the judges' usual error, before the plant can saturate.
    """
    record = panel.record
    judges = panel.judges
    past, drive = judges.logged(record)
    starts = record.starts(judges.lags, _ANSWER_STEPS)
    moves = starts[record.manual[starts] & ~record.manual[starts - 1]]
    if not len(moves):
        return 1.0
    chosen = np.concatenate([evenly(each, _STARTS) for each in (moves, starts)])
    rows = chosen[:, None] + np.arange(_ANSWER_STEPS)
    applied = rows_of(drive, rows)
    unmoved = applied._replace(actions=np.repeat(drive.actions[chosen - 1, None], _ANSWER_STEPS, axis=1))
    count = len(panel.signals.states)
    expected, without = (
        np.median(free_rollouts(judges.networks, rows_of(past, chosen), each), axis=2)[..., :count]
        for each in (applied, unmoved)
    )
    errors = past.states[rows + 1] - expected
    usual = np.median(np.abs(errors[_STARTS:]), axis=0) + _LEAST_VARIANCE
    effects, errors = ((each[:_STARTS] / usual[None]) for each in (expected - without, errors))
    sizes = np.square(effects).sum(axis=-1)
    stands_out = sizes > _CLEAR**2
    ratios = 1 + (errors * effects).sum(axis=-1) / np.maximum(sizes, 1)
    soonest = ratios[np.arange(_STARTS), stands_out.argmax(axis=1)][stands_out.any(axis=1)]
    return float(np.quantile(soonest, _HIGH_GAIN_QUANTILE)) if len(soonest) else 1.0


def broken_shares(play: Play, spaces: Spaces, panel: Panel, timeline: Timeline) -> Float[np.ndarray, "judges limits"]:
    """The share of steps that break each of the limits in `spaces`. For a total, it is the share of episodes."""
    limits = Limits.of(spaces)
    if limits is None:
        return np.zeros((len(play.rewards), 0))
    names = (*panel.signals.actions, *panel.signals.outcomes)
    starts = np.flatnonzero(timeline.beginnings(spaces, panel.episode_steps))
    shares = []
    for observations, actions, outcomes, _ in zip(*play, strict=True):
        info = dict(zip(names, (*actions.T, *outcomes.T), strict=True))
        values = limits.values([observations], actions, info, np)
        totals = np.add.reduceat(limits.summands(values, len(actions), np), starts)
        of_episodes = limits.excess(limits.blank_tally(len(starts), np)._replace(sums=totals), np)
        of_steps = limits.step_excess(values, len(actions), np)
        shares.append(np.where(limits.are_totals, (of_episodes > 0).mean(axis=0), (of_steps > 0).mean(axis=0)))
    return np.array(shares)


def errors_over_no_change(ensemble: Ensemble, held_out: Record) -> dict[str, float]:
    """For each state and outcome that varies, the error of free rollouts as a share of that of "nothing changes".

    That is the better of two guesses: its last value, and its mean. A model may beat them at either horizon, since
    dead time hides an action at first, and what was not logged hides it in the end.
    """
    varies = np.ptp(held_out.targets, axis=0) > 0
    starts, steps = long_stretches(held_out, ensemble.lags, max(_HORIZONS))
    rows = starts[:, None] + np.arange(steps)
    last_values = np.column_stack([held_out.states[starts], held_out.outcomes[starts - 1]])
    guesses = [
        ensemble.rolled_out(held_out, starts, steps).mean(axis=2),
        last_values[:, None],
        held_out.targets.mean(axis=0)[None, None],
    ]
    squares = np.array([np.square(guess - held_out.targets[rows], dtype=float).mean(axis=0) for guess in guesses])
    errors = np.sqrt([squares[:, :horizon].mean(axis=1) for horizon in _HORIZONS])
    shares = (errors[:, 0] / np.maximum(errors[:, 1:].min(axis=1), np.finfo(np.float32).tiny)).min(axis=0)
    names = (*ensemble.signals.states, *ensemble.signals.outcomes)
    return {name: float(share) for name, share, kept in zip(names, shares, varies, strict=True) if kept}


def long_stretches(
    record: Record, lags: int, steps: int, count: int = _STARTS
) -> tuple[Int[np.ndarray, " starts"], int]:
    """Starts that are evenly spread, and the steps that follow each. Those are fewer in a log of short pieces."""
    while len(record.starts(lags, steps)) < record.rows / 4 and steps > 1:
        steps //= 2
    starts = record.starts(lags, steps)
    return evenly(starts, count), steps


def evenly(rows: Int[np.ndarray, " rows"], count: int) -> Int[np.ndarray, " count"]:
    return rows[np.linspace(0, len(rows) - 1, count).astype(int)]


def free_moves(panel: Panel) -> dict[str, float]:
    """How often each action did what neither the rule nor the other actions explain.

    A number's move counts in full if it is a standard deviation, and otherwise by its square.
    """
    departures = panel.inferred.departures[~panel.record.held_out].astype(float)
    if isinstance(panel.signals.action_space, Choices):
        departures = np.diff(departures, axis=0).clip(min=0)
    moves = {}
    for place, name in enumerate(panel.signals.actions):
        own = departures[:, place]
        others = np.delete(departures, place, axis=1)
        unexplained = own - others @ np.linalg.lstsq(others, own)[0]
        moves[name] = float(np.minimum(unexplained**2, 1).sum())
    return moves


def straying(play: Play, panel: Panel) -> Straying:
    """Measures states, disturbances and actions, at a step and the one before, by their Mahalanobis distance."""
    seen = panel.seen
    logged = _pairs(observations_of(seen), seen.actions, panel.signals)[~seen.first[1:]]
    scale = Scale.of(logged)
    variances, axes = np.linalg.eigh(np.cov(scale.standard(logged), rowvar=False))

    def distances(pairs: np.ndarray) -> np.ndarray:
        return (np.square(scale.standard(pairs) @ axes) / (variances + _LEAST_VARIANCE)).sum(axis=-1)

    played = distances(_pairs(play.observations, play.actions, panel.signals))
    is_far = ~(played <= np.quantile(distances(logged), _USUAL_QUANTILE))
    return Straying(float(is_far.mean()), np.pad(is_far, [(0, 0), (1, 0)]))


def _pairs(
    observations: Float[np.ndarray, "*batch steps features"],
    actions: Float[np.ndarray, "*batch steps actions"],
    signals: Signals,
) -> Float[np.ndarray, "*batch steps-1 columns"]:
    """Disturbances are the log's own, so only the present ones matter, for what goes with them."""
    moved = np.concatenate(
        [observations[..., : len(signals.states)], encoded(signals.action_space, actions, np)], axis=-1
    )
    disturbances = observations[..., 1:, len(signals.states) : -1]
    return np.concatenate([moved[..., 1:, :], moved[..., :-1, :], disturbances], axis=-1)


def _span_count(steps: int, step_seconds: float) -> int:
    """Spans are as near to whole days as they can be, since a policy may lose at night what it gains by day."""
    days = steps * step_seconds / 86_400
    if days < _LEAST_SPANS:
        return min(_SPANS, steps)
    return min(round(days / max(days // _SPANS, 1)), steps)
