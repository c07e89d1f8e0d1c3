"""Settings of DQN."""

from typing import Any, ClassVar, Literal

from jaxdaw.errors import InputError
from jaxdaw.settings.fields import setting, settings_class
from jaxdaw.settings.groups import Network, Optimiser, Replay, Rewards, check_quantiles
from jaxdaw.settings.shared import TINY_REPLAY, shared


@settings_class
class DQN:
    """Deep Q-learning from replay, for discrete actions. A tick is one step of every parallel copy."""

    name: ClassVar[str] = "dqn"
    implementation: ClassVar[str] = "jaxdaw.agents.dqn:DQNAgent"
    parts: ClassVar[tuple[str, ...]] = ("network", "optimiser", "learning_rate", "epsilon")
    policy_parts: ClassVar[tuple[str, ...]] = ("network",)
    often_changed: ClassVar[str] = "envs gamma epsilon_share network.hidden optimiser.learning_rate replay.capacity"
    tiny: ClassVar[dict[str, Any]] = TINY_REPLAY | {"batch_size": 4, "prefill_steps": 8, "replay.capacity": 64}

    envs: int = shared("envs", 4)
    gamma: float = shared("gamma", 0.99)
    rewards: Rewards = setting(Rewards(), "What is learned from.")
    double: bool = setting(True, "The online network picks the next action, and the target values it.")
    duelling: bool = setting(True, "Split Q into a state value and advantages.")
    n_step: int = shared("n_step", 3)
    loss: Literal["squared", "huber", "l1", "qr"] = setting("squared", "The loss: squared (halved), huber, l1 or qr.")
    quantiles: int | None = setting(None, "Quantiles of each action's return, for qr.", at_least=1, at_most=10_000)
    reduction: Literal["mean", "sum"] = setting("mean", "Take the mean or the sum over a minibatch.")
    batch_size: int = setting(64, "Transitions in a minibatch.", at_least=1, at_most=2**20)
    minibatches: int = setting(1, "Minibatches in a draw, one update each.", at_least=1, at_most=2**20)
    update_ticks: int = shared("update_ticks", 1)
    prefill_steps: int = shared("prefill_steps", 1000)
    target_updates: int = shared("target_updates", 100)
    target_blend: float = shared("target_blend", 1.0)
    epsilon_start: float = shared("epsilon_start", 1.0)
    epsilon_end: float = shared("epsilon_end", 0.05)
    epsilon_share: float = shared("epsilon_share", 0.3)
    epsilon_steps: float | None = setting(None, "Steps over which it falls, in place of the share.", above=0)
    greedy_ticks: int | None = setting(
        None, "At times, restart and collect this many greedy ticks.", traced=True, at_least=1, at_most=2**29
    )
    exploring_ticks: int = setting(750, "Ticks of learning between those.", traced=True, at_least=1, at_most=2**29)
    normalise_observations: bool = shared("normalise_observations", True)
    network: Network = setting(Network(hidden=(128, 128)), "The Q-network.")
    optimiser: Optimiser = setting(Optimiser(final_rate_share=0.05, max_gradient_norm=10), "Its optimiser.")
    replay: Replay = setting(Replay(), "The replay.")

    @property
    def memory_hints(self) -> dict[str, str]:
        return {"replay": "agent.replay.capacity", "working": "agent.batch_size or agent.quantiles"}

    def check(self) -> None:
        check_quantiles(self)
        capacity, draw = self.replay.capacity, self.batch_size * self.minibatches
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
