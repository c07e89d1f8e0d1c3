"""Comparisons among agents with a memory. Each prints a table of final returns over 100 fresh greedy episodes.

    uv run python benchmarks/compare_memory.py [--out runs/compare-memory] batching|models|r2d2-states

batching     Tapes against segments of 10 and 50, under one loss (Morad et al. 2024).
models       Every memory model, with tapes and with segments.
r2d2-states  Blank or stored states, with or without burn-in (Kapturowski et al. 2019).

Running the command again continues it.
"""

import argparse
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jaxdaw
from jaxdaw.settings.memory import memory_kinds

FIRST_SEED, EPISODES = 100, 100


@dataclass(frozen=True)
class Comparison:
    """Rows are a preset with its options, and columns are changes to the agent."""

    rows: dict[str, tuple[str, dict[str, Any]]]
    columns: dict[str, dict[str, Any]]
    seeds: int


BATCHING = {"Tapes": {}, "Segments of 50": {"segment_steps": 50}, "Segments of 10": {"segment_steps": 10}}
COMPARISONS = {
    "batching": Comparison(
        {task: (f"recurrent-dqn/{task}", {}) for task in ("repeat-previous", "repeat-first")}, BATCHING, 3
    ),
    "models": Comparison(
        {kind: ("recurrent-dqn/repeat-first", {"agent.memory": kind, "steps": 150_000}) for kind in memory_kinds()},
        dict(list(BATCHING.items())[:2]),
        1,
    ),
    "r2d2-states": Comparison(
        {
            name: ("r2d2/short-sequences", {"agent.stored_state": stored})
            for name, stored in (("Blank state", False), ("Stored state", True))
        },
        {"No burn-in": {"burn_in_steps": 0}, "Burn-in": {}},
        3,
    ),
}


def cell(preset: str, options: dict[str, Any], changes: dict[str, Any], seeds: int, out: Path) -> str:
    agent = changes | {"diagnostics.gradients_through_time": False}
    if out.exists():
        run = jaxdaw.resume(out)
    else:
        run = jaxdaw.train(
            preset, agent=agent, seed=FIRST_SEED, seeds=seeds, eval_episodes=EPISODES, out=out, **options
        )
    returns = run.summary["eval_return"]
    return f"{sum(returns) / seeds:.2f}" + (f" ({min(returns):.2f} to {max(returns):.2f})" if seeds > 1 else "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("name", choices=COMPARISONS)
    parser.add_argument("--out", type=Path, default=Path("runs/compare-memory"))
    arguments = parser.parse_args()
    comparison, parent = COMPARISONS[arguments.name], arguments.out / arguments.name
    print(f"| | {' | '.join(comparison.columns)} |\n|---|{'---|' * len(comparison.columns)}")
    for row, (preset, options) in comparison.rows.items():
        cells = [
            cell(preset, options, changes, comparison.seeds, parent / re.sub(r"\W", "-", f"{row} {column}".lower()))
            for column, changes in comparison.columns.items()
        ]
        print(f"| {row} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
