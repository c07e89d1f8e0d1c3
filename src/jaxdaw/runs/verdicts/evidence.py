"""What plays under the judges show: a lead, broken limits, and how far they stray from the log."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jaxdaw.core.intervals import interval_of_mean
from jaxdaw.core.limits import Limits
from jaxdaw.core.spaces import Spaces
from jaxdaw.envs.simulator.ensemble import Scale, encoded
from jaxdaw.envs.simulator.record import Signals
from jaxdaw.runs.verdicts.panel import Panel
from jaxdaw.runs.verdicts.playing import Play, Timeline
from jaxdaw.runs.verdicts.rule import observations_of
from jaxdaw.settings.expressions import parse_expression

_SPANS = 16
_LEAST_SPANS = 8
_USUAL_QUANTILE = 0.99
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
    """Neighbouring steps are alike, so the interval is over the means of long spans."""
    spans = np.array_split(gains, _span_count(gains.shape[1], step_seconds), axis=1)
    by_judge = np.transpose([span.mean(axis=1) for span in spans])
    lows, highs = np.transpose([interval_of_mean(means) for means in by_judge])
    return Interval(gains.mean(axis=1), lows, highs)


def calm_rewards(rule: Play, panel: Panel, timeline: Timeline) -> tuple[float, Float[np.ndarray, " judges"]]:
    """The mean reward of the log, and of the rule under each judge, in the calm steps."""
    columns = panel.held_out.columns(panel.signals)
    with np.errstate(all="ignore"):
        rewards = parse_expression(panel.signals.reward, "reward").value(columns, np)
    logged = np.broadcast_to(rewards, panel.held_out.rows)[timeline.rows]
    counts = timeline.is_calm & np.isfinite(logged)
    return float(logged[counts].mean(dtype=float)), rule.rewards[:, counts].mean(axis=1, dtype=float)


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
    count = len(signals.states)
    moved = np.concatenate([observations[..., :count], encoded(signals.action_space, actions, np)], axis=-1)
    disturbances = observations[..., 1:, count:-1]
    return np.concatenate([moved[..., 1:, :], moved[..., :-1, :], disturbances], axis=-1)


def _span_count(steps: int, step_seconds: float) -> int:
    """Spans are as near to whole days as they can be, since a policy may lose at night what it gains by day."""
    days = steps * step_seconds / 86_400
    if days < _LEAST_SPANS:
        return min(_SPANS, steps)
    return min(round(days / max(days // _SPANS, 1)), steps)
