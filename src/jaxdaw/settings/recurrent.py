"""Groups of settings that the agents with a memory share."""

from collections.abc import Iterator
from typing import Any

from jaxdaw.settings.effects import Inert, Situation, inert, inert_inside, replaced_by
from jaxdaw.settings.fields import setting, settings_class
from jaxdaw.settings.groups import CNN, CNN_HELP, CONVOLUTIONS_HELP, PRECISION_HELP, Precision, inert_convolutions
from jaxdaw.settings.losses import inert_in_loss
from jaxdaw.settings.shared import NO_BOOTSTRAP, inert_normalisation, shared


@settings_class
class Inputs:
    """What a memory reads beside the observation."""

    previous_action: bool = setting(True, "The memory also reads the previous action.")
    previous_reward: bool = setting(
        False, "The memory also reads the previous reward. A loaded policy must then be given it."
    )
    first_marker: bool = setting(True, "The memory also reads whether this is an episode's first step.")


@settings_class
class QNetwork:
    """The layers around a Q-learner's memory."""

    width: int = setting(
        64, "Width of the memory's input, and of the head that follows the memory.", at_least=2, at_most=2**16
    )
    head_layers: int = setting(1, "Hidden layers after the memory.", at_least=0, at_most=64)
    duelling: bool = shared("duelling", True)
    ensemble: int = setting(
        1, "Q-value heads that share the memory. Their mean picks the action.", at_least=1, at_most=64
    )
    dropout: float | None = setting(None, "The rate of dropout in the heads, while learning.", above=0, below=1)
    convolutions: bool = setting(True, CONVOLUTIONS_HELP)
    cnn: CNN = setting("auto", CNN_HELP)
    precision: Precision = setting("float32", PRECISION_HELP)

    def inert_fields(self, situation: Situation) -> Iterator[Inert]:
        yield from replaced_by("network", situation, "convolutions", "cnn")
        yield from replaced_by("head", situation, "head_layers", "duelling", "dropout")
        yield from inert_convolutions(self, situation)
        if not self.head_layers:
            yield Inert("dropout", "head_layers is 0")


@settings_class
class Diagnostics:
    """Diagnostics are extra measurements in the logs. They never change what is learned."""

    gradients_through_time: bool = setting(True, "At each evaluation, measure how far back the policy looks.")
    parameters: bool = setting(False, "Log the mean, standard deviation and norm of every array of weights.")
    activations: bool = setting(False, "Log the mean and standard deviation of the memory's inputs and outputs.")


def inert_in_recurrent_q_learner(agent: Any, situation: Situation) -> Iterator[Inert]:
    """The inert settings among those that recurrent DQN and R2D2 have in common."""
    yield from replaced_by("memory", situation, "memory")
    yield from inert_in_loss(agent, situation)
    for group in ("memory", "network", "optimiser"):
        yield from inert_inside(agent, group, situation)
    yield from inert_normalisation(situation)
    if agent.normalise_rewards:
        yield Inert("reward_scale", "normalise_rewards is on, and sets the scale")
    if agent.gamma == 0:
        yield from inert("n_step", "target_updates", "target_blend", because=NO_BOOTSTRAP)
