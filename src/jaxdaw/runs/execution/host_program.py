"""The compiled side of training on host environments: it takes in their steps, and gives orders for the next.

Each array that enters or leaves a call costs several microseconds, so everything travels packed.
"""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from jaxdaw.core.compiling import host_jit, quick_jit
from jaxdaw.core.host_calls import NO_TICKET, ask_host
from jaxdaw.core.packing import Packed, Packing
from jaxdaw.core.pytrees import row_of
from jaxdaw.core.spaces import Spaces
from jaxdaw.core.steps import Percept, Step, blank_step, repeated, select
from jaxdaw.envs.host.orders import Orders
from jaxdaw.runs.execution.program import Program, State
from jaxdaw.runs.execution.seed_batch import over_seeds

Ticket = Int[Array, ""]

# Packing copies, so it pays only for arrays of up to about this many elements.
_MAX_PACKED = 4096


@dataclass(frozen=True)
class Wire:
    """How each thing that enters or leaves a compiled call is packed."""

    program: Packing
    states: Packing
    step: Packing

    @staticmethod
    def of(program: Program, states: Any) -> "Wire":
        return Wire(
            program=Packing.of(_as_row(program), _MAX_PACKED),
            states=Packing.of(states, _MAX_PACKED),
            step=step_packing(program.spaces.own),
        )

    def pack_program(self, program: Program) -> Packed:
        return self.program.pack(_as_row(program), np)

    def unpack_program(self, packed: Packed) -> Program:
        return row_of(self.program.unpack(packed), 0)

    def argument_shapes(self, seeds: int, copies: int, device: Any) -> tuple[Any, ...]:
        """The form of the packed program, states and step, and of the ticket."""
        rows = ((self.program, 1), (self.states, seeds), (self.step, seeds * copies))
        return (*(packing.packed_shapes(count, device) for packing, count in rows), NO_TICKET)

    def unpack_step(self, packed: Packed, seeds: int) -> Step:
        """The host need write what to act on next only where an episode has ended."""
        step = self.step.unpack(packed)
        following = jax.vmap(select)(step.terminated | step.truncated, step.following, step.reached)
        return _by_seed(step._replace(following=following), seeds)


@functools.lru_cache(maxsize=16)
def step_packing(spaces: Spaces) -> Packing:
    return Packing.of(jax.eval_shape(lambda: repeated(blank_step(spaces), 1)), _MAX_PACKED)


class _Turn(NamedTuple):
    has_step: Bool[Array, ""]
    step: Packed
    states: State
    orders: Orders


@quick_jit(donate_argnames="states")
def begin(program: Program, states: State, percept: Percept) -> tuple[State, Orders]:
    """Drops the episodes in flight, and acts on the start of new ones."""
    states = over_seeds(program.begin, states, _by_seed(percept, len(states.tick)))
    return states, _orders(program, states)


@host_jit(donate_argnames="states", static_argnames="wire")
def take_step(wire: Wire, program: Packed, states: Packed, step: Packed, _ticket: Ticket) -> tuple[Packed, Orders]:
    """Makes one tick."""
    after, orders = _taking(wire, wire.unpack_program(program), wire.states.unpack(states), step)
    return wire.states.pack(after), orders


@host_jit(donate_argnames="states", static_argnames="wire")
def take_steps(wire: Wire, program: Packed, states: Packed, step: Packed, ticket: Ticket) -> tuple[Packed, Orders]:
    """Makes one tick, and then another for each step that the host gives in answer to its orders."""
    own = wire.unpack_program(program)
    before = wire.states.unpack(states)

    def restored(carried: State) -> State:
        return jax.tree.map(lambda leaf, like: leaf.reshape(like.shape), carried, before)

    def take_and_ask(turn: _Turn) -> _Turn:
        after, orders = _taking(wire, own, restored(turn.states), turn.step)
        has_step, step = ask_host(jax.tree.leaves(orders), turn.step, ticket)
        return _Turn(has_step, step, _without_lone_channels(after), orders)

    first = _Turn(jnp.array(True), step, _without_lone_channels(before), _orders(own, before))
    last = jax.lax.while_loop(lambda turn: turn.has_step, take_and_ask, first)
    return wire.states.pack(restored(last.states)), last.orders


def _without_lone_channels(states: State) -> State:
    """With such an axis, XLA may give a large store of images two layouts, and copy it between them at each turn."""
    return jax.tree.map(lambda leaf: leaf[..., 0] if leaf.ndim > 3 and leaf.shape[-1] == 1 else leaf, states)


def _orders(program: Program, states: State) -> Orders:
    cut = program.agent.pace.restarts_at(program.clock(states.tick[0] + 1))
    restarts = over_seeds(program.next_starts, states)
    packed = jnp.append(program.spaces.action.from_agent(program.applied_action(states)), cut)
    return Orders(packed, None if restarts is None else jnp.stack(restarts))


fresh_orders = quick_jit()(_orders)


# A large program is traced once for both of the calls above.
@jax.jit(static_argnames="wire", inline=True)
def _taking(wire: Wire, program: Program, states: State, step: Packed) -> tuple[State, Orders]:
    def agent_step(state: State, step: Step) -> State:
        return program.agent_step(state, step, learn=program.learns_next(state))

    states = over_seeds(agent_step, states, wire.unpack_step(step, len(states.tick)))
    return states, _orders(program, states)


def _by_seed(rows: Any, seeds: int) -> Any:
    return jax.tree.map(lambda leaf: leaf.reshape(seeds, -1, *leaf.shape[1:]), rows)


def _as_row(program: Program) -> Program:
    return jax.tree.map(lambda hyperparam: np.asarray(hyperparam)[None], program)
