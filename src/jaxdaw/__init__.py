"""Deep reinforcement learning in JAX. The names in `__init__.pyi` load on first use, so this imports no JAX."""

import lazy_loader

__version__ = "0.2.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
