"""What the columns of a dataset's table are called."""

from jaxdaw.settings.fields import setting, settings_class


@settings_class
class Columns:
    """The names of the columns in a dataset's table. Letter case does not matter."""

    episode: str = setting("episode", "The column that tells episodes apart.")
    step: str = setting("step", "The column that orders an episode's rows. If there is none, the file's order holds.")
    features: tuple[str, ...] = setting(
        (), "The columns of the observation, in order. Unset takes the environment's names, or all the other columns."
    )
    action: tuple[str, ...] = setting(
        (), "The columns of the action, in order. Unset takes action, or action[0], action[1] and so on."
    )
    reward: str = setting("reward", "The column of the reward that followed the action.")
    terminated: str = setting("terminated", "The column that is true where a step ended the task for good.")
    truncated: str = setting("truncated", "The column that is true where an episode was only cut off.")
