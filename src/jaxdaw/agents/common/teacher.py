"""What an agent may ask of a teacher that it did not train. It gets one as the part `teacher`."""

from typing import Protocol

import numpy as np
from jaxtyping import Float

from jaxdaw.core.steps import Percept


class Teacher(Protocol):
    def labels(self, percepts: Percept) -> Float[np.ndarray, "time envs outputs"]:
        """On the host, for stretches of play: a flag for each choice, or a continuous action as an agent gives it."""
        ...
