"""Run folders with made-up scores. They hold only what a report reads."""

import json
from pathlib import Path

import numpy as np

from jaxdaw.settings.sources import build_config
from jaxdaw.settings.yaml_files import dump_yaml


def fake_run(path, finals, *, preset="dqn", env="CartPole-v1", points=10, done=None, failed=(), **changes):
    """Each seed's return rises in a line from 0 to its entry of `finals`, with noise in training."""
    path, rng, done = Path(path), np.random.default_rng(0), points if done is None else done
    path.mkdir(parents=True)
    config = build_config(preset, {"env": env, "seeds": len(finals), "steps": 1000 * points, **changes})
    rows = [(1000 * k, config.seed + seed, x * k / points) for k in range(1, done + 1) for seed, x in enumerate(finals)]
    rows = [row for row in rows if row[1] not in failed or row[0] == 1000]
    padding = "".join(f",metric_{index}" for index in range(6))
    tables = {
        "metrics": ["step,seed,episode_return" + padding]
        + [f"{step},{seed},{x * rng.uniform(0.9, 1):.7g}" + ",0.1234567" * 6 for step, seed, x in rows],
        "evaluations": ["step,seed,return_mean"]
        + [f"{step},{seed},{x:.7g}" for step, seed, x in rows if step % (100 * points) == 0],
        "timing": ["step,total", *(f"{1000 * k},{3 + k}" for k in range(1, done + 1))],
    }
    for name, lines in tables.items():
        (path / f"{name}.csv").write_text("\n".join(lines) + "\n")
    summary = {"format": 1, "env": env, "steps": 1000 * done, "finished": done == points, "failed_seeds": list(failed)}
    (path / "summary.json").write_text(json.dumps(summary | {"seconds": {"total": 3 + done}}))
    (path / "config.yaml").write_text(dump_yaml(config.as_dict()))
    return path
