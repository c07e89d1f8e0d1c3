import dataclasses
import enum
from collections import OrderedDict

import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from gymnasium.wrappers import FlattenObservation, TransformAction, TransformObservation
from toy_envs import Counting

import jaxdaw
from jaxdaw.core.naming import with_matched_names
from jaxdaw.envs.registry import open_env
from jaxdaw.networks.trees.features import columns_of
from jaxdaw.networks.trees.plain import Forest, Leaf
from jaxdaw.networks.trees.text import as_text
from jaxdaw.runs.execution.plan import make_plan
from jaxdaw.runs.objects import read_request

ONE, TWO = Box(0, 1, (1,)), Box(0, 1, (2,))
HOME = dict.fromkeys(("price", "solar", "load", "charge", "hour"), ONE)
SORTED = ("charge", "hour", "load", "price", "solar")


def task(written, dict_type=dict, **members):
    """Its observations are in the order that was written."""

    def space(entry):
        return Dict(dict_type((k, space(x)) for k, x in entry.items())) if isinstance(entry, dict) else entry

    def sample(entry):
        return {key: sample(inner) for key, inner in entry.items()} if isinstance(entry, dict) else entry.sample()

    class Task(gymnasium.Env):
        observation_space, action_space = space(written), Discrete(2)

        def reset(self, *, seed=None, options=None):
            return sample(written), {}

        def step(self, action):
            return sample(written), 0.0, False, False, {}

    return type("Task", (Task,), members)


def planned(env, preset="ppo", **options):
    return make_plan(*read_request(preset, {"env": env, **options})).task.env.spaces


@pytest.mark.parametrize(
    ("written", "names", "expected"),
    [
        (HOME, tuple(HOME), SORTED),
        (HOME, " ".join(HOME), SORTED),
        (HOME, [key.title() for key in HOME], tuple(key.title() for key in SORTED)),
        (HOME, [f"{key} (now)" for key in HOME], tuple(f"{key} (now)" for key in SORTED)),
        (HOME, ["price", "solar", "load", "battery", "hour"], ("battery", *SORTED[1:])),
        ({"b": ONE, "a": TWO}, {"b": "tariff", "a": ["x", "y"]}, ("x", "y", "tariff")),
        ({"b": ONE, "a": ONE}, {"b": "tariff"}, ("observation['a'][0]", "tariff")),
        ({"speed": ONE, "goal": TWO}, ["speed", "goal"], ("goal[0]", "goal[1]", "speed")),
        ({"x": ONE, "goal": TWO, "aim": TWO}, "x goal_x goal_y aimX aimY", ("aimX", "aimY", "goal_x", "goal_y", "x")),
        ({"v": ONE, "V": ONE}, ["v", "V"], ("V", "v")),
        (
            {"tank": {"level": ONE, "heat": ONE}, "cell": {"level": ONE}},
            ["tank level", "heat", "cell.level"],
            ("cell.level", "heat", "tank level"),
        ),
        ({"z": {"b": ONE, "a": ONE}}, {"z": {"b": "second", "a": "first"}}, ("first", "second")),
        ({"z": Tuple([ONE, Discrete(3)]), "a": ONE}, ["left", "gear", "a"], ("a", "left", "gear")),
        (
            {"state": TWO, "action_mask": MultiBinary(2)},
            ["x", "y"],
            ("observation['action_mask'][0]", "observation['action_mask'][1]", "x", "y"),
        ),
        (ONE, "degrees", ("degrees",)),
        (TWO, {1: "y", 0: "x"}, ("x", "y")),
        (TWO, {"y": 1, "x": 0}, ("x", "y")),
    ],
)
def test_each_name_goes_to_its_key(written, names, expected):
    assert planned(task(written, feature_names=names)).feature_names == expected


def test_names_that_are_not_keys_follow_an_order_only_if_it_is_known():
    names = ("tariff", "sun", "demand", "battery", "clock")
    assert planned(task(HOME, OrderedDict, feature_names=names)).feature_names == names
    with pytest.raises(jaxdaw.InputError, match=r"which key each is for.*charge, hour, load.*mapping"):
        planned(task(HOME, feature_names=names))
    with pytest.warns(jaxdaw.RunWarning, match="taken in that order"):
        assert planned(task(dict.fromkeys(SORTED, ONE), feature_names=names)).feature_names == names
    with pytest.raises(jaxdaw.InputError, match="which key each is for"):
        planned(task(dict.fromkeys(SORTED, ONE), feature_names=("price", *names[1:])))
    with pytest.raises(jaxdaw.InputError, match=r"no observation\['sollar'\]"):
        planned(task(HOME, feature_names={"price": "p", "sollar": "s"}))


def test_a_jax_environments_names_go_to_their_keys_too():
    class Home(Counting):
        observation_space, feature_names = Dict({"price": ONE, "hour": ONE}), ("price", "hour")

        def reset(self, key):
            return (), {"price": jnp.zeros(1), "hour": jnp.ones(1)}

        def step(self, key, state, action):
            return *self.reset(key), 0.0, False

    assert planned(Home).feature_names == ("hour", "price")
    Home.feature_names = ("tariff", "clock")
    with pytest.raises(jaxdaw.InputError, match="which key each is for"):
        planned(Home)


@pytest.mark.parametrize(
    ("members", "message", "kept"),
    [
        ({"feature_names": ["x", "y", "z"]}, "have 3 names, but the observation has 2 numbers", ()),
        ({"feature_names": "speed"}, "have 1 names", ()),
        ({"feature_names": {"x", "y"}}, "have no order", ()),
        ({"feature_names": ["x", "x"]}, "repeat 'x'", ("x [0]", "x [1]")),
        ({"action_names": ["stop"]}, "have 1 names, but there are 2 actions", ()),
        ({"action_names": {1: "stop", 2: "go"}}, "have other numbers, but there are 2 actions, from 0", ()),
    ],
)
def test_names_that_do_not_fit_are_not_dropped_in_silence(members, message, kept):
    with pytest.warns(jaxdaw.RunWarning, match=message):
        spaces = planned(task(TWO, **members))
    assert spaces.feature_names + spaces.action_names == kept


@pytest.mark.parametrize(
    ("space", "names", "action", "text"),
    [
        (Discrete(3, start=-1), ["sell", "hold", "buy"], (1,), "buy"),
        (Discrete(3, start=-1), {1: "buy", -1: "sell", 0: "hold"}, (-1,), "sell"),
        (Discrete(2), enum.IntEnum("Move", {"up": 1, "down": 0}), (0,), "down"),
        (MultiDiscrete([2, 3]), ["fan", "gear"], (1, 2), "fan = 1, gear = 2"),
        (MultiDiscrete([2, 3], start=[0, 5]), [["off", "on"], ["low", "mid", "top"]], (1, 5), "on, low"),
    ],
)
def test_an_action_is_shown_by_its_own_name(space, names, action, text):
    spaces = planned(task(ONE, action_space=space, action_names=names))
    assert as_text(Forest((Leaf(action),), (), spaces)) == text + "\n"


def test_names_follow_a_dict_through_flattening():
    def named_outside():
        env = FlattenObservation(task(HOME)())
        env.feature_names = tuple(HOME)
        return env

    assert planned(named_outside).feature_names == SORTED
    assert planned(lambda: FlattenObservation(task(HOME, feature_names=tuple(HOME))())).feature_names == SORTED


def test_names_do_not_pass_a_wrapper_that_reorders():
    def wrapped(wrapper, function):
        return planned(lambda: wrapper(gymnasium.make("CartPole-v1"), function, None))

    with pytest.warns(jaxdaw.RunWarning, match="changes what its feature_names describe"):
        assert wrapped(TransformObservation, lambda x: x[::-1]).feature_names == ()
    with pytest.warns(jaxdaw.RunWarning, match="changes what its action_names describe"):
        assert wrapped(TransformAction, lambda action: 1 - action).action_names == ()
    kept = wrapped(TransformObservation, lambda x: x * np.float32([2, 0, 1, 0]))
    assert (kept.feature_names[0], kept.action_names[0]) == ("position", "push_left")


def test_places_given_by_number_are_not_trusted_on_a_sorted_dict():
    written, names = {"weather": TWO, "day": TWO}, {"weather": ["sun", "rain"], "day": ["work", "rest"]}
    assert planned(task(written, feature_names=names, one_hot_groups=[["sun", "rain"]])).one_hot_groups == ((2, 3),)
    with pytest.warns(jaxdaw.RunWarning, match="one_hot_groups list places by number"):
        assert planned(task(written, one_hot_groups=[[0, 1]])).one_hot_groups == ()
    with pytest.warns(jaxdaw.RunWarning, match="observation_widths is applied in the order day, weather"):
        planned(task(written), agent={"observation_widths": [1, 1, 7, 7]})


def test_names_that_were_stored_as_listed_are_mended():
    stored = dataclasses.replace(open_env(task(HOME)).spaces, feature_names=tuple(HOME))
    assert tuple(column.name for column in columns_of(with_matched_names(stored))) == SORTED
    with pytest.warns(jaxdaw.RunWarning, match="the keys are shown"):
        assert (
            columns_of(with_matched_names(dataclasses.replace(stored, feature_names=tuple("vwxyz"))))[0].name
            == "observation['charge'][0]"
        )
