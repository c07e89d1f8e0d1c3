"""Draws scenarios more often where the policy's margin over the baseline is low.

It feeds learning, so it has a period and episodes of its own, and no setting of evaluation reaches it.
"""

import jax
import numpy as np
from jaxtyping import Float

from jaxdaw.core.outputs import MAIN_POLICY
from jaxdaw.envs.host.placement import Placement
from jaxdaw.runs.evaluation.evaluator import Evaluator
from jaxdaw.runs.execution.seed_pool import SeedPool

_BY_WEIGHT = 0.2
"""So many of the episodes are drawn by the scenarios' own weights, whatever the margins."""
# A scenario that has been easy for long must be able to come back.
_LEAST_FOCUS = 0.01
_MOST_STEPS = 10_000


def rebalanced(
    shares: Float[np.ndarray, " scenarios"],
    weights: Float[np.ndarray, " scenarios"],
    margins: Float[np.ndarray, "rounds scenarios"],
    count: int,
) -> Float[np.ndarray, " scenarios"]:
    """The `count`th step of multiplicative weights (Freund and Schapire 1997), in a unit that the margins set."""
    means = margins.mean(axis=0)
    unit = np.sqrt(means.var() + margins.var(axis=0, ddof=1).mean() / len(margins))
    if not 0 < unit < np.inf:
        return shares
    focus = np.maximum((shares - _BY_WEIGHT * weights) / (1 - _BY_WEIGHT), _LEAST_FOCUS / len(shares))
    focus = focus * np.exp((means.mean() - means) / unit / np.sqrt(count))
    return _BY_WEIGHT * weights + (1 - _BY_WEIGHT) * focus / focus.sum()


class Rebalancer:
    def __init__(self, pool: SeedPool, placement: Placement | None) -> None:
        plan = pool.plan
        env = plan.task.env
        assert env is not None and plan.program.draws is not None and plan.against is not None
        self.pool = pool
        self.against = plan.against
        self.draws = plan.program.draws
        episodes = self.draws.block_rounds * len(self.draws.scenarios)
        self.evaluator = Evaluator(env, episodes, _MOST_STEPS, placement=placement, device=pool.shares[0].device)
        pool.cleanup.callback(self.evaluator.close)

    def rebalance(self, count: int) -> None:
        for batch in self.pool.batches:
            shares = np.array(batch.states.shares)
            for row, seed in enumerate(batch.seeds):
                if seed in self.pool.healthy:
                    shares[row] = rebalanced(shares[row], self.draws.weights, self._margins(seed, count), count)
            batch.states = batch.states._replace(shares=jax.device_put(shares, batch.device))

    def _margins(self, seed: int, count: int) -> Float[np.ndarray, "rounds scenarios"]:
        seeds = self.draws.in_turn([seed, count], self.draws.block_rounds)
        played = self.evaluator.from_seeds(self.pool.policies[seed][MAIN_POLICY], seeds.ravel(), _MOST_STEPS)
        margins = played.episodes.returns - self.against.returns(self.evaluator.env, seeds.ravel(), _MOST_STEPS)
        return np.asarray(margins, float).reshape(seeds.shape)
