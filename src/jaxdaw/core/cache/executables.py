"""Turns an executable into bytes and back, as JAX does, but also one that calls back into jaxdaw."""

import inspect
import io
import math
import pickle
import re
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import cloudpickle
import jax
import numpy as np
from jax._src import config
from jax.experimental import serialize_executable
from jaxlib import lapack

from jaxdaw.core.cache.describing import Indescribable, describe, is_own

_CUSTOM_CALL = re.compile(r'(?:custom_call @|call_target_name = )"?([^"(]+)')
_ALWAYS_READY = ("Sharding", "xla_buffer_python_cpu_callback")
# JAX's own classes for this, which say nothing of callbacks.
_jax: Any = serialize_executable


class Portable(NamedTuple):
    """An executable that another process on this machine can load."""

    content: bytes
    in_tree: Any
    out_tree: Any
    routines: set[str]

    @staticmethod
    def of(lowered: Any) -> "Portable | None":
        """Compiles `lowered`, unless it calls something that only this process has."""
        details = lowered._lowering.compile_args
        routines = routines_in(lowered.as_text())
        if details["keepalive"] or not prepare(routines):
            return None
        try:
            describe_callbacks(details["host_callbacks"])
            # With the same options, JAX would hand back an executable that may have run, and so cannot be serialised.
            content = serialised(compile_for_storing(lowered, {"xla_embed_ir_in_executable": False}))
        except (Indescribable, jax.errors.JaxRuntimeError):
            return None
        return Portable(content, lowered.in_tree, lowered.out_tree, routines)

    def load(self, device: Any) -> jax.stages.Compiled:
        prepare(self.routines)
        return with_quick_calls(deserialised(self.content, self.in_tree, self.out_tree, device))


def compile_for_storing(lowered: jax.stages.Lowered, options: Any = None) -> jax.stages.Compiled:
    """Keeps out of JAX's own cache, since what comes from there is serialised without its machine code."""
    never_written = config.persistent_cache_min_compile_time_secs(math.inf)
    unlike_any_entry = config.compilation_cache_include_metadata_in_key(True)
    with never_written, unlike_any_entry:
        return lowered.compile(options)


def with_quick_calls(compiled: Any) -> jax.stages.Compiled:
    """JAX calls an executable through Python if it has any callback, though only those with effects need that."""
    compiled._executable.unsafe_call.has_host_callbacks = False
    return compiled


def describe_callbacks(callbacks: Sequence[Callable[..., Any]]) -> Any:
    """Only a function of one of jaxdaw's modules may be called back, since a copy of any other may not be the same."""
    for wrapper in callbacks:
        function = inspect.getclosurevars(wrapper).nonlocals.get("callback")
        if not (inspect.isfunction(function) and is_own(function.__module__) and "<" not in function.__qualname__):
            raise Indescribable(wrapper)
    return describe(list(callbacks))


def routines_in(text: str) -> set[str]:
    """The outside routines that a lowered program calls."""
    return set(_CUSTOM_CALL.findall(text))


def prepare(routines: Collection[str]) -> bool:
    """Does for those routines what lowering would, or returns false if that is not known."""
    others = [routine for routine in routines if routine not in _ALWAYS_READY]
    if not all(routine.startswith("lapack_") for routine in others):
        return False
    if others:
        # Until then, all of LAPACK's routines are null pointers.
        lapack.prepare_lapack_call("geqrf_ffi", np.float32)
    return True


def serialised(compiled: Any) -> bytes:
    """It must not have run yet, after which a program that sorts is refused."""
    unloaded = compiled._executable._unloaded_executable
    if not unloaded.host_callbacks:
        content, _, _ = serialize_executable.serialize(compiled)
        return pickle.dumps((None, content))
    file = io.BytesIO()
    _CallbackPickler(file, unloaded.host_callbacks).dump((unloaded, jax.tree.leaves(compiled.args_info)))
    return pickle.dumps((cloudpickle.dumps(unloaded.host_callbacks), file.getvalue()))


def deserialised(stored: bytes, in_tree: Any, out_tree: Any, device: Any) -> jax.stages.Compiled:
    callbacks, content = pickle.loads(stored)
    if callbacks is None:
        return serialize_executable.deserialize_and_load(content, in_tree, out_tree, device.client, [device])
    unloaded, arguments = _CallbackUnpickler(io.BytesIO(content), device, pickle.loads(callbacks)).load()
    return jax.stages.Compiled(unloaded.load(), [], in_tree.unflatten(arguments), out_tree)


class _CallbackPickler(_jax._JaxPjrtPickler):
    def __init__(self, file: io.BytesIO, callbacks: Any) -> None:
        super().__init__(file)
        self.callbacks = callbacks

    def persistent_id(self, value: Any) -> Any:
        return ("callbacks",) if value is self.callbacks else super().persistent_id(value)


class _CallbackUnpickler(_jax._JaxPjrtUnpickler):
    def __init__(self, file: io.BytesIO, device: Any, callbacks: Any) -> None:
        super().__init__(file, device.client, [device])
        self.callbacks = callbacks

    def persistent_load(self, name: Any) -> Any:
        if name[0] == "callbacks":
            return self.callbacks
        if name[0] == "exec":
            return self.backend.deserialize_executable(name[1], self.execution_devices, None, self.callbacks)
        return super().persistent_load(name)
