"""Groups of settings that the agents with a memory share."""

from jaxdaw.settings.fields import setting, settings_class
from jaxdaw.settings.groups import CNN, CNN_HELP, PRECISION_HELP, Precision


@settings_class
class Inputs:
    """What a memory reads beside the observation."""

    previous_action: bool = setting(True, "Read the previous action.")
    previous_reward: bool = setting(False, "Read the previous reward. A loaded policy must then be given it.")
    first_marker: bool = setting(True, "Read whether this is an episode's first step.")


@settings_class
class QNetwork:
    """The layers around a Q-learner's memory."""

    width: int = setting(64, "Width of the memory's input and of the head.", at_least=2, at_most=2**16)
    head_layers: int = setting(1, "Hidden layers after the memory.", at_least=0, at_most=64)
    duelling: bool = setting(True, "Split Q into a state value and advantages.")
    ensemble: int = setting(1, "Heads on the one memory. Their mean picks the action.", at_least=1, at_most=64)
    dropout: float | None = setting(None, "Dropout in the heads, while learning.", above=0, below=1)
    convolutions: bool = setting(True, "Convolve images. Off flattens them, which is far faster on small boards.")
    cnn: CNN = setting("auto", CNN_HELP)
    precision: Precision = setting("float32", PRECISION_HELP)


@settings_class
class Diagnostics:
    """Extra logs. They never change what is learned."""

    gradients_through_time: bool = setting(True, "At each evaluation, measure how far back the policy looks.")
    parameters: bool = setting(False, "Log the mean, spread and norm of every array of weights.")
    activations: bool = setting(False, "Log the mean and spread of the memory's inputs and outputs.")
