"""Exports in long form, or with a file for each tag, read as the same log does in one table."""

import datetime
import shutil
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from exported_logs import BEFORE_AUTUMN, BEFORE_SPRING, HEADER, describe, local, read, rows_of, true_rows, write_csv
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import jaxdaw
from jaxdaw import InputError
from jaxdaw.datasets.plants.drafting import draft_description

TAGS = HEADER[1:]
LONG = ["When", "TagName", "Value"]


def series_of(rows):
    return {tag: [[row[0], row[column]] for row in rows] for column, tag in enumerate(TAGS, start=1)}


def changes(series):
    return [row for before, row in zip([[None, None], *series], series, strict=False) if before[1] != row[1]]


def long_rows(series):
    return [[time, tag, *rest] for tag, own in series.items() for time, *rest in own]


def long_by_tag(series):
    write_csv(long_rows(series | {"Spare": series["Fan"]}), header=LONG, form="%d.%m.%Y %H:%M", mark=",")


def long_by_time(series):
    write_csv(sorted(long_rows(series), key=lambda row: row[0], reverse=True), header=LONG)


def long_parquet(series):
    times, tags, values = zip(*long_rows(series), strict=True)
    pq.write_table(
        pa.table([times, pa.array(tags).dictionary_encode(), list(map(str, values))], LONG), "logs/a.parquet"
    )


def tag_in_header(series):
    for place, (tag, own) in enumerate((series | {"Spare": series["Fan"]}).items()):
        write_csv(own, f"{place}.csv", header=["When", tag])


def tag_in_file_name(series):
    for tag, own in series.items():
        write_csv(own[:-1], f"{tag}_2024-01.csv", header=["When", "Value"])
        write_csv(own[-1:], f"{tag}_2024-02.csv", header=["When", "Value"])


def tag_in_sheet_name(series):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Exported from the dryer", "at some time"])
    for tag, own in series.items():
        sheet = workbook.create_sheet(tag.partition(" ")[0])
        for row in [["When", "Value"], *([local(time).replace(tzinfo=None), value] for time, value in own)]:
            sheet.append(row)
    Path("logs").mkdir()
    workbook.save("logs/a.xlsx")


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=15)
@given(
    write=st.sampled_from([long_by_tag, long_by_time, long_parquet, tag_in_header, tag_in_file_name]),
    start=st.sampled_from([BEFORE_AUTUMN, BEFORE_SPRING]),
    lost=st.sets(st.integers(30, 55), max_size=3),
    blank=st.tuples(st.integers(30, 55), st.integers(1, 4)),
)
def test_the_form_makes_no_difference(write, start, lost, blank):
    rows = [row for place, row in enumerate(true_rows(60, start)) if place not in lost]
    rows[blank[0]][blank[1]] = ""
    shutil.rmtree("logs", ignore_errors=True)
    write_csv(rows)
    wide = read()
    Path("logs/a.csv").unlink()
    write({tag: [row for row in own if row[1] != ""] for tag, own in series_of(rows).items()})
    log = read()
    assert (
        rows_of(log) == rows_of(wide)
        and log.measured(["air", "kwh"]).tolist() == wide.measured(["air", "kwh"]).tolist()
    )


def test_each_tag_keeps_its_own_rhythm_and_holds_only_forwards():
    """The fan is written on change, the price each hour, the meter each five minutes, and the air at its own times."""
    rows = true_rows(400)
    minute = datetime.timedelta(minutes=1)
    for place, row in enumerate(rows):
        row[2] = rows[place - 1][2] if place % 7 not in (0, 2, 3) else row[2]
        row[4] = rows[place - place % 4][4]
    series = series_of(rows)
    series["Fan"] = changes(series["Fan"])
    series["Price [€]"] = series["Price [€]"][4::4]
    series["Meter [kWh]"] = [[time + at * minute, kwh / 3] for time, kwh in series["Meter [kWh]"] for at in (0, 5, 10)]
    series["Mode"] = [[rows[place][0] + minute, "Hand" if place % 2 else "Auto"] for place in (*range(25), 60, 391)]
    long_by_time(series)
    log = read(manual={"Mode": "Hand"})
    assert rows_of(log) == rows[4:]
    assert (np.flatnonzero(log.manual) + 4).tolist() == [*range(5, 24, 2), *range(391, 400)]
    with pytest.raises(InputError, match="has a row only every 15min"):
        read(step="5min")

    series["Fan"] = [row for row in series["Fan"] if not rows[100][0] < row[0] < rows[300][0]]
    long_by_time(series)
    assert len(read().stretches) == 2 and len(read()) < 205


def test_a_monthly_tariff_in_its_own_file_starts_on_its_day():
    rows = true_rows(24 * 30, "2024-02-15T00:00", minutes=60)
    write_csv([row[:4] for row in rows], header=HEADER[:4])
    write_csv([[f"2024-0{month}-01 00:00", month / 10] for month in range(1, 6)], "b.csv", header=["When", HEADER[4]])
    assert [row[4] for row in rows_of(read())] == [local(row[0]).month / 10 for row in rows]


def test_a_change_in_the_doubtful_hour_ends_the_hold():
    rows = true_rows(60, BEFORE_AUTUMN)
    for place, row in enumerate(rows):
        row[2] = "OFF" if place < 3 else "SLOW" if place < 18 else "FAST" if place < 40 else ("OFF", "SLOW")[place % 2]
    series = series_of(rows)
    tag_in_header(series | {"Fan": changes(series["Fan"])})
    assert rows_of(read()) == rows[:18] + rows[40:]


@pytest.mark.parametrize(("good", "bad"), [("Good", "Uncertain"), (192, 0), (0, 64), ("", "Bad")])
def test_a_reading_of_bad_quality_is_bad(good, bad):
    rows = long_rows(series_of(true_rows()))
    write_csv([[*row, bad if place == 9 else good] for place, row in enumerate(rows)], header=[*LONG, "Quality"])
    assert np.flatnonzero(read().held["air"]).tolist() == [9]


def test_refusals_name_the_files_own_row_and_the_tag():
    series = series_of(true_rows())
    series["Meter [kWh]"][7][1] = 8888
    long_by_tag(series)
    with pytest.raises(InputError, match=r"a\.csv, row 129, column 'Value': 8888 is far.*kwh"):
        read()
    with pytest.raises(InputError, match=r"a\.csv, row 1: Unknown tag 'Fans'. Did you mean 'Fan'"):
        read(actions={"fan": "Fans"})
    write_csv(long_rows(series), header=["When", "What", "How much"])
    with pytest.raises(InputError, match="call that Tag, and the column of readings Value"):
        read()
    write_csv(true_rows())
    write_csv(series["Fan"], "b.csv", header=["When", "Fan"])
    with pytest.raises(InputError, match=r"b\.csv, row 1: Unknown tag 'Air.*differ from those of .*a\.csv"):
        read()
    write_csv(series["Fan"], "b.csv", header=["When", "Other"])
    with pytest.raises(InputError, match=r"b\.csv, row 1: .*differ from those of .*a\.csv"):
        read()


@pytest.mark.parametrize("write", [long_by_time, tag_in_header, tag_in_file_name, tag_in_sheet_name])
def test_a_draft_finds_every_tag(write):
    write(series_of(true_rows()))
    describe().write_text(draft_description(Path("logs")).replace("reward:  ", "reward: 0"))
    log = jaxdaw.read_plant_log("plant.yaml")
    assert {"air", "fan", "meter", "price"} <= set(log.plant.names) and len(log) == 60
