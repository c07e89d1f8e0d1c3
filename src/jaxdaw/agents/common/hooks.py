"""What an agent may have beyond `Agent`. It need not inherit from these: having the members is enough."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from jaxtyping import Array, Bool, PRNGKeyArray, Real, UInt32

from jaxdaw.agents.common.fine_tuning import FineTunes
from jaxdaw.core.clock import Clock
from jaxdaw.core.hooks import warn_of_near_misses
from jaxdaw.core.outputs import EvalContext, HasOutputs, Iteration, Tables
from jaxdaw.core.steps import Transition
from jaxdaw.datasets.dataset import Dataset
from jaxdaw.errors import InputError
from jaxdaw.policies.player import Player


class Status(NamedTuple):
    gauges: dict[str, Real[Array, ""]]
    """Logged as they stand at each row, where metrics are means since the last one."""
    warnings: dict[str, Bool[Array, ""]]
    """Each message is given once, when its flag is first true."""


class ReportsStatus(Protocol):
    def status(self, state: Any, clock: Clock) -> Status: ...


class ChecksBudget(Protocol):
    def check(self, clock: Clock) -> None:
        """Raises an `InputError` if a run that ends at `clock` does not suit the agent."""


class ChecksEpisodes(Protocol):
    def check_episodes(self, clock: Clock, steps_played: Callable[[Player, int], int]) -> None:
        """Raises an `InputError` if a new run's budget does not suit the length of its environment's episodes.

        `steps_played` lets a player play one episode, for at most so many steps, and counts those that it took.
        """


class ChecksRewards(Protocol):
    def reward_warning(self, largest: float, final: bool) -> str | None:
        """Runs on the host after each chunk, with the size of the largest reward so far, until it gives a message."""


class NeedsWorkingMemory(Protocol):
    def working_bytes(self) -> int:
        """Roughly what learning needs beyond the state."""
        ...


class HasOptionalState(Protocol):
    optional_state: tuple[str, ...]
    """The state's fields that `checkpoint_replay: false` leaves out. A resumed run warms up again to fill them."""


class Measures(Protocol):
    def measurements(self, context: EvalContext) -> Tables:
        """Runs on the host after each evaluation."""
        ...


class Tabulated(Protocol):
    def results(self, iteration: Iteration) -> dict[str, float | None]:
        """A row of `results.csv`, with the column `iteration`. Such an agent is also evaluated before it trains."""
        ...


class TrainsPoliciesLate(Protocol):
    def untrained_until(self, clock: Clock) -> dict[str, int]:
        """By policy, the tick before which loading it gives a warning."""
        ...


class Staged(Protocol):
    """An agent whose stages are joined by work that cannot be compiled. Its tick says which stage it is in."""

    def stage_ends(self, clock: Clock) -> list[int]:
        """The ticks at which the loop calls `on_stage_end`. Only the clock's horizon matters."""
        ...

    def on_stage_end(self, state: Any, clock: Clock) -> Any:
        """Runs on the host, on one seed's state, and keeps its shapes."""


class LearnsFromData(Protocol):
    """With a dataset, this takes the place of `act`, `observe` and `learn`. The settings have `learns_from_data`."""

    def learn_from(self, state: Any, steps: Transition, clock: Clock, key: PRNGKeyArray) -> tuple[Any, dict]:
        """Called on every tick, with the settings' `batch_size` of steps drawn evenly from the dataset."""
        ...


class FitsDataset(Protocol):
    """An offline method that is one fit on the host. It has no pace, no metrics and no updates."""

    def fit_dataset(self, state: Any, dataset: Dataset) -> Any:
        """The fitted state, in the shapes of the fresh one."""


class Restarts(NamedTuple):
    abandoned: Bool[Array, " copies"]
    """These episodes are truncated on the next tick, and are left out of the log."""
    seeds: UInt32[Array, " copies"]
    """They are dealt out in order to the copies that start an episode on that tick."""


class ChoosesEpisodes(Protocol):
    """An agent that compares policies needs them to play from the same starts."""

    def next_episodes(self, state: Any, clock: Clock) -> Restarts:
        """It takes the place of the pace's `restarts_at`."""
        ...


class SharesLuck(Protocol):
    """An agent that chooses episodes may also have those of one seed meet the same noise, as they do on the host."""

    def luck(self, state: Any) -> UInt32[Array, " copies"]:
        """The seed from which a JAX environment draws the steps of each copy's episode."""
        ...


class SeesLimits(Protocol):
    sees_limits: bool
    """An agent that has this is told each episode's excess and its own reward, in `Transition.judged`."""


class CollectsRollouts(Protocol):
    """Worker processes may act for such an agent."""

    rollout_ticks: int
    """The agent learns only at multiples of this."""
    acts_per_copy: bool
    """Whether, in between, each copy's action depends on that copy's percepts alone. A subclass must say so again."""


_HOOKS = (
    ReportsStatus,
    ChecksBudget,
    ChecksEpisodes,
    ChecksRewards,
    NeedsWorkingMemory,
    HasOptionalState,
    Measures,
    HasOutputs,
    Tabulated,
    TrainsPoliciesLate,
    Staged,
    LearnsFromData,
    ChoosesEpisodes,
    SharesLuck,
    SeesLimits,
    CollectsRollouts,
    FineTunes,
)


def check_hooks(agent: Any) -> None:
    warn_of_near_misses(agent, _HOOKS)
    for old, new in (("hand_overs", "stage_ends"), ("hand_over", "on_stage_end")):
        if hasattr(agent, old) and not hasattr(agent, new):
            raise InputError(f"{type(agent).__name__} has `{old}`, which jaxdaw would ignore. Rename it to `{new}`.")
    absent = [name for name in ("stage_ends", "on_stage_end") if not hasattr(agent, name)]
    if len(absent) == 1:
        raise InputError(f"{type(agent).__name__} has stages, so it also needs `{absent[0]}`.")


def unscaled_rewards(largest: float, final: bool, remedy: str, clip: float | None = None) -> str | None:
    """The warning, if one is due, of a learner whose values start near 1 and move by a learning rate at a time."""
    if clip:
        largest = min(largest, clip)
    if largest > 1e4 or (final and 0 < largest < 1e-4):
        return (
            f"The largest reward has size {largest:.3g}, but this agent learns well only from those nearer 1. {remedy}"
        )
    return None


def optional_state(agent: Any) -> tuple[str, ...]:
    return getattr(agent, "optional_state", ("replay",))
