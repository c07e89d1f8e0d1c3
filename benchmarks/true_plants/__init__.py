"""Plants whose truth is known, to test what jaxdaw learns from their logs. Most need target-gym's environment."""

import functools

from true_plants.plant import TruePlant
from true_plants.tariffs import cold_store, water_tower

OWN = {"cold_store": cold_store, "water_tower": water_tower}
OUTSIDE = ("cstr", "hvac", "cement_kiln", "boiler_drum", "ph_neutralization", "distillation", "four_tank")
UNSEEN = ("first_order", "plane")
"""These had no part in choosing the defaults."""
FURTHER = ("glass_furnace", "wind_turbine", "battery", *UNSEEN)
"""These are logged only with the most manual operation."""
PLANTS = (*OWN, *OUTSIDE, *FURTHER)
MANUAL_SHARES = (0.1, 0.005)


@functools.cache
def true_plant(name: str) -> TruePlant:
    if name in OWN:
        return OWN[name]()
    from true_plants.outside import outside_plant

    return outside_plant(name)
