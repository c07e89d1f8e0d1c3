"""Turns a rollout into samples with advantages, and moves the running statistics past it."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxdaw.agents.ppo import recurrence
from jaxdaw.agents.ppo.networks import Networks
from jaxdaw.agents.ppo.recurrence import LearnerCarry, Memories
from jaxdaw.agents.ppo.state import PPOState, Samples
from jaxdaw.core.returns import generalised_advantages, td_errors
from jaxdaw.core.steps import RecurrentInput, Transition
from jaxdaw.networks.recurrent import unroll
from jaxdaw.policies.recurrent import normalised
from jaxdaw.settings.ppo import PPO


class AdvantageEstimator:
    """Generalised advantage estimation, over a rollout of one or more blocks."""

    def __init__(self, settings: PPO, networks: Networks) -> None:
        self.settings = settings
        self.networks = networks
        self.block_rows = settings.rollout_ticks * settings.envs

    def estimate(self, state: PPOState, blocks: Any) -> PPOState:
        """Fills `samples` with TD errors forwards, and then with their sums backwards."""
        settings = self.settings

        def forward(block: Int[Array, ""], new: PPOState) -> PPOState:
            flat: Transition = state.rollout.read_block(block, self.block_rows)
            steps = self._by_tick(flat)
            new, rewards = self._scale_rewards(new, steps)
            samples, memories = self._samples_with_td_errors(state, new.learner_carry, steps, rewards)
            new = self._track_block(new, block, flat, steps, memories)
            return new._replace(samples=new.samples.write_block(block, samples))

        def backward(blocks_done: Int[Array, ""], carry: tuple[PPOState, Array]) -> tuple[PPOState, Array]:
            new, later = carry
            block = blocks - 1 - blocks_done
            samples: Samples = new.samples.read_block(block, self.block_rows)
            errors = self._by_tick(samples.advantage)
            first = self._by_tick(samples.inputs.percept.first)
            decay = settings.gamma * settings.gae_lambda
            if settings.rewards.end_at_lost_life:
                # A lost life ends the sum, although no new episode starts.
                decay *= ~self._by_tick(state.rollout.read_block(block, self.block_rows).terminated)
            later, advantages = generalised_advantages(errors=errors, first=first, decay=decay, later=later)
            table = new.samples.write_block(block, samples._replace(advantage=advantages.ravel()))
            moments = None if new.advantages is None else new.advantages.including(advantages.ravel())
            return new._replace(samples=table, advantages=moments), later

        new = jax.lax.fori_loop(0, blocks, forward, state)
        new, _ = jax.lax.fori_loop(0, blocks, backward, (new, jnp.zeros(settings.envs)))
        return new

    def _samples_with_td_errors(
        self, state: PPOState, carry: LearnerCarry | None, steps: Transition, rewards: Float[Array, "time envs"]
    ) -> tuple[Samples, Memories]:
        """Returns a block's samples, whose advantages are still one-step errors, and the memories after it."""
        actor = state.learner.actor
        critic: Any = self.networks.whole_critic(state)
        before = normalised(RecurrentInput(steps.before, recurrence.previous_actions(carry, steps)), state.normaliser)
        after = normalised(RecurrentInput(steps.after, steps.action), state.normaliser)
        if carry is None:
            _, outputs = unroll(actor.model, None, _flat(before))
            values = critic(_flat(before).percept.observation)
            next_values = critic(_flat(after).percept.observation)
            memories = Memories()
        else:
            outputs, values, next_values, memories = recurrence.replay_block(actor, critic, carry, before, after)

        values = values.ravel()
        next_values = next_values.ravel()
        before = _flat(before)
        steps = _flat(steps)
        errors = td_errors(
            rewards=rewards.ravel(),
            values=values,
            next_values=next_values,
            terminated=steps.terminated,
            gamma=self.settings.gamma,
        )
        distribution = actor.distribution(outputs.reshape(self.block_rows, -1), steps.before.action_mask)
        log_prob = distribution.log_prob(steps.action)
        return Samples(inputs=before, action=steps.action, log_prob=log_prob, value=values, advantage=errors), memories

    def _scale_rewards(self, state: PPOState, steps: Transition) -> tuple[PPOState, Float[Array, "time envs"]]:
        if not self.settings.normalise_rewards:
            return state, steps.after.reward
        scale, rewards = state.reward_scale.normalise(steps, self.settings.gamma)
        if (clip := self.settings.scaled_reward_clip) is not None:
            rewards = rewards.clip(-clip, clip)
        return state._replace(reward_scale=scale), rewards

    def _track_block(
        self, state: PPOState, block: Int[Array, ""], flat: Transition, steps: Transition, memories: Memories
    ) -> PPOState:
        """Moves the memories and the running statistics past one block, which is given both `flat` and by tick."""
        if state.learner_carry is not None:
            state = state._replace(learner_carry=state.learner_carry.after_block(block, memories, steps.action[-1]))
        if not self.settings.scales_observations:
            state = state._replace(normaliser=state.normaliser.including(flat.before.observation, whole_rollout=True))
        if state.plateau is not None:
            state = state._replace(plateau=state.plateau.including(steps))
        return state

    def _by_tick(self, rows: Any) -> Any:
        """Splits the rows of a block into the axes time and copy."""
        return jax.tree.map(lambda leaf: leaf.reshape(-1, self.settings.envs, *leaf.shape[1:]), rows)


def _flat(steps: Any) -> Any:
    """Joins the axes time and copy into one."""
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), steps)
