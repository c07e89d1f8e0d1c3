"""Losses and the targets that they aim at."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

PerSample = Float[Array, " batch"]
PerAction = Float[Array, "batch n"]

_LARGEST_WEIGHT = 100


def pick(values: Float[Array, "*batch n"], index: Int[Array, "*#batch"]) -> Float[Array, "*batch"]:
    """Returns the entry at `index` of each row. Unlike indexing, its gradient needs no scatter."""
    return jnp.where(index[..., None] == jnp.arange(values.shape[-1]), values, 0).sum(-1)


def best_action(
    values: Float[Array, "*batch n"], allowed: Bool[Array, "*batch n"] | None = None
) -> Int[Array, "*batch"]:
    """Returns the allowed action of the highest value, or the first of several that tie."""
    if allowed is not None:
        values = jnp.where(allowed, values, -jnp.inf)
    return jnp.argmax(values, axis=-1)


def error_loss(kind: str, error: Float[Array, "*batch"]) -> Float[Array, "*batch"]:
    """Returns the loss of each error. `kind` is `huber`, `squared` or `l1`."""
    if kind == "huber":
        size = jnp.abs(error)
        return jnp.where(size < 1, error**2 / 2, size - 0.5)
    if kind == "squared":
        return error**2 / 2
    if kind == "l1":
        return jnp.abs(error)
    raise KeyError(kind)


def expectile_loss(error: Float[Array, "*batch"], expectile: float) -> Float[Array, "*batch"]:
    """Returns the squared errors, weighted by `expectile` where they are positive and by 1 - `expectile` elsewhere."""
    return jnp.abs(expectile - (error < 0)) * error**2


def advantage_weights(advantages: PerSample, inverse_temperature: float) -> PerSample:
    """Returns weights with a mean of 1, which grow exponentially with the advantages (Peng et al. 2019)."""
    # In units of the advantages' own spread, one temperature suits every scale of reward.
    standardised = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
    weights = jnp.minimum(jnp.exp(inverse_temperature * standardised), _LARGEST_WEIGHT)
    return weights / weights.mean()


def conservative_loss(
    values: PerAction, taken: Int[Array, " batch"], allowed: Bool[Array, "batch n"] | None = None
) -> PerSample:
    """Returns CQL's penalty: the soft maximum of the values, less that of the action taken (Kumar et al. 2020)."""
    return jax.nn.logsumexp(values, axis=-1, where=allowed) - pick(values, taken)


def clipped_squares(error: PerSample, clip: float | None) -> PerSample:
    """Returns half the squared errors, but with the gradient of a Huber loss whose threshold is `clip`."""
    if clip is None:
        return error**2 / 2
    held = jax.lax.stop_gradient(error)
    return held**2 / 2 + jnp.clip(held, -clip, clip) * (error - held)


def unbiased_quantile_loss(
    *, quantiles: Float[Array, "batch quantiles"], targets: Float[Array, "batch samples"]
) -> PerSample:
    """Fits the quantiles' mean by its squared error, and only their distances from it by the quantile loss.

    The quantile loss alone cannot see the size of an outcome that is rarer than its outermost quantile.
    """
    count = quantiles.shape[1]
    mean = quantiles.mean(axis=1, keepdims=True)
    about_held_mean = quantiles - mean + jax.lax.stop_gradient(mean)
    # With a weight of `count`, the noise of the mean's gradient would drown that of the distances.
    mean_loss = count**0.5 * error_loss("squared", targets.mean(axis=1) - mean[:, 0])
    # Huber's loss would give expectiles, which are narrower, wherever the returns lie within a few units.
    return mean_loss + quantile_loss(quantiles=about_held_mean, targets=targets, kind="l1")


def quantile_loss(
    *, quantiles: Float[Array, "batch quantiles"], targets: Float[Array, "batch samples"], kind: str = "huber"
) -> PerSample:
    """Returns the quantile loss (Dabney et al. 2018), at the middles of equal slices of probability."""
    levels = (jnp.arange(quantiles.shape[1])[:, None] + 0.5) / quantiles.shape[1]
    errors = targets[:, None, :] - quantiles[:, :, None]
    return (jnp.abs(levels - (errors < 0)) * error_loss(kind, errors)).mean(axis=2).sum(axis=1)
