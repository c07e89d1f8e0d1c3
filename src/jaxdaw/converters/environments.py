"""Another project's environment id as one that opens here.

Gymnasium and JAX are imported inside functions, since the command imports this module before it prints its help.
"""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

from jaxdaw.errors import InputError, import_extra, unknown
from jaxdaw.settings.config import Config
from jaxdaw.settings.environments import BUILT_IN_ENVS


def own_id(env: str) -> str:
    """jaxdaw's id for another project's. Those of gymnax are known by the family at their end."""
    return f"gymnax/{env}" if re.fullmatch(r"\w+-(bsuite|minatar|misc)", env, re.IGNORECASE) else env


def with_working_env(config: Config) -> tuple[Config, list[str]]:
    """Refuses an id that opens nowhere. A missing package gets a notice, since the config may be for elsewhere."""
    if config.env is None or config.env in BUILT_IN_ENVS:
        return config, []
    env = _current(config.env)
    notices = []
    if env != config.env:
        notices.append(f"Gymnasium has replaced {config.env} by {env}.")
    config = dataclasses.replace(config, env=env)
    try:
        _check(env, config.env_options)
    except InputError as error:
        if not _lacks_package(error):
            raise
        notices.append(f"{env} does not open on this machine. {error}")
    return config, notices


def _current(env: str) -> str:
    """The id `env`, or its later version if Gymnasium has dropped it for that."""
    from gymnasium import registry

    found = re.fullmatch(r"(gymnasium/|)(.+)-v(\d+)", env)
    if found is None:
        return env
    prefix, name, version = found.groups()
    if env.removeprefix(prefix) in registry:
        return env
    for spec in registry.values():
        if spec.version is not None and spec.id == f"{name}-v{spec.version}" and spec.version > int(version):
            return prefix + spec.id
    return env


def _check(env: str, options: Mapping[str, Any]) -> None:
    """Refuses an unknown id, by a list of names where there is one. Making a task is slow, and may download data."""
    from gymnasium import registry

    back_end, _, name = env.partition("/")
    if back_end == "gymnax":
        known = import_extra("gymnax", "gymnax", env).registered_envs
        if name not in known:
            raise unknown("gymnax environment", name, known)
    elif back_end == "atari":
        from jaxdaw.envs.atari.games import rom_of

        rom_of(name)
    elif env.removeprefix("gymnasium/") not in registry:
        from jaxdaw.envs.registry import open_env

        open_env(env, options)


def _lacks_package(error: BaseException | None) -> bool:
    """Whether an `ImportError` is among the causes of `error`."""
    while error is not None:
        if isinstance(error, ImportError):
            return True
        error = error.__cause__
    return False
