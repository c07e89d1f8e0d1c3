"""Stacks an episode's latest images into one observation. Replay knows the layout, and stores each image once."""

from collections import deque

import numpy as np
from jaxtyping import Shaped


class FrameStack:
    """The latest `count` images. An environment holds one as `frame_stack`, and observes what `push` returns."""

    def __init__(self, count: int) -> None:
        self.count = count
        self._images: deque[np.ndarray] = deque(maxlen=count)

    def clear(self) -> None:
        self._images.clear()

    def push(self, image: Shaped[np.ndarray, "*image"]) -> Shaped[np.ndarray, "*image count"]:
        """Adds an image. It returns the latest ones, oldest first, and then zeros until there are enough."""
        self._images.append(image)
        padding = [np.zeros_like(image)] * (self.count - len(self._images))
        return np.stack([*self._images, *padding], axis=-1)
