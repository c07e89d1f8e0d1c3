"""Gathers each run's own pictures, within a budget that keeps a report small enough to send."""

import base64
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from jaxdaw.runs.storage.names import CURVE, OUTPUTS
from jaxdaw.studies.records import Record

MOST_BYTES = 5_000_000
MOST_SEEDS = 4
_MEDIA_TYPES = {".png": "image/png", ".svg": "image/svg+xml"}
_SIGNATURES = {".png": b"\x89PNG", ".svg": b"<"}


class Picture(NamedTuple):
    caption: str
    uri: str
    """The source for an `img` element, inside which an SVG can run no script."""


class _File(NamedTuple):
    """A picture on disk. The order of the fields is the order in which pictures are taken."""

    seed_index: int
    run_index: int
    caption: str
    path: Path


def gather_pictures(records: Sequence[Record]) -> tuple[dict[Record, list[Picture]], int]:
    """Returns the pictures that fit, and how many do not. Every run's first seed comes before any run's second."""
    files = sorted(file for run_index, record in enumerate(records) for file in _files(record, run_index))
    pictures: dict[Record, list[Picture]] = {record: [] for record in records}
    bytes_left = MOST_BYTES
    left_out = 0
    for file in files:
        data = _read(file.path, bytes_left) if file.seed_index < MOST_SEEDS else None
        if data is None:
            left_out += 1
            continue
        bytes_left -= len(data)
        uri = f"data:{_MEDIA_TYPES[file.path.suffix]};base64,{base64.b64encode(data).decode()}"
        pictures[records[file.run_index]].append(Picture(file.caption, uri))
    return pictures, left_out


def _read(path: Path, most_bytes: int) -> bytes | None:
    """Returns a picture's bytes, or `None` if it is too large, unreadable, or not what its suffix says."""
    try:
        if path.stat().st_size > most_bytes:
            return None
        data = path.read_bytes()
    except OSError:
        return None
    return data if data.startswith(_SIGNATURES[path.suffix]) else None


def _files(record: Record, run_index: int) -> list[_File]:
    files = []
    if len(record.evaluations) > 1:
        files.append(_File(0, run_index, "its policies compared", record.path / CURVE))
    for path in (record.path / OUTPUTS).glob("*"):
        if match := re.fullmatch(r"(?P<name>.+)-(?P<seed>\d+)\.(png|svg)", path.name):
            caption = f"{match['name'].replace('_', ' ')}, seed {match['seed']}"
            if int(match["seed"]) in record.failed:
                caption += ", which diverged"
            files.append(_File(int(match["seed"]) - record.seeds[0], run_index, caption, path))
    # A link in someone else's run folder could put any of this machine's pictures in the page.
    folder = record.path.resolve()
    return [file for file in files if file.path.is_file() and file.path.resolve().is_relative_to(folder)]
