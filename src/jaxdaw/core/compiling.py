"""`jax.jit` for programs that run too rarely to repay optimising."""

import functools
from collections.abc import Callable
from typing import Any

import jax

# XLA's older CPU code generator, unoptimised, compiles in a quarter of the time.
_PREFERRED = {"xla_cpu_use_fusion_emitters": False, "xla_backend_optimization_level": 0}


@functools.cache
def _options() -> dict[str, Any]:
    """XLA's options come and go between versions, so they are tried before they are relied on."""
    if jax.default_backend() != "cpu":
        return {}
    try:
        jax.jit(lambda: ()).lower().compile(_PREFERRED)
    except jax.errors.JaxRuntimeError:
        return {}
    return _PREFERRED


def quick_jit(**jit_options: Any) -> Callable[[Callable[..., Any]], Any]:
    """A decorator like `jax.jit`. It waits for the first use, so that importing starts no back end."""
    return lambda function: _Lazy(function, jit_options)


class _Lazy:
    def __init__(self, function: Callable[..., Any], jit_options: dict[str, Any]) -> None:
        self._function, self._jit_options = function, jit_options

    @functools.cached_property
    def jitted(self) -> Any:
        return jax.jit(self._function, compiler_options=_options(), **self._jit_options)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.jitted(*arguments, **keywords)
