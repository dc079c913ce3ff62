"""The `grid` option of an app."""

import re
from typing import Annotated

from msgspec import Meta

from hetsim.core.process_grid import grid_from, squarest_grid
from hetsim.formats.document.fields import Count
from hetsim.formats.document.node import Node
from hetsim.formats.document.validation import Entry, scalars

_EXPECTED = "{rows: 2, columns: 2}, or auto for the squarest grid of all the nodes"
_ROWS_BY_COLUMNS = re.compile(r"(\d{1,9}) *[x×] *(\d{1,9})")


class GridEntry(Entry, kw_only=True):
    """The nodes over which the tiles are dealt out. Each side is 1 by default."""

    rows: Count | None = None
    columns: Count | None = None


Grid = Annotated[GridEntry | str, Meta(description=_EXPECTED)]


def read_grid(node: Node, rank_count: int) -> dict[str, int]:
    text = str(node.value).strip().casefold()
    if text == "auto":
        return squarest_grid(rank_count)
    if isinstance(node.value, dict):
        sides = {"rows": 1, "columns": 1} | scalars(node, GridEntry)
    elif match := _ROWS_BY_COLUMNS.fullmatch(text):
        sides = {"rows": int(match[1]), "columns": int(match[2])}
    else:
        raise node.error(f"`grid` cannot be '{node.value}'", f"It should be {_EXPECTED}.")
    with node.blamed():
        grid_from(sides)
    return sides
