"""Settings of recurrent DQN."""

from collections.abc import Iterator
from typing import Any, ClassVar

from jaxdaw.errors import InputError
from jaxdaw.settings.effects import Inert, Situation
from jaxdaw.settings.fields import setting, settings_class
from jaxdaw.settings.groups import Optimiser
from jaxdaw.settings.losses import check_quantiles, loss_setting
from jaxdaw.settings.memory import LRU, SIZES, STATE_HINTS, check_sequence, optional_memory_kinds
from jaxdaw.settings.q_learning import normalise_rewards, unbiased_mean
from jaxdaw.settings.recurrent import Diagnostics, Inputs, QNetwork, inert_in_recurrent_q_learner
from jaxdaw.settings.shared import TINY_SEQUENCES, inert_epsilons, shared

_OPTIMISER = Optimiser(learning_rate=3e-3, final_rate_share=0.02)


@settings_class
class RecurrentDQN:
    """Double DQN with a memory. A tick is one step of every copy of the environment.

    It learns from tapes, which are whole episodes laid end to end, or from segments of a fixed length.
    """

    name: ClassVar[str] = "recurrent-dqn"
    implementation: ClassVar[str] = "jaxdaw.agents.recurrent_dqn:RecurrentDQNAgent"
    parts: ClassVar[tuple[str, ...]] = ("network", "memory", "head", "loss", "optimiser", "learning_rate", "epsilon")
    policy_parts: ClassVar[tuple[str, ...]] = ("network", "memory", "head")
    often_changed: ClassVar[str] = "memory.kind batch_steps segment_steps gamma optimiser.learning_rate capacity"
    tiny: ClassVar[dict[str, Any]] = TINY_SEQUENCES | {"segment_steps": 2, "batch_steps": 4}

    memory: Any = setting(LRU(), "The memory model.", kinds=optional_memory_kinds)
    envs: int = shared("envs", 8)
    segment_steps: int | None = setting(
        None,
        "Learn from segments of this many steps, each from a blank memory. Unset learns from whole episodes.",
        at_least=1,
    )
    batch_steps: int = setting(
        600, "Steps in a minibatch, over all its episodes or segments.", at_least=1, at_most=2**24
    )
    capacity: int = setting(500_000, "Observations that replay keeps for each seed.", at_least=1, at_most=2**30)
    gamma: float = shared("gamma", 0.99)
    reward_scale: float = shared("reward_scale", 1.0)
    n_step: int = shared("n_step", 3)
    loss: Any = loss_setting()
    quantiles: int | None = shared("quantiles", None)
    unbiased_mean: bool = unbiased_mean()
    update_ticks: int = shared("update_ticks", 8)
    minibatches: int = setting(
        1, "Updates in a round, each on a fresh minibatch from replay.", at_least=1, at_most=2**20
    )
    prefill_steps: int = shared("prefill_steps", 5000)
    target_updates: int = shared("target_updates", 1)
    target_blend: float = shared("target_blend", 0.05)
    rate_warmup_updates: int = shared("rate_warmup_updates", 20)
    epsilon_start: float = setting(0.5, "Chance of a random action when learning starts.", at_least=0, at_most=1)
    epsilon_end: float = shared("epsilon_end", 0.03)
    epsilon_share: float = setting(0.5, "Share of the steps after prefill_steps over which epsilon falls.", above=0)
    normalise_observations: bool = shared("normalise_observations", True)
    normalise_rewards: bool = normalise_rewards()
    inputs: Inputs = setting(Inputs(), "What the memory reads beside the observation.")
    network: QNetwork = setting(QNetwork(), "The Q-network.")
    optimiser: Optimiser = setting(_OPTIMISER, "The Q-network's optimiser.")
    diagnostics: Diagnostics = setting(Diagnostics(), "Extra measurements in the logs.")

    def check(self) -> None:
        check_quantiles(self)
        if self.segment_steps is None:
            check_sequence(self.memory, self.batch_steps, "batch_steps", from_blank=True)
            shortest = 1
        else:
            if self.batch_steps % self.segment_steps:
                raise InputError(
                    f"segment_steps is {self.segment_steps}, but must divide batch_steps = {self.batch_steps}."
                )
            check_sequence(self.memory, self.segment_steps, "segment_steps", from_blank=True)
            shortest = self.segment_steps
        needed = shortest + 3
        if self.capacity < self.batch_steps or self.capacity // self.envs < needed:
            raise InputError(
                f"capacity is {self.capacity}, but must hold a minibatch (batch_steps = {self.batch_steps}) and, for "
                f"each of the {self.envs} copies, {needed} observations. Raise it, or lower those."
            )

    def inert_fields(self, situation: Situation) -> Iterator[Inert]:
        yield from inert_in_recurrent_q_learner(self, situation)
        yield from inert_epsilons(self, situation)
        if self.segment_steps == 1:
            yield Inert("n_step", "each sequence has one step")

    def draws_outputs(self, situation: Situation) -> bool:
        return self.diagnostics.gradients_through_time

    @property
    def unroll_steps(self) -> int:
        """The length of the sequences that a memory learns from."""
        return self.segment_steps or self.batch_steps

    @property
    def memory_hints(self) -> dict[str, str]:
        return {"replay": "agent.capacity", "working": f"agent.batch_steps, agent.quantiles or {SIZES}"} | STATE_HINTS
