"""Settings of PPO."""

from collections.abc import Collection
from typing import Any, ClassVar

from jaxdaw.errors import InputError
from jaxdaw.settings.fields import setting, settings_class
from jaxdaw.settings.groups import Network, Optimiser, Rewards
from jaxdaw.settings.memory import SIZES, STATE_HINTS, NoMemory, check_sequence, optional_memory_kinds
from jaxdaw.settings.recurrent import Inputs
from jaxdaw.settings.shared import shared
from jaxdaw.settings.trees import SoftTree, Tree

_NETWORK = Network(activation="tanh", initialiser="orthogonal")
_NO_GROWTH = {"rollout_doublings": 0, "batch_doublings": 0, "minibatch_size": None}
_OPTIMISER = Optimiser(learning_rate=1e-3, final_rate_share=0, max_gradient_norm=0.5, epsilon=1e-5)


@settings_class
class PPO:
    """Proximal policy optimisation. A tick is one step of every parallel copy."""

    name: ClassVar[str] = "ppo"
    implementation: ClassVar[str] = "jaxdaw.agents.ppo:PPOAgent"
    parts: ClassVar[tuple[str, ...]] = ("actor", "critic", "memory", "optimiser", "learning_rate")
    policy_parts: ClassVar[tuple[str, ...]] = ("actor", "memory")
    often_changed: ClassVar[str] = "envs gamma entropy_bonus actor.hidden actor.depth actor_optimiser.learning_rate"
    tiny: ClassVar[dict[str, Any]] = _NO_GROWTH | {"envs": 2, "rollout_ticks": 8, "epochs": 1, "minibatches": 2}

    envs: int = shared("envs", 8)
    rollout_ticks: int = setting(128, "Ticks collected for each round of updates.", at_least=1, at_most=2**20)
    rollout_doublings: int = setting(
        0, "Times that the rollout doubles in length, at even intervals over the run.", at_least=0, at_most=16
    )
    epochs: int = setting(8, "Passes over each rollout.", at_least=1, at_most=10_000)
    minibatches: int = setting(4, "Minibatches in a pass over the first rollout, one update each.", at_least=1)
    minibatch_size: int | None = setting(
        None, "Steps in a minibatch, in place of that count. A pass leaves out any remainder.", at_least=1
    )
    accumulate: int = setting(1, "Minibatches whose gradients make one step of the actor.", at_least=1, at_most=2**14)
    batch_doublings: int = setting(0, "Times that this number doubles, at even intervals.", at_least=0, at_most=16)
    gamma: float = shared("gamma", 0.99)
    rewards: Rewards = setting(Rewards(), "What is learned from.")
    gae_lambda: float = setting(0.95, "The lambda of generalised advantages.", at_least=0, at_most=1)
    clip: float = setting(0.2, "How far the probability ratio may leave 1 and still gain.", above=0)
    value_clip: float | None = setting(None, "How far a value may move in a round and still gain.", above=0)
    value_weight: float = setting(1.0, "Weight of the critic's loss, which matters to its gradient clip.", above=0)
    target_kl: float | None = setting(None, "The actor stops for the round once KL passes this.", above=0)
    entropy_bonus: float = setting(0.01, "Weight of the policy's entropy at the start.", at_least=0)
    final_entropy_share: float = setting(
        1.0, "The bonus moves in a line to this share of itself over the run. 1 holds it.", at_least=0
    )
    initial_std: float = setting(0.6, "First spread of continuous actions. 1 is half a bounded range.", above=0)
    normalise_advantages: bool = setting(True, "Standardise advantages within each minibatch.")
    normalise_observations: bool = shared("normalise_observations", True)
    scale_by_bounds: bool = setting(False, "Or map each Box's bounds, cut to 10 either way, to -0.5 and 0.5.")
    observation_centres: tuple[float, ...] = setting((), "Scale by these centres, in place of the bounds'.")
    observation_widths: tuple[float, ...] = setting((), "Scale by these widths, in place of the bounds'.", above=0)
    normalise_rewards: bool = setting(True, "Divide rewards by the running spread of discounted returns.")
    plateau_share: float | None = setting(
        None, "After each such share of the run, check whether training returns still rise.", above=0, at_most=1
    )
    plateau_patience: int = setting(
        3, "Checks without a new best before the actor's rates fall.", traced=True, at_least=1, at_most=10**6
    )
    plateau_factor: float = setting(0.5, "What they are then multiplied by.", above=0, below=1)
    averaged_share: float | None = setting(
        None, "The policy is the mean of the actor's weights over this last share of the run.", above=0, at_most=1
    )
    memory: Any = setting(NoMemory(), "A memory after each network's first hidden layer.", kinds=optional_memory_kinds)
    inputs: Inputs = setting(Inputs(), "What a memory reads.")
    gradients_through_time: bool = setting(True, "With a memory, measure at each evaluation how far back it looks.")
    actor: Network | Tree | SoftTree = setting(_NETWORK, "The policy: a network, a tree or a soft tree.")
    critic: Network | Tree | SoftTree = setting(_NETWORK, "The value function, likewise.")
    shared_trunk: bool = setting(False, "The critic is one layer on the actor's hidden layers, and trains them too.")
    actor_optimiser: Optimiser = setting(_OPTIMISER, "The actor's optimiser.")
    critic_optimiser: Optimiser = setting(_OPTIMISER, "The critic's optimiser.")

    def check(self) -> None:
        rollout, size = self.envs * self.rollout_ticks, self.minibatch_size
        if size is None and rollout % self.minibatches:
            raise InputError(f"minibatches is {self.minibatches}, but must divide envs x rollout_ticks = {rollout}.")
        if size is not None and size > rollout:
            raise InputError(f"minibatch_size is {size}, but must be at most envs x rollout_ticks = {rollout}.")
        if self.normalise_advantages and self.minibatch_steps == 1:
            cause = f"minibatches is {self.minibatches}" if size is None else "minibatch_size is 1"
            raise InputError(
                f"{cause}, which leaves one step in each, and one advantage normalises to zero. Change it, or "
                "turn normalise_advantages off."
            )
        if (rollout << self.rollout_doublings) > 2**30:
            raise InputError("The longest rollout has over 2^30 steps. Lower envs, rollout_ticks or rollout_doublings.")
        if not isinstance(self.memory, NoMemory):
            self.check_for_memory()

    def check_for_memory(self) -> None:
        for name in ("actor", "critic"):
            if not getattr(getattr(self, name), "hidden", ()):
                raise InputError(f"A memory follows the first hidden layer, and the {name} has none. Give it one.")
        check_sequence(self.memory, self.rollout_ticks, "rollout_ticks", from_blank=False)
        if self.minibatch_steps % self.rollout_ticks:
            raise InputError(
                f"With a memory, a minibatch holds whole sequences of rollout_ticks = {self.rollout_ticks} steps, but "
                f"it has {self.minibatch_steps}. Make minibatches divide envs = {self.envs}."
            )

    def can_share_trunk(self, parts: Collection[str]) -> bool:
        plain = isinstance(self.actor, Network) and isinstance(self.critic, Network)
        return plain and isinstance(self.memory, NoMemory) and {"actor", "critic", "memory"}.isdisjoint(parts)

    @property
    def minibatch_steps(self) -> int:
        return self.minibatch_size or self.envs * self.rollout_ticks // self.minibatches

    @property
    def scales_observations(self) -> bool:
        """Whether a fixed map takes the place of running statistics."""
        return self.scale_by_bounds or bool(self.observation_centres or self.observation_widths)

    @property
    def memory_hints(self) -> dict[str, str]:
        rollout = "agent.rollout_ticks" + " or agent.rollout_doublings" * bool(self.rollout_doublings)
        trees = [name for name in ("actor", "critic") if not isinstance(getattr(self, name), Network)]
        depths = {f"learner.{name}": f"the tree's depth (agent.{name}.depth)" for name in trees}
        working = " or ".join(depths.values()) or f"the steps of a minibatch, or {SIZES}"
        return STATE_HINTS | {"rollout": rollout, "samples": rollout, "working": working} | depths
