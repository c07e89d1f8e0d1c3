"""Fitted Q evaluation (Le et al. 2019): a policy's value from a dataset alone.

It looks only at logged observations, and so misses a policy that drifts away from them. Nothing is ranked by it.
"""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int, Shaped

from jaxdaw.core.compiling import light_jit, tuned_jit
from jaxdaw.core.keys import Stream, keys_at, stream_key
from jaxdaw.core.normalisation import Normaliser
from jaxdaw.core.spaces import Choices, Spaces
from jaxdaw.core.steps import Percept
from jaxdaw.datasets.dataset import Dataset, Steps
from jaxdaw.errors import InputError
from jaxdaw.networks.critics import Critics
from jaxdaw.policies.player import Player, greedy_actions, is_memoryless, runs_on_host
from jaxdaw.policies.stateful import StatefulPolicy
from jaxdaw.runs.offline.support import unsupported_share
from jaxdaw.runs.offline.widening import widened_dataset
from jaxdaw.settings.config import Config
from jaxdaw.settings.groups import Network

_NETWORK = Network(hidden=(64, 64), layer_norm=True)
_BATCH_SIZE = 128
_LEARNING_RATE = 2e-3
_TARGET_BLEND = 0.1
_MOST_STEPS = 200_000
_ROWS_PER_CALL = 1024
_WORRYING_SHARE = 0.1
_DEFAULT_UPDATES = Config().estimate_updates


class Estimate(NamedTuple):
    estimated_value: float
    """The policy's discounted return from the starts of the logged episodes."""
    outside_log: float
    """The share of observations at which the policy does what the log never did, less that of the logged actions."""
    gamma: float
    episodes: int

    def warnings(self, updates: int) -> list[str]:
        found = []
        if self.outside_log >= _WORRYING_SHARE:
            found.append(
                f"At {self.outside_log:.0%} of the logged observations, the policy does something that the log never "
                "did there. Its estimated value is a guess, and may be far too high."
            )
        needed = _updates_to_settle(self.gamma)
        if updates < needed and updates != _DEFAULT_UPDATES:
            found.append(
                f"At gamma {self.gamma:g}, its value may not have settled. Raise estimate_updates to {needed:,}."
            )
        return found


def discount_of(config: Config) -> float:
    return getattr(config.agent, "gamma", 0.99)


def _updates_to_settle(gamma: float) -> int:
    """A value has come within 1% of its limit after five horizons of moves of the target."""
    return round(5 / (1 - gamma) / _TARGET_BLEND)


def estimate(
    player: Player, dataset: Dataset, chosen: Bool[np.ndarray, " rows"], gamma: float, updates: int
) -> Estimate:
    """Estimates the player's value from the `chosen` episodes alone. The default `updates` grow with the horizon."""
    if not 0 <= gamma < 1:
        raise InputError(f"gamma is {gamma:g}, but fitted Q evaluation needs a discount from 0 to below 1.")
    if not chosen.any():
        raise InputError(f"{dataset.name} has too few episodes to hold any out.")
    if updates == _DEFAULT_UPDATES:
        updates = max(updates, _updates_to_settle(gamma))
    if isinstance(player, StatefulPolicy) and not player.state.added.rate_limit:
        # Over the added features, such a policy needs no memory.
        dataset = widened_dataset(dataset, player.spaces)
        player = player.inner
    rows = dataset.spread(chosen, _MOST_STEPS)
    used = dataset.only(rows)
    if not used.whole.any():
        raise InputError(f"No held-out step of {dataset.name} shows what followed it.")
    actions = _actions_at_rows(player, used)
    reward_size = float(np.sqrt(np.mean(used.reward.astype(float) ** 2))) or 1.0
    # Values come out near 10, whatever the rewards and the discount.
    scale = 10 * (1 - gamma) / reward_size
    steps = dataclasses.replace(used, reward=used.reward * scale).steps(used.acted)
    values = _fitted_values(steps, actions, used.starts, gamma, updates, spaces=dataset.spaces)
    return Estimate(
        estimated_value=float(values.mean()) / scale,
        outside_log=unsupported_share(dataset, rows[used.acted], actions[used.acted]),
        gamma=gamma,
        episodes=len(used.starts),
    )


def _actions_at_rows(player: Player, dataset: Dataset) -> Shaped[np.ndarray, "rows size"]:
    """The player's greedy actions, in an agent's units."""
    spaces = dataset.spaces
    rows = np.arange(len(dataset.first))
    if runs_on_host(player):
        as_one_copy = jax.tree.map(lambda leaf: leaf[:, None], dataset.percepts(rows))
        raw: Any = greedy_actions(player, as_one_copy, spaces)[:, 0]
        return np.asarray(spaces.action.to_agent(raw), spaces.blank_action().dtype)
    if not is_memoryless(player):
        raise InputError("Fitted Q evaluation needs a policy with no memory and no rate limit.")
    # The last block is filled up from the start, so that all have one shape.
    blocks = np.resize(rows, (math.ceil(len(rows) / _ROWS_PER_CALL), _ROWS_PER_CALL))
    actions = [_clipped_actions(player, dataset.percepts(block), spaces=spaces) for block in blocks]
    return np.concatenate(actions)[: len(rows)]


@light_jit(static_argnames="spaces")
def _clipped_actions(player: Any, percept: Percept, *, spaces: Spaces) -> Shaped[Array, "rows size"]:
    """A continuous action is clipped, as it would be on its way to the environment."""
    _, action = player(None, percept, None)
    if isinstance(spaces.action, Choices):
        return action
    raw = spaces.action.from_agent(action)
    return spaces.action.to_agent(raw.reshape(len(raw), -1))


@tuned_jit(static_argnames="spaces")
def _fitted_values(
    steps: Steps, actions: Array, starts: Int[Array, " episodes"], gamma: Any, updates: Any, *, spaces: Spaces
) -> Float[Array, " episodes"]:
    key = stream_key(0, Stream.EVALUATION)
    normalise = Normaliser.of(spaces, True).including(steps.observation)
    critic: Any = Critics(spaces, 1, _NETWORK, key)
    optimiser = optax.flatten(optax.scale_by_adam())
    # No policy can be worth more or less, and holding the targets to that keeps a guess from running away.
    lowest = jnp.min(steps.reward, initial=0) / (1 - gamma)
    highest = jnp.max(steps.reward, initial=0) / (1 - gamma)

    def update(count: Array, carry: tuple) -> tuple:
        critic, target, moments = carry
        rows, batch = steps.sample(keys_at(key, count, 1)[0], _BATCH_SIZE)
        next_value = target(normalise(batch.after.observation), actions[steps.next_rows(rows)])[0]
        wanted = batch.after.reward + gamma * jnp.where(batch.terminated, 0, next_value.clip(lowest, highest))
        observation = normalise(batch.before.observation)

        def loss(critic: Any) -> Float[Array, ""]:
            return ((critic(observation, batch.action)[0] - wanted) ** 2).mean()

        directions, moments = optimiser.update(jax.grad(loss)(critic), moments)
        critic = optax.tree.add_scale(critic, -_LEARNING_RATE * (1 - count / updates), directions)
        return critic, optax.incremental_update(critic, target, _TARGET_BLEND), moments

    _, target, _ = jax.lax.fori_loop(0, updates, update, (critic, critic, optimiser.init(critic)))
    at_starts = normalise(tuple(array[starts] for array in steps.observation))
    return target(at_starts, actions[starts])[0].clip(lowest, highest)
