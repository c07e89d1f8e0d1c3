"""Independent implementations, imported without their deprecation warnings."""

import warnings

with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    import distrax
    import rlax

__all__ = ["distrax", "rlax"]
