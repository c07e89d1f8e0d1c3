"""Settings of PQN."""

from typing import Any, ClassVar

from jaxdaw.errors import InputError
from jaxdaw.settings.fields import setting, settings_class
from jaxdaw.settings.groups import Network, Optimiser, Rewards
from jaxdaw.settings.shared import shared

_OPTIMISER = Optimiser(kind="radam", learning_rate=1e-3, final_rate_share=0, max_gradient_norm=10)


@settings_class
class PQN:
    """Q-learning with many copies, layer norm and Q(lambda), but no replay or target network. For discrete actions."""

    name: ClassVar[str] = "pqn"
    implementation: ClassVar[str] = "jaxdaw.agents.pqn:PQNAgent"
    parts: ClassVar[tuple[str, ...]] = ("network", "optimiser", "learning_rate", "epsilon")
    policy_parts: ClassVar[tuple[str, ...]] = ("network",)
    often_changed: ClassVar[str] = "envs gamma q_lambda epsilon_share network.hidden optimiser.learning_rate"
    tiny: ClassVar[dict[str, Any]] = {"envs": 2, "rollout_ticks": 8, "epochs": 1, "minibatches": 2}
    memory_hints: ClassVar[dict[str, str]] = {"rollout": "agent.rollout_ticks", "working": "agent.rollout_ticks"}

    envs: int = shared("envs", 32)
    rollout_ticks: int = setting(16, "Ticks collected for each round of updates.", at_least=1, at_most=2**20)
    epochs: int = setting(4, "Passes over each rollout.", at_least=1, at_most=10_000)
    minibatches: int = setting(8, "Minibatches in a pass, one update each.", at_least=1)
    gamma: float = shared("gamma", 0.99)
    q_lambda: float = setting(0.65, "0 bootstraps after one step, and 1 at the rollout's end.", at_least=0, at_most=1)
    rewards: Rewards = setting(Rewards(), "What is learned from.")
    duelling: bool = setting(False, "Split Q into a state value and advantages.")
    epsilon_start: float = shared("epsilon_start", 1.0)
    epsilon_end: float = shared("epsilon_end", 0.05)
    epsilon_share: float = shared("epsilon_share", 0.2)
    normalise_observations: bool = shared("normalise_observations", True)
    network: Network = setting(Network(hidden=(128, 128), layer_norm=True), "The Q-network.")
    optimiser: Optimiser = setting(_OPTIMISER, "Its optimiser.")

    def check(self) -> None:
        rollout = self.envs * self.rollout_ticks
        if rollout % self.minibatches:
            raise InputError(f"minibatches is {self.minibatches}, but must divide envs x rollout_ticks = {rollout}.")
        if rollout > 2**30:
            raise InputError("The rollout has over 2^30 steps. Lower envs or rollout_ticks.")

    @property
    def minibatch_steps(self) -> int:
        return self.envs * self.rollout_ticks // self.minibatches
