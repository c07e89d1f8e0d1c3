"""Finds a compiled program on disk, without tracing where that is sound.

An executable is stored under a digest of its lowered text, which holds every constant, so it suits whatever lowers to
that text. Reaching the text takes a trace. A *note* saves that too: it is stored under a description of the call, and
names the executable. Only a call that has none of a user's code in it can be described.
"""

import contextlib
import copyreg
import io
import logging
import math
import pickle
import re
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import numpy as np
from jax._src import config
from jax.experimental import serialize_executable
from jaxlib import lapack

from jaxdaw.core.cache.dependencies import compiler_facts, installed_code, unedited_files
from jaxdaw.core.cache.describing import describe, digest
from jaxdaw.core.cache.entries import cache_folder, read_entry, write_entry
from jaxdaw.core.cache.modules import digests_of, loaded_modules

T = TypeVar("T")

_CUSTOM_CALL = re.compile(r'(?:custom_call @|call_target_name = )"?([^"(]+)')
_log = logging.getLogger("jaxdaw")


class ProgramCache:
    """The entries of one call, at one set of shapes."""

    def __init__(self, call: Any, options: Any, device: Any) -> None:
        """`call` has the function and all that it is traced with, and `options` are the compiler's."""
        self._folder = cache_folder()
        self._device = device
        self._compiler = [options, compiler_facts(device)]
        self._call_key: str | None = None
        if self._folder is not None:
            with _doing_without("a description of the call"):
                self._call_key = digest([describe(call), self._compiler, installed_code()])

    def noted(self, question: str, answer: Callable[[], T]) -> T:
        """Returns what `answer`, which traces the call, gave in an earlier process, or else gives now."""
        found = self._read_note(question)
        if found is None:
            found = answer()
            self._write_note(question, found)
        return found

    def executable(self, lower: Callable[[], jax.stages.Lowered], in_tree: Any) -> jax.stages.Compiled:
        note = self._read_note("executable")
        if note is not None:
            name, routines, out_tree = note
            if _prepare(routines) and (compiled := self._load(name, in_tree, out_tree)):
                return compiled
        lowered = lower()
        if self._folder is None:
            return lowered.compile()
        text = lowered.as_text()
        name = self._name_of(lowered, text)
        if name is None:
            return lowered.compile()
        compiled = self._load(name, in_tree, lowered.out_tree) or self._compile_and_store(name, lowered)
        routines = set(_CUSTOM_CALL.findall(text))
        self._write_note("executable", (name, routines, lowered.out_tree))
        return compiled

    def _name_of(self, lowered: Any, text: str) -> str | None:
        """`None` if the program is not to be stored."""
        with _doing_without("a name for the program"):
            details = lowered._lowering.compile_args
            if details["host_callbacks"] or details["keepalive"]:
                return None  # It points at objects of this process.
            # The text leaves out the arguments that are not used, the kinds of random keys, and weak types.
            arguments = [sorted(details["kept_var_idx"]), jax.tree.leaves(lowered.args_info), details["committed"]]
            return digest([text, arguments, details["global_out_avals"], self._compiler]) + ".program"
        return None

    def _load(self, name: str, in_tree: Any, out_tree: Any) -> jax.stages.Compiled | None:
        device = self._device
        with _doing_without("the stored program"):
            if self._folder and (content := read_entry(self._folder, name)):
                return serialize_executable.deserialize_and_load(content, in_tree, out_tree, device.client, [device])
        return None

    def _compile_and_store(self, name: str, lowered: jax.stages.Lowered) -> jax.stages.Compiled:
        assert self._folder is not None
        # What comes out of JAX's own cache is serialised without its machine code. These settings keep the program
        # from being written there, and from matching an entry that plain `jax.jit` wrote.
        with (
            config.persistent_cache_min_compile_time_secs(math.inf),
            config.compilation_cache_include_metadata_in_key(True),
        ):
            compiled = lowered.compile()
        with _doing_without("storing the program"):
            content, _, _ = serialize_executable.serialize(compiled)
            write_entry(self._folder, name, content)
        return compiled

    def _read_note(self, question: str) -> Any:
        if self._folder is None or self._call_key is None:
            return None
        with _doing_without("the note"):
            if content := read_entry(self._folder, f"{self._call_key}.{question}"):
                code, answer = pickle.loads(content)
                if digests_of(code) == code:
                    return pickle.loads(answer)
        return None

    def _write_note(self, question: str, answer: Any) -> None:
        if self._folder is None or self._call_key is None:
            return
        with _doing_without("writing a note"):
            unedited_files()
            code = digests_of(loaded_modules())
            pickled = _pickled(answer)
            # The structure of a pytree may hold an object that equals no copy of itself.
            if pickle.loads(pickled) == answer:
                write_entry(self._folder, f"{self._call_key}.{question}", pickle.dumps((code, pickled)))


def _prepare(routines: set[str]) -> bool:
    """Does what lowering does for the outside routines that a program calls, or returns false if that is not known."""
    with _doing_without("preparing routines"):
        for routine in routines - {"Sharding"}:
            if not routine.startswith("lapack_"):
                return False
            # Until then, LAPACK's routines are null pointers.
            lapack.prepare_lapack_call("geqrf_ffi", np.float32)
        return True
    return False


def _pickled(value: Any) -> bytes:
    """A pytree's structure goes as a tree of zeros. Pickled itself, an Equinox module's comes back unequal."""

    def reduce(tree: Any) -> Any:
        return jax.tree.structure, (tree.unflatten([0] * tree.num_leaves),)

    file = io.BytesIO()
    pickler = pickle.Pickler(file)
    pickler.dispatch_table = copyreg.dispatch_table | {jax.tree_util.PyTreeDef: reduce}
    pickler.dump(value)
    return file.getvalue()


@contextlib.contextmanager
def _doing_without(what: str) -> Iterator[None]:
    """Each step only saves time, so the run goes on if one fails."""
    try:
        yield
    except Exception as error:
        _log.debug(f"The cache does without {what}: {error!r}")
