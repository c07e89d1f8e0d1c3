"""Gradient descent whose learning rate follows the run's clock, and the groups that modules put their weights in."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float

from jaxdaw.core.clock import Clock
from jaxdaw.core.packing import Arrays, named_leaves, reordered
from jaxdaw.errors import InputError
from jaxdaw.settings.groups import Optimiser

T = TypeVar("T")

# One flat vector takes fewer operations than an array for each layer, but it has to be copied together.
_MOST_FLAT_WEIGHTS = 500_000


class _Group(NamedTuple):
    """How the optimiser treats a weight. See `parameter`."""

    frozen: bool = False
    decays: bool = True
    rate: str | None = None


def parameter(*, frozen: bool = False, decays: bool = True, rate: str | None = None, **field: Any) -> Any:
    """Declares a module's field whose arrays are never moved, get no weight decay, or have their own learning rate.

    `rate` names that rate in the settings of the model. The rest is passed to `equinox.field`.
    """
    return eqx.field(metadata={"optimiser_group": _Group(frozen, decays, rate)}, **field)


def unfrozen_leaves(weights: Any) -> dict[str, Any]:
    """Returns the leaves that no `parameter` freezes, by their dotted paths."""
    grouped = zip(named_leaves(weights).items(), _groups(weights, _Group()), strict=True)
    return {name: leaf for (name, leaf), group in grouped if not group.frozen}


class OptimiserState(eqx.Module):
    """An Optax state. For a small network it is flat: all weights lie end to end in each of its vectors."""

    inner: optax.OptState
    sizes: tuple[tuple[str, int], ...] = eqx.field(static=True)
    """The name and size of each weight in those vectors. It is empty unless the state is flat."""

    def field_names(self) -> list[str]:
        return [name for name, _ in self.sizes]

    def repacked(self, arrays: Arrays, stored: Sequence[str]) -> Arrays:
        return {name: reordered(x, dict(self.sizes), stored) for name, x in arrays.items() if x.ndim > 1}


@dataclass(frozen=True)
class ScheduledOptimiser:
    """An optimiser whose `transform` gives a direction, and whose settings and clock give the length of the step."""

    transform: optax.GradientTransformation
    settings: Optimiser | None = None
    """Unset when the transform is a user's whole optimiser, which has its own rate."""
    schedule: Callable[[Any], Any] | None = None
    model: Any = None
    """The settings that hold the rates of the model's own groups."""

    @staticmethod
    def of(settings: Optimiser, parts: Mapping[str, Any], model: Any = None) -> "ScheduledOptimiser":
        """Returns the optimiser of `settings`, unless `parts` holds a user's `optimiser` or `learning_rate`."""
        if "optimiser" in parts:
            if "learning_rate" in parts:
                raise InputError("An Optax optimiser has its own rate. Pass optimiser or learning_rate.")
            return ScheduledOptimiser(parts["optimiser"])
        # Making RAdam does arithmetic, which outside a trace would be compiled.
        direction = {
            "sgd": optax.identity,
            "adam": lambda: optax.scale_by_adam(b2=settings.square_decay, eps=settings.epsilon),
            "radam": lambda: optax.scale_by_radam(b2=settings.square_decay, eps=settings.epsilon),
            "rmsprop": lambda: optax.scale_by_rms(settings.square_decay, settings.epsilon, eps_in_sqrt=False),
            "centred_rmsprop": lambda: optax.scale_by_stddev(settings.square_decay, settings.epsilon),
        }[settings.kind]()
        if settings.max_gradient_norm is not None:
            direction = optax.chain(_clipping(settings.max_gradient_norm), direction)
        return ScheduledOptimiser(direction, settings, schedule=parts.get("learning_rate"), model=model)

    def init(self, weights: Any) -> OptimiserState:
        if not self._is_flat(weights):
            return OptimiserState(self.transform.init(weights), ())
        sizes = tuple((name, leaf.size) for name, leaf in named_leaves(weights).items())
        return OptimiserState(optax.flatten(self.transform).init(weights), sizes)

    def step(
        self, weights: T, state: OptimiserState, gradients: T, clock: Clock, scale: Any = 1.0
    ) -> tuple[T, OptimiserState]:
        """Returns the weights and the state after one step of descent. `scale` multiplies every learning rate."""
        settings = self.settings
        transform = optax.flatten(self.transform) if state.sizes else self.transform
        leaf_groups = _groups(weights, _Group())
        groups = jax.tree.unflatten(jax.tree.structure(weights), leaf_groups)
        gradients = jax.tree.map(lambda x, group: jnp.zeros_like(x) if group.frozen else x, gradients, groups)
        updates, inner = transform.update(gradients, state.inner, weights)  # pyright: ignore[reportArgumentType]
        if settings is not None and settings.halving_share is not None:
            halvings = clock.steps // (settings.halving_share * clock.horizon_steps)
            scale *= 0.5**halvings
        rate_names = dict.fromkeys(group.rate for group in leaf_groups)
        rates = {name: self._rate(name, clock) for name in rate_names}

        def move(weight: Any, update: Any, group: _Group) -> Any:
            if group.frozen:
                return weight
            if settings is None:
                # A user's whole optimiser has already applied its rate and the sign.
                return weight + scale * update
            if settings.weight_decay is not None and group.decays:
                update += settings.weight_decay * weight
            return weight - scale * rates[group.rate] * update

        return jax.tree.map(move, weights, updates, groups), OptimiserState(inner, state.sizes)

    def may_have_stopped(self, clock: Clock) -> Bool[Array, ""]:
        """Says whether a user's own rate, which is never restarted, may be zero because the run is past its horizon."""
        is_past = jnp.asarray(clock.tick >= clock.horizon)
        if self.settings is None:
            return is_past
        if self.schedule is None:
            return jnp.array(False)
        return is_past & (self.schedule(clock.steps) == 0)

    def _is_flat(self, weights: Any) -> bool:
        """Says whether to lay the weights end to end. A user's optimiser may need their structure."""
        if self.settings is None:
            return False
        # Plain SGD has no operations to save.
        if self.settings.kind == "sgd" and self.settings.max_gradient_norm is None:
            return False
        return 0 < optax.tree.size(weights) <= _MOST_FLAT_WEIGHTS

    def _rate(self, name: str | None, clock: Clock) -> Any:
        """Returns the current value of the model's learning rate `name`, or for `None` of the main one."""
        settings = self.settings
        if settings is None:
            return None
        if name is not None and not hasattr(self.model, name):
            raise InputError(f"A parameter asks for the rate {name!r}, but its model has no such setting.")
        start = settings.learning_rate if name is None else getattr(self.model, name)
        if self.schedule is not None:
            # A user's schedule stands for `learning_rate`, and a group's own rate keeps its ratio to that.
            ratio = 1 if name is None else start / jnp.where(settings.learning_rate > 0, settings.learning_rate, 1)
            return ratio * self.schedule(clock.steps)
        if settings.curve == "cosine":
            share = 1 + (settings.final_rate_share - 1) * jnp.sin(clock.ramp(0.0, jnp.pi / 2)) ** 2
        else:
            share = clock.ramp(1.0, settings.final_rate_share)
        restarts = (settings.final_rate_share == 0) & (clock.tick > clock.horizon)
        return start * jnp.where(restarts, _restarted_share(clock), share)


def _restarted_share(clock: Clock) -> Float[Array, ""]:
    """Returns the share of a rate that has fallen to zero in a run which goes on.

    It is that of a run whose horizon is doubled as often as it takes, so it falls from a half to zero in each doubling.
    """
    # The tick before is used, so that the last update of a doubling is its smallest.
    done, _ = jnp.frexp(jnp.float32(clock.tick - 1) / clock.horizon)
    return 1 - done


def _groups(node: Any, inherited: _Group) -> list[_Group]:
    """Returns the group of each leaf of `node`, which is that of the innermost field that declares one."""
    fields = getattr(node, "__dataclass_fields__", {})
    groups = []
    for path, child in jax.tree.leaves_with_path(node, is_leaf=lambda each: each is not node):
        if not path:  # The node is itself a leaf.
            return [inherited]
        field = fields.get(getattr(path[0], "name", None))
        group = inherited if field is None else field.metadata.get("optimiser_group", inherited)
        groups += _groups(child, group)
    return groups


def _clipping(longest: float) -> optax.GradientTransformation:
    """Returns a clip by the global norm like Optax's, which takes two fewer passes over the gradient."""

    def clip(gradients: Any, _: Any) -> Any:
        norm = jnp.sqrt(optax.tree.vdot(gradients, gradients))
        scale = longest / jnp.maximum(norm, longest)
        return jax.tree.map(lambda gradient: scale * gradient, gradients)

    return optax.stateless(clip)
