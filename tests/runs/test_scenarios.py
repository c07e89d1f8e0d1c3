"""Training in scenarios, on a task where the best mean return and the best worst margin disagree."""

import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box

import jaxdaw
from jaxdaw.agents.common.worst_margin import WorstMargin
from jaxdaw.core.steps import Episodes
from jaxdaw.envs.draws import Draws
from jaxdaw.runs.execution.rebalancing import rebalanced
from jaxdaw.runs.play_off import play_off
from jaxdaw.settings.scenarios import Scenario

# The rule aims at 0. Aiming at x gains 8x in the one scenario, and loses x in the other.
SCENARIOS = {"Rich": {"gain": 8.0}, "Poor": {"gain": -1.0, "bonus": 100.0}, "Unseen": {"gain": 2.0, "held_out": True}}
TWO = Draws({"a": Scenario({}), "b": Scenario({})})


class Aim:
    observation_space = Box(0, 1, (1,))
    action_space = Box(-1, 1, (1,))

    def __init__(self, gain=0.0, bonus=0.0):
        self.gain, self.bonus = gain, bonus

    def reset(self, key):
        return (), jnp.zeros(1)

    def step(self, key, state, action):
        return (), jnp.zeros(1), self.bonus + self.gain * action[0], True


class HostAim(gymnasium.Env):
    observation_space = Aim.observation_space
    action_space = Aim.action_space
    __init__ = Aim.__init__

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), self.bonus + self.gain * float(action[0]), True, False, {}


def test_a_search_ranks_by_the_worst_margin_on_the_same_starts():
    fitness = WorstMargin(TWO, baseline=lambda seeds: -100.0 * TWO.scenario_of(seeds) + seeds % 7)
    starts = fitness.starts(5, np.random.default_rng(0), 8)
    in_b = TWO.scenario_of(starts[:4])
    assert in_b[:2].sum() == in_b[2:].sum() == 1
    baseline = fitness.baseline(starts[:4])
    returns = baseline + np.array([np.where(in_b, 9, -1), np.where(in_b, 1, 3)])
    worst = 0.95 * np.array([-1, 1]) + 0.05 * np.array([4, 2])
    np.testing.assert_allclose(fitness.of(returns, 5, starts).mean(axis=1), worst + baseline[in_b == 1].mean())


def test_shares_move_to_the_low_margin_and_a_fifth_stays_by_weight():
    weights = np.array([0.5, 0.5])
    margins = np.array([[3.0, 1.0], [3.0, 1.0]])
    focus = 1 / (1 + np.exp(2))
    np.testing.assert_allclose(rebalanced(weights, weights, margins, 1), [0.1 + 0.8 * focus, 0.9 - 0.8 * focus])


def test_a_play_off_against_a_baseline_goes_to_the_better_worst_margin():
    def play(returns, tick):
        return Episodes(jnp.array(returns), jnp.ones(2, int), jnp.ones(2, bool))

    result = play_off([9.0, -101.0], [1.0, -98.0], play, baseline=lambda tick: np.array([[0.0, -100.0]]))
    assert (result.winner, result.worst_margins) == ("best", [-1, 1])
    assert result.last_return > result.best_return


def test_a_law_holds_the_worst_margin_and_the_summary_has_each_scenarios(tmp_path):
    rule = jaxdaw.baseline(lambda observation: [0.0], HostAim, out=tmp_path / "rule")
    agent = {"envs": 8, "population": 8, "episodes": 2, "heats": 1, "stage_ticks": 4}
    options = {"agent": agent, "steps": 3000, "eval_steps": 3000, "eval_episodes": 2}
    run = jaxdaw.train("pid", HostAim, scenarios=SCENARIOS, against=rule, out=tmp_path / "law", **options)
    (aim,) = run.policy()([0.0])
    assert abs(aim) < 0.2
    margins = {name: each["margin"][0] for name, each in run.summary["scenarios"].items()}
    assert margins == pytest.approx({"Rich": 8 * aim, "Poor": -aim, "Unseen": 2 * aim}, abs=1e-4)
    assert run.summary["worst_margin"] == [min(margins["Rich"], margins["Poor"])]


def test_rebalancing_outlives_a_stop_and_ignores_evaluations(tmp_path):
    rule = jaxdaw.baseline("random", Aim, out=tmp_path / "rule")
    agent = {"envs": 8, "rollout_ticks": 4, "epochs": 1, "minibatches": 1}
    options = {"env": Aim, "agent": agent, "steps": 640, "scenarios": SCENARIOS, "against": rule, "eval_episodes": 16}
    whole = jaxdaw.train("ppo", out=tmp_path / "whole", eval_steps=640, **options)
    stopped = jaxdaw.train("ppo", out=tmp_path / "stopped", callback=lambda progress: progress.steps > 200, **options)
    assert stopped.steps < whole.steps
    jaxdaw.resume(stopped.path, env=Aim)
    states = [(run.path / "checkpoint/640/state-0.safetensors").read_bytes() for run in (whole, stopped)]
    assert states[0] == states[1]
    assert b"shares" in states[0]
