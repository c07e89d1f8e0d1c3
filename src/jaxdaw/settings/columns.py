"""What the columns of a log are called."""

from jaxdaw.settings.fields import setting, settings_class


@settings_class
class Columns:
    """Letter case does not matter."""

    episode: str = setting("episode", "The column that tells episodes apart.")
    step: str = setting("step", "The one that orders an episode's rows. Without it, they are in order.")
    features: tuple[str, ...] = setting((), "The observation's, in order. Unset, the environment's or all the others.")
    action: tuple[str, ...] = setting((), "The action's, in order. Unset, action, or action[0], action[1] and so on.")
    reward: str = setting("reward", "The reward that followed the action.")
    terminated: str = setting("terminated", "True where the step ended the task, so that nothing follows.")
    truncated: str = setting("truncated", "True where the episode was only cut off.")
