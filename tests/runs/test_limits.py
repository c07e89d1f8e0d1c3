"""Limits are judged alike in training and in every loop that plays, and they come before return."""

import math

import jax.numpy as jnp
import numpy as np
import pytest
from helpers import arrays, close
from tracked_tank import TICKS, HostTank, Keeper, Tank

import jaxdaw
from jaxdaw.agents.tree_search.limits_first import limits_first
from jaxdaw.core.limits import LimitedEpisodes, Limits, breach_of, excess_of, limit_figures
from jaxdaw.core.limits.multiplier import Multipliers
from jaxdaw.core.steps import Episodes
from jaxdaw.envs.registry import open_env, with_limits
from jaxdaw.errors import InputError
from jaxdaw.policies.outside import OutsidePlayer, open_outside
from jaxdaw.runs.evaluation.recording import Request, record
from jaxdaw.runs.limits import none_holds
from jaxdaw.runs.play_off import play_off
from jaxdaw.settings import agents

LIMITS = ["sum(wear) + sum(max(valve - 5, 0)) <= 3"]
RUN = {"steps": 2 * TICKS, "schedule_steps": 2 * TICKS, "eval_steps": 2 * TICKS, "eval_episodes": 3, "keep_best": False}


class Worn(Tank):
    limits = ("4 <= level <= 12",)

    def info(self, state):
        return {"wear": state[2] / 8, "zones": state[:2]}


class HostWorn(HostTank):
    limits = Worn.limits

    def step(self, action):
        *result, _ = super().step(action)
        return *result, {"wear": self.state[2] / 8, "zones": self.state[:2]}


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
    return jaxdaw.train(Keeper(), env=request.param, out=tmp_path_factory.mktemp("worn") / "run", limits=LIMITS, **RUN)


def test_an_agent_sees_the_totals_and_pays_only_for_an_excess(run):
    kept = ("agent.after", "agent.before")
    stored = {name[6:]: array[:, 0] for (_, name), array in arrays(run.path).items() if name.startswith(kept)}
    totals = np.zeros(2)
    costs = {True: [], False: []}
    for tick, (level, target, valve) in enumerate(stored["after.observation.0"]):
        totals *= not stored["before.first"][tick]
        totals += [valve / 8, max(valve - 5, 0)]
        close(stored["after.observation.1"][tick], totals)
        is_broken = bool(totals.sum() > 3 or not 4 <= level <= 12)
        costs[is_broken].append(-abs(level - target) - stored["after.reward"][tick])
    assert min(costs[True]) > 0
    assert costs[False] == [0] * max(len(costs[False]), 1)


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
    results = limits_first(returns, excess, np.arange(6) < 5)
    assert np.argsort(-results[:5].mean(axis=1)).tolist() == [0, 1, 2, 3, 4]
    assert results[0].tolist() == returns[0].tolist()
    assert not any(breach_of(np.tile(excess[1], (128, 1))))


def test_a_play_off_goes_to_the_policy_that_keeps_the_limits():
    def play(policy, tick):
        mean, excess = policy
        episodes = Episodes(np.full(20, mean), np.ones(20, int), np.ones(20, bool))
        # Only the last round shows a breach.
        return LimitedEpisodes.of(episodes, np.full((20, 1), excess if tick == 2**31 - 6 else -1.0))

    assert play_off((9.0, 0.1), (1.0, -1.0), play).winner == "best"
    assert play_off((9.0, 0.0), (1.0, -1.0), play).winner == "last"


def test_a_multiplier_rises_while_episodes_break_its_limit_and_falls_while_none_does():
    multipliers = Multipliers.initial(2).with_sizes(
        jnp.array([3.0, -3.0]), jnp.array([[4.0, -1], [0, -1]]), jnp.int32(1)
    )
    close(multipliers.severity(jnp.array([[4.0, 0]])), [[0.5 + math.log(2), 0]])
    later = multipliers.with_episodes(jnp.array([[1.0, -1]]), jnp.array([True]), jnp.int32(10))
    rising, falling = later.values(jnp.array([False, False]))
    assert rising > 3 > falling
