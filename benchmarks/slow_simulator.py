"""Trains the bare `ppo` on 16 copies of a simulator that sleeps 10 ms a step, which allows 1,600 steps a second.

    ./run python benchmarks/slow_simulator.py [NAME ...]

The rate leaves out compiling, starting the workers and evaluation.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from gymnasium.envs.classic_control import CartPoleEnv
from measurement import Figures, Measurement, try_out

import jaxdaw

COPIES = 16
SECONDS = 0.01
STEPS = 40_960
# Ray contacts outside addresses as it starts, so it gets a network namespace that has only loopback.
ISOLATED = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


class Sleepy(CartPoleEnv):
    def step(self, action: int) -> tuple:
        time.sleep(SECONDS)
        return super().step(action)


def stepping(out: Path, ray: str | None = None) -> Figures:
    brief = {"eval_steps": STEPS, "eval_episodes": 2, "eval_episode_steps": 100, "out": tempfile.mkdtemp(dir=out)}
    run = jaxdaw.train("ppo", env=Sleepy, agent={"envs": COPIES}, steps=STEPS, ray=ray, **brief)
    rate = run.steps / run.summary["seconds"]["train"]
    return {"rate": round(rate), "share": round(rate * SECONDS / COPIES, 3)}


def on_two_nodes(out: Path) -> None:
    from ray.cluster_utils import Cluster

    small = {"num_cpus": 1, "object_store_memory": 100_000_000}
    cluster = Cluster(initialize_head=True, head_node_args=small | {"include_dashboard": False})
    try:
        cluster.add_node(**small)
        (out / "figures.json").write_text(json.dumps(stepping(out, cluster.address)))
    finally:
        cluster.shutdown()


def in_cluster(_: Path) -> Figures:
    # Ray's sockets need a short path, and this file keeps it from asking which cloud it is on.
    with tempfile.TemporaryDirectory() as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        quiet = {"RAY_USAGE_STATS_ENABLED": "0", "HOME": home, "RAY_TMPDIR": home}
        call = f"import slow_simulator as s; s.on_two_nodes(s.Path({home!r}))"
        command = [*ISOLATED, sys.executable, "-c", call]
        subprocess.run(command, env=os.environ | quiet, cwd=Path(__file__).parent, check=True)
        return json.loads(Path(home, "figures.json").read_text())


def placed(where: str, measure: Callable[[Path], Figures], required: float) -> Measurement:
    return Measurement(f"slow simulator {where}", list, measure, lambda figures: figures["share"] >= required, cores=2)


MEASUREMENTS = (placed("local", stepping, required=0.85), placed("ray", in_cluster, required=0.7))

if __name__ == "__main__":
    sys.exit(try_out(MEASUREMENTS, sys.argv[1:]))
