"""What the tiled apps share."""

from hetsim.core.errors import InputError, suggest
from hetsim.core.graph import ELEMENT_SIZES, TaskGraph
from hetsim.core.limits import MAX_STEPS, check_limit
from hetsim.core.process_grid import GridOption, grid_from
from hetsim.core.program import Action, Datum, Directive

DTYPES = ("float32", "float64")


def check_options(dtype: str, **counts: int) -> None:
    if dtype not in DTYPES:
        raise InputError(f"unknown dtype '{dtype}'", fix=suggest(dtype, DTYPES))
    for name, count in counts.items():
        if not 1 <= count < 2**40:
            raise InputError(f"`{name}` cannot be {count}", fix="Give a whole number from 1.")


def streaming_graph(
    app: str, tiles: int, tile: int, dtype: str, task_count: int, grid: GridOption = None
) -> "TiledGraph":
    """For apps whose data are a row of blocks, and not a matrix."""
    tiled = TiledGraph(app, tiles, tile, dtype, task_count, grid)
    tiled.graph.name = f"{app}, {tiles} tiles of {tile} x {tile} elements, {dtype}"
    return tiled


class TiledGraph:
    """A graph under construction whose data are square tiles, named as in `A[2,1]`."""

    def __init__(
        self, app: str, tiles: int, tile: int, dtype: str, task_count: int, grid: GridOption = None
    ) -> None:
        check_options(dtype, tiles=tiles, tile=tile)
        check_limit(task_count, MAX_STEPS, "tasks")
        check_limit(tile, 2**20, "elements along a tile")
        self.tiles = tiles
        self.tile = tile
        self.dtype = dtype
        self.graph = TaskGraph(f"{app}, {tiles} x {tiles} tiles of {tile}, {dtype}")
        self.graph.calibrate_arguments = f"--app {app} --tile {tile}"
        self.grid = grid_from(grid)
        self.graph.rank_count = self.grid.size if self.grid else 0

    def owner(self, row: int, column: int) -> int:
        return self.grid.owner(row, column) if self.grid else -1

    def block_owner(self, block: int) -> int:
        return block % self.grid.size if self.grid else -1

    def matrix(self, name: str, lower: bool = False) -> list[list[int]]:
        """Declares the tiles, and returns their indices by row and column."""
        size = self.tile**2 * ELEMENT_SIZES[self.dtype]
        shape = (self.tile, self.tile)
        return [
            [
                self.graph.declare(
                    Datum(
                        f"{name}[{row},{column}]",
                        size,
                        shape,
                        self.dtype,
                        owner=self.owner(row, column),
                    )
                )
                for column in range(row + 1 if lower else self.tiles)
            ]
            for row in range(self.tiles)
        ]

    def stream(self, name: str, rows: int = 1, *, initialized: bool = True) -> list[int]:
        """Declares `tiles` blocks, such as `x[3]`, whose rows each have a tile's elements."""
        length = self.tile**2
        size = rows * length * ELEMENT_SIZES[self.dtype]
        shape = (length,) if rows == 1 else (rows, length)
        return [
            self.graph.declare(
                Datum(
                    f"{name}[{block}]",
                    size,
                    shape,
                    self.dtype,
                    initialized=initialized,
                    owner=self.block_owner(block),
                )
            )
            for block in range(self.tiles)
        ]

    def release(self, datum: int) -> None:
        self.graph.append(Directive(Action.HINT, (datum,)))
