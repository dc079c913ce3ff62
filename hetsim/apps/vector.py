"""Cell-wise operations: so little work a byte that a GPU pays only if the data stays on it."""

from hetsim.apps.tiled import check_options, streaming_graph
from hetsim.core.graph import ELEMENT_SIZES, TaskGraph
from hetsim.core.process_grid import GridOption
from hetsim.core.program import READ, READ_WRITE, Kernel

FACTOR = 0.999


def vector(
    tiles: int = 8,
    tile: int = 1024,
    iterations: int = 10,
    dtype: str = "float32",
    grid: GridOption = None,
) -> TaskGraph:
    """A chain y = (a y + x) w on blocks of tile x tile cells: scale, add, multiply."""
    check_options(dtype, iterations=iterations)
    tiled = streaming_graph("vector", tiles, tile, dtype, 3 * tiles * iterations, grid)
    blocks = list(zip(*(tiled.stream(name) for name in "xwy"), strict=True))
    cells = tile**2
    size = cells * ELEMENT_SIZES[dtype]
    scale = Kernel("scale", flops=cells, bytes_touched=2 * size, arguments=(FACTOR,))
    add = Kernel("add", flops=cells, bytes_touched=3 * size)
    multiply = Kernel("multiply", flops=cells, bytes_touched=3 * size)
    for _ in range(iterations):
        for x, w, y in blocks:
            tiled.graph.steps.add_task(scale, (y,), (READ_WRITE,))
            tiled.graph.steps.add_task(add, (x, y), (READ, READ_WRITE))
            tiled.graph.steps.add_task(multiply, (w, y), (READ, READ_WRITE))
    return tiled.graph
