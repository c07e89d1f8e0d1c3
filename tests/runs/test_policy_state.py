"""Tracked errors, lags and a rate limit are the same in training, in a loaded policy and in each export."""

import dataclasses
import re

import jax
import numpy as np
import pytest
from exported import STRICT
from helpers import arrays, close, same, trained
from tracked_tank import TICKS, HostTank, Keeper, Tank

import jaxdaw
from jaxdaw.core.policy_state import PolicyState, agent_spaces
from jaxdaw.core.spaces import Box, Choices, Spaces
from jaxdaw.core.steps import Percept
from jaxdaw.envs.registry import open_env
from jaxdaw.errors import InputError, RunError
from jaxdaw.exports.c.files import as_c_files
from jaxdaw.exports.cases import drawn
from jaxdaw.exports.python_source import as_python
from jaxdaw.exports.verifying import compare
from jaxdaw.networks.trees.plain import Among, Below, Leaf, Split
from jaxdaw.networks.trees.sparse import SparseTrees
from jaxdaw.networks.trees.svg import as_svg
from jaxdaw.networks.trees.text import as_text
from jaxdaw.policies.stateful import with_state
from jaxdaw.policies.tree import TreePolicy
from jaxdaw.runs.execution.plan import make_plan
from jaxdaw.runs.objects import read_request
from jaxdaw.runs.teacher import GivenTeacher
from jaxdaw.settings import agents
from jaxdaw.settings.config import Config
from jaxdaw.settings.sources import build_config

STATE = {"track": "level=target", "sum_limit": 3, "lags": 2, "rate_limit": 0.75}
RUN = {"steps": 2 * TICKS, "schedule_steps": 2 * TICKS, "eval_steps": 2 * TICKS, "eval_episodes": 2, "keep_best": False}
TANK = open_env("tracked_tank:Tank", {}).spaces
CARDS = Spaces(
    observation=(
        Choices((), "int64", (3,), (4,)),
        Box((2,), "float32", (-1.0,), (1.0,)),
        Box((2,), "int8", (0,), (1,)),
    ),
    paths=(("suit",), ("speed",), ("action_mask",)),
    action=Choices((), "int64", (2,), (1,)),
    masked=True,
)


def widened(spaces, **settings):
    return agent_spaces(spaces, Config(**settings))


def features_by_hand(episode):
    """The added features at the last of an episode's observations, each of which shows the valve before it."""
    errors = [target - level for level, target, _ in episode]
    total = 0
    for count, error in enumerate(errors, 1):
        limit = 3 * max(map(abs, errors[:count]))
        total = min(max(total + error, -limit), limit)
    padded = [episode[0], episode[0], *episode]
    valves = [1, 1] + [valve for _, _, valve in episode[1:]]
    return [errors[-1], errors[-1] - errors[-2:][0], total, *padded[-2], *padded[-3], valves[-1], valves[-2]]


@pytest.fixture(scope="module", autouse=True)
def registered():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(agents._BUILT_IN, "keeper", Keeper)
        yield


@pytest.fixture(scope="module", params=[Tank, HostTank])
def kept(request, tmp_path_factory):
    """A run, and the episodes of its first copy as lists of steps."""
    env = f"tracked_tank:{request.param.__name__}"
    run = jaxdaw.train(Keeper(), env=env, out=tmp_path_factory.mktemp("kept") / "run", **STATE, **RUN)
    stored = {name.removeprefix("agent."): array for (_, name), array in arrays(run.path).items()}
    names = [name for name in stored if name.startswith(("before.", "after.", "action", "truncated"))]
    columns = {name: stored[name].reshape(TICKS, 2, -1)[:, 0] for name in names if len(stored[name].ravel()) >= TICKS}
    episodes = []
    for tick in range(TICKS):
        step = {name: column[tick] for name, column in columns.items()}
        if step["before.first"][0]:
            episodes.append([])
        episodes[-1].append(step)
    return run, episodes


def test_an_agent_sees_each_episodes_own_features_up_to_its_final_observation(kept):
    _, episodes = kept
    assert any(episode[-1]["truncated"][0] for episode in episodes)
    are_clamped = []
    for episode in episodes:
        seen = [episode[0]["before.observation.0"]]
        for step in episode:
            close(step["before.observation.1"], features_by_hand(seen))
            seen.append(step["after.observation.0"])
            close(step["after.observation.1"], features_by_hand(seen))
        are_clamped.append(abs(sum(each[1] - each[0] for each in seen) - step["after.observation.1"][2]) > 1)
    assert any(are_clamped)


def test_the_environment_gets_the_limited_action_and_the_agent_learns_from_the_one_it_asked_for(kept):
    _, episodes = kept
    held_back = 0
    for episode in episodes:
        asked = np.clip([5 + 4 * step["action"][0] for step in episode], 1, 9)
        given = np.array([step["after.observation.0"][2] for step in episode])
        close(given, [asked[0], *np.clip(asked[1:], given[:-1] - 0.75, given[:-1] + 0.75)])
        held_back += (np.abs(given - asked) > 0.1).sum()
    assert held_back > 5


def test_a_loaded_policy_does_what_was_done_in_training_alone_and_in_a_batch(kept):
    run, episodes = kept
    policy = run.policy()
    steps = [step for episode in episodes for step in episode]
    for step in steps:
        if step["before.first"][0]:
            policy.reset()
        close(policy(step["before.observation.0"]), step["after.observation.0"][2:])

    policy.reset()
    offset = len(episodes[0])
    for pair in zip(steps, steps[offset:], strict=False):
        policy.reset([step["before.first"][0] for step in pair])
        actions = policy(np.array([step["before.observation.0"] for step in pair]))
        close(actions, [step["after.observation.0"][2:] for step in pair])


@pytest.mark.parametrize("kept", [Tank], indirect=True)
def test_a_resumed_run_is_the_unbroken_one_and_its_exports_agree(kept, tmp_path):
    run, _ = kept
    jaxdaw.train(Keeper(), env="tracked_tank:Tank", out=tmp_path / "run", **STATE, **RUN | {"steps": 22})
    jaxdaw.resume(tmp_path / "run", steps=2 * TICKS)
    assert same(trained(tmp_path / "run"), trained(run.path))
    jaxdaw.export(run, "onnx", verify=True)
    jaxdaw.export(run, "c", verify=True)


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_the_added_features_scale_with_the_units(scale):
    state = PolicyState.of(widened(TANK, track="level=target", sum_limit=2))

    def features(unit):
        percepts = [
            Percept((np.float32([[level, 4, 0]]) * np.float32(unit),), None, np.zeros(1), np.zeros(1, bool))
            for level in (1, 2, 2, 9)
        ]
        memory = state.start(percepts[0])
        for percept in percepts[1:]:
            memory = state.after(memory, jax.numpy.zeros((1, 1)), percept)
        return state.widened(memory, percepts[-1]).observation[1][0] / unit

    # The errors are 3, 2, 2 and -5, and the sum is held at 6 on the way.
    close(features(scale), [-5, -7, 1])


@pytest.mark.parametrize(
    ("entry", "pair"),
    [
        ("level=target", (0, 1, 0)),
        (" Seen Valve = level", (2, 0, 0)),
        ("level=2", (0, None, 2)),
        ("level=-1e-3", (0, None, -0.001)),
        ("0=2", (0, 2, 0)),
        ("0=2.0", (0, None, 2)),
        ("0=target", (0, 1, 0)),
    ],
)
def test_a_pair_is_two_names_a_name_and_a_constant_or_two_places(entry, pair):
    spaces = widened(TANK, track=[entry])
    (tracked,) = spaces.tracked
    assert (tracked.measured, tracked.wanted, tracked.constant) == pair
    assert spaces.feature_names[tracked.sum] == f"error_sum({TANK.feature_names[tracked.measured]})"
    assert spaces.own == TANK


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("tracked_tank:Tank", {"track": "levle=target"}, "Unknown tracked feature 'levle'. Did you mean 'level'"),
        ("tracked_tank:HostTank", {"track": "level=nan"}, "Unknown tracked feature 'nan'"),
        ("tracked_tank:Tank", {"track": "level"}, "takes MEASURED=WANTED"),
        ("tracked_tank:Tank", {"track": "0=3"}, "places are 0 to 2"),
        ("tracked_tank:Tank", {"track": "0=0"}, "one feature"),
        ("tracked_tank:Tank", {"track": "0=1,level=target"}, "'level=target' twice"),
        ("tracked_tank:Tank", {"rate_limit": [1, 2]}, "rate_limit has 2 numbers, but the action has 1"),
        ("tracked_tank:Tank", {"rate_limit": 0}, "rate_limit is 0, but must be above 0"),
        ("CartPole-v1", {"rate_limit": 1}, "rate_limit bounds the change of a continuous action"),
    ],
)
def test_what_does_not_fit_is_refused_before_any_work(env, settings, message, tmp_path):
    with pytest.raises(InputError, match=re.escape(message)):
        jaxdaw.train("ppo", env=env, out=tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


def test_a_rule_teaches_from_the_raw_observation_and_a_run_from_its_pupils_features(kept):
    run, episodes = kept
    spaces = widened(TANK, **STATE)
    # The stretch starts in the middle of an episode, whose past only the added features hold.
    steps = max(episodes, key=len)[3:]
    observation = tuple(np.array([[step[f"before.observation.{part}"]] for step in steps]) for part in (0, 1))
    percepts = Percept(observation, None, np.zeros((len(steps), 1)), np.zeros((len(steps), 1), bool))

    def rule(observation):
        _, _, valve = observation
        return [valve]

    close(GivenTeacher(rule, spaces, "tank").labels(percepts), (observation[0][..., 2:] - 5) / 4)
    asked = np.clip([[step["action"]] for step in steps], -1, 1)
    close(GivenTeacher(str(run.path), spaces, "tank").labels(percepts), asked)


@pytest.mark.parametrize("kept", [Tank], indirect=True)
@pytest.mark.parametrize("other", [{"track": "target=level"}, {"lags": 1}])
def test_fine_tuning_needs_the_same_added_features(kept, other):
    with pytest.raises(InputError, match=re.escape("was trained with track ['level=target'], lags 2")):
        jaxdaw.train(Keeper(), env="tracked_tank:Tank", init_from=kept[0].path, **STATE | other)


@pytest.mark.parametrize("kept", [Tank], indirect=True)
def test_a_log_gets_the_features_that_play_would_have_had(kept, tmp_path):
    run, _ = kept
    run.evaluate(3, trace=tmp_path / "log.csv")
    settings = {"data": str(tmp_path / "log.csv"), **STATE}
    with pytest.raises(InputError, match="rate_limit is set, but a policy that learns from a log"):
        build_config("bc", settings)
    plan = make_plan(build_config("bc", settings | {"rate_limit": ()}), {})
    observations, added = plan.program.source.steps.observation
    starts = plan.task.dataset.starts
    assert len(starts) == 3
    for row in range(len(added)):
        start = starts[starts <= row].max()
        # With no environment, the resting action is the log's own.
        close(added[row, :9], features_by_hand(np.asarray(observations[start : row + 1]))[:9], 1e-4)
        if row > start:
            close(added[row, 9], observations[row, 2], 1e-4)


@pytest.mark.parametrize(
    ("env", "settings", "wanted"),
    [
        ("tracked_tank:Tank", {"track": "0=1"}, ("linear", 7)),
        ("tracked_tank:HostTank", {"track": "0=1", "agent.max_nodes": 31}, ("linear", 31)),
        ("tracked_tank:Tank", {"lags": 1}, ("constant", 31)),
        ("CartPole-v1", {"track": "0=0.0"}, ("constant", 31)),
    ],
)
def test_a_tree_search_that_tracks_with_a_continuous_action_has_linear_leaves(env, settings, wanted):
    config, _ = read_request("tree-search", {"env": env, **settings})
    assert (config.agent.leaves, config.agent.max_nodes) == wanted


def tree_policy(root, spaces, leaf_terms=0):
    outputs = spaces.mask_size if spaces.masked else 1
    tree = SparseTrees.blank(1, 7, 2, outputs, leaf_terms).holding([root])
    return with_state(TreePolicy(jax.device_put(tree), spaces.action, 3, spaces.masked), spaces)


def tank_tree():
    spaces = widened(TANK, **STATE | {"track": "level=target,level=0.25"})
    place = spaces.feature_names.index
    summing = Leaf((5.0,), (((place("error_sum(level=target)"), 2.0), (place("previous(valve, 2)"), -0.1)),))
    lagged = Split(Below(((place("previous(level, 2)"), 1.0),), 0.1), Leaf((2.0,)), Leaf((8.0,)))
    return tree_policy(Split(Below(((place("error_change(level=0.25)"), 1.0),), 0.2), summing, lagged), spaces, 2)


def cards_tree():
    spaces = widened(CARDS, track="speed[0]=speed[1]", lags=1)
    place = spaces.feature_names.index
    repeats = Split(Among(place("previous(action)"), 2, 2), Leaf((1.0, 0.0)), Leaf((0.0, 1.0)))
    by_speed = Split(Below(((place("previous(speed[1])"), 1.0),), 0.0), Leaf((1.0, 0.0)), Leaf((0.0, 1.0)))
    return tree_policy(Split(Among(place("previous(suit)"), 5, 6), repeats, by_speed), spaces)


@pytest.mark.parametrize("make", [tank_tree, cards_tree])
@pytest.mark.parametrize(("format", "write"), [("python", as_python)])
def test_a_trees_source_keeps_its_state_and_one_that_does_not_is_found_out(make, format, write):
    policy = make()
    own = policy.spaces.own
    cases = [case._replace(first=index % 20 == 0) for index, case in enumerate(drawn(own, [])[:100])]
    forest = policy.forest(own)
    assert re.search(r"agrees with the policy on (\d+) of \1 ", compare(policy, own, cases, format, write(forest)))
    if make is tank_tree:
        unclamped = dataclasses.replace(forest.spaces, added=dataclasses.replace(forest.spaces.added, sum_limit=1))
        with pytest.raises(RunError, match="disagrees"):
            compare(policy, own, cases, format, write(dataclasses.replace(forest, spaces=unclamped)))


@pytest.mark.parametrize("make", [tank_tree, cards_tree])
def test_a_trees_c_keeps_its_state_and_its_if_statements(make, monkeypatch):
    monkeypatch.setenv("CC", " ".join(["cc", *STRICT]))
    policy = make()
    own = policy.spaces.own
    files = as_c_files(policy, own, "")
    assert re.search(r"agrees with the policy on (\d+) of \1 ", compare(policy, own, [], "c", files))
    assert re.search(r"if \(x\[\d+\] < \S+\) { /\* previous\(", files.definitions)


def test_a_trees_text_and_picture_say_what_the_added_features_are():
    forest = tank_tree().forest(TANK)
    assert as_text(forest).startswith("if error_change(level=0.25) < 0.2:\n")
    for shown in (as_text(forest), as_svg(forest)):
        assert "error(level=target) is target - level." in shown
        assert "previous(x) is x a step ago" in shown
        assert "changes by at most 0.75 in a step" in shown
