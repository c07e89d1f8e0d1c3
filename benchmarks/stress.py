"""Measures how often `stress` finds a failure that is known to be there, and how often one that is not.

./run python benchmarks/stress.py [NAME ...]
"""

import sys
from pathlib import Path
from typing import Any

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from measurement import ROOT, Figures, Measurement, try_out

import jaxdaw
from jaxdaw.settings.config import Config
from jaxdaw.settings.scenarios import read_scenarios
from jaxdaw.settings.sources import build_config

REACTOR = ROOT / "examples/reactor"
FIRST_SEED = 500
BUDGETS = (500, 2000)
RANGES = "abcd"
SIDE = 0.01 ** (1 / len(RANGES))
CUBE = {name: {"between": [0, 1]} for name in RANGES}
RUNAWAY = "runaway <= 0"


def is_inside(point: Any, corner: Any) -> Any:
    return ((point > corner) & (point < corner + SIDE)).all()


class Planted(gymnasium.Env):
    """One step. Acting gains 1 with a noise of 1, but in a box of 1% of the ranges it loses 5.

    Both policies share a luck that is far greater, and a cost that grows along the ranges.
    """

    observation_space = gymnasium.spaces.Discrete(1)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(
        self, a: float = 0, b: float = 0, c: float = 0, d: float = 0, corner: Any = 1, gain: float = 1
    ) -> None:
        self.point = np.array([a, b, c, d])
        self.gain = -5 if is_inside(self.point, np.array(corner)) else gain

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict]:
        super().reset(seed=seed)
        return 0, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict]:
        luck, noise = self.np_random.normal(size=2)
        return 0, 20 * (luck - self.point.sum()) + action * (self.gain + noise), True, False, {}


class JaxPlanted:
    """Acting gains 1 everywhere, but in the box it breaks a limit, of which there is no sign outside."""

    observation_space = gymnasium.spaces.Box(0, 100, (1,))
    action_space = Planted.action_space
    feature_names = ("heat",)
    limits = ("heat <= 80",)

    def __init__(self, a: float = 0, b: float = 0, c: float = 0, d: float = 0, corner: Any = (1, 1, 1, 1)) -> None:
        self.a, self.b, self.c, self.d, self.corner = a, b, c, d, tuple(corner)

    def reset(self, key: jax.Array) -> tuple:
        return jnp.zeros(()), jnp.zeros(1)

    def step(self, key: jax.Array, state: jax.Array, action: jax.Array) -> tuple:
        is_hot = action * is_inside(jnp.array([self.a, self.b, self.c, self.d]), jnp.array(self.corner))
        heat, noise = jax.random.normal(key, (2,))
        return state, jnp.array([40 + heat + 50 * is_hot]), action * (1 + noise), True


def rules(env: type, folder: Path) -> tuple[jaxdaw.Run, jaxdaw.Run]:
    acts = jaxdaw.baseline(lambda _: 1, env, out=folder / f"acts-{env.__name__}", episodes=1)
    waits = jaxdaw.baseline(lambda _: 0, env, out=folder / f"waits-{env.__name__}", episodes=1)
    return acts, waits


def planted_trials(env: type, folder: Path, trials: int) -> Figures:
    """Each trial has its box in another place, which touches no end of any range."""
    acts, waits = rules(env, folder)
    figures: Figures = {"trials": trials, "found": [], "false": []}
    for budget in BUDGETS:
        found = false = 0
        for seed in range(FIRST_SEED, FIRST_SEED + trials):
            corner = np.random.default_rng([seed, 1]).uniform(0.05, 0.95 - SIDE, len(RANGES))
            scenarios = {"All": CUBE | {"corner": corner.tolist()}}
            finds = jaxdaw.stress(acts, scenarios, waits, episodes=budget, seed=seed).finds
            inside = [is_inside(np.array(list(find.values.values())), corner) for find in finds]
            found += any(inside)
            false += not all(inside)
        figures["found"].append(found)
        figures["false"].append(false)
    return figures


def noise(folder: Path, trials: int = 100) -> Figures:
    """The two policies have the same mean everywhere, so every find is false."""
    acts, waits = rules(Planted, folder)
    seeds = range(FIRST_SEED, FIRST_SEED + trials)
    results = [jaxdaw.stress(acts, {"All": CUBE | {"gain": 0}}, waits, episodes=800, seed=seed) for seed in seeds]
    return {"trials": trials, "false": sum(bool(result.finds) for result in results)}


def nominal_tree() -> list[Config]:
    sys.path.append(str(REACTOR))
    return [build_config("tree-search", {"env": "reactor:Reactor", "track": "temperature=target", "seed": FIRST_SEED})]


def reactor(folder: Path, trials: int = 10) -> Figures:
    """The gravest find of each trial is checked by a comparison, on 200 episodes of yet another seed."""
    (config,) = nominal_tree()
    tree = jaxdaw.train(config, out=folder / "tree")
    scenarios = {"All": read_scenarios(REACTOR / "scenarios.yaml")["Within 30%"].stored}
    pi = jaxdaw.tune("reactor:PI", "reactor:Reactor", scenarios=scenarios, seed=FIRST_SEED, out=folder / "pi")
    figures: Figures = {"trials": trials, "found": [], "false": [], "runaways": []}
    for budget in BUDGETS:
        seeds = range(FIRST_SEED, FIRST_SEED + trials)
        results = [jaxdaw.stress(tree, scenarios, pi, episodes=budget, seed=seed, limits=RUNAWAY) for seed in seeds]
        gravest = [result.finds[0].values for result in results if result.finds]
        check = jaxdaw.compare(pi, tree, scenarios={str(each): each for each in gravest}, episodes=200, limits=RUNAWAY)
        runaways = check.where_broken("tree", RUNAWAY)
        real = [str(each) in runaways or check.outcome("tree", str(each)) == "worse" for each in gravest]
        figures["found"].append(sum(real))
        figures["false"].append(len(real) - sum(real))
        figures["runaways"].append(sum(str(each) in runaways for each in gravest))
    return figures


def nine_in_ten(figures: Figures) -> bool:
    return figures["found"][-1] >= 0.9 * figures["trials"] and not any(figures["false"])


MEASUREMENTS = (
    Measurement("stress reactor", nominal_tree, reactor, nine_in_ten),
    Measurement("stress planted loss", list, lambda folder: planted_trials(Planted, folder, 50), nine_in_ten),
    Measurement("stress planted limit", list, lambda folder: planted_trials(JaxPlanted, folder, 10), nine_in_ten),
    Measurement("stress noise", list, noise),
)

if __name__ == "__main__":
    sys.exit(try_out(MEASUREMENTS, sys.argv[1:]))
