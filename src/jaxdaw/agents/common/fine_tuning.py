"""The optional hook through which a new run starts from the weights of a stored one."""

from fnmatch import fnmatchcase
from typing import Any, Protocol

from jaxtyping import Array, Int

from jaxdaw.agents.common.mode import RunMode
from jaxdaw.core.normalisation import Normaliser
from jaxdaw.core.steps import select

OBSERVATION_SCALE = "normalise_observations scale_by_bounds observation_centres observation_widths"


class FineTunes(Protocol):
    def start_from(self, state: Any, source: Any) -> Any:
        """A fresh `state` with the weights and statistics of `source`, so that its main policy is the source's.

        It is a pure function. `source` is one seed's state in a run of the same agent, whose other sizes may
        differ, and in which the arrays of the optional state are `None`.
        """

    def inherits(self, setting: str) -> bool:
        """Whether the weights fix the setting with this dotted name, so that it must be as it was in the source."""
        ...


def is_among(setting: str, groups: str) -> bool:
    """Whether it is one of `groups` or lies within one, and says what weights mean rather than how they were made."""
    within = any(fnmatchcase(f"{setting}.", f"{group}.*") for group in groups.split())
    return within and not setting.endswith(("_rate", ".precision", ".initialiser"))


def held_until_learning(old: Normaliser, moved: Normaliser, updates: Int[Array, ""], mode: RunMode) -> Normaliser:
    """Inherited statistics that moved before the weights do would change a policy that has learned nothing."""
    return select(updates > 0, moved, old) if mode.fine_tuning else moved
