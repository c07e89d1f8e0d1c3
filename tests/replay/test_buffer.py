import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import close
from hypothesis import given
from hypothesis import strategies as st

from jaxdaw.core.steps import Percept, Transition
from jaxdaw.replay.buffer import ReplayBuffer

KEY, ENVS = jax.random.key(0, impl="philox4x32"), 3
add, update_priorities = jax.jit(ReplayBuffer.add), jax.jit(ReplayBuffer.update_priorities)
draw = jax.jit(ReplayBuffer.sample, static_argnames=("count", "replacement"))
n_steps = jax.jit(ReplayBuffer.n_step_transitions, static_argnames="n_step")


def transitions(numbers, first=(False,) * ENVS, terminated=(False,) * ENVS):
    """Every field carries the transition's number. The 100 bytes are too large to be packed."""
    numbers = np.array(numbers, np.float32)

    def percept(values, first):
        image = np.repeat(numbers.astype(np.uint8)[:, None], 100, axis=1).reshape(-1, 10, 10)
        return Percept((values, image), None, values, np.array(first))

    before, after = percept(numbers, first), percept(numbers + 0.5, [False] * ENVS)
    return Transition(before, -numbers.astype(np.int32)[:, None], after, np.array(terminated), np.zeros(ENVS, bool))


def empty(capacity, prioritised=False):
    example = jax.tree.map(lambda leaf: jnp.asarray(leaf[0]), transitions([0, 0, 0]))
    return ReplayBuffer.empty(example, capacity=capacity, envs=ENVS, prioritised=prioritised)


ENDINGS = st.lists(st.sampled_from(["", "", "", "terminated", "truncated"]), min_size=ENVS, max_size=ENVS)


@pytest.mark.parametrize(("capacity", "n_step"), [(3, 2), (7, 1), (7, 3), (20, 4)])
@given(st.lists(ENDINGS, min_size=1, max_size=25))
def test_n_step_transitions_match_a_naive_store(capacity, n_step, ticks):
    buffer, endings = empty(capacity), []
    for tick in ticks:
        first = [bool(ending) for ending in endings[-ENVS:]] or [True] * ENVS
        numbers = len(endings) + np.arange(ENVS)
        buffer = add(buffer, transitions(numbers, first, [ending == "terminated" for ending in tick]))
        endings += tick
        assert buffer.size == min(len(endings), capacity)

    found = jax.device_get(n_steps(buffer, np.arange(capacity), n_step=n_step, gamma=0.5))
    for number in range(len(endings))[-capacity:]:
        chain = [number]
        while len(chain) < n_step and not endings[chain[-1]] and chain[-1] + ENVS < len(endings):
            chain.append(chain[-1] + ENVS)
        item = jax.tree.map(lambda leaf, index=number % capacity: leaf[index], found)
        assert (item.before.observation[0], item.action[0]) == (number, -number)
        assert item.after.observation[0] == chain[-1] + 0.5 and (item.after.observation[1] == chain[-1]).all()
        close(item.reward, sum(0.5**k * (step + 0.5) for k, step in enumerate(chain)))
        close(item.discount, 0 if endings[chain[-1]] == "terminated" else 0.5 ** len(chain))


@pytest.mark.parametrize("capacity", [3, 7, 1000])
def test_draw_frequencies_follow_the_priorities(capacity):
    buffer = empty(capacity, prioritised=True)
    for _ in range(capacity // 2 + 1):
        buffer = add(buffer, transitions([0, 0, 0]))
    priorities = 1.0 + np.arange(capacity) % 5
    _, indices, _ = draw(
        update_priorities(buffer, np.arange(capacity), priorities), KEY, 200_000, replacement=True, importance=0
    )
    expected = 200_000 * priorities / priorities.sum()
    assert buffer.size == capacity
    assert (np.abs(np.bincount(indices, minlength=capacity) - expected) < 5 * np.sqrt(expected)).all()


@pytest.mark.parametrize("prioritised", [False, True])
@pytest.mark.parametrize("replacement", [False, True])
def test_only_filled_slots_are_drawn(prioritised, replacement):
    buffer = add(add(empty(100, prioritised), transitions([0, 1, 2])), transitions([3, 4, 5]))
    _, indices, weights = draw(buffer, KEY, 500 if replacement else 6, replacement=replacement, importance=1)
    assert set(indices.tolist()) == set(range(6))
    assert (weights == 1).all()


def test_new_transitions_get_the_largest_priority_now_held():
    buffer = add(empty(6, prioritised=True), transitions([0, 1, 2]))
    assert buffer.priorities.get(np.arange(6)).tolist() == [1, 1, 1, 0, 0, 0]
    buffer = update_priorities(buffer, np.arange(3), np.array([9, 0.5, 0.5]))
    buffer = update_priorities(buffer, np.arange(3), np.array([0.5, 2.7, 0.5]))
    for _ in range(2):
        buffer = add(buffer, transitions([3, 4, 5]))
    close(buffer.priorities.get(np.arange(6)), [2.7] * 6)


def test_importance_weights_by_hand():
    buffer = update_priorities(add(empty(3, True), transitions([0, 1, 2])), np.arange(3), np.array([1.0, 4, 16]))
    _, indices, weights = draw(buffer, KEY, 500, replacement=True, importance=0.5)
    close(weights, np.array([1, 0.5, 0.25])[indices])
