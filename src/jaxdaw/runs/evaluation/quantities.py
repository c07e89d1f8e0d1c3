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
        """The quantity as the user writes it."""
        return self.key if self.figure == "total" else f"{self.key}:{self.figure}"

    def of_episode(self, by_step: Float[np.ndarray, " steps"]) -> float:
        """Steps that lack the entry do not count. An episode with none has a total of 0, and no other figure."""
        given = by_step[~np.isnan(by_step)]
        if not given.size and self.figure != "total":
            return np.nan
        return float(_FIGURES[self.figure](given))


def read_quantities(names: str | Iterable[str]) -> list[Quantity]:
    """Reads `cost`, `level:mean` and the like, from a list or from text with commas between them."""
    if isinstance(names, str):
        names = [name.strip() for name in names.split(",")]
    quantities = []
    for name in names:
        if not isinstance(name, str):
            raise InputError(f"env_info has {name!r}, but takes names of the environment's info.")
        key, _, figure = name.rpartition(":")
        quantities.append(Quantity(key, figure) if key and figure in _FIGURES else Quantity(name))
    return [quantity for quantity in dict.fromkeys(quantities) if quantity.key]


def keys_of(quantities: Sequence[Quantity]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(quantity.key for quantity in quantities))


def figures_of_episode(quantities: Sequence[Quantity], info: Float[np.ndarray, "steps keys"]) -> list[float]:
    """`info` has a column for each of `keys_of(quantities)`."""
    keys = keys_of(quantities)
    return [quantity.of_episode(info[:, keys.index(quantity.key)]) for quantity in quantities]


def require_offered(quantities: Sequence[Quantity], offered: Collection[str], env_name: str) -> None:
    """Gymnasium declares no names, and some come only at an episode's end, so this waits until all is played."""
    for key in keys_of(quantities):
        if key in offered:
            continue
        problem = str(unknown("env_info", key, offered)) if offered else f"Unknown env_info {key!r}. It was empty."
        if ":" in key:
            problem += f" After a colon may come {', '.join(_FIGURES)}."
        raise InputError(f"No step of {env_name} had that in its info. {problem}")
