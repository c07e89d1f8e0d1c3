"""Gradient descent whose learning rate follows the run's clock, and the groups that modules put their weights in."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import optax

from jaxdaw.core.clock import Clock
from jaxdaw.core.packing import Arrays, named_leaves, reordered
from jaxdaw.errors import InputError
from jaxdaw.settings.groups import Optimiser

T = TypeVar("T")

# One flat vector takes fewer operations than an array for each layer, but it has to be copied together.
_MOST_FLAT_WEIGHTS = 500_000


class _Group(NamedTuple):
    frozen: bool = False
    decays: bool = True
    rate: str | None = None


def parameter(*, frozen: bool = False, decays: bool = True, rate: str | None = None, **field: Any) -> Any:
    """A module's field whose arrays are never moved, get no weight decay, or have a learning rate of their own.

    `rate` names that rate in the settings of the model. The rest is passed to `equinox.field`.
    """
    return eqx.field(metadata={"optimiser_group": _Group(frozen, decays, rate)}, **field)


class OptimiserState(eqx.Module):
    inner: optax.OptState
    sizes: tuple[tuple[str, int], ...] = eqx.field(static=True)
    """The weights that lie end to end in its vectors, if it is flat."""

    def field_names(self) -> list[str]:
        return [name for name, _ in self.sizes]

    def repacked(self, arrays: Arrays, stored: Sequence[str]) -> Arrays:
        return {name: reordered(x, dict(self.sizes), stored) for name, x in arrays.items() if x.ndim > 1}


@dataclass(frozen=True)
class ScheduledOptimiser:
    transform: optax.GradientTransformation
    settings: Optimiser | None = None
    """Unset when the transform is a user's whole optimiser, which has its own rate."""
    schedule: Callable[[Any], Any] | None = None
    model: Any = None
    """The settings that hold the rates of the model's own groups."""

    @staticmethod
    def of(settings: Optimiser, parts: Mapping[str, Any], model: Any = None) -> "ScheduledOptimiser":
        """The optimiser of `settings`, unless `parts` holds a user's `optimiser` or `learning_rate`."""
        if "optimiser" in parts:
            if "learning_rate" in parts:
                raise InputError("An Optax optimiser has its own rate. Pass optimiser or learning_rate.")
            return ScheduledOptimiser(parts["optimiser"])
        direction = {
            "sgd": optax.identity(),
            "adam": optax.scale_by_adam(b2=settings.square_decay, eps=settings.epsilon),
            "radam": optax.scale_by_radam(b2=settings.square_decay, eps=settings.epsilon),
            "rmsprop": optax.scale_by_rms(settings.square_decay, settings.epsilon, eps_in_sqrt=False),
            "centred_rmsprop": optax.scale_by_stddev(settings.square_decay, settings.epsilon),
        }[settings.kind]
        if settings.max_gradient_norm is not None:
            direction = optax.chain(_clipping(settings.max_gradient_norm), direction)
        return ScheduledOptimiser(direction, settings, parts.get("learning_rate"), model)

    def init(self, weights: Any) -> OptimiserState:
        # Plain SGD has no operations to save.
        ours = self.settings and (self.settings.kind != "sgd" or self.settings.max_gradient_norm is not None)
        if not (ours and 0 < optax.tree.size(weights) <= _MOST_FLAT_WEIGHTS):
            return OptimiserState(self.transform.init(weights), ())
        sizes = tuple((name, leaf.size) for name, leaf in named_leaves(weights).items())
        return OptimiserState(optax.flatten(self.transform).init(weights), sizes)

    def step(
        self, weights: T, state: OptimiserState, gradients: T, clock: Clock, scale: Any = 1.0
    ) -> tuple[T, OptimiserState]:
        """`scale` multiplies every learning rate."""
        settings, transform = self.settings, optax.flatten(self.transform) if state.sizes else self.transform
        declared = _groups(weights, _Group())
        groups = jax.tree.unflatten(jax.tree.structure(weights), declared)
        gradients = jax.tree.map(lambda x, group: jnp.zeros_like(x) if group.frozen else x, gradients, groups)
        updates, inner = transform.update(gradients, state.inner, weights)  # pyright: ignore[reportArgumentType]
        if settings is not None and settings.halving_share is not None:
            scale *= 0.5 ** (clock.steps // (settings.halving_share * clock.horizon_steps))
        rates = {name: self._rate(name, clock) for name in dict.fromkeys(group.rate for group in declared)}

        def move(weight: Any, update: Any, group: _Group) -> Any:
            if group.frozen or settings is None:
                return weight if group.frozen else weight + scale * update
            if settings.weight_decay is not None and group.decays:
                update += settings.weight_decay * weight
            return weight - scale * rates[group.rate] * update

        return jax.tree.map(move, weights, updates, groups), OptimiserState(inner, state.sizes)

    def _rate(self, name: str | None, clock: Clock) -> Any:
        if (settings := self.settings) is None:
            return None
        if name is not None and not hasattr(self.model, name):
            raise InputError(f"A parameter asks for the rate {name!r}, but its model has no such setting.")
        start = settings.learning_rate if name is None else getattr(self.model, name)
        if self.schedule is not None:
            # A user's schedule stands for `learning_rate`, and a group's own rate keeps its ratio to that.
            ratio = 1 if name is None else start / jnp.where(settings.learning_rate > 0, settings.learning_rate, 1)
            return ratio * self.schedule(clock.steps)
        if settings.curve == "cosine":
            return start * (1 + (settings.final_rate_share - 1) * jnp.sin(clock.ramp(0.0, jnp.pi / 2)) ** 2)
        return start * clock.ramp(1.0, settings.final_rate_share)


def _groups(node: Any, inherited: _Group) -> list[_Group]:
    """For each leaf, the group of the innermost field that declares one."""
    fields, found = getattr(node, "__dataclass_fields__", {}), []
    for path, child in jax.tree.leaves_with_path(node, is_leaf=lambda each: each is not node):
        field = fields.get(getattr(path[0], "name", None)) if path else None
        group = field.metadata.get("optimiser_group", inherited) if field else inherited
        found += _groups(child, group) if path else [group]
    return found


def _clipping(longest: float) -> optax.GradientTransformation:
    """Optax's clip by the global norm, in two fewer passes over the gradient."""

    def clip(gradients: Any, _: Any) -> Any:
        scale = longest / jnp.maximum(jnp.sqrt(optax.tree.vdot(gradients, gradients)), longest)
        return jax.tree.map(lambda gradient: scale * gradient, gradients)

    return optax.stateless(clip)
