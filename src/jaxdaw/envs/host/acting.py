"""Lets a worker choose the actions of its own copies, so that it waits for the run once a rollout and not once a tick.

The worker runs the run's own executable, on the run's own state, so it chooses what the run does to the last bit. It
steps only its share of the copies, and leaves the others' rows blank. It sends its steps on as it goes.
"""

import ctypes
import math
import operator
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxdaw.core.cache.executables import Portable
from jaxdaw.core.cpus import inline_cpu
from jaxdaw.core.host_calls import NO_TICKET, answering
from jaxdaw.core.packing import HostPacker, Packing
from jaxdaw.envs.protocol import VectorEnv

# Steps that take this long are sent at once.
_LONGEST_HOLD_SECONDS = 1e-3


class ActingLoop(NamedTuple):
    """A program that takes its packed settings, states and step and a ticket, and then asks its host for more steps.

    Its question is the packed array of its `Orders`. It returns the states as they then stand, and its last orders.
    """

    program: Portable
    step_packing: Packing
    action_shape: tuple[int, ...]


class Piece(NamedTuple):
    """Some ticks of a worker's copies."""

    words: bytes
    """Their packed steps."""
    last_actions: bytes
    """The actions of the last of those ticks."""


class ActingWorker:
    """Plays a worker's `copies`, which are these `rows` of the run's."""

    def __init__(self, copies: VectorEnv, loop: ActingLoop, rows: slice) -> None:
        self.copies = copies
        self.rows = rows
        self.action_shape = loop.action_shape
        self.loop = loop.program.load(inline_cpu())
        _give_back_free_memory()
        packer = HostPacker(loop.step_packing, loop.action_shape[0])
        (self.words,) = packer.packed
        self.own_words = self.words[rows]
        self.own_step = jax.tree.map(operator.itemgetter(rows), packer.items)

    def play(self, send: Callable[[Piece], None], program: Any, states: Any, orders: np.ndarray, ticks: int) -> Piece:
        """Makes so many ticks, starting with `orders`. It sends all but the last piece, which it returns.

        The program never gets the last step, since it may learn after that one.
        """
        # Each piece costs both sides some time, and the run lags by one piece.
        piece_ticks = math.isqrt(ticks)
        held: list[bytes] = []
        actions = orders
        sent_at = time.perf_counter()

        def piece() -> Piece:
            words = b"".join(held)
            held.clear()
            return Piece(words, actions.tobytes())

        def step(orders: np.ndarray) -> None:
            nonlocal ticks, actions, sent_at
            chosen = orders[:-1].reshape(self.action_shape)[self.rows].copy()
            self.copies.step(chosen, bool(orders[-1]), out=self.own_step)
            held.append(self.own_words.tobytes())
            actions = chosen
            ticks -= 1
            if ticks and (len(held) == piece_ticks or time.perf_counter() - sent_at > _LONGEST_HOLD_SECONDS):
                send(piece())
                sent_at = time.perf_counter()

        def respond(question: list[np.ndarray], answer: list[np.ndarray]) -> bool:
            step(question[0])
            answer[0][...] = self.words
            return ticks > 0

        try:
            step(orders)
            while ticks:
                with answering(respond):
                    states, unanswered = jax.block_until_ready(self.loop(program, states, [self.words], NO_TICKET))
                if ticks:
                    step(np.asarray(unanswered.packed))
        except Exception:
            # The run is to fail at the same tick as it would by itself.
            if held:
                send(piece())
            raise
        return piece()


def _give_back_free_memory() -> None:
    """Loading a program frees about 30 MB, which glibc would keep in every worker."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
