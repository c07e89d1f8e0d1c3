"""Each run's own pictures, within a budget that keeps a report small enough to send."""

import base64
import contextlib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from jaxdaw.runs.storage.names import CURVE, OUTPUTS
from jaxdaw.studies.records import Record

MOST_BYTES, MOST_SEEDS = 5_000_000, 4
_TYPES = {".png": ("image/png", b"\x89PNG"), ".svg": ("image/svg+xml", b"<")}


class Picture(NamedTuple):
    caption: str
    uri: str
    """For an `img`, inside which an SVG can run no script."""


def gather_pictures(records: Sequence[Record]) -> tuple[dict[Record, list[Picture]], int]:
    """The pictures that fit, and how many do not. Every run's first seed comes before any run's second."""
    wanted = sorted((turn, rank, *rest) for rank, record in enumerate(records) for turn, rest in _files(record))
    pictures: dict[Record, list[Picture]] = {record: [] for record in records}
    room = MOST_BYTES
    for turn, rank, caption, path in wanted:
        kind, signature = _TYPES[path.suffix]
        with contextlib.suppress(OSError):
            if turn < MOST_SEEDS and path.stat().st_size <= room and (data := path.read_bytes()).startswith(signature):
                room -= len(data)
                uri = f"data:{kind};base64,{base64.b64encode(data).decode()}"
                pictures[records[rank]].append(Picture(caption, uri))
    return pictures, len(wanted) - sum(map(len, pictures.values()))


def _files(record: Record) -> list[tuple[int, tuple[str, Path]]]:
    files = [(0, ("its policies compared", record.path / CURVE))] if len(record.evaluations) > 1 else []
    for path in (record.path / OUTPUTS).glob("*"):
        if match := re.fullmatch(r"(.+)-(\d+)\.(png|svg)", path.name):
            files.append((int(match[2]) - record.seeds[0], (f"{match[1].replace('_', ' ')}, seed {match[2]}", path)))
    # A link in someone else's run folder could put any of this machine's pictures in the page.
    inside = record.path.resolve()
    return [(turn, file) for turn, file in files if file[1].is_file() and file[1].resolve().is_relative_to(inside)]
