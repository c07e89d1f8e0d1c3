"""What Q-learners share: a learner's state, the target update, the epsilon schedule and the making of replay."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int

from jaxdaw.agents.common.mode import RunMode
from jaxdaw.core.clock import Clock, when_cheap
from jaxdaw.core.optimiser import OptimiserState, ScheduledOptimiser
from jaxdaw.core.spaces import Spaces
from jaxdaw.core.steps import blank_transition, select
from jaxdaw.replay.buffer import ReplayBuffer
from jaxdaw.replay.frames import Frames

UNSCALED_REWARDS_REMEDY = "Scale them in the environment, set agent.rewards.clip, or use ppo."
NORMALISE_REWARDS = "Turn agent.normalise_rewards on."


class QTrainState(NamedTuple):
    """A Q-network with its target network, its optimiser's state and its count of updates."""

    online: Any
    target: Any
    optimiser: OptimiserState
    updates: Int[Array, ""]

    @staticmethod
    def of(network: Any, optimiser: ScheduledOptimiser) -> "QTrainState":
        return QTrainState(online=network, target=network, optimiser=optimiser.init(network), updates=jnp.int32(0))

    def starting_from(self, source: "QTrainState") -> "QTrainState":
        """Gives both networks the source's online weights, and keeps the fresh optimiser."""
        return self._replace(online=source.online, target=source.online)


def update_target(learner: QTrainState, due: Bool[Array, ""], tau: Any = None, *, by_seed: bool) -> QTrainState:
    """If `due`, moves the target the share `tau` of the way to the online network, or without `tau` copies that.

    Where `due` may differ `by_seed` it is a mask, which costs the move at every update.
    """

    def move(target: Any) -> Any:
        if tau is None:
            return learner.online
        return optax.incremental_update(learner.online, target, tau)

    if by_seed:
        return learner._replace(target=select(due, move(learner.target), learner.target))
    return learner._replace(target=when_cheap(due, move, learner.target))


def epsilon_schedule(
    settings: Any, parts: Mapping[str, Any], clock: Clock, *, decay_clock: Clock | None = None, decay_steps: Any = None
) -> Float[Array, ""]:
    """Returns the user's epsilon at `clock`, or else one that falls in a line from `epsilon_start` to `epsilon_end`.

    The line follows `decay_clock`, which is `clock` unless it is given. It lasts `decay_steps`, or without them the
    settings' share of that clock's horizon.
    """
    if "epsilon" in parts:
        return jnp.asarray(parts["epsilon"](clock.steps), jnp.float32)
    if decay_clock is None:
        decay_clock = clock
    if decay_steps is None:
        decay_steps = jnp.maximum(settings.epsilon_share * decay_clock.horizon_steps, 1)
    return decay_clock.ramp(settings.epsilon_start, settings.epsilon_end, decay_steps)


def acts_at_random(warming_up: Bool[Array, ""], mode: RunMode) -> Bool[Array, ""]:
    """Says whether replay is being filled by random actions.

    An inherited policy fills replay itself, or the first updates would unlearn the states that it reaches.
    """
    return jnp.array(False) if mode.fine_tuning else warming_up


def empty_buffer(spaces: Spaces, *, capacity: int, envs: int, prioritised: bool = False) -> ReplayBuffer:
    """Returns an empty replay buffer for these spaces, which stores each frame of a large image once."""
    frames = Frames.empty(spaces, capacity=capacity, envs=envs)
    example = blank_transition(spaces)
    return ReplayBuffer.empty(example, capacity=capacity, envs=envs, prioritised=prioritised, frames=frames)


def working_bytes(spaces: Spaces, batch_size: int, outputs: int = 1) -> int:
    """Estimates an update's memory from its largest parts: an image's patches, and the loss of pairs of outputs."""
    return 4 * batch_size * (16 * spaces.size + 4 * outputs**2)
