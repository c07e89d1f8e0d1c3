"""Groups of settings that several agents share."""

from collections.abc import Iterator
from typing import Any, ClassVar, Literal

from jaxdaw.errors import InputError
from jaxdaw.settings.effects import Inert, Situation, field_names, inert, inert_inside, replaced_by
from jaxdaw.settings.fields import setting, settings_class

Precision = Literal["float32", "bfloat16"]
PRECISION_HELP = "Precision of the matrix products in convolutions and memories while training: float32 or bfloat16."
CNN = Literal["auto", "nature", "small", "minatar"]
CNN_HELP = (
    "The convolutional network: nature, small (for 42x42 images) or minatar. auto takes nature for images of 36x36 "
    "or more, and minatar for smaller ones."
)
CONVOLUTIONS_HELP = "Pass images through convolutions. Off flattens them, which is far faster on small boards."


@settings_class
class Optimiser:
    """An optimiser turns gradients into updates of the weights."""

    kind: Literal["adam", "radam", "sgd", "rmsprop", "centred_rmsprop"] = setting(
        "adam", "The update rule: adam, radam, sgd, rmsprop, or DQN's centred_rmsprop, with epsilon inside the root."
    )
    learning_rate: float = setting(1e-3, "The learning rate at the start.", at_least=0)
    final_rate_share: float = setting(
        1.0, "The learning rate at the end, as a share of the first. 1 keeps it constant.", at_least=0
    )
    curve: Literal["line", "cosine"] = setting("line", "How the learning rate moves to its last value: line or cosine.")
    halving_share: float | None = setting(
        None, "If set, the learning rate also halves each time that this share of the run has passed.", above=0
    )
    max_gradient_norm: float | None = setting(None, "A gradient with a larger norm is scaled down to this.", above=0)
    weight_decay: float | None = setting(
        None, "Each update shrinks the weights by this times their learning rate, as in AdamW.", above=0
    )
    epsilon: float = setting(1e-8, "Added to the denominator of Adam and RMSProp.", above=0)
    square_decay: float = setting(0.999, "Decay of the mean squared gradient in Adam and RMSProp.", at_least=0, below=1)

    def inert_fields(self, situation: Situation, *, for_tree: bool = False) -> Iterator[Inert]:
        """A tree has learning rates of its own, which keep their ratio to `learning_rate` under a user's schedule."""
        yield from replaced_by("optimiser", situation, *field_names(self))
        yield from replaced_by("learning_rate", situation, "final_rate_share", "curve")
        if not for_tree:
            yield from replaced_by("learning_rate", situation, "learning_rate")
        if self.kind == "sgd":
            yield from inert("epsilon", "square_decay", because="sgd keeps no mean of squared gradients")
        if self.final_rate_share == 1:
            yield Inert("curve", "final_rate_share is 1, so the rate does not move")
        if self.learning_rate == 0 and not for_tree and "learning_rate" not in situation.parts:
            yield from inert(*field_names(self, without=("learning_rate",)), because="learning_rate is 0")


@settings_class
class Network:
    """A multilayer perceptron. Image observations pass through convolutions first."""

    kind: ClassVar[str] = "mlp"

    hidden: tuple[int, ...] = setting((64, 64), "Widths of the hidden layers.", at_least=1, at_most=2**20)
    activation: Literal["relu", "tanh"] = setting("relu", "The hidden activation: relu or tanh.")
    initialiser: Literal["lecun", "orthogonal", "glorot", "uniform"] = setting(
        "lecun", "How the initial weights are drawn: lecun, orthogonal, glorot, or uniform, which draws the biases too."
    )
    shared_bias: bool = setting(False, "All outputs share one bias, as in Double DQN's network.")
    convolutions: bool = setting(True, CONVOLUTIONS_HELP)
    cnn: CNN = setting("auto", CNN_HELP)
    layer_norm: bool = setting(False, "Apply layer normalisation before each hidden activation.")
    precision: Precision = setting("float32", PRECISION_HELP)
    fourier_features: int = setting(
        0, "How many random sines and cosines of the observation are added to it. It must be even.", at_least=0
    )
    fourier_scale: float = setting(20.0, "Standard deviation of the Fourier features' angular frequencies.", above=0)

    def check(self) -> None:
        if self.fourier_features % 2:
            raise InputError(f"fourier_features is {self.fourier_features}, but must be even.")

    def inert_fields(self, situation: Situation, *, has_memory: bool = False) -> Iterator[Inert]:
        convolves = situation.task.images and self.convolutions
        yield from inert_convolutions(self, situation)
        if not self.hidden and not convolves:
            yield Inert("layer_norm", "the network has no hidden layer")
        if not has_memory and not convolves:
            yield Inert("precision", "it applies to convolutions and memories, and this network has neither")
        if not self.fourier_features:
            yield Inert("fourier_scale", "fourier_features is 0")
        if not self.hidden:
            yield Inert("activation", "the network has no hidden layer")
        if has_memory:
            yield Inert("shared_bias", "a network with a memory has a bias for each output")


@settings_class
class Rewards:
    """How rewards are changed for learning. Logged returns are always raw, and cover whole episodes."""

    clip: float | None = setting(None, "Learn from rewards that are clipped to plus or minus this.", above=0)
    end_at_lost_life: bool = setting(False, "In a game with lives, learn as if losing one ended the episode.")

    def inert_fields(self, situation: Situation) -> Iterator[Inert]:
        if not situation.task.lives:
            yield Inert("end_at_lost_life", "the environment has no lives")


@settings_class
class Replay:
    """The replay buffer stores past transitions to learn from."""

    capacity: int = setting(100_000, "Transitions kept for each seed.", at_least=1, at_most=2**30)
    prioritised: bool = setting(False, "Prioritised replay: draw a transition more often if its last error was large.")
    exponent: float = setting(
        0.6, "In prioritised replay, a priority is (|error| + offset) to this power.", at_least=0, at_most=2
    )
    offset: float = setting(1e-6, "In prioritised replay, added to each error so that no priority is zero.", above=0)
    importance_start: float = setting(
        0.4, "In prioritised replay, the exponent of the importance weights at the start.", at_least=0, at_most=1
    )
    importance_end: float = setting(
        1.0,
        "The exponent of the importance weights at the end. An exponent of 0 turns them off.",
        at_least=0,
        at_most=1,
    )
    replacement: bool = setting(True, "Sample with replacement, so that one draw may hold a transition more than once.")

    def inert_fields(self, situation: Situation) -> Iterator[Inert]:
        weighting = ("offset", "importance_start", "importance_end")
        if not self.prioritised:
            yield from inert("exponent", *weighting, because="replay.prioritised is off")
        if self.exponent == 0:
            yield from inert(*weighting, because="replay.exponent is 0, so all priorities are equal")


def inert_convolutions(network: Any, situation: Situation) -> Iterator[Inert]:
    if not situation.task.images:
        yield from inert("convolutions", "cnn", because="the observation has no image")
    if not network.convolutions:
        yield Inert("cnn", "convolutions is off")


def inert_in_network(owner: Any, name: str, situation: Situation) -> Iterator[Inert]:
    """The inert settings of the network `name`, which a user's object of the same name replaces whole."""
    yield from replaced_by(name, situation, name)
    yield from inert_inside(owner, name, situation)
