"""A historian's exports are read as they were meant, or refused with the cause."""

import copy
import datetime
import itertools
import shutil
import sys
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from exported_logs import BEFORE_AUTUMN, BEFORE_SPRING, HEADER, describe, local, read, rows_of, true_rows, write_csv
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from jaxdaw import InputError
from jaxdaw.datasets.plants.description import read_plant
from jaxdaw.datasets.plants.drafting import draft_description
from jaxdaw.datasets.plants.durations import roughly
from jaxdaw.datasets.plants.log import PlantLog
from jaxdaw.datasets.plants.reading import read_log

FORMS = [
    *("%Y-%m-%d %H:%M", "%d.%m.%Y %H:%M", "%d/%m/%Y %H:%M:%S", "%m/%d/%y %I:%M %p", "%d-%b-%y %H:%M:%S"),
    *("%Y-%m-%dT%H:%M:%S.%f%z", "%b %d, %Y %I:%M:%S %p"),
]
in_one_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


def edited(rows, *cells):
    rows = copy.deepcopy(rows)
    for row, column, cell in cells:
        rows[row][column] = cell
    return rows


def reasons(log):
    return {each.reason: each.count for each in log.dropped}


def write_workbook(rows, name):
    workbook = openpyxl.Workbook()
    workbook.active.append(["About this export"])
    sheet = workbook.create_sheet("Data")
    for row in [["Dryer"], [], HEADER, *([local(time).replace(tzinfo=None), *rest] for time, *rest in rows)]:
        sheet.append(row)
    workbook.save(Path("logs", name))


def write_parquet(rows, name):
    pq.write_table(pa.table(list(map(list, zip(*rows, strict=True))), names=HEADER), Path("logs", name))


@st.composite
def csv_styles(draw):
    return {
        "form": draw(st.sampled_from(FORMS)),
        "mark": draw(st.sampled_from(".,")),
        "encoding": draw(st.sampled_from(["utf-8", "utf-8-sig", "cp1252", "utf-16"])),
    }


@in_one_folder
@given(
    start=st.sampled_from([BEFORE_AUTUMN, BEFORE_SPRING]),
    minutes=st.sampled_from([10, 15, 60]),
    styles=st.tuples(*[csv_styles() | st.sampled_from([write_workbook, write_parquet])] * 2),
    directions=st.tuples(*[st.sampled_from([1, -1])] * 2),
    overlap=st.integers(0, 5),
    lost=st.sets(st.integers(46, 78), max_size=3),
)
def test_the_way_of_writing_makes_no_difference(start, minutes, styles, directions, overlap, lost):
    shutil.rmtree("logs", ignore_errors=True)
    Path("logs").mkdir()
    rows = [row for place, row in enumerate(true_rows(80, start, minutes)) if place not in lost]
    parts = {"z": rows[: 50 + overlap], "a": rows[50:]}
    for (name, part), style, direction in zip(parts.items(), styles, directions, strict=True):
        if callable(style):
            style(part[::direction], f"{name}.{'xlsx' if style is write_workbook else 'parquet'}")
        else:
            write_csv([["", "°C", "", "kWh", "€"], *part[::direction]], f"{name}.csv", **style)
    # The second file may have only the first days of a month, whose order is then in doubt.
    try:
        log = read()
    except InputError as error:
        assert "could be read in two ways" in str(error) and "/" in styles[1]["form"] and start == BEFORE_SPRING
        return
    assert rows_of(log) == rows and log.step == 60 * minutes
    assert log.hour.tolist() == pytest.approx([local(row[0]).hour + local(row[0]).minute / 60 for row in rows])
    assert len(log.stretches) == 1 + sum(place - 1 not in lost for place in lost)


@in_one_folder
@given(
    cells=st.lists(
        st.tuples(
            st.integers(3, 59), st.integers(1, 4), st.sampled_from(["", "Bad", "#N/A", -9999, "I/O Timeout", 1e30])
        ),
        max_size=15,
    )
)
def test_a_bad_cell_is_dropped_or_takes_a_recent_past_value(cells):
    rows = true_rows()
    write_csv(edited(rows, *cells))
    bad = {cell[:2] for cell in cells}
    expected = []
    for place, row in enumerate(rows):
        sources = [next(at for at in range(place, -1, -1) if (at, column) not in bad) for column in range(5)]
        if sources[2] == place and min(sources) >= place - 2:
            expected.append([rows[source][column] for column, source in enumerate(sources)])
            assert expected[-1][0] == row[0]
    log = read()
    assert rows_of(log) == expected
    assert sum(each.count for each in log.dropped if each.unit == "cells") == len(bad)
    kept = [place for place, row in enumerate(rows) if row[0] in [each[0] for each in expected]]
    assert log.held["air"].tolist() == [(place, 1) in bad for place in kept]


def test_no_break_spaces_and_a_footer_make_no_difference():
    rows = true_rows()
    write_csv(rows, form="%b %d, %Y %I:%M %p")
    (path,) = Path("logs").iterdir()
    text = path.read_text("utf-8").replace(" PM", "\u202fPM").replace(" ", "\u00a0")
    path.write_text(text + "Exported on 2 May\n", "utf-8")
    assert rows_of(read()) == rows


def test_an_hour_that_could_be_either_of_two_is_dropped():
    rows = true_rows(40, BEFORE_AUTUMN)
    write_csv(sorted(rows, key=lambda row: local(row[0]).replace(tzinfo=None, fold=0)))
    assert rows_of(read()) == rows[:16] + rows[24:]
    write_csv(rows[:16] + rows[20:])
    assert rows_of(read()) == rows[:16] + rows[24:]


def test_times_in_another_zone_than_the_plants():
    rows = true_rows(40, BEFORE_SPRING)
    write_csv([[f"{time:%Y-%m-%d %H:%M}", *rest] for time, *rest in rows])
    with pytest.raises(InputError, match=r"a\.csv, row 26, column 'When': there was no 2024-03-31 02:00.*written_in"):
        read()
    assert rows_of(read(written_in="UTC")) == rows
    write_csv([[int(time.timestamp()), *rest] for time, *rest in rows])
    assert rows_of(read()) == rows


def test_the_order_of_a_date_comes_from_another_file_or_the_description():
    rows = true_rows(60, "2024-05-12T12:00")
    write_csv(rows[:30], form="%d/%m/%Y %H:%M")
    with pytest.raises(InputError, match=r"a\.csv, row 2, .*'12/05/2024 14:00' could be read in two ways.*date_order"):
        read()
    assert rows_of(read(date_order="dmy")) == rows[:30]
    write_csv(rows[30:], "b.csv", form="%d/%m/%Y %H:%M")
    assert rows_of(read(files="logs/*.csv")) == rows


def test_a_date_and_a_time_in_two_columns_with_jitter():
    rows = true_rows()
    late = [local(row[0]) + datetime.timedelta(seconds=place % 7 - 3) for place, row in enumerate(rows)]
    split = [[f"{time:%d.%m.%Y}", f"{time:%X}", *row[1:]] for time, row in zip(late, rows, strict=True)]
    write_csv(split, header=["Day", *HEADER])
    assert rows_of(read(time=["Day", "When"])) == rows


def steady_rows():
    """Each value stands for a few steps."""
    rows = true_rows(300)
    rng = np.random.default_rng(1)
    for before, row in itertools.pairwise(rows[2:-1]):
        for column in np.flatnonzero(rng.random(4) < 0.8) + 1:
            row[column] = before[column]
    return rows


def test_rows_and_cells_that_are_written_only_on_change():
    rows = steady_rows()
    pairs = list(itertools.pairwise([[None] * 5, *rows]))
    changed = [row for before, row in pairs if before[1:] != row[1:]]
    write_csv(changed)
    assert len(changed) < 200 and rows_of(read()) == rows
    assert len(read(on_change=False)) == len(changed)
    write_csv([["" if old == new else new for old, new in zip(*pair, strict=True)] for pair in pairs])
    assert rows_of(read(longest_hold="1d")) == rows
    write_csv([row for row in changed if not rows[100][0] < row[0] < rows[200][0]])
    assert len(read().stretches) == 2 and len(read()) < 205


def test_uneven_rows_give_a_state_from_the_past_and_an_action_from_its_step():
    start = true_rows(1)[0][0]
    events = [(0, 50.0, 10.5), (9, 51.0, 20.5), (10.1, 52.0, 20.5), (14, 53.0, 40.5), (27, 54.0, 0.5), (40, 55.0, 0.5)]
    write_csv([[start + datetime.timedelta(minutes=at), air, fan, fan, 0.25] for at, air, fan in events])
    log = read(step="10min", continuous=True)
    assert log.values["air"].tolist() == [50, 51, 53, 54]
    assert log.values["fan"].tolist() == log.values["kwh"].tolist() == [11.5, 32.5, 28.5, 0.5]


def test_a_longer_step_sums_an_amount_and_a_total_gives_its_rises():
    rows = true_rows()
    kwh = np.array([row[3] for row in rows])
    write_csv(rows)
    hourly = read(step="1h")
    assert hourly.values["air"] == pytest.approx([row[1] for row in rows[::4]])
    assert hourly.values["kwh"] == pytest.approx(kwh.reshape(-1, 4).sum(axis=1))
    assert read(step="1h", meters={"kwh": "rate"}).values["kwh"] == pytest.approx(kwh.reshape(-1, 4).mean(axis=1))
    totals = 5e7 + np.cumsum(kwh) - kwh
    write_csv(edited(rows, *((place, 3, f"{total:.2f}") for place, total in enumerate(totals))))
    assert read().values["kwh"][:-1] == pytest.approx(kwh[:-1])


def test_a_code_among_the_readings_is_a_reading_unless_it_is_declared():
    rows = edited(true_rows(), (5, 1, 999), (6, 1, 1040), (9, 4, 80.5), (20, 1, -99))
    write_csv(edited(rows, *((row, 1, 100 * row) for row in range(30, 60)), (9, 4, 0.2)))
    assert reasons(read()) == {"the code -99": 1}
    write_csv(rows)
    ranged = read(ranges={"price": [0, 100]}, bad_values=[-99])
    assert ranged.values["air"][5] == 999 and ranged.values["price"][9] == 80.5
    assert reasons(ranged) == {"the code -99": 1}
    assert reasons(read(ranges={"price": [0, 1]}, bad_values=[-99, 999])).keys() == {
        *("the code -99", "the code 999", "outside 0 to 1")
    }


def test_overlapping_files_that_disagree():
    rows = true_rows()
    write_csv(rows)
    write_csv(edited(rows, (30, 1, 20.5)), "b.csv")
    log = read()
    assert log.held["air"].tolist() == [place == 30 for place in range(60)]
    assert reasons(log) == {"the same time as another row": 60, "rows of one time disagree": 1}
    write_csv(true_rows(seed=1), "b.csv")
    with pytest.raises(InputError, match=r"a\.csv, row \d+ and .*b\.csv, row \d+ are both at .* Leave one export out"):
        read()


def test_a_slip_among_words_is_no_choice():
    write_csv(edited(true_rows(1500), (700, 2, "SLOWW")))
    log = read()
    assert log.words["fan"] == ("OFF", "SLOW", "FAST") and reasons(log)["the rare word 'SLOWW'"] == 1


def test_manual_rows_and_words_survive_storing():
    modes = ["Hand" if 10 <= place < 20 else "Auto" for place in range(60)]
    rows = edited([[*row, mode] for row, mode in zip(true_rows(), modes, strict=True)], (12, 5, "Bad"), (0, 2, "off"))
    write_csv(rows, header=[*HEADER, "Mode"])
    read(manual={"Mode": "hand"}, step="15min").save(Path("log"))
    with pytest.raises(InputError, match=r"no row of 'Mode' matches.*Did you mean 'Hand'"):
        read(manual={"Mode": "Hands"})
    shutil.rmtree("logs")
    log = PlantLog.load(Path("log"))
    assert np.flatnonzero(log.manual).tolist() == list(range(10, 20)) and rows_of(log) == true_rows()
    assert log.action_names == ("OFF", "SLOW", "FAST") and log.plant.step == 900


@pytest.mark.parametrize(
    ("cells", "keys", "message"),
    [
        ([], {"states": {"air": "Air [C]"}}, r"a\.csv, row 1: Unknown tag 'Air \[C\]'. Did you mean 'Air \[°C\]'"),
        ([], {"reward": "-kwh *"}, r"plant\.yaml, line 12: The reward '-kwh \*' cannot be read"),
        ([], {"limits": ["aire < 5"]}, r"Unknown name 'aire'. Did you mean 'air'"),
        ([], {"disturbances": {"price": "Price [€]", "last": "meter [kWh]"}}, "is both kwh and last"),
        ([], {"time_zone": "Paris"}, "under `time_zone`, 'Paris' must be a zone"),
        ([], {"step": 15}, "under `step`, 15 must be a length of time with its unit"),
        ([], {"step": "5min"}, "has a row only every 15min"),
        ([], {"manual": {"Fan": False}}, "ON, OFF or NO.*quotes"),
        ([], {"state": {}}, "Unknown key 'state'. Did you mean 'states'"),
        ([], {"files": "log"}, "There is no CSV file"),
        ([], {"time": "Fan"}, "column 'Fan': this is no date"),
        ([(7, 0, "2024-02-31 10:00:00")], {}, r"row 9, column 'When': '2024-02-31 10:00:00' is not a time"),
        ([(7, 1, "41,25")], {}, r"row 9, column 'Air \[°C\]': '41,25' does not have this file's decimal mark"),
        ([(7, 1, 8888)], {}, r"row 9, column 'Air \[°C\]': 8888 is far from the other values.*bad_values"),
        ([(row, 2, 1) for row in range(9)], {}, "both numbers and text.*replace"),
        ([(row, 1, f"({row}.5)") for row in range(9)], {}, r"row 2, .*both numbers and text, such as '\(0\.5\)'"),
        ([(row, 1, f"{row} °C") for row in range(60)], {}, "is not a number, nor one of a few words"),
        ([(row, 2, "Bad") for row in range(0, 60, 2)], {}, "no two usable steps in a row.*30 cells of Fan"),
    ],
)
def test_refusals(cells, keys, message):
    write_csv(edited(true_rows(), *cells))
    with pytest.raises(InputError, match=message):
        read(**keys)


def test_files_whose_columns_differ_and_silences_that_could_be_gaps():
    rows = true_rows(120)
    write_csv([row for place, row in enumerate(rows) if place % 4])
    with pytest.raises(InputError, match=r"add `on_change: true`.*add `on_change: false`"):
        read()
    write_csv([row[:-1] for row in rows], "b.csv", header=HEADER[:-1])
    with pytest.raises(InputError, match=r"b\.csv, row 1: Unknown tag 'Price.*differ from those of .*a\.csv"):
        read()


@pytest.mark.parametrize("module", ["pyarrow.csv", "charset_normalizer"])
def test_a_missing_extra_names_itself(module, monkeypatch):
    write_csv(true_rows())
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=r"pip install 'jaxdaw\[data\]'"):
        read()


def test_a_draft_can_be_read_as_it_stands():
    rows = true_rows()
    odd = 'Air: "wet" #1 \x1b'
    title = ["Dryer", *[""] * 4]
    write_csv([[HEADER[0], odd, *HEADER[2:]], *rows], header=title, form="%d.%m.%Y %H:%M", mark=",", encoding="cp1252")
    draft = draft_description(Path("logs/a.csv"))
    describe().write_text(draft)
    log = read_log(read_plant(Path("plant.yaml")))
    assert log.plant.states == {"air_wet_1": odd.strip()} and log.plant.actions == {"fan": "Fan"} and len(log) == 60
    assert log.plant.reward == "-meter * price" and "\x1b" not in draft


def test_a_rough_duration_has_a_unit_that_suits_it():
    assert list(map(roughly, [0.25, 90, 34_200, 360_000, 7_300_000])) == ["250ms", "90s", "9.5h", "4.2d", "84d"]
