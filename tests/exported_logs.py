"""A small dryer, whose log is written as historians write theirs."""

import datetime
import zoneinfo
from pathlib import Path

import numpy as np
import yaml

import jaxdaw

HEADER = ["When", "Air [°C]", "Fan", "Meter [kWh]", "Price [€]"]
WORDS = ("OFF", "SLOW", "FAST")
DESCRIPTION = {
    "files": "logs",
    "time": "When",
    "time_zone": "Europe/Paris",
    "actions": {"fan": "Fan"},
    "states": {"air": "Air [°C]"},
    "outcomes": {"kwh": "Meter [kWh]"},
    "disturbances": {"price": "Price [€]"},
    "reward": "-kwh * price",
}
BEFORE_AUTUMN, BEFORE_SPRING = "2024-10-26T20:00", "2024-03-30T20:00"


def true_rows(count=60, start="2024-05-20T00:00", minutes=15, seed=0):
    """Rows of a time in UTC, the air, the fan's word, the energy and the price."""
    rng = np.random.default_rng(seed)
    first = datetime.datetime.fromisoformat(start).replace(tzinfo=datetime.UTC)
    rows = []
    for step in range(count):
        fan = step % 3 if step < 3 else int(rng.integers(3))
        air, kwh, price = np.round([rng.uniform(40, 60), 2 * fan + rng.uniform(0.1, 0.3), rng.uniform(0.1, 0.4)], 2)
        rows.append(
            [first + datetime.timedelta(minutes=minutes * step), air.item(), WORDS[fan], kwh.item(), price.item()]
        )
    return rows


def local(time):
    return time.astimezone(zoneinfo.ZoneInfo(DESCRIPTION["time_zone"]))


def write_csv(rows, name="a.csv", *, header=HEADER, form="%Y-%m-%d %H:%M:%S", mark=".", encoding="utf-8"):
    def text(cell):
        if isinstance(cell, datetime.datetime):
            return local(cell).strftime(form)
        return str(cell).replace(".", mark) if isinstance(cell, float) else str(cell)

    lines = [";".join(map(text, row)) for row in [header, *rows]]
    Path("logs").mkdir(exist_ok=True)
    Path("logs", name).write_text("\n".join(lines) + "\n", encoding)


def describe(**keys):
    Path("plant.yaml").write_text(yaml.safe_dump(DESCRIPTION | keys, sort_keys=False))
    return Path("plant.yaml")


def read(**keys):
    return jaxdaw.read_plant_log(describe(**keys))


def rows_of(log):
    """The log in the form of `true_rows`."""
    times = [time.replace(tzinfo=datetime.UTC) for time in log.times.tolist()]
    air, kwh, price = (log.values[name].astype(float).round(3).tolist() for name in ("air", "kwh", "price"))
    fan = [log.words["fan"][int(place)] for place in log.values["fan"]]
    return list(map(list, zip(times, air, fan, kwh, price, strict=True)))
