"""Weighs a policy against the rule in use. A policy is better only if the log gives no ground for doubt."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxdaw.core.spaces import Box, Spaces
from jaxdaw.envs.simulator.gain import high_gain
from jaxdaw.policies.player import Player
from jaxdaw.runs.verdicts import evidence, log_checks
from jaxdaw.runs.verdicts.advice import step_test, visit_test
from jaxdaw.runs.verdicts.panel import Panel
from jaxdaw.runs.verdicts.playing import Play, play, play_inferred, timeline_of
from jaxdaw.runs.verdicts.verdict import INFERRED, Answer, Verdict
from jaxdaw.settings.expressions import parse_expression
from jaxdaw.settings.limits import parse_limit

LEAST_MOVES = 40
MOST_ERROR = 0.95
_MOST_OUTSIDE_LOG = 0.5
MOST_SHORTFALL = 0.25
# The interval is widened by a shortfall. The inferred rule may have more, since it cannot be another rule by mistake.
MOST_INFERRED_SHORTFALL = 0.5
_JUDGES_FOR_DISSENT = 6
# A loop must stay ahead at the gain that the log shows one time in five, and this much above.
_GAIN_QUANTILE = 0.8
_GAIN_MARGIN = 1.1
# A policy may break a limit at this share of steps more than the rule does. Beyond that, no judge is overruled.
_LEEWAY = 0.002


class Doubt(NamedTuple):
    reason: str
    test: str


class Heard(NamedTuple):
    """What a policy did under the judges."""

    play: Play
    player: Player
    spaces: Spaces
    doubts: tuple[Doubt, ...] = ()
    """Those that come from how the policy was made, and not from its play."""


class Reference(NamedTuple):
    """The rule in use, as the judges play it."""

    name: str
    play: Play
    sizes: Float[np.ndarray, " judges"]
    """The mean size of its rewards, which is its cost if none is above 0."""
    shortfalls: Float[np.ndarray, " judges"]
    """How much less it earns than the log did in automatic, as a share of that size."""

    @property
    def shortfall(self) -> float:
        return _most(self.shortfalls)

    @property
    def gives_back_log(self) -> bool:
        return self.shortfall <= (MOST_INFERRED_SHORTFALL if self.name == INFERRED else MOST_SHORTFALL)


class _Saving(NamedTuple):
    value: float
    low: float
    high: float

    def __str__(self) -> str:
        interval = f"a 95% interval of {self.low:.1%} to {self.high:.1%}"
        return f"Under the judges its saving is {self.value:.1%}, with {interval}."


class _Breach(NamedTuple):
    limit: str
    policy: Float[np.ndarray, " judges"]
    """The share of steps that break it."""
    rule: Float[np.ndarray, " judges"]

    @property
    def is_feared(self) -> bool:
        return bool(np.any(self.policy - self.rule > _LEEWAY))

    @property
    def is_sure(self) -> bool:
        return _least(self.policy - self.rule) > _LEEWAY

    def __str__(self) -> str:
        breaks = self.policy - self.rule > _LEEWAY
        return (
            f"Under {breaks.sum()} of {len(breaks)} judges it breaks the limit {self.limit} "
            f"{np.median(self.policy[breaks]):.1%} of the time, and the rule {np.median(self.rule[breaks]):.1%}."
        )


class Hearing:
    """It keeps what the verdicts on one log share."""

    def __init__(self, panel: Panel) -> None:
        self.panel = panel
        self.timeline = timeline_of(panel)

    def hear(self, player: Player, spaces: Spaces) -> Heard:
        """The player must fit `spaces`, which carry the limits."""
        return Heard(play(self.panel, self.timeline, player, spaces), player, spaces)

    def reference(self, name: str, played: Play) -> Reference:
        logged, judged = evidence.calm_rewards(played, self.panel, self.timeline)
        sizes = np.abs(played.rewards).mean(axis=1, dtype=float)
        sizes = np.where(sizes > 0, sizes, abs(logged) or 1.0)
        return Reference(name, played, sizes, (logged - judged) / sizes)

    @functools.cached_property
    def inferred(self) -> Reference:
        return self.reference(INFERRED, play_inferred(self.panel, self.timeline))

    @functools.cached_property
    def errors(self) -> dict[str, float]:
        """The judges' errors beside "nothing changes", in each state and outcome that the reward or a limit reads."""
        signals = self.panel.signals
        formulas = [parse_expression(signals.reward, "reward"), *map(parse_limit, signals.limits)]
        read = {name for formula in formulas for name in formula.names}
        errors = log_checks.errors_over_no_change(self.panel.judges, self.panel.held_out)
        return {name: error for name, error in errors.items() if name in read} or errors

    @functools.cached_property
    def moves(self) -> dict[str, float]:
        return log_checks.free_moves(self.panel)

    @functools.cached_property
    def doubts_of_log(self) -> list[Doubt]:
        """Those that hold for every policy."""
        doubts = []
        if still := {name: count for name, count in self.moves.items() if count < LEAST_MOVES}:
            counts = " and ".join(f"{count:.0f} of {name}" for name, count in still.items())
            reason = (
                "The action hardly varies given the state, so its effect cannot be told from what made the rule act: "
                f"{LEAST_MOVES} moves that the rule does not explain are needed, and the log has {counts}."
            )
            doubts.append(Doubt(reason, step_test(self.panel, list(still))))
        if poor := {name: error for name, error in self.errors.items() if not error <= MOST_ERROR}:
            shares = " and ".join(f"{error:.0%} (in {name})" for name, error in poor.items())
            reason = (
                f'The model is no better than "nothing changes": its error is {shares} of that guess\'s. '
                "A disturbance may be missing from the description."
            )
            doubts.append(Doubt(reason, self._step_test))
        return doubts

    @property
    def outlook(self) -> list[str]:
        """What a user can expect of this log, before any policy is trained."""
        doubts = [*self.doubts_of_log, *self._doubts_of_rule(self.inferred)]
        if not doubts:
            return ["This log can give a verdict on a policy that stays near what was logged."]
        return ["This log cannot tell whether a policy is better.", *(each.reason for each in doubts), doubts[0].test]

    def side(self, policy: Heard, other: Heard) -> int:
        """1 if the judges put the first clearly ahead, -1 if clearly behind, and 0 if they or the log cannot tell."""
        strays = any(evidence.straying(each.play, self.panel).share > _MOST_OUTSIDE_LOG for each in (policy, other))
        if strays or policy.doubts or other.doubts or self.doubts_of_log:
            return 0
        _, lows, highs = self._leads(policy.play, other.play)
        return int(_least(lows) > 0) - int(_most(highs) < 0)

    def verdict(self, heard: Heard, rule: Reference) -> Verdict:
        saving = self._saving(heard.play, rule)
        straying = evidence.straying(heard.play, self.panel)
        doubts = [
            *heard.doubts,
            *self.doubts_of_log,
            *self._doubts_of_policy(heard.play, straying),
            *self._doubts_of_rule(rule),
        ]
        if saving.low > 0 and not doubts and self._rewards_tight_loops:
            stiffer = play(self.panel, self.timeline, heard.player, heard.spaces, self._high_gain)
            saving = saving._replace(low=min(saving.low, self._saving(stiffer, rule).low))
            doubts += self._doubts_of_gain(saving)
        shares = [
            evidence.broken_shares(each, heard.spaces, self.panel, self.timeline) for each in (heard.play, rule.play)
        ]
        breaches = list(map(_Breach, heard.spaces.limits, *(each.T for each in shares)))

        answer: Answer = "cannot tell"
        if not doubts and (saving.high < 0 or any(each.is_sure for each in breaches)):
            answer = "worse"
        elif not doubts and saving.low > 0 and not any(each.is_feared for each in breaches):
            answer = "better"
        reasons = [doubt.reason for doubt in doubts] + [str(each) for each in breaches if each.is_feared]
        if saving.high < 0 or not (doubts or saving.low > 0):
            reasons.append(str(saving))
        # No test should follow a policy over a limit.
        is_safe = heard.doubts or not any(each.is_feared for each in breaches)
        test = doubts[0].test if doubts and is_safe else self._step_test
        is_worth_a_test = answer == "cannot tell" and (bool(doubts) or saving.value > 0)
        return Verdict(
            answer,
            rule.name,
            *saving,
            reasons=reasons,
            test=test if is_worth_a_test else None,
            outside_limits=float(np.median(shares[0], axis=0).max(initial=0)),
            outside_log=straying.share,
        )

    def _saving(self, policy: Play, rule: Reference) -> _Saving:
        """Whatever part of the log's own figures the rule misses under a judge may be an error in the saving."""
        savings, lows, highs = (each / rule.sizes for each in self._leads(policy, rule.play))
        low = _least(lows - rule.shortfalls.clip(min=0))
        high = _most(highs - rule.shortfalls.clip(max=0))
        is_cost = max(policy.rewards.max(), rule.play.rewards.max()) <= 0
        return _Saving(float(np.median(savings)), low, min(high, 1.0) if is_cost else high)

    @property
    def _rewards_tight_loops(self) -> bool:
        """A swing in a state costs nothing if the reward reads none."""
        signals = self.panel.signals
        read = parse_expression(signals.reward, "reward").names
        return isinstance(signals.action_space, Box) and any(name in read for name in signals.states)

    @functools.cached_property
    def _high_gain(self) -> float:
        return _GAIN_MARGIN * max(high_gain(self.panel.judges, self.panel.record, _GAIN_QUANTILE), 1)

    @property
    def _step_test(self) -> str:
        return step_test(self.panel, self.panel.signals.actions)

    def _doubts_of_policy(self, policy: Play, straying: evidence.Straying) -> Iterator[Doubt]:
        if straying.share > _MOST_OUTSIDE_LOG:
            reason = (
                f"The policy leaves what was logged: {straying.share:.0%} of its steps are further from the log's "
                "middle than 99% of the log's own."
            )
            yield Doubt(reason, visit_test(self.panel, policy, straying.is_far))

    def _doubts_of_gain(self, saving: _Saving) -> Iterator[Doubt]:
        """The judges have the plant's usual gain. Where the true one is higher, a tight loop swings."""
        if saving.low <= 0:
            reason = (
                f"It is ahead only by a tight loop. The plant may at times answer {self._high_gain:.1f} times as "
                "strongly as usual, and the lead is then lost."
            )
            yield Doubt(reason, self._step_test)

    def _doubts_of_rule(self, rule: Reference) -> Iterator[Doubt]:
        if not rule.gives_back_log:
            remedy = "Name your own with --against." if rule.name == INFERRED else "Is it the one that was in use?"
            reason = (
                f"Under the judges, {rule.name} does not give back the log's figures: it earns "
                f"{rule.shortfall:.0%} less than the rows in automatic did. {remedy}"
            )
            yield Doubt(reason, self._step_test)

    def _leads(self, policy: Play, other: Play) -> evidence.Interval:
        return evidence.leads(policy, other, self.timeline, self.panel.signals.step_seconds)


def _least(by_judge: Float[np.ndarray, " judges"]) -> float:
    """Among six judges or more, one may dissent."""
    return float(np.sort(by_judge)[int(len(by_judge) >= _JUDGES_FOR_DISSENT)])


def _most(by_judge: Float[np.ndarray, " judges"]) -> float:
    return 0.0 - _least(-by_judge)
