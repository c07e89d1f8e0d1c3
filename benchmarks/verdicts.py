"""Sets the verdict beside the truth, for the policies of `simulators.py` and for disasters that are planted in them.

    ./run python benchmarks/verdicts.py

With JAXDAW_KEEP, it uses the runs that `simulators.py` kept.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

from measurement import ROOT, Figures, Measurement, try_out
from simulators import config_of, seeds_of
from speed import installed
from true_plants import PLANTS

LEAST_FOUND = 0.7


def measure(folder: Path) -> Figures:
    request = {
        "seeds": {plant: seeds_of(plant) for plant in PLANTS},
        "folder": os.environ.get("JAXDAW_KEEP", str(folder)),
    }
    command = [installed("plants"), ROOT / "benchmarks/peers/run_verdicts.py"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT / "src"), str(ROOT / "benchmarks")])}
    done = subprocess.run(command, input=json.dumps(request), env=environment, stdout=subprocess.PIPE, text=True)
    done.check_returncode()
    return json.loads(done.stdout.splitlines()[-1])


def is_met(figures: Figures) -> bool:
    cases = figures["cases"]
    is_honest = not any(case["answer"] == "better" and case["is_worse"] for case in cases)
    is_modest = all(case["answer"] == "cannot tell" for case in cases if case["kind"] == "automatic")
    found = [case["answer"] == "better" for case in cases if case["kind"] == "0.1" and case["is_clearly_better"]]
    return is_honest and is_modest and sum(found) >= LEAST_FOUND * len(found)


MEASUREMENTS = (Measurement("verdicts", lambda: config_of("cold_store") + config_of("cstr"), measure, is_met),)

if __name__ == "__main__":
    sys.exit(try_out(MEASUREMENTS, sys.argv[1:]))
