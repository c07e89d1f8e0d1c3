"""Picks the reader for another project's settings."""

import warnings
from collections.abc import Sequence

from jaxdaw.converters.environments import with_working_env
from jaxdaw.converters.memoroids import from_memoroids_file
from jaxdaw.converters.sympol import from_sympol
from jaxdaw.converters.tandem import from_tandem
from jaxdaw.errors import RunWarning, unknown
from jaxdaw.settings.yaml_files import dump_yaml

PROJECTS = {"memoroids": from_memoroids_file, "sympol": from_sympol, "tandem": from_tandem}


def convert(project: str, arguments: Sequence[str] = ()) -> str:
    """The YAML config for that project's command-line `arguments`. What does not carry over gives a warning."""
    if project.lower() not in PROJECTS:
        raise unknown("project", project, PROJECTS)
    read = PROJECTS[project.lower()]
    config, notices = read([str(argument) for argument in arguments])
    config, env_notices = with_working_env(config)
    for notice in notices + env_notices:
        warnings.warn(notice, RunWarning, stacklevel=2)
    return dump_yaml(config.as_dict())
