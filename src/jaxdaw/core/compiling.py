"""`jax.jit` with the options that suit a program: one that runs rarely, evaluation, or the training itself."""

import functools
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax

P = ParamSpec("P")
T = TypeVar("T")
Options = tuple[tuple[str, Any], ...]

# XLA's older CPU code generator, unoptimised, compiles in a quarter of the time.
# It keeps to one thread, since the training program compiles beside it.
_QUICK: Options = (
    ("xla_cpu_use_fusion_emitters", False),
    ("xla_backend_optimization_level", 0),
    ("xla_cpu_parallel_codegen_split_count", 1),
)
# By default XLA also hands sums to its matrix library, with all that feeds them, which runs them far slower.
_TUNED: Options = (
    ("xla_cpu_experimental_ynn_fusion_type", "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"),
    ("xla_cpu_prefer_vector_width", 512),
)
# Without gradients, the older generator's code runs as fast as the newer's, and compiles in half the time.
_LIGHT: Options = (*_TUNED, ("xla_cpu_use_fusion_emitters", False), ("xla_backend_optimization_level", 1))


def exact_products(function: Callable[P, T]) -> Callable[P, T]:
    """Its products keep all of float32, in a user's network too. A GPU would round their operands to 10 bits."""

    @functools.wraps(function)
    def exactly(*arguments: P.args, **keywords: P.kwargs) -> T:
        with jax.default_matmul_precision("highest"):
            return function(*arguments, **keywords)

    return exactly


def quick_jit(**jit_options: Any) -> Callable[[Callable[..., Any]], Any]:
    """A decorator for programs that run too rarely to repay optimising."""
    return lambda function: _Lazy(exact_products(function), _QUICK, jit_options)


def light_jit(**jit_options: Any) -> Callable[[Callable[..., Any]], Any]:
    return lambda function: _Lazy(exact_products(function), _LIGHT, jit_options)


def tuned_jit(**jit_options: Any) -> Callable[[Callable[..., Any]], Any]:
    return lambda function: _Lazy(function, _TUNED, jit_options)


@functools.cache
def _accepted(options: Options) -> dict[str, Any]:
    """XLA's options come and go between versions. One that it refuses must not cost the others."""
    if jax.default_backend() != "cpu":
        return {}
    try:
        jax.jit(lambda: ()).lower().compile(dict(options))
    except jax.errors.JaxRuntimeError:
        singly = [_accepted((option,)) for option in options] if len(options) > 1 else []
        return {name: value for accepted in singly for name, value in accepted.items()}
    return dict(options)


class _Lazy:
    """It waits for the first use, so that importing starts no back end."""

    def __init__(self, function: Callable[..., Any], options: Options, jit_options: dict[str, Any]) -> None:
        self._function, self._options, self._jit_options = function, options, jit_options

    @functools.cached_property
    def jitted(self) -> Any:
        return jax.jit(self._function, compiler_options=_accepted(self._options), **self._jit_options)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.jitted(*arguments, **keywords)
