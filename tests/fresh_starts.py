"""Runs each snippet that arrives on a line of standard input in a new process, and prints what that process did.

JAX is imported once, before the processes are forked. jaxdaw is not.
"""

import json
import os
import sys
import traceback

import equinox  # noqa: F401
import gymnasium  # noqa: F401
import jax
import numpy as np


def step(source, **options):
    """The observation after one step."""
    from jaxdaw.core.compiling import quick_jit
    from jaxdaw.envs.compiled import CompiledEnv, EnvState
    from jaxdaw.envs.registry import open_env

    move = quick_jit(static_argnames="self")(CompiledEnv.move)
    state = EnvState(np.full(4, 0.1, np.float32), np.int32(0))
    _, moved = move(open_env(source, options), jax.random.key(0), state, np.ones(1, np.int32))
    return moved.reached.observation[0].tolist()


def run(snippet):
    events = []
    jax.monitoring.register_event_duration_secs_listener(lambda event, _, fun_name="": events.append((event, fun_name)))
    names = {"step": step, "jax": jax}
    exec(snippet, names)
    traced = [name for event, name in events if event.endswith("jaxpr_trace_duration")]
    compiled = [name for event, name in events if event.endswith("backend_compile_duration")]
    return {"result": names["result"], "traced": traced, "compiled": compiled}


if __name__ == "__main__":
    for line in sys.stdin:
        if os.fork() == 0:
            try:
                print(json.dumps(run(json.loads(line))), flush=True)
                os._exit(0)
            except BaseException:
                traceback.print_exc()
                os._exit(1)
        if os.wait()[1]:
            print("null", flush=True)
