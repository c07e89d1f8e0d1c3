"""The other spellings that names may be given in. Help and stored files use jaxdaw's own."""

import re
from collections.abc import Container

_NAMES = {
    "tau": "target_blend",
    "target_update_period": "target_updates",
    "exploration_fraction": "epsilon_share",
    "entropy_coef": "entropy_bonus",
    "value_coef": "value_weight",
    "beta2": "square_decay",
}
_WORDS = {"dueling": "duelling", "distill": "distil", "centered": "centred", "centers": "centres"}


def canonical(key: object) -> str:
    """A name in lower case, with underscores for hyphens."""
    return str(key).strip().lower().replace("-", "_")


def respelt(name: str, known: Container[str]) -> str:
    """The name in `known` that `name` stands for, or else `name` itself."""
    british = re.sub(r"(optim|normal|priorit|initial)iz", r"\1is", _NAMES.get(name, name))
    british = re.sub("|".join(_WORDS), lambda word: _WORDS[word[0]], british)
    return british if name not in known and british in known else name
