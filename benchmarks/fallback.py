"""Measures what a hand-over does to policies in conditions that they were not trained in.

./run python benchmarks/fallback.py [NAME ...]
"""

import functools
import sys
from pathlib import Path
from typing import Any, NamedTuple

from measurement import ROOT, Figures, Measurement, try_out

import jaxdaw
from jaxdaw.settings.config import Config
from jaxdaw.settings.sources import build_config

FIRST_SEED = 500
SEEDS = 5
EPISODES = 200


class Example(NamedTuple):
    preset: str
    settings: dict[str, Any]
    scenarios: dict[str, dict[str, Any]]


EXAMPLES = {
    "heating": Example(
        "ppo",
        {"env": "house:House", "fallback": "house:thermostat"},
        {"As trained": {}, "Night peak": {"peak": "night"}, "Cold snap": {"weather": -8}},
    ),
    "reactor": Example(
        "pid",
        {"env": "reactor:Reactor", "fallback": "reactor:PI", "track": "temperature=target", "steps": 2_000_000},
        {"As trained": {}, "30% less heat transfer": {"heat_transfer": 0.7}},
    ),
}


def configs(name: str) -> list[Config]:
    sys.path.append(str(ROOT / "examples" / name))
    example = EXAMPLES[name]
    return [build_config(example.preset, example.settings | {"seed": FIRST_SEED, "seeds": SEEDS})]


def measure(name: str, folder: Path) -> Figures:
    """Each figure has a mean for each seed."""
    (config,) = configs(name)
    assert config.fallback is not None
    run = jaxdaw.resume(folder / "run") if (folder / "run").exists() else jaxdaw.train(config, out=folder / "run")
    if not (folder / "rule").exists():
        jaxdaw.baseline(config.fallback, config.env, out=folder / "rule")
    rule = jaxdaw.load(folder / "rule")
    scenarios = {}
    for scenario, options in EXAMPLES[name].scenarios.items():
        playing: Any = {"episodes": EPISODES, "seed": FIRST_SEED, "env_options": options}
        together: Any = run.evaluate(**playing)
        played = {
            "together": together,
            "alone": run.evaluate(name="alone", **playing),
            "rule": rule.evaluate(**playing),
        }
        figures = {who: each.returns.mean(axis=1) for who, each in played.items()}
        figures["handed_over"] = 100 * together.handed_over.sum(axis=1) / together.lengths.sum(axis=1)
        scenarios[scenario] = {key: values.astype(float).round(4).tolist() for key, values in figures.items()}
    return {"scenarios": scenarios, "seeds": run.seeds, "episodes": EPISODES}


MEASUREMENTS = tuple(
    Measurement(f"fallback {name}", functools.partial(configs, name), functools.partial(measure, name))
    for name in EXAMPLES
)

if __name__ == "__main__":
    sys.exit(try_out(MEASUREMENTS, sys.argv[1:]))
