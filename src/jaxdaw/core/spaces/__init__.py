"""What an environment shows and accepts, in a form that is hashable and can be stored as JSON.

Inside jaxdaw an observation is a tuple with one array for each Box or discrete space in it, however they
were nested. A discrete action is a vector of indices from 0, and a continuous one is a vector in which -1
and 1 stand for the bounds. `Spaces` converts both to and from the environment's own form.
"""

from jaxdaw.core.spaces.added import Added, Tracked
from jaxdaw.core.spaces.box import MOST_SLACK, RULES, Box, RawAction
from jaxdaw.core.spaces.choices import Choices
from jaxdaw.core.spaces.joined import MASK_KEY, Observation, Path, Space, Spaces, blank_action, name_of, part_at

__all__ = [
    "MASK_KEY",
    "MOST_SLACK",
    "RULES",
    "Added",
    "Box",
    "Choices",
    "Observation",
    "Path",
    "RawAction",
    "Space",
    "Spaces",
    "Tracked",
    "blank_action",
    "name_of",
    "part_at",
]
