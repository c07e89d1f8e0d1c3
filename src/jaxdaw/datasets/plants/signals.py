"""Tells a tag's good cells from its bad ones, and whether it holds numbers or words."""

import contextlib
import re
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxdaw.datasets.plants.description import Plant
from jaxdaw.datasets.plants.exports import Exports
from jaxdaw.datasets.plants.record import Record
from jaxdaw.datasets.plants.stamps import Flags
from jaxdaw.datasets.plants.tag_cells import BLANK, FIRST_TEXT, NUMBER, Cells
from jaxdaw.errors import InputError, unknown

BAD_TEXT = re.compile(
    r"#.*|[-?*.\u2013\u2014]+|n/?a|n\.a\.|[-+]?(nan|inf|infinity)|null|<na>|(bad|err)\b.*|bad[_a-z]+|error|invalid"
    r"|fault|missing|unknown|undefined|uncertain|questionable|no (data|sample|result|value)|not connect(ed)?"
    r"|(i/o )?time ?out|(comm?s?|calc|sensor|unit)[ _]?(fail(ed|ure)?|error|down)|scan off|intf shut|pt created"
    r"|configure|(over|under) ?range|out of serv(ice)?",
    re.IGNORECASE,
)

_NINES = [10.0**digits - part for digits in range(3, 10) for part in (1, 0.1, 0.01, 0.001)]
_LIMITS_OF_INTEGERS = [32767, 32768, 3276.7, 3276.8, 65535, 6553.5, 2**31, 2**32]
_CODES = np.array([*_NINES, *_LIMITS_OF_INTEGERS, 999.25], np.float32)
_NEGATIVE_CODES = np.array([-99, -99.9, -99.99], np.float32)
_HUGE = 1e20
# A value that looks like a code is a reading if it lies within this share of the range from the other readings.
_CODE_MARGIN = 0.25
_FAR_RATIO = 20
_FEW_VALUES = 12
_MOST_WORDS = 32
_MOST_STRAY_SHARE = 0.02
# A word that a long log has once or twice is a slip, and must not become a choice.
_LEAST_USES = 3
_RARE_SHARE = 0.001
# Words that have an order are numbered in it, so that a threshold on them means something. Others go by the alphabet.
_LOW_TO_HIGH = (
    *(
        "off",
        "false",
        "no",
        "none",
        "stop",
        "stopped",
        "closed",
        "close",
        "shut",
        "idle",
        "standby",
        "min",
        "low",
        "lo",
    ),
    *("slow", "half", "med", "medium", "mid", "normal", "on", "true", "yes", "run", "running", "open", "high", "hi"),
    *("fast", "full", "max"),
)


class Signal(NamedTuple):
    values: Float[np.ndarray, " rows"]
    """NaN where the cell is bad or blank."""
    is_blank: Flags
    words: tuple[str, ...] = ()


class SignalReader:
    def __init__(self, plant: Plant, exports: Exports, record: Record) -> None:
        self.plant = plant
        self.exports = exports
        self.record = record
        self.bad_texts = {text.casefold() for text in plant.bad_values}
        self.replaced = {text.casefold(): number for text, number in plant.replace.items()}

    def signal(self, name: str, cells: Cells) -> Signal:
        tag = self.plant.tags[name]
        numbers, kinds, texts = cells
        is_blank = kinds == BLANK
        counts = np.bincount(kinds, minlength=FIRST_TEXT + len(texts))
        words = {}
        for kind, text in enumerate(texts, start=FIRST_TEXT):
            if text.casefold() in self.replaced:
                numbers[kinds == kind] = self.replaced[text.casefold()]
            elif self._is_bad(text):
                self._drop(kinds == kind, tag, f"the text {text!r:.40}")
            elif counts[kind]:
                words[kind] = text
        self._drop_codes(name, numbers)
        if counts[list(words)].sum() > np.isfinite(numbers).sum():
            return self._of_words(tag, cells, words, counts)._replace(is_blank=is_blank)
        # To drop every OFF of a speed, or every (1.5) that means -1.5, would leave a false picture.
        meaningful = [kind for kind, text in words.items() if name in self.plant.actions or re.search(r"\d", text)]
        if counts[meaningful].sum() > 1 + _MOST_STRAY_SHARE * counts[NUMBER]:
            commonest = max(meaningful, key=lambda kind: counts[kind])
            self._refuse_mixture(tag, kinds == commonest, words[commonest])
        for kind, text in words.items():
            self._drop(kinds == kind, tag, f"the text {text!r:.40}" if len(words) <= _FEW_VALUES else "other text")
        if np.isnan(numbers).all():
            self.exports.refuse(0, tag, "no cell of this tag is good. Export it again, or leave it out.")
        return Signal(numbers, is_blank)

    def in_manual(self, tag: str, cells: Cells) -> Signal:
        """1 where the tag has one of the values that mean manual, and 0 where it has another."""
        numbers, kinds, texts = cells
        wanted = self.plant.manual[tag]
        wanted_texts = {text.casefold() for text in wanted}
        meanings = [np.nan if self._is_bad(text) else text.casefold() in wanted_texts for text in texts]
        values = np.array([np.nan, 0, *meanings], np.float32)[kinds]
        values[np.isin(numbers, _as_numbers(wanted))] = 1
        seen = [*texts, *(f"{number:g}" for number in np.unique(numbers[kinds == NUMBER])[:_MOST_WORDS])]
        # A log may truly have no row in manual. Then the tag has one value, and no other that might have been meant.
        if not (values == 1).any() and sum(not self._is_bad(text) for text in seen) > 1:
            raise InputError(f"Under `manual`, no row of {tag!r} matches. {unknown('value', wanted[0], seen)}")
        return Signal(values, kinds == BLANK)

    def _is_bad(self, text: str) -> bool:
        return text.casefold() in self.bad_texts or bool(BAD_TEXT.fullmatch(text))

    def _of_words(self, tag: str, cells: Cells, words: dict[int, str], counts: Int[np.ndarray, " kinds"]) -> Signal:
        """Letter case makes no difference, and a word is spelt as it most often is."""
        spellings: dict[str, str] = {}
        for kind in sorted(words, key=lambda kind: -counts[kind]):
            spellings.setdefault(words[kind].casefold(), words[kind])
        kind, commonest = max(words.items(), key=lambda item: counts[item[0]])
        if len(spellings) > _MOST_WORDS or all(re.match(r"\W*\d", word) for word in spellings):
            problem = f"{commonest!r:.60} is not a number, nor one of a few words. Export plain numbers, with no units."
            self.exports.refuse(int((cells.kinds == kind).argmax()), tag, problem)
        is_number = np.isfinite(cells.numbers)
        if is_number.sum() > 1 + _MOST_STRAY_SHARE * len(is_number):
            self._refuse_mixture(tag, cells.kinds == kind, commonest)
        self._drop(is_number, tag, "a number among words")
        for word in list(spellings):
            spelt = [kind for kind, text in words.items() if text.casefold() == word]
            if counts[spelt].sum() < min(_LEAST_USES, _RARE_SHARE * len(is_number)):
                self._drop(np.isin(cells.kinds, spelt), tag, f"the rare word {spellings.pop(word)!r:.40}")
        ordered = sorted(spellings, key=_rank)
        places = np.full(len(counts), np.nan, np.float32)
        for kind, text in words.items():
            if text.casefold() in spellings:
                places[kind] = ordered.index(text.casefold())
        return Signal(places[cells.kinds], cells.kinds == BLANK, tuple(spellings[word] for word in ordered))

    def _refuse_mixture(self, tag: str, chosen: Flags, text: str) -> None:
        problem = (
            f"this tag has both numbers and text, such as {text!r:.40}. Export plain numbers, or say what the text "
            f"stands for, as in `replace: {{{text!r:.40}: 0}}`. If it is a fault, list it under `bad_values`."
        )
        self.exports.refuse(int(chosen.argmax()), tag, problem)

    def _drop_codes(self, name: str, numbers: Float[np.ndarray, " rows"]) -> None:
        """Makes NaN of the numbers that are no readings. A range in the description leaves nothing to be guessed."""
        tag = self.plant.tags[name]
        self._drop_numbers(numbers, tag, _as_numbers(self.plant.bad_values))
        if name in self.plant.ranges:
            low, high = self.plant.ranges[name]
            is_outside = (numbers < low) | (numbers > high)
            self._drop(is_outside, tag, f"outside {low:g} to {high:g}")
            numbers[is_outside] = np.nan
            return
        distinct = np.unique(numbers[np.isfinite(numbers)].astype(np.float32))
        codes = _undeclared_codes(distinct)
        self._drop_numbers(numbers, tag, codes)
        readings = distinct[~np.isin(distinct, codes)]
        least_far = _least_far_size(readings)
        if least_far is not None:
            row = int((np.abs(numbers.astype(np.float32)) >= least_far).argmax())
            others = readings[np.abs(readings) < least_far]
            problem = (
                f"{numbers[row]:g} is far from the other values, which run from {others[0]:g} to {others[-1]:g}. If it "
                f"is a code, list it under `bad_values`. Or give the range of good values: `ranges: {{{name}: [LOW, "
                "HIGH]}`."
            )
            self.exports.refuse(row, tag, problem)

    def _drop_numbers(self, numbers: Float[np.ndarray, " rows"], tag: str, codes: Iterable[float]) -> None:
        for code in codes:
            is_code = numbers.astype(np.float32, copy=False) == code
            self._drop(is_code, tag, f"the code {code:g}")
            numbers[is_code] = np.nan

    def _drop(self, chosen: Flags, tag: str, reason: str) -> None:
        self.record.drop(chosen, self.exports.times, reason, "cells", tag)


def _undeclared_codes(distinct: Float[np.ndarray, " values"]) -> Float[np.ndarray, " codes"]:
    """The values that loggers use as codes, such as -9999, where they lie well apart from the readings."""
    is_huge = np.abs(distinct) >= _HUGE
    is_suspect = is_huge | np.isin(np.abs(distinct), _CODES) | np.isin(distinct, _NEGATIVE_CODES)
    readings = distinct[~is_suspect]
    if not len(readings):
        return distinct
    margin = _CODE_MARGIN * (readings[-1] - readings[0])
    is_apart = (distinct < readings[0] - margin) | (distinct > readings[-1] + margin)
    # However wide its range, a flow that is hardly ever below zero is not -999.
    is_far_below_zero = distinct < _FAR_RATIO * min(readings[0], 0)
    return distinct[is_suspect & (is_apart | is_far_below_zero)]


def _least_far_size(distinct: Float[np.ndarray, " values"]) -> float | None:
    """The size from which a few values are many times larger than all the rest, if there is one."""
    sizes = np.unique(np.abs(distinct[distinct != 0]))
    if len(sizes) < _FEW_VALUES // 2:
        return None
    largest = sizes[-2 - len(sizes) // 20 :]
    jumps = np.flatnonzero(largest[1:] > _FAR_RATIO * largest[:-1])
    return float(largest[jumps[0] + 1]) if len(jumps) else None


def _as_numbers(texts: Collection[str]) -> Sequence[float]:
    numbers = []
    for text in texts:
        with contextlib.suppress(ValueError), np.errstate(over="ignore"):
            numbers.append(np.float32(text.replace(",", ".")))
    return numbers


def _rank(word: str) -> tuple[int, str]:
    return _LOW_TO_HIGH.index(word) if word in _LOW_TO_HIGH else len(_LOW_TO_HIGH), word
