"""Each setting has its effect, or the run says that it has none."""

import dataclasses
import functools
import warnings
from pathlib import Path
from typing import ClassVar

import optax
import pytest
from setting_effects import Case, disagreements

import jaxdaw
from jaxdaw.networks.memory.none import Stateless
from jaxdaw.runs.execution.plan import make_plan
from jaxdaw.runs.inert import warn_of_inert_settings
from jaxdaw.runs.objects import read_request
from jaxdaw.settings.config import Config
from jaxdaw.settings.effects import inert_inside
from jaxdaw.settings.fields import setting, settings_class, walk
from jaxdaw.settings.inert import TaskFacts, inert_settings
from jaxdaw.settings.memory import NoMemory
from jaxdaw.settings.notices import Checked, warn_of_choices, warn_of_inert_points
from jaxdaw.settings.sources import build_config, presets
from jaxdaw.settings.sweeps import read_sweep
from jaxdaw.settings.yaml_files import dump_yaml

CASES = [
    Case("dqn", "choices", {"optimiser.kind": "sgd"}),
    Case("dqn", "game", {"replay.prioritised": True, "greedy_ticks": 5}, "network optimiser epsilon"),
    Case("pqn", "game"),
    Case("sac", "continuous"),
    Case("iql", "plain"),
    Case("cql", "choices"),
    Case("sympol", "plain", {"actor.depth": 1, "minibatch_size": 64}),
    Case("distil", "continuous", {"tree.max_depth": 1}, "actor critic learning_rate"),
    Case("recurrent-dqn", "game", {"memory": "mingru"}, "network head loss"),
    Case("r2d2", "plain", {"memory": "mingru", "loss": "qr", "quantiles": 2}, "beta"),
    Case("tandem", "plain", {"passive": {"loss": "qr", "quantiles": 3, "error_clip": 1}, "active.error_clip": 1}),
]
TASKS = [TaskFacts(), TaskFacts(continuous=1, boxes=False, images=True)]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_the_settings_said_to_be_inert_are_those_that_never_reach_the_program(case):
    assert disagreements(case) == ([], [])


def test_a_new_setting_that_does_nothing_is_found(monkeypatch):
    @settings_class
    class Wider(jaxdaw.DQN):
        rate: float = setting(1.0, "Unused.")
        switch: bool = setting(True, "Unused.")

    case, config = Case("dqn", "plain"), Case("dqn", "plain").config()
    declared = case.declared()
    monkeypatch.setattr(Case, "declared", lambda _: declared - {"replay.exponent"} | {"gamma"})
    monkeypatch.setattr(Case, "config", lambda _: dataclasses.replace(config, agent=Wider()))
    assert disagreements(case) == (["rate", "replay.exponent", "switch"], ["gamma"])


def test_an_outside_agent_or_memory_names_its_own_inert_settings():
    @settings_class
    class Echo:
        kind: ClassVar[str] = "gru"
        taps: int = setting(0, "Taps.")
        gain: float = setting(1.0, "Their gain.")

        def inert_fields(self, situation):
            if not self.taps:
                yield "gain", "taps is 0"

    @settings_class
    class Table:
        name: ClassVar[str] = "table"
        spread: float = setting(1.0, "Noise on continuous actions.")
        echo: Echo = setting(Echo(), "A memory.")

        def inert_fields(self, situation):
            if not situation.task.continuous:
                yield "spread", "the actions are discrete"
            yield from inert_inside(self, "echo", situation)

    def of_agent(agent, task):
        return {name: why for name, why in inert_settings(Config(agent=agent), task).items() if "agent." in name}

    assert of_agent(Table(), TaskFacts()) == {
        "agent.spread": "the actions are discrete",
        "agent.echo.gain": "taps is 0",
    }
    assert of_agent(Table(echo=Echo(taps=1)), TaskFacts(continuous=1)) == {}
    for agent in (jaxdaw.PPO(), jaxdaw.R2D2(), jaxdaw.RecurrentDQN()):
        # Only a registered kind of memory passes the settings' own checks.
        object.__setattr__(agent, "memory", Echo())
        assert of_agent(agent, TaskFacts())["agent.memory.gain"] == "taps is 0"


def test_each_of_the_runs_own_settings_is_accounted_for():
    always = "env env_options steps schedule_steps seed seeds log_steps eval_steps eval_episodes eval_episode_steps"
    always += " eval_least_steps eval_greedy checkpoint_seconds device env_info tensorboard wandb debug python_objects"
    always += " scenarios against teacher fallback on_host on_track on_simulator task_clips data env_workers"
    always += " init_from init_seed keep_best main_policy stop_at_return track lags rate_limit limits"
    names = {name for name, _, _ in walk(Config())} - {"agent"}
    assert names - inert_settings(build_config("ppo"), TaskFacts()).keys() == set(always.split())
    busy = TaskFacts(masks=True, on_host=True, draws_outputs=True)
    playing, reading = build_config("dqn", {"wandb": True, "track": "0=1"}), build_config("bc", {"data": "log.csv"})
    taught = build_config("distil", {"teacher": "model.onnx", "against": "rule", "scenarios": {"a": {}, "b": {}}})
    assert not names.intersection(*(inert_settings(config, busy) for config in (playing, reading, taught)))


def heard(function, *arguments, **options):
    with warnings.catch_warnings(record=True, action="always") as caught:
        function(*arguments, **options)
    return " ".join(str(each.message) for each in caught if each.category is jaxdaw.RunWarning)


def said(source, trainer=False, **options):
    config, objects = read_request(source, {"env": "CartPole-v1"} | options)
    return heard(warn_of_inert_settings, make_plan(config, objects), objects, trainer=trainer)


def said_on(task, config):
    return heard(warn_of_choices, config, inert_settings(config, task))


@pytest.mark.parametrize(
    ("preset", "name", "value", "options", "reason", "cure"),
    [
        ("sympol", "agent.actor_optimiser.learning_rate", 1e-3, {}, "a tree learns", {"env": "Pendulum-v1"}),
        ("dqn", "agent.replay.exponent", 0.7, {}, "replay.prioritised is off", {"agent.replay.prioritised": True}),
        ("tandem", "agent.fork.share", 0.5, {}, "there is no fork", {"agent.fork.kind": "fixed_policy"}),
        ("tandem", "agent.eval_epsilon", 0.5, {}, "only play that is not greedy", {"eval_greedy": False}),
        ("tandem", "agent.passive.error_clip", 1, {"agent.passive.loss": "mc_return"}, "passive.loss is", {}),
        ("dqn", "agent.optimiser.curve", "cosine", {"agent.optimiser.final_rate_share": 1}, "final_rate_share", {}),
        ("dqn", "agent.optimiser.learning_rate", 0.1, {"optimiser": optax.sgd(1)}, "your own `optimiser`", {}),
        (
            "r2d2",
            "agent.memory.kind",
            "gru",
            {"memory": functools.partial(Stateless, NoMemory())},
            "your own `memory`",
            {},
        ),
        ("recurrent-ppo", "agent.memory.dropout", 0.1, {"agent.memory.kind": "sffm"}, "PPO learns without", None),
        ("ppo", "agent.clip", 0.1, {"agent.epochs": 1, "agent.minibatches": 1}, "each rollout makes one", {}),
        ("distil", "agent.labels", "chances", {"env": "Pendulum-v1"}, "the actions are continuous", {}),
        ("sa-dt", "agent.tree.leaf_rate", 1, {}, "refine_share is 0", {"agent.refine_share": 0.01}),
        ("dqn", "env_workers", 2, {}, "a JAX environment", {"env": "gymnasium/CartPole-v1"}),
        ("dqn", "action_masks", False, {}, "the environment has no action masks", {"env": "Taxi-v4"}),
        ("dqn", "outputs_at_evaluations", True, {}, "neither", {"env": "Maze"}),
        ("dqn", "eval_steps", 5, {"trainer": True}, "a Trainer", {}),
    ],
)
def test_a_value_chosen_in_vain_is_named_with_the_reason(preset, name, value, options, reason, cure):
    assert said(preset, **{name: value}, **options).startswith(f"{name} has no effect: {reason}")
    assert said(preset, **options) == "" and (cure is None or said(preset, **{name: value}, **cure) == "")


def test_only_the_users_own_values_are_named():
    Path("mine.yaml").write_text("base: sympol/cartpole-paper\nagent: {initial_std: 2}")
    Path("more.yaml").write_text("base: mine.yaml\nagent: {gamma: 0.5}")
    assert said("more.yaml") == "agent.initial_std has no effect: the actions are discrete."
    assert said("tandem", debug=True) == ""
    assert said(jaxdaw.PPO(actor=jaxdaw.Tree(), critic_optimiser=jaxdaw.Optimiser(kind="sgd"))) == ""
    assert said("ppo", agent={"actor": "tree", "critic_optimiser": jaxdaw.Optimiser(kind="sgd")}) == ""
    assert "agent.replay.offset has" in said(jaxdaw.DQN(replay=jaxdaw.Replay(offset=1)))


def stored(config):
    Path("config.yaml").write_text(config if isinstance(config, str) else dump_yaml(config.as_dict()))
    return build_config("config.yaml")


def test_presets_are_silent_and_so_are_their_stored_configs():
    for name in presets():
        config = build_config(name)
        assert not config.chosen
        for again in [stored(config)] if "/" not in name or "pong" in name or "cartpole-" in name else []:
            assert [said_on(task, again) for task in TASKS] == ["", ""], name


def test_an_edit_to_a_stored_config_is_the_users():
    text = dump_yaml(build_config("sympol").as_dict()).replace("learning_rate: 0.0005", "learning_rate: 0.0123")
    assert said_on(TaskFacts(), stored(text)).startswith("agent.actor_optimiser.learning_rate has no effect")


@pytest.mark.parametrize(
    "line",
    [
        *(f"sympol --actor {actor}" for actor in ("sympol", "mlp", "d-sdt", "stateActionDT")),
        "sympol --critic sympol --env_id Pendulum-v1",
        "tandem --loss_passive=qr --network_passive=qr --batch_size=64 --num_train_frames=1000",
    ],
)
def test_what_a_converter_adds_is_silent(line):
    project, *flags = line.split()
    config = stored(jaxdaw.convert(project, flags))
    assert [said_on(task, config) for task in TASKS] == ["", ""]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("base: sympol\ngrid: {agent.actor_optimizer.learning_rate: [1e-3, 2e-3]}", "varies agent.actor_optimiser.le"),
        ("base: dqn\ngrid: {agent.replay: {prioritised: [true, false], exponent: [0.6, 1]}}", "varies agent.replay.ex"),
        ("base: dqn\nagent.replay.exponent: 1\ngrid: {seed: [1, 2]}", "agent.replay.exponent has no effect"),
        ("base: dqn\nagent.replay.exponent: 1\ngrid: {agent.replay.prioritised: [true, false]}", ""),
        ("grid: {base: [sympol, sympol/cartpole-paper]}", ""),
    ],
)
def test_a_sweep_says_what_it_varies_in_vain(text, message):
    Path("sweep.yaml").write_text(text)
    sweep = read_sweep(Path("sweep.yaml"))
    configs = [(values, sweep.config(values)) for values in sweep.points()]
    found = heard(warn_of_inert_points, [Checked(*point, inert_settings(point[1], TaskFacts())) for point in configs])
    assert message in found and found.count("no effect") == bool(message)
