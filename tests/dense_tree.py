"""SYMPOL's forward pass as the paper writes it, over every node and leaf. Its gradient comes from autodiff."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import stop_gradient


def sorted_entmax(logits):
    halves = (logits - logits.max(-1, keepdims=True)) / 2
    ordered, counts = -jnp.sort(-stop_gradient(halves)), jnp.arange(1, logits.shape[-1] + 1)
    means = ordered.cumsum(-1) / counts
    taus = means - jnp.sqrt(jnp.maximum(1 - (ordered**2).cumsum(-1) + counts * means**2, 0) / counts)
    kept = halves > jnp.take_along_axis(taus, (taus <= ordered).sum(-1, keepdims=True) - 1, -1)
    count = kept.sum(-1, keepdims=True)
    mean = (kept * halves).sum(-1, keepdims=True) / count
    tau = mean - jnp.sqrt((1 - (kept * (halves - mean) ** 2).sum(-1, keepdims=True)) / count)
    return kept * (halves - tau) ** 2


def dense_route(logits, thresholds, leaves, samples):
    soft = sorted_entmax(logits)
    choice = soft - stop_gradient(soft) + jax.nn.one_hot(logits.argmax(-1), logits.shape[-1])
    margin = (choice * thresholds).sum(-1) - samples @ choice.T
    soft_gate = (1 + margin / (1 + jnp.abs(margin))) / 2
    left = soft_gate - stop_gradient(soft_gate) + (margin > 0)

    depth, leaf = len(logits).bit_length(), np.arange(len(leaves))[:, None]
    levels = np.arange(depth)
    gates, right = left[:, 2**levels - 1 + leaf // 2 ** (depth - levels)], leaf // 2 ** (depth - 1 - levels) % 2
    return ((1 - right) * gates + right * (1 - gates)).prod(-1) @ leaves
