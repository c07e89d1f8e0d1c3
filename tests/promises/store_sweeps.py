"""Stores a tiny grid and a tiny search, each stopped with points still to train, for the current format.

Run it once for a new format. It leaves alone the sweeps that exist: they stand for those on users' disks.
"""

from pathlib import Path

import yaml

import jaxdaw
from jaxdaw.settings.migrations import SWEEPS as FORMATS

FORMAT = FORMATS.stamp["format"]
HOME = Path(__file__).with_name("stored_sweeps")
AGENT = {"envs": 2, "batch_size": 4, "prefill_steps": 16, "network.hidden": [4], "replay.capacity": 32}
FIXED = {"base": "dqn", "env": "CartPole-v1", "steps": 128, "log_steps": 64, "eval_steps": 32, "eval_episodes": 2}
SWEEPS = {
    "grid": {"grid": {"agent.gamma": [0.5, 0.9, 0.99]}},
    "search": {"trials": 3, "search": {"agent.gamma": {"low": 0.5, "high": 0.99}}},
}

if __name__ == "__main__":
    for name, own in SWEEPS.items():
        out = HOME / f"format-{FORMAT}" / name
        if not out.exists():
            out.mkdir(parents=True)
            (out / "sweep.yaml").write_text(yaml.safe_dump(FIXED | {"agent": AGENT} | own, sort_keys=False))
            jaxdaw.sweep(out / "sweep.yaml", out=out, callback=lambda x: x.done == 1 and any(x.running.values()))
            for spare in [*out.rglob("learning_curve.png"), *out.rglob(".lock")]:
                spare.unlink()
