"""Uses a Ray cluster that the caller has joined. `test_cluster.py` runs it with no network."""

import contextlib
import fcntl
import os
import socket
import struct
import time

import numpy as np
import psutil
import pytest
import sharing_envs

from jaxdaw import InputError
from jaxdaw.envs.host.nodes import NodePool
from jaxdaw.envs.host.placement import Placement
from jaxdaw.envs.registry import open_env
from jaxdaw.studies.sweeps.cluster import Cluster

assert [name for _, name in socket.if_nameindex() if not name.startswith(("sit", "tunl", "ip6tnl"))] == ["lo"]
SET_FLAGS, UP = 0x8914, 0x41
with socket.socket() as handle:
    fcntl.ioctl(handle, SET_FLAGS, struct.pack("16sH14x", b"lo", UP))

import ray.cluster_utils  # noqa: E402

head = {"num_cpus": 1, "num_gpus": 1, "object_store_memory": 100_000_000, "include_dashboard": False}
nodes = ray.cluster_utils.Cluster(initialize_head=True, head_node_args=head)
try:
    # Left to itself, `auto` picks any cluster on the machine, such as another test's.
    os.environ["RAY_ADDRESS"] = nodes.address
    ray.init("auto")
    with pytest.raises(InputError, match="has joined a Ray cluster"):
        Cluster(nodes.address, 1, 0)
    with contextlib.closing(Cluster("auto", 1, 0.5)) as cluster:
        while not cluster.has_room():
            cluster.poll(0.1)
    assert ray.is_initialized()

    sharing_envs.PRICE = 2.0
    with contextlib.closing(Placement(open_env(sharing_envs.Priced), 1, ray=ray).open(1)) as copies:
        assert isinstance(getattr(copies, "pool", None), NodePool)
        copies.reset([0])
        assert copies.step(np.zeros(1, int), cut=False).reached.reward == 2
        sharing_envs.PRICE = 5.0
        time.sleep(0.2)
        assert copies.step(np.zeros(1, int), cut=False).reached.reward == 5
finally:
    ray.shutdown()
    nodes.shutdown()
    for child in psutil.Process().children(recursive=True):
        child.kill()
