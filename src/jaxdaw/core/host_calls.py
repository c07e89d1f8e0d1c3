"""Lets a compiled loop on a CPU call Python at each turn, which costs far less than a compiled call for each turn.

The host may always decline. The loop must then end, so that its caller can do that turn's work itself. That is how an
exception gets out with the loop's state whole, and how Python code stays on its own thread when XLA changes threads.
"""

import contextlib
import contextvars
import ctypes
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental.buffer_callback import buffer_callback
from jaxtyping import Array, Bool

from jaxdaw.core.stray_threads import gather_on_this_core, note_this_thread

Responder = Callable[[list[np.ndarray], list[np.ndarray]], bool]
"""It reads a question's arrays and fills in an answer's, or returns false to decline. It may keep none of them."""


# NumPy's `asarray` would first look for three other protocols.
_as_array = operator.methodcaller("__array__")
_libm = ctypes.PyDLL(None)
# C's `fenv_t` is smaller than this on every platform.
_FLOAT_MODE_BYTES = 128


class _Host:
    """A responder, with what it has raised."""

    def __init__(self, respond: Responder) -> None:
        self.respond = respond
        self.error: BaseException | None = None
        self.own_mode = _float_mode()
        self.xla_mode: Any = None

    def answer(self, question: list[np.ndarray], answer: list[np.ndarray]) -> bool:
        # XLA has the CPU round the tiniest floats to zero, which would change the responder's arithmetic too.
        if self.xla_mode is None:
            self.xla_mode = _float_mode()
        try:
            _libm.fesetenv(self.own_mode)
            return self.respond(question, answer)
        except BaseException as error:
            self.error = error
            return False
        finally:
            _libm.fesetenv(self.xla_mode)


# The program holds no responder of its own, so it can be stored and shared. Another thread finds none here.
_host: contextvars.ContextVar[_Host | None] = contextvars.ContextVar("host", default=None)


# The hosts that may be called on any thread, by their tickets.
_roaming: dict[int, _Host] = {}
_tickets = itertools.count(1)

NO_TICKET = np.int32(0)


def new_ticket() -> np.int32:
    """A number by which a program can find its responder from any thread."""
    return np.int32(next(_tickets))


def ask_host(
    question: Sequence[Array], answer_like: Sequence[Any], ticket: Any = NO_TICKET
) -> tuple[Bool[Array, ""], list[Array]]:
    """Returns whether the host has answered, and arrays like `answer_like`, which hold nothing if it has not.

    The program belongs on `inline_cpu`. XLA takes the call for a pure one, so `question` must follow the loop's state.
    """
    shapes = [jax.ShapeDtypeStruct((), bool), *(jax.ShapeDtypeStruct(like.shape, like.dtype) for like in answer_like)]
    answered, *answer = buffer_callback(_on_question, shapes)(ticket, *question)
    return answered, answer


@contextlib.contextmanager
def answering(respond: Responder, ticket: np.int32 = NO_TICKET) -> Iterator[None]:
    """Gives `respond` the questions of the programs that run in the block. What it raises is raised at the end.

    With a `ticket`, it also gets those that a program asks with that ticket from another thread.
    """
    gather_on_this_core()
    host = _Host(respond)
    token = _host.set(host)
    if ticket:
        _roaming[int(ticket)] = host
    try:
        yield
    except jax.errors.JaxRuntimeError as error:
        if "KeyboardInterrupt" in str(error):  # It came in JAX's own part of the callback.
            raise KeyboardInterrupt from None
        raise
    finally:
        _host.reset(token)
        _roaming.pop(int(ticket), None)
    if host.error is not None:
        raise host.error


def _on_question(_context: Any, outputs: list[Any], ticket: Any, *question: Any) -> None:
    answered, *answer = map(_as_array, outputs)
    host = _host.get()
    if host is None:
        host = _roaming.get(_as_array(ticket).item())
        if host is None:
            note_this_thread()
    answered[()] = host is not None and host.answer([*map(_as_array, question)], answer)


def _float_mode() -> Any:
    mode = ctypes.create_string_buffer(_FLOAT_MODE_BYTES)
    _libm.fegetenv(mode)
    return mode
