"""Seeds that advance together in one compiled call, on one device."""

import functools
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxdaw.agents.common.hooks import ChoosesEpisodes, ReportsStatus, Status
from jaxdaw.core.compiling import CachedJit, Specialised, quick_jit, tuned_jit
from jaxdaw.core.hooks import implements
from jaxdaw.core.packing import named_leaves
from jaxdaw.core.policy_state import own_percept
from jaxdaw.core.pytrees import row_of
from jaxdaw.core.steps import all_finite
from jaxdaw.policies.protocol import Policy
from jaxdaw.runs.execution.blocks import advance_in_blocks, round_ticks_of
from jaxdaw.runs.execution.metrics import MetricAccumulator
from jaxdaw.runs.execution.program import Program, State


class Share(NamedTuple):
    seeds: list[int]
    device: Any


class Report(NamedTuple):
    """The small part of a state that the host looks at after each chunk."""

    policies: dict[str, Policy]
    finite: Bool[Array, ""]
    updates: Int[Array, ""]
    metrics: MetricAccumulator
    diverged_at: Int[Array, ""]
    env_broke_at: Int[Array, ""]
    status: Status
    largest_observation: Float[Array, ""]


def over_seeds(function: Callable[..., Any], *batched: Any) -> Any:
    """Maps over the leading axis. A lone seed skips `vmap`, which is slower and rounds differently."""
    if len(jax.tree.leaves(batched)[0]) > 1:
        return jax.vmap(function)(*batched)
    return jax.tree.map(lambda leaf: jnp.expand_dims(leaf, 0), function(*row_of(batched, 0)))


@quick_jit()
def _init(program: Program, seeds: Array) -> State:
    return over_seeds(program.init, seeds)


@quick_jit(donate_argnames="states")
def _refill(program: Program, states: State) -> State:
    return over_seeds(program.refill, states)


def inheriting(program: Program, state: State, source: Any) -> State:
    """A fresh `state` with what its agent takes from `source`, whose first action is chosen again."""
    agent: Any = program.agent
    leaves = named_leaves(agent.start_from(state.agent, source))
    # The source's modules carry their own bounds and precision, which this run does not inherit.
    own = jax.tree.unflatten(jax.tree.structure(state.agent), [leaves[name] for name in named_leaves(state.agent)])
    return program.begin_own_episodes(state._replace(agent=own))


@quick_jit(donate_argnames="states")
def _inherit(program: Program, states: State, sources: Any) -> State:
    return over_seeds(functools.partial(inheriting, program), states, sources)


@tuned_jit(donate_argnames="states", static_argnames="round_ticks")
def _advance(program: Program, states: State, ticks: Array, *, round_ticks: int | None) -> State:
    if round_ticks is None:
        return over_seeds(lambda state: program.advance(state, ticks), states)
    return over_seeds(lambda state: advance_in_blocks(program, state, ticks, round_ticks), states)


def _round_ticks(program: Program, device: Any) -> int | None:
    """Only an accelerator advances in blocks. A CPU's loops wait for nothing."""
    return round_ticks_of(program) if is_accelerator(device) and program.source is not None else None


def is_accelerator(device: Any) -> bool:
    return device.platform != "cpu"


@quick_jit()
def _report(program: Program, states: State) -> Report:
    def report(state: State) -> Report:
        agent = program.agent
        policies = program.policies(state)
        status = Status({}, {})
        if implements(agent, ReportsStatus):
            status = Status(*agent.status(state.agent, program.clock(state.tick)))
        if state.keeping is not None and not implements(agent, ChoosesEpisodes):
            status = status._replace(gauges=status.gauges | state.keeping.multipliers.gauges)
        observation = own_percept(state.percept, program.spaces).observation
        largest_of_parts = [jnp.abs(array.astype(float)).max() for array in observation]
        return Report(
            policies=policies,
            finite=all_finite(policies),
            updates=program.agent.updates(state.agent),
            metrics=state.metrics,
            diverged_at=state.diverged_at,
            env_broke_at=state.env_broke_at,
            status=status,
            largest_observation=jnp.array(largest_of_parts).max(),
        )

    return over_seeds(report, states)


def state_shapes(program: Program, seeds: int, device: Any) -> State:
    """The shapes of a batch's states, with nothing allocated."""
    return _init.at(program, jax.device_put(np.zeros(seeds, np.uint32), device)).shapes


def advance_at(program: Program, seeds: int, device: Any) -> Specialised:
    """`SeedBatch.advance` from shapes alone, so that compiling need not wait for the states to be made."""
    ticks = jax.device_put(np.int32(0), device)
    return _advance.at(program, state_shapes(program, seeds, device), ticks, round_ticks=_round_ticks(program, device))


class Compiled(NamedTuple):
    seconds: float
    scratch_bytes: int
    """The host's memory that each call takes anew."""


def compile_advance(program: Program, seeds: int, device: Any) -> Compiled:
    started = time.monotonic()
    memory: Any = advance_at(program, seeds, device).executable.memory_analysis()
    scratch_bytes = memory.temp_size_in_bytes if device.platform == "cpu" else 0
    return Compiled(time.monotonic() - started, scratch_bytes)


class SeedBatch:
    def __init__(self, program: Program, seeds: Sequence[int], device: Any, states: State | None = None) -> None:
        """Starts from `states`, or afresh."""
        self.program = jax.device_put(program, device)
        self.seeds = list(seeds)
        self.device = device
        self._round_ticks = _round_ticks(program, device)
        if states is None:
            states = _init(self.program, jax.device_put(np.array(seeds, np.uint32), device))
        self.states: State = jax.device_put(states, device)
        self._reports: dict[int, Report] = {}
        self._reported_states: State | None = None
        self._calls: dict[tuple[Any, Any], Callable[..., Any]] = {}

    def advance(self, ticks: int) -> None:
        count = jax.device_put(np.int32(ticks), self.device)
        self.states = self._call(_advance, count, round_ticks=self._round_ticks)
        self.states.tick.block_until_ready()

    def move_to(self, device: Any) -> None:
        if device is not self.device:
            self.program, self.states = jax.device_put((self.program, self.states), device, may_alias=False)
            self.device = device

    def refill(self, states: State) -> None:
        self.states = _refill(self.program, jax.device_put(states, self.device))

    def inherit(self, sources: Mapping[int, Any]) -> None:
        stacked = jax.tree.map(lambda *leaves: _stack(leaves), *(sources[seed] for seed in self.seeds))
        self.states = _inherit(self.program, self.states, jax.device_put(stacked, self.device))

    def reports(self) -> dict[int, Report]:
        if self._reported_states is not self.states:
            reports = jax.device_get(self._call(_report))
            self._reports = {seed: row_of(reports, row) for row, seed in enumerate(self.seeds)}
            self._reported_states = self.states
        return self._reports

    def change_agents(self, change: Callable[[Any], Any], seeds: Collection[int]) -> None:
        """Replaces the agent's state of each of `seeds` by a function of it, on the host."""
        agents = jax.device_get(self.states.agent)
        rows = [row_of(agents, row) for row in range(len(self.seeds))]
        rows = [change(row) if seed in seeds else row for seed, row in zip(self.seeds, rows, strict=True)]
        agents = jax.tree.map(lambda *leaves: np.stack(leaves), *rows)
        self.states = self.states._replace(agent=jax.device_put(agents, self.device))

    def set_tick(self, tick: int) -> None:
        ticks = np.full(len(self.seeds), tick, np.int32)
        self.states = self.states._replace(tick=jax.device_put(ticks, self.device))

    def clear_metrics(self) -> None:
        zeros = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), self.states.metrics)
        is_on_host = isinstance(self.states.metrics.ticks, np.ndarray)
        self.states = self.states._replace(metrics=zeros if is_on_host else jax.device_put(zeros, self.device))

    def _call(self, function: CachedJit, *arguments: Any, **static: Any) -> Any:
        """Calls a function of the program and the states. Finding its executable takes longer than a short chunk."""
        key = (function, self.device)
        if key not in self._calls:
            self._calls[key] = function.compiled(self.program, self.states, *arguments, **static)
        return self._calls[key](self.program, self.states, *arguments)


def _stack(leaves: Sequence[Any]) -> Any:
    """Random keys have no NumPy form."""
    return jnp.stack(leaves) if isinstance(leaves[0], jax.Array) else np.stack(leaves)


def split_seeds(seeds: Sequence[int], devices: Sequence[Any], *, on_host: bool) -> list[Share]:
    """Each batch's seeds and device.

    On a CPU each seed is a batch, run from a thread: it then uses any free core, and its result does not
    depend on its company. An accelerator needs a batch to be busy, and a host environment one call a tick.
    """
    if on_host:
        return [Share(list(seeds), devices[0])]
    if not is_accelerator(devices[0]):
        return [Share([seed], devices[index % len(devices)]) for index, seed in enumerate(seeds)]
    shares = np.array_split(np.array(seeds), min(len(devices), len(seeds)))
    return [Share(share.tolist(), device) for share, device in zip(shares, devices, strict=False)]
