"""Names the Atari games, and the protocol that they are played under, without which a score means little."""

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
    """How a game is played and shown. Its fields are the options of an Atari environment."""

    stack: int = 4
    repeat: int = 4
    sticky: float = 0.0
    flicker: float = 0.0
    """The chance that an image is blank (Hausknecht and Stone 2015)."""
    height: int = 84
    width: int = 84
    max_steps: int = 27_000

    def changed(self, options: Mapping[str, Any]) -> "AtariProtocol":
        """Returns this protocol with a user's options, which it checks."""
        unknown_options = [name for name in options if name not in vars(self)]
        if unknown_options:
            raise unknown("option", unknown_options[0], vars(self))
        new = dataclasses.replace(self, **options)
        if new.sticky is True:
            new = dataclasses.replace(new, sticky=_USUAL_STICKINESS)
        for name, largest in _LARGEST.items():
            require_count(name, getattr(new, name), largest)
        for name in ("sticky", "flicker"):
            chance = getattr(new, name)
            if not isinstance(chance, int | float) or not 0 <= chance < 1:
                raise InputError(f"{name} is {chance!r}, but must be a chance from 0 to below 1")
        return new

    def __str__(self) -> str:
        parts = [
            f"sticky actions at {self.sticky:g}" if self.sticky else "no sticky actions",
            f"{self.height}x{self.width} frames in stacks of {self.stack}",
        ]
        if self.flicker:
            parts.append(f"{self.flicker:.0%} of them blank")
        parts += [
            f"{self.repeat} frames an action",
            f"up to {MAX_NO_OPS} no-ops",
            f"whole games of at most {self.max_steps:,} steps",
        ]
        return ", ".join(parts)


DEFAULTS = {"atari": AtariProtocol(), "atari-fast": AtariProtocol(height=42, width=42)}
"""The default protocol of each back end, by the prefix of its ids."""


def protocol_of(env: str, options: Mapping[str, Any]) -> AtariProtocol | None:
    """The protocol of an environment's id and options, or `None` if the id is not an Atari game's."""
    back_end, slash, _ = env.partition("/")
    if not slash or back_end not in DEFAULTS:
        return None
    default = DEFAULTS[back_end]
    return default.changed({name: value for name, value in options.items() if name in vars(default)})


def ale() -> Any:
    """Imports the emulator's package, and tells it to print only errors."""
    library = import_extra("ale_py", "atari", "Atari")
    library.ALEInterface.setLoggerMode(library.LoggerMode.Error)
    return library


def rom_of(game: str) -> str:
    """The emulator's name for a game, which may be written as `SpaceInvaders` or `space_invaders`."""
    roms = import_extra("ale_py.roms", "atari", "Atari").get_all_rom_ids()
    by_spelling = {rom.replace("_", ""): rom for rom in roms}
    rom = by_spelling.get(re.sub(r"[-_ ]", "", game).lower())
    if rom in _FOR_TWO_PLAYERS:
        raise InputError("the game has no mode for one player")
    if rom is None:
        raise unknown("game", game, [rom for rom in roms if rom not in _FOR_TWO_PLAYERS])
    return rom
