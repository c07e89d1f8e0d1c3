"""Reads the sheets of a workbook as rows of text."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from jaxdaw.errors import InputError, import_extra

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


class Sheet(NamedTuple):
    name: str
    rows: list[list[str]]


def read_sheets(path: Path) -> Iterator[Sheet]:
    """Yields the sheets that are not empty. Times are in ISO 8601, and numbers have decimal points."""
    calamine = import_extra("python_calamine", "data", "Reading a workbook")
    try:
        with calamine.CalamineWorkbook.from_path(path) as workbook:
            for name in workbook.sheet_names:
                rows = workbook.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
                if rows:
                    yield Sheet(name, [list(map(_as_text, row)) for row in rows])
    except (OSError, calamine.CalamineError) as error:
        raise InputError(f"Cannot read {path}: {error}. Save it again as a workbook, or as CSV.") from None


def _as_text(cell: Any) -> str:
    return f"{cell:.15g}" if isinstance(cell, float) else str(cell).strip()
