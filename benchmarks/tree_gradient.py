"""Prints how many gradients a second the `path` or the `dense` form of a tree gives, at depth 7 and batch 512."""

import runpy
import sys
import timeit
from pathlib import Path

import jax
import numpy as np

from jaxdaw.networks.trees.routing import route

DEPTH, BATCH, FEATURES, ACTIONS = 7, 512, 4, 2

dense_route = runpy.run_path(str(Path(__file__).parent.parent / "tests" / "dense_tree.py"))["dense_route"]
forward = {"path": route, "dense": dense_route}[sys.argv[1]]
shapes = [(2**DEPTH - 1, FEATURES)] * 2 + [(2**DEPTH, ACTIONS), (BATCH, FEATURES)]
rng = np.random.default_rng(0)
*weights, samples = jax.device_put([np.float32(rng.normal(size=shape)) for shape in shapes])
gradient = jax.jit(jax.grad(lambda weights, samples: (forward(*weights, samples) ** 2).mean()))
print(20 / min(timeit.repeat(lambda: jax.block_until_ready(gradient(weights, samples)), number=20, repeat=10)))
