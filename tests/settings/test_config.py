from pathlib import Path

import pytest

import jaxdaw
from jaxdaw.settings.fields import walk
from jaxdaw.settings.sources import build_config, config_from_dict, preset_summary, presets
from jaxdaw.settings.yaml_files import dump_yaml, parse_yaml

CLEAN = "base: dqn/maze\nsteps: 1000000\nagent:\n  batch_size: 16\n  optimiser:\n    learning_rate: 0.0001\n"


def from_file(content, name="config.yaml", changes=None):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return build_config(name, changes)


def test_flags_beat_the_file_and_the_file_beats_the_preset():
    config = from_file(
        CLEAN + "env_options: {layout: 3}", changes={"agent.batch-size": "8", "env_options": {"actions": 8}}
    )
    assert (config.agent.batch_size, config.steps, config.agent.optimiser.learning_rate) == (8, 10**6, 1e-4)
    assert config.agent.network.fourier_features == build_config("dqn/maze").agent.network.fourier_features > 0
    assert config.env_options == {"layout": 3, "actions": 8}
    assert build_config(config, {"env": "CartPole-v1"}).env_options == {}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("steps: 5", "No agent is named"),
        (CLEAN.replace("learning_rate", "lerning_rate"), "Did you mean 'agent.optimiser.learning_rate'"),
        (CLEAN.replace("16", "16.5"), "agent.batch_size is 16.5, but must be a whole number"),
        (CLEAN.replace("16", "true"), "must be a whole number"),
        (CLEAN.replace("0.0001", ".nan"), "learning_rate is nan, but must be a finite number"),
        (CLEAN.replace("0.0001", "-1"), "agent.optimiser.learning_rate is -1, but must be at least 0"),
        ("base: dqn\nagent: {loss: hubert}", "Did you mean 'huber'"),
        ("base: dqn\nagent: {replay: {capacity: 10}}", "must hold one draw"),
        ("base: ppo\nagent: {minibatches: 7}", "must divide"),
        ("base: ppo\nagent: {minibatches: 1024, normalise_advantages: true}", "one step in each"),
        ("agent: {name: dqm}", "Did you mean 'dqn'"),
    ],
)
def test_bad_files_name_the_file_and_the_cause(content, message):
    with pytest.raises(jaxdaw.InputError, match=f"config.yaml.*{message}"):
        from_file(content)


@pytest.mark.parametrize("name", presets())
def test_presets_are_described_and_survive_a_round_trip(name):
    config = build_config(name, {"env_options": {"label": "1e5", "text": "a: b\n# c"}})
    assert config_from_dict(parse_yaml(dump_yaml(config.as_dict()), name)) == config
    assert preset_summary(name)[0].isupper()
    assert all(field.metadata["help"].endswith(".") for _, field, _ in walk(config))
    assert build_config(name, {"debug": True}).steps < 100


def test_settings_check_themselves_in_python():
    assert jaxdaw.DQN(network={"activation": "tanh"}).network.hidden == jaxdaw.DQN().network.hidden
    with pytest.raises(jaxdaw.InputError, match="gamma is 2, but must be at most 1"):
        jaxdaw.DQN(gamma=2)
