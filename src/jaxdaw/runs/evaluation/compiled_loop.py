"""Plays whole episodes of a JAX environment in one compiled call.

Every episode has a copy of the environment to itself. Keeping the first to finish would favour short ones.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from jaxdaw.core.limits import Limits
from jaxdaw.core.steps import Episodes, Percept
from jaxdaw.envs.compiled import CompiledEnv
from jaxdaw.envs.draws import Starts
from jaxdaw.policies.player import Player
from jaxdaw.runs.evaluation.keys import play_key, reset_keys, tick_keys
from jaxdaw.runs.evaluation.totals import Totals, blank_totals, still_running, with_limits_judged, with_step


class _Carry(NamedTuple):
    tick: Int[Array, ""] | int
    running: Bool[Array, " episodes"]
    totals: Totals
    states: Any
    percept: Percept
    memory: Any


def play_compiled(
    player: Player, key: PRNGKeyArray, max_steps: Array | int, *, env: CompiledEnv, episodes: int, greedy: bool
) -> Episodes:
    """A pure function, for `jit` and `vmap`."""
    return compiled_totals(player, key, max_steps, env=env, episodes=episodes, greedy=greedy).episodes


def compiled_totals(
    player: Player,
    key: PRNGKeyArray,
    max_steps: Array | int,
    *,
    env: CompiledEnv,
    episodes: int,
    greedy: bool,
    starts: Starts | None = None,
) -> Totals:
    key_of_ticks = play_key(key)
    limits = Limits.of(env.spaces)

    def is_unfinished(carry: _Carry) -> Array:
        return carry.running.any() & (carry.tick < max_steps)

    def play_tick(carry: _Carry) -> _Carry:
        keys = tick_keys(key_of_ticks, carry.tick, episodes)
        memory, action = player(carry.memory, carry.percept, None if greedy else keys.act)
        states, step = jax.vmap(env.move)(keys.move, carry.states, action)
        totals = with_step(carry.totals, carry.running, step, step.reached.reward, jnp)
        totals = with_limits_judged(totals, carry.running, step, env.spaces.action.from_agent(action), limits, jnp)
        return _Carry(carry.tick + 1, still_running(carry.running, step), totals, states, step.reached, memory)

    states, percept = jax.vmap(env.reset)(reset_keys(key, episodes), starts)
    start = _Carry(
        tick=0,
        running=jnp.ones(episodes, bool),
        totals=blank_totals(episodes, jnp.float32, jnp, limits),
        states=states,
        percept=percept,
        memory=player.blank_memory(episodes),
    )
    return jax.lax.while_loop(is_unfinished, play_tick, start).totals
