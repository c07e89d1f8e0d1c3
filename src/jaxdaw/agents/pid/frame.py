"""The coordinates in which laws are searched for: a step of 1 in any moves the action by about its half-range."""

import math
from typing import NamedTuple

import numpy as np
import scipy.linalg
from jaxtyping import Bool, Float

from jaxdaw.agents.tree_search.rounding import roundest_within
from jaxdaw.core.spaces import Box, Spaces
from jaxdaw.networks.trees.interpreter import Rows
from jaxdaw.policies.branches import Branches
from jaxdaw.policies.law import Law, error_columns

Point = Float[np.ndarray, " size"]
"""A law in a frame's coordinates: its gains, flattened, and then the limits of its tests."""

# A feature whose spread is below this share of its size varies by rounding alone.
_LEAST_SPREAD = 1e-5
# The share of an episode in which a usual error, at an integral gain of 1, moves the action by its half-range.
_INTEGRAL_SHARE = 0.1
# It bounds how far the search favours gains that cancel each other.
_RIDGE = 0.2


class Frame(NamedTuple):
    """The terms are those of a row of `Law.gains`."""

    centres: Float[np.ndarray, "sets terms"]
    """The features' means, overall and where each branch holds. The other terms have zero."""
    widths: Float[np.ndarray, " terms"]
    used: Bool[np.ndarray, " terms"]
    action_centres: Float[np.ndarray, " actions"]
    action_widths: Float[np.ndarray, " actions"]
    branches: Branches
    """All its laws have these tests, each with limits of its own."""

    @staticmethod
    def of(x: Rows, spaces: Spaces, episode_steps: int, branches: Branches) -> "Frame":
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
        branch_means = [x[holds].mean(axis=0) * (means != 0) if holds.any() else means for holds in branches.hold(x).T]
        action_centres, action_widths, _, _ = spaces.action.scaling().astype(float)
        return Frame(
            centres=np.pad([means, *branch_means], [(0, 0), (1, len(errors))]),
            widths=np.where(widths > 0, widths, 1),
            used=np.concatenate([[True], used, sums > 0]),
            action_centres=action_centres,
            action_widths=np.where(action_widths > 0, action_widths, 1),
            branches=branches,
        )

    @property
    def free(self) -> Bool[np.ndarray, " size"]:
        by_set = np.outer(np.append(True, self.branches.used), self.used)
        return np.append(np.broadcast_to(by_set[:, None], self._shape), self.branches.used)

    @property
    def droppable(self) -> Bool[np.ndarray, " size"]:
        """All but the first set's constants and the limits. A limit goes with the last gain of its branch."""
        droppable = np.ones(self._shape, bool)
        droppable[0, :, 0] = False
        return np.append(droppable, np.zeros_like(self.branches.used))

    def covariance(self, x: Rows) -> Float[np.ndarray, "size size"]:
        """Makes steps in all directions move the action about equally, though features go together."""
        features = slice(1, 1 + x.shape[1])
        scaled = (x - self.centres[0, features]) / self.widths[features] * self.used[features]
        moments = np.eye(len(self.widths))
        moments[features, features] = scaled.T @ scaled / len(x)
        row = (1 + _RIDGE) * np.linalg.inv(moments + _RIDGE * np.eye(len(moments)))
        rows = [row] * (len(self.centres) * len(self.action_widths))
        return np.asarray(scipy.linalg.block_diag(*rows, np.eye(len(self.branches.limits))))

    def law(self, point: Point, slack: float = 0) -> Law:
        """Each number is given as few digits as it can have within `slack` of its coordinate."""

        def rounded(values: np.ndarray, units: np.ndarray) -> np.ndarray:
            return np.vectorize(roundest_within, otypes=[float])(values, slack * units) if slack else values

        gain_coordinates, limit_coordinates = np.split(np.asarray(point, float), [math.prod(self._shape)])
        units = self.action_widths[:, None] / self.widths
        exact = gain_coordinates.reshape(self._shape) * units
        gains = np.array(rounded(exact, units))
        gains[..., 0] = rounded(exact[..., 0] + self._offsets(gains), self.action_widths)
        centres, widths = self._limit_units()
        branches = self.branches._replace(limits=rounded(centres + widths * limit_coordinates, widths))
        return Law(gains, branches.keeping(np.count_nonzero(gains[1:], axis=(1, 2)) > 0))

    def point(self, law: Law) -> Point:
        gains = np.array(law.gains, float)
        gains[..., 0] -= self._offsets(gains)
        centres, widths = self._limit_units()
        return np.append(gains * self.widths / self.action_widths[:, None], (law.branches.limits - centres) / widths)

    @property
    def _shape(self) -> tuple[int, int, int]:
        return len(self.centres), len(self.action_widths), len(self.widths)

    def _offsets(self, gains: Float[np.ndarray, "sets actions terms"]) -> Float[np.ndarray, "sets actions"]:
        """The constants under which these gains give the middle action at the features' means."""
        offsets = -(gains * self.centres[:, None]).sum(axis=2)
        offsets[0] += self.action_centres
        return offsets

    def _limit_units(self) -> tuple[Float[np.ndarray, " branches"], Float[np.ndarray, " branches"]]:
        """The mean and the spread of what each branch tests."""
        tests = self.branches.tests
        features = slice(1, 1 + tests.shape[1])
        spreads = np.abs(tests) @ self.widths[features]
        return tests @ self.centres[0, features], np.where(spreads > 0, spreads, 1)
