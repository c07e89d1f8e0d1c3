"""Each observation is its own serial number, so that a naive list can say what replay must hold."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import quickly
from hypothesis import given
from hypothesis import strategies as st

from jaxdaw.core.steps import Percept, RecurrentInput, Transition
from jaxdaw.replay.sequences import SequenceBuffer, Windows

ENVS, LANE = 2, 23
GOES_ON, TERMINATES, TRUNCATES, ABANDONED = range(4)
ENDINGS = st.lists(st.tuples(*[st.sampled_from([GOES_ON] * 12 + [1, 2, 3])] * ENVS), min_size=30, max_size=90)
add, read = quickly(SequenceBuffer.add), quickly(SequenceBuffer.read)
stored_states, tape = quickly(SequenceBuffer.stored_states), quickly(functools.partial(SequenceBuffer.tape, steps=12))


def percept(numbers, first):
    return Percept((np.float32(numbers),), None, np.float32(numbers) / 2, np.array(first))


def filled(windows, endings, keeps_states=False):
    """The replay, and each lane's episodes as their observations and ending."""
    example, state = RecurrentInput(percept(0, True), np.zeros(1, np.int32)), jnp.float32(0) if keeps_states else None
    replay = SequenceBuffer.empty(example, state, capacity=ENVS * LANE + 1, envs=ENVS, windows=windows)
    lanes, first = [[] for _ in range(ENVS)], [True] * ENVS
    latest = 1000 * np.arange(1, ENVS + 1)
    for ending in map(np.array, endings):
        before = latest + first
        latest = before + 1
        for lane, number, starts, end in zip(lanes, before, first, ending, strict=True):
            lane += [[[number], None]] * starts
            lane[-1] = [[*lane[-1][0], number + 1], end]
        steps = percept(before, first), np.int32(latest[:, None]), percept(latest, [False] * ENVS)
        steps = Transition(*steps, ending == TERMINATES, ending == TRUNCATES)
        replay, first = add(replay, steps, np.float32(-before) if keeps_states else None), (ending > 0).tolist()
    return replay, lanes


def naive_windows(numbers, ending, windows):
    found, last = [], len(numbers) - 1
    for start in range(0, last, windows.stride):
        if start + windows.steps <= last or ending in (TERMINATES, TRUNCATES):
            found.append(numbers[start : start + windows.steps + 1])
        if start + windows.steps >= last:
            break
    return found


@pytest.mark.parametrize("windows", [Windows(4, 4), Windows(5, 2, 3), Windows(4, 3, 7), Windows(3, 1, 0)], ids=str)
@given(endings=ENDINGS)
def test_windows_match_a_naive_store(windows, endings):
    keeps_states = windows.stride < windows.steps
    replay, lanes = filled(windows, endings, keeps_states)
    kept, expected = LANE - (windows.burn_in + windows.stride * keeps_states), {}
    for lane in lanes:
        for numbers, ending in lane:
            found = naive_windows(numbers, ending, windows)
            if ending in (TERMINATES, TRUNCATES):
                assert {number for window in found for number in window[:-1]} == set(numbers[:-1])
            expected |= {w[0]: (w, numbers, ending) for w in found if w[0] > lane[-1][0][-1] - kept}

    indices, burn_in = np.arange(ENVS * LANE), windows.burn_in
    (rows, real), drawable = jax.device_get(read(replay, indices)), np.flatnonzero(replay.priorities.leaves)
    seen, states = rows.inputs.percept.observation[0], keeps_states and jax.device_get(stored_states(replay, indices))
    assert sorted(seen[burn_in, drawable]) == sorted(expected) and real.any(axis=0).sum() == len(expected)
    for index in drawable:
        window, episode, ending = expected[seen[burn_in, index]]
        age, end = window[0] - episode[0], burn_in + len(window)
        known = slice(max(burn_in - age, 0), end)
        assert real[:, index].tolist() == [t < len(window) - 1 for t in range(windows.steps)]
        assert seen[known, index].tolist() == [*range(window[0] - min(age, burn_in), window[-1] + 1)]
        assert rows.inputs.percept.first[known, index].tolist() == (seen[known, index] == episode[0]).tolist()
        assert rows.inputs.action[burn_in + 1 : end, index, 0].tolist() == window[1:]
        assert rows.terminated[known, index].sum() == (ending == TERMINATES and window[-1] == episode[-1])
        if keeps_states:
            assert age <= burn_in or states[0][index] == -(window[0] - burn_in)
            assert age == 0 or states[1][index] == -window[0]
            assert len(window) <= windows.steps or states[2][index] == -window[-2]


@given(endings=ENDINGS)
def test_a_tape_is_whole_finished_episodes_end_to_end(endings):
    replay, lanes = filled(Windows(None), endings)
    whole = [(numbers, end, lane[-1][0][-1]) for lane in lanes for numbers, end in lane]
    expected = {n[0]: n for n, end, newest in whole if end in (TERMINATES, TRUNCATES) and n[0] > newest - LANE}
    assert np.count_nonzero(replay.priorities.leaves) == len(expected)
    rows, real = jax.device_get(tape(replay, jax.random.key(len(endings))))
    seen, first = rows.inputs.percept.observation[0][:, 0].tolist(), rows.inputs.percept.first[:, 0]
    if not expected:
        assert not real.any()
        return
    assert first[0] and seen == [n for at in np.flatnonzero(first) for n in expected[seen[at]]][:13]
    assert real[:, 0].tolist() == (~first[1:]).tolist()


def test_episodes_are_drawn_with_equal_chances_the_newest_too():
    replay, _ = filled(Windows(None), [(TERMINATES, GOES_ON)] + [(GOES_ON, GOES_ON)] * 7 + [(TERMINATES, TRUNCATES)])
    tapes = quickly(jax.vmap(lambda key: replay.tape(key, 2)))(jax.random.split(jax.random.key(0), 3000))
    numbers, counts = np.unique(tapes.rows.inputs.percept.observation[0][:, 0], return_counts=True)
    assert numbers.tolist() == [1001, 1003, 2001] and np.abs(counts - 1000).max() < 100


def test_adding_leaves_other_priorities_alone_and_a_new_window_gets_the_largest():
    replay, _ = filled(Windows(2, 2), [(GOES_ON, GOES_ON)] * 5)
    replay = replay.update_priorities(jnp.array([0, 2, 4]), jnp.array([7.0, 0.25, 99]))
    step, no = percept([0, 0], [False] * 2), np.zeros(2, bool)
    replay = add(replay, Transition(step, np.zeros((2, 1), np.int32), step, no, no), None)
    assert replay.priorities.get(jnp.arange(6)).tolist() == [7, 0, 0.25, 0, 7, 0]
