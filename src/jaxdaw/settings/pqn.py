"""Settings of PQN."""

from collections.abc import Iterator
from typing import Any, ClassVar

from jaxdaw.errors import InputError
from jaxdaw.settings.effects import Inert, Situation, inert, inert_inside
from jaxdaw.settings.fields import setting, settings_class
from jaxdaw.settings.groups import Network, Optimiser, Rewards, inert_in_network
from jaxdaw.settings.shared import NO_BOOTSTRAP, inert_epsilons, inert_normalisation, inert_shrinking, shared

_OPTIMISER = Optimiser(kind="radam", learning_rate=1e-3, final_rate_share=0)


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
    has_replay: ClassVar[bool] = False

    envs: int = shared("envs", 32)
    rollout_ticks: int = shared("rollout_ticks", 16)
    epochs: int = shared("epochs", 4)
    minibatches: int = setting(8, "Minibatches in a pass over the rollout. Each makes one update.", at_least=1)
    gamma: float = shared("gamma", 0.99)
    q_lambda: float = setting(
        0.65, "The lambda of Q(lambda). 0 bootstraps after one step, and 1 at the rollout's end.", at_least=0, at_most=1
    )
    rewards: Rewards = setting(Rewards(), "How rewards are changed for learning.")
    duelling: bool = shared("duelling", False)
    epsilon_start: float = shared("epsilon_start", 1.0)
    epsilon_end: float = shared("epsilon_end", 0.05)
    epsilon_share: float = shared("epsilon_share", 0.2)
    normalise_observations: bool = shared("normalise_observations", True)
    normalise_rewards: bool = setting(
        True, "Take out the rewards' running mean, and divide them by the standard deviation of discounted returns."
    )
    shrink_and_perturb: bool = shared("shrink_and_perturb", True)
    network: Network = setting(Network(hidden=(128, 128), layer_norm=True), "The Q-network.")
    optimiser: Optimiser = setting(_OPTIMISER, "The Q-network's optimiser.")

    def check(self) -> None:
        rollout = self.envs * self.rollout_ticks
        if rollout % self.minibatches:
            raise InputError(f"minibatches is {self.minibatches}, but must divide envs x rollout_ticks = {rollout}.")
        if rollout > 2**30:
            raise InputError("The rollout has over 2^30 steps. Lower envs or rollout_ticks.")

    def inert_fields(self, situation: Situation) -> Iterator[Inert]:
        yield from inert_in_network(self, "network", situation)
        yield from inert_inside(self, "optimiser", situation)
        yield from inert_inside(self, "rewards", situation)
        yield from inert_normalisation(situation)
        yield from inert_epsilons(self, situation)
        yield from inert_shrinking(situation)
        if self.gamma == 0:
            yield from inert("q_lambda", "rewards.end_at_lost_life", because=NO_BOOTSTRAP)
        if self.rollout_ticks == 1:
            yield Inert("q_lambda", "each rollout has one tick")

    def draws_outputs(self, situation: Situation) -> bool:
        return False

    @property
    def minibatch_steps(self) -> int:
        return self.envs * self.rollout_ticks // self.minibatches
