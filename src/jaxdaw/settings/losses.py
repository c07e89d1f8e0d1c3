"""The table of Q-losses, ours and those that other packages register, and the rules of a learner's `loss`."""

from collections.abc import Iterator
from importlib.metadata import entry_points
from typing import Any, ClassVar

from jaxdaw.errors import InputError
from jaxdaw.settings.effects import Inert, Situation, inert_inside, replaced_by
from jaxdaw.settings.fields import setting, settings_class

ENTRY_POINT_GROUP = "jaxdaw.losses"


@settings_class
class Squared:
    """Half the squared TD error."""

    kind: ClassVar[str] = "squared"


@settings_class
class Huber:
    """Huber's loss of the TD error, which is linear beyond 1."""

    kind: ClassVar[str] = "huber"


@settings_class
class L1:
    """The size of the TD error."""

    kind: ClassVar[str] = "l1"


@settings_class
class QR:
    """Quantile regression, which needs the learner's `quantiles`."""

    kind: ClassVar[str] = "qr"


@settings_class
class DoubleQ:
    """In Tandem DQN, Double DQN's loss with the learner's `error_clip`."""

    kind: ClassVar[str] = "double_q"


@settings_class
class DoubleQV:
    """In Tandem DQN, double_q with the next action valued by the other learner."""

    kind: ClassVar[str] = "double_q_v"


@settings_class
class DoubleQP:
    """In Tandem DQN, double_q with the next action picked by the other learner."""

    kind: ClassVar[str] = "double_q_p"


@settings_class
class DoubleQPV:
    """In Tandem DQN, double_q with the next action picked and valued by the other learner."""

    kind: ClassVar[str] = "double_q_pv"


@settings_class
class QRegression:
    """In Tandem DQN, the squared distance from the other learner's values."""

    kind: ClassVar[str] = "q_regression"


@settings_class
class Sarsa:
    """In Tandem DQN, bootstraps from the action that was really taken next."""

    kind: ClassVar[str] = "sarsa"


@settings_class
class MonteCarlo:
    """In Tandem DQN, fits the return that really followed."""

    kind: ClassVar[str] = "mc_return"


@settings_class
class Conservative:
    """In Tandem DQN, double_q with the penalty of conservative Q-learning."""

    kind: ClassVar[str] = "cql"


_FOR_ALL = (Squared, Huber, L1, QR)
_NEEDS_OTHER = "needs the other learner, and only the agent tandem has one"
# Each has the reason that any other agent gives for refusing it.
_FOR_TANDEM = {
    DoubleQ: "only the agent tandem has. Here, Double DQN's loss is called squared",
    DoubleQV: _NEEDS_OTHER,
    DoubleQP: _NEEDS_OTHER,
    DoubleQPV: _NEEDS_OTHER,
    QRegression: _NEEDS_OTHER,
    Sarsa: "needs the next action, and only the agent tandem keeps that",
    MonteCarlo: "needs the returns of whole episodes, and only the agent tandem keeps those",
    Conservative: "only the agent tandem has. To learn conservatively with one learner, train the agent cql",
}


def tandem_loss_kinds() -> dict[str, Any]:
    """Each kind's settings class, or the entry point that loads it, so that only a loss in use is imported."""
    built_in = {loss.kind: loss for loss in (*_FOR_ALL, *_FOR_TANDEM)}
    registered = entry_points(group=ENTRY_POINT_GROUP)
    return built_in | {entry.name: entry for entry in registered if entry.name not in built_in}


def loss_kinds() -> dict[str, Any]:
    return tandem_loss_kinds() | {loss.kind: reason for loss, reason in _FOR_TANDEM.items()}


def is_built_in(loss: Any) -> bool:
    return isinstance(loss, (*_FOR_ALL, *_FOR_TANDEM))


def loss_setting() -> Any:
    """Declares the loss of an agent that has one learner."""
    text = "The loss, where squared is half the squared error and qr is quantile regression."
    return setting(Squared(), text, kinds=loss_kinds)


def check_quantiles(learner: Any, prefix: str = "") -> None:
    kind = learner.loss.kind
    if kind == "qr" and learner.quantiles is None:
        raise InputError(f"{prefix}loss is qr, which needs a quantile network. Set {prefix}quantiles, such as to 51.")
    if learner.quantiles and getattr(learner.network, "shared_bias", False):
        raise InputError(f"Quantiles need a bias each. Turn {prefix}network.shared_bias off.")
    if learner.quantiles and kind != "qr" and is_built_in(learner.loss):
        raise InputError(
            f"{prefix}quantiles is {learner.quantiles}, so {prefix}loss must be qr, not {kind}. "
            "A loss of your own asks for several outputs with its attribute `outputs`."
        )


def inert_in_loss(learner: Any, situation: Situation, part: str = "loss") -> Iterator[Inert]:
    """The inert settings of a learner's loss, which the user's object `part` replaces."""
    yield from replaced_by(part, situation, "loss", "unbiased_mean")
    yield from inert_inside(learner, "loss", situation)
    if learner.loss.kind != "qr":
        yield Inert("unbiased_mean", "the loss is not qr")
