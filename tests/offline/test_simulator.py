"""A simulator that is fitted to the log of a known plant: `temp' = 0.9 temp + 0.01 flow - 0.5 on(two steps ago)`."""

import dataclasses
import json
import shutil
from pathlib import Path

import equinox as eqx
import jax
import numpy as np
import pytest

import jaxdaw
from jaxdaw import InputError, RunWarning
from jaxdaw.core.steps import Percept
from jaxdaw.datasets.plants.description import Plant
from jaxdaw.datasets.plants.log import PlantLog
from jaxdaw.envs.registry import open_env
from jaxdaw.envs.simulator.choosing import episode_steps, faithful_steps
from jaxdaw.envs.simulator.environment import without_upsets
from jaxdaw.envs.simulator.folder import open_simulator, write_simulator
from jaxdaw.envs.simulator.starts import following_rows
from jaxdaw.runs.lineage import inherited_rows
from jaxdaw.runs.objects import read_request
from jaxdaw.runs.offline.records import MOST_ROWS, record_of, set_points, thinned
from jaxdaw.runs.teacher import GivenTeacher
from jaxdaw.runs.verdicts.fitting import rewards_of_rule, steady_members
from jaxdaw.runs.verdicts.judging import Court
from jaxdaw.runs.verdicts.panel import read_panel
from jaxdaw.settings.sources import build_config

PLANT = Plant(
    actions={"fan": "FAN"},
    states={"temp": "TEMP"},
    outcomes={"kwh": "KWH"},
    disturbances={"flow": "FLOW"},
    reward="-kwh * flow",
    limits=("0 <= temp <= 5",),
)
SEARCH = {"max_nodes": 3, "envs": 8, "islands": 1, "population": 4, "stage_ticks": 8}
BRIEF = {"steps": 512, "eval_episodes": 2, "keep_best": False, "env_options": {"episode_steps": 8}}


def log_of(rows=2000):
    rng = np.random.default_rng(0)
    flow = rng.uniform(20, 30, rows)
    temp = np.full(rows + 1, 2.0)
    fan = np.zeros(rows)
    for row in range(rows):
        fan[row] = rng.random() < 0.5 if rng.random() < 0.2 else temp[row] > 1.5
        temp[row + 1] = 0.9 * temp[row] + 0.01 * flow[row] - 0.5 * fan[row - 2] + rng.normal(0, 0.01)
    values = {"fan": fan, "temp": temp[:-1] + 1, "kwh": 3 * fan, "flow": flow}
    return PlantLog.from_arrays(PLANT, values, words={"fan": ("OFF", "ON")})


@pytest.fixture(scope="module")
def simulator(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("jaxdaw.envs.simulator.fitting._SINGLE_STEP_BATCHES", (20, 16))
        patch.setattr("jaxdaw.envs.simulator.fitting._ROLLOUT_BATCHES", (20, 16))
        patch.setattr("jaxdaw.runs.verdicts.inferring._UPDATES", 300)
        yield jaxdaw.fit(log_of(), tmp_path_factory.mktemp("fitted") / "simulator")


def test_it_finds_the_dead_time_and_the_response_to_a_step(simulator):
    record = simulator.record
    off, on = (simulator.ensemble.rolled_out(record, np.array([99]), 5, held=np.float32([fan])) for fan in (0, 1))
    response = (on - off)[0].mean(axis=1)
    assert simulator.ensemble.lags == 4
    np.testing.assert_allclose(response[:, 0], [0, 0, -0.5, -0.95, -1.355], atol=0.03)
    np.testing.assert_allclose(response[:, 1], 3, atol=0.03)


def test_nothing_that_is_trained_reads_the_held_out_rows(simulator):
    log = log_of()
    held_out = record_of(log).held_out
    spoilt = {name: np.where(held_out, column[::-1], column) for name, column in log.values.items()}
    other = jaxdaw.fit(dataclasses.replace(log, values=spoilt), "other")
    assert held_out.mean() == 0.2 and held_out[-1] and other.fingerprint != simulator.fingerprint
    for ours, theirs in [
        (simulator.ensemble, other.ensemble),
        (simulator.environment().record, other.environment().record),
    ]:
        jax.tree.map(np.testing.assert_array_equal, ours, theirs)


def test_the_logged_actions_give_back_the_log_and_only_a_stray_policy_is_charged(simulator):
    bold, cautious = (simulator.environment(caution) for caution in (0, 1))
    bold, cautious = (
        dataclasses.replace(each, record=each.record._replace(manual=np.zeros(each.record.rows, bool)))
        for each in (bold, cautious)
    )
    record = bold.record

    @jax.jit
    def play(actions):
        def step(state, action):
            following, observation, reward, _ = bold.step(None, state, action)
            return following, (observation, reward, reward - cautious.step(None, state, action)[2])

        return jax.lax.scan(step, bold.start(50, member=1)[0], actions)[1]

    rows = np.arange(50, 90)
    observations, rewards, charges = play(record.actions[rows])
    logged = np.column_stack([record.states, record.disturbances, record.hour])
    np.testing.assert_allclose(observations, logged[rows + 1], atol=1e-3)
    np.testing.assert_allclose(rewards, -3 * record.actions[rows, 0] * record.disturbances[rows, 0], atol=1e-2)
    assert np.median(charges) == 0
    observations, _, charges = play(np.ones((40, 1), np.float32))
    assert observations[-1, 0] < 0 and charges[-1] > rewards.std()


def test_an_episode_goes_on_after_a_gap_where_the_load_and_the_hour_are_alike(simulator):
    record = simulator.environment().record
    following = following_rows(simulator.signals, record, lags=4)
    ends = np.flatnonzero(np.roll(record.first, -1))
    stretches = record.first.cumsum()
    assert len(ends) == 4 and (stretches[following[ends]] != stretches[ends]).all()
    assert np.abs(record.disturbances[following[ends]] - record.disturbances[ends]).max() < 1
    assert np.cos((record.hour[following[ends]] - record.hour[ends]) * np.pi / 12).min() > 0.9
    np.testing.assert_array_equal(np.flatnonzero(following != np.arange(record.rows) + 1), ends)


def test_a_member_in_which_the_rule_runs_away_is_dropped(simulator):
    twice = simulator.ensemble.only(np.tile(np.arange(4), 2))
    bias = twice.networks.bias + np.float32([0, 1, 0, 0, 0, 0, 0, 0])[:, None]
    spoilt = eqx.tree_at(lambda each: each.networks.bias, twice, bias)
    environment = dataclasses.replace(simulator.environment(episode_steps=8), ensemble=spoilt)
    # Its residuals would undo a bias, so they are those of the sound members.
    vars(environment)["_replayed"] = dataclasses.replace(environment, ensemble=twice)._replayed
    rewards = rewards_of_rule(environment, read_panel(simulator).inferred.rule)
    assert rewards.shape == (8, 8) and steady_members(rewards).tolist() == [0, 2, 3, 4]


def test_an_episode_with_a_set_point_is_no_longer_than_the_logs_longest_run(simulator):
    rows = np.arange(simulator.record.rows)
    batches = simulator.record.part((rows % 500 < 360) & (rows != 100))
    assert batches.longest_run(simulator.signals.step_seconds) == 360
    lengths = [episode_steps(500, 5, has_set_points=each, longest_run=360) for each in (True, False)]
    assert lengths == [400, 1000]


@pytest.mark.parametrize(
    ("costs", "steps"),
    [
        ([1, 1.2, 1.9, 1], 800),
        ([1, 1.9, 2.1, 1], 400),
        ([3, 4, 5, 6], 200),
        # A rule that was inferred badly is behind from the start, which says nothing of a drift.
        ([3, 3.5, 3, 3.5], 800),
    ],
)
def test_an_episode_ends_before_the_rule_has_drifted_to_twice_its_logged_cost(costs, steps):
    assert faithful_steps(-np.repeat(costs, 200).astype(float), logged=np.array([-0.5, -1.5])) == steps


def test_the_errors_in_an_operators_move_do_not_come_back_as_an_upset():
    residuals = np.float32([[1, 4], [-3, 4], [10, 1], [30, -1]])[:, None]
    replayed = without_upsets(residuals, upset=np.array([False, False, True, True]))
    np.testing.assert_allclose(replayed[:, 0], [[1, 4], [-3, 4], [1, 1], [3, -1]])


@pytest.mark.filterwarnings("ignore:The search had under")
def test_a_policy_has_the_logs_names_and_its_run_notices_a_new_fit(simulator, command):
    shutil.copytree(simulator.path, "plant")
    run = jaxdaw.train("tree-search", "plant", out="run", agent=SEARCH, **BRIEF)
    policy = run.policy()
    assert (run.config.env, run.config.lags) == (str(Path("plant").resolve()), 1)
    assert run.contents.spaces.limits == PLANT.limits
    assert policy.action_names[policy({"hour": 3, "flow": 25, "temp": 2})] in ("OFF", "ON")

    assert run.summary["verdicts"][0]["text"] in command("export", "run")[2]
    assert "no verdict on this policy" in command("export", "run", "--policy", run.policy_names[-1])[2]

    write_simulator(Path("plant"), simulator.record, simulator.ensemble, episode_steps=999, fit={})
    for words in (["eval", "run"], ["report", "run", "--episodes", 2]):
        status, _, errors = command(*words)
        assert status == 2 and "has been fitted again" in errors and "--env" in errors
    Court("plant").admit(run.contents)
    with pytest.raises(InputError, match="has been fitted again"):
        jaxdaw.resume("run", steps=1024)
    with pytest.warns(RunWarning, match="has been fitted again"):
        run.contents.open_env()

    # A log of another length holds out other days. Those of a sister plant are new, though their dates are not.
    shorter = simulator.record.part(np.arange(simulator.record.rows) < 1800)
    write_simulator(Path("plant"), shorter, simulator.ensemble, episode_steps=999, fit={})
    with pytest.raises(InputError, match=r"judges on days that run has learned from.*begins after 2025-01-20T"):
        run.verdict("plant")
    write_simulator(Path("plant"), shorter._replace(states=shorter.states[::-1]), simulator.ensemble, 999, fit={})
    Court("plant").admit(run.contents)


@pytest.mark.filterwarnings("ignore:The search had under")
def test_held_out_days_that_were_learned_at_second_hand_give_no_verdict(simulator):
    def trained(out, **options):
        run = jaxdaw.train("tree-search", "plant", out=out, agent=SEARCH, **BRIEF, **options)
        return [reason for reason in run.summary["verdicts"][0]["reasons"] if "held-out days through" in reason]

    shutil.copytree(simulator.path, "plant")
    assert not trained("first") and not trained("second", init_from="first")
    # The first runs learned from the days that this log holds out.
    shorter = simulator.record.part(np.arange(simulator.record.rows) < 1800)
    write_simulator(Path("plant"), shorter, simulator.ensemble, episode_steps=999, fit={})
    assert "--init-from" in trained("third", init_from="first")[0]
    of_both = [jaxdaw.load(name).contents.row_sample for name in ("third", "first")]
    shutil.rmtree("first")
    assert inherited_rows(build_config("tree-search", {"teacher": "third:last"})) == {"teacher": of_both}
    (verdict,) = jaxdaw.resume("third", steps=1024).verdict()
    assert verdict.answer == "cannot tell" and "without that --init-from" in verdict.test


def test_a_verdict_is_given_unasked_and_nothing_is_better_on_the_simulators_word(simulator, command):
    """A fan that is always off costs nothing, but the log has never seen one."""
    brief = {"env": simulator, "env_options": BRIEF["env_options"] | {"caution": 0}, "episodes": 2}
    on, off = (jaxdaw.baseline(lambda _, fan=fan: fan, out=name, **brief) for name, fan in (("on", 1), ("off", 0)))
    assert (
        on.summary["verdicts"][0]["answer"] == "cannot tell" and "breaks the limit" in on.summary["verdicts"][0]["text"]
    )
    comparison = jaxdaw.compare(on, off, episodes=40)
    assert comparison.difference("off").low > 0 and comparison.outcome("off") == "unclear"
    assert (
        jaxdaw.decide(comparison).answer == "cannot tell" and comparison.verdicts["off"][0].against == "the rule in use"
    )
    with pytest.raises(InputError, match="no ranges to search"):
        jaxdaw.stress(off, {"Any": {"caution": {"between": [0, 1]}}}, on)
    status, out, _ = command("report", "on", "off")
    assert status == 0 and "The verdict on off" in out and "leaves what was logged" in Path("report.html").read_text()
    summary = on.summary | {"verdicts": [on.summary["verdicts"][0] | {"answer": "better"}]}
    Path("on/summary.json").write_text(json.dumps(summary))
    first, second = jaxdaw.report("on", "off", out=None).rows()
    assert first["iqm"] < second["iqm"] and first["status"].endswith("the log's verdict: better")
    Path("on/summary.json").write_text(json.dumps(summary | {"simulator": "another fit"}))
    assert len(jaxdaw.report("on", "off", out=None).ranked) == 2
    assert (simulator.path / "fit.html").read_text().count("<img") == 4


def test_a_user_may_overrule_what_a_simulator_suggests(simulator):
    assert read_request("ppo", {"env": simulator, "lags": 0})[0].lags == 0
    assert read_request("ppo", {"env": simulator, "lags": 3})[0].lags == 3
    bare, own, untaught = (
        read_request("pid", {"env": simulator, **options})[0]
        for options in ({}, {"teacher": abs, "agent": {"max_tests": 3}}, {"teacher": None})
    )
    assert (bare.teacher, bare.agent.max_tests) == (str(simulator.path), 0)
    assert (own.teacher, own.agent.max_tests, untaught.teacher) == (None, 3, None)
    assert read_request("tree-search", {"env": simulator})[0].teacher is None


def test_a_simulator_teaches_its_rule_in_use(simulator):
    spaces = open_env(simulator.environment()).spaces
    observations = np.float32([[[1.5, 25, 0], [3.5, 25, 0]]])
    percepts = Percept((observations,), None, np.zeros((1, 2), np.float32), np.ones((1, 2), bool))
    labels = GivenTeacher(str(simulator.path), spaces, "plant").labels(percepts)
    np.testing.assert_array_equal(labels, [[[1, 0], [0, 1]]])


@pytest.mark.parametrize(
    ("reward", "pairs"),
    [
        ("-abs(a - goal) - 2 * (4 - b) ** 2", (("a", "goal"), ("b", "4.0"))),
        ("-abs(b) - abs(a - b)", (("b", "0.0"),)),
        ("-max(a - goal, 0) * goal", ()),
    ],
)
def test_set_points_are_read_from_the_reward(reward, pairs):
    assert set_points(reward, states=("a", "b"), disturbances=("goal",)) == pairs


@pytest.mark.parametrize(("slowest", "seconds", "steps"), [(3, 1, 200), (3, 900, 400), (150, 60, 800), (900, 1, 1800)])
def test_episodes_are_long_beside_the_slowest_response(slowest, seconds, steps):
    assert episode_steps(slowest, seconds, has_set_points=False) == steps


def test_a_very_long_log_is_thinned_over_its_whole_span():
    log = PlantLog.from_arrays(PLANT, dict.fromkeys(PLANT.names, np.arange(300_000)))
    kept = thinned(log)
    assert (len(kept), kept.first.sum(), kept.times[-1]) == (MOST_ROWS, 100, log.times[-1])


def test_a_folder_is_replaced_only_if_asked_and_keeps_the_users_files(simulator):
    shutil.copytree(simulator.path, "plant")
    Path("plant/notes.txt").write_text("mine")
    with pytest.raises(InputError, match="already holds a simulator"):
        jaxdaw.fit(log_of(), "plant")
    with pytest.raises(InputError, match="neither a simulator nor an empty folder"):
        jaxdaw.fit(log_of(), ".", overwrite=True)
    with pytest.raises(InputError, match="too short"):
        jaxdaw.fit(log_of(rows=100), "plant", overwrite=True)
    assert open_simulator("plant") == simulator
    assert jaxdaw.fit(log_of(), "plant", overwrite=True, seed=1) != simulator
    assert Path("plant/notes.txt").read_text() == "mine" and not list(Path().glob(".plant*"))


def test_a_damaged_or_newer_folder_is_refused(simulator, command):
    shutil.copytree(simulator.path, "plant")
    Path("plant/ensemble.safetensors").write_bytes(b"")
    with pytest.raises(InputError, match=r"damaged \(ensemble.safetensors has changed\)"):
        jaxdaw.check_env("plant")
    Path("plant/simulator.json").write_text(json.dumps({"format": 99, "release": "9.0"}))
    with pytest.raises(InputError, match=r"written by jaxdaw 9\.0"):
        jaxdaw.check_env("plant")
    status, _, errors = command("train", "pid", "--env", "./nowhere")
    assert status == 2 and "There is no simulator in ./nowhere" in errors
