"""Where seeds run, and whether they fit there."""

import contextlib
import math
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import psutil

from jaxdaw.agents.common.hooks import NeedsWorkingMemory, optional_state
from jaxdaw.agents.common.protocol import policies_of
from jaxdaw.core.cores import core_count
from jaxdaw.core.hooks import implements
from jaxdaw.core.outputs import MAIN_POLICY
from jaxdaw.core.packing import named_leaves
from jaxdaw.core.spaces import Box
from jaxdaw.errors import InputError
from jaxdaw.runs.execution.plan import Plan
from jaxdaw.runs.execution.program import State
from jaxdaw.runs.execution.seed_batch import is_accelerator, state_shapes
from jaxdaw.runs.storage.arrays import is_under
from jaxdaw.settings.agents import traits
from jaxdaw.settings.config import Config

# With less than this for each core, a tick's arithmetic should take a CPU less time than an accelerator needs to start
# its hundreds of kernels. They are estimates from a CPU's speed.
_MOST_WEIGHTS_A_CORE = 30_000
_MOST_COPIES_A_CORE = 1024


def devices_for(plan: Plan) -> list[Any]:
    """The devices that the run's seeds are shared among. `auto` leaves a small run on the CPU."""
    devices = find_devices(plan.config.device)
    if plan.config.device == "auto" and is_accelerator(devices[0]) and is_small(plan, core_count()):
        return _cpus() or devices
    return devices


def is_small(plan: Plan, cores: int) -> bool:
    """It looks at sizes alone, so that a run that is resumed on the same machine stays where it was."""
    if any(isinstance(space, Box) and space.is_image for space in plan.task.spaces.observation):
        return False
    policies = jax.eval_shape(lambda: policies_of(plan.agent, plan.agent.init(jax.random.key(0))))
    weights = sum(leaf.size for leaf in jax.tree.leaves(policies[MAIN_POLICY]))
    seeds_a_core = math.ceil(plan.config.seeds / cores)
    return seeds_a_core * weights <= _MOST_WEIGHTS_A_CORE and seeds_a_core * plan.program.copies <= _MOST_COPIES_A_CORE


def planning_on(wanted: str) -> contextlib.AbstractContextManager[Any]:
    """Keeps the arrays that planning makes off any accelerator that the run may not use."""
    devices = _cpus() if wanted == "auto" else []
    return defaulting_to((devices or find_devices(wanted))[0])


def defaulting_to(device: Any) -> contextlib.AbstractContextManager[Any]:
    """Makes `device` this thread's default. One stray array on another GPU would reserve most of its memory."""
    return contextlib.nullcontext() if device == jax.local_devices()[0] else jax.default_device(device)


def threads_on(device: Any, count: int) -> ThreadPoolExecutor:
    """Threads that default to `device` for as long as they live."""
    return ThreadPoolExecutor(count, initializer=lambda: defaulting_to(device).__enter__())


def _cpus() -> list[Any]:
    """There are none if `JAX_PLATFORMS` leaves them out."""
    try:
        return find_devices("cpu")
    except InputError:
        return []


def find_devices(wanted: str) -> list[Any]:
    platform, _, numbers = wanted.partition(":")
    try:
        devices = jax.local_devices(backend=None if platform == "auto" else platform)
    except RuntimeError:
        raise InputError(
            f"device is {wanted!r}, but JAX finds no {platform.upper()}. Install JAX for it, or use --device cpu."
        ) from None
    indices = list(dict.fromkeys(map(int, numbers.split(",")))) if numbers else range(len(devices))
    if max(indices) >= len(devices):
        raise InputError(f"device is {wanted!r}, but the {platform} numbers here end at {len(devices) - 1}.")
    return [devices[index] for index in indices]


def optional_paths(plan: Plan, state: State) -> list[str]:
    return [f"agent.{name}" for name in optional_state(plan.agent) if hasattr(state.agent, name)]


def check_fits(plan: Plan, at_once: int = 1) -> None:
    """Refuses a run whose states will not fit in the memory that `at_once` such runs share."""
    config = plan.config
    seeds = config.seeds
    devices = devices_for(plan)
    on_cpu = devices[0].platform == "cpu"
    state = state_shapes(plan.program, 1, devices[0])
    optional = optional_paths(plan, state)
    sizes = {name: leaf.size * leaf.dtype.itemsize for name, leaf in named_leaves(state).items()}
    state_bytes = sum(sizes.values())
    saved_bytes = sum(size for name, size in sizes.items() if config.checkpoint_replay or not is_under(name, optional))
    working_bytes = plan.agent.working_bytes() if implements(plan.agent, NeedsWorkingMemory) else 0
    if plan.task.trains_on_host:
        batch = seeds
    elif on_cpu:
        batch = 1
    else:
        batch = math.ceil(seeds / len(devices))

    # Loading a checkpoint holds one batch of seeds a second time, on the host.
    reloading = saved_bytes * batch
    needed = reloading
    if on_cpu:
        learning_at_once = max(batch, min(seeds, core_count()))
        needed += state_bytes * seeds + working_bytes * learning_at_once
    free = _free_host_memory() // at_once
    if not on_cpu and needed <= free:
        reloading = 0
        needed = (state_bytes + working_bytes) * batch
        free = min((device.memory_stats() or {}).get("bytes_limit", needed) for device in devices) // at_once
    if needed <= free:
        return

    sizes["working"] = working_bytes
    largest = max(sizes, key=sizes.__getitem__)
    remedy = _setting_that_sizes(largest, config)
    if seeds > 1:
        remedy = f"seeds (now {seeds:,}) or {remedy}"
    if is_under(largest, optional) and config.checkpoint_replay and needed - reloading <= free:
        remedy += ", or turn checkpoint_replay off"
    for_whom = f" for each of {at_once} workers" if at_once > 1 else ""
    raise InputError(
        f"This run needs {needed / 2**30:,.1f} GiB of memory ({(state_bytes + working_bytes) / 2**20:,.1f} MiB a "
        f"seed), but {free / 2**30:,.1f} GiB is free{for_whom}. Lower {remedy}."
    )


def _setting_that_sizes(array: str, config: Config) -> str:
    own = traits(config.agent)
    for part, setting in {**own.memory_hints, "envs": own.envs_setting}.items():
        if part in array:
            return setting
    return "the networks' hidden sizes"


def _free_host_memory() -> int:
    free = psutil.virtual_memory().available
    # A container may be allowed less than the machine has.
    for path in map(Path, ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")):
        limit = path.read_text().strip() if os.access(path, os.R_OK) else ""
        if limit.isdigit():
            free = min(free, int(limit) - psutil.Process().memory_info().rss)
    return free
