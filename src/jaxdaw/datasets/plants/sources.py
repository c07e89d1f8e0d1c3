"""Sorts a plant's tables by the tags that they have. Tables with the same tags are one source, with its own times."""

from collections.abc import Sequence
from typing import NamedTuple

from jaxdaw.datasets.plants.description import Plant
from jaxdaw.datasets.plants.files import find_files, open_tables, tags_in, unknown_tag
from jaxdaw.datasets.plants.log import Dropped
from jaxdaw.datasets.plants.long_form import Table
from jaxdaw.datasets.plants.record import Record
from jaxdaw.errors import InputError


class Source(NamedTuple):
    tags: tuple[str, ...]
    tables: list[Table]


def find_sources(plant: Plant, record: Record) -> list[Source]:
    """Each tag is in one source. Tables that share only some of their tags are refused."""
    tags = list(dict.fromkeys([*plant.tags.values(), *plant.manual]))
    by_tags: dict[tuple[str, ...], list[Table]] = {}
    strangers: list[Table] = []
    for path in find_files(plant.files, record.dropped):
        tables = list(open_tables(path, plant.time, tags, plant.encoding))
        for table in tables:
            by_tags.setdefault(tags_in(table, tags), []).append(table)
        is_note = path.suffix == ".txt" and str(path) not in plant.files
        if not is_note and not any(tags_in(table, tags) for table in tables):
            strangers += tables
    others = by_tags.pop((), [])
    sources = [Source(*each) for each in by_tags.items()]
    used = [table for source in sources for table in source.tables]
    _require_every_tag(tags, [*used, *others], plant)
    # Beside a file for each tag, one that has none of them is another tag's. Beside whole exports, it is a slip.
    _require_same_columns([*sources, Source((), strangers)] if len(sources) == 1 and strangers else sources)
    used_places = {table.place for table in used}
    for place in dict.fromkeys(table.place for table in others if table.place not in used_places):
        record.add(Dropped("none of the tags", 1, "tables", first=place))
    return sources


def _require_every_tag(tags: Sequence[str], tables: Sequence[Table], plant: Plant) -> None:
    if not tables:
        raise InputError(f"{', '.join(plant.files)} has no rows with the description's tags. Check `files`.")
    found = {tag for table in tables for tag in tags_in(table, tags)}
    for tag in tags:
        if tag not in found:
            remedy = "Correct the tag in the description, or export it too."
            if not found:
                remedy += " If the tags are listed down a column, call that Tag, and the column of readings Value."
            raise InputError(f"{tables[0].header_place}: {unknown_tag(tag, tables)} {remedy}")


def _require_same_columns(sources: Sequence[Source]) -> None:
    for source in sources:
        for other in sources:
            lacking = [tag for tag in other.tags if tag not in source.tags]
            is_apart = source.tags and len(lacking) == len(other.tags)
            if lacking and not is_apart:
                table = source.tables[0]
                raise InputError(
                    f"{table.header_place}: {unknown_tag(lacking[0], [table])} Its columns differ from those of "
                    f"{other.tables[0].place}. Rename the column, or leave this file out of `files`."
                )
