"""A Memoroids experiment file as a config. `settings` reads it, since `train` accepts such files too."""

from collections.abc import Sequence
from pathlib import Path

from jaxdaw.errors import InputError
from jaxdaw.settings.config import Config
from jaxdaw.settings.memoroids import is_memoroids
from jaxdaw.settings.sources import build_config
from jaxdaw.settings.yaml_files import read_mapping


def from_memoroids_file(arguments: Sequence[str]) -> tuple[Config, list[str]]:
    if len(arguments) != 1:
        raise InputError("Give one Memoroids experiment file: jaxdaw convert memoroids FILE.yaml")
    path = Path(arguments[0]).expanduser()
    if not is_memoroids(read_mapping(path)):
        raise InputError(f"{path} is not a Memoroids experiment file: it has no `collect` section.")
    return build_config(path.absolute()), []
