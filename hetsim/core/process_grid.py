"""The grid of nodes over which an app deals out its tiles."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from hetsim.core.errors import InputError, suggest
from hetsim.core.limits import MAX_MEMORIES, check_limit

GridOption = dict[str, int] | None  # `rows` and `columns`, each 1 by default


@dataclass(frozen=True)
class ProcessGrid:
    rows: int = 1
    columns: int = 1

    @property
    def size(self) -> int:
        return self.rows * self.columns

    def owner(self, row: int, column: int) -> int:
        """The two-dimensional block-cyclic distribution, with nodes numbered along the rows."""
        return row % self.rows * self.columns + column % self.columns


def grid_from(option: GridOption) -> ProcessGrid | None:
    if option is None:
        return None
    if not isinstance(option, Mapping):
        raise InputError(f"`grid` cannot be {option!r}", fix="Give its `rows` and `columns`.")
    for side, count in option.items():
        if side not in ("rows", "columns"):
            problem = f"unknown key '{side}' in `grid`"
            raise InputError(problem, fix=suggest(side, ("rows", "columns")))
        if count < 1:
            raise InputError(f"a grid cannot have {count} {side}", fix="Give 1 or more.")
    grid = ProcessGrid(**option)
    check_limit(grid.size, MAX_MEMORIES, "nodes in a grid")
    return grid


def squarest_grid(rank_count: int) -> dict[str, int]:
    """It has no more rows than columns."""
    rows = max(n for n in range(1, math.isqrt(rank_count) + 1) if rank_count % n == 0)
    return {"rows": rows, "columns": rank_count // rows}
