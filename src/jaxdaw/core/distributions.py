"""Distributions over actions. Components are independent, so log-probabilities and entropies add."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from jaxdaw.core.losses import pick

# Finite, so that a forbidden action adds 0 to the entropy and its gradient, where -inf would add NaN.
_FORBIDDEN = -1e30
_LEAST_LOG_STD = -20
_MOST_LOG_STD = 2


def components(values: Array, sizes: tuple[int, ...]) -> list[Array]:
    """Cuts the last axis into one piece for each action component."""
    return jnp.split(values, np.cumsum(sizes)[:-1], axis=-1)


def usable(mask: Bool[Array, "*batch n"]) -> Bool[Array, "*batch n"]:
    """Returns `mask`, but allows everything where it allows nothing, as that of a final observation often does."""
    return mask | ~mask.any(axis=-1, keepdims=True)


class Categorical(NamedTuple):
    """A distribution over discrete actions, with an array of logits for each component of the action."""

    logits: list[Float[Array, "*batch choices"]]

    @staticmethod
    def over(sizes: tuple[int, ...], logits: Array, mask: Array | None = None) -> "Categorical":
        """Builds it from the logits of all components side by side. Actions that `mask` forbids are never drawn."""
        pieces = components(logits, sizes)
        if mask is not None:
            masks = components(mask, sizes)
            pieces = [
                jnp.where(usable(allowed), piece, _FORBIDDEN) for piece, allowed in zip(pieces, masks, strict=True)
            ]
        return Categorical(pieces)

    def mode(self) -> Int[Array, "*batch size"]:
        return jnp.stack([logits.argmax(-1) for logits in self.logits], axis=-1)

    def sample(self, key: PRNGKeyArray) -> Int[Array, "*batch size"]:
        """Draws by the Gumbel-max trick, with one call of the generator for all components."""
        joined = jnp.concatenate(self.logits, axis=-1)
        sizes = tuple(logits.shape[-1] for logits in self.logits)
        return Categorical.over(sizes, joined + jax.random.gumbel(key, joined.shape)).mode()

    def log_prob(self, action: Int[Array, "*batch size"]) -> Float[Array, "*batch"]:
        terms = [pick(jax.nn.log_softmax(logits), action[..., i]) for i, logits in enumerate(self.logits)]
        return sum(terms[1:], terms[0])

    def entropy(self) -> Float[Array, "*batch"]:
        terms = []
        for logits in self.logits:
            log_probs = jax.nn.log_softmax(logits)
            terms.append(-(jnp.exp(log_probs) * log_probs).sum(-1))
        return sum(terms[1:], terms[0])

    def kl_divergence(self, other: "Categorical") -> Float[Array, "*batch"]:
        terms = []
        for logits, other_logits in zip(self.logits, other.logits, strict=True):
            log_probs = jax.nn.log_softmax(logits)
            terms.append((jnp.exp(log_probs) * (log_probs - jax.nn.log_softmax(other_logits))).sum(-1))
        return sum(terms[1:], terms[0])


class Gaussian(NamedTuple):
    """A normal distribution over continuous actions, with a diagonal covariance."""

    mean: Float[Array, "*batch size"]
    log_std: Float[Array, "*#batch size"]

    def mode(self) -> Float[Array, "*batch size"]:
        return self.mean

    def sample(self, key: PRNGKeyArray) -> Float[Array, "*batch size"]:
        return self.mean + jnp.exp(self.log_std) * jax.random.normal(key, self.mean.shape)

    def log_prob(self, action: Float[Array, "*batch size"]) -> Float[Array, "*batch"]:
        standard = (action - self.mean) * jnp.exp(-self.log_std)
        return (-(standard**2) / 2 - self.log_std - math.log(2 * math.pi) / 2).sum(-1)

    def entropy(self) -> Float[Array, "*batch"]:
        entropy = (self.log_std + math.log(2 * math.pi * math.e) / 2).sum(-1)
        return jnp.broadcast_to(entropy, self.mean.shape[:-1])

    def kl_divergence(self, other: "Gaussian") -> Float[Array, "*batch"]:
        log_ratio = self.log_std - other.log_std
        distance = (self.mean - other.mean) * jnp.exp(-other.log_std)
        return ((jnp.exp(2 * log_ratio) + distance**2 - 1) / 2 - log_ratio).sum(-1)


class SquashedGaussian(NamedTuple):
    """The distribution of the tanh of a Gaussian's draw, which keeps actions between -1 and 1."""

    mean: Float[Array, "*batch size"]
    log_std: Float[Array, "*batch size"]

    @staticmethod
    def of(outputs: Float[Array, "*batch twice"]) -> "SquashedGaussian":
        """Builds it from a network's outputs: the means, and then the logs of the standard deviations."""
        mean, log_std = jnp.split(outputs, 2, axis=-1)
        return SquashedGaussian(mean, log_std.clip(_LEAST_LOG_STD, _MOST_LOG_STD))

    def draw(self, noise: Float[Array, "*batch size"]) -> tuple[Float[Array, "*batch size"], Float[Array, "*batch"]]:
        """Returns the action for this standard normal noise, and its log-probability."""
        inner = self.mean + jnp.exp(self.log_std) * noise
        # This is log(1 - tanh^2), in a form that stays finite where tanh rounds to 1.
        log_slope = 2 * (math.log(2) - inner - jax.nn.softplus(-2 * inner))
        action = jnp.tanh(inner)
        log_prob = (-(noise**2) / 2 - self.log_std - math.log(2 * math.pi) / 2 - log_slope).sum(-1)
        return action, log_prob


Distribution = Categorical | Gaussian
