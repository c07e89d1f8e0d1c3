"""A plant's log on a regular grid of times.

A row has the states and disturbances that were read at its time, the action that was applied from then until the next
step, and the outcomes of that same interval.
"""

import dataclasses
import datetime
import functools
import json
import zoneinfo
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors
import safetensors.numpy
from jaxtyping import Bool, Float, Int, Shaped

from jaxdaw.core.spaces import Box, Choices, Space
from jaxdaw.datasets.action_space import infer_action_space
from jaxdaw.datasets.plants.description import HOUR, Plant, plant_of
from jaxdaw.datasets.plants.durations import as_duration
from jaxdaw.errors import InputError, printable

Column = Float[np.ndarray, " rows"]
Flags = Bool[np.ndarray, " rows"]

_DAY_MS = 86_400_000
_HOUR_MS = 3_600_000
# Every zone changes its clocks on a quarter hour.
_QUARTER_MS = 900_000


class Dropped(NamedTuple):
    """Something in the files that the log does not have, and why."""

    reason: str
    count: int  # pyright: ignore[reportIncompatibleMethodOverride]
    unit: str
    """What is counted, such as rows, cells, steps or files."""
    tag: str = ""
    first: str = ""
    """Where the first one is: a local time, or a file."""

    def __str__(self) -> str:
        unit = self.unit.removesuffix("s") if self.count == 1 else self.unit
        of_tag = f" of {self.tag}" if self.tag else ""
        first = f" (first: {self.first})" if self.first else ""
        return f"{self.count:,} {unit}{of_tag}: {self.reason}{first}."


@dataclass(frozen=True, eq=False, kw_only=True)
class PlantLog:
    """The usable rows, oldest first. Every number is finite."""

    plant: Plant
    step: float
    """In seconds."""
    times: np.ndarray
    """In UTC, as datetime64[ms]."""
    values: Mapping[str, Column]
    """A tag of text has each row's place among its `words`."""
    words: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    held: Mapping[str, Flags]
    """Where a value is the last good one, in place of a bad cell."""
    manual: Flags | None = None
    dropped: tuple[Dropped, ...] = ()
    notes: tuple[str, ...] = ()

    @classmethod
    def from_arrays(
        cls,
        plant: Plant,
        values: Mapping[str, Any],
        step: float = 900.0,
        start: str = "2025-01-01",
        words: Mapping[str, Sequence[str]] | None = None,
        manual: Any = None,
    ) -> "PlantLog":
        """A log with a row every `step` seconds from `start`, in UTC. A row that has a NaN becomes a gap."""
        columns = {name: np.asarray(values[name], np.float32) for name in plant.names}
        is_whole = np.logical_and.reduce([np.isfinite(column) for column in columns.values()])
        log = cls(
            plant=plant,
            step=float(step),
            times=np.datetime64(start, "ms") + np.arange(len(is_whole)) * np.timedelta64(round(1000 * step), "ms"),
            values=columns,
            words={name: tuple(each) for name, each in (words or {}).items()},
            held={name: np.zeros_like(is_whole) for name in columns},
            manual=None if manual is None else np.asarray(manual, bool),
        )
        return log.only(is_whole)

    def __len__(self) -> int:
        return len(self.times)

    @property
    def states(self) -> Float[np.ndarray, "rows states"]:
        return self.matrix(self.plant.states)

    @property
    def actions(self) -> Float[np.ndarray, "rows actions"]:
        return self.matrix(self.plant.actions)

    @property
    def outcomes(self) -> Float[np.ndarray, "rows outcomes"]:
        return self.matrix(self.plant.outcomes)

    @property
    def disturbances(self) -> Float[np.ndarray, "rows disturbances"]:
        return self.matrix(self.plant.disturbances)

    @property
    def columns(self) -> dict[str, Column]:
        """All that the reward and the limits may name."""
        return {**self.values, HOUR: self.hour}

    @functools.cached_property
    def hour(self) -> Column:
        """The local time of day, which is 13.25 at a quarter past one."""
        return (local_milliseconds(self.times, self.plant.time_zone) % _DAY_MS / _HOUR_MS).astype(np.float32)

    @functools.cached_property
    def day(self) -> Int[np.ndarray, " rows"]:
        """The local date, in days since 1970."""
        return (local_milliseconds(self.times, self.plant.time_zone) // _DAY_MS).astype(np.int32)

    @functools.cached_property
    def first(self) -> Flags:
        """Whether each row starts an unbroken stretch."""
        first = np.ones(len(self), bool)
        first[1:] = np.diff(self.times) != np.timedelta64(round(1000 * self.step), "ms")
        return first

    @property
    def stretches(self) -> list[slice]:
        starts = np.flatnonzero(self.first).tolist()
        return list(map(slice, starts, [*starts[1:], len(self)]))

    @functools.cached_property
    def action_space(self) -> Space:
        """Discrete if every action is a word or takes few values, unless the description says which."""
        names = list(self.plant.actions)
        columns = list(map(self._with_every_word, names))
        # A plant that has the speeds 0, 2 and 4 may have no others, and a simulator knows nothing of them.
        space_of = functools.partial(infer_action_space, columns, names, fills_gaps=False)
        if self.plant.continuous is not None:
            return space_of("continuous" if self.plant.continuous else "discrete")
        spaces = [infer_action_space([column], [name], "auto") for name, column in zip(names, columns, strict=True)]
        amounts = [name for name, space in zip(names, spaces, strict=True) if isinstance(space, Box)]
        if not amounts:
            return space_of("discrete")
        for name, space in zip(names, spaces, strict=True):
            if isinstance(space, Choices) and (name in self.words or space.sizes[0] <= 12):
                raise InputError(
                    f"The action {name} is one of {space.sizes[0]} choices, but {amounts[0]} is continuous, and a "
                    "policy cannot give both. List one of them under `disturbances`, or add `continuous: true`, with "
                    "which the policy may also give values between the choices."
                )
        return space_of("continuous")

    @property
    def action_names(self) -> tuple[str, ...]:
        """The words of every choice, if all the actions are words. Otherwise the actions' own names."""
        space = self.action_space
        if not isinstance(space, Choices):
            return tuple(self.plant.actions)
        if space.shape and not self.words.keys() & self.plant.actions.keys():
            return tuple(self.plant.actions)
        choices = zip(self.plant.actions, space.values, strict=True)
        return tuple(word for name, values in choices for word in self.words.get(name) or map("{:g}".format, values))

    def matrix(self, names: Iterable[str]) -> Float[np.ndarray, "rows names"]:
        return self._side_by_side([self.hour if name == HOUR else self.values[name] for name in names], np.float32)

    def measured(self, names: Iterable[str]) -> Bool[np.ndarray, "rows names"]:
        return ~self._side_by_side([self.held[name] for name in names], bool)

    def only(self, rows: Any) -> "PlantLog":
        """The log of a slice or a mask of the rows."""
        return dataclasses.replace(
            self,
            times=self.times[rows],
            values={name: column[rows] for name, column in self.values.items()},
            held={name: flags[rows] for name, flags in self.held.items()},
            manual=None if self.manual is None else self.manual[rows],
        )

    def summary(self) -> list[str]:
        """What was understood, in lines for the terminal, so that a user can see a misreading."""
        start, end = (local_time(time, self.plant.time_zone) for time in self.times[[0, -1]])
        stretches = self.first.sum()
        lines = [
            f"The log has {len(self):,} steps of {as_duration(self.step)} from {start} to {end}, in {stretches:,} "
            f"unbroken {'stretch' if stretches == 1 else 'stretches'}.",
            *map(self._describe, self.plant.names),
        ]
        if self.manual is not None:
            lines.append(f"{self.manual.mean():.1%} of the steps are in manual.")
        lines += [*self.notes, *(f"Dropped {each}" for each in self.dropped)]
        return [printable(line) for line in lines]

    def save(self, path: Path) -> None:
        arrays = {"times": self.times.astype(np.int64)}
        arrays |= {f"values.{name}": column for name, column in self.values.items()}
        arrays |= {f"held.{name}": flags for name, flags in self.held.items()}
        if self.manual is not None:
            arrays["manual"] = self.manual
        rest = {"step": self.step, "words": self.words, "dropped": self.dropped, "notes": self.notes}
        metadata = {"log": json.dumps({"plant": self.plant.as_dict(), **rest})}
        contiguous = {key: np.ascontiguousarray(array) for key, array in arrays.items()}
        path.write_bytes(safetensors.numpy.save(contiguous, metadata))

    @classmethod
    def load(cls, path: Path) -> "PlantLog":
        with safetensors.safe_open(path, "numpy") as file:
            stored = json.loads(file.metadata()["log"])
        arrays = safetensors.numpy.load_file(path)
        plant = plant_of(stored["plant"])
        return cls(
            plant=plant,
            step=stored["step"],
            times=arrays["times"].astype("datetime64[ms]"),
            values={name: arrays[f"values.{name}"] for name in plant.names},
            words={name: tuple(words) for name, words in stored["words"].items()},
            held={name: arrays[f"held.{name}"] for name in plant.names},
            manual=arrays.get("manual"),
            dropped=tuple(map(Dropped._make, stored["dropped"])),
            notes=tuple(stored["notes"]),
        )

    def _with_every_word(self, name: str) -> Float[np.ndarray, " values"]:
        """A word is a choice even in a part of the log that lacks it."""
        return np.concatenate([self.values[name], np.arange(len(self.words.get(name, ())), dtype=np.float32)])

    def _describe(self, name: str) -> str:
        values = self.values[name]
        if name not in self.words:
            return f"{name} runs from {values.min():.5g} to {values.max():.5g}."
        shares = np.bincount(values.astype(int), minlength=len(self.words[name])) / len(self)
        listed = [f"{word} = {place} ({shares[place]:.1%})" for place, word in enumerate(self.words[name])]
        return f"{name} is one of {', '.join(listed)}."

    def _side_by_side(self, columns: Sequence[np.ndarray], dtype: Any) -> Shaped[np.ndarray, "rows names"]:
        return np.stack(columns, axis=1, dtype=dtype) if columns else np.empty((len(self), 0), dtype)


def local_milliseconds(times: np.ndarray, zone: str) -> Int[np.ndarray, " rows"]:
    """What the plant's clocks showed at those times, which are sorted, as milliseconds since 1970."""
    milliseconds = times.astype(np.int64)
    quarters = milliseconds // _QUARTER_MS
    starts = np.flatnonzero(np.diff(quarters, prepend=quarters[:1] - 1))
    offsets = [_in_zone(int(quarter) * _QUARTER_MS, zone).utcoffset() for quarter in quarters[starts]]
    offsets = np.array(offsets, "timedelta64[ms]").astype(np.int64)
    return milliseconds + np.repeat(offsets, np.diff(starts, append=len(times)))


def local_time(time: Any, zone: str) -> str:
    """A time in UTC, or its milliseconds since 1970, as the plant's clocks showed it."""
    return f"{_in_zone(int(np.int64(time)), zone):%Y-%m-%d %H:%M:%S}".removesuffix(":00")


def _in_zone(milliseconds: int, zone: str) -> datetime.datetime:
    return datetime.datetime.fromtimestamp(milliseconds / 1000, zoneinfo.ZoneInfo(zone))
