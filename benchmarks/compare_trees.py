"""Redoes the comparison of Marton et al. (2025), with their settings: SYMPOL against the two-step baselines.

    uv run python benchmarks/compare_trees.py [--seeds 5] [--out runs/compare-trees] [TASK ...]

Each final policy plays 100 fresh greedy episodes before and after it becomes a plain tree. Before, D-SDT is the soft
tree and SA-DT is the network. Running the command again continues it.
"""

import argparse
from pathlib import Path

import numpy as np

import jaxdaw
from jaxdaw.agents.tree_policies import cohens_d

FIRST_SEED, EPISODES = 100, 100
METHODS = {
    "SYMPOL": ("sympol", {}, "main"),
    "D-SDT": ("d-sdt", {}, "soft"),
    "SA-DT, depth 5": ("sa-dt", {"tree.max_depth": 5}, "teacher"),
    "SA-DT, depth 8": ("sa-dt", {"tree.max_depth": 8}, "teacher"),
}


def row(task: str, method: str, seeds: int, parent: Path) -> str:
    family, changes, source = METHODS[method]
    out = parent / "-".join([task, family, *map(str, changes.values())])
    if out.exists():
        run = jaxdaw.resume(out)
    else:
        run = jaxdaw.train(f"{family}/{task}-paper", agent=changes, seed=FIRST_SEED, seeds=seeds, out=out)
    before, after = (run.evaluate(EPISODES, name=name).returns for name in (source, "main"))
    d = cohens_d(before.mean(), before.std(), after.mean(), after.std(), episodes=after.size)
    cells = [f"{x.mean():.4g} ± {x.mean(axis=1).std(ddof=1) / len(x) ** 0.5:.1f}" for x in (before, after)]
    cells += ["-" if d is None else f"{d:.2f}", f"{np.mean(run.summary['tree_nodes']):.0f}"]
    return f"| {task} | {method} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tasks", nargs="*", metavar="TASK", default=["cartpole", "pendulum"])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--out", type=Path, default=Path("runs/compare-trees"))
    arguments = parser.parse_args()
    print("| Task | Method | Before | As a plain tree | Cohen's d | Nodes |\n|---|---|---|---|---|---|")
    for task in arguments.tasks:
        for method in METHODS:
            print(row(task, method, arguments.seeds, arguments.out), flush=True)


if __name__ == "__main__":
    main()
