"""What Q-learners share: a learner's state, the target update, the epsilon schedule and the making of replay."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int

from jaxdaw.agents.common.mode import RunMode
from jaxdaw.core.clock import Clock, when
from jaxdaw.core.optimiser import OptimiserState, ScheduledOptimiser
from jaxdaw.core.spaces import Spaces
from jaxdaw.core.steps import blank_transition, select
from jaxdaw.replay.buffer import ReplayBuffer
from jaxdaw.replay.frames import Frames


class QTrainState(NamedTuple):
    online: Any
    target: Any
    optimiser: OptimiserState
    updates: Int[Array, ""]

    @staticmethod
    def of(network: Any, optimiser: ScheduledOptimiser) -> "QTrainState":
        return QTrainState(network, network, optimiser.init(network), jnp.int32(0))

    def starting_from(self, source: "QTrainState") -> "QTrainState":
        return self._replace(online=source.online, target=source.online)


def update_target(learner: QTrainState, due: Bool[Array, ""], tau: Any = None, *, by_seed: bool) -> QTrainState:
    """If `due`, moves the target that share of the way to the online network, or without `tau` copies it.

    Where `due` may differ `by_seed` it is a mask, which costs the move at every update.
    """

    def move(target: Any) -> Any:
        return learner.online if tau is None else optax.incremental_update(learner.online, target, tau)

    old = learner.target
    return learner._replace(target=select(due, move(old), old) if by_seed else when(due, move, old))


def epsilon_schedule(
    settings: Any, parts: Mapping[str, Any], clock: Clock, decay: Clock, steps: Any = None
) -> Float[Array, ""]:
    """The user's schedule at `clock`, or else a line along the clock `decay`, over `steps` or the settings' share."""
    if "epsilon" in parts:
        return jnp.asarray(parts["epsilon"](clock.steps), jnp.float32)
    steps = jnp.maximum(settings.epsilon_share * decay.horizon_steps, 1) if steps is None else steps
    return decay.ramp(settings.epsilon_start, settings.epsilon_end, steps)


def is_random(warming_up: Bool[Array, ""], mode: RunMode) -> Bool[Array, ""]:
    """An inherited policy fills replay itself, or the first updates would unlearn the states that it reaches."""
    return jnp.array(False) if mode.fine_tuning else warming_up


def empty_buffer(spaces: Spaces, *, capacity: int, envs: int, prioritised: bool = False) -> ReplayBuffer:
    frames, example = Frames.empty(spaces, capacity=capacity, envs=envs), blank_transition(spaces)
    return ReplayBuffer.empty(example, capacity=capacity, envs=envs, prioritised=prioritised, frames=frames)


def working_bytes(spaces: Spaces, batch_size: int, quantiles: int | None) -> int:
    """The largest parts of an update are an image's patches, and the quantile loss of every pair of quantiles."""
    return 4 * batch_size * (16 * spaces.size + 4 * (quantiles or 1) ** 2)
