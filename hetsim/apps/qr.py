"""Tiled Householder QR with a flat reduction tree."""

from hetsim.apps.tiled import TiledGraph
from hetsim.core.graph import ELEMENT_SIZES, TaskGraph
from hetsim.core.process_grid import GridOption
from hetsim.core.program import READ, READ_WRITE, WRITE, Datum, Kernel

INNER_BLOCK = 128  # reflectors that are applied together


def qr(
    tiles: int = 10,
    tile: int = 1024,
    dtype: str = "float32",
    priorities: bool = True,
    grid: GridOption = None,
) -> TaskGraph:
    """Tiled QR factorisation: geqrt, unmqr, tsqrt, tsmqr."""
    tiled = TiledGraph("qr", tiles, tile, dtype, tiles * (tiles + 1) * (2 * tiles + 1) // 6, grid)
    graph = tiled.graph
    a = tiled.matrix("A")
    shape = (tile, min(tile, INNER_BLOCK))
    size = shape[0] * shape[1] * ELEMENT_SIZES[dtype]

    def factors(row: int, column: int) -> int:
        """The triangular factors of the block reflectors that one tile holds."""
        name, owner = f"T[{row},{column}]", tiled.owner(row, column)
        return graph.declare(Datum(name, size, shape, dtype, initialized=False, owner=owner))

    cube = float(tile) ** 3
    geqrt = Kernel("geqrt", flops=4 * cube / 3, blocking=True)
    unmqr = Kernel("unmqr", flops=2 * cube)
    tsqrt = Kernel("tsqrt", flops=2 * cube, blocking=True)
    tsmqr = Kernel("tsmqr", flops=4 * cube)
    four: tuple[int, ...] = (READ, READ, READ_WRITE, READ_WRITE)
    graded = int(priorities)
    for k in range(tiles):
        urgency = 3 * tiles - k
        rest = range(k + 1, tiles)
        t = factors(k, k)
        graph.steps.add_task(geqrt, (a[k][k], t), (READ_WRITE, WRITE), graded * (urgency - 2 * k))
        for n in rest:
            operands = (a[k][k], t, a[k][n])
            graph.steps.add_task(
                unmqr, operands, (READ, READ, READ_WRITE), graded * (urgency - k - n)
            )
        tiled.release(t)
        for m in rest:
            t = factors(m, k)
            modes = (READ_WRITE, READ_WRITE, WRITE)
            graph.steps.add_task(tsqrt, (a[k][k], a[m][k], t), modes, graded * (urgency - k - m))
            for n in rest:
                updated = (a[m][k], t, a[k][n], a[m][n])
                graph.steps.add_task(tsmqr, updated, four, graded * (urgency - m - n))
            tiled.release(a[m][k])
            tiled.release(t)
        for n in range(k, tiles):
            tiled.release(a[k][n])
    return graph
