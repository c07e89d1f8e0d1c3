"""Whether an export's answer to one observation is its policy's, to within rounding."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from jaxdaw.core.spaces import Box, Choices, Spaces
from jaxdaw.exports.cases import Case
from jaxdaw.exports.runners import Answer

Verdict = Literal["same", "tie", "different"]


@dataclass(frozen=True)
class Agreement:
    spaces: Spaces
    scores_combinations: bool
    """Whether there is a score for each combination of an action's components, and not for each choice of each."""
    action_tolerance: float
    """As a share of a continuous action's range."""
    score_tolerance: float
    computes_scores: bool
    """A single tree only looks its scores up, so rounding cannot excuse another choice."""

    def verdict(self, case: Case, wanted: Answer, given: Answer) -> Verdict:
        if wanted.action is None or given.action is None:
            return "same" if wanted.action is given.action else "different"
        if wanted.action.shape != given.action.shape or wanted.outside != given.outside:
            return "different"
        margin = self.score_tolerance
        if wanted.scores is not None and given.scores is not None:
            # Both give minus infinity for a forbidden choice.
            differs = wanted.scores != given.scores
            error = np.abs(wanted.scores[differs] - given.scores[differs]).max(initial=0)
            if not error <= self.score_tolerance:
                return "different"
            margin = 2 * error
        space = self.spaces.action
        if isinstance(space, Box) and np.dtype(space.dtype).kind == "f":
            return "same" if self._are_close(space, wanted.action, given.action) else "different"
        if (wanted.action == given.action).all():
            return "same"
        if not self.computes_scores or wanted.scores is None or wanted.outside:
            return "different"
        if isinstance(space, Box):
            is_tie = _rounds_either_way(space, wanted.scores, given.action, margin)
        else:
            is_tie = self._choices_tie(space, case, wanted.scores, wanted.action, given.action, margin)
        return "tie" if is_tie else "different"

    def _are_close(self, space: Box, wanted: np.ndarray, given: np.ndarray) -> bool:
        centre, half_width, _, _ = space.scaling()
        size = np.maximum(half_width, np.abs(wanted - centre))
        slack = self.action_tolerance * size + 1e-6 * np.abs(wanted)
        return bool((np.abs(wanted - given) <= slack).all())

    def _choices_tie(
        self, space: Choices, case: Case, scores: np.ndarray, wanted: np.ndarray, given: np.ndarray, margin: float
    ) -> bool:
        """Whether the export's choice is allowed, and scores within `margin` of the policy's."""
        if not all(value in values for value, values in zip(given.tolist(), space.values, strict=True)):
            return False
        wanted = np.asarray(space.to_agent(wanted))  # pyright: ignore[reportArgumentType]
        given = np.asarray(space.to_agent(given))  # pyright: ignore[reportArgumentType]
        first_choices = np.cumsum([0, *space.sizes[:-1]])
        allowed = case.allowed(self.spaces)
        if allowed is not None and (allowed[first_choices + wanted] & ~allowed[first_choices + given]).any():
            return False
        if self.scores_combinations:
            table = scores.reshape(space.sizes)
            return bool(table[tuple(wanted)] - table[tuple(given)] <= margin)
        if len(scores) != sum(space.sizes):
            return False
        return bool((scores[first_choices + wanted] - scores[first_choices + given] <= margin).all())


def _rounds_either_way(space: Box, scores: np.ndarray, given: np.ndarray, margin: float) -> bool:
    """Whether a Box of whole numbers could round the policy's action to the export's."""
    centre, half_width, low, high = space.scaling()
    unrounded = np.clip(centre + half_width * scores, low, high)
    return bool((np.abs(unrounded - given) <= 0.5 + margin * half_width).all())
