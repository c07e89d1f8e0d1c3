"""The coordinates in which laws are searched for: a step of 1 in any moves the action by about its half-range."""

from typing import NamedTuple

import numpy as np
import scipy.linalg
from jaxtyping import Bool, Float

from jaxdaw.agents.tree_search.rounding import roundest_within
from jaxdaw.core.spaces import Box, Spaces
from jaxdaw.networks.trees.interpreter import Rows
from jaxdaw.policies.law import Law, error_columns

Point = Float[np.ndarray, " size"]
"""A law in a frame's coordinates: its gains, flattened, and then its limit."""

# A feature whose spread is below this share of its size varies by rounding alone.
_LEAST_SPREAD = 1e-5
# The share of an episode in which a usual error, at an integral gain of 1, moves the action by its half-range.
_INTEGRAL_SHARE = 0.1
# It bounds how far the search favours gains that cancel each other.
_RIDGE = 0.2


class Frame(NamedTuple):
    """The terms are those of a row of `Law.gains`."""

    centres: Float[np.ndarray, "2 terms"]
    """The features' means, overall and where the test holds. The other terms have zero."""
    widths: Float[np.ndarray, " terms"]
    used: Bool[np.ndarray, " terms"]
    action_centres: Float[np.ndarray, " actions"]
    action_widths: Float[np.ndarray, " actions"]
    test: Float[np.ndarray, " features"]

    @staticmethod
    def of(x: Rows, spaces: Spaces, episode_steps: int, test: Float[np.ndarray, " features"] | None = None) -> "Frame":
        """`x` holds observations like those that the laws will meet."""
        assert isinstance(spaces.action, Box)
        errors = list(error_columns(spaces))
        means = x.mean(axis=0)
        used = x.std(axis=0) > _LEAST_SPREAD * np.abs(means)
        for pair in spaces.tracked:
            # The error stands in for what is measured, and the law's own integral for the error's clamped sum.
            used[[pair.measured, pair.sum]] = False
            means[[pair.error, pair.change]] = 0
        spreads = np.sqrt(((x - means) ** 2).mean(axis=0))
        sums = spreads[errors] * max(_INTEGRAL_SHARE * episode_steps, 1)
        widths = np.concatenate([[1], spreads, sums])
        centres = np.concatenate([[0], means, np.zeros(len(errors))])
        action_centres, action_widths, _, _ = spaces.action.scaling().astype(float)
        return Frame(
            centres=np.stack([centres, centres]),
            widths=np.where(widths > 0, widths, 1),
            used=np.concatenate([[True], used, sums > 0]),
            action_centres=action_centres,
            action_widths=np.where(action_widths > 0, action_widths, 1),
            test=np.zeros(x.shape[1]) if test is None else test,
        )

    def centred_on(self, x: Rows) -> "Frame":
        """`x` holds observations at which the test holds."""
        centres = np.array(self.centres)
        features = slice(1, 1 + x.shape[1])
        centres[1, features] = np.where(centres[0, features] != 0, x.mean(axis=0), 0)
        return self._replace(centres=centres)

    @property
    def free(self) -> Bool[np.ndarray, " size"]:
        is_scheduled = self.test.any()
        by_set = np.array([self.used, self.used & is_scheduled])
        return np.append(np.broadcast_to(by_set[:, None], self._shape), is_scheduled)

    @property
    def droppable(self) -> Bool[np.ndarray, " size"]:
        """All but the first set's constants and the limit. That goes with the last of the second set."""
        droppable = np.ones(self._shape, bool)
        droppable[0, :, 0] = False
        return np.append(droppable, False)

    def covariance(self, x: Rows) -> Float[np.ndarray, "size size"]:
        """Makes steps in all directions move the action about equally, though features go together."""
        features = slice(1, 1 + x.shape[1])
        scaled = (x - self.centres[0, features]) / self.widths[features] * self.used[features]
        moments = np.eye(len(self.widths))
        moments[features, features] = scaled.T @ scaled / len(x)
        row = (1 + _RIDGE) * np.linalg.inv(moments + _RIDGE * np.eye(len(moments)))
        return np.asarray(scipy.linalg.block_diag(*[row] * (2 * len(self.action_widths)), 1))

    def law(self, point: Point, slack: float = 0) -> Law:
        """Each number is given as few digits as it can have within `slack` of its coordinate."""

        def rounded(values: np.ndarray, units: np.ndarray) -> np.ndarray:
            return np.vectorize(roundest_within)(values, slack * units) if slack else values

        units = self.action_widths[:, None] / self.widths
        exact = np.asarray(point[:-1], float).reshape(self._shape) * units
        gains = np.array(rounded(exact, units))
        gains[..., 0] = rounded(exact[..., 0] + self._offsets(gains), self.action_widths)
        test = self.test * gains[1].any()
        centre, width = self._limit_units()
        return Law(gains, test, np.array(rounded(np.array(centre + width * point[-1]), np.array(width)) * test.any()))

    def point(self, law: Law) -> Point:
        gains = np.array(law.gains, float)
        gains[..., 0] -= self._offsets(gains)
        centre, width = self._limit_units()
        return np.append(gains * self.widths / self.action_widths[:, None], (law.limit - centre) / width)

    @property
    def _shape(self) -> tuple[int, int, int]:
        return 2, len(self.action_widths), len(self.widths)

    def _offsets(self, gains: Float[np.ndarray, "2 actions terms"]) -> Float[np.ndarray, "2 actions"]:
        """The constants under which these gains give the middle action at the features' means."""
        return np.outer([1, 0], self.action_centres) - (gains * self.centres[:, None]).sum(axis=2)

    def _limit_units(self) -> tuple[float, float]:
        features = slice(1, 1 + len(self.test))
        return float(self.test @ self.centres[0, features]), float(np.abs(self.test) @ self.widths[features]) or 1.0
