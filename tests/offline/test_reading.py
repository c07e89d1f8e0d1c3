"""A log is read as it was meant, or refused with the flag that settles it."""

import dataclasses
from pathlib import Path

import equinox as eqx
import gymnasium
import minari
import numpy as np
import pandas as pd
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from minari.data_collector import EpisodeBuffer
from promises.store_runs import HOME, LOGS, copy_of

import jaxdaw
from jaxdaw import InputError
from jaxdaw.core.spaces import RULES, Spaces
from jaxdaw.datasets import minari_store
from jaxdaw.datasets.description import describe
from jaxdaw.datasets.tables import read_table
from jaxdaw.envs.registry import open_env
from jaxdaw.runs.fine_tuning import plan_with_origin
from jaxdaw.runs.offline.estimating import estimate
from jaxdaw.runs.offline.opening import open_dataset
from jaxdaw.settings.columns import Columns
from jaxdaw.settings.sources import build_config

ROW = np.arange(400)
X, NOISE = np.random.default_rng(0).uniform(-1, 1, (2, 400)).round(3)
BLUR = np.random.default_rng(1).normal(size=400).round(3)
LAST = ROW % 20 == 19
DAYS = pd.DataFrame({"episode": ROW // 20, "x": X, "action": 1 * (X > 0), "reward": NOISE, "truncated": 1 * LAST})
HOURS = pd.Timestamp("2026-01-01") + pd.to_timedelta(ROW // 20 * 24 + ROW % 20, "h")


class Pick(gymnasium.Env):
    """Five steps, each of which pays if the action says whether the first of `names` is above zero."""

    observation_space, action_space = Box(-1, 1, (2,)), Discrete(2)

    def __init__(self, names=("hot", "noise"), swap=False):
        self.order = slice(None, None, -1 if swap else 1)
        self.feature_names, self.action_names = names[self.order], ("off", "on")[self.order]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.show(), {}

    def show(self):
        self.state = np.float32(self.np_random.uniform(-1, 1, 2))
        return self.state[self.order]

    def step(self, action):
        reward = float((self.action_names[action] == "on") == (self.state[0] > 0))
        self.steps += 1
        return self.show(), reward, self.steps == 5, False, {"cost": 0.3 * action}


def rule(x):
    return int(x[0] > 0)


class AlwaysZero(eqx.Module):
    def blank_memory(self, batch):
        return None

    def __call__(self, memory, percept, key):
        return memory, 0 * percept.observation[0].astype(int)


def opened(data, spaces=None, **settings):
    return open_dataset(build_config("bc", {"data": data} | settings), spaces)


def read(frame, spaces=None, **settings):
    frame.to_csv("log.csv", index=False)
    return opened("log.csv", spaces, **settings)


def successors(dataset):
    steps = dataset.steps(dataset.acted)
    return steps.next_rows(steps.drawable).tolist()


def inserted(frame, place, **columns):
    return pd.concat([frame.iloc[:, :place], pd.DataFrame(columns), frame.iloc[:, place:]], axis=1)


def tree(data, **settings):
    return jaxdaw.train("distil", data=data, estimate_updates=0, agent={"tree.max_nodes": 7}, **settings)


@pytest.fixture
def store(monkeypatch, tmp_path):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))


SAME = {
    "flags alone": DAYS.drop(columns="episode"),
    "a count alone": DAYS.drop(columns=["episode", "truncated"]).assign(step=ROW % 20),
    "a last episode with no flag": DAYS.assign(truncated=1 * (LAST & (ROW < 399))),
    "newest first": inserted(DAYS, 1, Timestamp=HOURS)[::-1],
    "newest first, with flags alone": inserted(DAYS, 1, when=HOURS).drop(columns="episode")[::-1],
    "shuffled, in Unix time": inserted(DAYS, 1, time=1_800_000_000 + 3600 * ROW).sample(frac=1, random_state=0),
    "a date beside the time": inserted(DAYS, 1, date=HOURS.date, at=HOURS)[::-1],
    "a spreadsheet's serial dates": inserted(DAYS, 1, Timestamp=46_000 + ROW / 24),
    "only a date": inserted(DAYS, 1, date=HOURS.date),
    "a time that cannot be read, but flags": inserted(DAYS, 1, time=HOURS.strftime("%d/%m/%Y %H:%M")),
    "the clocks go back": inserted(DAYS, 1, step=HOURS - pd.to_timedelta(1 * (ROW > 42), "h")),
    "a seed for each episode": DAYS.assign(seed=ROW // 20),
    "runs that each count from 0": inserted(DAYS.assign(episode=ROW // 20 % 2), 0, run=ROW // 40),
    "runs of one episode": inserted(DAYS.assign(episode=0), 0, run=ROW // 20),
    "a cost after the reward": DAYS.assign(cost=DAYS.action + NOISE),
    "a cost before the action": inserted(DAYS, 2, cost=0.3 * DAYS.action),
    "what the action used": DAYS.assign(energy=2 * DAYS.action),
    "a trace's info": inserted(inserted(DAYS, 4, terminated=0 * ROW), 1, step=ROW % 20).assign(level=np.nan),
}


@pytest.mark.parametrize("how", SAME)
def test_the_same_days_in_another_form_are_the_same_dataset(how):
    days = read(DAYS)
    assert days.lengths.tolist() == [20] * 20 and not days.terminated.any() and days.whole.all()
    dataset = read(SAME[how])
    assert (dataset.fingerprint, dataset.spaces) == (days.fingerprint, days.spaces)


BARE = DAYS.drop(columns="truncated")
DOUBTFUL = {
    "'energy' .* comes after the action.*--columns.features": DAYS.assign(energy=DAYS.action + NOISE),
    "'energy' .* follows from the action.*--columns.features": inserted(DAYS, 2, energy=3 * DAYS.action),
    "'cost' .* is named as an outcome.*--columns.features": inserted(DAYS, 2, cost=DAYS.action + NOISE),
    "'kwh' .* follows from the action.*--columns.features": inserted(DAYS, 2, kwh=DAYS.action * (2 + NOISE[::-1])),
    "'kwh' .* is the reward in other units.*--columns.features": inserted(DAYS, 2, kwh=(5 - 4 * NOISE).round(2)),
    "'bill' .* the action times 'x'.*--columns.features": inserted(DAYS.assign(action=X[::-1]), 2, bill=X * X[::-1]),
    "'power' .* follows from the action, up to noise": inserted(DAYS, 2, power=5 + 3 * DAYS.action + BLUR / 3),
    "only the action ties 'flow' and 'x'.*--columns.features": inserted(DAYS, 1, flow=5 + 3 * DAYS.action + BLUR),
    "only the action ties .*'speed'": inserted(DAYS.assign(action=X + X[::-1]), 2, speed=9 * (X + X[::-1]) + BLUR),
    "'x_end' .* holds what 'x' has in the row below": inserted(DAYS, 2, x_end=np.where(LAST, 0, np.roll(X, -1))),
    "'run' .* changes within an episode.*--columns.features": inserted(BARE, 2, run=ROW // 10 % 2),
    "'time' .* runs against the order.*--columns.step": inserted(BARE, 1, time=ROW % 20)[::-1],
    "the newest may come first.*--columns.step": DAYS.drop(columns="episode")[::-1],
    "come back after others.*--columns.step": BARE.assign(episode=ROW // 20 % 10),
    "no column 'episode'.*--columns.episode": BARE.drop(columns="episode"),
    "from 1 to 39 steps.*--data-ends": BARE.assign(episode=np.sqrt(ROW).astype(int)),
    "'action\\[0\\]' takes only 2 values.*--data-actions": inserted(
        DAYS.drop(columns="action"), 2, **{"action[0]": 50 * DAYS.action, "action[1]": NOISE}
    ),
    "'meter' .* float32.*--columns.features": inserted(DAYS, 1, meter=1_800_000_000 + ROW),
    "'patchy' .* float32.*--columns.features": inserted(DAYS, 1, patchy=(1_800_000_000 + ROW) * (ROW != 7)),
}


@pytest.mark.parametrize("message", DOUBTFUL)
def test_a_guess_that_would_change_the_result_is_refused(message):
    with pytest.raises(InputError, match=message):
        read(DOUBTFUL[message])


def test_readings_that_resemble_outcomes_stay_features():
    readings = {"prev_x": np.roll(X, 1), "fahrenheit": 32 + 1.8 * X, "sun": np.maximum(X - 0.5, 0), "on": DAYS.action}
    assert read(inserted(DAYS, 2, **readings)).spaces.feature_names == ("x", *readings)


@pytest.mark.parametrize("action", [X > 0, X + BLUR / 2 > 0, X + NOISE[::-1] > 0, X > 0.85, 3 * X + NOISE[::-1]])
def test_noisy_readings_that_a_rule_reads_or_ignores_stay_features(action):
    log = inserted(DAYS.assign(action=1 * action), 2, y=NOISE[::-1], sensor=X + BLUR[::-1] / 2)
    assert read(log).spaces.feature_names == ("x", "y", "sensor")


def test_unused_columns_that_bear_on_the_reading_are_refused_until_a_flag_settles_them():
    foreign = inserted(BARE, 1, time=HOURS.strftime("%d/%m/%Y %H:%M"))
    with pytest.raises(InputError, match=r"not in ISO 8601.*--columns.step ''"):
        read(foreign)
    assert read(foreign, columns={"step": ""}).fingerprint == read(DAYS).fingerprint
    flags = BARE.drop(columns="episode").assign(done=LAST)
    with pytest.raises(InputError, match=r"'done' .*--columns.terminated"):
        read(flags, columns={"features": "x"})
    assert (read(flags, columns={"terminated": "done"}).terminated == LAST).all()
    assert read(DAYS.assign(cost=DAYS.action), columns={"features": "x,cost"}).spaces.feature_names == ("x", "cost")


@pytest.mark.parametrize("switch", [ROW // 10 % 2, ROW // 20 % 2])
def test_a_switch_called_run_is_a_feature(switch):
    dataset = read(inserted(DAYS, 2, run=switch))
    assert dataset.spaces.feature_names == ("x", "run") and dataset.lengths.tolist() == [20] * 20
    assert opened("log.csv", dataset.spaces).fingerprint == dataset.fingerprint


def test_days_of_23_and_25_hours_do_not_make_the_others_terminate():
    lengths = [7, 24, 23, 24, 25, 24, 24, 9]
    dataset = read(BARE[: sum(lengths)].assign(episode=np.repeat(range(8), lengths)))
    assert dataset.lengths.tolist() == lengths and not dataset.terminated.any()


@pytest.mark.parametrize("threshold", [0.4, 0.9])
@pytest.mark.parametrize("as_dates", [False, True])
def test_an_action_that_lasts_longer_is_no_gap(threshold, as_dates):
    action = 1 * (threshold < X)
    minutes = np.cumsum(np.append(0, 1 + 2 * action[:-1]))
    step = HOURS[0] + pd.to_timedelta(minutes, "min") if as_dates else minutes
    assert successors(read(DAYS.assign(action=action, step=step))) == (ROW + ~LAST).tolist()


ANGLE = 2 * np.pi * ROW / 20
CLOCKS = {
    "an hour": inserted(DAYS, 1, hour=ROW % 20),
    "days that start at six": inserted(DAYS, 1, hour=(ROW + 6) % 20),
    "a sine and a cosine": inserted(DAYS, 1, sine=np.sin(ANGLE).round(4), cosine=np.cos(ANGLE).round(4), y=X[::-1]),
    "hours and quarters": inserted(DAYS, 1, hour=ROW % 20 // 4, quarter=ROW % 4),
    "a clock that jitters": inserted(DAYS, 1, hour=ROW % 20 + 0.3 * NOISE),
    "a log that stops at noon": inserted(DAYS, 1, hour=ROW % 20)[:390],
    "single steps": DAYS.assign(episode=ROW, truncated=1),
}


@pytest.mark.parametrize("clock", CLOCKS)
def test_a_cut_that_the_features_show_leads_to_the_next_episode(clock):
    assert successors(read(CLOCKS[clock])) == [*range(1, len(CLOCKS[clock])), 0]


@pytest.mark.parametrize("has_clock", [False, True])
def test_an_estimate_counts_a_bill_on_the_last_row_once_a_day(has_clock):
    row = np.arange(4000)
    last = row % 4 == 3
    log = {"episode": row // 4, "hour": row % 4 * has_clock, "action": row // 4 % 2, "reward": -1.0 * last}
    dataset = read(pd.DataFrame(log))
    found = estimate(AlwaysZero(), dataset, dataset.acted, gamma=0.8, updates=1500)
    exact = -(0.8**3) / (1 - 0.8**4) if has_clock else -0.25 / (1 - 0.8)
    assert found.estimated_value == pytest.approx(exact, rel=0.1)


def test_the_default_updates_of_an_estimate_grow_with_the_horizon(monkeypatch):
    monkeypatch.setattr("jaxdaw.runs.offline.estimating._DEFAULT_UPDATES", 100)
    dataset = read(DAYS.assign(action=ROW % 2, reward=1.0))
    found = estimate(AlwaysZero(), dataset, dataset.acted, gamma=0.95, updates=100)
    assert found.estimated_value == pytest.approx(20, rel=0.05) and found.warnings(100) == []


@pytest.mark.parametrize("has_clock", [False, True])
def test_iql_learns_from_rewards_that_only_the_last_rows_of_cut_episodes_have(has_clock):
    row = np.arange(4000)
    last = row % 4 == 3
    x, action = np.random.default_rng(0).integers(2, size=(2, 4000))
    log = {"episode": row // 4, "hour": row % 4 * has_clock, "x": x, "action": action, "reward": last * (action == x)}
    pd.DataFrame(log | {"truncated": last}).astype(int).to_csv("log.csv", index=False)
    narrow = {"hidden": [16]}
    agent = {"batch_size": 32, "gamma": 0.9, "optimiser.learning_rate": 0.005, "actor": narrow, "critic": narrow}
    policy = jaxdaw.train("iql", data="log.csv", agent=agent, steps=1500, estimate_updates=0).policy()
    assert [policy([3 * has_clock, x]) for x in (0, 1)] == [0, 1]


def test_a_stored_run_reads_its_own_log_as_it_did_and_any_other_anew():
    frame = inserted(BARE, 1, Timestamp=HOURS).assign(seed=ROW // 10 % 2)[::-1][:-15]
    earlier = read(DAYS).spaces.under_rules(2)
    anew = read(frame, earlier)
    assert anew.observation[0][:, 0].tolist() == np.float32(X[15:]).tolist()
    config = build_config("bc", {"data": "log.csv"})
    learned = read_table(Path("log.csv"), config, earlier, earlier=True).fingerprint
    dataset = open_dataset(config, earlier, learned=learned)
    assert dataset.observation[0][:, 0].tolist() == np.float32(frame.x).tolist()
    assert dataset.lengths.tolist() == [10] * 38 + [5] and dataset.terminated.sum() == 1
    assert (dataset.whole == ~dataset.last | dataset.terminated).all()
    assert open_dataset(config, earlier, learned=anew.fingerprint).fingerprint == anew.fingerprint


@pytest.mark.parametrize(("preset", "role"), [("distil", "teacher"), ("cql", "init_from")])
def test_a_new_run_reads_its_log_anew_whatever_run_it_builds_on(preset, role):
    old = copy_of(HOME / "format-2/cql-log-no-env", "old")
    log = pd.read_csv(LOGS / "cartpole-log.csv").assign(terminated=0)
    log.to_csv("log.csv", index=False)
    config = build_config("old/config.yaml" if role == "init_from" else preset, {"data": "log.csv", role: str(old)})
    plan, _ = plan_with_origin(config, {})
    assert plan.task.dataset.whole.all() and plan.task.spaces.rules == (2 if role == "init_from" else RULES)


@pytest.mark.parametrize("levels", [(0, 50, 100), (0.1, 0.5, 2.25)])
def test_a_few_values_are_choices_in_a_policy_and_its_exports(levels):
    dataset = read(DAYS.assign(action=np.take(levels, np.digitize(X, [-0.3, 0.3]))))
    assert dataset.spaces.action.sizes == (3,) and f"discrete: {levels[0]} (" in "".join(describe(dataset))
    assert Spaces.from_dict(dataset.spaces.as_dict()) == dataset.spaces
    run = tree("log.csv")
    assert np.ravel([run.policy()([x]) for x in (-0.9, 0, 0.9)]).tolist() == np.float32(levels).tolist()
    for format in ("c", "python", "onnx"):
        jaxdaw.export(run, format, verify=True)
    with pytest.raises(InputError, match="row 2, column 'action': 7 is none of the choices"):
        read(DAYS.assign(action=7), dataset.spaces)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("action[0],action[1]", ("action[0]", "action[1]")),
        ("Room temp", ("Room temp",)),
        ("[Room temp, x[0]]", ("Room temp", "x[0]")),
        ('"Temp, C", Flow (l, net),grid[0,1],', ("Temp, C", "Flow (l, net)", "grid[0,1]")),
        ("(in) flow, (out)", ("(in) flow", "(out)")),
        ("['a', 'b']", ("a", "b")),
        ("", ()),
    ],
)
def test_names_may_have_spaces_commas_and_brackets(text, names):
    assert Columns(features=text).features == Columns(features=names).features == names


def test_listed_columns_go_to_the_places_that_have_their_names():
    class Pumps(Pick):
        action_space = MultiDiscrete([2, 3])

    spaces = open_env(Pumps, {"swap": True}).spaces
    log = pd.DataFrame({"episode": ROW // 20, "hot": X, "noise": NOISE, "off": ROW % 3, "on": ROW % 2, "reward": 0})
    for columns in ({"features": "hot,noise", "action": "off,on"}, {}):
        dataset = read(log, spaces, columns=columns)
        assert dataset.observation[0].T.tolist() == np.float32([NOISE, X]).tolist()
        assert dataset.action.T.tolist() == [list(ROW % 2), list(ROW % 3)]
    renamed = read(log.rename(columns={"hot": "temp"}), spaces, columns={"features": "temp,noise"})
    assert renamed.fingerprint == dataset.fingerprint
    assert read(log, columns={"action": "off,on"}).spaces.action_names == ("off", "on")


@pytest.mark.parametrize(
    "names", [("Reward", " =e"), ("two\nlines", "run"), ("a", "A"), ("x", "next_x"), ("done", "action[0]")]
)
def test_a_trace_gives_back_the_features_that_it_was_given(names):
    jaxdaw.baseline(rule, Pick, env_options={"names": list(names)}, episodes=1).evaluate(
        4, trace="trace.csv", env_info="cost"
    )
    dataset = opened("trace.csv")
    assert dataset.spaces.feature_names == names and dataset.returns().tolist() == [5] * 4
    for spaces in (dataset.spaces, open_env(Pick, {"names": names}).spaces):
        assert opened("trace.csv", spaces).fingerprint == dataset.fingerprint


@pytest.mark.usefixtures("store")
def test_a_minari_trace_keeps_its_names():
    jaxdaw.baseline(rule, Pick, episodes=1).evaluate(40, trace="pick-v0")
    swapped = opened("pick-v0", open_env(Pick, {"swap": True}).spaces)
    assert ((swapped.observation[0][:, 1] > 0) == (swapped.action[:, 0] == 0))[swapped.acted].all()
    assert tree("pick-v0").evaluate(10, env=Pick, env_options={"swap": True}).returns.mean() > 4.7
    with pytest.raises(InputError, match="feature_names are"):
        opened("pick-v0", open_env(Pick, {"names": ("cold", "noise")}).spaces)


@pytest.mark.parametrize("has_attributes", [True, False])
def test_a_csv_trace_keeps_the_names_of_its_choices(monkeypatch, has_attributes):
    if not has_attributes:
        monkeypatch.delattr("os.setxattr", raising=False)
    jaxdaw.baseline(rule, Pick, episodes=1).evaluate(40, trace="trace.csv")
    spaces = open_env(Pick, {"swap": True}).spaces
    swapped = opened("trace.csv", spaces)
    assert ((swapped.observation[0][:, 1] > 0) == (swapped.action[:, 0] == 0)).all()
    assert tree("trace.csv").evaluate(10, env=Pick, env_options={"swap": True}).returns.mean() > 4.7
    with pytest.raises(InputError, match=r"trace.csv .* action_names are \('off', 'on'\)"):
        opened("trace.csv", dataclasses.replace(spaces, action_names=("up", "down")))
    DAYS.to_csv("trace.csv", index=False)
    assert opened("trace.csv").spaces.action_names == ()


def test_a_trace_that_lacks_a_choice_names_the_others_rightly():
    jaxdaw.baseline(lambda _: 1, Pick, episodes=1).evaluate(2, trace="trace.csv")
    dataset = opened("trace.csv")
    assert {dataset.spaces.action_names[action] for action in dataset.action[:, 0]} == {"on"}


def test_a_csv_trace_keeps_the_names_of_its_components():
    class Valves(Pick):
        action_space = Box(-1, 1, (2,))

        def step(self, action):
            return super().step(0)

    jaxdaw.baseline(lambda x: x, Valves, episodes=1).evaluate(4, trace="trace.csv")
    assert opened("trace.csv").spaces.action_names == ("off", "on")
    swapped = opened("trace.csv", open_env(Valves, {"swap": True}).spaces)
    assert swapped.action.tolist() == swapped.observation[0].tolist()


def test_a_trace_of_scenarios_has_each_feature_under_its_own_name():
    class Sides(Pick):
        def __init__(self, swap=False, flip=False):
            super().__init__(swap=swap)
            self.action_names = ("on", "off") if flip else ("off", "on")

    run = jaxdaw.baseline(rule, Sides, episodes=1)
    with pytest.warns(jaxdaw.RunWarning, match="the very same results"):
        jaxdaw.compare(run, scenarios={"plain": {}, "swapped": {"swap": True}}, episodes=5, trace="trace.csv")
    steps = pd.read_csv("trace.csv")
    assert len(steps) == 50 and (steps.action == (steps.hot > 0)).all()
    with pytest.raises(InputError, match="differ in their action_names"):
        jaxdaw.compare(run, scenarios={"plain": {}, "flipped": {"flip": True}}, trace="trace.csv")


def test_a_policy_from_a_table_refuses_an_environment_with_other_names():
    read(inserted(DAYS, 1, disturbance=NOISE[::-1]))
    with pytest.raises(InputError, match="had the features disturbance, x, but the environment has only hot, noise"):
        tree("log.csv").evaluate(env=Pick)


@pytest.mark.usefixtures("store")
def test_an_interrupted_minari_trace_leaves_nothing(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    run = jaxdaw.baseline(rule, Pick, episodes=1)
    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(minari_store, "_episode_buffer", interrupt)
        run.evaluate(3, trace="pick-v0")
    assert list(Path("minari").iterdir()) == []
    run.evaluate(3, trace="pick-v0")
    assert minari.list_local_datasets()["pick-v0"]["total_episodes"] == 3


WHOLE = EpisodeBuffer(
    observations={"level": np.zeros((4, 1)), "mode": np.array([0, 1, 2, 0])},
    actions=np.array([0, 1, 0]),
    rewards=np.ones(3),
    terminations=np.zeros(3, bool),
    truncations=np.arange(3) == 2,
)


@pytest.mark.usefixtures("store")
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"level": np.zeros((3, 1))}, r": it has 3 observations\['level'\], but its 3 steps need 4"),
        ({"level": np.zeros((4, 2))}, r": its observations\['level'\] have shape \(2,\)"),
        ({"level": np.full((4, 1), 1e39)}, ", step 0: .* not a finite number of float32"),
        ({"level": 1_800_000_000 + np.arange(4.0)[:, None]}, r": number 0 of the observation\['level'\] .* float32"),
        ({"level": np.array([[0], [1.8e9], [1.8e9 + 1], [1.8e9 + 2]])}, ": number 0 .* float32"),
        ({"mode": np.array([0, 3, 2, 0])}, ", step 1: .* outside the space"),
        ({"actions": np.array([0, 0.5, 0])}, ", step 1: the action"),
        ({"actions": np.zeros(6, int)}, ": it has 6 actions"),
        ({"rewards": np.array([0, 0, np.nan])}, ", step 2: the reward"),
        ({"terminations": np.arange(3) == 1}, ", step 1: its terminations end an episode that has more steps"),
    ],
)
def test_a_faulty_minari_episode_is_named(changes, message):
    is_observation = changes.keys() <= WHOLE.observations.keys()
    faulty = dataclasses.replace(WHOLE, **{"observations": WHOLE.observations | changes} if is_observation else changes)
    seen = Dict(level=Box(-np.inf, np.inf, (1,), np.float64), mode=Discrete(3))
    minari.create_dataset_from_buffers("log-v0", [WHOLE, faulty], observation_space=seen, action_space=Discrete(2))
    with pytest.raises(InputError, match=f"log-v0, episode 1{message}"):
        opened("log-v0")
