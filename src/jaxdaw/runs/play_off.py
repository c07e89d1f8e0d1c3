"""At the end of a run, each seed's last and best policies play off, and the winner becomes its main policy."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from jaxtyping import Float

from jaxdaw.core.limits import breach_of, excess_of
from jaxdaw.core.outputs import BEST_POLICY, LAST_POLICY
from jaxdaw.core.steps import Episodes
from jaxdaw.runs.storage.checkpoint import Checkpoint
from jaxdaw.settings.fields import INT32_MAX

T = TypeVar("T")

# Each round plays the evaluation episodes of a tick that no run reaches, below the one that validation has.
_ROUND_TICKS = range(INT32_MAX - 1, INT32_MAX - 6, -1)
_CLEAR_STANDARD_ERRORS = 3
_LEAST_CLEAR_EPISODES = 10
# A reward of training that is this many times every return of a play-off did not come up in it.
_UNMET_REWARD = 10
# What did not happen in n episodes may still happen this many times in n, at 95% confidence.
_RULE_OF_THREE = 3


class PlayOff(NamedTuple):
    episodes: int
    """How many each policy played. There are none if the last policy is also the best."""
    last_return: float | None = None
    best_return: float | None = None
    figures: dict[str, float] | None = None
    """If the best policy won, its figures on the run's final evaluation episodes, which had no part in the choice."""
    margin: float = 0.0
    """The lead that the best policy needs, since it could be owed to a rare large loss that these episodes missed."""
    safer: str | None = None
    """The policy that broke the limits less, if one did. It wins, whatever the returns."""
    worst_margins: Sequence[float] | None = None
    """The last policy's and the best one's, if the run has a baseline. They count in place of the returns."""

    @property
    def winner(self) -> str:
        """A tie goes to the best policy, which did better in validation."""
        if self.safer is not None:
            return self.safer
        last, best = self.worst_margins or (self.last_return, self.best_return)
        if last is None or best is None or last + self.margin > best:
            return LAST_POLICY
        return BEST_POLICY


def play_off(
    last: T,
    best: T,
    play: Callable[[T, int], Episodes],
    largest_reward: float = 0,
    baseline: Callable[[int], Float[np.ndarray, "episodes scenarios"]] | None = None,
) -> PlayOff:
    """Both play the same rounds of episodes, until one is clearly ahead. `play` plays the episodes of a tick.

    `largest_reward` is the size of the largest that training met. The last policy has learned from it.
    `baseline` gives another policy's returns on the same episodes, if those take the scenarios in turn.
    """
    returns = np.zeros((2, 0))
    compared = returns
    excesses = []
    baselines = []
    for tick in _ROUND_TICKS:
        played = [play(last, tick), play(best, tick)]
        returns = np.hstack([returns, np.array([each.returns for each in played], float)])
        excesses.append(np.array([excess_of(each) for each in played]))
        compared = returns
        if baseline is not None:
            baselines.append(baseline(tick))
            compared = np.array([worst_margins(own, np.vstack(baselines)) for own in returns])
        # A rare breach may show in any round.
        if _is_clear(compared[0] - compared[1]) and not excesses[-1].size:
            break
    last_return, best_return = returns.mean(axis=1).tolist()
    episodes = returns.shape[1]
    is_unmet = largest_reward > _UNMET_REWARD * np.abs(returns).max()
    margin = _RULE_OF_THREE * largest_reward / episodes if is_unmet else 0.0
    result = PlayOff(episodes, last_return, best_return, margin=margin, safer=_safer(*np.hstack(excesses)))
    return result if baseline is None else result._replace(worst_margins=compared.mean(axis=1).tolist())


def worst_margins(returns: Any, baseline: Float[np.ndarray, "rounds scenarios"]) -> Float[np.ndarray, " rounds"]:
    """The margins in the scenario where their mean is lowest. The `returns` take the scenarios in turn."""
    margins = np.reshape(returns, baseline.shape) - baseline
    return margins[:, margins.mean(axis=0).argmin()]


def stored_play_offs(checkpoint: Checkpoint) -> dict[int, PlayOff]:
    """There are none unless the run ended at this checkpoint."""
    return {int(seed): PlayOff(**each) for seed, each in checkpoint.manifest.get("play_offs", {}).items()}


def winner_of(checkpoint: Checkpoint, seed: int) -> str:
    """The other name of the seed's main policy."""
    return stored_play_offs(checkpoint).get(seed, PlayOff(0)).winner


def _safer(last: np.ndarray, best: np.ndarray) -> str | None:
    """Only what happened counts, since a policy that merely comes near a limit must not lose to an idle one."""
    of_last, of_best = (breach_of(excess).observed for excess in (last, best))
    if of_last == of_best:
        return None
    return LAST_POLICY if of_last < of_best else BEST_POLICY


def _is_clear(differences: np.ndarray) -> bool:
    if len(differences) < _LEAST_CLEAR_EPISODES:
        return False
    standard_error = differences.std(ddof=1) / np.sqrt(len(differences))
    return bool(abs(differences.mean()) >= _CLEAR_STANDARD_ERRORS * standard_error)
