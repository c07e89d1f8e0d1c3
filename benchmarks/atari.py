"""Trains presets on Atari, and plays each final policy for 10 or 100 fresh games. It needs the atari extra.

./run python benchmarks/atari.py [NAME ...]
"""

import statistics
import sys
from pathlib import Path
from typing import Any

from measurement import Figures, Measurement, try_out
from trials import returns_of, trained

from jaxdaw.settings.config import Config
from jaxdaw.settings.sources import build_config

SHORTER = {"steps": 1_500_000, "eval_steps": 750_000}


def games(
    name: str, preset: str, seeds: range, required: float | None = None, plays_100: bool = False, **changes: Any
) -> Measurement:
    """Each seed is a run of its own, since seeds that share a batch round differently."""

    def configs() -> list[Config]:
        return [build_config(preset, changes | {"seed": seed}) for seed in seeds]

    def measure(folder: Path) -> Figures:
        trainings = [trained(config, folder / str(config.seed)) for config in configs()]
        runs = [training.run for training in trainings]
        figures = {"seeds": list(seeds), "steps": runs[0].steps, "seconds": [each.seconds for each in trainings]}
        for policy in runs[0].policy_names:
            if policy != "best":
                entry = "eval_return" if policy == "main" else f"eval_return_{policy}"
                figures[policy] = [run.summary[entry][0] for run in runs]
        if plays_100:
            figures["main"] = [returns_of(run)[0] for run in runs]
        return figures

    def is_met(figures: Figures) -> bool:
        return required is None or statistics.fmean(figures["main"]) >= required

    return Measurement(f"atari {name}", lambda: configs()[:1], measure, is_met)


MEASUREMENTS = (
    games("pqn-pong", "pqn/pong", range(200, 202), required=17),
    games("pqn-boxing", "pqn/pong", range(200, 201), required=50, env="atari-fast/Boxing"),
    games("pqn-breakout", "pqn/pong", range(200, 201), required=15, env="atari-fast/Breakout"),
    games("ppo-pong", "ppo/pong", range(200, 202), required=10),
    games("tandem-pong", "tandem/pong-small", range(300, 301), required=10),
    games("flicker-memory 600", "r2d2/flickering-pong", range(600, 601), required=15, plays_100=True),
    games("flicker-memory 601", "r2d2/flickering-pong", range(601, 602), required=15, plays_100=True),
    games("flicker-none", "r2d2/flickering-pong", range(200, 201), agent={"memory": "none"}, **SHORTER),
)

if __name__ == "__main__":
    sys.exit(try_out(MEASUREMENTS, sys.argv[1:]))
