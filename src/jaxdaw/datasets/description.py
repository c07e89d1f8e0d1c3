"""Says what was understood of a dataset, so that a user can see a misreading before it costs a run."""

import numpy as np
from jaxtyping import Float, Int

from jaxdaw.core.naming import component_names
from jaxdaw.core.spaces import Box, Choices, Spaces
from jaxdaw.datasets.dataset import Dataset
from jaxdaw.errors import printable

_MOST_LISTED = 12


def describe(dataset: Dataset) -> list[str]:
    """Describes a dataset's episodes, observations and actions, in lines for the terminal."""
    returns = dataset.returns()
    lengths = dataset.lengths
    held_out = dataset.held_out[dataset.starts]
    lines = [
        f"{dataset.name} has {lengths.sum():,} steps in {len(lengths):,} episodes of {lengths.min():,} to "
        f"{lengths.max():,}, of which {dataset.terminated.sum():,} terminate and {held_out.sum():,} are held out.",
        f"Their returns average {returns.mean():.5g}, from {returns.min():.5g} to {returns.max():.5g}.",
        _describe_observation(dataset.spaces),
        *_describe_actions(dataset)[:_MOST_LISTED],
        *dataset.notes,
    ]
    return [printable(line) for line in lines]


def _describe_observation(spaces: Spaces) -> str:
    text = f"An observation has {spaces.size:,} numbers"
    names = ", ".join(spaces.feature_names)
    if names:
        text += f", in this order: {names:.400}"
    return f"{text}."


def _describe_actions(dataset: Dataset) -> list[str]:
    """A line for each component of the action, which says what values the dataset covers."""
    space = dataset.spaces.action
    actions = dataset.action[dataset.acted]
    names = component_names(dataset.spaces) or [f"action[{index}]" for index in range(actions.shape[1])]
    lines = []
    for index, values in enumerate(actions.T):
        name = "The action" if actions.shape[1] == 1 else names[index]
        if isinstance(space, Choices):
            lines.append(f"{name} is discrete: {_shares_of_choices(space, index, values)}")
        else:
            lines.append(f"{name} is continuous, {_range_of_values(space, index, values)}")
    return lines


def _shares_of_choices(space: Choices, index: int, values: Int[np.ndarray, " steps"]) -> str:
    counts = np.bincount(values, minlength=space.sizes[index])
    numbered = zip(space.values[index], counts, strict=True)
    shares = [f"{choice:.7g} ({count / len(values):.1%})" for choice, count in numbered if count]
    if len(shares) > _MOST_LISTED:
        shares = [*shares[:_MOST_LISTED], "..."]
    text = f"{', '.join(shares)}."
    if not counts.all():
        text += f" {(counts == 0).sum()} of its {len(counts)} choices are never taken."
    return text


def _range_of_values(space: Box, index: int, values: Float[np.ndarray, " steps"]) -> str:
    centre, half_width = space.scaling()[:2, index]
    low, lower_quartile, upper_quartile, high = centre + half_width * np.quantile(values, [0, 0.25, 0.75, 1])
    return f"from {low:.4g} to {high:.4g}, half of it in {lower_quartile:.4g} to {upper_quartile:.4g}."
