"""Any player plays the same episodes in either loop, and finds its features and actions by name."""

import dataclasses
from pathlib import Path
from typing import NamedTuple

import counting_policy
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import jaxdaw
from jaxdaw.core import spaces
from jaxdaw.core.steps import Percept
from jaxdaw.envs.registry import open_env
from jaxdaw.policies.matching import match_spaces, require_same_spaces
from jaxdaw.policies.outside import OutsidePlayer, open_outside
from jaxdaw.policies.player import greedy_actions
from jaxdaw.policies.translated import translated
from jaxdaw.runs.evaluation.recording import Request, record, score
from jaxdaw.runs.teacher import GivenTeacher
from jaxdaw.settings import agents


class Room:
    """Seven steps. Heating earns the room's chill, which is new at each step, and idling earns nothing."""

    observation_space, action_space, max_steps = Box(-9, 9, (2,)), Discrete(2), 7

    def __init__(self, swapped=False):
        self.order = slice(None, None, -1 if swapped else 1)
        self.feature_names, self.action_names = ("chill", "noise")[self.order], ("idle", "heat")[self.order]

    def reset(self, key):
        state = jax.random.normal(key, (2,))
        return state, state[self.order]

    def step(self, key, state, action):
        return *self.reset(key), state[0] * (action == self.action_names.index("heat")), False


class HostRoom(gymnasium.Env):
    observation_space, action_space = Box(-9, 9, (2,), np.float64), Discrete(2)
    __init__ = Room.__init__

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.state = 0, self.np_random.normal(size=2)
        return self.state[self.order], {}

    def step(self, action):
        reward = self.state[0] * (action == self.action_names.index("heat"))
        self.steps, self.state = self.steps + 1, self.np_random.normal(size=2)
        return self.state[self.order], reward, False, self.steps == 7, {}


class IfChilly(NamedTuple):
    def blank_memory(self, batch):
        return None

    def __call__(self, memory, percept, key):
        chilly = percept.observation[0][:, :1] > 0
        if key is not None:
            chilly ^= jax.random.bernoulli(key, 0.3, chilly.shape)
        return None, chilly.astype(jnp.int32)


def fit(found, trained):
    return match_spaces(found, trained, found_in="this", trained_in="that")


@pytest.mark.parametrize("make", [Room, HostRoom])
def test_every_player_meets_the_same_episodes_in_both_loops_and_under_other_orders_of_names(make):
    """There are more episodes than a Gymnasium environment has copies."""
    env, swapped, request = open_env(make), open_env(make, {"swapped": True}), Request(35, 100, seed=4)
    scored = score(env, [IfChilly()], request).returns[0]
    assert scored.min() >= 0 and len(set(scored.tolist())) > 30
    for player in (IfChilly(), OutsidePlayer(open_outside("decision_tasks:if_positive", env.spaces))):
        assert record(env, player, request).episodes.returns.tolist() == scored.tolist()
        by_name = translated(player, fit(swapped.spaces, env.spaces))
        assert score(swapped, [by_name], request).returns[0].tolist() == scored.tolist()
    sampling = dataclasses.replace(request, greedy=False)
    sampled = score(env, [IfChilly()], sampling).returns[0]
    assert record(env, IfChilly(), sampling).episodes.returns.tolist() == sampled.tolist() != scored.tolist()


def test_a_stored_run_plays_and_teaches_by_name():
    rule = jaxdaw.baseline("decision_tasks:if_positive", HostRoom, episodes=3)
    assert rule.evaluate(env_options={"swapped": True}).returns.tolist() == rule.evaluate().returns.tolist()
    teacher = GivenTeacher(str(rule.path), open_env(HostRoom, {"swapped": True}).spaces, "the room")
    noise_and_chill = Percept((np.float32([[[-1, 1]], [[1, -1]]]),), None, np.zeros((2, 1)), np.ones((2, 1), bool))
    assert teacher.labels(noise_and_chill)[:, 0].tolist() == [[1, 0], [0, 1]]


POINT = spaces.Box((3,), "float32", (-9.0,), (9.0,))
PUMPS = spaces.Spaces(
    (POINT,), ((),), spaces.Box((3,), "float32", (0.0,), (1.0, 2.0, 4.0)), False, tuple("xyz"), tuple("abc")
)
MODES = dataclasses.replace(PUMPS, action=spaces.Choices((), "int64", (3,), (5,)), masked=True)


class Echo(NamedTuple):
    """It gives back its observation, or else its first allowed choice."""

    def blank_memory(self, batch):
        return None

    def __call__(self, memory, percept, key):
        mask = percept.action_mask
        return None, percept.observation[0] if mask is None else mask.argmax(axis=1, keepdims=True)


def test_three_names_that_have_turned_round_keep_their_values_bounds_and_masks():
    def answer(found, trained, mask=None):
        seen = Percept((np.float32([[[0, 1, -0.5]]]),), mask, np.zeros((1, 1)), np.ones((1, 1), bool))
        return greedy_actions(translated(Echo(), fit(found, trained)), seen, found).ravel().tolist()

    names = {"feature_names": tuple("YZX"), "action_names": tuple("cab")}
    found = dataclasses.replace(PUMPS, action=spaces.Box((3,), "float32", (0.0,), (4.0, 1.0, 2.0)), **names)
    # x, y and z are -0.5, 0 and 1, so a, b and c are at a quarter, a half and the whole of their ranges.
    assert answer(found, PUMPS) == [4, 0.25, 1]
    # c and b are allowed. The policy's first is b, which comes last here.
    assert answer(dataclasses.replace(MODES, **names), MODES, np.array([[[True, False, True]]])) == [7]


@pytest.mark.parametrize(
    ("trained", "changes", "message"),
    [
        (PUMPS, {"observation": (dataclasses.replace(POINT, shape=(4,)),)}, r"its observation is Box\(-9, 9, \(4,\)"),
        (PUMPS, {"paths": (("level",),)}, r"it gives observation\['level'\]"),
        (PUMPS, {"action_names": tuple("cab")}, "its action is Box"),
        (MODES, {"action": spaces.Choices((), "int64", (3,), (0,))}, r"Discrete\(3\), not Discrete\(3, start=5\)"),
        (MODES, {"masked": False}, "it has no action masks"),
    ],
)
def test_spaces_that_do_not_fit_are_refused_with_the_difference(trained, changes, message):
    with pytest.raises(jaxdaw.InputError, match=f"The spaces of this are not those that that was .*{message}"):
        fit(dataclasses.replace(trained, **changes), trained)


def test_weights_that_learn_on_need_their_own_order():
    wider = dataclasses.replace(MODES, observation=(dataclasses.replace(POINT, high=(99.0,)),))
    require_same_spaces(wider, MODES, found_in="this", trained_in="that")
    for kind, names in (("feature_names", "yxz"), ("action_names", "bac")):
        with pytest.raises(jaxdaw.InputError, match=f"its {kind} are .* come in the order"):
            require_same_spaces(dataclasses.replace(MODES, **{kind: tuple(names)}), MODES, found_in="a", trained_in="b")


def test_a_new_kind_of_policy_is_evaluated_compared_taught_from_and_exported(monkeypatch):
    monkeypatch.setitem(agents._BUILT_IN, "beat", counting_policy.Beat)
    run = jaxdaw.train(counting_policy.Beat(), Room, steps=2, eval_episodes=5, out="beat")
    run.evaluate(trace="steps.csv")
    actions = [line.split(",")[4] for line in Path("steps.csv").read_text().splitlines()[1:]]
    assert actions == list("0010010") * 5
    rule = jaxdaw.baseline("decision_tasks:if_positive", Room, episodes=5, out="rule")
    assert jaxdaw.compare(rule, run, episodes=5).difference("beat").value < 0

    first = np.array([[1, 0, 0, 0, 0, 0], [0, 0, 1, 0, 0, 0]], bool).T
    seen = Percept((np.zeros((6, 2, 2), np.float32),), None, np.zeros((6, 2), np.float32), first)
    labels = GivenTeacher("beat", open_env(Room).spaces, "the room").labels(seen)
    assert labels.argmax(axis=2).T.tolist() == [[0, 0, 1, 0, 0, 1], [0, 0, 0, 0, 1, 0]]

    jaxdaw.export(run, out="beat.onnx", verify=True)
    exported = jaxdaw.baseline("beat.onnx", Room, episodes=5)
    assert exported.evaluate().returns.tolist() == run.evaluate().returns.tolist()
