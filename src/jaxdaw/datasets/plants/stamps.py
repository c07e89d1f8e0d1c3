"""Reads the times in a table as they were written. A date that could be read in two ways is refused."""

import datetime
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from jaxdaw.datasets.plants.description import DATE_ORDERS
from jaxdaw.datasets.plants.long_form import Table
from jaxdaw.datasets.table_file import arrow

Milliseconds = Int[np.ndarray, " rows"]
Flags = Bool[np.ndarray, " rows"]

NO_TIME = np.iinfo(np.int64).min
DAY = 86_400_000

_LIKE_A_TIME = r"^([A-Za-z]{3,9}\.?,? )?(\d+\D+\d|\d{5})"
_FRACTION = r":\d\d:\d\d[.,](?P<digits>\d+)"
_PLAIN_DATES = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y%m%d"),
    *("%d-%b-%Y", "%d-%b-%y", "%d %b %Y", "%d %b %y", "%b %d, %Y", "%b %d %Y"),
)
_ORDERED_DATES = {"dmy": ("%d/%m/%Y", "%d/%m/%y"), "mdy": ("%m/%d/%Y", "%m/%d/%y"), "ymd": ("%y/%m/%d",)}
_CLOCKS = (
    *(" %H:%M:%S", " %H:%M", "", " %I:%M:%S %p", " %I:%M %p", "T%H:%M:%S", "T%H:%M", "%H%M%S"),
    *(" %H:%M:%S%z", " %H:%M%z", "T%H:%M:%S%z", "T%H:%M%z", ", %H:%M:%S", ", %H:%M", ", %I:%M:%S %p", ", %I:%M %p"),
)
_EARLIEST = np.datetime64("1960", "ms").astype(np.int64)
_LATEST = np.datetime64("2100", "ms").astype(np.int64)
_EARLIEST_COUNTED = np.datetime64("1990", "ms").astype(np.int64)
_SPREADSHEET_EPOCH = np.datetime64("1899-12-30", "ms").astype(np.int64)


class Stamps(NamedTuple):
    times: Milliseconds
    """Since 1970, and `NO_TIME` in a row that has none, such as a row of units."""
    is_utc: Flags
    """Whether the time said its own zone. Any other is as a clock showed it."""


class StampReader:
    """Reads a table's times, a batch at a time, in every order of day, month and year that still fits them."""

    def __init__(self, table: Table, column: int, date_order: str | None) -> None:
        self.table = table
        self.column = column
        orders = DATE_ORDERS if date_order is None else (date_order,)
        self.formats = {order: _formats(order, is_given=date_order is not None) for order in orders}
        self.readings: dict[str, list[Stamps]] = {order: [] for order in orders}
        self.rows = 0
        self.doubt: tuple[int, str] | None = None
        """The first row that two of the orders read differently, with its text."""

    def add(self, parts: Sequence[Any]) -> Flags:
        """Takes a column of times, or one of dates and one of times of day. Says which rows have a time."""
        if len(parts) == 1 and arrow().types.is_timestamp(parts[0].type):
            stamps = _from_timestamps(parts[0])
            self.readings = {order: [*earlier, stamps] for order, earlier in self.readings.items()}
        else:
            stamps = self._add_texts(_joined(parts))
        self.rows += len(stamps.times)
        return stamps.times != NO_TIME

    def stamps(self, known_orders: set[str]) -> Stamps:
        """`known_orders` are those that the plant's other tables have shown, which settle a doubt if they agree."""
        orders = list(self.readings)
        if len(orders) > 1 and self.doubt is not None:
            if len(known_orders) != 1 or not known_orders <= set(orders):
                row, text = self.doubt
                options = " or ".join(f"`date_order: {order}`" for order in orders)
                self.table.refuse(row, self.column, f"{text!r} could be read in two ways. Add {options}.")
            orders = list(known_orders)
        batches = self.readings[orders[0]]
        self.readings = {}
        return Stamps(*map(np.concatenate, zip(*batches, strict=True)))

    def _add_texts(self, texts: Any) -> Stamps:
        parser = _Parser(texts)
        read = {order: parser.read(self.formats[order]) for order in self.readings}
        unread = {order: parser.wanted & (stamps.times == NO_TIME) for order, stamps in read.items()}
        fitting = [order for order in read if not unread[order].any()]
        if not fitting:
            row = max(int(flags.argmax()) for flags in unread.values())
            problem = (
                f"{texts[row].as_py()!r:.60} is not a time, or its date is in another order than those above it. Write "
                "times such as 2026-01-31 18:00, or add `date_order` with dmy, mdy or ymd."
            )
            self.table.refuse(self.rows + row, self.column, problem)
        stamps = read[fitting[0]]
        self.readings = {order: self.readings[order] for order in fitting}
        for order in fitting:
            differs = read[order].times != stamps.times
            self.readings[order].append(read[order] if differs.any() else stamps)
            if differs.any() and self.doubt is None:
                self.doubt = self.rows + int(differs.argmax()), texts[differs.argmax()].as_py()
        return stamps


class _Parser:
    """Parses one batch of texts, each format at most once."""

    def __init__(self, texts: Any) -> None:
        compute = arrow("compute")
        # Web pages have no-break spaces, and some systems write a narrow one before AM and PM.
        if not compute.all(compute.string_is_ascii(texts), min_count=0).as_py():
            texts = compute.replace_substring_regex(texts, r"\p{Zs}", " ")
        self.wanted = _as_flags(compute.match_substring_regex(texts, _LIKE_A_TIME))
        self.texts = compute.replace_substring(texts, " UTC", "Z")
        self.fractions = np.zeros(len(texts), np.int64)
        self.parsed: dict[str, Milliseconds] = {}
        # strptime has no directive for a fraction of a second.
        if _as_flags(compute.match_substring_regex(texts, _FRACTION)).any():
            digits = compute.struct_field(compute.extract_regex(texts, _FRACTION), "digits").fill_null("")
            self.fractions = (
                compute.utf8_slice_codeunits(compute.utf8_rpad(digits, 3, "0"), 0, 3).cast("int64").to_numpy()
            )
            self.texts = compute.replace_substring_regex(self.texts, r"(:\d\d)[.,]\d+", r"\1")

    def read(self, formats: list[str]) -> Stamps:
        """Stops at a text that no format fits. A format that fits moves to the front of `formats`."""
        stamps = Stamps(np.full(len(self.texts), NO_TIME), np.zeros(len(self.texts), bool))
        unread = self.wanted.copy()
        while unread.any():
            row = int(unread.argmax())
            form = next((form for form in formats if _parse(self.texts[row : row + 1], form)[0] != NO_TIME), None)
            if form is None:
                break
            formats.insert(0, formats.pop(formats.index(form)))
            if form not in self.parsed:
                self.parsed[form] = _parse(self.texts, form)
            fits = unread & (self.parsed[form] != NO_TIME)
            fits[row] = True
            stamps.times[fits] = self.parsed[form][fits] + self.fractions[fits]
            stamps.is_utc[fits] = form == "unix" or form.endswith("%z")
            unread &= ~fits
        return stamps


def _formats(order: str, *, is_given: bool) -> list[str]:
    # Wherever dates have points, the day comes first.
    marks = "/-." if is_given or order == "dmy" else "/-"
    ordered = [date.replace("/", mark) for date in _ORDERED_DATES[order] for mark in marks]
    dates = [*_PLAIN_DATES, *ordered]
    return ["unix", "spreadsheet", *map("".join, itertools.product(dates, _CLOCKS))]


def _parse(texts: Any, form: str) -> Milliseconds:
    if form in ("unix", "spreadsheet"):
        return _from_counts(texts, form)
    parsed = arrow("compute").strptime(texts, form, "ms", error_is_null=True)
    times = parsed.cast("int64").fill_null(NO_TIME).to_numpy()
    times = np.where((times > _EARLIEST) & (times < _LATEST), times, NO_TIME)
    # Arrow reads 31 February as 3 March, so Python checks each new date.
    if "%b" not in form:
        for row in np.flatnonzero((times != NO_TIME) & (np.diff(times // DAY, prepend=0) != 0)):
            try:
                datetime.datetime.strptime(texts[row].as_py(), form)
            except ValueError:
                times[row] = NO_TIME
    return times


def _from_counts(texts: Any, form: str) -> Milliseconds:
    """Reads a spreadsheet's days, or Unix time in any unit from seconds to nanoseconds."""
    compute = arrow("compute")
    is_number = compute.match_substring_regex(texts, r"^\d+([.,]\d+)?([eE]\+?\d\d?)?$")
    counts = compute.replace_substring(compute.if_else(is_number, texts, "0"), ",", ".").cast("float64").fill_null(0)
    counts = counts.to_numpy()
    if form == "unix":
        readings = [counts * unit for unit in (1e3, 1, 1e-3, 1e-6)]
    else:
        readings = [1000 * np.round(counts * 86400) + _SPREADSHEET_EPOCH]
    times = np.full(len(counts), NO_TIME)
    for reading in readings:
        fits = (reading > _EARLIEST_COUNTED) & (reading < _LATEST)
        times[fits] = reading[fits].round()
    return times


def _from_timestamps(cells: Any) -> Stamps:
    in_milliseconds = cells.cast(arrow().timestamp("ms", cells.type.tz), safe=False)
    times = in_milliseconds.cast("int64").fill_null(NO_TIME).to_numpy()
    return Stamps(times, np.full(len(times), cells.type.tz is not None))


def _joined(parts: Sequence[Any]) -> Any:
    texts = [part.cast("string") for part in parts]
    return arrow("compute").binary_join_element_wise(*texts, " ")


def _as_flags(flags: Any) -> Flags:
    return flags.fill_null(False).to_numpy(zero_copy_only=False)
