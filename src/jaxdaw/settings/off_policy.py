"""Settings of SAC, and of the agents that can learn from a log."""

from typing import Any, ClassVar

from jaxdaw.settings.fields import setting, settings_class
from jaxdaw.settings.groups import Network, Optimiser
from jaxdaw.settings.shared import shared

_HOME = "jaxdaw.agents.off_policy"
_TINY = {"batch_size": 4, "capacity": 64, "prefill_steps": 8, "update_ticks": 4}
_HINTS = {"replay": "agent.capacity", "working": "agent.batch_size"}
_NETWORK, _CRITIC = Network(hidden=(128, 128)), Network(hidden=(128, 128), layer_norm=True)
_OPTIMISER = Optimiser(final_rate_share=0.05)


def _batch_size() -> int:
    return setting(128, "Transitions in an update.", at_least=1, at_most=2**20)


def _capacity() -> int:
    return setting(500_000, "Transitions that replay keeps for each seed.", at_least=1, at_most=2**30)


def _normalise_rewards() -> bool:
    return setting(True, "Divide rewards by their running root mean square.")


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
    temperature: float = setting(0.2, "The first weight of the policy's entropy. It is then learned.", above=0)
    target_entropy: float = setting(-1.0, "The entropy that it aims for, for each number in the action.")
    normalise_observations: bool = shared("normalise_observations", True)
    normalise_rewards: bool = _normalise_rewards()
    actor: Network = setting(_NETWORK, "The policy.")
    critic: Network = setting(_NETWORK, "Each of the two Q-networks.")
    optimiser: Optimiser = setting(_OPTIMISER, "The optimiser of each, and of the temperature.")


@settings_class
class BC:
    """Behaviour cloning: it learns to do what the log did, good or bad. A step is one update."""

    name: ClassVar[str] = "bc"
    implementation: ClassVar[str] = f"{_HOME}.bc:bc"
    parts: ClassVar[tuple[str, ...]] = SAC.parts
    policy_parts: ClassVar[tuple[str, ...]] = ("actor",)
    often_changed: ClassVar[str] = "actor.hidden optimiser.learning_rate"
    tiny: ClassVar[dict[str, Any]] = {"batch_size": 4}
    memory_hints: ClassVar[dict[str, str]] = _HINTS
    learns_from_data: ClassVar[bool] = True

    gamma: float = setting(0.99, "The discount of the policy's estimated value.", at_least=0, at_most=1)
    batch_size: int = _batch_size()
    normalise_observations: bool = shared("normalise_observations", True)
    actor: Network = setting(_NETWORK, "The policy.")
    optimiser: Optimiser = setting(_OPTIMISER, "Its optimiser.")

    @property
    def envs(self) -> int:
        return 1


@settings_class
class IQL:
    """Implicit Q-learning: it copies the log's better actions. With data a step is one update, and without it plays."""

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
    expectile: float = setting(0.8, "A state's value is this expectile of its logged actions'.", above=0, below=1)
    inverse_temperature: float = setting(
        3.0, "An action's weight is e to this times its standardised advantage.", at_least=0
    )
    batch_size: int = _batch_size()
    capacity: int = _capacity()
    update_ticks: int = shared("update_ticks", 1)
    prefill_steps: int = shared("prefill_steps", 2000)
    target_blend: float = shared("target_blend", 0.02)
    normalise_observations: bool = shared("normalise_observations", True)
    normalise_rewards: bool = _normalise_rewards()
    actor: Network = setting(_NETWORK, "The policy.")
    critic: Network = setting(_NETWORK, "The value network, and each of the two Q-networks.")
    optimiser: Optimiser = setting(_OPTIMISER, "The optimiser of each.")


@settings_class
class CQL:
    """Conservative Q-learning, for discrete actions. With data a step is one update, and without it plays."""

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
    conservatism: float = setting(5.0, "Weight of the loss that lowers the values of unlogged actions.", at_least=0)
    epsilon: float = setting(0.05, "Chance of a random action when it plays to learn.", at_least=0, at_most=1)
    batch_size: int = _batch_size()
    capacity: int = _capacity()
    update_ticks: int = shared("update_ticks", 1)
    prefill_steps: int = shared("prefill_steps", 2000)
    target_blend: float = shared("target_blend", 0.02)
    normalise_observations: bool = shared("normalise_observations", True)
    normalise_rewards: bool = _normalise_rewards()
    network: Network = setting(_CRITIC, "The Q-network.")
    optimiser: Optimiser = setting(_OPTIMISER, "Its optimiser.")
