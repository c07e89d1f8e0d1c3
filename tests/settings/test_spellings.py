from pathlib import Path

import optax
import pytest

import jaxdaw
from jaxdaw.cli import commands
from jaxdaw.settings.sources import build_config

SAME = [
    ("dqn", "tau", "target_blend", 0.5),
    ("r2d2", "target_update_period", "target_updates", 7),
    ("tandem", "exploration_fraction", "epsilon_share", 0.7),
    ("ppo", "entropy_coef", "entropy_bonus", 0.3),
    ("distill", "teacher.value_coef", "teacher.value_weight", 0.25),
    ("ppo", "actor_optimizer.beta2", "actor_optimiser.square_decay", 0.9),
    ("ppo", "normalize_rewards", "normalise_rewards", False),
    ("dqn", "replay.prioritized", "replay.prioritised", True),
    ("recurrent-dqn", "network.dueling", "network.duelling", False),
]


@pytest.mark.parametrize(("preset", "usual", "own", "value"), SAME)
def test_python_files_and_flags_take_either_spelling_but_not_both(command, monkeypatch, preset, usual, own, value):
    expected, kind = build_config(preset, {f"agent.{own}": value}), type(build_config(preset).agent)
    assert expected != build_config(preset)
    Path("usual.yaml").write_text(f"base: {preset}\nagent.{usual}: {value}\n")
    assert build_config("usual.yaml") == expected
    head, _, rest = usual.partition(".")
    made = kind(**{head: {rest: value} if rest else value})
    assert (getattr(getattr(made, head), rest) if rest else getattr(made, head)) == value

    seen = []
    monkeypatch.setattr(commands, "train", lambda x: seen.append(build_config(x.source, commands.changes_from(x))))
    command("train", preset, f"--agent.{usual}", value)
    assert seen == [expected]
    status, _, said = command("train", preset, f"--agent.{usual}={value}", f"--agent.{own}={value}")
    assert status == 2 and "one setting" in said
    with pytest.raises(jaxdaw.InputError, match="given twice"):
        build_config(preset, {f"agent.{usual}": value, f"agent.{own}": value})


def test_classes_and_parts_have_both_spellings():
    assert jaxdaw.Trainer("dqn", "CartPole-v1", optimizer=optax.sgd(1)).config.python_objects == ("optimiser",)
    with pytest.raises(jaxdaw.InputError, match="given twice"):
        jaxdaw.DQN(tau=0.5, target_blend=0.5)
    with pytest.raises(jaxdaw.InputError, match="given twice"):
        jaxdaw.Trainer("dqn", "CartPole-v1", optimizer=optax.sgd(1), optimiser=optax.sgd(1))


def test_an_outside_setting_keeps_a_name_that_is_one_of_our_aliases():
    @jaxdaw.settings_class
    class Own:
        tau: float = jaxdaw.setting(1.0, "A temperature.")
        target_blend: float = jaxdaw.setting(1.0, "Something else.")

    assert vars(Own(tau=2, target_blend=3)) == {"tau": 2, "target_blend": 3}


@pytest.mark.parametrize("preset", ["ppo", "sympol", "dqn", "r2d2", "recurrent-dqn", "tandem", "distil", "tree-search"])
def test_help_opens_with_a_dozen_settings_and_has_no_long_group(command, preset):
    _, text, _ = command("train", preset, "--help")
    groups = {block.partition("\n")[0]: block.count("\n  --") for block in text.split("\n\n")[4:] if "\n  --" in block}
    assert next(iter(groups)) == "often changed:" and 11 <= groups["often changed:"] <= 12
    assert max(groups.values()) <= 13 and "--agent.tau" not in text
