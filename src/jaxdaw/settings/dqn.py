"""Settings of DQN."""

from collections.abc import Iterator
from typing import Any, ClassVar, Literal

from jaxdaw.errors import InputError
from jaxdaw.settings.effects import Inert, Situation, inert, inert_inside
from jaxdaw.settings.fields import setting, settings_class
from jaxdaw.settings.groups import Network, Optimiser, Replay, Rewards, inert_in_network
from jaxdaw.settings.losses import check_quantiles, inert_in_loss, is_built_in, loss_setting
from jaxdaw.settings.q_learning import normalise_rewards, unbiased_mean
from jaxdaw.settings.shared import NO_BOOTSTRAP, TINY_REPLAY, inert_epsilons, inert_normalisation, shared


@settings_class
class DQN:
    """Deep Q-learning from replay, for discrete actions. A tick is one step of every parallel copy."""

    name: ClassVar[str] = "dqn"
    implementation: ClassVar[str] = "jaxdaw.agents.dqn:DQNAgent"
    parts: ClassVar[tuple[str, ...]] = ("network", "loss", "optimiser", "learning_rate", "epsilon")
    policy_parts: ClassVar[tuple[str, ...]] = ("network",)
    often_changed: ClassVar[str] = "envs gamma epsilon_share network.hidden optimiser.learning_rate replay.capacity"
    tiny: ClassVar[dict[str, Any]] = TINY_REPLAY | {"batch_size": 4, "prefill_steps": 8, "replay.capacity": 64}

    envs: int = shared("envs", 4)
    gamma: float = shared("gamma", 0.99)
    rewards: Rewards = setting(Rewards(), "How rewards are changed for learning.")
    double: bool = setting(
        True, "Double DQN: the online network picks the next action, and the target network values it."
    )
    duelling: bool = shared("duelling", True)
    n_step: int = shared("n_step", 3)
    loss: Any = loss_setting()
    quantiles: int | None = shared("quantiles", None)
    unbiased_mean: bool = unbiased_mean()
    reduction: Literal["mean", "sum"] = setting(
        "mean", "Whether a minibatch's loss is the mean or the sum over its transitions."
    )
    batch_size: int = setting(64, "Transitions in a minibatch.", at_least=1, at_most=2**20)
    minibatches: int = setting(
        1, "Minibatches drawn together from replay in a round. Each makes one update.", at_least=1, at_most=2**20
    )
    update_ticks: int = shared("update_ticks", 1)
    prefill_steps: int = shared("prefill_steps", 1000)
    target_updates: int = shared("target_updates", 100)
    target_blend: float = shared("target_blend", 1.0)
    epsilon_start: float = shared("epsilon_start", 1.0)
    epsilon_end: float = shared("epsilon_end", 0.05)
    epsilon_share: float = shared("epsilon_share", 0.3)
    epsilon_steps: float | None = setting(None, "Steps over which epsilon falls, in place of epsilon_share.", above=0)
    hold_ticks: int | None = setting(
        None,
        "If set, a random action is held for a random number of ticks, up to this many, which explores further.",
        at_least=2,
        at_most=2**20,
    )
    greedy_ticks: int | None = setting(
        None,
        "If set, after every exploring_ticks, restart the episodes and play greedily for this many ticks.",
        traced=True,
        at_least=1,
        at_most=2**29,
    )
    exploring_ticks: int = setting(
        750,
        "Ticks of exploring and learning between the spells of greedy_ticks.",
        traced=True,
        at_least=1,
        at_most=2**29,
    )
    normalise_observations: bool = shared("normalise_observations", True)
    normalise_rewards: bool = normalise_rewards()
    network: Network = setting(Network(hidden=(128, 128)), "The Q-network.")
    optimiser: Optimiser = setting(Optimiser(final_rate_share=0.05), "The Q-network's optimiser.")
    replay: Replay = setting(Replay(), "The replay buffer.")

    @property
    def memory_hints(self) -> dict[str, str]:
        return {"replay": "agent.replay.capacity", "working": "agent.batch_size or agent.quantiles"}

    def check(self) -> None:
        check_quantiles(self)
        capacity = self.replay.capacity
        draw = self.batch_size * self.minibatches
        if capacity < max(draw, self.envs):
            raise InputError(
                f"replay.capacity is {capacity}, but must hold one draw (batch_size x minibatches = {draw}) "
                f"and one tick (envs = {self.envs}). Raise it, or lower those."
            )
        if not self.replay.replacement and self.prefill_steps < draw:
            raise InputError(
                f"prefill_steps is {self.prefill_steps}, but drawing without replacement needs at least "
                f"batch_size x minibatches = {draw}."
            )

    def inert_fields(self, situation: Situation) -> Iterator[Inert]:
        yield from inert_in_network(self, "network", situation)
        for group in ("optimiser", "rewards", "replay"):
            yield from inert_inside(self, group, situation)
        yield from inert_normalisation(situation)
        yield from inert_epsilons(self, situation, schedule=("epsilon_share", "epsilon_steps"))
        yield from inert_in_loss(self, situation)
        if "loss" in situation.parts or not is_built_in(self.loss):
            yield Inert("double", "a loss of your own decides its targets")
        if self.epsilon_steps is not None:
            yield Inert("epsilon_share", "epsilon_steps takes its place")
        if self.greedy_ticks is None:
            yield Inert("exploring_ticks", "greedy_ticks is not set")
        if self.batch_size * self.minibatches == 1:
            reason = "a draw holds one transition, whose weight is always 1"
            yield from inert("replay.importance_start", "replay.importance_end", because=reason)
        if self.batch_size == 1:
            yield Inert("reduction", "batch_size is 1")
        if self.gamma == 0:
            yield from inert(
                "n_step", "double", "target_updates", "target_blend", "rewards.end_at_lost_life", because=NO_BOOTSTRAP
            )
        if self.target_updates == 1 and self.target_blend == 1:
            yield Inert("double", "the target is always the online network")

    def draws_outputs(self, situation: Situation) -> bool:
        return False
