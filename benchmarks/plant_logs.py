"""Reads ten million rows of a historian's exports. It needs the data extra.

    ./run python benchmarks/plant_logs.py [NAME ...]

A row comes every three seconds for nearly a year, through both changes of the clocks. The files have semicolons,
decimal commas, local times with the day first, a row of units, words, and one bad cell in a thousand.
"""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
from measurement import Figures, Measurement, try_out
from pyarrow import compute
from pyarrow import csv as arrow_csv

ROWS = 10_000_000
BATCH_ROWS = 250_000
STEP_SECONDS = 3
ZONE = "Europe/Berlin"
HEADER = "Time;Level [m];Inflow [m³/h];Price [€/kWh];Pump;Mode;Energy [kWh]\n;m;m³/h;€/kWh;;;kWh\n"
DESCRIPTION = f"""
files: exports
time: Time
time_zone: {ZONE}
actions: {{pump: Pump}}
states: {{level: "Level [m]"}}
outcomes: {{kwh: "Energy [kWh]"}}
disturbances: {{inflow: "Inflow [m³/h]", price: "Price [€/kWh]"}}
reward: -kwh * price
limits: ["2 <= level <= 8"]
manual: {{Mode: MAN}}
"""
# A child inherits its parent's `ru_maxrss`, whereas VmHWM starts afresh.
READ = """
import json, pathlib, re, sys, time
started = time.monotonic()
from jaxdaw.runs.offline.opening import open_dataset
from jaxdaw.settings.sources import build_config
dataset = open_dataset(build_config("iql", {"data": sys.argv[1]}), None)
peak = int(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
seconds = {"seconds": round(time.monotonic() - started, 1), "cpu_seconds": round(time.process_time(), 1)}
print(json.dumps({"steps": len(dataset.first), "peak_mb": round(peak * 1024 / 1e6), **seconds}))
"""


def batch_of(start: int, rng: np.random.Generator) -> pa.Table:
    def readings(low: float, high: float) -> pa.Array:
        texts = pa.array(rng.uniform(low, high, BATCH_ROWS).round(4)).cast("string")
        bad = pa.array(["Bad", "#N/A", "-9999", ""]).take(rng.integers(4, size=BATCH_ROWS))
        return compute.if_else(rng.random(BATCH_ROWS) < 0.001, bad, compute.replace_substring(texts, ".", ","))

    def words(*choices: str) -> pa.Array:
        return pa.array(choices).take(rng.integers(len(choices), size=BATCH_ROWS))

    times = np.datetime64("2025-01-01", "s") + STEP_SECONDS * (start + np.arange(BATCH_ROWS))
    stamps = compute.strftime(pa.array(times, pa.timestamp("s", ZONE)), "%d.%m.%Y %H:%M:%S")
    columns = [stamps, readings(1, 9), readings(0, 500), readings(0, 1), words("OFF", "LOW", "HIGH")]
    columns += [words("AUTO", "MAN"), readings(0, 20)]
    return pa.table(columns, names=list("abcdefg"))


def read(folder: Path) -> Figures:
    """Times the way from the files to an offline agent's dataset, in a process of its own, imports included."""
    rng = np.random.default_rng(500)
    path = folder / "exports" / "year.csv"
    path.parent.mkdir(exist_ok=True)
    with path.open("wb") as file:
        file.write(HEADER.encode("cp1252"))
        options = arrow_csv.WriteOptions(include_header=False, delimiter=";", quoting_style="none")
        for start in range(0, ROWS, BATCH_ROWS):
            arrow_csv.write_csv(batch_of(start, rng), file, options)
    description = folder / "plant.yaml"
    description.write_text(DESCRIPTION, "utf-8")
    output = subprocess.run([sys.executable, "-c", READ, description], check=True, stdout=subprocess.PIPE).stdout
    return {"rows": ROWS, "file_mb": round(path.stat().st_size / 1e6), **json.loads(output)}


MEASUREMENTS = (
    Measurement("plant log", list, read, lambda got: got["seconds"] < 60 and got["peak_mb"] < 2000, cores=2),
)

if __name__ == "__main__":
    sys.exit(try_out(MEASUREMENTS, sys.argv[1:]))
