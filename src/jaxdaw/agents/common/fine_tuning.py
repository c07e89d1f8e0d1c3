"""The optional hook through which a new run starts from the weights of a stored one."""

from fnmatch import fnmatchcase
from typing import Any, Protocol

from jaxtyping import Array, Int

from jaxdaw.agents.common.mode import RunMode
from jaxdaw.core.normalisation import Normaliser
from jaxdaw.core.steps import select

OBSERVATION_SCALE = ("normalise_observations", "scale_by_bounds", "observation_centres", "observation_widths")
"""The settings that say how observations are scaled before a network reads them."""

# These say how weights were trained, and not what they mean.
_TRAINING_SUFFIXES = ("_rate", ".split_kl", ".precision", ".initialiser")


class FineTunes(Protocol):
    """An agent with these methods can start a new run from a stored one."""

    def start_from(self, state: Any, source: Any) -> Any:
        """Returns the fresh `state` with the weights and statistics of `source`, and so with its main policy.

        It is a pure function. `source` is one seed's state in a run of the same agent, whose other sizes may
        differ, and in which the arrays of the optional state are `None`.
        """

    def inherits(self, setting: str) -> bool:
        """Says whether the weights fix the setting with this dotted name, so that it must stay as in the source."""
        ...


def is_among(setting: str, *groups: str) -> bool:
    """Says whether `setting` is one of `groups` or lies within one, unless it only says how weights were trained."""
    within = any(fnmatchcase(f"{setting}.", f"{group}.*") for group in groups)
    return within and not setting.endswith(_TRAINING_SUFFIXES)


def held_until_learning(old: Normaliser, moved: Normaliser, updates: Int[Array, ""], mode: RunMode) -> Normaliser:
    """Returns the `moved` statistics, except that fine-tuning keeps the `old` ones until its first update.

    Inherited statistics that moved before the weights do would change a policy that has learned nothing.
    """
    if mode.fine_tuning:
        return select(updates > 0, moved, old)
    return moved
