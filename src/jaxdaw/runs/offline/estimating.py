"""Fitted Q evaluation (Le et al. 2019): a policy's value from a log alone, and how far the log bears it out."""

import dataclasses
import functools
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
from jaxdaw.networks.encoder import flat_features
from jaxdaw.policies.outside import OutsidePolicy
from jaxdaw.runs.evaluation.players import Player
from jaxdaw.settings.config import Config
from jaxdaw.settings.groups import Network

_NETWORK, _BATCH, _RATE, _TARGET_BLEND = Network(hidden=(64, 64), layer_norm=True), 128, 2e-3, 0.1
_MOST_STEPS, _BLOCK = 200_000, 1024
# An action is in the log if one like it was taken at one of the nearest observations.
_PROBES, _NEIGHBOURS, _ALIKE, _MOST_NUMBERS, _WORRYING = 500, 30, 0.2, 2**24, 0.1


class Estimate(NamedTuple):
    estimated_value: float
    """The policy's discounted return from the starts of the logged episodes."""
    logged_value: float
    """What those episodes themselves earned, discounted alike."""
    logged_return: float
    """And with no discount."""
    outside_log: float
    """The share of observations at which the policy does what the log never did, beyond the log's own such share."""
    gamma: float
    episodes: int

    def warnings(self, updates: int) -> list[str]:
        # A value has come within 1% of its limit after five horizons of moves of the target.
        needed = round(5 / (1 - self.gamma) / _TARGET_BLEND)
        outside = (
            f"At {self.outside_log:.0%} of the logged observations, the policy does something that the log never did "
            "there. Its estimated value is a guess, and may be far too high."
        )
        unsettled = f"At gamma {self.gamma:g}, its value may not have settled. Raise estimate_updates to {needed:,}."
        return [outside] * (self.outside_log >= _WORRYING) + [unsettled] * (updates < needed)


def discount_of(config: Config) -> float:
    return getattr(config.agent, "gamma", 0.99)


def estimate(
    player: Player, dataset: Dataset, chosen: Bool[np.ndarray, " rows"], gamma: float, updates: int
) -> Estimate:
    """From the `chosen` episodes alone."""
    if not 0 <= gamma < 1:
        raise InputError(f"gamma is {gamma:g}, but fitted Q evaluation needs a discount from 0 to below 1.")
    if not chosen.any():
        raise InputError(f"{dataset.name} has too few episodes to hold any out.")
    rows = dataset.spread(chosen, _MOST_STEPS)
    own = dataset.only(rows)
    if not own.whole.any():
        raise InputError(f"No held-out step of {dataset.name} shows what followed it.")
    actions, unit = _greedy_actions(player, own), float(np.sqrt(np.mean(own.reward.astype(float) ** 2))) or 1.0
    # Values come out near 10, whatever the rewards and the discount.
    scale = 10 * (1 - gamma) / unit
    steps = dataclasses.replace(own, reward=own.reward * scale).steps(own.acted)
    value = float(_fitted_values(steps, actions, own.starts, gamma, updates, spaces=dataset.spaces).mean()) / scale
    logged = (float(dataset.returns(discount)[np.isin(dataset.starts, rows)].mean()) for discount in (gamma, 1))
    outside = _outside_log(dataset, rows[own.acted], actions[own.acted])
    return Estimate(value, next(logged), next(logged), outside, gamma, len(own.starts))


def _greedy_actions(player: Player, dataset: Dataset) -> Shaped[np.ndarray, "rows size"]:
    spaces, rows = dataset.spaces, np.arange(len(dataset.first))
    if isinstance(player, OutsidePolicy):
        raw: Any = np.reshape(
            [_answer(player, spaces, dataset.percepts(np.array([row]))) for row in rows], (len(rows), -1)
        )
        if isinstance(spaces.action, Choices):
            return (raw - spaces.action.starts).astype(np.int32)
        return np.asarray(spaces.action.to_agent(raw), np.float32)
    if player.blank_memory(1) is not None:
        raise InputError("Fitted Q evaluation needs a policy with no memory.")
    blocks = np.resize(rows, (-(-len(rows) // _BLOCK), _BLOCK))
    return np.concatenate([_act(player, dataset.percepts(block), spaces=spaces) for block in blocks])[: len(rows)]


def _answer(policy: OutsidePolicy, spaces: Spaces, percept: Percept) -> Any:
    if percept.first[0]:
        policy.reset()
    return policy.answer(spaces.nest(tuple(array[0] for array in percept.observation)), float(percept.reward[0]), None)


@light_jit(static_argnames="spaces")
def _act(policy: Any, percept: Percept, *, spaces: Spaces) -> Shaped[Array, "rows size"]:
    """A continuous action is clipped, as it would be on its way to the environment."""
    action, space = policy(None, percept, None)[1], spaces.action
    return action if isinstance(space, Choices) else space.to_agent(space.from_agent(action).reshape(action.shape))


@tuned_jit(static_argnames="spaces")
def _fitted_values(
    steps: Steps, actions: Array, starts: Int[Array, " episodes"], gamma: Any, updates: Any, *, spaces: Spaces
) -> Float[Array, " episodes"]:
    key, normalise = stream_key(0, Stream.EVALUATION), Normaliser.of(spaces, True).including(steps.observation)
    critic: Any = Critics(spaces, 1, _NETWORK, key)
    optimiser = optax.flatten(optax.scale_by_adam())
    # No policy can be worth more or less, and holding the targets to that keeps a guess from running away.
    lowest, highest = (extreme(steps.reward, initial=0) / (1 - gamma) for extreme in (jnp.min, jnp.max))

    def update(count: Array, carry: tuple) -> tuple:
        critic, target, moments = carry
        rows, batch = steps.sample(keys_at(key, count, 1)[0], _BATCH)
        following = target(normalise(batch.after.observation), actions[rows + ~batch.terminated])[0]
        wanted = batch.after.reward + gamma * jnp.where(batch.terminated, 0, following.clip(lowest, highest))
        before = normalise(batch.before.observation)
        gradients = jax.grad(lambda critic: ((critic(before, batch.action)[0] - wanted) ** 2).mean())(critic)
        directions, moments = optimiser.update(gradients, moments)
        critic = optax.tree.add_scale(critic, -_RATE * (1 - count / updates), directions)
        return critic, optax.incremental_update(critic, target, _TARGET_BLEND), moments

    target = jax.lax.fori_loop(0, updates, update, (critic, critic, optimiser.init(critic)))[1]
    return target(normalise(tuple(array[starts] for array in steps.observation)), actions[starts])[0].clip(
        lowest, highest
    )


def _outside_log(dataset: Dataset, rows: Int[np.ndarray, " rows"], actions: Shaped[np.ndarray, "rows size"]) -> float:
    """The log's own actions are put to the same test, since in a wide space even they have few like them."""
    rng, spaces, acted = np.random.default_rng(0), dataset.spaces, np.flatnonzero(dataset.acted)
    probes = rng.permutation(len(rows))[:_PROBES]
    pool = rng.choice(acted, min(len(acted), 50_000, _MOST_NUMBERS // spaces.size), replace=False)

    def features(rows: np.ndarray) -> Float[np.ndarray, "rows features"]:
        return np.hstack(list(map(flat_features, spaces.observation, dataset.percepts(rows).observation)))

    known = features(pool)
    centre, spread = known.mean(axis=0), known.std(axis=0)
    known, asked = ((each - centre) / np.where(spread > 0, spread, 1) for each in (known, features(rows[probes])))
    distances = np.where(rows[probes, None] == pool, np.inf, (known**2).sum(axis=1) - 2 * asked @ known.T)
    count = min(_NEIGHBOURS, len(pool))
    nearby = dataset.action[pool[distances.argpartition(count - 1, axis=1)[:, :count]]]
    unlike = functools.partial(_share_unlike, nearby, 0.0 if isinstance(spaces.action, Choices) else _ALIKE)
    return max(unlike(actions[probes]) - unlike(dataset.action[rows[probes]]), 0.0)


def _share_unlike(nearby: np.ndarray, tolerance: float, actions: np.ndarray) -> float:
    return float((np.sqrt(((nearby - actions[:, None]) ** 2).mean(axis=2)).min(axis=1) > tolerance).mean())
