"""How a run's `config.yaml` differs from the config in its checkpoint, which is what was trained."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from jaxdaw.runs.storage.names import CONFIG
from jaxdaw.settings.config import Config
from jaxdaw.settings.fields import dotted

TASK = ("env", "env_options")
FIXED = ("agent", *TASK, "env_info", "action_masks", "teacher", "init_from", "init_seed", "seed", "seeds")
FIXED += ("held_out_share",)
"""These cannot change once a run has a checkpoint."""


class Edit(NamedTuple):
    name: str
    now: Any
    trained: Any

    def __str__(self) -> str:
        return f"{CONFIG} has {self.name} = {self.now!r}, but the checkpoint was trained with {self.trained!r}"


def edits(config: Config, trained: Config, groups: Iterable[str]) -> list[Edit]:
    """The differences in those settings, and in all that lie within them."""
    now, before = (dict(dotted(each.as_dict(), whole="env_options")) for each in (config, trained))
    found = [Edit(name, now.get(name), before.get(name)) for name in now | before if name.partition(".")[0] in groups]
    # NaN differs from itself.
    return [edit for edit in found if edit.now != edit.trained and repr(edit.now) != repr(edit.trained)]


def listed(found: list[Edit]) -> str:
    others = f" (and {', '.join(edit.name for edit in found[1:4])}{', ...' * bool(found[4:])} changed too)"
    return f"{found[0]}{others * bool(found[1:])}."
