"""Reads the log that a description names: from files to rows in time, to signals, to a grid, to usable steps."""

import os
from pathlib import Path

import numpy as np

from jaxdaw.core.spaces import Choices
from jaxdaw.datasets.action_space import infer_action_space
from jaxdaw.datasets.plants.description import Plant, read_plant
from jaxdaw.datasets.plants.exports import Exports, read_exports
from jaxdaw.datasets.plants.grid import Grid, Stepped, grids_for
from jaxdaw.datasets.plants.log import Dropped, PlantLog, local_time
from jaxdaw.datasets.plants.meters import outcome_of_steps
from jaxdaw.datasets.plants.record import Record
from jaxdaw.datasets.plants.repeats import Repeats
from jaxdaw.datasets.plants.signals import Signal, SignalReader
from jaxdaw.datasets.plants.spans import Rows, find_spans, last_rows
from jaxdaw.datasets.plants.stamps import Flags
from jaxdaw.errors import InputError

MOST_HELD_STEPS = 2


def read_plant_log(description: str | os.PathLike) -> PlantLog:
    """Reads the files that a plant's description names. The log's `summary()` says what was understood and dropped."""
    return read_log(read_plant(Path(description).expanduser()))


def read_log(plant: Plant) -> PlantLog:
    record = Record(plant.time_zone)
    signals, grids = _read_sources(plant, record)
    grid = next(iter(grids.values()))

    values = {}
    words = {}
    held = {}
    is_usable = np.ones(len(grid.times), bool)
    for name, tag in plant.tags.items():
        signal = signals.pop(name)
        stepped = _on_grid(name, signal, grids[name], plant, record).astype(np.float32, copy=False)
        # The last action is no stand-in for one that is not known, since the effect would be put down to it.
        held[name] = _bridge(stepped, grid, 0 if name in plant.actions else MOST_HELD_STEPS)
        record.drop(is_usable & np.isnan(stepped), grid.times, "no good value", "steps", tag)
        is_usable &= np.isfinite(stepped)
        values[name] = stepped
        if signal.words:
            words[name] = signal.words
    _record_gaps(grid, record)
    if not (is_usable[1:] & is_usable[:-1] & (np.diff(grid.times) == grid.step)).any():
        causes = " ".join(map(str, sorted(record.dropped, key=lambda each: -each.count)[:3]))
        raise InputError(
            f"{', '.join(plant.files)} has no two usable steps in a row. Dropped most: {causes or 'none.'}"
        )

    for name in plant.names:
        values[name] = values[name][is_usable]
        held[name] = held[name][is_usable]
        if name in words:
            used = np.unique(values[name])
            words[name] = tuple(words[name][int(place)] for place in used)
            values[name] = np.searchsorted(used, values[name]).astype(np.float32)
    if count := np.any(list(held.values()), axis=0).sum():
        record.notes.append(f"{count:,} steps keep a tag's last good value, for at most {MOST_HELD_STEPS} steps.")
    modes = [_in_manual(signal, grids[name])[is_usable] for name, signal in signals.items()]
    return PlantLog(
        plant=plant,
        step=grid.step / 1000,
        times=grid.times[is_usable].view("datetime64[ms]"),
        values=values,
        words=words,
        held=held,
        manual=np.any(modes, axis=0) if modes else None,
        dropped=tuple(record.dropped),
        notes=tuple(record.notes),
    )


def _read_sources(plant: Plant, record: Record) -> tuple[dict[str, Signal], dict[str, Grid]]:
    """A signal and its grid for each name, and for each tag that tells of manual operation."""
    sources = [_read_rows(exports, plant, record) for exports in read_exports(plant, record)]
    end = max(int(source.times[-1]) for source in sources)
    spans = [find_spans(source, end, plant, record) for source in sources]
    signals = {}
    grids = {}
    for source, grid in zip(sources, grids_for(spans, [each.signals for each in sources], plant), strict=True):
        signals |= source.signals
        grids |= dict.fromkeys(source.signals, grid)
        for name, tag in plant.tags.items():
            if name in source.signals:
                record.drop(signals[name].is_blank, source.times, "blank", "cells", tag)
    return signals, grids


def _read_rows(exports: Exports, plant: Plant, record: Record) -> Rows:
    repeats = Repeats(exports, record, last_wins=bool(plant.on_change))
    has_state = not exports.tags.keys().isdisjoint(plant.states.values())
    if len(repeats.times) < (2 if has_state else 1):
        raise InputError(f"{', '.join(plant.files)} has no two rows with different times under {plant.time[0]!r}.")
    reader = SignalReader(plant, exports, record)
    names = {tag: name for name, tag in plant.tags.items()}
    signals = {}
    for tag in exports.tags:
        cells = exports.take(tag)
        if tag in plant.manual:
            signals[f"manual {tag}"] = repeats.merged(reader.in_manual(tag, cells), tag)
        if tag in names:
            signals[names[tag]] = repeats.merged(reader.signal(names[tag], cells), tag)
    return Rows(repeats.times, signals, exports.doubtful)


def _on_grid(name: str, signal: Signal, grid: Grid, plant: Plant, record: Record) -> Stepped:
    """What a policy sees is read at the start of a step. What it does, and what comes of it, belong to the whole."""
    if name in plant.states or name in plant.disturbances:
        return grid.at(signal.values)
    if signal.words or (name in plant.actions and _is_discrete(name, signal, grid, plant)):
        return grid.at(signal.values, share=0.5)
    if name in plant.actions:
        return grid.mean(signal.values)
    return outcome_of_steps(name, signal.values, grid, plant, record)


def _is_discrete(name: str, signal: Signal, grid: Grid, plant: Plant) -> bool:
    if plant.continuous is not None or grid.is_a_row_a_step:
        return not plant.continuous
    return isinstance(infer_action_space([signal.values[np.isfinite(signal.values)]], [name], "auto"), Choices)


def _bridge(values: Stepped, grid: Grid, most_steps: int) -> Flags:
    """Puts the last good value in place of a missing one, for at most so many steps, and says where."""
    held = np.zeros(len(values), bool)
    for _ in range(most_steps):
        missing = np.flatnonzero(np.isnan(values[1:])) + 1
        missing = missing[grid.times[missing] - grid.times[missing - 1] == grid.step]
        values[missing] = values[missing - 1]
        held[missing] = True
    return held


def _in_manual(mode: Signal, grid: Grid) -> Flags:
    stepped = grid.at(mode.values, share=0.5)
    return stepped[last_rows(np.isfinite(stepped))] == 1


def _record_gaps(grid: Grid, record: Record) -> None:
    strides = np.diff(grid.times)
    gaps = np.flatnonzero(strides > grid.step)
    if len(gaps):
        reason = "a gap in the log" if len(gaps) == 1 else f"{len(gaps):,} gaps in the log"
        first = local_time(grid.times[gaps[0]] + grid.step, record.zone)
        record.add(Dropped(reason, int((strides[gaps] // grid.step - 1).sum()), "steps", first=first))
