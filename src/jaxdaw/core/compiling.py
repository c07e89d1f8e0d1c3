"""`jax.jit` with the compiler options that suit a program: one that runs rarely, evaluation, or the training itself.

Each of these keeps its programs on disk, in `core/cache`.
"""

import functools
import inspect
import math
import os
import threading
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, ParamSpec, TypeVar

import jax
from jax._src.config import trace_context
from jax.core import Tracer
from jax.extend.backend import register_backend_cache

from jaxdaw.core.cache.executables import Portable, with_quick_calls
from jaxdaw.core.cache.programs import ProgramCache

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
# The default order of operations leaves many ready at once, and XLA then wakes another thread to share them.
_HOST: Options = (*_TUNED, ("xla_cpu_scheduler_type", "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"))


def exact_products(function: Callable[P, T]) -> Callable[P, T]:
    """Makes the matrix products in `function` keep all of float32. A GPU would round their operands to 10 bits."""

    @functools.wraps(function)
    def exactly(*arguments: P.args, **keywords: P.kwargs) -> T:
        with jax.default_matmul_precision("highest"):
            return function(*arguments, **keywords)

    return exactly


def quick_jit(**jit_options: Any) -> Callable[[Callable[..., Any]], "CachedJit"]:
    """Returns a decorator for programs that run too rarely to repay optimising."""
    return lambda function: CachedJit(exact_products(function), _QUICK, jit_options)


def light_jit(**jit_options: Any) -> Callable[[Callable[..., Any]], "CachedJit"]:
    """Returns a decorator for programs that run often but take no gradient, such as evaluation."""
    return lambda function: CachedJit(exact_products(function), _LIGHT, jit_options)


def plain_jit(**jit_options: Any) -> Callable[[Callable[..., Any]], "CachedJit"]:
    """Returns a decorator for small programs, which XLA's own options suit."""
    return lambda function: CachedJit(exact_products(function), (), jit_options)


def tuned_jit(**jit_options: Any) -> Callable[[Callable[..., Any]], "CachedJit"]:
    """Returns a decorator for training programs, whose speed matters more than their time to compile."""
    return lambda function: CachedJit(function, _TUNED, jit_options)


def host_jit(**jit_options: Any) -> Callable[[Callable[..., Any]], "CachedJit"]:
    """Returns a decorator for training programs that take turns with Python on one thread."""
    return lambda function: CachedJit(function, _HOST, jit_options)


@functools.cache
def _accepted(options: Options) -> dict[str, Any]:
    """Returns those of `options` that this version of XLA knows. One that it refuses does not cost the others."""
    if jax.default_backend() != "cpu":
        # A run may still be on the CPU, and an accelerator ignores the CPU's own options.
        options = tuple(option for option in options if option[0].startswith("xla_cpu_"))
    if not options:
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


class CachedJit:
    """A jitted function whose executables outlive the process. Its arguments are all on one device.

    A call costs some microseconds more for each array than one of `jax.jit`, so a tight loop calls `compiled` first.
    """

    def __init__(self, function: Callable[..., Any], options: Options, jit_options: dict[str, Any]) -> None:
        self.__wrapped__ = function
        self.options = options
        self.jit_options = jit_options
        names = jit_options.get("static_argnames", ())
        self._static_names = {names} if isinstance(names, str) else set(names)
        parameters = inspect.signature(function).parameters
        self._static_places = {place for place, name in enumerate(parameters) if name in self._static_names}

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if _is_debugging():
            return self.jitted(*arguments, **keywords)
        traced, traced_keywords = self._without_static(arguments, keywords)
        return self.at(*arguments, **keywords).executable(*traced, **traced_keywords)

    def compiled(self, *arguments: Any, **keywords: Any) -> Callable[..., Any]:
        """Loads or compiles the program for arguments like these. Call the result without the static ones."""
        if not _is_debugging():
            return self.at(*arguments, **keywords).executable
        static, static_keywords = self._only_static(arguments, keywords)
        return lambda *traced, **named: self.jitted(*_merged(traced, static), **named, **dict(static_keywords))

    def at(self, *arguments: Any, **keywords: Any) -> "Specialised":
        """The function at the shapes and on the device of these arguments, which may be `jax.ShapeDtypeStruct`s."""
        leaves, tree = jax.tree.flatten(self._without_static(arguments, keywords))
        static, static_keywords = self._only_static(arguments, keywords)
        signature = _Signature(static, static_keywords, tree, tuple(map(_type_of, leaves)), _sharding_of(leaves))
        with _lock:
            return _specialised(self, signature, trace_context(), jax.config.jax_default_device)  # pyright: ignore

    @functools.cached_property
    def jitted(self) -> Any:
        """The plain `jax.jit`. Its options are settled at its first use, so that importing starts no back end."""
        options = dict(_accepted(self.options))
        if f"--{_OPTIMISATION_LEVEL}=" in os.environ.get("XLA_FLAGS", ""):
            # The user has chosen a level, which an option of ours would override.
            options.pop(_OPTIMISATION_LEVEL, None)
        return jax.jit(self.__wrapped__, compiler_options=options, **self.jit_options)

    def _without_static(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        traced = tuple(value for place, value in enumerate(arguments) if place not in self._static_places)
        return traced, {name: value for name, value in keywords.items() if name not in self._static_names}

    def _only_static(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Any, Any]:
        static = tuple((place, value) for place, value in enumerate(arguments) if place in self._static_places)
        return static, tuple((name, value) for name, value in keywords.items() if name in self._static_names)


class _Signature(NamedTuple):
    static: tuple[tuple[int, Hashable], ...]
    static_keywords: tuple[tuple[str, Hashable], ...]
    tree: Any
    types: tuple[tuple[tuple[int, ...], Any, bool], ...]
    """The shape and dtype of each leaf, and whether that dtype is weak."""
    sharding: Any
    """Unset if no argument is committed to a device."""


class Specialised:
    """A function at one set of shapes. Each of its properties is traced only if the cache lacks it."""

    def __init__(self, function: CachedJit, signature: _Signature) -> None:
        self._function = function
        self._signature = signature
        self._executable: jax.stages.Compiled | None = None
        self._lock = threading.Lock()

    @property
    def executable(self) -> jax.stages.Compiled:
        # In Python 3.11, `cached_property` would let only one program compile at a time.
        with self._lock:
            if self._executable is None:
                self._executable = with_quick_calls(self._cache().executable(self.lower, self._signature.tree))
            return self._executable

    @functools.cached_property
    def shapes(self) -> Any:
        """Those of the results."""

        def trace() -> tuple[Any, list[Any]]:
            leaves, tree = jax.tree.flatten(self._trace().out_info)
            return tree, list(map(_type_of, leaves))

        tree, types = self._cache().noted("shapes", trace)
        return jax.tree.unflatten(tree, _placeholders(types, None))

    @functools.cached_property
    def operations(self) -> float:
        """XLA's count of the arithmetic, with each loop's body counted once. It is infinite if XLA cannot tell."""
        return self._cache().noted("operations", lambda: (self.lower().cost_analysis() or {}).get("flops", math.inf))

    @functools.cached_property
    def portable(self) -> Portable | None:
        return self._cache().noted("portable", lambda: Portable.of(self.lower()))

    def lower(self) -> jax.stages.Lowered:
        return self._trace().lower()

    def _trace(self) -> Any:
        static, static_keywords, tree, types, sharding = self._signature
        traced, keywords = jax.tree.unflatten(tree, _placeholders(types, sharding))
        return self._function.jitted.trace(*_merged(traced, static), **keywords, **dict(static_keywords))

    def _cache(self) -> ProgramCache:
        function = self._function
        static, static_keywords, tree, types, sharding = self._signature
        arguments = [static, static_keywords, tree, repr(types), sharding is None]
        (device,) = sharding.device_set if sharding else [_default_device()]
        return ProgramCache([function.__wrapped__, function.jit_options, arguments], function.options, device)


_lock = threading.Lock()


@functools.lru_cache(maxsize=2048)
def _specialised(function: CachedJit, signature: _Signature, *_settings: Hashable) -> Specialised:
    return Specialised(function, signature)


# `jax.clear_caches` is how a long process lets go of its programs.
register_backend_cache(_specialised, "jaxdaw's programs")


def _is_debugging() -> bool:
    """Only `jax.jit` itself can run a function as plain Python, or find where a NaN came from."""
    options: Any = jax.config
    return options.jax_disable_jit or options.jax_debug_nans or options.jax_debug_infs


def _type_of(leaf: Any) -> tuple[tuple[int, ...], Any, bool]:
    abstract: Any = jax.typeof(leaf)
    return abstract.shape, abstract.dtype, abstract.weak_type


def _placeholders(types: Any, sharding: Any) -> list[jax.ShapeDtypeStruct]:
    return [jax.ShapeDtypeStruct(shape, dtype, weak_type=weak, sharding=sharding) for shape, dtype, weak in types]


def _sharding_of(leaves: list[Any]) -> Any:
    for leaf in leaves:
        if isinstance(leaf, Tracer):
            continue
        is_placed = leaf.sharding if isinstance(leaf, jax.ShapeDtypeStruct) else getattr(leaf, "committed", False)
        if is_placed:
            return leaf.sharding
    return None


def _default_device() -> Any:
    chosen = jax.config.values["jax_default_device"]
    return chosen if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)[0]


def _merged(traced: Any, static: tuple[tuple[int, Hashable], ...]) -> list[Any]:
    arguments = list(traced)
    for place, value in static:
        arguments.insert(place, value)
    return arguments
