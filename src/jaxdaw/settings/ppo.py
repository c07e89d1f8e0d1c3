"""Settings of PPO."""

import dataclasses
from collections.abc import Collection, Iterator
from typing import Any, ClassVar

from jaxdaw.errors import InputError
from jaxdaw.settings.effects import Inert, Situation, inert, inert_inside, prefixed, replaced_by
from jaxdaw.settings.fields import setting, settings_class
from jaxdaw.settings.groups import Network, Optimiser, Rewards
from jaxdaw.settings.memory import SIZES, STATE_HINTS, NoMemory, check_sequence, optional_memory_kinds
from jaxdaw.settings.recurrent import Inputs
from jaxdaw.settings.shared import FIXED_SCALE, NO_BOOTSTRAP, NO_BOXES, inert_normalisation, inert_shrinking, shared
from jaxdaw.settings.trees import SoftTree, Tree

_NETWORK = Network(activation="tanh", initialiser="orthogonal")
_NO_GROWTH = {"rollout_doublings": 0, "accumulate": 1, "batch_doublings": 0, "minibatch_size": None}
_OPTIMISER = Optimiser(learning_rate=1e-3, final_rate_share=0, epsilon=1e-5)
# Once Adam has forgotten a rare large gradient, its steps after the small ones grow until they outweigh it.
_ACTOR_OPTIMISER = dataclasses.replace(_OPTIMISER, square_decay=0.9999)


@settings_class
class PPO:
    """Proximal policy optimisation. A tick is one step of every parallel copy."""

    name: ClassVar[str] = "ppo"
    implementation: ClassVar[str] = "jaxdaw.agents.ppo.agent:PPOAgent"
    parts: ClassVar[tuple[str, ...]] = ("actor", "critic", "memory", "optimiser", "learning_rate")
    policy_parts: ClassVar[tuple[str, ...]] = ("actor", "memory")
    often_changed: ClassVar[str] = "envs gamma entropy_bonus actor.hidden actor.depth actor_optimiser.learning_rate"
    tiny: ClassVar[dict[str, Any]] = _NO_GROWTH | {"envs": 2, "rollout_ticks": 8, "epochs": 1, "minibatches": 2}
    has_replay: ClassVar[bool] = False

    envs: int = shared("envs", 8)
    rollout_ticks: int = shared("rollout_ticks", 128)
    rollout_doublings: int = setting(
        0, "Times that the rollout doubles in length, at even intervals over the run.", at_least=0, at_most=16
    )
    epochs: int = shared("epochs", 8)
    minibatches: int = setting(4, "Minibatches in a pass over the first rollout. Each makes one update.", at_least=1)
    minibatch_size: int | None = setting(
        None, "Steps in a minibatch, in place of minibatches. A pass leaves out any remainder.", at_least=1
    )
    accumulate: int = setting(1, "Minibatches whose gradients make one step of the actor.", at_least=1, at_most=2**14)
    batch_doublings: int = setting(
        0, "Times that accumulate doubles, at even intervals over the run.", at_least=0, at_most=16
    )
    gamma: float = shared("gamma", 0.99)
    rewards: Rewards = setting(Rewards(), "How rewards are changed for learning.")
    gae_lambda: float = setting(0.95, "The lambda of generalised advantage estimation (GAE).", at_least=0, at_most=1)
    clip: float = setting(0.2, "The objective clips the probability ratio to within this of 1.", above=0)
    value_clip: float | None = setting(
        None, "If set, the critic's loss clips each value to within this of what it was in the rollout.", above=0
    )
    value_weight: float = setting(
        1.0, "Weight of the critic's loss, which matters with a shared trunk or a gradient clip.", above=0
    )
    target_kl: float | None = setting(
        None, "If set, the actor stops learning from a rollout once the KL divergence passes this.", above=0
    )
    entropy_bonus: float = setting(0.01, "Weight of the policy's entropy at the start.", at_least=0)
    final_entropy_share: float = setting(
        1.0, "The entropy bonus moves linearly to this share of itself over the run. 1 keeps it constant.", at_least=0
    )
    initial_std: float = setting(
        0.6, "The initial standard deviation of continuous actions. 1 is half of a bounded action's range.", above=0
    )
    scale_advantages: bool = setting(
        True, "Divide advantages by their standard deviation over the run, and widen the clip for the largest."
    )
    normalise_advantages: bool = setting(
        False, "Standardise advantages within each minibatch instead, which makes a rare large loss count for little."
    )
    normalise_observations: bool = shared("normalise_observations", True)
    scale_by_bounds: bool = setting(
        False, "In place of running statistics, map each Box's bounds to -0.5 and 0.5. No bound counts as beyond 10."
    )
    observation_centres: tuple[float, ...] = setting(
        (), "Scale as scale_by_bounds does, but subtract these in place of the bounds' centres."
    )
    observation_widths: tuple[float, ...] = setting(
        (), "Scale as scale_by_bounds does, but divide by these in place of the bounds' widths.", above=0
    )
    normalise_rewards: bool = setting(True, "Divide rewards by the running standard deviation of discounted returns.")
    centre_rewards: bool = setting(True, "First take out the rewards' running mean, unless episodes end early.")
    scaled_reward_clip: float | None = setting(
        None, "If set, normalised rewards are clipped to this size, so a rare large loss counts for little.", above=0
    )
    plateau_share: float | None = setting(
        None,
        "If set, check whether training returns still rise each time that this share of the run has passed.",
        above=0,
        at_most=1,
    )
    plateau_patience: int = setting(
        3,
        "Plateau checks without a new best return before the actor's learning rates are cut.",
        traced=True,
        at_least=1,
        at_most=10**6,
    )
    plateau_factor: float = setting(
        0.5, "At a plateau, the actor's learning rates are multiplied by this.", above=0, below=1
    )
    averaged_share: float | None = setting(
        None,
        "If set, the policy is the mean of the actor's weights over this last share of the run.",
        above=0,
        at_most=1,
    )
    shrink_and_perturb: bool = shared("shrink_and_perturb", True)
    memory: Any = setting(NoMemory(), "A memory after each network's first hidden layer.", kinds=optional_memory_kinds)
    inputs: Inputs = setting(Inputs(), "What a memory reads beside the observation.")
    gradients_through_time: bool = setting(True, "With a memory, measure at each evaluation how far back it looks.")
    actor: Network | Tree | SoftTree = setting(_NETWORK, "The policy: a network, a tree or a soft tree.")
    critic: Network | Tree | SoftTree = setting(_NETWORK, "The value function: a network, a tree or a soft tree.")
    shared_trunk: bool = setting(False, "The critic is one layer on the actor's hidden layers, and trains them too.")
    actor_optimiser: Optimiser = setting(_ACTOR_OPTIMISER, "The actor's optimiser.")
    critic_optimiser: Optimiser = setting(_OPTIMISER, "The critic's optimiser.")

    def check(self) -> None:
        rollout = self.envs * self.rollout_ticks
        size = self.minibatch_size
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
        if rollout * 2**self.rollout_doublings > 2**30:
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

    def inert_fields(self, situation: Situation) -> Iterator[Inert]:
        yield from self._inert_in_memory(situation)
        if not self.can_share_trunk(situation.parts):
            yield Inert("shared_trunk", "only jaxdaw's own networks, with no memory, can share one")
        elif self.shared_trunk:
            yield Inert("critic", "shared_trunk is on, so the critic is one layer on the actor's hidden ones")
        yield from self.inert_in_model("actor", situation)
        yield from self.inert_in_model("critic", situation)
        yield Inert("critic.harden", "only an actor is made into a plain tree")
        yield Inert("critic.split_kl", "only an actor's tests are checked")
        yield from inert_inside(self, "rewards", situation)
        yield from self._inert_in_scaling(situation)
        yield from inert_shrinking(situation)
        if not situation.task.continuous:
            yield Inert("initial_std", "the actions are discrete")
        if self.minibatch_size is not None:
            yield Inert("minibatches", "minibatch_size takes its place")
        if self.entropy_bonus == 0:
            yield Inert("final_entropy_share", "entropy_bonus is 0")
        if self.plateau_share is None:
            yield from inert("plateau_patience", "plateau_factor", because="plateau_share is not set")
        if self.gamma == 0:
            yield Inert("gae_lambda", NO_BOOTSTRAP)
        longest_rollout = self.envs * self.rollout_ticks * 2**self.rollout_doublings
        if self.epochs * (longest_rollout // self.minibatch_steps) == 1:
            reason = "each rollout makes one update, before which nothing has moved"
            yield from inert("clip", "value_clip", "target_kl", because=reason)

    def inert_in_model(self, role: str, situation: Situation) -> Iterator[Inert]:
        """The inert settings of the actor or the critic, as `role` says, and of its optimiser."""
        model = getattr(self, role)
        optimiser = f"{role}_optimiser"
        is_tree = isinstance(model, Tree) and role not in situation.parts
        yield from replaced_by(role, situation, role)
        yield from prefixed(optimiser, getattr(self, optimiser).inert_fields(situation, for_tree=is_tree))
        if isinstance(model, Network):
            yield from prefixed(role, model.inert_fields(situation, has_memory=self._has_memory(situation)))
            if role == "critic" or situation.task.continuous == 1:
                yield Inert(f"{role}.shared_bias", "the network has one output")
        else:
            yield from inert_inside(self, role, situation)
        learns_spread = role == "actor" and situation.task.continuous > 0
        if is_tree and not learns_spread and "learning_rate" not in situation.parts:
            reason = f"a tree learns at its own {role}.threshold_rate, {role}.feature_rate and {role}.leaf_rate"
            if role == "actor":
                reason += ", and the actions have no spread"
            yield Inert(f"{optimiser}.learning_rate", reason)

    def _inert_in_memory(self, situation: Situation) -> Iterator[Inert]:
        yield from replaced_by("memory", situation, "memory")
        if not self._has_memory(situation):
            yield from inert("inputs", "gradients_through_time", because="there is no memory")
        yield Inert("memory.dropout", "PPO learns without dropout, which would disturb its probability ratios")
        yield from inert_inside(self, "memory", situation)

    def _inert_in_scaling(self, situation: Situation) -> Iterator[Inert]:
        yield from inert_normalisation(situation)
        if not self.normalise_rewards:
            yield from inert("centre_rewards", "scaled_reward_clip", because="normalise_rewards is off")
        if self.normalise_advantages:
            yield Inert("scale_advantages", "normalise_advantages takes its place")
        if not situation.task.boxes:
            yield Inert("scale_by_bounds", NO_BOXES)
        if self.scales_observations:
            yield Inert("normalise_observations", FIXED_SCALE)
        if self.observation_centres or self.observation_widths:
            yield Inert("scale_by_bounds", "observation_centres or observation_widths already ask for a fixed scale")

    def _has_memory(self, situation: Situation) -> bool:
        return "memory" in situation.parts or not isinstance(self.memory, NoMemory)

    def draws_outputs(self, situation: Situation) -> bool:
        if self._has_memory(situation):
            return self.gradients_through_time
        return not isinstance(self.actor, Network)

    def can_share_trunk(self, parts: Collection[str]) -> bool:
        both_networks = isinstance(self.actor, Network) and isinstance(self.critic, Network)
        return both_networks and isinstance(self.memory, NoMemory) and {"actor", "critic", "memory"}.isdisjoint(parts)

    @property
    def minibatch_steps(self) -> int:
        if self.minibatch_size is not None:
            return self.minibatch_size
        return self.envs * self.rollout_ticks // self.minibatches

    @property
    def centres_rewards(self) -> bool:
        return self.normalise_rewards and self.centre_rewards

    @property
    def scales_advantages(self) -> bool:
        return not self.normalise_advantages and self.scale_advantages

    @property
    def scales_observations(self) -> bool:
        """Whether a fixed map takes the place of running statistics."""
        return self.scale_by_bounds or bool(self.observation_centres or self.observation_widths)

    @property
    def unroll_steps(self) -> int:
        """The length of the sequences that a memory learns from."""
        return self.rollout_ticks

    @property
    def memory_hints(self) -> dict[str, str]:
        rollout = "agent.rollout_ticks"
        if self.rollout_doublings:
            rollout += " or agent.rollout_doublings"
        trees = [name for name in ("actor", "critic") if not isinstance(getattr(self, name), Network)]
        depths = {f"learner.{name}": f"the tree's depth (agent.{name}.depth)" for name in trees}
        working = " or ".join(depths.values()) if depths else f"the steps of a minibatch, or {SIZES}"
        return STATE_HINTS | {"rollout": rollout, "samples": rollout, "working": working} | depths
