"""What these agents share: where batches come from, and how they are scaled. Each adds a `Learner`."""

from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxdaw.agents.common.fine_tuning import held_until_learning, is_among
from jaxdaw.agents.common.hooks import unscaled_rewards
from jaxdaw.agents.common.mode import RunMode
from jaxdaw.agents.common.pace import RegularPace
from jaxdaw.agents.common.protocol import Metrics
from jaxdaw.agents.common.q_learning import empty_buffer, working_bytes
from jaxdaw.core.clock import Clock
from jaxdaw.core.keys import keys_at
from jaxdaw.core.normalisation import Normaliser, RunningMeanStd
from jaxdaw.core.outputs import MAIN_POLICY
from jaxdaw.core.spaces import Spaces
from jaxdaw.core.steps import Percept, Transition
from jaxdaw.policies.protocol import Policy
from jaxdaw.replay.buffer import NStepTransition, ReplayBuffer


class Learner(Protocol):
    @property
    def metrics(self) -> tuple[str, ...]: ...

    def init(self, key: PRNGKeyArray) -> Any: ...

    def update(self, state: Any, batch: NStepTransition, clock: Clock, key: PRNGKeyArray) -> tuple[Any, Metrics]:
        """The batch is already scaled, and so is any `q_value` among the metrics."""
        ...

    def policy(self, state: Any, normaliser: Normaliser) -> Policy: ...

    def start_from(self, state: Any, source: Any) -> Any: ...


class OffPolicyState(NamedTuple):
    learner: Any
    updates: Int[Array, ""]
    normaliser: Normaliser
    rewards: RunningMeanStd
    replay: ReplayBuffer | None
    """There is none beside a log."""


class OffPolicyAgent:
    def __init__(self, learner: Learner, settings: Any, spaces: Spaces, mode: RunMode) -> None:
        self.learner, self.settings, self.spaces, self.mode = learner, settings, spaces, mode
        self.metrics, self.offline = learner.metrics, mode.offline
        self.pace = RegularPace() if self.offline else RegularPace.of(settings, 1)
        self.normalises_rewards = getattr(settings, "normalise_rewards", True)
        self.optional_state = () if self.offline else ("replay",)

    def init(self, key: PRNGKeyArray) -> OffPolicyState:
        settings, spaces = self.settings, self.spaces
        replay = None if self.offline else empty_buffer(spaces, capacity=settings.capacity, envs=settings.envs)
        normaliser = Normaliser.of(spaces, settings.normalise_observations)
        return OffPolicyState(self.learner.init(key), jnp.int32(0), normaliser, RunningMeanStd.empty(), replay)

    def act(self, state: OffPolicyState, percept: Percept, clock: Clock, key: PRNGKeyArray) -> tuple[Any, Array]:
        return state, self.policies(state)[MAIN_POLICY](None, percept, key)[1]

    def observe(self, state: OffPolicyState, transitions: Transition, clock: Clock) -> OffPolicyState:
        moved = state.normaliser.including(transitions.before.observation)
        return state._replace(
            normaliser=held_until_learning(state.normaliser, moved, state.updates, self.mode),
            rewards=state.rewards.including(transitions.after.reward),
            replay=state.replay and state.replay.add(transitions._replace(lost_life=None)),
        )

    def learn(self, state: OffPolicyState, clock: Clock, key: PRNGKeyArray) -> tuple[OffPolicyState, Metrics]:
        assert state.replay is not None
        draw_key, key = keys_at(key, 0, 2)
        indices = state.replay.sample(draw_key, self.settings.batch_size, replacement=True, importance=0.0)[1]
        horizon = {"n_step": getattr(self.settings, "n_step", 1), "gamma": self.settings.gamma}
        return self._update(state, state.replay.n_step_transitions(indices, **horizon), clock, key)

    def learn_from(
        self, state: OffPolicyState, steps: Transition, clock: Clock, key: PRNGKeyArray
    ) -> tuple[OffPolicyState, Metrics]:
        discount = jnp.where(steps.terminated, 0, self.settings.gamma)
        batch = NStepTransition(steps.before, steps.action, steps.after.reward, discount, steps.after)
        return self._update(self.observe(state, steps, clock), batch, clock, key)

    def _update(
        self, state: OffPolicyState, batch: NStepTransition, clock: Clock, key: PRNGKeyArray
    ) -> tuple[OffPolicyState, Metrics]:
        unit = self.reward_unit(state)
        before, after = (x._replace(observation=state.normaliser(x.observation)) for x in (batch.before, batch.after))
        batch = batch._replace(before=before, reward=batch.reward / unit, after=after)
        learner, metrics = self.learner.update(state.learner, batch, clock, key)
        metrics = {name: unit * value if name == "q_value" else value for name, value in metrics.items()}
        return state._replace(learner=learner, updates=state.updates + 1), metrics

    def reward_unit(self, state: OffPolicyState) -> Float[Array, ""]:
        size = jnp.sqrt(state.rewards.mean**2 + state.rewards.variance)
        return jnp.where(self.normalises_rewards & (size > 0), size, 1)

    def start_from(self, state: OffPolicyState, source: OffPolicyState) -> OffPolicyState:
        learner = self.learner.start_from(state.learner, source.learner)
        return state._replace(learner=learner, normaliser=source.normaliser, rewards=source.rewards)

    def inherits(self, setting: str) -> bool:
        return is_among(setting, "actor critic network normalise_observations normalise_rewards")

    def reward_warning(self, largest: float, final: bool) -> str | None:
        return None if self.normalises_rewards else unscaled_rewards(largest, final, "Turn agent.normalise_rewards on.")

    def working_bytes(self) -> int:
        return 4 * working_bytes(self.spaces, self.settings.batch_size, None)

    def updates(self, state: OffPolicyState) -> Int[Array, ""]:
        return state.updates

    def policies(self, state: OffPolicyState) -> dict[str, Policy]:
        return {MAIN_POLICY: self.learner.policy(state.learner, state.normaliser)}
