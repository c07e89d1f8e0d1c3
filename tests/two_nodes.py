"""Sweeps and trains on two Ray nodes, and kills one midway. `test_cluster.py` runs it with no network."""

import contextlib
import fcntl
import json
import socket
import struct
import sys
from pathlib import Path

import psutil
from helpers import checkpoints, start, wait_for

assert [name for _, name in socket.if_nameindex() if not name.startswith(("sit", "tunl", "ip6tnl"))] == ["lo"]
SET_FLAGS, UP = 0x8914, 0x41
with socket.socket() as handle:
    fcntl.ioctl(handle, SET_FLAGS, struct.pack("16sH14x", b"lo", UP))

from ray.cluster_utils import Cluster  # noqa: E402

said = {}
with socket.create_server(("127.0.0.1", 0)) as closed:
    closed_address = f"127.0.0.1:{closed.getsockname()[1]}"
with start("sweep", "project/study.yaml", "--ray", closed_address) as refused:
    said["closed"] = refused.communicate()[1], refused.returncode

# This command waits for a server that never answers, while the rest goes on.
silent = socket.create_server(("127.0.0.1", 0))
ignored = start("sweep", "project/study.yaml", "--ray", f"127.0.0.1:{silent.getsockname()[1]}")

small = {"num_cpus": 1, "object_store_memory": 100_000_000}
cluster = Cluster(initialize_head=True, head_node_args=small | {"include_dashboard": False})
try:
    # The nodes start outside the project's folder, so they find its module only if it is sent.
    Path("gate").touch()
    second = cluster.add_node(**small)
    flags = f"--env slow:Slow --env-option folder={Path.cwd()} --steps 400 --agent.envs 2 --agent.prefill-steps 100"
    flags += f" --eval-episodes 2 --out ../spread --ray {cluster.address}"
    Path("hang").touch()
    with (
        start("sweep", "study.yaml", "--out", "../remote", "--ray", cluster.address, cwd="project") as driver,
        start("train", "dqn", *flags.split(), "--env-workers", 2, cwd="project") as trainer,
    ):
        wait_for(Path("hung").exists, trainer)
        wait_for(lambda: sum(bool(checkpoints(point)) for point in Path("remote").glob("*")) == 2, driver)
        # Ray kills only the node's daemon, and a short run could end before its actors have noticed.
        on_second = psutil.Process(second.all_processes["raylet"][0].process.pid).children(recursive=True)
        cluster.remove_node(second, allow_graceful=False)
        for process in on_second:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        Path("hang").unlink()
        Path("gate").unlink()
        said["sweep"] = driver.communicate()[1], driver.returncode
        said["train"] = trainer.communicate()[1], trainer.returncode
    said["silent"] = ignored.communicate()[1], ignored.returncode
finally:
    silent.close()
    cluster.shutdown()
    for child in psutil.Process().children(recursive=True):
        child.kill()
Path(sys.argv[1]).write_text(json.dumps(said))
