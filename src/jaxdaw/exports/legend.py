"""Says which name belongs to which place, for those who wire an export into their own program."""

import itertools
import math

from jaxdaw.core.spaces import Choices, Spaces
from jaxdaw.errors import printable
from jaxdaw.policies.protocol import Policy
from jaxdaw.policies.q_policy import JointActions

NO_ACTION = -(2**31)
"""What ONNX and C give for an invalid observation. No space has this choice."""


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


def scores_combinations(policy: Policy) -> bool:
    """Whether it has a score for each combination of an action's components, and not for each choice of each."""
    return isinstance(getattr(policy, "actions", None), JointActions)


def score_names(policy: Policy, spaces: Spaces, count: int) -> list[str]:
    """What each of `count` scores is for. Another package's policy may have a number that says nothing."""
    space, labels = spaces.action, action_labels(spaces)
    parts = [f"action[{index}]" for index in range(math.prod(space.shape))]
    names = parts = [labels.get(part, part) for part in parts]
    if isinstance(space, Choices):
        values = [range(start, start + size) for start, size in zip(space.starts, space.sizes, strict=True)]
        choices = [[f"{part} = {value}" for value in own] for part, own in zip(parts, values, strict=True)]
        if not space.shape:
            names = [labels.get(f"action {value}", f"action {value}") for value in values[0]]
        elif scores_combinations(policy):
            names = [", ".join(combination) for combination in itertools.product(*choices)]
        else:
            names = list(itertools.chain(*choices))
    return names if len(names) == count else []
