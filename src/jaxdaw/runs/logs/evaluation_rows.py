"""The figures that `evaluations.csv` keeps of a set of episodes."""

import numpy as np

from jaxdaw.core.limits.evidence import LIMIT_FIGURES, excess_of, limit_column, limit_figures
from jaxdaw.core.spaces import Spaces
from jaxdaw.core.steps import Episodes

HUMAN_NORMALISED = "human_normalised"


def figure_names(spaces: Spaces) -> list[str]:
    names = ["return_mean", "return_std", "return_min", "return_max", "length_mean", "terminated"]
    if spaces.random_and_human:
        names.append(HUMAN_NORMALISED)
    return names + [limit_column(index, figure) for index in range(len(spaces.limits)) for figure in LIMIT_FIGURES]


def figures_of(episodes: Episodes, spaces: Spaces) -> dict[str, float]:
    """They have the digits that the log keeps, so that a resumed run sees the same."""
    returns = np.asarray(episodes.returns, float)
    figures = {
        "return_mean": returns.mean(),
        "return_std": returns.std(),
        "return_min": returns.min(),
        "return_max": returns.max(),
        "length_mean": np.asarray(episodes.lengths, float).mean(),
        "terminated": np.asarray(episodes.terminated, float).mean(),
        HUMAN_NORMALISED: spaces.human_normalised(returns.mean()),
    }
    for index, excess in enumerate(excess_of(episodes).T):
        figures |= {limit_column(index, figure): value for figure, value in limit_figures(excess).items()}
    return {name: float(f"{figures[name]:.7g}") for name in figure_names(spaces)}
