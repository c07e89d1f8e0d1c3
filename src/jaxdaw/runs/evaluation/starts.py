"""Chooses the episodes of an environment that draws its scenarios, and reads back what they drew."""

import dataclasses
from typing import Any

import numpy as np
from jaxtyping import Float, UInt32

from jaxdaw.core.keys import host_seeds
from jaxdaw.envs.draws import Starts
from jaxdaw.envs.host.source import HostEnv
from jaxdaw.envs.registry import Env
from jaxdaw.envs.scenarios.jax_mix import seed_of
from jaxdaw.runs.evaluation.recording import Request


def from_seeds(env: Env, seeds: UInt32[np.ndarray, " episodes"]) -> Env:
    """The environment in which a request for as many episodes plays those of these seeds."""
    return dataclasses.replace(env, starts=Starts(seeds))


def at_points(env: Env, points: Float[np.ndarray, "episodes ranges"], seed: int) -> Env:
    """A scenario's environment in which each episode has chosen values for the ranges. `seed` picks the rest."""
    draws = env.scenario_draws
    assert draws is not None
    seeds = np.random.default_rng(seed).choice(2**32, len(points), replace=False).astype(np.uint32)
    if isinstance(env, HostEnv):
        draws = dataclasses.replace(draws, chosen=dict(zip(seeds.tolist(), points.tolist(), strict=True)))
        return dataclasses.replace(env, scenario_draws=draws, starts=Starts(seeds))
    (scenario,) = draws.scenarios.values()
    (family,) = env.env.families
    numbers = np.array([family.numbers_of(env.env.make(scenario.at(point))) for point in points], np.float32)
    return dataclasses.replace(env, starts=Starts(seeds, (numbers,)))


def drawn_values(env: Env, request: Request) -> Float[np.ndarray, "episodes ranges"]:
    """The values that a scenario's ranges have in the episodes of a request."""
    draws = env.scenario_draws
    if draws is None:
        return np.zeros((request.episodes, 0))
    seeds: Any
    if isinstance(env, HostEnv):
        seeds = host_seeds(request.seed, request.stream, request.tick, request.episodes)
    else:
        seeds = seed_of(request.schedule.resets()).tolist()
    return np.array([draws.drawn(seed)[1] for seed in seeds])
