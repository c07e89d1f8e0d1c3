"""Recurrent PPO, in which the actor and the critic each have a memory.

A sequence is one copy's steps in one block of a rollout. Minibatches hold whole sequences, and each is replayed from
the memories that the networks had at its start.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Shaped

from jaxdaw.core.steps import RecurrentInput, Transition
from jaxdaw.networks.recurrent import Recurrent, unroll
from jaxdaw.policies.actor import Actor
from jaxdaw.policies.recurrent import ActorCarry
from jaxdaw.replay.table import Table
from jaxdaw.settings.ppo import PPO

Values = Float[Array, "time envs 1"]


class Memories(NamedTuple):
    """The states of the two networks' memories. Networks without a memory have `None`."""

    actor: Any = None
    critic: Any = None


class LearnerCarry(NamedTuple):
    """What learning carries from one block to the next."""

    memories: Memories
    action: Shaped[Array, "envs size"]
    """Each copy's last action, which the networks may read at the next step."""
    starts: Table
    """The memories at the start of each sequence of the rollout."""

    def after_block(
        self, block: Int[Array, ""], memories: Memories, last_action: Shaped[Array, "envs size"]
    ) -> "LearnerCarry":
        """Records the memories that `block` started with, and goes on with the `memories` that it ended with."""
        return LearnerCarry(memories, last_action, self.starts.write_block(block, self.memories))


def init(actor_carry: ActorCarry | None, critic: Any, settings: PPO) -> LearnerCarry | None:
    """Returns the carry before the first block, or `None` if the networks have no memory."""
    if actor_carry is None or not isinstance(critic, Recurrent):
        return None
    memories = Memories(actor_carry.state, critic.memory.blank(settings.envs))
    most_sequences = settings.envs * 2**settings.rollout_doublings
    return LearnerCarry(memories, actor_carry.action, Table.of(memories).blank(most_sequences))


def previous_actions(carry: LearnerCarry | None, steps: Transition) -> Shaped[Array, "time envs size"]:
    """Returns the action before each step of a block. Only networks with a memory read it, so others get any."""
    if carry is None:
        return steps.action
    return jnp.roll(steps.action, 1, axis=0).at[0].set(carry.action)


def replay_block(
    actor: Actor, critic: Recurrent, carry: LearnerCarry, before: RecurrentInput, after: RecurrentInput
) -> tuple[Float[Array, "time envs outputs"], Values, Values, Memories]:
    """Returns the actor's outputs, the values before and after each step, and the memories at the block's end."""
    actor_memory, outputs = unroll(actor.model, carry.memories.actor, before)

    def step(memory: Any, inputs: tuple[RecurrentInput, RecurrentInput]) -> tuple[Any, tuple[Array, Array]]:
        seen, reached = inputs
        memory, value = critic.step(memory, seen)
        # This branch of the memory is dropped, since after a time limit the next step is another episode's.
        _, next_value = critic.step(memory, reached)
        return memory, (value, next_value)

    critic_memory, (values, next_values) = jax.lax.scan(step, carry.memories.critic, (before, after))
    return outputs, values, next_values, Memories(actor_memory, critic_memory)


def rows_of_sequences(sequences: Int[Array, " size"], settings: PPO) -> Int[Array, "time size"]:
    """Returns the rollout's rows that hold these sequences, which are numbered by block and then by copy."""
    envs = settings.envs
    ticks = jnp.arange(settings.rollout_ticks)[:, None]
    block_starts = sequences // envs * (settings.rollout_ticks * envs)
    return block_starts + ticks * envs + sequences % envs
