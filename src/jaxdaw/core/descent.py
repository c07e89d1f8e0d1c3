"""Gradient descent whose learning rate follows the run's clock."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import optax

from jaxdaw.core.clock import Clock
from jaxdaw.errors import InputError
from jaxdaw.settings.groups import Optimiser

T = TypeVar("T")

_MOST_FLAT_WEIGHTS = 500_000
# Arrays that get no gradient, and that no optimiser's decay may move.
_FIXED = ("frequencies", "visible", "temperature", "wiring", "dropout_rate")
# For these parts of a tree, zero is no simpler than any other value.
_NEVER_DECAYED = (*_FIXED, "thresholds", "votes")


@dataclass(frozen=True)
class Descent:
    transform: optax.GradientTransformation
    settings: Optimiser | None = None
    """Unset when the transform is a user's whole optimiser, which has its own rate."""
    schedule: Callable[[Any], Any] | None = None
    own_rates: Mapping[str, float] = field(default_factory=dict)

    @staticmethod
    def of(settings: Optimiser, parts: Mapping[str, Any], own_rates: Mapping[str, float] | None = None) -> "Descent":
        """The optimiser of `settings`, unless `parts` holds a user's `optimiser` or `learning_rate`.

        `own_rates` gives other starting rates to the arrays with those field names.
        """
        if "optimiser" in parts:
            if "learning_rate" in parts:
                raise InputError("An Optax optimiser has its own rate. Pass optimiser or learning_rate.")
            return Descent(parts["optimiser"])

        direction = {
            "sgd": optax.identity(),
            "adam": optax.scale_by_adam(b2=settings.square_decay, eps=settings.epsilon),
            "rmsprop": optax.scale_by_rms(settings.square_decay, settings.epsilon, eps_in_sqrt=False),
            "centred_rmsprop": optax.scale_by_stddev(settings.square_decay, settings.epsilon),
        }[settings.kind]
        if settings.max_gradient_norm is not None:
            direction = optax.chain(_clipping(settings.max_gradient_norm), direction)
        # Plain SGD has no operations to save.
        plain = settings.kind == "sgd" and settings.max_gradient_norm is None
        return Descent(
            direction if plain else _flat_if_small(direction), settings, parts.get("learning_rate"), own_rates or {}
        )

    def init(self, weights: Any) -> optax.OptState:
        return self.transform.init(weights)

    def step(
        self, weights: T, state: optax.OptState, gradients: T, clock: Clock, scale: Any = 1.0
    ) -> tuple[T, optax.OptState]:
        """`scale` multiplies every learning rate."""
        updates, state = self.transform.update(gradients, state, weights)  # pyright: ignore[reportArgumentType]
        settings = self.settings
        if settings is None:
            moved = jax.tree.map_with_path(
                lambda path, x, by: x if _name(path) in _FIXED else x + scale * by, weights, updates
            )
            return moved, state
        if settings.halving_share is not None:
            scale *= 0.5 ** (clock.steps // (settings.halving_share * clock.horizon_steps))

        share = clock.ramp(1.0, settings.final_rate_share)
        if settings.curve == "cosine":
            share = 1 + (settings.final_rate_share - 1) * jnp.sin(clock.ramp(0.0, jnp.pi / 2)) ** 2

        def move(path: tuple, weight: Any, direction: Any) -> Any:
            name = _name(path)
            rate = self.own_rates.get(name, settings.learning_rate) * share
            if settings.weight_decay is not None and name not in _NEVER_DECAYED:
                direction += settings.weight_decay * weight
            return weight - scale * (self.schedule(clock.steps) if self.schedule else rate) * direction

        return jax.tree.map_with_path(move, weights, updates), state


def _clipping(longest: float) -> optax.GradientTransformation:
    """Optax's clip by the global norm, in two fewer passes over the gradient."""

    def clip(gradients: Any, _: Any) -> Any:
        scale = longest / jnp.maximum(jnp.sqrt(optax.tree.vdot(gradients, gradients)), longest)
        return jax.tree.map(lambda gradient: scale * gradient, gradients)

    return optax.stateless(clip)


def _flat_if_small(transform: optax.GradientTransformation) -> optax.GradientTransformation:
    """One flat vector takes fewer operations than an array for each layer, but it has to be copied together."""

    def chosen(weights: Any) -> optax.GradientTransformation:
        return optax.flatten(transform) if 0 < optax.tree.size(weights) <= _MOST_FLAT_WEIGHTS else transform

    return optax.GradientTransformation(
        lambda params: chosen(params).init(params),
        lambda updates, state, params=None: chosen(updates).update(updates, state, params),
    )


def _name(path: tuple) -> str:
    """An array's field name, unless it is inside a user's module, where names mean nothing to us."""
    names = [getattr(key, "name", "") for key in path]
    return names[-1] if names and "foreign_weights" not in names else ""
