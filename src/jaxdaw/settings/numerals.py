"""Numbers as people write them. A point or a comma marks decimals for some, and thousands for others."""

import math
import numbers
import re
import warnings
from decimal import Decimal, InvalidOperation
from typing import Any

from jaxdaw.errors import InputError, RunWarning

_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,'\s]\d{3})+")


class Written(float):
    """A float that keeps its spelling, since only the setting that gets it knows whether 100.000 is a count."""

    text: str

    def __new__(cls, text: str) -> "Written":
        number = super().__new__(cls, text)
        number.text = str(text)
        return number


def read_float(text: str) -> float:
    """A float, which keeps its spelling if it may be a count such as 100.000. No program writes a spare last zero."""
    return Written(text) if _GROUPED.fullmatch(text) and text.endswith("0") else float(text)


def read_number(kind: type, value: Any, name: str) -> float:
    """`value` as an `int` or a `float`, as `kind` says. A spelling that could mean two numbers is refused."""
    text = str(getattr(value, "text", value)).strip() if isinstance(value, str | numbers.Real) else "nan"
    try:
        number = Decimal(text)
    except InvalidOperation:
        number = Decimal("nan")
    is_count = kind is int or name.endswith("_steps")
    if isinstance(value, str | Written) and _GROUPED.fullmatch(text) and (is_count or number.is_nan()):
        raise InputError(f"{name} is {text}, which is ambiguous. Write {_readings(text)}.")
    if not number.is_finite() or not math.isfinite(number) or (kind is int and number != int(number)):
        message = f"{name} is {value!r}, but must be a {'whole' if kind is int else 'finite'} number."
        if kind is float and re.fullmatch(r"[-+]?\d+,\d+", text):
            message += " Write decimals with a point."
        raise InputError(message)
    return kind(number)


def check_list(text: str, name: str) -> None:
    """Checks a list of numbers for a comma such as that of 1,024, which would make two numbers of one."""
    if found := re.search(r"(?<![\w.])[1-9]\d{0,2}[, ](0\d\d)(?!\d)", text):
        raise InputError(f"{name}: in {found[0]}, {found[1]} is ambiguous. Write thousands with no separator.")
    # 64,128 is an ordinary list, unless its other commas have spaces.
    first = r"[1-9]\d{0,2}" if ", " in text else "[1-9]"
    if found := re.search(rf"(?<![\w.]){first},\d{{3}}(?![\w.])", text):
        advice = f"Write {found[0].replace(',', '')} for one, or {found[0].replace(',', ', ')} for two."
        warnings.warn(
            f"{name}: {found[0]} is ambiguous, and is read as two numbers. {advice}", RunWarning, stacklevel=2
        )


def check_option(value: Any, name: str) -> None:
    """Warns of an environment's option such as 100.000. Options have no declared types, so it may be right."""
    if isinstance(value, dict):
        for key, item in value.items():
            check_option(item, f"{name}.{key}")
    elif isinstance(value, list):
        for index, item in enumerate(value):
            check_option(item, f"{name}.{index}")
    text = getattr(value, "text", str(value))
    is_whole_float = isinstance(value, Written) and value.is_integer()
    is_not_decimal = isinstance(value, str) and text.count(".") != 1
    if (is_whole_float or is_not_decimal) and _GROUPED.fullmatch(text):
        message = f"{name} is {text}, which is ambiguous, and is passed on as {value!r}."
        warnings.warn(f"{message} For a number, write {_readings(text)}.", RunWarning, stacklevel=2)


def _readings(text: str) -> str:
    """The plain ways to write what `text` may have meant."""
    whole = re.sub(r"[.,'\s]", "", text)
    if not re.fullmatch(r"[-+]?\d+[.,]\d+", text):
        return f"{whole}, with no separators"
    return f"{whole} or {float(text.replace(',', '.')):g}"
