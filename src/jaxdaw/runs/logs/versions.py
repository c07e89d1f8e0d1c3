"""The versions of the packages that a run's results depend on."""

import contextlib
import functools
import platform
from importlib import metadata

_PACKAGES = "jaxdaw jax jaxlib equinox optax numpy gymnasium gymnax minigrid popgym ale-py"


@functools.cache
def package_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in _PACKAGES.split():
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions
