"""Counts the steps of one episode, for an agent whose budget depends on that."""

import jax

from jaxdaw.core.compiling import light_jit
from jaxdaw.core.keys import Stream
from jaxdaw.envs.compiled import CompiledEnv
from jaxdaw.envs.registry import Env
from jaxdaw.errors import EnvError
from jaxdaw.policies.player import Player
from jaxdaw.runs.evaluation.compiled_loop import play_compiled
from jaxdaw.runs.evaluation.keys import evaluation_key
from jaxdaw.runs.evaluation.recording import Request, open_copies
from jaxdaw.runs.evaluation.stepwise_loop import batches_for, play_stepwise


def steps_played(env: Env, player: Player, limit: int) -> int:
    """The player keeps its own randomness, and stops after `limit` steps."""
    if isinstance(env, CompiledEnv):
        return int(_compiled_steps(player, limit, env=env))
    try:
        with open_copies(env, Request(episodes=1, max_steps=limit, greedy=False, one_copy=True)) as (copies, _):
            return sum(1 for batch in batches_for(player, copies) for _ in play_stepwise(player, copies, batch, limit))
    except EnvError as error:
        raise EnvError(f"The environment {env.name} failed: {error}.") from error


@light_jit(static_argnames=("env",))
def _compiled_steps(player: Player, limit: jax.Array, env: CompiledEnv) -> jax.Array:
    key = evaluation_key(0, Stream.PLAY, 0)
    return play_compiled(player, key, limit, env=env, episodes=1, greedy=False).lengths[0]
