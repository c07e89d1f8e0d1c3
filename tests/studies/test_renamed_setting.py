"""Release 0.2.0 began these sweeps, which call IQL's `inverse_temperature` `greed`, and trained one point of each."""

import shutil
from pathlib import Path

import pytest
from helpers import ROOT, contents

import jaxdaw

SETTING = "agent.inverse_temperature"


def stored(name):
    return shutil.copytree(ROOT / "tests/studies/stored_iql_sweeps" / name, Path(name))


def trained_values(study):
    return [jaxdaw.load(study.path / row["point"]).config.agent.inverse_temperature for row in study.rows]


def test_a_grid_goes_on_in_its_own_folders_from_its_unchanged_file():
    out = stored("grid")
    first = contents(out / "0-greed-1")
    with pytest.warns(jaxdaw.RunWarning, match="base has changed"):
        study = jaxdaw.sweep(out / "sweep.yaml", out=out, cpus=1)
    assert [row["point"] for row in study.rows] == ["0-greed-1", "1-greed-2", "2-agent-greed-5-expectile-0.9"]
    assert [row["status"] for row in study.rows] == ["finished"] * 3
    assert trained_values(study) == [1, 2, 5]
    assert contents(out / "0-greed-1") == first
    effects = {chart.title: chart.ticks for chart in jaxdaw.report(out, out=None).effects["CartPole-v1"]}
    # The third point differs in its expectile too.
    assert effects[SETTING] == ["1.0", "2.0"]

    with pytest.raises(jaxdaw.InputError, match="inverse_temperature"):
        jaxdaw.sweep(out / "sweep.yaml", out="new")


def test_a_search_goes_on_with_its_own_trials_from_a_file_with_the_new_name():
    out = stored("search")
    renamed = (out / "sweep.yaml").read_text().replace("agent.greed", SETTING)
    Path("wider.yaml").write_text(renamed.replace("high: 9", "high: 10"))
    with pytest.raises(jaxdaw.InputError, match="they differ in search"):
        jaxdaw.sweep("wider.yaml", out=out)

    Path("renamed.yaml").write_text(renamed)
    with pytest.warns(jaxdaw.RunWarning, match="base has changed"):
        study = jaxdaw.sweep("renamed.yaml", out=out, cpus=1)
    assert [row["status"] for row in study.rows] == ["finished"] * 3
    drawn = [row["agent.greed"] for row in study.rows]
    assert trained_values(study) == drawn
    assert all(type(value) is float for value in drawn)
    assert "inverse_temperature" in study.best.read_text()
    assert [chart.title for chart in jaxdaw.report(out, out=None).effects["CartPole-v1"]] == [SETTING]
