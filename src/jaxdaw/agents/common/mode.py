"""What kind of run an agent is built for."""

from typing import NamedTuple

from jaxdaw.settings.config import Config


class RunMode(NamedTuple):
    """An agent whose constructor has a parameter `mode` is given this."""

    offline: bool = False
    """The run learns from a dataset, and steps no environment to do so."""
    fine_tuning: bool = False
    """The run started from the weights of a stored one."""
    fixed_length: bool = False
    """The run's dataset has no episode that outlives the termination of another."""
    dataset_steps: int = 0
    """The steps in the run's dataset."""

    @staticmethod
    def of(config: Config) -> "RunMode":
        return RunMode(offline=config.data is not None, fine_tuning=config.init_from is not None)


FROM_SCRATCH = RunMode()
"""A run that learns in an environment, from fresh weights."""
