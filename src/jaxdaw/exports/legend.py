"""Says which name belongs to which place, for those who wire an export into their own program."""

import itertools
import math

from jaxdaw.core.spaces import Choices, Spaces
from jaxdaw.errors import printable


def part_places(spaces: Spaces) -> list[range]:
    """Where each part lies in the flattened observation."""
    edges = itertools.accumulate((math.prod(space.shape) for space in spaces.observation), initial=0)
    return [range(*pair) for pair in itertools.pairwise(edges)]


def action_labels(spaces: Spaces) -> dict[str, str]:
    """The name of each value of a Discrete action, as `action 3`, or of each element of another, as `action[3]`."""
    space, names = spaces.action, spaces.action_names
    if isinstance(space, Choices) and not space.shape:
        labels = [f"action {space.starts[0] + index}" for index in range(space.sizes[0])]
    else:
        labels = [f"action[{index}]" for index in range(math.prod(space.shape))]
    return dict(zip(labels, names, strict=True)) if len(labels) == len(names) else {}


def action_legend(spaces: Spaces) -> list[str]:
    return [f"{label} is {printable(name)}" for label, name in action_labels(spaces).items()]
