"""Where seeds run, and whether they fit there."""

import os
from pathlib import Path
from typing import Any

import jax
import psutil

from jaxdaw.agents.common.hooks import NeedsWorkingMemory, optional_state
from jaxdaw.core.cores import core_count
from jaxdaw.core.hooks import implements
from jaxdaw.core.packing import named_leaves
from jaxdaw.envs.host.source import HostEnv
from jaxdaw.errors import InputError
from jaxdaw.runs.execution.plan import Plan
from jaxdaw.runs.execution.program import State
from jaxdaw.runs.execution.seed_batch import state_shapes
from jaxdaw.runs.storage.arrays import is_under
from jaxdaw.settings.agents import traits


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
    config, devices, on_host = (
        plan.config,
        find_devices(plan.config.device),
        isinstance(plan.env, HostEnv) and not plan.dataset,
    )
    working = plan.agent.working_bytes() if implements(plan.agent, NeedsWorkingMemory) else 0
    optional = optional_paths(plan, state := state_shapes(plan.program, 1, devices[0]))
    sizes = {name: leaf.size * leaf.dtype.itemsize for name, leaf in named_leaves(state).items()}
    each, seeds, on_cpu = sum(sizes.values()), config.seeds, devices[0].platform == "cpu"
    saved = sum(size for name, size in sizes.items() if config.checkpoint_replay or not is_under(name, optional))
    sizes["working"], batch = working, seeds if on_host else 1 if on_cpu else -(-seeds // len(devices))
    # Loading a checkpoint holds one batch of seeds a second time, on the host.
    reloaded, free = saved * batch, _free_host_memory() // at_once
    needed = reloaded + on_cpu * (each * seeds + working * max(batch, min(seeds, core_count())))
    if not on_cpu and needed <= free:
        needed, reloaded = (each + working) * batch, 0
        free = min((device.memory_stats() or {}).get("bytes_limit", needed) for device in devices) // at_once
    if needed > free:
        largest = max(sizes, key=sizes.__getitem__)
        causes = {**traits(config.agent).memory_hints, "envs": traits(config.agent).envs_setting}
        cause = next((name for part, name in causes.items() if part in largest), "the networks' hidden sizes")
        unsaved = is_under(largest, optional) and config.checkpoint_replay and needed - reloaded <= free
        raise InputError(
            f"This run needs {needed / 2**30:,.1f} GiB of memory ({(each + working) / 2**20:,.1f} MiB a seed), but "
            f"{free / 2**30:,.1f} GiB is free{f' for each of {at_once} workers' * (at_once > 1)}. "
            f"Lower {f'seeds (now {seeds:,}) or ' if seeds > 1 else ''}{cause}"
            f"{', or turn checkpoint_replay off' * unsaved}."
        )


def _free_host_memory() -> int:
    free = psutil.virtual_memory().available
    # A container may be allowed less than the machine has.
    for path in map(Path, ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")):
        if os.access(path, os.R_OK) and (limit := path.read_text().strip()).isdigit():
            free = min(free, int(limit) - psutil.Process().memory_info().rss)
    return free
