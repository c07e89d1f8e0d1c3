"""What a run tells its callback."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from jaxdaw.core.outputs import MAIN_POLICY
from jaxdaw.core.spaces import Spaces
from jaxdaw.core.steps import Episodes
from jaxdaw.errors import unknown
from jaxdaw.policies.loaded import LoadedPolicy
from jaxdaw.policies.protocol import Policy


@dataclass(frozen=True, eq=False)
class SeedEvaluation:
    """One seed's evaluation during a run. It stays as it is while training goes on."""

    seed: int
    step: int
    episodes: Episodes
    """The main policy's episodes, which make its row of `evaluations.csv`."""
    return_mean: float
    validation_return: float | None
    """The mean on the fixed episodes that choose the best policy, if they were played."""
    is_best: bool
    _policies: Mapping[str, Policy] = field(repr=False)
    _spaces: Spaces = field(repr=False)

    def policy(self, *, name: str = MAIN_POLICY, greedy: bool = True) -> LoadedPolicy:
        """The policy that was evaluated, or another of the agent's at that step."""
        if name not in self._policies:
            raise unknown("policy", name, self._policies)
        return LoadedPolicy(self._policies[name], self._spaces, None if greedy else self.seed)


@dataclass(frozen=True)
class Progress:
    folder: Path
    steps: int
    total_steps: int
    steps_per_second: float | None
    """The speed of all seeds together, in the latest chunk."""
    episode_return: float | None
    """The mean over seeds, in the latest log rows that had a finished episode."""
    evaluations: tuple[SeedEvaluation, ...] = ()
    """One for each healthy seed if the chunk ended in an evaluation, and otherwise none."""


Callback = Callable[[Progress], bool | None]
"""Called after each chunk. Returning `True` stops the run at a checkpoint."""
