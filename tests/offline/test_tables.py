"""Logs as people save them give the clean file's arrays, or a message that names the cause."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import close

from jaxdaw import InputError
from jaxdaw.datasets.description import describe
from jaxdaw.envs.registry import open_env
from jaxdaw.runs.offline.opening import open_dataset
from jaxdaw.settings.sources import build_config

CLEAN = """episode,step,position,velocity,action,reward,terminated,truncated
0,0,0.5,-1.25,2,1,0,0
0,1,1.5,0.125,0,2,1,0
1,0,2.5,3,2,-0.5,0,0
1,1,3.5,4,2,4,0,0
1,2,4.5,5,0,8,0,1
"""
FRAME, LINES = pd.read_csv(io.StringIO(CLEAN)), CLEAN.splitlines(keepends=True)


def read(text, env=None, name="log.csv", **settings):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return open_dataset(build_config("bc", {"data": name, "env": env} | settings), env and open_env(env).spaces)


def test_the_clean_file():
    dataset = read(CLEAN)
    assert dataset.spaces.feature_names == ("position", "velocity") and dataset.spaces.action.sizes == (3,)
    assert dataset.observation[0][:2].tolist() == [[0.5, -1.25], [1.5, 0.125]] and dataset.action.T.tolist() == [
        [2, 0, 2, 2, 0]
    ]
    assert dataset.whole.all() and dataset.terminated.tolist() == [0, 1, 0, 0, 0]
    assert dataset.returns().tolist() == [3, 11.5] and dataset.returns(0.5).tolist() == [2, 3.5]
    said = "\n".join(describe(dataset))
    assert "5 steps in 2 episodes of 2 to 3, of which 1 terminate" in said and "average 7.25" in said
    assert "0 (40.0%), 2 (60.0%). 1 of its 3 choices are never taken" in said


SAVED = {
    "a byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "tabs and capitals": CLEAN.replace(",", "\t").upper(),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": FRAME.to_csv(index=False, decimal=","),
    "spaces": CLEAN.replace(",", ", "),
    "no-break spaces": CLEAN.replace(",", ",\u00a0"),
    "remarks and a footer": CLEAN.replace("1,0\n1", "1,0\n# Shift 2\n1") + "\nEnd of report, page 1 of 1\n",
    "a title and blank rows": "Boiler log, week 3\n\n" + CLEAN.replace("1,0\n1", "1,0\n\n  \n,,,,,,,\n1") + "\n\n",
    "times for steps": FRAME.assign(step=pd.Timestamp("2024-02-29") + pd.to_timedelta(FRAME.step, "min")).to_csv(),
    "the next observation": FRAME.assign(next_position=1).to_csv(index=False),
    "an index": FRAME.to_csv(),
    "a last separator": CLEAN.replace("\n", ",\n"),
    "words for flags": FRAME.astype({"terminated": bool, "truncated": bool}).to_csv(index=False),
    "named episodes": FRAME.assign(episode=FRAME.episode.map({0: "Mon", 1: "Fri"})).to_csv(index=False),
    "seeds": FRAME.assign(seed=FRAME.episode, episode=0).to_csv(index=False),
    "mixed rows": "".join(LINES[at] for at in (0, 2, 5, 3, 1, 4)),
    "no step or terminated": FRAME.drop(columns=["step", "terminated"]).to_csv(index=False),
    "other columns first": FRAME[[*FRAME.columns[4:], *FRAME.columns[:4]]].to_csv(index=False),
}


@pytest.mark.parametrize("how", SAVED)
def test_another_way_of_saving_it_changes_nothing(how):
    dataset, clean = read(SAVED[how]), read(CLEAN)
    assert (dataset.fingerprint, dataset.spaces) == (clean.fingerprint, clean.spaces)


def test_parquet_other_names_and_an_environments_order():
    clean, reversed_ = read(CLEAN).fingerprint, FRAME[FRAME.columns[::-1]].assign(note="text")
    assert read(FRAME.set_axis([1, 2, 4, 8, 16]).to_parquet(), name="log.parquet").fingerprint == clean
    dataset = read(reversed_.to_csv(index=False), "MountainCar-v0")
    assert dataset.fingerprint == clean and dataset.notes[0] == "Columns that are not used: note."
    names = {"episode": "Day", "action": "valve", "reward": "profit", "features": "position,velocity"}
    assert read(reversed_.rename(columns=names).to_csv(), columns=names).fingerprint == clean


def test_continuous_actions_are_scaled_to_their_range():
    dataset = read(FRAME.assign(action=[0.5, 1.5, 1, 2.5, 2]).to_csv(index=False))
    close(dataset.action.T, [[-1, 0, -0.5, 1, 0.5]])
    Path("log.csv").write_text(FRAME.assign(action=3.5).to_csv())
    later = open_dataset(build_config("bc", {"data": "log.csv"}), dataset.spaces)
    assert later.action.tolist() == [[2]] * 5 and "5 actions lie beyond" in "".join(later.notes)
    assert read(CLEAN, data_actions="continuous").spaces.action.high == (2,)


def test_what_must_be_guessed_is_said():
    bare = FRAME.drop(columns=["terminated", "truncated"]).to_csv(index=False)
    assert read(bare, data_ends="shorter").fingerprint == read(CLEAN).fingerprint
    assert read(bare, data_ends="terminated").terminated.tolist() == [0, 1, 0, 0, 1]
    with pytest.raises(InputError, match=r"'done' .* --columns.terminated"):
        read(CLEAN.replace("terminated", "done"))
    gapped = read(CLEAN.replace("1,2,4.5", "1,3,4.5"))
    assert gapped.whole.all() and "Steps differ in length" in gapped.notes[0]


def test_held_out_episodes_are_whole_and_never_drawn():
    dataset = read(pd.concat([FRAME.assign(episode=FRAME.episode + 2 * n) for n in range(5)]).to_csv(index=False))
    assert (
        dataset.held_out[dataset.starts].sum() == 2
        and dataset.held_out.sum() == dataset.lengths[dataset.held_out[dataset.starts]].sum()
    )
    assert set(np.flatnonzero(dataset.whole & ~dataset.held_out)) == set(
        dataset.steps(~dataset.held_out).drawable.tolist()
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("reward", "profit"), "no column 'reward'. It has: episode, .*--columns.reward"),
        (CLEAN.replace("velocity", "Position"), "2 columns called 'position': numbers 3 and 4"),
        ("Title\n" + CLEAN.replace("1,1,3.5", "\n1,1,hot"), "row 7, column 'position': 'hot' is not a number"),
        (CLEAN.replace("3.5", ""), "row 5, column 'position': the cell is empty"),
        (CLEAN.replace("3.5", "NaN"), "row 5, column 'position': 'NaN' is not a finite"),
        (CLEAN.replace("3.5", "1e39"), "'1e39' is not a finite number of float32"),
        (CLEAN.replace("3.5", "3,5"), "row 5: it has 9 cells, but the header has 8. A decimal comma"),
        (CLEAN + "End of day\nFri;0;1;1;0;1;0;0\n", "row 8: it has 1 cells, but the header has 8. Mend"),
        (CLEAN + "May 2 10:00,ON\n", "row 7: it has 2 cells"),
        (CLEAN + "2,0,1.", "row 7: it has 3 cells"),
        (CLEAN.replace("1,1,3.5", "Shift 2\n1,1,hot"), "row 6, column 'position': 'hot'"),
        (CLEAN.replace("3.5", '"3,5"'), "row 5, column 'position': '3,5' has a comma, but '0.5'"),
        ("episode;position;velocity;action;reward\n0;1,500;1;0;1\n0;2;1;0;1\n", "row 2, .*could be 1.500 or 1500"),
        (CLEAN.replace("3,2,-0.5", "3,3,-0.5"), "row 4, column 'action': 3 is outside the space"),
        (CLEAN.replace("3,2,-0.5", "3,1.5,-0.5"), "1.5 is outside the space"),
        (CLEAN.replace("4,0,0", "4,1,0"), "row 5, column 'terminated': 1 ends an episode that has more rows"),
        (CLEAN.replace("1,1,3.5", "1,0,3.5"), "row 5, column 'step': 0 comes twice"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (LINES[0], "no rows"),
        ("", "is empty"),
    ],
    ids=lambda value: repr(value)[-25:],
)
def test_a_fault_is_refused_where_it_is(text, message):
    with pytest.raises(InputError, match=message):
        read(text, "MountainCar-v0")
