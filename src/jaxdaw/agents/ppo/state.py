"""PPO's state."""

from typing import NamedTuple

from jaxtyping import Array, Float, Int, Shaped

from jaxdaw.agents.ppo.recurrence import LearnerCarry
from jaxdaw.core.normalisation import Mean, Normaliser, RewardScale, RunningMeanStd
from jaxdaw.core.optimiser import OptimiserState
from jaxdaw.core.plateau import Plateau
from jaxdaw.core.steps import RecurrentInput
from jaxdaw.networks.models import Model
from jaxdaw.networks.recurrent import Recurrent
from jaxdaw.policies.actor import Actor
from jaxdaw.policies.recurrent import ActorCarry
from jaxdaw.replay.table import Table

Critic = Model | Recurrent


class Samples(NamedTuple):
    """Steps of a rollout, as the networks that collected them saw them."""

    inputs: RecurrentInput
    action: Shaped[Array, "*batch size"]
    log_prob: Float[Array, "*batch"]
    value: Float[Array, "*batch"]
    advantage: Float[Array, "*batch"]


class PPOTrainState(NamedTuple):
    """The part of the state that an update changes."""

    actor: Actor
    critic: Critic
    actor_optimiser: OptimiserState
    critic_optimiser: OptimiserState
    pending: Mean | None
    """The mean of the actor's gradients since its last step, if gradients accumulate."""
    updates: Int[Array, ""]


class PPOState(NamedTuple):
    """One seed's state. Each of the last five fields belongs to an option, and is `None` without it."""

    learner: PPOTrainState
    rollout: Table
    """The transitions collected so far, with a row for each copy of the environment at each tick."""
    samples: Table
    """The latest whole rollout, as `Samples`."""
    normaliser: Normaliser
    """The statistics move only after a rollout is used, so that learning sees observations just as acting did."""
    reward_scale: RewardScale
    advantages: RunningMeanStd | None
    """The moments of all advantages so far."""
    plateau: Plateau | None
    actor_carry: ActorCarry | None
    learner_carry: LearnerCarry | None
    average: Mean | None
    """The mean of the actor's weights over the last rounds. Until those begin, it is the actor itself."""
