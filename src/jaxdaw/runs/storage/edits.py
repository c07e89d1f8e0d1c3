"""How a run's `config.yaml` differs from the config in its checkpoint, which is what was trained."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from jaxdaw.runs.storage.names import CONFIG
from jaxdaw.settings.config import Config
from jaxdaw.settings.fields import dotted

TASK = ("env", "env_options", "scenarios")
FIXED = (
    "agent",
    *TASK,
    "track",
    "sum_limit",
    "lags",
    "rate_limit",
    "limits",
    "env_info",
    "action_masks",
    "against",
    "rebalance_steps",
    "teacher",
    "fallback",
    "onnx",
    "init_from",
    "init_seed",
    "seed",
    "seeds",
    "held_out_share",
)
"""The settings that cannot change once a run has a checkpoint."""

_MOST_OTHERS_NAMED = 3


class Edit(NamedTuple):
    """One setting whose value in `config.yaml` is not the one that was trained with."""

    name: str
    now: Any
    trained: Any

    def __str__(self) -> str:
        return f"{CONFIG} has {self.name} = {self.now!r}, but the checkpoint was trained with {self.trained!r}"


def edits(config: Config, trained: Config, groups: Iterable[str]) -> list[Edit]:
    """Returns the differences in the settings named by `groups`, and in all that lie within those."""
    now = _by_dotted_name(config)
    before = _by_dotted_name(trained)
    names = [name for name in now | before if name.partition(".")[0] in groups]
    return [Edit(name, now.get(name), before.get(name)) for name in names if _differ(now.get(name), before.get(name))]


def listed(found: list[Edit]) -> str:
    """Returns a sentence that gives the first edit in full, and names a few of the others."""
    first, *others = found
    if not others:
        return f"{first}."
    names = [edit.name for edit in others[:_MOST_OTHERS_NAMED]]
    if len(others) > _MOST_OTHERS_NAMED:
        names.append("...")
    return f"{first} (and {', '.join(names)} changed too)."


def _by_dotted_name(config: Config) -> dict[str, Any]:
    return dict(dotted(config.as_dict(), whole="env_options"))


def _differ(first: Any, second: Any) -> bool:
    # NaN is unequal to itself, but prints the same.
    return first != second and repr(first) != repr(second)
