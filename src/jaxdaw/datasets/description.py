"""What was understood of a log, in words, so that a user can see a misreading before it costs a run."""

import numpy as np

from jaxdaw.core.spaces import Choices
from jaxdaw.datasets.dataset import Dataset
from jaxdaw.errors import printable

_MOST_LISTED = 12


def describe(dataset: Dataset) -> list[str]:
    returns, lengths, spaces, held = (
        dataset.returns(),
        dataset.lengths,
        dataset.spaces,
        dataset.held_out[dataset.starts],
    )
    names = ", ".join(spaces.feature_names)
    lines = [
        f"{dataset.name} has {lengths.sum():,} steps in {len(lengths):,} episodes of {lengths.min():,} to "
        f"{lengths.max():,}, of which {dataset.terminated.sum():,} terminate and {held.sum():,} are held out.",
        f"Their returns average {returns.mean():.5g}, from {returns.min():.5g} to {returns.max():.5g}.",
        f"An observation has {spaces.size:,} numbers" + f", in this order: {names:.400}" * bool(names) + ".",
        *_coverage(dataset)[:_MOST_LISTED],
        *dataset.notes,
    ]
    return list(map(printable, lines))


def _coverage(dataset: Dataset) -> list[str]:
    space, lines, actions = dataset.spaces.action, [], dataset.action[dataset.acted]
    for index, values in enumerate(actions.T):
        name = "The action" if actions.shape[1] == 1 else f"action[{index}]"
        if isinstance(space, Choices):
            counts = np.bincount(values, minlength=space.sizes[index])
            shares = [f"{n} ({x / len(values):.1%})" for n, x in enumerate(counts, space.starts[index]) if x]
            more = ", ..." * bool(shares[_MOST_LISTED:])
            unseen = f" {(counts == 0).sum()} of its {len(counts)} choices are never taken." * (not counts.all())
            lines.append(f"{name} is discrete: {', '.join(shares[:_MOST_LISTED])}{more}.{unseen}")
        else:
            centre, half_width = space.scaling()[:2, index]
            low, lower, upper, high = centre + half_width * np.quantile(values, [0, 0.25, 0.75, 1])
            lines.append(
                f"{name} is continuous, from {low:.4g} to {high:.4g}, half of it in {lower:.4g} to {upper:.4g}."
            )
    return lines
