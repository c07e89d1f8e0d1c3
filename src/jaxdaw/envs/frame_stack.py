"""Observations that are an episode's latest images. Replay knows their layout, and so stores each image once."""

from collections import deque

import numpy as np
from jaxtyping import Shaped


class FrameStack:
    """An environment holds one as `frame_stack`, and returns what `push` gives as its observation."""

    def __init__(self, count: int) -> None:
        self.count = count
        self._images: deque[np.ndarray] = deque(maxlen=count)

    def clear(self) -> None:
        self._images.clear()

    def push(self, image: Shaped[np.ndarray, "*image"]) -> Shaped[np.ndarray, "*image count"]:
        """The latest images, oldest first, and then zeros until there are enough."""
        self._images.append(image)
        return np.stack([*self._images, *[np.zeros_like(image)] * (self.count - len(self._images))], axis=-1)
