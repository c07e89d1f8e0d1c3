"""Each image is filled with its own serial number, so that a naive list can say what replay must hold."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import close, quickly
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxdaw.agents.common.q_learning import empty_buffer
from jaxdaw.core.cpus import inline_cpu
from jaxdaw.core.spaces import Box, Choices, Spaces
from jaxdaw.core.steps import Percept, RecurrentInput, Transition, blank_percept
from jaxdaw.envs.frame_stack import FrameStack
from jaxdaw.replay.buffer import ReplayBuffer
from jaxdaw.replay.episodes import FinishedEpisodes
from jaxdaw.replay.frames import Frames
from jaxdaw.replay.sequences import SequenceBuffer, Windows
from jaxdaw.runs.execution.host_program import Wire, take_step, take_steps
from jaxdaw.runs.execution.plan import make_plan
from jaxdaw.runs.execution.seed_batch import state_shapes
from jaxdaw.settings.sources import build_config

ENVS, KEY = 2, jax.random.key(0, impl="philox4x32")
GOES_ON, LOSES_LIFE, TERMINATES, TRUNCATES, ABANDONED = range(5)


def endings(odds, least=20, most=80):
    return st.lists(
        st.tuples(*[st.sampled_from([GOES_ON] * odds + [1, 2, 3, 4])] * ENVS), min_size=least, max_size=most
    )


def spaces_of(stack):
    image = Box((32, 32, stack), "float32", (0.0,), (65535.0,))
    return Spaces((image,), ((),), Choices((), "int64", (2,), (0,)), frame_stack=stack)


def play(ticks, stack):
    """Each tick's transitions. Actions and rewards number the steps, from 0."""
    stacks, first, serials = [FrameStack(stack) for _ in range(ENVS)], np.ones(ENVS, bool), iter(range(1, 10**5))
    seen = [None] * ENVS
    for tick, ending in enumerate(map(np.array, ticks)):
        for copy in np.flatnonzero(first):
            stacks[copy].clear()
            seen[copy] = stacks[copy].push(np.full((32, 32), next(serials), np.float32))
        before, numbers = np.stack(seen), tick * ENVS + np.arange(ENVS, dtype=np.int32)
        seen = [each.push(np.full((32, 32), next(serials), np.float32)) for each in stacks]
        yield Transition(
            Percept((before,), None, np.zeros(ENVS, np.float32), first),
            numbers[:, None],
            Percept((np.stack(seen),), None, np.float32(numbers), np.zeros(ENVS, bool)),
            np.isin(ending, (LOSES_LIFE, TERMINATES)),
            ending == TRUNCATES,
        )
        first = ending >= TERMINATES


add, n_steps = (
    quickly(ReplayBuffer.add),
    quickly(functools.partial(ReplayBuffer.n_step_transitions, n_step=3, gamma=0.5)),
)
draw = quickly(functools.partial(ReplayBuffer.sample, count=400, replacement=True, importance=0))


@pytest.mark.parametrize(("stack", "prioritised"), [(1, False), (4, True), (3, False)])
@given(ticks=endings(6) | endings(0))
def test_shared_frames_match_a_naive_store(stack, prioritised, ticks):
    """The ring is cut down, so that it runs out before the table does."""
    buffer = empty_buffer(spaces_of(stack), capacity=15, envs=ENVS, prioritised=prioritised)
    frames = Frames((buffer.frames.rings[0][: 15 + 2 * ENVS * (stack + 2)],), buffer.frames.showing, buffer.cursor)
    buffer, naive = ReplayBuffer(buffer.table, frames, buffer.priorities, buffer.cursor, buffer.size, ENVS), []
    for steps in play(ticks, stack):
        buffer = add(buffer, steps)
        naive += [jax.tree.map(lambda leaf, copy=copy: leaf[copy], steps) for copy in range(ENVS)]
        assert 2 <= buffer.size <= 15
    flat, found = np.ravel(ticks), jax.device_get(n_steps(buffer, np.arange(15)))
    held = range(len(naive) - int(buffer.size), len(naive))
    assert len(held) >= 7 and set(draw(buffer, KEY)[1].tolist()) == {number % 15 for number in held}
    for number in held:
        chain, item = [number], jax.tree.map(lambda leaf, index=number % 15: leaf[index], found)
        while len(chain) < 3 and flat[chain[-1]] == GOES_ON and chain[-1] + ENVS < len(naive):
            chain.append(chain[-1] + ENVS)
        assert item.action == number and (item.before.observation[0] == naive[number].before.observation[0]).all()
        assert (item.after.observation[0] == naive[chain[-1]].after.observation[0]).all()
        assert item.discount == (0 if flat[chain[-1]] in (LOSES_LIFE, TERMINATES) else 0.5 ** len(chain))


def test_a_million_atari_transitions_take_under_seven_and_a_half_gigabytes():
    spaces = Spaces((Box((84, 84, 4), "uint8", (0.0,), (255.0,)),), ((),), spaces_of(4).action, frame_stack=4)
    replay = jax.eval_shape(lambda: FinishedEpisodes.of(empty_buffer(spaces, capacity=1_027_000, envs=1), 27_000))
    assert 84 * 84 * 10**6 < sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(replay)) < 7.5e9


add_rows, read_rows = quickly(SequenceBuffer.add), quickly(SequenceBuffer.read)


@given(ticks=endings(20))
def test_sequences_rebuild_every_stack(ticks):
    spaces, shown = spaces_of(4), {}
    example = RecurrentInput(blank_percept(spaces), spaces.blank_action())
    replay = SequenceBuffer.empty(example, None, capacity=28, envs=ENVS, windows=Windows(3, 2, 1), stack=4)
    assert max(array[0].size for array in replay.table.arrays) == 32 * 32
    for steps in play(ticks, 4):
        replay = add_rows(replay, steps._replace(terminated=np.zeros(ENVS, bool)))
        shown |= {stack.max(): stack for percept in (steps.before, steps.after) for stack in percept.observation[0]}
    rows, real = jax.device_get(read_rows(replay, np.arange(replay.table.rows - 1)))
    for step, index in zip(*np.nonzero(real), strict=True):
        stacks = rows.inputs.percept.observation[0][step : step + 3, index]
        for stack in stacks[int(rows.inputs.percept.first[step + 1, index]) :]:
            assert (stack == shown[stack.max()]).all() and np.ptp(stack[stack > 0]) < 40
        assert stacks[2].max() > stacks[1].max()


add_steps = quickly(functools.partial(FinishedEpisodes.add, gamma=0.99))
draw_steps = quickly(functools.partial(FinishedEpisodes.sample, count=2000, newest=41, gamma=0.99))


@settings(max_examples=12)
@given(ticks=endings(8) | st.tuples(endings(0, 1, 5), st.integers(60, 300)).map(lambda x: x[0] + [(0, 0)] * x[1]))
def test_only_finished_episodes_are_drawn_with_their_returns(ticks):
    spaces = Spaces((Box((1,), "float32", (0.0,), (1.0,)),), ((),), spaces_of(1).action)
    replay = FinishedEpisodes.of(empty_buffer(spaces, capacity=41 + ENVS * 130, envs=ENVS), 130)
    waiting, finished = [[] for _ in range(ENVS)], [{} for _ in range(ENVS)]

    def finish(copy, total=0):
        while waiting[copy]:
            number, ending = waiting[copy].pop()
            finished[copy][number] = total = number + 0.99 * total * (ending == GOES_ON)

    for tick, steps in enumerate(play(ticks, 1)):
        before, after = (x._replace(observation=(jnp.zeros((ENVS, 1)),)) for x in (steps.before, steps.after))
        ended = np.isin(ticks[tick], (TERMINATES, TRUNCATES))
        replay = add_steps(replay, steps._replace(before=before, after=after), ended)
        for copy in range(ENVS):
            if steps.before.first[copy]:
                finish(copy)
            waiting[copy].append((tick * ENVS + copy, ticks[tick][copy]))
            if ended[copy] or len(waiting[copy]) == 130:
                finish(copy)
    assert replay.overran == (len(ticks) > 140) or 125 < len(ticks) <= 140
    expected = {n: lane[n] for lane, share in zip(finished, (20, 21), strict=True) for n in sorted(lane)[-share:]}
    assert replay.counts(41).sum() == len(expected)
    if expected:
        drawn = jax.device_get(draw_steps(replay, KEY))
        numbers = drawn.transition.action[:, 0]
        assert set(numbers) == set(expected) and np.bincount(numbers).max() < 2 * 2000 / len(expected)
        close(drawn.mc_return, [expected[number] for number in numbers], 1e-4)
        followed = (np.ravel(ticks)[numbers] < TERMINATES) & (numbers + ENVS < ENVS * len(ticks))
        assert (drawn.has_next_action == followed).all()
        assert (drawn.next_action[followed, 0] == numbers[followed] + ENVS).all()


@pytest.mark.parametrize(("preset", "capacity"), [("tandem", "capacity"), ("dqn", "replay.capacity")])
def test_a_host_tick_of_one_copy_changes_replay_in_place(preset, capacity):
    plan = make_plan(build_config(preset, {"env": "toy_envs:HostCounting", "agent": {"envs": 1, capacity: 10**6}}), {})
    device = inline_cpu()
    wire = Wire.of(plan.program, state_shapes(plan.program, 1, device))
    for take in (take_step, take_steps):
        compiled = take.compiled(wire, *wire.argument_shapes(1, 1, device))
        assert compiled.memory_analysis().temp_size_in_bytes < 3e6


def test_the_host_loop_changes_a_replay_of_one_channel_images_in_place():
    plan = make_plan(build_config("r2d2/flickering-pong"), {})
    device = inline_cpu()
    wire = Wire.of(plan.program, state_shapes(plan.program, 1, device))
    compiled = take_steps.compiled(wire, *wire.argument_shapes(1, plan.program.copies, device))
    replay_bytes = 200_000 * 42 * 42
    assert compiled.memory_analysis().temp_size_in_bytes < replay_bytes / 2
