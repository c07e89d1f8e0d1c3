"""Settings that the Q-learners with a replay share."""

from jaxdaw.settings.fields import setting


def normalise_rewards() -> bool:
    return setting(
        True, "Learn from rewards in units of their typical size, less any fixed part that no action changes."
    )


def unbiased_mean() -> bool:
    return setting(
        True, "With the loss qr, fit the quantiles' mean by its squared error, so that rare outcomes count in full."
    )
