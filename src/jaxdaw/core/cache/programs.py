"""Finds a compiled program on disk, without tracing where that is sound.

An executable is stored under a digest of its lowered text, which holds every constant, so it suits whatever lowers to
that text. Reaching the text takes a trace. A *note* saves that too: it is stored under a description of the call, and
names the executable. Only a call that has none of a user's code in it can be described.
"""

import contextlib
import copyreg
import io
import logging
import pickle
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax

from jaxdaw.core.cache import executables
from jaxdaw.core.cache.dependencies import compiler_facts, installed_code, unedited_files
from jaxdaw.core.cache.describing import describe, digest
from jaxdaw.core.cache.entries import cache_folder, read_entry, write_entry
from jaxdaw.core.cache.modules import digests_of, loaded_modules

T = TypeVar("T")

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
            with _doing_without("the noted program"):
                if executables.prepare(routines) and (compiled := self._load(name, in_tree, out_tree)):
                    return compiled
        lowered = lower()
        if self._folder is None:
            return lowered.compile()
        text = lowered.as_text()
        name = self._name_of(lowered, text)
        if name is None:
            return lowered.compile()
        compiled = self._load(name, in_tree, lowered.out_tree) or self._compile_and_store(name, lowered)
        self._write_note("executable", (name, executables.routines_in(text), lowered.out_tree))
        return compiled

    def _name_of(self, lowered: Any, text: str) -> str | None:
        """`None` if the program is not to be stored."""
        with _doing_without("a name for the program"):
            details = lowered._lowering.compile_args
            if details["keepalive"]:
                return None  # It points at objects of this process.
            # The text leaves out the arguments that are not used, the kinds of random keys, and weak types.
            arguments = [sorted(details["kept_var_idx"]), jax.tree.leaves(lowered.args_info), details["committed"]]
            callbacks = executables.describe_callbacks(details["host_callbacks"])
            return digest([text, arguments, details["global_out_avals"], callbacks, self._compiler]) + ".program"
        return None

    def _load(self, name: str, in_tree: Any, out_tree: Any) -> jax.stages.Compiled | None:
        with _doing_without("the stored program"):
            if self._folder and (content := read_entry(self._folder, name)):
                return executables.deserialised(content, in_tree, out_tree, self._device)
        return None

    def _compile_and_store(self, name: str, lowered: jax.stages.Lowered) -> jax.stages.Compiled:
        assert self._folder is not None
        compiled = executables.compile_for_storing(lowered)
        with _doing_without("storing the program"):
            write_entry(self._folder, name, executables.serialised(compiled))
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
