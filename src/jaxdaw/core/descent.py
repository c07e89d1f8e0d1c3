"""Gradient descent whose learning rate follows the run's clock."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import jax
import optax

from jaxdaw.core.clock import Clock
from jaxdaw.errors import InputError
from jaxdaw.settings.groups import Optimiser

T = TypeVar("T")


@dataclass(frozen=True)
class Descent:
    transform: optax.GradientTransformation
    rate: Callable[[Clock], Any] | None
    """Unset when the transform is a user's whole optimiser, which has its own rate."""

    @staticmethod
    def of(settings: Optimiser, parts: Mapping[str, Any]) -> "Descent":
        """The optimiser of `settings`, unless `parts` holds a user's `optimiser` or `learning_rate`."""
        if "optimiser" in parts:
            if "learning_rate" in parts:
                raise InputError("An Optax optimiser has its own rate. Pass optimiser or learning_rate.")
            return Descent(parts["optimiser"], None)

        def rate(clock: Clock) -> Any:
            if "learning_rate" in parts:
                return parts["learning_rate"](clock.steps)
            return settings.learning_rate * clock.ramp(1.0, settings.final_rate_share)

        direction = {
            "sgd": optax.identity(),
            "adam": optax.scale_by_adam(b2=settings.square_decay, eps=settings.epsilon),
            "rmsprop": optax.scale_by_rms(settings.square_decay, settings.epsilon, eps_in_sqrt=False),
        }[settings.kind]
        if settings.max_gradient_norm is not None:
            direction = optax.chain(optax.clip_by_global_norm(settings.max_gradient_norm), direction)
        # One flat vector takes fewer operations than an array for each layer. Plain SGD has none to save.
        plain = settings.kind == "sgd" and settings.max_gradient_norm is None
        return Descent(direction if plain else optax.flatten(direction), rate)

    def init(self, weights: Any) -> optax.OptState:
        return self.transform.init(weights)

    def step(self, weights: T, state: optax.OptState, gradients: T, clock: Clock) -> tuple[T, optax.OptState]:
        updates, state = self.transform.update(gradients, state, weights)  # pyright: ignore[reportArgumentType]
        scale = 1 if self.rate is None else -self.rate(clock)
        return jax.tree.map(lambda weight, update: weight + scale * update, weights, updates), state
