"""Settings of recurrent DQN."""

from typing import Any, ClassVar, Literal

from jaxdaw.errors import InputError
from jaxdaw.settings.fields import setting, settings_class
from jaxdaw.settings.groups import Optimiser
from jaxdaw.settings.memory import LRU, SIZES, STATE_HINTS, check_sequence, optional_memory_kinds
from jaxdaw.settings.recurrent import Diagnostics, Inputs, QNetwork
from jaxdaw.settings.shared import TINY_SEQUENCES, shared

_OPTIMISER = Optimiser(learning_rate=3e-3, final_rate_share=0.02, max_gradient_norm=1)


@settings_class
class RecurrentDQN:
    """Double DQN with a memory, on tapes of whole episodes or on segments. A tick is one step of every copy."""

    name: ClassVar[str] = "recurrent-dqn"
    implementation: ClassVar[str] = "jaxdaw.agents.recurrent_dqn:RecurrentDQNAgent"
    parts: ClassVar[tuple[str, ...]] = ("network", "memory", "head", "loss", "optimiser", "learning_rate", "epsilon")
    policy_parts: ClassVar[tuple[str, ...]] = ("network", "memory", "head")
    often_changed: ClassVar[str] = "memory.kind batch_steps segment_steps gamma optimiser.learning_rate capacity"
    tiny: ClassVar[dict[str, Any]] = TINY_SEQUENCES | {"segment_steps": 2, "batch_steps": 4}

    memory: Any = setting(LRU(), "The memory model.", kinds=optional_memory_kinds)
    envs: int = shared("envs", 8)
    segment_steps: int | None = setting(
        None, "Learn from pieces this long, each from a blank memory. Unset learns from tapes.", at_least=1
    )
    batch_steps: int = setting(600, "Steps in a minibatch: a tape, or all its segments.", at_least=1, at_most=2**24)
    capacity: int = setting(500_000, "Observations that replay keeps for each seed.", at_least=1, at_most=2**30)
    gamma: float = shared("gamma", 0.99)
    reward_scale: float = setting(1.0, "Values are learned for rewards times this. It helps tiny rewards.", above=0)
    n_step: int = shared("n_step", 3)
    loss: Literal["squared", "huber", "l1"] = setting("huber", "The loss: squared (halved), huber or l1.")
    update_ticks: int = shared("update_ticks", 8)
    minibatches: int = setting(1, "Updates in a round, each on a fresh draw.", at_least=1, at_most=2**20)
    prefill_steps: int = shared("prefill_steps", 5000)
    target_updates: int = shared("target_updates", 1)
    target_blend: float = shared("target_blend", 0.05)
    rate_warmup_updates: int = shared("rate_warmup_updates", 20)
    epsilon_start: float = setting(0.5, "Chance of a random action when learning starts.", at_least=0, at_most=1)
    epsilon_end: float = setting(0.03, "That chance once it has fallen.", at_least=0, at_most=1)
    epsilon_share: float = setting(0.5, "Share of the learning steps over which epsilon falls.", above=0)
    normalise_observations: bool = shared("normalise_observations", True)
    inputs: Inputs = setting(Inputs(), "What the memory reads.")
    network: QNetwork = setting(QNetwork(), "The Q-network.")
    optimiser: Optimiser = setting(_OPTIMISER, "Its optimiser.")
    diagnostics: Diagnostics = setting(Diagnostics(), "Extra logs.")

    def check(self) -> None:
        segment, lane = self.segment_steps, self.capacity // self.envs
        if segment is not None and self.batch_steps % segment:
            raise InputError(f"segment_steps is {segment}, but must divide batch_steps = {self.batch_steps}.")
        name = "batch_steps" if segment is None else "segment_steps"
        check_sequence(self.memory, getattr(self, name), name, from_blank=True)
        if self.capacity < self.batch_steps or lane < (segment or 1) + 3:
            raise InputError(
                f"capacity is {self.capacity}, but must hold a minibatch (batch_steps = {self.batch_steps}) and, for "
                f"each of the {self.envs} copies, {(segment or 1) + 3} observations. Raise it, or lower those."
            )

    @property
    def memory_hints(self) -> dict[str, str]:
        return {"replay": "agent.capacity", "working": f"agent.batch_steps or {SIZES}"} | STATE_HINTS
