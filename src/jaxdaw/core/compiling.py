"""`jax.jit` with the compiler options that suit a program: one that runs rarely, evaluation, or the training itself."""

import functools
import os
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax

P = ParamSpec("P")
T = TypeVar("T")
Options = tuple[tuple[str, Any], ...]

_OPTIMISATION_LEVEL = "xla_backend_optimization_level"
# XLA's older CPU code generator, unoptimised, compiles in a quarter of the time.
# It keeps to one thread, since the training program compiles beside it.
_QUICK: Options = (
    ("xla_cpu_use_fusion_emitters", False),
    (_OPTIMISATION_LEVEL, 0),
    ("xla_cpu_parallel_codegen_split_count", 1),
)
# By default XLA also hands sums to its matrix library, with all that feeds them, which runs them far slower.
_TUNED: Options = (
    ("xla_cpu_experimental_ynn_fusion_type", "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"),
    ("xla_cpu_prefer_vector_width", 512),
)
# Without gradients, the older generator's code runs as fast as the newer's, and compiles in half the time.
_LIGHT: Options = (*_TUNED, ("xla_cpu_use_fusion_emitters", False), (_OPTIMISATION_LEVEL, 1))


def exact_products(function: Callable[P, T]) -> Callable[P, T]:
    """Makes the matrix products in `function` keep all of float32. A GPU would round their operands to 10 bits."""

    @functools.wraps(function)
    def exactly(*arguments: P.args, **keywords: P.kwargs) -> T:
        with jax.default_matmul_precision("highest"):
            return function(*arguments, **keywords)

    return exactly


def quick_jit(**jit_options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Returns a decorator for programs that run too rarely to repay optimising."""
    return lambda function: _LazyJit(exact_products(function), _QUICK, jit_options)


def light_jit(**jit_options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Returns a decorator for programs that run often but take no gradient, such as evaluation."""
    return lambda function: _LazyJit(exact_products(function), _LIGHT, jit_options)


def tuned_jit(**jit_options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Returns a decorator for training programs, whose speed matters more than their time to compile."""
    return lambda function: _LazyJit(function, _TUNED, jit_options)


@functools.cache
def _accepted(options: Options) -> dict[str, Any]:
    """Returns those of `options` that this version of XLA knows. One that it refuses does not cost the others."""
    if jax.default_backend() != "cpu":
        return {}
    try:
        jax.jit(lambda: ()).lower().compile(dict(options))
    except jax.errors.JaxRuntimeError:
        accepted: dict[str, Any] = {}
        if len(options) > 1:
            for option in options:
                accepted |= _accepted((option,))
        return accepted
    return dict(options)


class _LazyJit:
    """A jitted function whose options are settled at its first use, so that importing starts no back end."""

    def __init__(self, function: Callable[..., Any], options: Options, jit_options: dict[str, Any]) -> None:
        self._function = function
        self._options = options
        self._jit_options = jit_options

    @functools.cached_property
    def jitted(self) -> Any:
        options = dict(_accepted(self._options))
        if f"--{_OPTIMISATION_LEVEL}=" in os.environ.get("XLA_FLAGS", ""):
            # The user has chosen a level, which an option of ours would override.
            options.pop(_OPTIMISATION_LEVEL, None)
        return jax.jit(self._function, compiler_options=options, **self._jit_options)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.jitted(*arguments, **keywords)
