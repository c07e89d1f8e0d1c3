"""Advances a state in blocks of ticks whose loops have static bounds, for an accelerator.

There, a loop with a traced bound waits for the host at every turn, and so does the question whether a tick learns. In a
block, the last tick of each round learns and no other does, so a whole block waits only once. Ticks that do not follow
that pattern, such as those of a warm-up, run one by one.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from jaxdaw.core.clock import Clock, shared, ticks_in
from jaxdaw.runs.execution.program import Program, State

_LEAST_BLOCK_TICKS = 32


def round_ticks_of(program: Program) -> int:
    """The ticks of the agent's first round of learning."""
    ticks, _ = program.agent.pace.budget(Clock(1, program.shape.envs, int(program.horizon)))
    return int(ticks)


def advance_in_blocks(program: Program, state: State, ticks: Int[Array, ""], round_ticks: int) -> State:
    """Does what `Program.advance` does, whatever `round_ticks` is. It saves waits where that is the agent's period."""
    source = program.source
    assert source is not None
    rounds = ticks_in(_LEAST_BLOCK_TICKS, round_ticks)
    offsets = np.arange(rounds * round_ticks, dtype=np.int32)
    end = shared(state.tick) + shared(ticks)

    def run_tick(state: State, learn: bool | None = None) -> State:
        return source.run_tick(program, state, shared(state.tick), learn)

    def run_round(state: State) -> State:
        if round_ticks > 1:
            state = _repeated(lambda state: run_tick(state, learn=False), state, round_ticks - 1)
        return run_tick(state, learn=True)

    def starts_block(state: State) -> Bool[Array, ""]:
        tick = shared(state.tick)
        learns = jax.vmap(lambda offset: program.learns_after(state, tick + offset))(offsets)
        return jnp.all(learns == ((offsets + 1) % round_ticks == 0)) & (end - tick >= len(offsets))

    def is_unfinished(state: State) -> Bool[Array, ""]:
        return shared(state.tick) < end

    def run_stretch(state: State) -> State:
        state = jax.lax.while_loop(starts_block, lambda state: _repeated(run_round, state, rounds), state)
        return jax.lax.while_loop(lambda state: is_unfinished(state) & ~starts_block(state), run_tick, state)

    return jax.lax.while_loop(is_unfinished, run_stretch, state)


def _repeated(change: Callable[[State], State], state: State, times: int) -> State:
    return jax.lax.fori_loop(0, times, lambda _, state: change(state), state)
