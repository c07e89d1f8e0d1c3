"""Settings of SAC, and of the agents that can learn from a dataset: BC, IQL and CQL."""

from collections.abc import Iterator
from typing import Any, ClassVar, Literal

from jaxdaw.settings.effects import Inert, Situation, inert, inert_inside
from jaxdaw.settings.fields import setting, settings_class
from jaxdaw.settings.groups import Network, Optimiser, inert_in_network
from jaxdaw.settings.q_learning import normalise_rewards
from jaxdaw.settings.shared import NO_BOOTSTRAP, ONLY_STOCHASTIC_PLAY, inert_normalisation, shared

RewardScaling = Literal["typical", "rms"]

_HOME = "jaxdaw.agents.off_policy"
_TINY = {"batch_size": 4, "capacity": 64, "prefill_steps": 8, "update_ticks": 4}
_HINTS = {"replay": "agent.capacity", "working": "agent.batch_size"}
_NETWORK = Network(hidden=(128, 128))
_CRITIC = Network(hidden=(128, 128), layer_norm=True)
_OPTIMISER = Optimiser(final_rate_share=0.05)


def _batch_size() -> int:
    return setting(128, "Transitions in the minibatch of an update.", at_least=1, at_most=2**20)


def _capacity() -> int:
    return setting(500_000, "Transitions that replay keeps for each seed.", at_least=1, at_most=2**30)


def _reward_scaling() -> RewardScaling:
    return setting(
        "typical", "How rewards are normalised: typical, or rms, which only divides by their root mean square."
    )


def _inert_in_learner(agent: Any, situation: Situation, networks: tuple[str, ...]) -> Iterator[Inert]:
    for name in networks:
        yield from inert_in_network(agent, name, situation)
    yield from inert_inside(agent, "optimiser", situation)
    yield from inert_normalisation(situation)
    if not getattr(agent, "normalise_rewards", True):
        yield Inert("reward_scaling", "normalise_rewards is off")


def _inert_replay(situation: Situation) -> Iterator[Inert]:
    if situation.has_dataset:
        yield from inert(
            "capacity", "update_ticks", "prefill_steps", because="it learns from the log, and plays nothing"
        )


@settings_class
class SAC:
    """Soft actor-critic, for continuous actions between bounds. A tick is one step of every copy."""

    name: ClassVar[str] = "sac"
    implementation: ClassVar[str] = f"{_HOME}.sac:sac"
    parts: ClassVar[tuple[str, ...]] = ("actor", "optimiser", "learning_rate")
    policy_parts: ClassVar[tuple[str, ...]] = ("actor",)
    often_changed: ClassVar[str] = "envs gamma n_step actor.hidden critic.hidden optimiser.learning_rate"
    tiny: ClassVar[dict[str, Any]] = _TINY | {"envs": 2}
    memory_hints: ClassVar[dict[str, str]] = _HINTS

    envs: int = shared("envs", 1)
    gamma: float = shared("gamma", 0.99)
    n_step: int = shared("n_step", 1)
    batch_size: int = _batch_size()
    capacity: int = _capacity()
    update_ticks: int = shared("update_ticks", 1)
    prefill_steps: int = shared("prefill_steps", 1000)
    target_blend: float = shared("target_blend", 0.01)
    temperature: float = setting(0.2, "The initial weight of the policy's entropy, which is then learned.", above=0)
    target_entropy: float = setting(
        -1.0, "The entropy, for each number in the action, that the temperature is tuned to reach."
    )
    normalise_observations: bool = shared("normalise_observations", True)
    normalise_rewards: bool = normalise_rewards()
    reward_scaling: RewardScaling = _reward_scaling()
    actor: Network = setting(_NETWORK, "The policy.")
    critic: Network = setting(_NETWORK, "Each of the two Q-networks.")
    optimiser: Optimiser = setting(_OPTIMISER, "The optimiser of each network, and of the temperature.")

    def inert_fields(self, situation: Situation) -> Iterator[Inert]:
        yield from _inert_in_learner(self, situation, networks=("actor", "critic"))
        if self.gamma == 0:
            yield from inert("n_step", "target_blend", because=NO_BOOTSTRAP)

    def draws_outputs(self, situation: Situation) -> bool:
        return False


@settings_class
class BC:
    """Behaviour cloning learns to copy a dataset's actions, good or bad. A step of the run is one update."""

    name: ClassVar[str] = "bc"
    implementation: ClassVar[str] = f"{_HOME}.bc:bc"
    parts: ClassVar[tuple[str, ...]] = SAC.parts
    policy_parts: ClassVar[tuple[str, ...]] = ("actor",)
    often_changed: ClassVar[str] = "actor.hidden optimiser.learning_rate"
    tiny: ClassVar[dict[str, Any]] = {"batch_size": 4}
    memory_hints: ClassVar[dict[str, str]] = _HINTS
    learns_from_data: ClassVar[bool] = True

    gamma: float = setting(
        0.99, "The discount factor, which is used only to estimate the policy's value.", at_least=0, at_most=1
    )
    batch_size: int = _batch_size()
    normalise_observations: bool = shared("normalise_observations", True)
    actor: Network = setting(_NETWORK, "The policy.")
    optimiser: Optimiser = setting(_OPTIMISER, "The policy's optimiser.")

    def inert_fields(self, situation: Situation) -> Iterator[Inert]:
        yield from _inert_in_learner(self, situation, networks=("actor",))

    def draws_outputs(self, situation: Situation) -> bool:
        return False

    @property
    def envs(self) -> int:
        return 1


@settings_class
class IQL:
    """Implicit Q-learning copies the better of a dataset's actions.

    With `data`, a step of the run is one update. Without it, the agent plays the environment and learns from replay.
    """

    name: ClassVar[str] = "iql"
    implementation: ClassVar[str] = f"{_HOME}.iql:iql"
    parts: ClassVar[tuple[str, ...]] = SAC.parts
    policy_parts: ClassVar[tuple[str, ...]] = ("actor",)
    often_changed: ClassVar[str] = "gamma expectile inverse_temperature actor.hidden optimiser.learning_rate"
    tiny: ClassVar[dict[str, Any]] = _TINY
    memory_hints: ClassVar[dict[str, str]] = _HINTS
    learns_from_data: ClassVar[bool] = True
    also_starts_from: ClassVar[tuple[str, ...]] = ("bc",)

    envs: int = shared("envs", 1)
    gamma: float = shared("gamma", 0.99)
    expectile: float = setting(
        0.8,
        "A state's value is this expectile of the Q-values of the dataset's actions. 0.5 is their mean.",
        above=0,
        below=1,
    )
    inverse_temperature: float = setting(
        3.0,
        "The policy copies each action with the weight exp(this x its standardised advantage). 0 copies all alike.",
        at_least=0,
    )
    batch_size: int = _batch_size()
    capacity: int = _capacity()
    update_ticks: int = shared("update_ticks", 1)
    prefill_steps: int = shared("prefill_steps", 2000)
    target_blend: float = shared("target_blend", 0.02)
    normalise_observations: bool = shared("normalise_observations", True)
    normalise_rewards: bool = normalise_rewards()
    reward_scaling: RewardScaling = _reward_scaling()
    actor: Network = setting(_NETWORK, "The policy.")
    critic: Network = setting(_NETWORK, "The value network, and each of the two Q-networks.")
    optimiser: Optimiser = setting(_OPTIMISER, "The optimiser of each network.")

    def inert_fields(self, situation: Situation) -> Iterator[Inert]:
        yield from _inert_in_learner(self, situation, networks=("actor", "critic"))
        yield from _inert_replay(situation)

    def draws_outputs(self, situation: Situation) -> bool:
        return False


@settings_class
class CQL:
    """Conservative Q-learning, for discrete actions, distrusts the actions that a dataset lacks.

    With `data`, a step of the run is one update. Without it, the agent plays the environment and learns from replay.
    """

    name: ClassVar[str] = "cql"
    implementation: ClassVar[str] = f"{_HOME}.cql:cql"
    parts: ClassVar[tuple[str, ...]] = ("network", "optimiser", "learning_rate")
    policy_parts: ClassVar[tuple[str, ...]] = ("network",)
    often_changed: ClassVar[str] = "gamma conservatism network.hidden optimiser.learning_rate"
    tiny: ClassVar[dict[str, Any]] = _TINY
    memory_hints: ClassVar[dict[str, str]] = _HINTS
    learns_from_data: ClassVar[bool] = True

    envs: int = shared("envs", 1)
    gamma: float = shared("gamma", 0.99)
    conservatism: float = setting(
        5.0, "Weight of the loss that lowers the values of actions that the dataset did not take.", at_least=0
    )
    inverse_temperature: float | None = setting(
        1.0,
        "That loss weighs each step by exp(this x its standardised advantage). Unset weighs all alike, as published.",
        at_least=0,
    )
    epsilon: float = setting(0.05, "Chance of a random action when the agent learns by playing.", at_least=0, at_most=1)
    batch_size: int = _batch_size()
    capacity: int = _capacity()
    update_ticks: int = shared("update_ticks", 1)
    prefill_steps: int = shared("prefill_steps", 2000)
    target_blend: float = shared("target_blend", 0.02)
    normalise_observations: bool = shared("normalise_observations", True)
    normalise_rewards: bool = normalise_rewards()
    reward_scaling: RewardScaling = _reward_scaling()
    network: Network = setting(_CRITIC, "The Q-network.")
    optimiser: Optimiser = setting(_OPTIMISER, "The Q-network's optimiser.")

    def inert_fields(self, situation: Situation) -> Iterator[Inert]:
        yield from _inert_in_learner(self, situation, networks=("network",))
        yield from _inert_replay(situation)
        if self.conservatism == 0:
            yield Inert("inverse_temperature", "conservatism is 0")
        if self.gamma == 0:
            yield Inert("target_blend", NO_BOOTSTRAP)
        if situation.has_dataset and situation.eval_greedy:
            yield Inert("epsilon", ONLY_STOCHASTIC_PLAY)

    def draws_outputs(self, situation: Situation) -> bool:
        return False
