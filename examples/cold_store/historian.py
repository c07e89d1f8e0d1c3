"""Stands in for a plant's historian. It exports six months of a cold store under its thermostat, a file a month."""

import csv
import itertools
import math
import random
from collections import deque
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

TAGS = ["Timestamp", "TT-204.PV [°C]", "FT-210.PV [m3/h]", "Tariff [€/kWh]", "K-201.STATE", "JT-201.PV [kWh]"]
COOLING = {"OFF": 0.0, "LOW": 0.12, "HIGH": 0.22}
ENERGY = {"OFF": 0.0, "LOW": 6.4, "HIGH": 13.5}


def thermostat(temp: float, stage: str) -> str:
    if temp > 4.1:
        return "HIGH"
    if temp < 2.9:
        return "OFF"
    is_easing = (stage == "OFF" and temp > 3.6) or (stage == "HIGH" and temp < 3.4)
    return "LOW" if is_easing else stage


def rows(days: int = 182) -> Iterator[list[str]]:
    """The compressor cools half an hour after it is switched. Now and then an operator holds it for two hours."""
    rng = random.Random(0)
    temp, load, stage, steps_in_manual = 3.5, 0.0, "LOW", 0
    on_its_way = deque([stage, stage])
    for step in range(96 * days):
        time = (datetime(2025, 6, 1, tzinfo=UTC) + step * timedelta(minutes=15)).astimezone(ZoneInfo("Europe/Berlin"))
        load = 0.97 * load + rng.gauss(0, 1)
        flow = 42 + 10 * math.sin(2 * math.pi * (time.hour - 7) / 24) + load
        price = 0.28 if 17 <= time.hour < 20 else 0.16 if 7 <= time.hour < 22 else 0.08
        reading = temp + rng.gauss(0, 0.02)
        if steps_in_manual:
            steps_in_manual -= 1
        elif rng.random() < 0.012:
            stage, steps_in_manual = rng.choice(list(COOLING)), 7
        else:
            stage = thermostat(reading, stage)
        shown = "Bad" if rng.random() < 0.001 else f"{reading:.2f}"
        kwh = ENERGY[stage] * rng.gauss(1, 0.02)
        yield [f"{time:%Y-%m-%d %H:%M}", shown, f"{flow:.1f}", f"{price:.2f}", stage, f"{kwh:.2f}"]
        on_its_way.append(stage)
        temp += 0.0017 * flow + 0.002 * (15 - temp) - COOLING[on_its_way.popleft()] + rng.gauss(0, 0.01)


if __name__ == "__main__":
    Path("exports").mkdir(exist_ok=True)
    for month, of_month in itertools.groupby(rows(), lambda row: row[0][:7]):
        with Path("exports", f"{month}.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([TAGS, *of_month])
