"""What narrows the tandem gap on CartPole. Prints final returns over 100 fresh greedy episodes.

    uv run python benchmarks/compare_tandem.py [--out runs/compare-tandem] [--seeds 10] [remedies|others]

remedies  Tied layers, and the passive learner's own data.
others    Wider networks, a larger replay, more updates, borrowed targets and the forks.

Running the command again continues it.
"""

import argparse
import re
import statistics
from pathlib import Path
from typing import Any

import jaxdaw

FIRST_SEED, EPISODES = 100, 100
WIDE = {"network.hidden": [64, 64, 64]}
CONDITIONS: dict[str, dict[str, dict[str, Any]]] = {
    "remedies": {
        "Plain": {},
        **{f"{count} of 3 hidden layers tied": {"tied_layers": count} for count in (1, 2, 3)},
        **{f"{share:.0%} own data": {"own_data_share": share} for share in (0.1, 0.5)},
    },
    "others": {
        "Three layers of 64": {"active": WIDE, "passive": WIDE},
        "A passive replay of 100,000": {"passive_capacity": 100_000},
        "Two passive updates for one": {"passive_updates": 2},
        "The active learner's targets": {"passive.loss": "double_q_pv"},
        "Regression on its values": {"passive.loss": "q_regression"},
        **{
            f"Fork halfway: {kind.replace('_', ' ')}": {"fork": {"kind": kind, "share": 0.5}}
            for kind in ("fixed_policy", "fixed_replay", "groundhog_day")
        },
    },
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("name", choices=CONDITIONS, nargs="?", default="remedies")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--out", type=Path, default=Path("runs/compare-tandem"))
    arguments = parser.parse_args()
    options = {"seed": FIRST_SEED, "seeds": arguments.seeds, "eval_episodes": EPISODES}
    print("| Condition | Active | Passive | The passive learner of each seed |\n|---|---|---|---|")
    for name, changes in CONDITIONS[arguments.name].items():
        out = arguments.out / re.sub(r"\W+", "-", name.lower())
        run = jaxdaw.resume(out) if out.exists() else jaxdaw.train("tandem/cartpole", agent=changes, out=out, **options)
        active, passive = run.summary["eval_return"], run.summary["eval_return_passive"]
        each = " ".join(f"{score:.0f}" for score in sorted(passive))
        print(f"| {name} | {statistics.fmean(active):.0f} | {statistics.fmean(passive):.0f} | {each} |", flush=True)


if __name__ == "__main__":
    main()
