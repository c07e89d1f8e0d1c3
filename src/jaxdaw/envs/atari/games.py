"""Which game is played, and under what protocol. A score means little without the second."""

import dataclasses
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from jaxdaw.envs.options import require_count
from jaxdaw.errors import InputError, import_extra, unknown

MAX_NO_OPS = 30
_USUAL_STICKINESS = 0.25
_LARGEST = {"stack": 16, "repeat": 60, "height": 210, "width": 160, "max_steps": 2**30}
# The emulator ends the whole process if it is asked to load one of these.
_FOR_TWO_PLAYERS = ("combat", "joust", "maze_craze", "warlords")


@dataclass(frozen=True, kw_only=True)
class AtariProtocol:
    stack: int = 4
    repeat: int = 4
    sticky: float = 0.0
    flicker: float = 0.0
    """The chance that an image is blank (Hausknecht and Stone 2015)."""
    height: int = 84
    width: int = 84
    max_steps: int = 27_000

    def changed(self, options: Mapping[str, Any]) -> "AtariProtocol":
        for name in options.keys() - vars(self).keys():
            raise unknown("option", name, vars(self))
        new = dataclasses.replace(self, **options)
        new = dataclasses.replace(new, sticky=_USUAL_STICKINESS) if new.sticky is True else new
        for name, largest in _LARGEST.items():
            require_count(name, getattr(new, name), largest)
        for name in ("sticky", "flicker"):
            if not isinstance(chance := getattr(new, name), int | float) or not 0 <= chance < 1:
                raise InputError(f"{name} is {chance!r}, but must be a chance from 0 to below 1")
        return new

    def __str__(self) -> str:
        parts = [
            f"sticky actions at {self.sticky:g}" if self.sticky else "no sticky actions",
            f"{self.height}x{self.width} frames in stacks of {self.stack}",
            *[f"{self.flicker:.0%} of them blank"] * bool(self.flicker),
            f"{self.repeat} frames an action",
            f"up to {MAX_NO_OPS} no-ops",
            f"whole games of at most {self.max_steps:,} steps",
        ]
        return ", ".join(parts)


DEFAULTS = {"atari": AtariProtocol(), "atari-fast": AtariProtocol(height=42, width=42)}
"""By the prefix of an id."""


def protocol_of(env: str, options: Mapping[str, Any]) -> AtariProtocol | None:
    default = DEFAULTS.get(env.partition("/")[0]) if "/" in env else None
    return default and default.changed({name: value for name, value in options.items() if name in vars(default)})


def ale() -> Any:
    library = import_extra("ale_py", "atari", "Atari")
    library.ALEInterface.setLoggerMode(library.LoggerMode.Error)
    return library


def rom_of(game: str) -> str:
    """The emulator's name for a game, which may be written as `SpaceInvaders` or `space_invaders`."""
    roms = import_extra("ale_py.roms", "atari", "Atari").get_all_rom_ids()
    rom = {rom.replace("_", ""): rom for rom in roms}.get(re.sub(r"[-_ ]", "", game).lower())
    if rom in _FOR_TWO_PLAYERS:
        raise InputError("the game has no mode for one player")
    if rom is None:
        raise unknown("game", game, [rom for rom in roms if rom not in _FOR_TWO_PLAYERS])
    return rom
