"""What kind of run an agent is built for."""

from typing import NamedTuple


class RunMode(NamedTuple):
    """An agent whose constructor has a parameter `mode` is given this."""

    offline: bool = False
    """The run learns from a dataset, and steps no environment to do so."""
    fine_tuning: bool = False
    """The run started from the weights of a stored one."""


FROM_SCRATCH = RunMode()
"""A run that learns in an environment, from fresh weights."""
