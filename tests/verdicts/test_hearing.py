"""A tank with known dynamics is logged under a sluggish PI, and linear judges hear policies whose worth is known."""

import dataclasses
import functools

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import pytest

from jaxdaw.core.spaces import Box, RawAction, Spaces
from jaxdaw.core.steps import Percept
from jaxdaw.datasets.plants.description import Plant
from jaxdaw.datasets.plants.log import PlantLog
from jaxdaw.envs.simulator.ensemble import Shape
from jaxdaw.envs.simulator.fitting import fit_ensemble
from jaxdaw.envs.simulator.gain import high_gain
from jaxdaw.policies.outside import OutsidePlayer, open_outside
from jaxdaw.runs.offline.records import fittable
from jaxdaw.runs.verdicts.evidence import mean_over_time
from jaxdaw.runs.verdicts.hearing import Hearing
from jaxdaw.runs.verdicts.inferring import infer_rule
from jaxdaw.runs.verdicts.panel import Panel
from jaxdaw.runs.verdicts.rule import RulePlayer, logged_memories
from jaxdaw.runs.verdicts.verdict import Verdict, by_seed

ROWS = 4000
TANK = Plant(actions={"pump": "P"}, states={"level": "L"}, disturbances={"demand": "D"}, reward="-abs(level)")
NUMBERS = Box((3,), "float32", (-np.inf,), (np.inf,))
SPACES = Spaces(
    (NUMBERS,), ((),), Box((1,), "float32", (-np.inf,), (np.inf,)), feature_names=("level", "demand", "hour")
)


@pytest.fixture(autouse=True)
def brief_descent(monkeypatch):
    monkeypatch.setattr("jaxdaw.runs.verdicts.inferring._UPDATES", 300)


class PI:
    def reset(self):
        self.total = 0.0

    def __call__(self, observation):
        self.total += observation[0]
        return [-0.3 * observation[0] - 0.02 * self.total]


class Linear(eqx.Module):
    """Its pump is `gain` times the level's error from `wanted`, and `forward` times the demand."""

    numbers: jnp.ndarray

    def blank_memory(self, batch):
        return None

    def __call__(self, memory, percept, key):
        gain, wanted, forward = self.numbers
        level, demand, _ = percept.observation[0].T
        return memory, RawAction((gain * (wanted - level) + forward * demand)[:, None])


def operate(rule, moves, choices=None, seed=0, peak_gain=1):
    """A bout by hand starts at each multiple of `moves` rows, and lasts five."""
    rng = np.random.default_rng(seed)
    level, demand, rows = 0.0, 0.0, []
    manual = np.arange(ROWS) % moves >= moves - 5
    for row in range(ROWS):
        (pump,) = rule([level, demand])
        if row % moves == moves - 5:
            held = rng.choice(choices) if choices else pump + rng.uniform(-1, 1)
        rows.append((level, demand, held if manual[row] else pump))
        level += 0.2 * (peak_gain if row % 500 >= 350 else 1) * (rows[-1][2] - demand) + rng.normal(0, 0.005)
        demand = 0.95 * demand + rng.normal(0, 0.1)
    return dict(zip(("level", "demand", "pump"), np.array(rows).T, strict=True)), manual


def fresh(rule):
    rule.reset()
    return rule


@functools.cache
def hearing(moves=50, is_noise=False, peak_gain=1):
    """The log does not say which rows were in manual."""
    columns, _ = operate(fresh(PI()), moves, peak_gain=peak_gain)
    if is_noise:
        columns["level"] = np.random.default_rng(1).normal(size=ROWS)
    return hearing_of(TANK, columns)


def hearing_of(plant, columns):
    signals, record = fittable(PlantLog.from_arrays(plant, columns, step=60), lags=1)
    inferred = infer_rule(signals, record, seed=0)
    record = record._replace(manual=inferred.manual)
    judges = fit_ensemble(signals, record.part(~record.held_out), Shape(1, 0), seed=0, members=3, rollouts=False)
    return Hearing(Panel(signals, record, judges, inferred, episode_steps=100))


def verdict(gain, wanted=0, forward=0, limits=(), **log):
    heard = hearing(**log).hear(
        Linear(jnp.float32([gain, wanted, forward])), dataclasses.replace(SPACES, limits=limits)
    )
    return hearing(**log).verdict(heard, hearing(**log).inferred)


def true_saving(rule):
    costs = [np.abs(operate(each, 10**6, seed=5)[0]["level"]).mean() for each in (rule, fresh(PI()))]
    return 1 - costs[0] / costs[1]


def test_an_interval_is_students_over_spans():
    gains = np.repeat([[1.0, 3.0] * 8], 10, axis=1)
    # Sixteen spans with a deviation of 1.0328, and t = 2.1314.
    assert np.ravel(mean_over_time(gains, 1.0)) == pytest.approx([2, 2 - 0.5503, 2 + 0.5503], abs=1e-4)


def test_one_great_gain_is_no_reason_to_doubt_and_one_great_loss_is():
    gains = np.array([[1.0, 3.0] * 7 + [2, outlier] for outlier in (100, -10)])
    means, lows, _ = mean_over_time(gains, 1.0)
    students = means - 2.1314 * gains.std(axis=1, ddof=1) / 4
    assert students[0] < 0 < 1 < lows[0] and lows[1] < students[1] - 0.5


def test_what_the_rule_misses_of_the_log_widens_the_interval_until_it_is_too_much():
    heard = hearing().hear(Linear(jnp.float32([1, 0, 0.5])), SPACES)
    exact, loose, wrong = (
        hearing().verdict(heard, hearing().inferred._replace(shortfalls=np.full(3, share))) for share in (0.0, 0.3, 0.6)
    )
    assert loose.low == pytest.approx(exact.low - 0.3) and "give back" not in str(loose)
    assert wrong.answer == "cannot tell" and "give back" in str(wrong)
    assert not hearing().inferred._replace(name="mine", shortfalls=np.full(3, 0.3)).gives_back_log


def test_a_better_policy_is_called_better_by_its_true_saving_and_a_worse_one_worse():
    better, worse = verdict(1, forward=0.5), verdict(0.3, wanted=1.1, forward=1)
    assert (better.answer, better.reasons, better.test) == ("better", [], None)
    assert better.saving == pytest.approx(true_saving(lambda seen: [-seen[0] + 0.5 * seen[1]]), abs=0.06)
    assert worse.answer == "worse" and worse.high < 0
    assert Verdict.from_dict(better.as_dict()) == better
    assert by_seed([3, 4, 5], [better, worse, better]) == [f"Seeds 3, 5: {better}", f"Seed 4: {worse}"]


def test_the_rule_itself_beats_the_log_but_not_the_inferred_rule():
    heard = hearing().hear(OutsidePlayer(open_outside(PI, SPACES)), SPACES)
    found = hearing().verdict(heard, hearing().inferred)
    assert np.abs(hearing().panel.held_out.states).mean() > 1.01 * -heard.play.rewards.mean()
    assert found.answer == "cannot tell" and abs(found.saving) < 0.1
    assert (found.test is None) == (found.saving <= 0)
    assert hearing().reference("mine", heard.play).gives_back_log


def test_the_inferred_rule_starts_as_the_pi_does_from_its_bias():
    panel = hearing().panel
    player = RulePlayer(panel.inferred.rule)
    usual_level, usual_demand = panel.inferred.rule.readings.mean
    percept = Percept((jnp.float32([[usual_level + 1, usual_demand, 0]]),), None, jnp.zeros(1), jnp.ones(1, bool))
    memory, first = player(player.blank_memory(1), percept, None)
    _, second = player(memory, percept, None)
    pumps = np.ravel([first.values, second.values]) - panel.inferred.rule.actions.mean
    # It has integrated for two steps before it acts.
    assert pumps == pytest.approx([-0.36, -0.38], abs=0.005)


def test_a_rule_that_saturates_at_each_step_in_its_set_point_gives_back_its_log():
    """Its valve sticks a little too, which no inferred rule can state. Some operators go to a bound."""
    rng = np.random.default_rng(0)
    level, total, rows = 0.0, 0.0, []
    manual = np.arange(ROWS) % 97 >= 92
    for row in range(ROWS):
        target = 1.0 if row // 50 % 2 else -1.0
        asked = 1.5 * (target - level) + 0.1 * (total + target - level) + 0.03 * np.sin(row / 40)
        total += (target - level) * (abs(asked) < 1)
        if row % 97 == 92:
            held = np.clip(np.clip(asked, -1, 1) - np.sign(asked) * rng.uniform(0.5, 2), -1, 1)
        rows.append((level, target, held if manual[row] else np.clip(asked, -1, 1)))
        level += 0.3 * rows[-1][2] + rng.normal(0, 0.005)
    plant = dataclasses.replace(TANK, disturbances={"target": "T"}, reward="-abs(level - target)")
    columns = dict(zip(("level", "target", "pump"), np.array(rows).T, strict=True))
    found = hearing_of(plant, columns)
    assert found.panel.record.manual[manual].mean() > 0.8 > 0.1 > found.panel.record.manual[~manual].mean()
    assert np.abs(found.inferred.shortfalls).max() < 0.03


def test_one_judge_who_sees_a_limit_broken_is_enough_for_doubt():
    judged = hearing()
    heard = judged.hear(Linear(jnp.float32([1, 0, 1])), dataclasses.replace(SPACES, limits=("level <= 5",)))
    assert judged.verdict(heard, judged.inferred).answer == "better"
    levels = heard.play.observations.copy()
    levels[0, :8, 0] = 6
    doubted = judged.verdict(heard._replace(play=heard.play._replace(observations=levels)), judged.inferred)
    assert doubted.answer == "cannot tell" and "Under 1 of 3 judges" in doubted.reasons[0]


def test_a_policy_that_breaks_a_limit_is_worse_whatever_it_saves():
    found = verdict(1, wanted=0.1, forward=1, limits=("level <= 0.05",))
    assert found.low > 0 and found.answer == "worse" and "level <= 0.05" in found.reasons[0]


def test_a_tight_loop_is_tried_at_a_high_gain_that_the_log_has_shown():
    panels = hearing().panel, hearing(peak_gain=4).panel
    steady, varying = (high_gain(panel.judges, panel.record, 0.95) for panel in panels)
    assert steady == pytest.approx(1, abs=0.1) and varying > 2
    gentle, tight = (verdict(gain, forward=1, peak_gain=4) for gain in (1, 5))
    assert tight.saving > gentle.saving and tight.low < gentle.low


def test_the_log_cannot_tell_of_a_policy_that_leaves_it():
    found = verdict(1, wanted=5)
    assert found.answer == "cannot tell" and "leaves what was logged" in found.reasons[0]
    assert "set pump to" in found.test


def test_a_log_with_no_moves_by_hand_or_no_dynamics_cannot_tell():
    still = hearing(moves=10**6).doubts_of_log[0]
    assert "hardly varies" in still.reason and "move pump up or down by" in still.test
    assert any("nothing changes" in each.reason for each in hearing(is_noise=True).doubts_of_log)
    assert hearing().doubts_of_log == []


def test_hysteresis_is_inferred_though_the_operators_are_not_marked():
    class Thermostat:
        pump = 1

        def __call__(self, observation):
            self.pump = 1 if observation[0] < -0.6 else -1 if observation[0] > 0.6 else self.pump
            return [self.pump]

    columns, manual = operate(Thermostat(), 50, choices=(-1, 1))
    signals, record = fittable(PlantLog.from_arrays(TANK, columns, step=60), lags=1)
    inferred = infer_rule(signals, record, seed=0)
    memories = logged_memories(inferred.rule, record)
    for pump in (-1, 1):
        calm = np.flatnonzero((np.abs(columns["level"]) < 0.1) & (np.roll(columns["pump"], 1) == pump) & ~manual)[9]
        assert inferred.rule(memories[calm], jnp.float32([columns["level"][calm], 0, 0]))[1] == pump
    assert inferred.manual[manual].mean() > 2 * inferred.manual[~manual].mean()


def test_choices_that_were_all_made_at_random_count_as_free_moves():
    rng = np.random.default_rng(2)
    columns, _ = operate(lambda seen: [rng.choice((-1, 1))], 10**6)
    signals, record = fittable(PlantLog.from_arrays(TANK, columns, step=60), lags=1)
    inferred = infer_rule(signals, record._replace(manual=np.ones(ROWS, bool)), seed=0)
    assert 0.25 < inferred.departures.mean() < 0.55
