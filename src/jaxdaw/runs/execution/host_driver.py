"""Drives host environments, with one compiled call for all seeds between their steps.

Each array that enters or leaves a call costs several microseconds, so the state and the step travel packed.
The state has two parts: what every tick changes, and what only learning does, which other ticks just read.
"""

import contextlib
import functools
from dataclasses import dataclass
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, UInt32

from jaxdaw.core.compiling import quick_jit, tuned_jit
from jaxdaw.core.keys import Stream, host_seeds
from jaxdaw.core.packing import Packed, Packing
from jaxdaw.core.steps import Percept, Step, blank_step, repeated
from jaxdaw.envs.host.alone import ReopeningCopy
from jaxdaw.envs.host.placement import Placement, WorkerFailures
from jaxdaw.envs.host.shares import WorkerLost
from jaxdaw.runs.execution.program import Program, State
from jaxdaw.runs.execution.seed_batch import SeedBatch, over_seeds, row_of

# Packing copies, so it pays only for arrays of up to about this many elements.
_MAX_PACKED = 4096


class HostDriver:
    """Advances a batch. It starts new episodes, since those in flight cannot be checkpointed."""

    def __init__(self, batch: SeedBatch, placement: Placement) -> None:
        self.batch, self.tick = batch, int(np.asarray(batch.states.tick)[0])
        self.placement, self.losses = placement, WorkerFailures(placement.source.name)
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
            except WorkerLost as loss:
                # A tick needs a true step from every copy, so the others' episodes cannot go on either.
                self._bear(loss)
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
            except WorkerLost as loss:
                self._bear(loss)
            except BaseException:
                self.close()
                raise

    def _bear(self, loss: WorkerLost) -> None:
        self.close()
        when = f"at step {self.tick * self.batch.program.shape.envs:,}"
        self.losses.record(loss, self.tick, when, "The episodes in flight start again, and the run goes on.")

    def _restart(self, start: Percept) -> None:
        states = jax.device_put(self.batch.states, self.batch.device)
        self.batch.states, self.orders = _begin(self.batch.program, states, start)

    def _advance(self, ticks: int) -> None:
        if isinstance(self.copies, ReopeningCopy) and not self.copies.is_open and (start := self.copies.reopen()):
            self._restart(start)
        elif self.orders[1] is not None:  # The end of a stage may have changed them.
            self.orders = _fresh_orders(self.batch.program, self.batch.states)
        moving, learned = self._packed()
        pack_step = self.wire.step.host_packer(self.action_shape[0])
        try:
            for _ in range(ticks):
                orders, restarts = np.asarray(self.orders[0]), self.orders[1]
                actions, (cut, learn) = orders[:-2].reshape(self.action_shape), orders[-2:].tolist()
                step = self.copies.step(actions, bool(cut)) if restarts is None else self._step(actions, restarts)
                step = pack_step(step)
                if learn:
                    self.orders, moving, learned = self.learning_tick(self.hyperparams, moving, learned, step)
                else:
                    self.orders, moving = self.plain_tick(self.hyperparams, moving, learned, step)
                self.tick += 1
        finally:
            # The small arrays stay on the host, where the next chunk packs them again.
            self.batch.states = self.wire.unpack(*([np.array(words), *rest] for words, *rest in (moving, learned)))

    def _step(self, actions: np.ndarray, restarts: UInt32[Array, "2 seeds copies"]) -> Step:
        abandoned, seeds = np.asarray(restarts)
        step: Any = self.copies.move(actions, np.ones(len(actions), bool))
        ended = step.terminated | (truncated := step.truncated | (abandoned.ravel() > 0))
        if ended.any():
            dealt = np.take_along_axis(seeds, ended.reshape(seeds.shape).cumsum(axis=1) - 1, axis=1)
            step = step._replace(following=self.copies.restart(step.reached, ended, dealt.ravel()))
        return step._replace(truncated=truncated)

    def _begin(self, percept: Percept) -> None:
        batch, spaces = self.batch, self.batch.program.spaces
        shapes = jax.eval_shape(lambda: repeated(blank_step(spaces), len(percept.first)))
        step = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
        batch.states, self.orders = _begin(batch.program, batch.states, percept)
        hyperparams = jax.tree.map(lambda hyperparam: np.asarray(hyperparam)[None], batch.program)
        moves = _changed_by_every_tick(batch.program, batch.states)
        parts = (hyperparams, *eqx.partition(jax.tree.leaves(batch.states), list(moves)), step)
        self.wire = _Wire(jax.tree.structure(batch.states), moves, *(Packing.of(x, _MAX_PACKED) for x in parts))
        self.hyperparams = jax.device_put(self.wire.hyperparams.pack(hyperparams, np), batch.device)
        self.plain_tick, self.learning_tick = _ticks_for(self.wire)
        for tick in (self.plain_tick, self.learning_tick):
            tick.lower(self.hyperparams, *self._packed(), self.wire.step.pack(step, np)).compile()

    def _packed(self) -> tuple[Packed, Packed]:
        return jax.device_put(self.wire.pack(self.batch.states, np), self.batch.device)


@dataclass(frozen=True)
class _Wire:
    structure: Any
    moves: tuple[bool, ...]
    hyperparams: Packing
    moving: Packing
    learned: Packing
    step: Packing

    def pack(self, states: State, xp: Any = jnp) -> tuple[Packed, Packed]:
        moving, learned = eqx.partition(jax.tree.leaves(states), list(self.moves))
        return self.moving.pack(moving, xp), self.learned.pack(learned, xp)

    def unpack(self, moving: Any, learned: Any) -> State:
        return jax.tree.unflatten(self.structure, eqx.combine(self.moving.unpack(moving), self.learned.unpack(learned)))


@functools.lru_cache(maxsize=16)
def _ticks_for(wire: _Wire) -> tuple[Any, Any]:
    def tick(hyperparams: Packed, moving: Packed, learned: Packed, step: Packed, *, learn: bool) -> tuple:
        program, states = row_of(wire.hyperparams.unpack(hyperparams), 0), wire.unpack(moving, learned)
        steps = _by_seed(wire.step.unpack(step), states)
        states = over_seeds(functools.partial(program.agent_step, learn=learn), states, steps)
        moving, learned = wire.pack(states)
        return (_orders(program, states), moving, learned) if learn else (_orders(program, states), moving)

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
        flags.extend(old is not new for old, new in zip(*map(jax.tree.leaves, (before, after)), strict=True))

    jax.eval_shape(trace, states)
    return tuple(flags)


@quick_jit(donate_argnames="states")
def _begin(program: Program, states: State, percept: Percept) -> tuple[State, tuple[Array, Array | None]]:
    states = over_seeds(program.begin, states, _by_seed(percept, states))
    return states, _orders(program, states)


def _by_seed(rows: Any, states: State) -> Any:
    return jax.tree.map(lambda leaf: leaf.reshape(len(states.tick), -1, *leaf.shape[1:]), rows)


def _orders(program: Program, states: State) -> tuple[Array, Array | None]:
    """Every copy's next action, whether that tick cuts the episodes short and whether it learns; then any restarts."""
    state = row_of(states, 0)
    flags = jnp.array([program.agent.pace.restarts_at(program.clock(state.tick + 1)), program.learns_next(state)])
    restarts = over_seeds(program.restarts, states)
    return jnp.append(program.spaces.action.from_agent(states.action), flags), restarts and jnp.stack(restarts)


_fresh_orders = quick_jit()(_orders)
