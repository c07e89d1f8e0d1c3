"""Another project's environment id as one that opens here."""

import dataclasses
import importlib
import re

from jaxdaw.errors import InputError, import_extra, unknown
from jaxdaw.settings.config import Config
from jaxdaw.settings.environments import BUILT_IN_ENVS


def own_id(env: str) -> str:
    """gymnax's ids end with their family."""
    return f"gymnax/{env}" if re.fullmatch(r"\w+-(bsuite|minatar|misc)", env, re.IGNORECASE) else env


def with_working_env(config: Config) -> tuple[Config, list[str]]:
    """Refuses an id that opens nowhere. A missing package gets a notice, since the config may be for elsewhere."""
    if config.env is None or config.env in BUILT_IN_ENVS:
        return config, []
    env = _current(config.env)
    notices = [f"Gymnasium has replaced {config.env} by {env}."] * (env != config.env)
    try:
        _check(config := dataclasses.replace(config, env=env), env)
    except InputError as error:
        if not _lacks_package(error):
            raise
        notices.append(f"{env} does not open on this machine. {error}")
    return config, notices


def _current(env: str) -> str:
    """Gymnasium drops an id when its next version comes."""
    registry = importlib.import_module("gymnasium").registry
    found = re.fullmatch(r"(gymnasium/|)(.+)-v(\d+)", env)
    if found is None or env.removeprefix(found[1]) in registry:
        return env
    later = [spec for spec in registry.values() if spec.id == f"{found[2]}-v{spec.version}"]
    return next((found[1] + spec.id for spec in later if spec.version > int(found[3])), env)


def _check(config: Config, env: str) -> None:
    """Where there is a list of names, that is enough. Making a task is slow, and one of gymnax's downloads data."""
    back_end, _, name = env.partition("/")
    if back_end == "gymnax":
        if name not in (known := import_extra("gymnax", "gymnax", env).registered_envs):
            raise unknown("gymnax environment", name, known)
    elif back_end == "atari":
        importlib.import_module("jaxdaw.envs.atari.games").rom_of(name)
    elif env.removeprefix("gymnasium/") not in importlib.import_module("gymnasium").registry:
        importlib.import_module("jaxdaw.envs.registry").open_env(env, config.env_options)


def _lacks_package(error: BaseException | None) -> bool:
    return error is not None and (isinstance(error, ImportError) or _lacks_package(error.__cause__))
