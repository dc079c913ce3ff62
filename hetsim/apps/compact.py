"""Stream compaction: an output that is allocated in full, of which only a part is filled."""

from hetsim.apps.tiled import streaming_graph
from hetsim.core.errors import InputError
from hetsim.core.graph import ELEMENT_SIZES, TaskGraph
from hetsim.core.process_grid import GridOption
from hetsim.core.program import READ, WRITE, Datum, Kernel


def compact(
    tiles: int = 16,
    tile: int = 1024,
    keep: float = 0.25,
    dtype: str = "float32",
    grid: GridOption = None,
) -> TaskGraph:
    """Keeps a share of each block of tile x tile values, and adds those up: filter, sum."""
    if not 0 < keep <= 1:
        raise InputError(f"`keep` cannot be {keep}", fix="Give a share above 0 and at most 1.")
    tiled = streaming_graph("compact", tiles, tile, dtype, 4 * tiles, grid)
    graph = tiled.graph
    element = ELEMENT_SIZES[dtype]
    count = kept_count(tile, keep)
    values = tiled.stream("values")
    kept = tiled.stream("kept", initialized=False)
    add_up = Kernel("sum", flops=count, bytes_touched=count * element)
    for block in range(tiles):
        name, owner = f"total[{block}]", tiled.block_owner(block)
        total = graph.declare(Datum(name, element, (1,), dtype, initialized=False, owner=owner))
        # On a GPU the driver waits for the count, since the next copy's size depends on it.
        select = Kernel(
            "filter",
            bytes_touched=(tile**2 + count) * element,
            blocking=True,
            resizes={kept[block]: count * element},
        )
        graph.steps.add_task(select, (values[block], kept[block]), (READ, WRITE))
        tiled.release(values[block])
        graph.steps.add_task(add_up, (kept[block], total), (READ, WRITE))
        tiled.release(kept[block])
    return graph


def kept_count(tile: int, keep: float) -> int:
    return max(round(keep * tile**2), 1)
