"""Writes a first description of a plant, with the roles that its tags' names and cells suggest."""

import json
import keyword
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from jaxdaw.datasets.plants.description import HOUR, ROLES
from jaxdaw.datasets.plants.files import find_files, open_tables
from jaxdaw.datasets.plants.long_form import Table, TagTable
from jaxdaw.datasets.plants.signals import BAD_TEXT
from jaxdaw.errors import InputError

_SAMPLE_ROWS = 2000
_MOST_WORDS = 12
# Each tag of an export in long form is a search through the file.
_MOST_TAGS = 100
_DATE = re.compile(r"\d+[-./]\w+[-./]\d+|\d+ [A-Za-z]{3,} \d+|[A-Za-z]{3,} \d+,? \d{4}")
_TIME = re.compile("time|dat(e|um)|zeit|fecha|^ts$", re.I)
_CLOCK = re.compile(r"\d\d?:\d\d")
_NUMBER = re.compile(r"[-+\u2212]?[.,]?\d[\d.,\s]*([eE][-+]?\d+)?")
_MANUAL = re.compile(r"man|manual|hand", re.I)
_PRICE = re.compile(r"price|tariff?|preis|[€$£]", re.I)
_HINTS = {
    "disturbances": re.compile(rf"{_PRICE.pattern}|ambient|outdoor|outside|weather|demand|load|flow|\bFT\b", re.I),
    "outcomes": re.compile(r"[km]wh?\b|energy|power|cost|\bJT\b", re.I),
    "actions": re.compile(r"[._ ](op|out|cv|mv|sp|cmd|state)\b|valve|speed|command|set.?point|action", re.I),
}
_MEANINGS = {
    "actions": "what a controller may set",
    "states": "what the actions move",
    "outcomes": "known only after the action",
    "disturbances": "known before the action, and not moved by it",
}


def draft_description(path: Path) -> str:
    """`path` is a file, a folder or a pattern. The first table that has a tag stands for all that have it."""
    time: list[str] = []
    samples: dict[str, list[str]] = {}
    for table in (table for file in find_files([str(path)], []) for table in open_tables(file, (), (), None)):
        offered = [table.names[table.value_column]] if isinstance(table, TagTable) else table.names
        new = set(map(str.strip, offered)) - {"", *time, *samples}
        if not new or len(samples) >= _MOST_TAGS or not set(time) <= set(map(str.strip, table.names)):
            continue
        own = _samples(table)
        # A cover sheet may have one date.
        own_time = time or _time_tags({tag: cells for tag, cells in own.items() if sum(map(bool, cells)) > 1})
        if own_time and len(own) > len(own_time):
            time = own_time
            samples |= {tag: texts for tag, texts in own.items() if tag in new and tag not in time}
    if not samples:
        raise InputError(
            f"No column of {path} has dates. A plant's log needs a time in each row, such as 2026-01-31 18:00."
        )
    return _draft(path, time, samples)


def _draft(path: Path, time: list[str], samples: dict[str, list[str]]) -> str:
    roles: dict[str, dict[str, str]] = {role: {} for role in ROLES}
    manual = {}
    unused = []
    for tag, cells in samples.items():
        texts = list(filter(None, cells))
        words = [text for text in texts if not _NUMBER.fullmatch(text) and not BAD_TEXT.fullmatch(text)]
        is_text = 2 * len(words) > len(texts)
        if is_text and (modes := sorted(set(filter(_MANUAL.fullmatch, words)))):
            manual[tag] = modes
        elif not texts or (is_text and not (1 < len(set(words)) <= _MOST_WORDS and 2 * len(words) > len(cells))):
            unused.append(tag)
        else:
            role = "actions" if is_text else next((role for role in _HINTS if _HINTS[role].search(tag)), "states")
            roles[role][_name_for(tag, [name for names in roles.values() for name in names])] = tag

    lines = [
        "# A first description of the plant. The roles and the reward are guesses, so check each line.",
        f"files: {_quoted(str(path.absolute()))}",
        f"time: {_quoted(time if len(time) > 1 else time[0])}",
        "time_zone: UTC  # the plant's own, such as Europe/Berlin",
    ]
    for role, tags in roles.items():
        lines += [f"{role}:  # {_MEANINGS[role]}", *(f"  {name}: {_quoted(tag)}" for name, tag in tags.items())]
    lines += [
        f"reward: {_reward(roles)}  # what a step earns: a formula of the names above, and of hour",
        'limits: []  # such as ["2 <= temp <= 5"]',
    ]
    if manual:
        lines.append(f"manual: {_quoted(manual)}")
    if unused:
        lines.append(f"# Not used: {_quoted(unused)}")
    return "\n".join(lines) + "\n"


def _samples(table: Table) -> dict[str, list[str]]:
    """The first cells of each column that has a name."""
    columns = [column for column, name in enumerate(table.names) if name.strip()]
    batch = next(table.batches(columns), [])
    texts = (["" if cell is None else str(cell) for cell in cells[:_SAMPLE_ROWS].to_pylist()] for cells in batch)
    return dict(zip((table.names[column].strip() for column in columns), texts, strict=False))


def _time_tags(samples: dict[str, list[str]]) -> list[str]:
    def mostly(pattern: re.Pattern[str], tag: str) -> bool:
        return 2 * sum(bool(pattern.search(text)) for text in samples[tag]) > sum(map(bool, samples[tag]))

    dates = [tag for tag in samples if mostly(_DATE, tag)]
    if not dates:
        return [tag for tag in samples if _TIME.search(tag)][:1]
    clocks = [tag for tag in samples if mostly(_CLOCK, tag)]
    return dates[:1] if dates[0] in clocks else dates[:1] + clocks[:1]


def _name_for(tag: str, taken: Collection[str]) -> str:
    name = "_".join(re.findall("[a-z0-9]+", re.sub(r"\[.*?]|\(.*?\)", "", tag.lower())))
    # YAML reads some words as true, false or nothing.
    is_reserved = keyword.iskeyword(name) or name in (HOUR, "on", "off", "yes", "no", "true", "false", "null")
    if is_reserved or not name.isidentifier():
        name = f"tag_{name}"
    while name in taken:
        name += "_2"
    return name


def _reward(roles: dict[str, dict[str, str]]) -> str:
    prices = [name for name, tag in roles["disturbances"].items() if _PRICE.search(tag)]
    return "-" + " * ".join([next(iter(roles["outcomes"])), *prices[:1]]) if roles["outcomes"] else ""


def _quoted(value: Any) -> str:
    """JSON is YAML, and keeps the user's text on one line. What a terminal cannot show is escaped."""
    text = json.dumps(value, ensure_ascii=False)
    return "".join(each if each.isprintable() else f"\\U{ord(each):08x}" for each in text)
