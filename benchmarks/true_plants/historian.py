"""Runs a true plant under its rule and its operators, and exports the log as a historian would, a file a month."""

import csv
import itertools
import math
from collections.abc import Iterator
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import jax
import numpy as np
import yaml

from true_plants.plant import SECONDS_A_DAY, TruePlant

ROWS = 17_000
BAD_CELLS = 10
FIRST_DAY = datetime(2025, 4, 1)
BOUT_STEPS = (4, 16)
LARGEST_MOVE = 30


class Operators:
    """Now and then they hold the action for a while: at any choice, or some way from where the rule had it."""

    def __init__(self, plant: TruePlant, manual_share: float, rng: np.random.Generator) -> None:
        self.plant = plant
        self.rng = rng
        bouts = round(manual_share * ROWS / np.mean(BOUT_STEPS))
        self.starts = set(rng.choice(range(0, ROWS, max(BOUT_STEPS)), bouts, replace=False))
        self.steps_left = 0
        self.held: Any = None

    def __call__(self, row: int, automatic: Any) -> tuple[Any, str]:
        """The action that is applied, and the mode."""
        if row in self.starts:
            self.steps_left = self.rng.integers(*BOUT_STEPS, endpoint=True)
            self.held = self._moved(automatic)
        if not self.steps_left:
            return automatic, "AUTO"
        self.steps_left -= 1
        return self.held, "MAN"

    def _moved(self, automatic: Any) -> Any:
        if self.plant.words:
            return self.rng.integers(len(self.plant.words))
        return np.clip(automatic + self.rng.uniform(-LARGEST_MOVE, LARGEST_MOVE, len(automatic)), 0, 100)


def write_log(plant: TruePlant, manual_share: float, seed: int, folder: Path) -> Path:
    """Writes the exports and their description, unless they are there, and returns the description's path."""
    path = folder / "plant.yaml"
    if path.exists():
        return path
    rng = np.random.default_rng(seed)
    rows = list(_rows(plant, Operators(plant, manual_share, rng), seed))
    for place in rng.choice(len(rows), BAD_CELLS):
        rows[place][plant.states[0]] = "Bad"
    (folder / "exports").mkdir(parents=True, exist_ok=True)
    for month, of_month in itertools.groupby(rows, lambda row: f"{row['time']:%Y-%m}"):
        with (folder / "exports" / f"{month}.csv").open("w", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(map(_tag, rows[0]))
            writer.writerows(row.values() for row in of_month)
    path.write_text(yaml.safe_dump(_description(plant), sort_keys=False))
    return path


def _rows(plant: TruePlant, operators: Operators, seed: int) -> Iterator[dict[str, Any]]:
    """Each run starts on a day of its own. One that the operators trip ends there."""

    @jax.jit
    def step(key: jax.Array, state: Any, action: Any) -> tuple:
        state, observation, _, _ = plant.step(jax.random.fold_in(key, state.steps), state, action)
        return state, observation, state.outcomes, getattr(state.physical, "has_tripped", False)

    reset = jax.jit(plant.reset)
    days_a_run = math.ceil(plant.logged_steps * plant.seconds / SECONDS_A_DAY) + 1
    rule = plant.rule()
    count = 0
    for run in itertools.count():
        if count >= ROWS:
            return
        reset_key, key = jax.random.split(jax.random.fold_in(jax.random.key(seed), run))
        state, observation = reset(reset_key)
        rule.reset()
        start = FIRST_DAY + timedelta(days=run * days_a_run, hours=int(state.first_hour))
        for index in range(plant.logged_steps):
            readings = np.asarray(observation)
            action, mode = operators(count, rule(readings))
            state, observation, outcomes, has_tripped = step(key, state, np.asarray(action, plant.action_space.dtype))
            numbers = dict(zip(plant.feature_names[:-1], readings[:-1], strict=True)) | outcomes
            applied = [plant.words[action]] if plant.words else [f"{each:.3f}" for each in action]
            yield {
                "time": start + timedelta(seconds=index * plant.seconds),
                **{name: f"{float(value):.6g}" for name, value in numbers.items()},
                **dict(zip(plant.actions, applied, strict=True)),
                "mode": mode,
            }
            count += 1
            if has_tripped:
                break


def _description(plant: TruePlant) -> dict[str, Any]:
    """It has no optional key, so the rows in manual must be found from the actions."""
    kinds = {kind: getattr(plant, kind) for kind in ("actions", "states", "outcomes", "disturbances")}
    return {
        "files": "exports",
        "time": _tag("time"),
        "time_zone": "UTC",
        **{kind: {name: _tag(name) for name in names} for kind, names in kinds.items() if names},
        "reward": plant.reward,
        "limits": plant.limit_texts,
    }


def _tag(name: str) -> str:
    return f"U1.{name.upper()}"
