import dataclasses
import re
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import jax
import numpy as np
import pytest
from exported import compiled_c
from helpers import SMALL_PPO, close, quickly
from promises.store_runs import HOME

import jaxdaw
from jaxdaw.core.normalisation import Normaliser
from jaxdaw.core.spaces import Box, Choices, Spaces
from jaxdaw.core.steps import Percept
from jaxdaw.exports.c.tree import as_c
from jaxdaw.exports.python_source import as_python
from jaxdaw.networks.encoder import flat_width
from jaxdaw.networks.trees.cart import CartTrees
from jaxdaw.networks.trees.hard import HardTrees
from jaxdaw.networks.trees.plain import plain_forest
from jaxdaw.networks.trees.svg import as_svg
from jaxdaw.networks.trees.sympol import SympolTrees
from jaxdaw.networks.trees.text import as_text
from jaxdaw.policies.actor import Actor, ActorPolicy, hardened

NAMES = ('say "hi" \\', "*/ int x; /* ??/", "<b>&\n'[0]\x00 é")
OBSERVED = (Box((2,), "float32", (-1.0,), (1.0,)), Choices((), "int64", (3,), (-1,)))
DISCRETE, MULTI = Choices((), "int64", (3,), (10,)), Choices((2,), "int64", (2, 3), (0, -1))
BOX = Box((1, 2), "float32", (0.0, -np.inf), (4.0, np.inf))


@pytest.mark.parametrize(
    ("action", "trees", "masked", "count"),
    [
        (DISCRETE, 1, False, 100_000),
        (BOX, 1, False, 100_000),
        (MULTI, 1, False, 5000),
        (DISCRETE, 1, True, 5000),
        (MULTI, 3, True, 5000),
        (DISCRETE, 3, False, 5000),
        (BOX, 3, False, 5000),
        pytest.param(BOX, 0, False, 100_000, id="a tree for each dimension"),
    ],
)
def test_python_and_c_act_as_the_policy_does(action, trees, masked, count):
    spaces = Spaces(OBSERVED, (("it's",), ("pair", 0)), action, masked, NAMES, NAMES if action is DISCRETE else ())
    if trees:
        settings = jaxdaw.Tree(depth=6, trees=trees)
        model = quickly(lambda: SympolTrees(OBSERVED, flat_width(action), settings, jax.random.key(1)))()
        model = jax.tree.map(lambda weights: 15 * np.asarray(weights), model)
    else:
        noise = np.random.default_rng(0).normal(size=(2, 300, 5))
        model = CartTrees.blank(OBSERVED, 2, jaxdaw.Cart(max_nodes=200, per_action=True))
        model = model.fitted(noise[0], noise[1, :, :2])
    policy = quickly(lambda model: hardened(ActorPolicy(Actor(model, action, 1.0), Normaliser.of(spaces, True))))(model)

    rng, thresholds = np.random.default_rng(0), np.ravel(policy.actor.model.thresholds)
    edges = [thresholds, np.nextafter(thresholds, -9), np.nextafter(thresholds, 9), thresholds * np.float64(1 - 1e-9)]
    numbers = np.where(
        rng.random((count, 2)) < 0.5, rng.choice(np.ravel(edges), (count, 2)), rng.normal(size=(count, 2))
    )
    choices = rng.integers(-1, 2, count)
    masks = rng.random((count, spaces.mask_size)) < 0.6 if masked else None
    percept = Percept((np.float32(numbers), np.int32(choices)), masks, None, None)
    expected = np.asarray(quickly(lambda policy, x: action.from_agent(policy(None, x, None)[1]))(policy, percept))
    assert len(np.unique(expected, axis=0)) > 2

    forest, module = policy.forest(spaces), {}
    exec(as_python(forest), module)
    observations = [{"it's": pair, "pair": (choice,)} for pair, choice in zip(numbers.tolist(), choices, strict=True)]
    close([module["act"](each, *([masks[row]] if masked else [])) for row, each in enumerate(observations)], expected)

    labels = " ".join(text.text for text in ElementTree.fromstring(as_svg(forest)).iterfind("{*}text"))
    assert all(name in labels for name in (*NAMES[:2], "<b>&\\n'[0]\\x00 é"))

    act, found = compiled_c(as_c(forest)), np.zeros(expected.shape, expected.dtype)
    for row, x in enumerate(np.column_stack([numbers, choices]).astype(np.float32)):
        arguments = [x.ctypes, *([masks[row].ctypes] if masked else [])]
        if action.shape:
            act(*arguments, found[row].ctypes)
        else:
            found[row] = act(*arguments)
    close(found, expected)


complete = jax.jit(HardTrees.complete, static_argnums=3)


def hand_made(tested, thresholds, actions):
    leaves = np.eye(3, 4, dtype=np.float32)[None, actions]
    spaces = Spaces(OBSERVED, ((0,), (1,)), DISCRETE, False, ("x", "y", "gear"), ("a", "b", "c"))
    return plain_forest(complete(np.array([tested]), np.float32([thresholds]), leaves, OBSERVED), spaces)


def test_pruning_drops_implied_tests_and_equal_branches():
    forest = hand_made([0, 0, 1], [0.5, 0.75, 0.1], [0, 1, 2, 2])
    assert (as_text(forest), forest.nodes) == ("if x < 0.5:\n    a\nelse:\n    c\n", 3)
    unnamed = dataclasses.replace(forest, spaces=dataclasses.replace(forest.spaces, action_names=()))
    assert "action 12" in as_text(unnamed)


def test_pruning_knows_that_a_choice_has_one_value():
    """The root and its left child rule out two gears, so the third is certain. On the right, one is known."""
    forest = hand_made([2, 3, 4, 4, 0, 0, 0], [0.5, 0.5, 0.5, 0.5, 0, 0, 0], [2, 0, 1, 1, 2, 2, 0, 1])
    assert as_text(forest) == "if gear is -1:\n    c\nelse:\n    if gear is 0:\n        b\n    else:\n        a\n"


def test_pruning_knows_that_one_flag_of_a_group_is_on_and_changes_no_action():
    flags = (Box((6,), "int8", (-1.0,), (1.0,)),)
    spaces = Spaces(flags, ((),), DISCRETE, False, tuple("abcxyz"), (), one_hot_groups=((0, 1, 2), (3, 4, 5)))
    rng, cases = np.random.default_rng(0), 2 * np.eye(4, 3, dtype=np.int8) - 1
    valid = np.array([[*first, *second] for first in cases for second in cases])
    choose = quickly(lambda hard: 10 + hard((valid,)).argmax(axis=1))
    for _ in range(20):
        splits = rng.integers(6, size=(1, 63)), np.float32(rng.choice([-1.5, -1, 0, 0.3, 1, 1.5], (1, 63)))
        hard = complete(*splits, np.float32(rng.normal(size=(1, 64, 4))), flags)
        forest, module = plain_forest(hard, spaces), {}
        exec(as_python(forest), module)
        assert list(map(module["act"], valid)) == choose(hard).tolist()
        # No leaf is left that a valid observation cannot reach.
        module = {}
        exec(re.sub(r"return \d+  #", lambda found: f"return {found.start()}  #", as_python(forest)), module)
        assert 2 * len(set(map(module["act"], valid))) - 1 == forest.nodes


def test_a_trained_tree_is_printed_drawn_and_exported(command):
    flags = "--steps 100000 --seed 5 --agent.actor.depth 4 --agent.critic.hidden 32 --out run"
    status, printed, _ = command("train", "sympol/cartpole", *flags.split())
    run = jaxdaw.load("run")
    text = Path("run/outputs/tree-5.txt").read_text()
    assert status == 0 and text in printed and "push_left" in text
    # Random play scores 22. So early, a tree's score still swings from one evaluation to the next.
    assert run.evaluations()[-1]["best_return_mean"] > 60
    assert run.summary["tree_nodes"] == [text.count("\n") - text.count("else:")]
    assert command("export", "run")[1] == text
    assert command("export", "run", "--format", "svg")[1] == Path("run/outputs/tree-5.svg").read_text()

    assert command("export", "run", "--seed", 5, "--out", "policy.py")[0] == 0
    points = np.random.default_rng(0).normal(scale=0.3, size=(200, 4)).tolist()
    script = f"import policy; print([policy.act(point) for point in {points}])"
    alone = subprocess.run([sys.executable, "-S", "-c", script], capture_output=True, text=True, check=True).stdout
    assert alone.strip() == str(list(map(run.policy(), points)))


def test_what_cannot_be_a_tree_is_refused(command):
    shutil.copytree(HOME / "format-2/ppo", "network")
    for arguments, message in [
        ("export network --format python", "is a neural network"),
        ("export network --format pyton", "Did you mean 'python'"),
        ("train sympol/cartpole --agent.actor.depth 30 --agent.actor.trees 100", "Lower the tree's depth"),
        ("train sdt --env CartPole-v1 --agent.actor.depth 24", "Lower the tree's depth"),
    ]:
        status, _, errors = command(*arguments.split())
        assert status == 2 and message in errors


def test_a_deep_tree_trains_with_a_tree_for_a_critic():
    agent = SMALL_PPO | {"actor": {"kind": "tree", "depth": 10}, "critic": jaxdaw.Tree(depth=2)}
    trainer = jaxdaw.Trainer("ppo", env="Pendulum-v1", agent=agent, steps=64)
    before = jax.jit(trainer.init)(0)
    after = jax.jit(trainer.train)(before)
    models = [(state.agent.learner.actor.model, state.agent.learner.critic) for state in (before, after)]
    for old, new in zip(*models, strict=True):
        assert all(
            (getattr(old, name) != getattr(new, name)).any() for name in ("thresholds", "feature_logits", "leaves")
        )
    assert after.diverged_at == 0
