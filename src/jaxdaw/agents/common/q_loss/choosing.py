"""Finds a learner's loss: a user's object, one that another package registers, or a built-in one."""

import inspect
import pkgutil
from collections.abc import Callable
from types import MethodType
from typing import Any, NamedTuple

import equinox as eqx
import jax

from jaxdaw.agents.common.q_loss.built_in import Regression, built_in_loss, double_q
from jaxdaw.agents.common.q_loss.protocol import Outputs, QLoss, Values
from jaxdaw.core.hyperparams import split_hyperparams, with_hyperparams
from jaxdaw.errors import InputError
from jaxdaw.settings.losses import is_built_in


class ChosenLoss(NamedTuple):
    function: QLoss
    outputs: int
    """How many the network has for each action."""
    own_values: Callable[[Outputs], Values] | None = None
    """The loss's method `values`, if it has one, as a pytree that a policy can hold."""
    is_built_in: bool = False


def choose_loss(learner: Any, given: Any, *, double: bool) -> ChosenLoss:
    """Returns the object that the user has `given`, or without one the loss of the `learner` settings."""
    if given is not None:
        loss = Regression(double_q, given) if _takes(given, "values", "targets") else given
        # A bound method is equal by its object's identity, so the loss need not be hashable.
        own_values = jax.tree_util.Partial(MethodType(_values_by, loss))
    elif is_built_in(learner.loss):
        return ChosenLoss(built_in_loss(learner, double=double), learner.quantiles or 1, is_built_in=True)
    else:
        loss = _registered_loss(learner.loss)
        own_values = _RegisteredValues(*split_hyperparams(learner.loss))
    if not _takes(loss, "online", "target", "batch"):
        raise InputError(
            f"Your loss is {loss!r}, but must be a function of (online, target, batch), or an object that is "
            "called so. If it is a class, pass an instance of it."
        )
    return ChosenLoss(loss, _outputs_of(loss, learner.quantiles), own_values if hasattr(loss, "values") else None)


class _RegisteredValues(eqx.Module):
    """The floats of the loss's settings are traced, so they cannot be static."""

    shape: Any = eqx.field(static=True)
    hyperparams: dict[str, Any]

    def __call__(self, outputs: Outputs) -> Values:
        return _values_by(_registered_loss(with_hyperparams(self.shape, self.hyperparams)), outputs)


def _registered_loss(settings: Any) -> Any:
    """Settings that name no `implementation` are the loss themselves."""
    if hasattr(settings, "implementation"):
        return pkgutil.resolve_name(settings.implementation)(settings)
    return settings


def _values_by(loss: Any, outputs: Outputs) -> Values:
    values = loss.values(outputs)
    wanted = (len(outputs), outputs.shape[2])
    if values.shape != wanted:
        raise InputError(
            f"Your loss's `values` must turn (batch, outputs, actions), here {outputs.shape}, into {wanted}, "
            f"not {values.shape}."
        )
    return values


def _outputs_of(loss: Any, quantiles: int | None) -> int:
    outputs = getattr(loss, "outputs", quantiles or 1)
    if type(outputs) is not int or outputs < 1:
        raise InputError(f"Your loss's `outputs` is {outputs!r}, but must be a whole number from 1.")
    if quantiles not in (None, outputs):
        raise InputError(f"Your loss asks for {outputs} outputs, but quantiles is {quantiles}. Leave that unset.")
    return outputs


def _takes(function: Any, *arguments: str) -> bool:
    try:
        inspect.signature(function).bind(*arguments)
    except TypeError:
        return False
    return True
