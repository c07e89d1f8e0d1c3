"""Drives host environments, with one compiled call for all seeds between their steps.

Each array that enters or leaves a call costs several microseconds, so the state and the step travel packed.
The state has two parts: what every tick changes, and what only learning does, which other ticks just read.
"""

import contextlib
import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, UInt32

from jaxdaw.core.compiling import quick_jit, tuned_jit
from jaxdaw.core.keys import Stream, host_seeds
from jaxdaw.core.packing import Packed, Packing
from jaxdaw.core.pytrees import row_of
from jaxdaw.core.steps import Percept, Step, blank_step, repeated
from jaxdaw.envs.host.alone import ReopeningCopy
from jaxdaw.envs.host.placement import Placement, WorkerFailures
from jaxdaw.envs.host.shares import WorkerLost
from jaxdaw.runs.execution.program import Program, State
from jaxdaw.runs.execution.seed_batch import SeedBatch, over_seeds

# Packing copies, so it pays only for arrays of up to about this many elements.
_MAX_PACKED = 4096


class _Orders(NamedTuple):
    """What the host is to do on the next tick."""

    packed: Array
    """Every copy's action, then whether the tick cuts the episodes short, and whether it learns."""
    restarts: UInt32[Array, "2 seeds copies"] | None
    """The episodes to abandon and the seeds of new ones, if the agent chooses those."""


class HostDriver:
    """Advances a batch. It starts new episodes, since those in flight cannot be checkpointed."""

    def __init__(self, batch: SeedBatch, placement: Placement) -> None:
        self.batch = batch
        self.tick = int(np.asarray(batch.states.tick)[0])
        self.placement = placement
        self.failures = WorkerFailures(placement.source.name)
        self.action_shape = (len(batch.seeds) * batch.program.copies, *placement.source.spaces.action.shape)
        with contextlib.ExitStack() as on_failure:
            percept = self._open()
            on_failure.callback(self.close)
            self._begin(percept)
            on_failure.pop_all()

    def advance(self, ticks: int) -> None:
        """If an environment fails, the batch is left whole, at the last tick that was completed."""
        end = self.tick + ticks
        while True:
            try:
                return self._advance(end - self.tick)
            except WorkerLost as failure:
                # A tick needs a true step from every copy, so the others' episodes cannot go on either.
                self._record_failure(failure)
                self._restart(self._open())

    def make_way(self) -> None:
        if isinstance(self.copies, ReopeningCopy):
            self.copies.close()

    def close(self) -> None:
        self.copies.close()

    def _open(self) -> Percept:
        envs = self.batch.program.copies
        seeds = [value for seed in self.batch.seeds for value in host_seeds(seed, Stream.TRAINING, self.tick, envs)]
        open_copies = functools.partial(self.placement.open, len(seeds))
        while True:
            self.copies = ReopeningCopy(open_copies) if self.placement.source.alone else open_copies()
            try:
                return self.copies.reset(seeds)
            except WorkerLost as failure:
                self._record_failure(failure)
            except BaseException:
                self.close()
                raise

    def _record_failure(self, failure: WorkerLost) -> None:
        self.close()
        when = f"at step {self.tick * self.batch.program.shape.envs:,}"
        self.failures.record(failure, self.tick, when, "The episodes in flight start again, and the run goes on.")

    def _restart(self, start: Percept) -> None:
        states = jax.device_put(self.batch.states, self.batch.device)
        self.batch.states, self.orders = _begin(self.batch.program, states, start)

    def _advance(self, ticks: int) -> None:
        new_start = None
        if isinstance(self.copies, ReopeningCopy) and not self.copies.is_open:
            new_start = self.copies.reopen()
        if new_start is not None:
            self._restart(new_start)
        elif self.orders.restarts is not None:  # The end of a stage may have changed them.
            self.orders = _fresh_orders(self.batch.program, self.batch.states)
        moving, learned = self._packed()
        pack_step = self.wire.step.host_packer(self.action_shape[0])
        try:
            for _ in range(ticks):
                orders = np.asarray(self.orders.packed)
                actions = orders[:-2].reshape(self.action_shape)
                cut, learn = orders[-2:].tolist()
                if self.orders.restarts is None:
                    step = self.copies.step(actions, bool(cut))
                else:
                    step = self._step_from_seeds(actions, self.orders.restarts)
                step = pack_step(step)
                if learn:
                    self.orders, moving, learned = self.learning_tick(self.hyperparams, moving, learned, step)
                else:
                    self.orders, moving = self.plain_tick(self.hyperparams, moving, learned, step)
                self.tick += 1
        finally:
            # The small arrays stay on the host, where the next chunk packs them again.
            self.batch.states = self.wire.unpack(_words_on_host(moving), _words_on_host(learned))

    def _step_from_seeds(self, actions: np.ndarray, restarts: UInt32[Array, "2 seeds copies"]) -> Step:
        abandoned, seeds = np.asarray(restarts)
        step: Any = self.copies.move(actions, np.ones(len(actions), bool))
        truncated = step.truncated | (abandoned.ravel() > 0)
        ended = step.terminated | truncated
        if ended.any():
            dealt = np.take_along_axis(seeds, ended.reshape(seeds.shape).cumsum(axis=1) - 1, axis=1)
            step = step._replace(following=self.copies.restart(step.reached, ended, dealt.ravel()))
        return step._replace(truncated=truncated)

    def _begin(self, percept: Percept) -> None:
        batch = self.batch
        spaces = batch.program.spaces
        shapes = jax.eval_shape(lambda: repeated(blank_step(spaces), len(percept.first)))
        step = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
        batch.states, self.orders = _begin(batch.program, batch.states, percept)
        hyperparams = jax.tree.map(lambda hyperparam: np.asarray(hyperparam)[None], batch.program)
        moves = _changed_by_every_tick(batch.program, batch.states)
        moving, learned = eqx.partition(jax.tree.leaves(batch.states), list(moves))
        self.wire = _Wire(
            structure=jax.tree.structure(batch.states),
            moves=moves,
            hyperparams=Packing.of(hyperparams, _MAX_PACKED),
            moving=Packing.of(moving, _MAX_PACKED),
            learned=Packing.of(learned, _MAX_PACKED),
            step=Packing.of(step, _MAX_PACKED),
        )
        self.hyperparams = jax.device_put(self.wire.hyperparams.pack(hyperparams, np), batch.device)
        self.plain_tick, self.learning_tick = _ticks_for(self.wire)
        for tick in (self.plain_tick, self.learning_tick):
            tick.lower(self.hyperparams, *self._packed(), self.wire.step.pack(step, np)).compile()

    def _packed(self) -> tuple[Packed, Packed]:
        return jax.device_put(self.wire.pack(self.batch.states, np), self.batch.device)


@dataclass(frozen=True)
class _Wire:
    """How each thing that enters or leaves the compiled call is packed."""

    structure: Any
    moves: tuple[bool, ...]
    """For each leaf of the state, whether every tick changes it."""
    hyperparams: Packing
    moving: Packing
    learned: Packing
    step: Packing

    def pack(self, states: State, xp: Any = jnp) -> tuple[Packed, Packed]:
        moving, learned = eqx.partition(jax.tree.leaves(states), list(self.moves))
        return self.moving.pack(moving, xp), self.learned.pack(learned, xp)

    def unpack(self, moving: Any, learned: Any) -> State:
        return jax.tree.unflatten(self.structure, eqx.combine(self.moving.unpack(moving), self.learned.unpack(learned)))


def _words_on_host(packed: Packed) -> list[Any]:
    words, *large = packed
    return [np.array(words), *large]


@functools.lru_cache(maxsize=16)
def _ticks_for(wire: _Wire) -> tuple[Any, Any]:
    def tick(hyperparams: Packed, moving: Packed, learned: Packed, step: Packed, *, learn: bool) -> tuple:
        program = row_of(wire.hyperparams.unpack(hyperparams), 0)
        states = wire.unpack(moving, learned)
        steps = _by_seed(wire.step.unpack(step), states)
        states = over_seeds(functools.partial(program.agent_step, learn=learn), states, steps)
        moving, learned = wire.pack(states)
        orders = _orders(program, states)
        return (orders, moving, learned) if learn else (orders, moving)

    return (
        tuned_jit(donate_argnames="moving")(functools.partial(tick, learn=False)).jitted,
        tuned_jit(donate_argnames=("moving", "learned"))(functools.partial(tick, learn=True)).jitted,
    )


def _changed_by_every_tick(program: Program, states: State) -> tuple[bool, ...]:
    """A flag for each leaf, found by tracing a tick that does not learn."""
    flags = []

    def trace(states: State) -> None:
        before = row_of(states, 0)
        after = program.agent_step(before, repeated(blank_step(program.spaces), program.copies), learn=False)
        leaves = zip(jax.tree.leaves(before), jax.tree.leaves(after), strict=True)
        flags.extend(old is not new for old, new in leaves)

    jax.eval_shape(trace, states)
    return tuple(flags)


@quick_jit(donate_argnames="states")
def _begin(program: Program, states: State, percept: Percept) -> tuple[State, _Orders]:
    states = over_seeds(program.begin, states, _by_seed(percept, states))
    return states, _orders(program, states)


def _by_seed(rows: Any, states: State) -> Any:
    return jax.tree.map(lambda leaf: leaf.reshape(len(states.tick), -1, *leaf.shape[1:]), rows)


def _orders(program: Program, states: State) -> _Orders:
    state = row_of(states, 0)
    cut = program.agent.pace.restarts_at(program.clock(state.tick + 1))
    flags = jnp.array([cut, program.learns_next(state)])
    restarts = over_seeds(program.restarts, states)
    packed = jnp.append(program.spaces.action.from_agent(states.action), flags)
    return _Orders(packed, None if restarts is None else jnp.stack(restarts))


_fresh_orders = quick_jit()(_orders)
