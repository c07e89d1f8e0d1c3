"""A Q-loss with several outputs for each action: C51 (Bellemare et al. 2017). It follows `jaxdaw.QLoss`."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

import jaxdaw
from jaxdaw_plugin.settings import Categorical


class CategoricalLoss:
    def __init__(self, settings: Categorical) -> None:
        self.outputs = settings.atoms
        self.limit = settings.limit
        self.atoms = settings.limit * jnp.linspace(-1, 1, settings.atoms)

    def values(self, logits: Float[Array, "batch atoms actions"]) -> Float[Array, "batch actions"]:
        return (jax.nn.softmax(logits, axis=1) * self.atoms[:, None]).sum(axis=1)

    def __call__(self, online: jaxdaw.QFunction, target: jaxdaw.QFunction, batch: jaxdaw.QBatch) -> jaxdaw.Losses:
        chances = jax.nn.softmax(target.outputs(batch.after, online.best(batch.after)))
        returns = batch.returns(jnp.broadcast_to(self.atoms, chances.shape))
        # Each return gives its chance to the two atoms on either side of it.
        distances = jnp.abs(returns.clip(-self.limit, self.limit)[:, :, None] - self.atoms)
        shares = jnp.maximum(1 - distances / (self.atoms[1] - self.atoms[0]), 0)
        wanted = (chances[:, :, None] * shares).sum(axis=1)
        losses = -(wanted * jax.nn.log_softmax(online.outputs(batch.before, batch.action))).sum(axis=1)
        return jaxdaw.Losses(losses, metrics={"clipped": chances.sum(axis=1, where=jnp.abs(returns) > self.limit)})
