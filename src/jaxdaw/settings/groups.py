"""Groups of settings that several agents share."""

from typing import Any, ClassVar, Literal

from jaxdaw.errors import InputError
from jaxdaw.settings.fields import setting, settings_class

Precision = Literal["float32", "bfloat16"]
PRECISION_HELP = "Of the matrix products in convolutions and a memory, while training: float32 or bfloat16."
CNN = Literal["auto", "nature", "small", "minatar"]
CNN_HELP = "The convolutions: nature, small (for 42x42) or minatar. auto is nature from 36x36, and minatar below."


@settings_class
class Optimiser:
    """How gradients become weight updates."""

    kind: Literal["adam", "radam", "sgd", "rmsprop", "centred_rmsprop"] = setting(
        "adam", "The update rule: adam, radam, sgd, rmsprop, or DQN's centred_rmsprop, with epsilon inside the root."
    )
    learning_rate: float = setting(1e-3, "The learning rate at the start.", at_least=0)
    final_rate_share: float = setting(1.0, "The rate ends at this share of itself. 1 holds it.", at_least=0)
    curve: Literal["line", "cosine"] = setting("line", "The shape of that move: line or cosine.")
    halving_share: float | None = setting(None, "The rate also halves after each such share of the run.", above=0)
    max_gradient_norm: float | None = setting(None, "Longer gradients are scaled to this norm.", above=0)
    weight_decay: float | None = setting(None, "Weights shrink by this times their rate, as in AdamW.", above=0)
    epsilon: float = setting(1e-8, "Added to the denominator of Adam and RMSProp.", above=0)
    square_decay: float = setting(0.999, "Decay of the mean squared gradient in Adam and RMSProp.", at_least=0, below=1)


@settings_class
class Network:
    """A multilayer perceptron. Image observations pass through convolutions first."""

    kind: ClassVar[str] = "mlp"

    hidden: tuple[int, ...] = setting((64, 64), "Widths of the hidden layers.", at_least=1, at_most=2**20)
    activation: Literal["relu", "tanh"] = setting("relu", "The hidden activation: relu or tanh.")
    initialiser: Literal["lecun", "orthogonal", "glorot", "uniform"] = setting(
        "lecun", "First weights: lecun, orthogonal, glorot, or uniform, which draws the biases too."
    )
    shared_bias: bool = setting(False, "All outputs share one bias, as in Double DQN's network.")
    convolutions: bool = setting(True, "Convolve images. Off flattens them, which is far faster on small boards.")
    cnn: CNN = setting("auto", CNN_HELP)
    layer_norm: bool = setting(False, "Layer normalisation before each hidden activation.")
    precision: Precision = setting("float32", PRECISION_HELP)
    fourier_features: int = setting(0, "Random sines and cosines added to the observation. Even.", at_least=0)
    fourier_scale: float = setting(20.0, "Standard deviation of their angular frequencies.", above=0)

    def check(self) -> None:
        if self.fourier_features % 2:
            raise InputError(f"fourier_features is {self.fourier_features}, but must be even.")


@settings_class
class Rewards:
    """What a learner makes of rewards. Logged returns are always raw, and cover whole episodes."""

    clip: float | None = setting(None, "Learn from rewards clipped to this size.", above=0)
    end_at_lost_life: bool = setting(False, "In a game with lives, count nothing beyond a lost one.")


@settings_class
class Replay:
    """The store of past transitions."""

    capacity: int = setting(100_000, "Transitions kept for each seed.", at_least=1, at_most=2**30)
    prioritised: bool = setting(False, "Draw transitions by their last error. The next four settings need it.")
    exponent: float = setting(0.6, "Priority is (|error| + offset) to this power.", at_least=0, at_most=2)
    offset: float = setting(1e-6, "Added to each error, so that no priority is zero.", above=0)
    importance_start: float = setting(0.4, "The importance weights' first exponent.", at_least=0, at_most=1)
    importance_end: float = setting(1.0, "Their last. 0 turns them off.", at_least=0, at_most=1)
    replacement: bool = setting(True, "Whether one draw may hold a transition more than once.")


def check_quantiles(learner: Any, prefix: str = "") -> None:
    if learner.loss == "qr" and learner.quantiles is None:
        raise InputError(f"{prefix}loss is qr, which needs a quantile network. Set {prefix}quantiles, such as to 51.")
    if learner.quantiles and learner.network.shared_bias:
        raise InputError(f"Quantiles need a bias each. Turn {prefix}network.shared_bias off.")
    if learner.loss != "qr" and learner.quantiles is not None:
        raise InputError(f"{prefix}quantiles is {learner.quantiles}, so {prefix}loss must be qr, not {learner.loss}.")
