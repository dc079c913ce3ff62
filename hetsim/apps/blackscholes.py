"""Option pricing: each datum is used once, so the links set the pace."""

from hetsim.apps.tiled import streaming_graph
from hetsim.core.graph import ELEMENT_SIZES, TaskGraph
from hetsim.core.process_grid import GridOption
from hetsim.core.program import READ, WRITE, Kernel

RATE = 0.02
VOLATILITY = 0.3


def blackscholes(
    tiles: int = 32, tile: int = 1024, dtype: str = "float32", grid: GridOption = None
) -> TaskGraph:
    """Black-Scholes prices, streamed in blocks of tile x tile options: blackscholes."""
    tiled = streaming_graph("blackscholes", tiles, tile, dtype, 3 * tiles, grid)
    options = tiled.stream("options", 3)  # spot price, strike and years
    prices = tiled.stream("prices", 2, initialized=False)  # call and put
    kernel = Kernel(
        "blackscholes",
        bytes_touched=5 * tile**2 * ELEMENT_SIZES[dtype],
        arguments=(RATE, VOLATILITY),
    )
    for block in zip(options, prices, strict=True):
        tiled.graph.steps.add_task(kernel, block, (READ, WRITE))
        for datum in block:
            tiled.release(datum)
    return tiled.graph
