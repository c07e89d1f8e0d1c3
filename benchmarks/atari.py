"""Trains presets on Atari, and plays each final policy for 10 fresh games. It needs the atari extra.

./run python benchmarks/atari.py [NAME ...]
"""

import statistics
import sys
from pathlib import Path
from typing import Any

from measurement import Figures, Measurement, try_out
from trials import trained

from jaxdaw.core.outputs import column_of
from jaxdaw.settings.config import Config
from jaxdaw.settings.sources import build_config

LOW_RATE = {"optimiser": {"learning_rate": 3e-4}}


def games(name: str, preset: str, seeds: range, required: float | None = None, **changes: Any) -> Measurement:
    """Each seed is a run of its own, since seeds that share a batch round differently."""

    def configs() -> list[Config]:
        return [build_config(preset, changes | {"seed": seed}) for seed in seeds]

    def measure(folder: Path) -> Figures:
        runs, seconds = zip(*(trained(config, folder / str(config.seed)) for config in configs()), strict=True)
        policies = [policy for policy in runs[0].policy_names if policy != "best"]
        scores = {policy: [run.summary[column_of("eval_return", policy)][0] for run in runs] for policy in policies}
        return {"seeds": list(seeds), "steps": runs[0].steps, "seconds": seconds} | scores

    def is_met(figures: Figures) -> bool:
        return required is None or statistics.fmean(figures["main"]) >= required

    return Measurement(f"atari {name}", lambda: configs()[:1], measure, is_met)


MEASUREMENTS = (
    games("pqn-pong", "pqn/pong", range(200, 202), 17),
    games("pqn-boxing", "pqn/pong", range(200, 201), 50, env="atari-fast/Boxing"),
    games("pqn-boxing-longer", "pqn/pong", range(200, 201), env="atari-fast/Boxing", steps=1_536_000),
    games("pqn-boxing-slower", "pqn/pong", range(200, 201), env="atari-fast/Boxing", agent=LOW_RATE),
    games("pqn-breakout", "pqn/pong", range(200, 201), 15, env="atari-fast/Breakout"),
    games("ppo-pong", "ppo/pong", range(200, 202), 10),
    games("tandem-pong", "tandem/pong-small", range(300, 301), 10),
    games("flicker-memory", "r2d2/flickering-pong", range(200, 201)),
    games("flicker-none", "r2d2/flickering-pong", range(200, 201), agent={"memory": "none"}),
)

if __name__ == "__main__":
    sys.exit(try_out(MEASUREMENTS, sys.argv[1:]))
