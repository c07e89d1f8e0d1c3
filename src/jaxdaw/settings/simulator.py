"""Settings of fitting a simulator to a plant's log."""

from jaxdaw.settings.config import MAX_SEED
from jaxdaw.settings.fields import setting, settings_class


@settings_class
class Fit:
    seed: int = setting(0, "The seed of the members' weights and batches.", at_least=0, at_most=MAX_SEED)
    lags: int | None = setting(None, "Earlier rows that the networks read.", at_least=1, at_most=256)
    units: int | None = setting(None, "Hidden units of each network. 0 makes it linear.", at_least=0, at_most=1024)
