"""SYMPOL (Marton et al. 2025): hard, axis-aligned trees that gradients can train."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxdaw.core.moments import CLIP, Normaliser
from jaxdaw.core.spaces import Observation, Space
from jaxdaw.networks.trees.features import centres_and_widths, features_of
from jaxdaw.networks.trees.routing import chosen_splits, leaves_reached, route
from jaxdaw.settings.groups import Tree

_INITIAL_STD = 0.05
_HIDDEN_LOGIT = -1e9


class HardTrees(eqx.Module):
    """Trained trees, with one test at each node, in the units of raw observations."""

    tested: Int[Array, "trees nodes"]
    thresholds: Float[Array, "trees nodes"]
    leaves: Float[Array, "trees leaves outputs+1"]
    """Each leaf's outputs, then its tree's vote."""
    spaces: tuple[Space, ...] = eqx.field(static=True)

    def __call__(self, observation: Observation) -> Float[Array, "batch outputs"]:
        samples = features_of(self.spaces, observation)

        def reach(tested: Array, thresholds: Array, leaves: Array) -> Array:
            return leaves[leaves_reached(tested, thresholds, samples, flips=0)[:, 0]]

        return _vote(jax.vmap(reach)(self.tested, self.thresholds, self.leaves))


class SympolTrees(eqx.Module):
    feature_logits: Float[Array, "trees nodes features"]
    thresholds: Float[Array, "trees nodes features"]
    leaves: Float[Array, "trees leaves outputs"]
    votes: Float[Array, "trees leaves 1"]
    visible: Float[Array, "trees 1 features"]
    """1 for the features that a tree may test. It is never trained."""
    spaces: tuple[Space, ...] = eqx.field(static=True)
    by_bounds: bool = eqx.field(static=True)

    def __init__(self, spaces: tuple[Space, ...], outputs: int, settings: Tree, key: PRNGKeyArray) -> None:
        self.spaces, self.by_bounds = spaces, settings.scale_by_bounds
        trees, leaves, features = settings.trees, 2**settings.depth, centres_and_widths(spaces, False).shape[1]
        subset_key, *keys = jax.random.split(key, 5)
        shapes = [(leaves - 1, features)] * 2 + [(leaves, outputs), (leaves, 1)]
        self.feature_logits, self.thresholds, self.leaves, self.votes = (
            _INITIAL_STD * jax.random.normal(key, (trees, *shape)) for key, shape in zip(keys, shapes, strict=True)
        )
        ranks = jax.random.uniform(subset_key, (trees, 1, features)).argsort()
        self.visible = (ranks < _subset_size(features, trees)).astype(jnp.float32)

    def __call__(self, observation: Observation) -> Float[Array, "batch outputs"]:
        centres, widths = centres_and_widths(self.spaces, self.by_bounds)
        samples = (features_of(self.spaces, observation) - centres) / widths
        if len(self.leaves) == 1:
            return route(self.feature_logits[0], self.thresholds[0], self.leaves[0], samples)
        return _vote(jax.vmap(route, (0, 0, 0, None))(self._logits(), self.thresholds, self._payloads(), samples))

    def in_raw_units(self, normaliser: Normaliser) -> HardTrees:
        """The same trees with the normaliser and the scaling folded into their thresholds."""
        centres, widths = centres_and_widths(self.spaces, self.by_bounds)
        normalised, raw, start = self.thresholds * widths + centres, [], 0
        for space, moments in zip(self.spaces, normaliser.moments, strict=True):
            end = start + centres_and_widths((space,), False).shape[1]
            piece, start = normalised[..., start:end], end
            if moments is not None:
                # The normaliser clips, so a threshold beyond the clip sends every sample one way.
                beyond = jnp.where(piece > CLIP, jnp.inf, jnp.where(piece <= -CLIP, -jnp.inf, 0))
                piece = jnp.nan_to_num(beyond + piece * moments.std.ravel() + moments.mean.ravel(), nan=jnp.nan)
            raw.append(piece)
        return HardTrees(*chosen_splits(self._logits(), jnp.concatenate(raw, axis=-1)), self._payloads(), self.spaces)

    def _logits(self) -> Float[Array, "trees nodes features"]:
        return jnp.where(self.visible > 0, self.feature_logits, _HIDDEN_LOGIT)

    def _payloads(self) -> Float[Array, "trees leaves outputs+1"]:
        return jnp.concatenate([self.leaves, self.votes], axis=-1)


def _vote(reached: Float[Array, "trees batch outputs+1"]) -> Float[Array, "batch outputs"]:
    return (jax.nn.softmax(reached[..., -1:], axis=0) * reached[..., :-1]).sum(axis=0)


def _subset_size(features: int, trees: int) -> int:
    """The paper's rule: a share of the features, if the ensemble then sees each about three times."""
    size = min(features, max(10, min(50, int(0.8 * features))))
    return size if size * trees > 3 * features else features
