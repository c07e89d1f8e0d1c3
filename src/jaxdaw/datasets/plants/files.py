"""Finds a plant's exports, and its tags among their columns."""

import glob
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from jaxdaw.core.naming import folded
from jaxdaw.datasets.plants.log import Dropped
from jaxdaw.datasets.plants.long_form import Table, by_tag
from jaxdaw.datasets.table_file import PARQUET_SUFFIXES, TableFile
from jaxdaw.datasets.workbooks import WORKBOOK_SUFFIXES, read_sheets
from jaxdaw.errors import InputError, import_extra, unknown

_SUFFIXES = (".csv", ".tsv", ".txt", *PARQUET_SUFFIXES, *WORKBOOK_SUFFIXES)
# Excel keeps a lock file whose name starts with ~$ beside a workbook that is open.
_HIDDEN = (".", "~$")
# Nearly any bytes are text in the last of these, so it comes last.
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
# Tags look like no language.
_ANY_MESS = 1000.0
_SAMPLE_BYTES = 2**16
_NOT_ASCII = bytes(range(128, 256))


def find_files(names: Sequence[str], dropped: list[Dropped]) -> list[Path]:
    """Each name is a file, a folder or a pattern."""
    paths = []
    for name in names:
        path = Path(name)
        if path.is_file():
            paths.append(path)
            continue
        entries = sorted(entry for entry in _entries(path) if not entry.name.startswith(_HIDDEN))
        is_by_suffix = path.is_dir() or path.name.endswith("*")
        tables = [entry for entry in entries if entry.is_file() and (not is_by_suffix or _is_table(entry))]
        if not tables:
            raise InputError(
                f"There is no CSV file, Parquet file or workbook at {name}. `files` takes a file, a folder or a "
                "pattern such as exports/**/*.csv, relative to the description."
            )
        if others := [entry.name for entry in entries if entry not in tables and entry.suffix != ".yaml"]:
            dropped.append(Dropped("not a CSV file, Parquet file or workbook", len(others), "files", first=others[0]))
        paths += tables
    return list(dict.fromkeys(paths))


def open_tables(path: Path, time: Collection[str], tags: Collection[str], encoding: str | None) -> Iterator[Table]:
    """A workbook has a table for each sheet, and an export in long form has one for each tag."""
    expected = [*time, *tags, "Value"] if tags else []
    suffix = path.suffix.lower()
    if suffix in WORKBOOK_SUFFIXES:
        sheets = list(read_sheets(path))
        files = [TableFile(path, expected, sheet=sheet) for sheet in sheets]
        titles = [(sheet.name, path.stem) if len(sheets) > 1 else (path.stem, sheet.name) for sheet in sheets]
    else:
        encoding = "utf-8" if suffix in PARQUET_SUFFIXES else encoding or _encoding_of(path)
        files = [TableFile(path, expected, encoding=encoding)]
        titles = [(path.stem,)]
    for file, own_titles in zip(files, titles, strict=True):
        yield from [file] if tags_in(file, tags) else by_tag(file, own_titles, tags)


def tags_in(table: Table, tags: Collection[str]) -> tuple[str, ...]:
    names = set(map(folded, table.names))
    return tuple(tag for tag in tags if folded(tag) in names)


def column_of(table: Table, tag: str) -> int:
    columns = [column for column, name in enumerate(table.names) if folded(name) == folded(tag)]
    if len(columns) > 1:
        raise InputError(f"{table.header_place}: {len(columns)} columns are called {tag!r}. Rename all but one.")
    if not columns:
        remedy = "Correct the tag in the description, or rename the column."
        raise InputError(f"{table.header_place}: {unknown_tag(tag, [table])} {remedy}")
    return columns[0]


def unknown_tag(tag: str, tables: Sequence[Table]) -> InputError:
    names = dict.fromkeys(name.strip() for table in tables for name in table.names)
    return unknown("tag", tag, filter(None, names), listed_by="jaxdaw fit FILE")


def _entries(path: Path) -> Iterator[Path]:
    if path.is_dir():
        return path.iterdir()
    # The folders that exist are no pattern, even if their names have brackets.
    root = next(parent for parent in path.parents if parent.is_dir())
    return (root / name for name in glob.glob(str(path.relative_to(root)), root_dir=root, recursive=True))  # noqa: PTH207


def _is_table(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES


def _encoding_of(path: Path) -> str:
    normalizer = import_extra("charset_normalizer", "data", "Reading a plant's log")
    try:
        with path.open("rb") as file:
            blocks = iter(lambda: file.read(_SAMPLE_BYTES), b"")
            sample = next((block for block in blocks if not block.isascii()), b"")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    # The block may end in the middle of a character.
    matches = normalizer.from_bytes(sample.rstrip(_NOT_ASCII), cp_isolation=_ENCODINGS, threshold=_ANY_MESS)
    for encoding in _ENCODINGS:
        if any(encoding in match.could_be_from_charset for match in matches):
            return encoding.replace("_", "-")
    raise InputError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Name its `encoding` in the description.")
