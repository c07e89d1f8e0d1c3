"""What a run keeps for its policy from step to step, as an agent learns of it from `Spaces.added`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tracked:
    """A measured number and the value that is wanted for it. A place is one in the agent's flattened observation."""

    name: str
    measured: int
    wanted: int | None
    """Unset if the wanted value is `constant`."""
    constant: float
    error: int
    """The place of the wanted value less the measured one."""

    @property
    def change(self) -> int:
        """The place of the error less that of the step before. It is 0 at an episode's start."""
        return self.error + 1

    @property
    def sum(self) -> int:
        """The place of the clamped sum of the episode's errors, with the present one."""
        return self.error + 2


@dataclass(frozen=True)
class Added:
    """The added features follow the environment's own: first an array of numbers, and then one of choices."""

    own_arrays: int
    """How many of the observation's arrays are the environment's."""
    own_names: tuple[str, ...]
    """The environment's `feature_names`, which may be none. The agent's spaces name every feature."""
    tracked: tuple[Tracked, ...]
    sum_limit: float
    lags: int
    rate_limit: tuple[float, ...]
    """The largest change of each element of the action in a step, in the environment's units. It may be empty."""
    totals: tuple[str, ...] = ()
    """The name of each total that is kept for a limit, such as `sum(wear)`."""
