"""Fits all that a log gives: the rule in use, a simulator, and judges in which that rule gives back the log."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxdaw.core.compiling import light_jit
from jaxdaw.datasets.plants.log import PlantLog
from jaxdaw.envs.simulator.caution import logged_rewards
from jaxdaw.envs.simulator.choosing import Choice, choose_shape, episode_steps, faithful_steps, slowest_steps
from jaxdaw.envs.simulator.ensemble import Ensemble, Shape
from jaxdaw.envs.simulator.environment import Simulator, State
from jaxdaw.envs.simulator.fitting import MEMBERS, fit_ensemble
from jaxdaw.envs.simulator.record import Record, Signals
from jaxdaw.runs.offline.records import fittable
from jaxdaw.runs.verdicts.hearing import MOST_SHORTFALL, Hearing
from jaxdaw.runs.verdicts.inferring import infer_rule
from jaxdaw.runs.verdicts.panel import Panel
from jaxdaw.runs.verdicts.rule import Rule

_CANDIDATES_OF_A_KIND = 4
_LEAST_JUDGES = 3
_LEAST_LAGS = 4
_TRIAL_EPISODES = 24


class Fitted(NamedTuple):
    choice: Choice
    ensemble: Ensemble
    slowest_steps: int
    panel: Panel


def fit_plant(log: PlantLog, *, seed: int = 0, lags: int | None = None, units: int | None = None) -> Fitted:
    """The rule comes first, since it shows which rows are the operators', and the networks learn most from those."""
    lags = lags or log.plant.lags
    rule_seed, *judges_seeds = np.random.SeedSequence(seed).generate_state(3).tolist()
    signals, record = fittable(log, lags)
    inferred = infer_rule(signals, record, rule_seed)
    record = record._replace(manual=inferred.manual)

    seen = record.part(~record.held_out)
    choice = choose_shape(signals, seen, record.choosing[~record.held_out], seed=seed, lags=lags, units=units)
    candidates = fit_ensemble(signals, seen, choice.shape, seed=seed, members=2 * MEMBERS)
    slowest = slowest_steps(candidates, seen)
    longest_run = record.longest_run(log.step)
    steps = episode_steps(slowest, log.step, has_set_points=bool(signals.set_points), longest_run=longest_run)
    rewards = rewards_of_rule(Simulator(signals, candidates, seen, steps), inferred.rule)
    steady = steady_members(rewards)
    if signals.set_points:
        # Where only some members drift, a shorter episode would just hide from a search that they are unstable.
        steps = faithful_steps(rewards[rewards.mean(axis=1).argmax()], logged_rewards(signals, seen))

    judges = _fit_judges(signals, record, choice.shape, judges_seeds)
    panel = _with_faithful_judges(Panel(signals, record, judges, inferred, steps))
    return Fitted(choice, candidates.only(steady), slowest, panel)


def rewards_of_rule(simulator: Simulator, rule: Rule) -> Float[np.ndarray, "members steps"]:
    """Each is a mean over the same few episodes."""
    return np.asarray(_rewards_of_rule(rule, simulator=simulator), float)


def steady_members(rewards: Float[np.ndarray, "members steps"]) -> Int[np.ndarray, " kept"]:
    """A member in which the rule in use swings or runs away would teach a search to fear what the plant does not do."""
    means = rewards.mean(axis=1)
    shortfalls = means.max() - means
    harmless = MOST_SHORTFALL * abs(means.max())
    return np.argsort(np.maximum(shortfalls, harmless), kind="stable")[:MEMBERS]


@light_jit(static_argnames="simulator")
def _rewards_of_rule(rule: Rule, *, simulator: Simulator) -> Float[Array, "members steps"]:
    def step(carried: tuple[State, Array, Array], _: None) -> tuple[tuple, Array]:
        state, observation, memory = carried
        memory, action = rule(memory, observation)
        state, observation, reward, _ended = simulator.step(None, state, action)
        return (state, observation, memory), reward

    def episode(member: Array, key: Array) -> Array:
        state, observation = simulator.reset(key)
        start = (state._replace(member=member), observation, rule.taking_over(observation))
        return jax.lax.scan(step, start, length=simulator.max_steps)[1]

    keys = jax.random.split(jax.random.key(0), _TRIAL_EPISODES)
    of_episodes = jax.vmap(episode, in_axes=(None, 0))
    return jax.vmap(of_episodes, in_axes=(0, None))(jnp.arange(simulator.ensemble.members), keys).mean(axis=1)


def _fit_judges(signals: Signals, record: Record, shape: Shape, seeds: list[int]) -> Ensemble:
    """`shape` is the simulator's. The judges weigh the rows by other draws, and may have more lags.

    Half of them are fitted to single steps alone, so that they do not all share the simulator's errors.
    """
    seen = record.part(~record.held_out)
    has_room = np.mean(record.part(record.held_out).age >= _LEAST_LAGS) > 1 / 2
    shape = Shape(max(shape.lags, _LEAST_LAGS * int(has_room)), shape.units)
    kinds = [
        fit_ensemble(signals, seen, shape, seed=seed, members=_CANDIDATES_OF_A_KIND, rollouts=rollouts)
        for seed, rollouts in zip(seeds, (True, False), strict=True)
    ]
    networks = jax.tree.map(lambda *weights: np.concatenate(weights), *(each.networks for each in kinds))
    return Ensemble(networks, kinds[0].scales, signals, shape.lags)


def _with_faithful_judges(panel: Panel) -> Panel:
    """A judge in which the rule in use runs away is known to be wrong. No other policy has a part in the choice."""
    shortfalls = Hearing(panel).inferred.shortfalls
    is_kept = shortfalls <= max(MOST_SHORTFALL, np.sort(shortfalls)[_LEAST_JUDGES - 1])
    return dataclasses.replace(panel, judges=panel.judges.only(is_kept))
