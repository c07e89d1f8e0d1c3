"""The user's own quantities, such as cost or wear: entries of the environment's info, as one figure an episode."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxdaw.errors import InputError, unknown

_FIGURES = {"total": np.sum, "mean": np.mean, "last": lambda values: values[-1], "max": np.max, "min": np.min}


class Quantity(NamedTuple):
    key: str
    figure: str = "total"

    @property
    def name(self) -> str:
        """As it is asked for."""
        return self.key if self.figure == "total" else f"{self.key}:{self.figure}"

    def of_episode(self, by_step: Float[np.ndarray, " steps"]) -> float:
        """Steps that lack the entry do not count. An episode with none has a total of 0, and no other figure."""
        given = by_step[~np.isnan(by_step)]
        return float(_FIGURES[self.figure](given)) if given.size or self.figure == "total" else np.nan


def read_quantities(names: str | Iterable[str]) -> list[Quantity]:
    """From `cost`, `level:mean` and the like, in a list or with commas between."""
    quantities = []
    for name in [each.strip() for each in names.split(",")] if isinstance(names, str) else names:
        if not isinstance(name, str):
            raise InputError(f"env_info has {name!r}, but takes names of the environment's info.")
        key, _, figure = name.rpartition(":")
        quantities.append(Quantity(key, figure) if key and figure in _FIGURES else Quantity(name))
    return [quantity for quantity in dict.fromkeys(quantities) if quantity.key]


def keys_of(quantities: Sequence[Quantity]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(quantity.key for quantity in quantities))


def require_offered(quantities: Sequence[Quantity], offered: Collection[str], env_name: str) -> None:
    """Gymnasium declares no names, and some come only at an episode's end, so this waits until all is played."""
    for key in keys_of(quantities):
        if key not in offered:
            hint = f" After a colon may come {', '.join(_FIGURES)}." * (":" in key)
            problem = unknown("env_info", key, offered) if offered else f"Unknown env_info {key!r}. It was empty."
            raise InputError(f"No step of {env_name} had that in its info. {problem}{hint}")
