"""A loaded policy answers a batch as it answers each of its observations, and never takes one for the other."""

import copy
import dataclasses
import pickle

import counting_policy
import equinox as eqx
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pyarrow
import pytest
from helpers import ROOT

import jaxdaw
from jaxdaw import InputError
from jaxdaw.core.spaces import Box, Choices, Spaces
from jaxdaw.policies.loaded import LoadedPolicy
from jaxdaw.policies.outside import open_outside

STORED = ROOT / "tests/promises/stored_runs/format-1"
ONE = Box((1,), "float32", (-9.0,), (9.0,))
DIGIT = Choices((), "int64", (10,), (0,))
NUMBER = Choices((), "int64", (1000,), (0,))
PAIR = Spaces((dataclasses.replace(ONE, shape=(2,)),), ((),), NUMBER, feature_names=("a", "b"))
DICT = Spaces((ONE, DIGIT), (("a",), ("b",)), NUMBER)
SINGLES = Spaces((ONE, ONE), (("a",), ("b",)), NUMBER)
TUPLE = Spaces((DIGIT, DIGIT), ((0,), (1,)), NUMBER)
TABLE = pd.DataFrame({"b": [2, 4], "note": ["x", "y"], "a": [1, 3]})


class Digits(eqx.Module):
    """It reads its two features as a number's digits. Under a mask, it adds the first choice that is allowed."""

    def blank_memory(self, batch):
        return None

    def __call__(self, memory, percept, key):
        features = jnp.concatenate([part.reshape(len(part), -1).astype(int) for part in percept.observation], axis=1)
        first_allowed = 0 if percept.action_mask is None else percept.action_mask.argmax(axis=1, keepdims=True)
        return None, 10 * features[:, :1] + features[:, 1:] + first_allowed


def as_rule(spaces):
    def digits(seen):
        a, b = np.hstack(list(seen.values()) if isinstance(seen, dict) else seen)
        return int(10 * a + b)

    return open_outside(digits, spaces)


@pytest.mark.parametrize("make", [lambda spaces: LoadedPolicy(Digits(), spaces), as_rule])
@pytest.mark.parametrize(
    ("spaces", "given", "expected"),
    [
        (PAIR, [1, 2], 12),
        (PAIR, [[1, 2]], [12]),
        (PAIR, np.float32([[1, 2], [3, 4]]), [12, 34]),
        (PAIR, [], []),
        (PAIR, np.zeros((0, 2)), []),
        (PAIR, {"b": 2, "a": 1}, 12),
        (PAIR, {"b": [2], "a": [1]}, [12]),
        (PAIR, TABLE, [12, 34]),
        (PAIR, TABLE[:1], [12]),
        (PAIR, TABLE.iloc[1], 34),
        (PAIR, pyarrow.table(TABLE), [12, 34]),
        (PAIR, TABLE.to_dict("records"), [12, 34]),
        (PAIR, list(TABLE[["b", "a"]].itertuples(index=False)), [12, 34]),
        (DICT, {"a": [1], "b": 2}, 12),
        (DICT, {"a": [[1]], "b": [2]}, [12]),
        (DICT, {"a": [1, 3], "b": [2, 4]}, [12, 34]),
        (DICT, [{"a": [1], "b": 2}, {"a": 3, "b": 4}], [12, 34]),
        (SINGLES, {"a": [1], "b": [2]}, 12),
        (SINGLES, {"a": [[1], [3]], "b": [[2], [4]]}, [12, 34]),
        (SINGLES, TABLE[:1], [12]),
        (TUPLE, (1, 2), 12),
        (TUPLE, [1, 2], 12),
        (TUPLE, [(1, 2), (3, 4)], [12, 34]),
        (TUPLE, np.array([(1, 2), (3, 4), (5, 6)]), [12, 34, 56]),
        (TUPLE, (np.array([1, 3]), np.array([2, 4])), [12, 34]),
    ],
)
def test_a_batch_is_told_by_its_form(make, spaces, given, expected):
    found = make(spaces)(given)
    assert isinstance(found, int) == isinstance(expected, int)
    assert np.asarray(found).tolist() == expected


@pytest.mark.parametrize(
    ("spaces", "given", "keywords", "cause"),
    [
        (PAIR, [[1, 2], [3, np.nan]], {}, r"In row 1, observation\[1\] is NaN"),
        (PAIR, [[1, 2], [1e39, 0]], {}, "In row 1.*finite in float32"),
        (PAIR, [[1, 2], [3]], {}, "does not fit"),
        (PAIR, [[1, 2, 3]], {}, r"shape \(1, 3\)"),
        (PAIR, [[[1, 2]]], {}, r"shape \(1, 1, 2\)"),
        (PAIR, {"a": [1, 3], "b": 2}, {}, "same length"),
        (PAIR, TABLE.drop(columns="a"), {}, "lacks the features a"),
        (PAIR, TABLE, {"reward": [0, np.inf]}, "reward is inf"),
        (PAIR, TABLE, {"reward": [0, 0, 0]}, "a number for each"),
        (PAIR, TABLE, {"action_mask": np.ones((3, 1000))}, "3 masks for 2"),
        (PAIR, TABLE, {"action_mask": -np.ones((2, 1000))}, "0 or 1"),
        (DICT, {"a": [[1], [3]], "b": [2, 10]}, {}, "In row 1.*from 0 to 9"),
        (DICT, {"a": [[1], [3]], "b": [2, 4, 6]}, {}, "feature a"),
        (SINGLES, {"a": [1, 3], "b": [2, 4]}, {}, r"\(rows, 1\)"),
        (TUPLE, [[1, 3, 5], [2, 4, 6]], {}, "Tuple of 2 parts"),
        (TUPLE, ((1, 2), (3, 4), (5, 6)), {}, "Tuple of 2 parts"),
    ],
)
def test_a_faulty_batch_is_refused(spaces, given, keywords, cause):
    with pytest.raises(InputError, match=cause):
        LoadedPolicy(Digits(), spaces)(given, **keywords)


def test_each_row_of_a_long_batch_has_its_own_mask():
    points = np.random.default_rng(0).integers(0, 10, (1027, 3))
    masks = np.arange(1000) >= points[:, 2:]
    policy = LoadedPolicy(Digits(), dataclasses.replace(PAIR, masked=True))
    for given in (masks, list(masks)):
        assert policy(points[:, :2], action_mask=given).tolist() == (points @ [10, 1, 1]).tolist()
    with pytest.raises(InputError, match="action_mask="):
        policy(points[:, :2])


def test_each_row_of_a_memory_is_an_episode_of_its_own():
    run = jaxdaw.load(next(STORED.rglob("recurrent-ppo/config.yaml")).parent)
    random = np.random.default_rng(0)
    together, apart = run.policy(), [run.policy() for _ in range(3)]
    actions = []
    for _ in range(40):
        seen, rewards = random.normal(0, 3, (3, *run.contents.spaces.observation[0].shape)), random.normal(size=3)
        actions.append(together(seen, rewards).tolist())
        assert actions[-1] == [policy(*given) for policy, *given in zip(apart, seen, rewards, strict=True)]
        done = random.random(3) < 0.15
        together.reset(done)
        for row in np.flatnonzero(done):
            apart[row].reset()
    assert len(np.unique(actions)) > 1


def test_a_memory_that_ignores_the_start_of_an_episode_is_still_blanked_and_outlives_refusals_and_copies():
    policy = LoadedPolicy(counting_policy.Metronome(jnp.float32(3)), PAIR)
    assert policy(TABLE).tolist() == [0, 0]
    policy.reset([False, True])
    for refused in (lambda: policy([1, 2]), lambda: policy([[1, 2], [np.nan, 0]]), lambda: policy.reset([0, 1])):
        with pytest.raises(InputError):
            refused()
    for each in (copy.deepcopy(policy), pickle.loads(pickle.dumps(policy)), policy):
        assert [each(TABLE).tolist() for _ in range(3)] == [[0, 0], [1, 0], [0, 1]]
    policy.reset()
    assert [policy([1, 2]) for _ in range(3)] == [0, 0, 1]


def test_a_policy_shows_copies_of_its_weights_and_state():
    policy = LoadedPolicy(counting_policy.Metronome(jnp.float32(3)), PAIR)
    policy(TABLE)
    for array in (*policy.weights.values(), *policy.state.values()):
        array += 1
    assert policy.weights == {"period": 3} and policy.state["memory"].tolist() == [[1], [1]]
    assert LoadedPolicy(Digits(), PAIR).state == {}


def test_a_rule_that_keeps_one_episodes_state_refuses_a_batch():
    class Keeps:
        def reset(self): ...

        def __call__(self, observation):
            return 0

    with pytest.raises(InputError, match="takes no batch"):
        open_outside(Keeps, PAIR)(TABLE)


def test_a_rule_gets_no_reward_in_the_rows_that_start_an_episode():
    policy = open_outside(lambda _, reward: int(reward), PAIR)
    assert [policy(TABLE, [5, 6]).tolist() for _ in range(2)] == [[0, 0], [5, 6]]
    policy.reset([False, True])
    assert [policy(TABLE, [5, 6]).tolist() for _ in range(2)] == [[5, 0], [5, 6]]
