"""Why a seed diverged, in the user's terms."""

import numpy as np

from jaxdaw.core.outputs import MAIN_POLICY
from jaxdaw.core.packing import named_leaves
from jaxdaw.runs.execution.seed_batch import Report

# Sums of the squares of numbers beyond this pass the largest float32.
_TOO_LARGE = 1e15


def divergence(report: Report, largest_reward: float, main: str | None) -> str:
    """What is not finite, and the likeliest remedy. `main` is the main policy's other name."""
    broken = [name for name, leaf in named_leaves(report.policies).items() if not np.isfinite(leaf).all()]
    sums = zip(report.metrics.names, np.asarray(report.metrics.metric_sums), strict=False)
    losses = [name for name, total in sums if "loss" in name and not np.isfinite(total)]
    what = "its loss or weights are not finite"
    culprits = []
    for policy in dict.fromkeys(name.partition(".")[0] for name in broken):
        shown = main if main and policy == MAIN_POLICY else policy
        culprits.append(f"the {shown} policy")
    culprits += [name for name in losses if name != "loss"]
    if len(report.policies) > 1 and culprits:
        verb = "are" if len(culprits) > 1 else "is"
        what = f"{' and '.join(culprits)} {verb} not finite"
    if largest_reward > _TOO_LARGE:
        remedy = f"A reward of size {largest_reward:.3g} is too large for float32. Scale or clip the rewards."
    elif report.largest_observation > _TOO_LARGE or any(".normaliser." in name for name in broken):
        remedy = f"An observation is too large for float32. Scale observations to below {_TOO_LARGE:.0e}."
    else:
        remedy = "A lower learning rate may help."
    return f"{what}. Its last good policy is kept. {remedy}"
