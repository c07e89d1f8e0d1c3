import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import close, quickly

from jaxdaw import TreeSearch
from jaxdaw.agents.tree_search.agent import TreeSearchAgent
from jaxdaw.agents.tree_search.blending import blended
from jaxdaw.agents.tree_search.grammar import Grammar, tidied
from jaxdaw.agents.tree_search.imitation import Imitator
from jaxdaw.agents.tree_search.phases import end_stage
from jaxdaw.agents.tree_search.race import Race
from jaxdaw.agents.tree_search.rollouts import STARTS, Rollouts
from jaxdaw.agents.tree_search.rounding import rounded
from jaxdaw.agents.tree_search.search import Search
from jaxdaw.agents.tree_search.selection import Scored, best_of_each_size
from jaxdaw.agents.tree_search.state import Phase
from jaxdaw.core.clock import Clock
from jaxdaw.core.spaces import Box, Choices, Spaces
from jaxdaw.core.steps import Percept, Transition
from jaxdaw.networks.trees.features import Column
from jaxdaw.networks.trees.interpreter import answers, nodes_reached
from jaxdaw.networks.trees.plain import Among, Below, Leaf, Split
from jaxdaw.networks.trees.sparse import SparseTrees

COLUMNS = (Column("kelvin"), Column("flow"), Column("noise"), Column("hour", range(24)))
TWO, POWER = Choices((), "int64", (2,), (0,)), Box((1,), "float32", (-100.0,), (100.0,))
RNG = np.random.default_rng(0)
X = np.column_stack([RNG.normal([293, 0, 0], [1, 0.01, 1], (4000, 3)), RNG.integers(24, size=4000)])
A, B = Leaf((0.0,)), Leaf((1.0,))


def test_copies_take_jobs_and_their_starts_in_order():
    @quickly
    def tick(rollouts, rewards, ended):
        abandoned, seeds = rollouts.restarts(jnp.int32(0), 99)
        steps = Transition(None, None, Percept((), None, rewards, ended), ended, abandoned)
        return rollouts.after(steps), abandoned, seeds

    def step(rollouts, rewards, ended):
        return jax.device_get(tick(rollouts, np.float32(rewards), np.array(ended, bool)))

    rollouts = jax.device_get(Rollouts.empty(SparseTrees.blank(3, 1, 1, 1, 1), 3, jnp.zeros(STARTS, jnp.uint32)))
    racing = np.array([True, True, False])
    rollouts, abandoned, seeds = step(
        rollouts.with_candidates([A, B], 1000 + np.arange(STARTS, dtype=np.uint32)).queueing(racing),
        [9, 9, 9],
        [0, 0, 0],
    )
    assert abandoned.all() and seeds.tolist() == [1000, 1000, 1001] and np.isnan(rollouts.returns).all()
    assert rollouts.jobs.tolist() == [0, STARTS, 1]
    rollouts, abandoned, seeds = step(rollouts, [1, 2, 3], [0, 1, 1])
    assert not abandoned.any() and seeds.tolist() == [1001, 1002, 1002] and rollouts.jobs.tolist() == [0, STARTS + 1, 2]
    rollouts, *_ = step(rollouts, [4, 5, 6], [0, 1, 0])
    # The first tree's first episode is still on, so the shorter ones after it do not count yet.
    assert rollouts.results(racing).size == 0
    rollouts, *_ = step(rollouts.queueing(racing), [10, 0, 0], [1, 0, 0])
    assert rollouts.results(racing)[:2].tolist() == [[15, 3], [2, 5]]
    assert rollouts.jobs.tolist() == [3, STARTS + 2, 2]
    assert rollouts.queueing(np.array([False, True, False])).jobs.tolist() == [-1, STARTS + 2, -1]


def test_rows_are_sent_down_a_tree_in_their_own_precision():
    tree = Split(Below(((0, 1.0), (1, 1.0)), 1.0), A, Split(Among(1, 2, 3), A, B))
    x = np.array([[1, -1e-9], [0, 3], [0, 4]])

    def reached(x):
        return {path: rows.tolist() for path, node, rows in nodes_reached(tree, x) if isinstance(node, Leaf)}

    assert reached(x) == {(True,): [0], (False, True): [1], (False, False): [2]}
    assert reached(np.float32(x)) == {(True,): [], (False, True): [1], (False, False): [0, 2]}


def test_a_race_drops_by_paired_differences():
    luck = np.arange(8) * 100.0
    results = np.array([luck, luck - 1 - 0.1 * (np.arange(8) % 2), luck + [30, -31] * 4, luck - 500, luck * np.nan])
    race = Race.empty(5).restarted([0, 0, 0, 1]).scored(results)
    assert race.ranking() == [0, 2, 1, 3]
    assert race.thinned(results, by_group=False).racing.tolist() == [True, False, True, False, False]
    assert race.thinned(results, by_group=True).racing.tolist() == [True, False, True, True, False]
    assert race.halved().racing.tolist() == [True, False, True, True, False]


def test_imitation_finds_an_oblique_rule_with_a_range():
    chosen = np.where((X[:, 3] <= 6), True, X[:, 0] - 150 * X[:, 1] < 293.5)
    tree = Imitator(Grammar(COLUMNS, TWO, False, 2, 0, 5), X, np.eye(2)[chosen * 1], RNG).fitted(5)
    tests = {type(node.test): node.test for node in (tree, tree.yes, tree.no) if isinstance(node, Split)}
    assert tests[Among] in (Among(3, 0, 6), Among(3, 7, 23))
    agreement = np.mean(answers(tests[Below], X) == (X[:, 0] - 150 * X[:, 1] < 293.5))
    assert max(agreement, 1 - agreement) > 0.98 and sorted(dict(tests[Below].terms)) == [0, 1]


def test_imitation_finds_a_linear_leaf_with_no_spare_term():
    labels = (3 * (X[:, :1] - 293) - 500 * X[:, 1:2]) / 100
    leaf = Imitator(Grammar(COLUMNS, POWER, False, 1, 3, 5), X, labels, RNG).fitted(1)
    close([*leaf.values, *np.ravel(sorted(leaf.slopes[0]))], [-879, 0, 3, 1, -500])


def test_rounding_keeps_the_digits_that_the_spread_needs():
    grammar, test = Grammar(COLUMNS, POWER, False, 3, 1, 5), Below(((0, 1.0), (1, -151.7), (2, 0.004)), 293.4321)
    tree = Split(test, Leaf((41.37,)), Leaf((-878.6,), (((0, 2.998),),)))
    line = Leaf((-880.0,), (((0, 3.0),),))
    assert rounded(tree, grammar, X, 0.03) == Split(Below(((0, 1.0), (1, -150.0)), 293.4), Leaf((40.0,)), line)
    assert rounded(tree, grammar, X, 0.4).test == Below(((0, 1.0), (1, -200.0)), 293.0)


def test_a_blend_averages_only_like_with_like():
    trees = [Split(Below(((column, 1.0),), x), Leaf((x,)), B) for column, x in ((0, 1.0), (1, 50.0), (0, 3.0))]
    assert blended(trees, True) == Split(Below(((0, 1.0),), 2.0), Leaf((2.0,)), B)
    assert blended(trees, False).yes == Leaf((1.0,))


def test_tidying_merges_equal_leaves_with_their_visits():
    test = Below(((0, 1.0),), 0.0)
    tree = Split(test, Split(test, Leaf((0.0,), share=0.25), Leaf((0.0,), share=0.75)), Leaf((1.0,), share=0))
    assert tidied(tree, unvisited=False) == Split(test, A, B) and tidied(tree, unvisited=True).share == 1


@pytest.mark.parametrize(("unit", "cost"), [(1, 0), (1000, 0), (0.001, 1000)])
@pytest.mark.parametrize(
    ("lead", "nodes"),
    [
        pytest.param(np.eye(256)[0] * 20, 3, id="luck on one start"),
        pytest.param(np.eye(256)[0] * 5000, 5, id="a rare disaster avoided"),
        pytest.param(np.full(256, 0.08), 5, id="a slight gain on every start"),
    ],
)
def test_without_a_tolerance_only_a_slight_and_lucky_lead_is_given_up_for_fewer_nodes(lead, nodes, unit, cost):
    small = Split(Below(((0, 1.0),), 0.0), A, B)
    trees = {1: A, 3: small, 5: Split(Below(((1, 1.0),), 0.0), small, B)}
    returns = np.array([np.zeros(256), 500 - lead, np.full(256, 500)]) * unit - cost
    candidates = [Scored(tree, own.mean(), own) for tree, own in zip(trees.values(), returns, strict=True)]
    assert best_of_each_size(candidates, list(trees), tolerance=0)[-1] == trees[nodes]


@pytest.mark.parametrize(("episodes", "pruned"), [(31, False), (32, True)])
def test_the_tree_that_is_kept_loses_a_branch_that_many_episodes_never_took(episodes, pruned):
    settings = TreeSearch(max_nodes=5, envs=2, islands=1, population=4, stage_ticks=2)
    agent = TreeSearchAgent(settings, Spaces((POWER,), ((),), TWO, False), {})
    state = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), jax.eval_shape(agent.init, jax.random.key(0)))
    above, below = Below(((0, 1.0),), 5.0), Below(((0, 1.0),), -200.0)
    tree = Split(above, Split(below, B, A), B)
    rollouts = state.rollouts.with_candidates([tree], state.rollouts.seeds)
    rollouts.returns[0, :episodes], rollouts.trees.visits[0] = 1, [0, 0, 0, 60, 40]
    search = state.search._replace(phase=np.int32(Phase.CONFIRMING), race=state.search.race.restarted([0]))
    search, _ = end_stage(
        Search(search, rollouts, agent.pace, agent.grammar, Clock(100, 2, 100), X[:, :1], agent.fitness)
    )
    assert search.policies.root(-1) == (Split(above, A, B) if pruned else tree)
