from pathlib import Path
from xml.etree import ElementTree

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from dense_tree import dense_route, sorted_entmax
from helpers import SMALL_PPO, arrays, close, quickly
from sklearn.tree import DecisionTreeClassifier
from toy_envs import Quiz

import jaxdaw
from jaxdaw.agents.diagnostics.trees import cohens_d
from jaxdaw.core.normalisation import Normaliser, RunningMeanStd
from jaxdaw.core.spaces import Box
from jaxdaw.networks.trees.cart import CartTrees
from jaxdaw.networks.trees.hard import HardTrees
from jaxdaw.networks.trees.soft import SoftTrees
from jaxdaw.runs.execution.plan import make_plan
from jaxdaw.settings.sources import build_config

KEY, BOX = jax.random.key(0), (Box((3,), "float32", (-9.0,), (9.0,)),)
SAMPLES = np.float32(np.random.default_rng(0).normal(size=(200, 3)))
RAW = Normaliser((None,))


def soft_tree(outputs, **settings):
    return quickly(lambda: SoftTrees(BOX, outputs, jaxdaw.SoftTree(**settings), KEY))()


@quickly
def soft_and_hard_outputs(model, normaliser, samples):
    return model(normaliser((samples,))), model.hardened(normaliser)((samples,))


def test_a_soft_tree_and_its_gradient_follow_the_formula():
    model = soft_tree(2, depth=3, temperature=0.5)

    def by_formula(model):
        margins = (SAMPLES @ sorted_entmax(model.feature_logits / 0.5).T - model.biases) / 0.5
        left = sorted_entmax(jnp.stack([margins, 0 * margins], axis=-1))[..., 0]

        def mix(node):
            if node >= 7:
                return model.leaves[node - 7]
            return left[:, node, None] * mix(2 * node + 1) + (1 - left[:, node, None]) * mix(2 * node + 2)

        return jnp.sin(mix(0)).mean()

    ours = jax.jit(jax.value_and_grad(lambda model: jnp.sin(model((SAMPLES,))).mean()))(model)
    jax.tree.map(lambda a, b: close(a, b, 1e-6), ours, jax.jit(jax.value_and_grad(by_formula))(model))
    assert np.abs(ours[1].feature_logits).max() > 1e-4


def test_a_cold_soft_tree_equals_its_plain_form_in_raw_units():
    model = soft_tree(2, depth=4, temperature=1e-6)
    normaliser = Normaliser((RunningMeanStd(np.float32(9), np.float32([0.5, -1, 0]), np.float32([0.25, 4, 1])),))
    close(*soft_and_hard_outputs(model, normaliser, SAMPLES))


def test_hardening_divides_the_bias_by_the_kept_weight():
    shapes = jax.eval_shape(lambda: SoftTrees(BOX, 1, jaxdaw.SoftTree(depth=1), KEY))
    weights = map(np.float32, [[[-9, 1, 0]], [0.8307], [[10], [20]], 1])
    model = jax.tree.unflatten(jax.tree.structure(shapes), weights)
    _, hard = soft_and_hard_outputs(model, RAW, np.float32([[0, 1.01, 0], [0, 0.99, 0]]))
    assert np.ravel(hard).tolist() == [10, 20]


def test_cloning_one_hot_labels_is_scikit_learns_classifier():
    labels = (SAMPLES @ [1, -2, 0.5] > 0).astype(int) + (SAMPLES[:, 0] > 1)
    model = CartTrees.blank(BOX, 3, jaxdaw.Cart(max_nodes=None, max_depth=2)).fitted(SAMPLES, np.eye(3)[labels])
    reference = DecisionTreeClassifier(max_depth=2).fit(SAMPLES, labels)
    edges = np.float32(reference.tree_.threshold)[:, None] * np.ones(3, np.float32)
    points = np.concatenate([SAMPLES + np.float32(0.1), edges, np.nextafter(edges, 9), np.nextafter(edges, -9)])
    for outputs in soft_and_hard_outputs(model, RAW, points):
        close(outputs, reference.predict_proba(points))


def test_a_fitted_tree_gets_sympols_gradient():
    rng = np.random.default_rng(0)
    logits, thresholds, leaves = (np.float32(rng.normal(size=shape)) for shape in [(7, 3), (7, 3), (8, 2)])
    tested = logits.argmax(axis=1)
    complete = quickly(lambda: HardTrees.complete(tested[None], thresholds[None, range(7), tested], leaves[None], BOX))
    hard = jax.device_get(complete())
    wiring = np.concatenate([hard.tested[..., None], hard.children], axis=-1, dtype=np.float32)
    # The walk is allowed more levels than the tree has, as it is for a tree's shorter branches.
    ours = quickly(jax.grad(lambda tree: jnp.sin(tree((SAMPLES,))).mean()))(
        CartTrees(wiring, hard.thresholds, hard.values, spaces=BOX, depth=5)
    )
    dense = quickly(jax.grad(lambda w: jnp.sin(dense_route(logits, *w, SAMPLES)).mean()))((thresholds, leaves))
    ours, dense = jax.device_get((ours, dense))
    close(ours.thresholds[0], [*dense[0].sum(axis=1), *[0] * 8], 1e-6)
    close(ours.leaves[0, 7:], dense[1], 1e-6)
    assert not ours.wiring.any() and np.abs(ours.thresholds).max() > 1e-3


def test_cohens_d_by_hand():
    first, second = np.array([2.0, 4, 6]), np.array([0.0, 1, 2])
    close(cohens_d(first.mean(), first.std(), second.mean(), second.std(), episodes=3), 3 / 2.5**0.5)
    assert (cohens_d(5, 0, 5, 0, episodes=3), cohens_d(5, 0, 4, 0, episodes=3)) == (0, None)


def test_a_soft_tree_is_scored_and_drawn_both_ways(command):
    agent = SMALL_PPO | {"actor": {"depth": 2}, "critic": {"kind": "soft", "depth": 2}}
    options = {"steps": 640, "eval_steps": 320, "outputs_at_evaluations": True}
    run = jaxdaw.train("sdt", env="CartPole-v1", agent=agent, out="run", **options)
    row = run.evaluations()[-1]
    assert run.summary["eval_return_hard"] == [row["return_mean_hard"]]
    assert row["return_mean_hard"] == pytest.approx(run.evaluate(200, name="hard").returns.mean(), rel=0.3)
    figures = (row[name] for name in ("return_mean", "return_std", "return_mean_hard", "return_std_hard"))
    assert run.summary["cohens_d"] == [cohens_d(*figures, episodes=20)]
    for folder in ("run/outputs", "run/outputs/320"):
        assert len(ElementTree.parse(f"{folder}/soft_tree-0.svg").findall("{*}rect")) == 1 + 7
    status, _, errors = command("export", "run")
    assert status == 2 and "--policy hard" in errors
    assert command("export", "run", "--policy", "hard")[1] == Path("run/outputs/tree-0.txt").read_text()


def test_a_distilled_tree_learns_within_its_budget():
    agent = {"tree.max_nodes": 15, "rounds": 4, "samples": 9000, "teacher": {"rollout_ticks": 64}}
    options = {"env": "CartPole-v1", "steps": 100_000, "agent": agent}
    jaxdaw.train("distil", out="run", callback=lambda progress: progress.steps > 30_000, **options)
    with pytest.warns(jaxdaw.RunWarning, match="untrained until step 64,"):
        jaxdaw.export("run")
    summary = jaxdaw.resume("run").summary
    # Random play scores 22. So small a tree scores from 150 to 500, by seed and by rounding.
    assert (
        summary["eval_return"][0] > 100
        and summary["eval_return_teacher"][0] > 300
        and 3 <= summary["tree_nodes"][0] <= 15
    )
    assert summary["teacher_steps"] == [118 * 512] and summary["updates"] == (118 + 48) * 32
    assert np.abs(arrays("run")["state-0.safetensors", "agent.student.learner.actor_optimiser.inner.mu"]).max() > 0


def test_cloning_fits_the_teachers_greedy_actions_on_a_host_environment():
    agent = {"teacher": SMALL_PPO, "teacher_share": 0.8, "tree.per_action": True}
    run = jaxdaw.train("sa-dt", env=lambda: Quiz("discrete", "box"), steps=600, seeds=2, agent=agent)
    for seed in run.seeds:
        tree, teacher = run.policy(seed), run.policy(seed, name="teacher")
        close([tree(10), tree(11)], [teacher(10), teacher(11)])
        assert (tree(10) != tree(11)).all()
    with pytest.raises(jaxdaw.InputError, match="more steps would do nothing"):
        jaxdaw.resume(run.path, steps=2000, env=lambda: Quiz("discrete", "box"))
    assert run.summary["tree_nodes"] == [6, 6] and "action[1] = " in jaxdaw.export(run)


def test_rounding_up_the_teacher_leaves_imitation_its_share():
    plan = make_plan(build_config("sa-dt/pendulum-paper", {"steps": 200_000}), {})
    assert [plan.steps_at(tick) for tick in (*plan.budget.stage_ends, plan.ticks)] == [49 * 4096 + 2472] * 2


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--agent.refine-share 0.4", "leaves no steps for imitation"),
        ("--agent.tree.per-action", "needs continuous actions"),
        ("--agent.samples 2e9", "agent.samples"),
        ("--agent.tree.max-nodes none --agent.tree.max-depth 30", "Lower agent.tree.max_nodes"),
    ],
)
def test_bad_distilling_is_refused(command, flags, message):
    status, _, errors = command("train", "distil", "--env", "CartPole-v1", *flags.split())
    assert status == 2 and message in errors and not Path("runs").exists()
