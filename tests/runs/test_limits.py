"""Limits are judged alike in training and in every loop that plays, and they come before return."""

import math
import re

import jax.numpy as jnp
import numpy as np
import pytest
from helpers import arrays, close, same, trained
from tracked_tank import TICKS, HostWorn, Keeper, Worn

import jaxdaw
from jaxdaw.agents.pid import hard_starts
from jaxdaw.agents.tree_search.limits_first import limits_first
from jaxdaw.cli.main import main
from jaxdaw.core.limits import LimitedEpisodes, Limits, breach_of, excess_of, limit_figures
from jaxdaw.core.limits.multiplier import Multipliers
from jaxdaw.core.policy_state import agent_spaces
from jaxdaw.core.steps import Episodes
from jaxdaw.envs.registry import open_env, with_limits
from jaxdaw.errors import InputError, RunError, RunWarning
from jaxdaw.exports.c.files import as_c_files
from jaxdaw.exports.python_source import as_python
from jaxdaw.exports.verifying import compare
from jaxdaw.networks.trees.plain import Leaf
from jaxdaw.networks.trees.sparse import SparseTrees
from jaxdaw.policies.outside import OutsidePlayer, open_outside
from jaxdaw.policies.stateful import with_state
from jaxdaw.policies.tree import TreePolicy
from jaxdaw.runs.evaluation.recording import Request, record
from jaxdaw.runs.limits import none_holds
from jaxdaw.runs.play_off import play_off
from jaxdaw.settings import agents
from jaxdaw.settings.config import Config

LIMITS = ["sum(wear) + sum(max(valve - 5, 0)) <= 3"]
RUN = {"steps": 2 * TICKS, "schedule_steps": 2 * TICKS, "eval_steps": 2 * TICKS, "eval_episodes": 3, "keep_best": False}


def excess_by_hand(reached):
    """Each observation shows the valve that led to it."""
    level, _, valve = np.array(reached, float).T
    return [max(4 - level.min(), level.max() - 12), (valve / 8 + np.maximum(valve - 5, 0)).sum() - 3]


@pytest.fixture(scope="module", autouse=True)
def registered():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(agents._BUILT_IN, "keeper", Keeper)
        yield


@pytest.fixture(scope="module", params=[Worn, HostWorn])
def run(request, tmp_path_factory):
    env = f"tracked_tank:{request.param.__name__}"
    return jaxdaw.train(Keeper(), env=env, out=tmp_path_factory.mktemp("worn") / "run", limits=LIMITS, **RUN)


def test_an_agent_sees_the_totals_and_pays_only_for_an_excess(run):
    kept = ("agent.after", "agent.before", "agent.truncated", "agent.terminated")
    stored = {name[6:]: array[:, 0] for (_, name), array in arrays(run.path).items() if name.startswith(kept)}
    totals = np.zeros(2)
    costs = {True: [], False: []}
    for tick, (level, target, valve) in enumerate(stored["after.observation.0"]):
        totals *= not stored["before.first"][tick]
        totals += [valve / 8, max(valve - 5, 0)]
        close(stored["after.observation.1"][tick], totals)
        is_broken = bool(totals.sum() > 3 or not 4 <= level <= 12)
        costs[is_broken].append(-abs(level - target) - stored["after.reward"][tick])
    assert stored["terminated"][stored["truncated"]].min(), "Nothing is bootstrapped past the end of a total."
    assert min(costs[True]) > 0
    assert min(costs[False]) == 0


def test_every_loop_gives_the_excess_worked_by_hand(run):
    env = run.contents.open_env()
    request = Request(3, 100, trajectories=3, features=range(3))
    rule = OutsidePlayer(open_outside(lambda seen: [7 - seen[0] / 5], env.spaces))
    for player in (rule, run.contents.player(0, "main", 0)):
        recording = record(env, player, request)
        by_hand = [excess_by_hand([*each.features[1:], each.final]) for each in recording.trajectories]
        close(excess_of(recording.episodes), by_hand)


def test_the_summary_says_which_limits_were_broken(run):
    assert list(run.summary["limits"]) == [*Worn.limits, *LIMITS]
    assert run.summary["limits"][LIMITS[0]]["broken_share"] == [run.evaluations()[-1]["limit2_broken_share"]]
    assert run.summary["breaking_seeds"] == [0]
    assert f"No policy was found that keeps the limits. Seed 0 breaks {Worn.limits[0]} in" in none_holds(run.summary)


def test_a_loaded_policy_must_be_given_what_it_adds_up(run):
    request = Request(1, 100, trajectories=1, features=range(3))
    (episode,) = record(run.contents.open_env(), run.contents.player(0, "main", 0), request).trajectories
    policy = run.policy()
    actions = [policy(seen, info={"wear": seen[2] / 8, "other": "text"}) for seen in episode.features]
    close(actions, episode.actions)
    for info in (None, {"waer": 1}, {"wear": np.nan}):
        with pytest.raises(InputError, match="'wear'"):
            policy(episode.final, info=info)
    policy.reset()
    close(policy(episode.features[0]), actions[0])


def test_a_resumed_run_is_the_unbroken_one_and_its_exports_agree(run, tmp_path):
    if run.config.env != "tracked_tank:Worn":
        return
    half = jaxdaw.train(
        Keeper(), env=run.config.env, out=tmp_path / "half", limits=LIMITS, **RUN | {"steps": TICKS + 6}
    )
    with pytest.warns(RunWarning, match="breaks a limit for these seeds: 0"):
        resumed = jaxdaw.resume(half.path, steps=2 * TICKS)
    assert same(trained(resumed.path), trained(run.path))
    for format in ("c", "onnx"):
        jaxdaw.export(run, format=format, verify=True)


def test_a_trees_sources_keep_its_totals():
    summand = "-min(wear, 0.9, valve) ** 2 / sqrt(level) + (2 < target <= 9) * abs(log(exp(level / 9)))"
    own = with_limits(open_env(Worn), [f"sum({summand}) <= 3"]).spaces
    spaces = agent_spaces(own, Config(rate_limit=2))
    leaf = Leaf((5.0,), (((4, 0.25),),))
    assert spaces.feature_names[4] == f"sum({summand})"
    policy = with_state(TreePolicy(SparseTrees.blank(1, 1, 1, 1, 1).holding([leaf]), own.action, 1, False), spaces)
    for format, content in (("python", as_python(policy.forest(own))), ("c", as_c_files(policy, own, ""))):
        assert re.search(r"agrees with the policy on (\d+) of \1 ", compare(policy, own, [], format, content))
    with pytest.raises(RunError, match="disagrees"):
        compare(policy, own, [], "python", as_python(policy.forest(own)).replace("info[0]", "0"))


@pytest.mark.parametrize("env", [Worn, HostWorn])
@pytest.mark.parametrize(
    ("limit", "problem"),
    [("levl <= 1", "Unknown name 'levl'. Did you mean 'level'"), ("zones <= 1", "not as one number")],
)
def test_a_name_that_the_environment_lacks_is_refused(env, limit, problem):
    with pytest.raises(InputError, match=problem):
        with_limits(open_env(env), [limit])


def test_a_missing_entry_does_not_count_and_a_formula_with_no_value_is_broken():
    texts = ["wear <= 1", "sum(wear + 1) <= 5", "sqrt(target) <= 9", "observation[2] - action >= 0"]
    limits = Limits.of(with_limits(open_env(Worn), texts).spaces)
    reached = np.float32([[5, 1, 2], [13, -1, 3]])
    excess = limits.of_episode([reached], np.float32([[2], [1]]), {"wear": np.float32([np.nan, 0.5])})
    close(excess, [1, -0.5, -3.5, 1e30, 0])


def test_the_figures_of_a_limit():
    assert limit_figures(np.full(200, -1.0)) == pytest.approx(
        {"broken_share": 0, "upper_bound": 1 - 0.05 ** (1 / 200), "worst_excess": 0}
    )
    # One of two or fewer has a chance of 1 - p ** 2.
    assert limit_figures(np.array([0, 2.5])) == pytest.approx(
        {"broken_share": 0.5, "upper_bound": math.sqrt(0.95), "worst_excess": 2.5}
    )


def test_a_race_puts_limits_before_return_and_leaves_room_for_further_starts():
    #                  far inside   near the edge  once broken  always broken  worse    not racing
    excess = np.array([[-9, -9.1], [-0.1, -1], [1, -9], [1, 1], [2, 2], [5, 5]])[..., None]
    returns = np.arange(12.0).reshape(6, 2) - 3
    for breeds, order in ((True, [0, 1, 2, 3, 4]), (False, [1, 0, 2, 3, 4])):
        results = limits_first(returns, excess, np.arange(6) < 5, breeds=breeds)
        assert np.argsort(-results[:5].mean(axis=1)).tolist() == order
        assert results[0].tolist() == returns[0].tolist()
    mending = limits_first(returns, excess, np.arange(6) < 5, breeds=False, mendable_share=0.5)
    assert np.argsort(-mending[:5].mean(axis=1)).tolist() == [2, 1, 0, 3, 4]
    assert breach_of(excess[1]) == (0, 0, pytest.approx(-0.1 + 0.9 * math.log(1024 / 2)))


def test_a_law_replays_its_hardest_start_which_counts_only_if_it_breaks_the_limit():
    seeds = np.arange(10, 14, dtype=np.uint32)
    hard = hard_starts.hardest(seeds, np.array([[-3.0], [-2], [-1], [-4]]))
    assert hard_starts.replaying(seeds + 10, hard).tolist() == [20, 12, 21, 22]
    assert hard_starts.keeping(seeds + 10, hard).tolist() == [20, 21, 22, 12]
    excess = np.array([[-3, -0.1, -2], [-3, 0.1, -2]])[..., None]
    assert hard_starts.counted_if_broken(excess)[:, 1, 0].tolist() == [-3, 0.1]


def test_a_play_off_goes_to_the_policy_that_keeps_the_limits():
    def play(policy, tick):
        mean, excess = policy
        episodes = Episodes(np.full(20, mean), np.ones(20, int), np.ones(20, bool))
        # Only the last round shows a breach.
        return LimitedEpisodes.of(episodes, np.full((20, 1), excess if tick == 2**31 - 6 else -1.0))

    assert play_off((9.0, 0.1), (1.0, -1.0), play).winner == "best"
    assert play_off((9.0, 0.0), (1.0, -1.0), play).winner == "last"


def test_a_multiplier_rises_while_episodes_break_its_limit_and_falls_while_none_does():
    excess = jnp.array([[4.0, 0]])
    multipliers = Multipliers.initial(2).with_rewards(jnp.array([3.0, -3.0]), jnp.int32(1)).with_steps(excess, excess)
    for is_total, severity in ((False, 0.5 + math.log(3)), (True, 3 + 2)):
        close(multipliers.cost(2 * excess, jnp.sign(excess), jnp.array([is_total] * 2)), [3 * severity])
    rising, falling = multipliers.with_episodes(jnp.array([[1.0, -1]]), jnp.array([True]), jnp.int32(10)).values
    assert rising > 3 > falling


def test_a_strong_multiplier_charges_before_the_limit_but_leaves_most_of_the_room():
    ones = jnp.ones(2)
    multipliers = Multipliers(ones, ones, usual_excess=ones, usual_room=jnp.array([100.0, 4.0]), reward_moments=ones)
    close(multipliers.charged(jnp.array([[-3, -3], [-0.5, -0.5], [0, 0]])), [[0, 0], [1.5, 0.5], [0, 0]])


def test_the_command_fails_if_a_search_finds_no_rule_that_holds(tmp_path, capsys):
    flags = ["--env", "tracked_tank:Worn", "--generations", "1", "--episodes", "2", "--range", "gain=0,1"]
    assert main(["tune", "tracked_tank:opening", *flags, "--limit", "max(valve, 0) < 1", "--out", str(tmp_path)]) == 1
    assert "Seed 0 breaks max(valve, 0) < 1 in 100% of its episodes" in " ".join(capsys.readouterr().err.split())
