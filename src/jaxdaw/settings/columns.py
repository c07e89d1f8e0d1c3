"""What the columns of a dataset's table are called."""

from jaxdaw.settings.fields import setting, settings_class


@settings_class
class Columns:
    """The names of the columns in a dataset's table. Letter case does not matter."""

    episode: str = setting("episode", "The column that tells episodes apart. If there is none, the end flags do.")
    step: str = setting("step", "The column that orders the rows. If there is none, a time does. '' keeps their order.")
    features: tuple[str, ...] = setting(
        (), "The columns of the observation. Unset takes the environment's names, or what is known before the action."
    )
    action: tuple[str, ...] = setting(
        (), "The columns of the action. Unset takes action, or action[0] and so on, or the environment's names."
    )
    reward: str = setting("reward", "The column of the reward that followed the action.")
    terminated: str = setting("terminated", "The column that is true where a step ended the task for good.")
    truncated: str = setting("truncated", "The column that is true where an episode was only cut off.")
