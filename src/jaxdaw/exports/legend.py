"""Says which name and place belong to each number of an export, for those who wire it into their own program."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from jaxdaw.core.spaces import Choices, Space, Spaces
from jaxdaw.errors import printable
from jaxdaw.policies.protocol import Policy
from jaxdaw.policies.q_policy import JointActions
from jaxdaw.policies.trained_range import TrainedRange

NO_ACTION = -(2**31)
"""The action that ONNX and C give for an invalid observation. No space has this choice."""
FALLBACK_INPUT = "fallback"
"""What ONNX and C call the action of the caller's own rule."""


def part_places(spaces: Spaces) -> list[range]:
    """Returns where each part lies in the flattened observation."""
    sizes = [math.prod(space.shape) for space in spaces.observation]
    edges = itertools.accumulate(sizes, initial=0)
    return [range(start, stop) for start, stop in itertools.pairwise(edges)]


def choice_blocks(space: Choices) -> list[tuple[Sequence[float], int]]:
    """Returns, for each component of an action, its values and the place of its first score."""
    return list(zip(space.values, itertools.accumulate(space.sizes, initial=0), strict=False))


def has_whole_actions(space: Space) -> bool:
    return not np.issubdtype(space.dtype, np.floating)


def gives_integers(space: Space) -> bool:
    """Says whether C gives the action as `int`. A Box, and choices such as 0, 0.5 and 1, are given as `float`."""
    return isinstance(space, Choices) and has_whole_actions(space)


def action_labels(spaces: Spaces) -> dict[str, str]:
    """Maps each value of a Discrete action, as `action 3`, or each element of another, as `action[3]`, to its name.

    The result is empty unless the environment names them all.
    """
    space = spaces.action
    if isinstance(space, Choices) and not space.shape:
        labels = [f"action {value}" for value in space.values[0]]
    else:
        labels = _element_labels(space)
    if len(labels) != len(spaces.action_names):
        return {}
    return dict(zip(labels, spaces.action_names, strict=True))


def action_legend(spaces: Spaces) -> list[str]:
    return [f"{label} is {printable(name)}" for label, name in action_labels(spaces).items()]


def range_legend(trained: TrainedRange | None, spaces: Spaces) -> list[str]:
    if trained is None:
        return []
    return ["The fallback acts in its place, unless all of these hold:", *trained.describe(spaces)]


def scores_combinations(policy: Policy) -> bool:
    """Says whether a policy scores each combination of an action's components, and not each choice of each."""
    return isinstance(getattr(policy, "actions", None), JointActions)


def score_names(policy: Policy, spaces: Spaces, count: int) -> list[str]:
    """Says what each of a policy's `count` scores is for. Another package's policy may have scores with no names."""
    names = _usual_score_names(policy, spaces)
    return names if len(names) == count else []


def _usual_score_names(policy: Policy, spaces: Spaces) -> list[str]:
    space = spaces.action
    names = action_labels(spaces)
    elements = [names.get(label, label) for label in _element_labels(space)]
    if not isinstance(space, Choices):
        return elements
    components = space.values
    if not space.shape:
        labels = [f"action {value}" for value in components[0]]
        return [names.get(label, label) for label in labels]
    choices = [
        [f"{element} = {value}" for value in values] for element, values in zip(elements, components, strict=True)
    ]
    if scores_combinations(policy):
        return [", ".join(combination) for combination in itertools.product(*choices)]
    return list(itertools.chain.from_iterable(choices))


def _element_labels(space: Space) -> list[str]:
    return [f"action[{index}]" for index in range(math.prod(space.shape))]
