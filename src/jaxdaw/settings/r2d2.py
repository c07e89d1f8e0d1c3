"""Settings of R2D2."""

from collections.abc import Iterator
from typing import Any, ClassVar, Literal

from jaxdaw.errors import InputError
from jaxdaw.settings.effects import Inert, Situation, inert, replaced_by
from jaxdaw.settings.fields import setting, settings_class
from jaxdaw.settings.groups import Optimiser
from jaxdaw.settings.losses import check_quantiles, loss_setting
from jaxdaw.settings.memory import LSTM, SIZES, STATE_HINTS, check_sequence, optional_memory_kinds
from jaxdaw.settings.q_learning import normalise_rewards, unbiased_mean
from jaxdaw.settings.recurrent import Diagnostics, Inputs, QNetwork, inert_in_recurrent_q_learner
from jaxdaw.settings.recurrent_dqn import RecurrentDQN
from jaxdaw.settings.shared import ONLY_STOCHASTIC_PLAY, TINY_SEQUENCES, inert_epsilons, shared

_TINY_WINDOWS = {"sequence_steps": 2, "overlap_steps": 1, "burn_in_steps": 1}


@settings_class
class R2D2:
    """Recurrent Q-learning from prioritised, overlapping sequences.

    Each copy of the environment is played by one actor, and a tick is one step of every actor.
    """

    name: ClassVar[str] = "r2d2"
    implementation: ClassVar[str] = "jaxdaw.agents.r2d2:R2D2Agent"
    parts: ClassVar[tuple[str, ...]] = (*RecurrentDQN.parts, "beta")
    policy_parts: ClassVar[tuple[str, ...]] = RecurrentDQN.policy_parts
    often_changed: ClassVar[str] = "memory.kind sequence_steps burn_in_steps gamma optimiser.learning_rate capacity"
    tiny: ClassVar[dict[str, Any]] = TINY_SEQUENCES | _TINY_WINDOWS | {"batch_size": 2}

    memory: Any = setting(LSTM(), "The memory model.", kinds=optional_memory_kinds)
    envs: int = shared("envs", 16)
    sequence_steps: int = setting(
        40, "Steps of a sequence that are learned from, after its burn-in.", at_least=1, at_most=2**16
    )
    overlap_steps: int = setting(20, "How many of the sequence_steps neighbouring sequences share.", at_least=0)
    burn_in_steps: int = setting(10, "Earlier steps that only refresh the memory's state.", at_least=0, at_most=2**16)
    stored_state: bool = setting(
        True, "Start a sequence from the state that the memory had when it was played. Off starts from a blank one."
    )
    batch_size: int = setting(16, "Sequences in a minibatch.", at_least=1, at_most=2**20)
    capacity: int = setting(200_000, "Observations that replay keeps for each seed.", at_least=1, at_most=2**30)
    priority_mix: float = setting(
        0.9,
        "Weight of a sequence's largest error in its priority. Its mean error has the rest of the weight.",
        at_least=0,
        at_most=1,
    )
    priority_exponent: float = setting(
        0.6, "A sequence is drawn in proportion to its priority to this power.", at_least=0, at_most=2
    )
    importance_start: float = setting(1.0, "Exponent of the importance weights at the start.", at_least=0, at_most=1)
    importance_end: float = setting(1.0, "Exponent of the importance weights at the end.", at_least=0, at_most=1)
    gamma: float = shared("gamma", 0.99)
    reward_scale: float = shared("reward_scale", 1.0)
    n_step: int = shared("n_step", 5)
    rescale_values: bool = setting(
        False, "Learn roughly the square root of each value, which makes rare large rewards count for less."
    )
    loss: Any = loss_setting()
    quantiles: int | None = shared("quantiles", None)
    unbiased_mean: bool = unbiased_mean()
    update_ticks: int = shared("update_ticks", 4)
    minibatches: int = setting(
        1, "Updates in a round, each on a fresh minibatch from replay.", at_least=1, at_most=2**20
    )
    prefill_steps: int = shared("prefill_steps", 5000)
    target_updates: int = shared("target_updates", 25)
    target_blend: float = shared("target_blend", 1.0)
    rate_warmup_updates: int = shared("rate_warmup_updates", 20)
    exploration: Literal["actors", "schedule"] = setting(
        "actors",
        "With actors, each actor has its own constant epsilon. With schedule, all share one that falls linearly.",
    )
    epsilon_start: float = setting(
        0.4, "The first actor's epsilon, or the schedule's initial epsilon.", at_least=0, at_most=1
    )
    epsilon_end: float = setting(
        0.4**8,
        "The last actor's epsilon, with equal ratios between actors, or the schedule's final epsilon.",
        at_least=0,
        at_most=1,
    )
    epsilon_share: float = setting(
        0.5, "Share of the steps after prefill_steps over which the schedule's epsilon falls.", above=0
    )
    normalise_observations: bool = shared("normalise_observations", True)
    normalise_rewards: bool = normalise_rewards()
    inputs: Inputs = setting(Inputs(previous_reward=True), "What the memory reads beside the observation.")
    network: QNetwork = setting(QNetwork(), "The Q-network.")
    optimiser: Optimiser = setting(RecurrentDQN().optimiser, "The Q-network's optimiser.")
    diagnostics: Diagnostics = setting(Diagnostics(), "Extra measurements in the logs.")

    def check(self) -> None:
        check_quantiles(self)
        steps = self.sequence_steps
        if self.overlap_steps >= steps:
            raise InputError(f"overlap_steps is {self.overlap_steps}, but must be below sequence_steps = {steps}.")
        name = "burn_in_steps + sequence_steps"
        check_sequence(self.memory, self.unroll_steps, name, from_blank=not self.stored_state)
        # An actor's share holds a sequence, and what is kept clear ahead of the newest step.
        needed = 2 * steps - self.overlap_steps + self.burn_in_steps + 3
        if self.capacity < self.batch_size * steps or self.capacity // self.envs < needed:
            raise InputError(
                f"capacity is {self.capacity}, but must hold a minibatch (batch_size x sequence_steps = "
                f"{self.batch_size * steps}) and, for each of the {self.envs} actors, {needed} observations. "
                "Raise it, or lower those."
            )

    def inert_fields(self, situation: Situation) -> Iterator[Inert]:
        importance = ("importance_start", "importance_end")
        yield from inert_in_recurrent_q_learner(self, situation)
        yield from inert_epsilons(self, situation, schedule=("epsilon_share", "exploration"))
        if self.sequence_steps == 1:
            yield from inert("n_step", "priority_mix", because="each sequence has one step")
        yield from replaced_by("beta", situation, *importance)
        if self.exploration == "actors":
            yield Inert("epsilon_share", "exploration is actors, whose epsilons are constant. Set it to schedule")
            if self.envs == 1 and situation.eval_greedy:
                yield Inert("epsilon_end", f"there is one actor, and {ONLY_STOCHASTIC_PLAY}")
        if self.priority_exponent == 0:
            yield from inert("priority_mix", *importance, because="priority_exponent is 0")
        if self.batch_size == 1:
            yield from inert(*importance, because="a minibatch holds one sequence, whose weight is always 1")

    def draws_outputs(self, situation: Situation) -> bool:
        return self.diagnostics.gradients_through_time

    @property
    def unroll_steps(self) -> int:
        """The length of the sequences that a memory learns from."""
        return self.burn_in_steps + self.sequence_steps

    @property
    def memory_hints(self) -> dict[str, str]:
        stored = "agent.capacity, agent.overlap_steps or the size of agent.memory, whose states are stored"
        working = f"agent.batch_size, agent.quantiles or {SIZES}"
        return {"replay.states": stored, "replay": "agent.capacity", "working": working} | STATE_HINTS
