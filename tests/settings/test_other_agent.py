"""A file that names another agent than its base keeps the base's settings, or is refused."""

from pathlib import Path
from typing import ClassVar

import pytest

import jaxdaw
from jaxdaw.settings.fields import plain, setting, settings_class
from jaxdaw.settings.sources import build_config


@settings_class
class Curious(jaxdaw.Tandem):
    name: ClassVar[str] = "curious"

    bonus: float = setting(0.5, "A setting of its own.")
    gamma: float = setting(0.75, "A default of its own.")


def from_file(text):
    Path("config.yaml").write_text(text)
    return build_config("config.yaml")


def test_a_subclass_takes_over_the_presets_settings(monkeypatch, tmp_path):
    record = tmp_path / "site/curious-1.dist-info"
    record.mkdir(parents=True)
    (record / "METADATA").write_text("Name: curious\nVersion: 1\n")
    (record / "entry_points.txt").write_text(f"[jaxdaw.agents]\ncurious = {__name__}:Curious\n")
    monkeypatch.syspath_prepend(tmp_path / "site")
    config = from_file("base: tandem/cartpole\nagent: {name: curious, capacity: 6000}")
    preset = plain(build_config("tandem/cartpole").agent)
    assert type(config.agent) is Curious and preset != plain(jaxdaw.Tandem())
    assert plain(config.agent) == preset | {"capacity": 6000, "bonus": 0.5, "gamma": 0.75}


def test_another_agent_takes_the_settings_that_it_has_and_refuses_the_rest():
    Path("mine.yaml").write_text("base: dqn\nagent: {gamma: 0.5}")
    assert from_file("base: mine.yaml\nagent: {name: pqn}").agent == jaxdaw.PQN(gamma=0.5)
    with pytest.raises(jaxdaw.InputError, match=r"cannot take over.*`base: ppo`"):
        from_file("base: tandem/cartpole\nagent: {name: ppo}")
