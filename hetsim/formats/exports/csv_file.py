"""CSV that a spreadsheet opens without running any of it."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path

from hetsim.formats.atomic import replacing

_FORMULA_STARTS = ("=", "+", "-", "@")


def csv_cell(value: object) -> object:
    """Text that a spreadsheet would take for a formula gets a leading apostrophe."""
    if isinstance(value, str) and (
        value.lstrip().startswith(_FORMULA_STARTS) or value.startswith(("\t", "\r"))
    ):
        return f"'{value}"
    return value


def write_csv(path: str | Path, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """All text is quoted, so that a name stays one cell where the separator is a semicolon."""
    with (
        replacing(path) as scratch,
        scratch.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        csv.writer(file).writerow(map(csv_cell, header))
        csv.writer(file, quoting=csv.QUOTE_NONNUMERIC).writerows(map(csv_cell, row) for row in rows)
