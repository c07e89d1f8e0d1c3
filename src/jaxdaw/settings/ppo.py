"""Settings of PPO."""

from typing import Any, ClassVar

from jaxdaw.errors import InputError
from jaxdaw.settings.fields import setting, settings
from jaxdaw.settings.groups import Network, Optimiser, Tree

_NETWORK = Network(activation="tanh", initialiser="orthogonal")
_OPTIMISER = Optimiser(learning_rate=1e-3, final_rate_share=0, max_gradient_norm=0.5, epsilon=1e-5)


@settings
class PPO:
    """Proximal policy optimisation. A tick is one step of every parallel copy."""

    name: ClassVar[str] = "ppo"
    implementation: ClassVar[str] = "jaxdaw.agents.ppo:PPOAgent"
    parts: ClassVar[tuple[str, ...]] = ("actor", "critic", "optimiser", "learning_rate")
    tiny: ClassVar[dict[str, Any]] = {"envs": 2, "rollout_ticks": 8, "epochs": 1, "minibatches": 2}

    envs: int = setting(8, "Parallel copies of the environment for each seed.", at_least=1, at_most=2**20)
    rollout_ticks: int = setting(128, "Ticks collected for each round of updates.", at_least=1, at_most=2**20)
    epochs: int = setting(8, "Passes over each rollout.", at_least=1, at_most=10_000)
    minibatches: int = setting(4, "Minibatches in a pass, one update each.", at_least=1)
    gamma: float = setting(0.99, "The discount.", at_least=0, at_most=1)
    gae_lambda: float = setting(0.95, "The lambda of generalised advantages.", at_least=0, at_most=1)
    clip: float = setting(0.2, "How far the probability ratio may leave 1 and still gain.", above=0)
    value_clip: float | None = setting(None, "How far a value may move in a round and still gain.", above=0)
    target_kl: float | None = setting(None, "The actor stops for the round once KL passes this.", above=0)
    entropy_bonus: float = setting(0.01, "Weight of the policy's entropy at the start.", at_least=0)
    final_entropy_share: float = setting(
        1.0, "The bonus moves in a line to this share of itself over the run. 1 holds it.", at_least=0
    )
    initial_std: float = setting(
        0.6, "First spread of continuous actions, where 1 is half of a bounded range.", above=0
    )
    normalise_advantages: bool = setting(True, "Standardise advantages within each minibatch.")
    normalise_observations: bool = setting(True, "Standardise Box observations by running statistics.")
    normalise_rewards: bool = setting(True, "Divide rewards by the running spread of discounted returns.")
    actor: Network | Tree = setting(_NETWORK, "The policy: a network, or with `kind: tree` a tree.")
    critic: Network | Tree = setting(_NETWORK, "The value function, likewise.")
    actor_optimiser: Optimiser = setting(_OPTIMISER, "The actor's optimiser.")
    critic_optimiser: Optimiser = setting(_OPTIMISER, "The critic's optimiser.")

    def check(self) -> None:
        rollout = self.envs * self.rollout_ticks
        if rollout % self.minibatches:
            raise InputError(f"minibatches is {self.minibatches}, but must divide envs x rollout_ticks = {rollout}.")
        if self.normalise_advantages and rollout == self.minibatches:
            raise InputError(
                f"minibatches is {self.minibatches}, which leaves one step in each, and one advantage "
                "normalises to zero. Lower it, or turn normalise_advantages off."
            )
