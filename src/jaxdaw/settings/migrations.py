"""The formats of stored things, and the migrations of configs. Those of checkpoints are in `runs/storage`."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jaxdaw
from jaxdaw.errors import InputError

Migration = Callable[[dict[str, Any]], dict[str, Any]]


class Formats(NamedTuple):
    """One kind of stored thing. The first migration turns format 1 into format 2, and so on."""

    migrations: tuple[Migration, ...] = ()

    @property
    def stamp(self) -> dict[str, Any]:
        """What each stored thing says of itself."""
        return {"format": len(self.migrations) + 1, "release": jaxdaw.__version__}

    def refuse_newer(self, stored: Mapping[str, Any], name: object) -> None:
        if isinstance(found := stored.get("format"), int) and found > self.stamp["format"]:
            writer = f"jaxdaw {stored['release']}" if "release" in stored else "a newer jaxdaw"
            raise InputError(
                f"{name} has format {found}, written by {writer}. This is jaxdaw {jaxdaw.__version__}, which reads "
                f"up to format {self.stamp['format']}. Install that release or a newer jaxdaw."
            )

    def upgraded(self, stored: Mapping[str, Any], name: object) -> dict[str, Any]:
        """`stored` in today's format, without its stamp."""
        self.refuse_newer(stored, name)
        if type(found := stored.get("format", 1)) is not int or found < 1:
            raise InputError(f"{name} has format {found!r}, but that must be a whole number from 1.")
        values = {key: value for key, value in stored.items() if key not in self.stamp}
        for migrate in self.migrations[found - 1 :]:
            values = migrate(values)
        return values


def _from_config_format_1(values: dict[str, Any]) -> dict[str, Any]:
    """IQL's `greed` became `inverse_temperature`."""
    agent = values.get("agent")
    if not isinstance(agent, Mapping) or agent.get("name") != "iql":
        return values
    renamed = {"inverse_temperature" if name == "greed" else name: value for name, value in agent.items()}
    return values | {"agent": renamed}


CONFIGS = Formats((_from_config_format_1,))
SUMMARIES = Formats()
SWEEPS = Formats()


def upgraded_config(values: Mapping[str, Any]) -> dict[str, Any]:
    """What people write has no stamp, and is in today's format. Format 1 had none either, but lists every setting."""
    stored = "format" in values or {"python_objects", "outputs_at_evaluations", "wandb_tags"} <= values.keys()
    return CONFIGS.upgraded(values if stored else {**values, "format": CONFIGS.stamp["format"]}, "The config")
