"""Puts the names of a user's own classes and objects in the place of the settings that they replaced."""

from collections.abc import Mapping
from typing import Any

_NOT_PARTS = ("env", "against", "fallback", "policy")


def passed_parts(settings: Mapping[str, Any]) -> list[str]:
    """Names the parts of the agent for which objects were passed from Python."""
    return [name for name in settings.get("python_objects", ()) if name not in _NOT_PARTS]


def _marked(name: str | None) -> str:
    return f"{name} (own)" if name else "own"


def with_own_names(settings: dict[str, Any], names: Mapping[str, str | None]) -> tuple[dict[str, Any], dict[str, str]]:
    """Returns the settings that had an effect, and each marked name by its place. `names` are a summary's `own`.

    A config still has the kind and the sizes of the memory, say, that an object has replaced.
    """
    own = {place: _marked(name) for place, name in dict(names).items()}
    # `passive_loss` comes after `loss`, which it overrules.
    for part in sorted(passed_parts(settings), key=len):
        name = own.pop(f"agent.{part}", _marked(None))
        groups = _groups_replaced(part, settings)
        inside = tuple(f"{group}." for group in groups)
        settings = {setting: value for setting, value in settings.items() if not setting.startswith(inside)}
        settings |= {f"{group}.kind": name for group in groups}
        own |= dict.fromkeys(groups or [f"agent.{part}"], name)
    return settings, own


def _groups_replaced(part: str, settings: Mapping[str, Any]) -> list[str]:
    """Finds the groups with a kind that a part stands for, as `passive_loss` does for `agent.passive.loss`."""
    ending = f".{part.replace('_', '.')}.kind"
    return [name.removesuffix(".kind") for name in settings if name.startswith("agent.") and name.endswith(ending)]
