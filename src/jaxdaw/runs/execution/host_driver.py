"""Drives host environments. On a CPU it steps them from inside the compiled loop, and elsewhere between its calls."""

import contextlib
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import UInt32

from jaxdaw.agents.common.hooks import CollectsRollouts
from jaxdaw.core.cores import core_count
from jaxdaw.core.cpus import inline_cores, inline_cpu
from jaxdaw.core.hooks import implements
from jaxdaw.core.host_calls import NO_TICKET, answering, new_ticket
from jaxdaw.core.keys import Stream, host_seeds
from jaxdaw.core.packing import HostPacker, Packed
from jaxdaw.core.steps import Percept, Step
from jaxdaw.envs.host.acting import ActingLoop
from jaxdaw.envs.host.alone import ReopeningCopy
from jaxdaw.envs.host.placement import Placement, WorkerFailures
from jaxdaw.envs.host.shares import WorkerLost
from jaxdaw.envs.host.streams import StreamedCopies, has_local_workers
from jaxdaw.envs.host.sync import SyncVectorEnv
from jaxdaw.runs.execution import host_program
from jaxdaw.runs.execution.host_program import Wire
from jaxdaw.runs.execution.lanes import MOST_OPERATIONS
from jaxdaw.runs.execution.program import Program
from jaxdaw.runs.execution.seed_batch import SeedBatch, state_shapes

# Workers that act for themselves are sent the states for each rollout.
_MOST_SENT_BYTES = 2**24


def cpu_for(program: Program, seeds: int) -> Any:
    """The CPU device for a program: that on which it can loop, unless it is large enough to gain from more cores."""
    if core_count() == 1:
        return inline_cpu()
    wire = Wire.of(program, state_shapes(program, seeds, inline_cpu()))
    arguments = wire.argument_shapes(seeds, program.copies, inline_cpu())
    is_small = host_program.take_steps.at(wire, *arguments).operations <= MOST_OPERATIONS
    return inline_cpu() if is_small else inline_cores()


def workers_may_act(batch: SeedBatch) -> bool:
    """Only a small program is sent to them, since a large one takes far longer than a meeting of processes does."""
    program = batch.program
    agent = program.agent
    is_declared = implements(agent, CollectsRollouts) and vars(type(agent)).get("acts_per_copy", False)
    # A user's network is given all copies at once, and might mix them.
    if not is_declared or program.parts.by_name or jax.config.values["jax_disable_jit"]:
        return False
    # Drawn scenarios reach the copies as seeds, which a worker that acts for itself is not sent.
    if program.draws is not None:
        return False
    size = sum(leaf.nbytes for leaf in jax.tree.leaves(batch.states))
    has_small_steps = all(host_program.step_packing(program.spaces.own).small)
    return batch.device is inline_cpu() and has_small_steps and size <= _MOST_SENT_BYTES


class HostDriver:
    """Advances a batch. It starts new episodes, since those in flight cannot be checkpointed."""

    def __init__(self, batch: SeedBatch, placement: Placement) -> None:
        self.batch = batch
        self.tick = int(np.asarray(batch.states.tick)[0])
        self.placement = placement
        self.failures = WorkerFailures(placement.source.name)
        program = batch.program
        count = len(batch.seeds) * program.copies
        self.action_shape = (count, *program.spaces.action.shape)
        self.wire = Wire.of(program, batch.states)
        self.program = jax.device_put(self.wire.pack_program(program), batch.device)
        self.pack_step = HostPacker(self.wire.step, count)
        take = host_program.take_steps if batch.device is inline_cpu() else host_program.take_step
        arguments = (self.wire, *self.wire.argument_shapes(len(batch.seeds), program.copies, batch.device))
        self.specialised = take.at(*arguments)
        with contextlib.ExitStack() as on_failure:
            percept = self._open()
            on_failure.callback(self.close)
            self._restart(percept)
            self.ticket = new_ticket() if self._may_change_threads() else NO_TICKET
            if isinstance(self.copies, StreamedCopies) and self.specialised.portable:
                self.take = self.specialised.portable.load(batch.device)  # Or it would be compiled twice.
            else:
                self.take = take.compiled(*arguments)
            on_failure.pop_all()

    def advance(self, ticks: int) -> None:
        """If an environment fails, the batch is left whole, at the last tick that was completed."""
        end = self.tick + ticks
        while True:
            try:
                return self._advance_to(end)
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
        agent: Any = self.batch.program.agent
        acting = workers_may_act(self.batch)
        open_copies = functools.partial(self.placement.open, len(seeds), acting=acting)
        while True:
            self.copies: Any = ReopeningCopy(open_copies) if self.placement.source.alone else open_copies()
            try:
                if acting and has_local_workers(self.copies) and (portable := self.specialised.portable):
                    self.rollout_ticks = int(agent.rollout_ticks)
                    loop = ActingLoop(portable, self.wire.step, self.action_shape)
                    self.copies = StreamedCopies(self.copies, loop, self.pack_step)
                return self.copies.reset(seeds)
            except WorkerLost as failure:
                self._record_failure(failure)
            except BaseException:
                self.close()
                raise

    def _may_change_threads(self) -> bool:
        """An agent that learns often is quicker on XLA's thread, and Gymnasium's own environments do not mind which."""
        if not isinstance(self.copies, SyncVectorEnv) or implements(self.batch.program.agent, CollectsRollouts):
            return False
        return self.placement.source.is_known and self.copies.envs[0].render_mode is None

    def _record_failure(self, failure: WorkerLost) -> None:
        self.close()
        when = f"at step {self.tick * self.batch.program.shape.envs:,}"
        self.failures.record(failure, self.tick, when, "The episodes in flight start again, and the run goes on.")

    def _restart(self, start: Percept) -> None:
        states = jax.device_put(self.batch.states, self.batch.device)
        self.batch.states, self.orders = host_program.begin(self.batch.program, states, start)

    def _packed_states(self) -> Packed:
        words, *large = self.wire.states.pack(self.batch.states, np)
        return [jax.device_put(words, self.batch.device), *large]

    def _advance_to(self, end: int) -> None:
        batch = self.batch
        new_start = None
        if isinstance(self.copies, ReopeningCopy) and not self.copies.is_open:
            new_start = self.copies.reopen()
        if new_start is not None:
            self._restart(new_start)
        elif self.orders.restarts is not None:  # The end of a stage may have changed them.
            self.orders = host_program.fresh_orders(batch.program, batch.states)

        self.states = self._packed_states()
        try:
            while self.tick < end:
                self._take_steps(self._start_workers(end))
        finally:
            # The small arrays stay on the host, where the next chunk packs them again.
            on_host: list[Any] = [np.array(self.states[0]), *self.states[1:]]
            batch.states = self.wire.states.unpack(on_host)

    def _start_workers(self, end: int) -> int:
        """Sets going any workers that act for themselves. It returns the tick at which to meet again."""
        if not isinstance(self.copies, StreamedCopies):
            return end
        end = min(end, (self.tick // self.rollout_ticks + 1) * self.rollout_ticks)
        program, states, orders = jax.tree.map(_on_host, (self.program, self.states, self.orders.packed))
        self.copies.start(program, states, orders, end - self.tick)
        return end

    def _take_steps(self, end: int) -> None:
        """One compiled call goes on to `end`, if the program can ask for its steps and keeps to this thread."""

        def respond(orders: list[np.ndarray], answer: list[np.ndarray]) -> bool:
            if self.tick == end:
                return False
            for place, array in enumerate(self._step(*orders)):
                answer[place][...] = array
            return True

        while self.tick < end:
            step = self._step(*map(np.asarray, jax.tree.leaves(self.orders)))
            with answering(respond, self.ticket):
                self.states, self.orders = self.take(self.program, self.states, step, self.ticket)

    def _step(self, orders: np.ndarray, restarts: UInt32[np.ndarray, "2 seeds copies"] | None = None) -> list[Any]:
        """Carries out the arrays of an `Orders`, and returns the packed step."""
        actions = orders[:-1].reshape(self.action_shape)
        if restarts is None:
            step = self.copies.step(actions, bool(orders[-1]), out=self.pack_step.items)
        else:
            step = self._step_from_seeds(actions, restarts)
        self.tick += 1
        return self.pack_step(step)

    def _step_from_seeds(self, actions: np.ndarray, restarts: UInt32[np.ndarray, "2 seeds copies"]) -> Step:
        abandoned, seeds = restarts
        step: Any = self.copies.move(actions, np.ones(len(actions), bool))
        truncated = step.truncated | (abandoned.ravel() > 0)
        ended = step.terminated | truncated
        if ended.any():
            dealt = np.take_along_axis(seeds, ended.reshape(seeds.shape).cumsum(axis=1) - 1, axis=1)
            step = step._replace(following=self.copies.restart(step.reached, ended, dealt.ravel()))
        return step._replace(truncated=truncated)


def _on_host(array: jax.Array) -> Any:
    """Random keys have no NumPy form."""
    return array if jnp.issubdtype(array.dtype, jax.dtypes.prng_key) else np.asarray(array)
