"""Tiled LU without pivoting, in the order and with the priorities of StarPU's example."""

from hetsim.apps.tiled import TiledGraph
from hetsim.core.graph import TaskGraph
from hetsim.core.process_grid import GridOption
from hetsim.core.program import READ, READ_WRITE, Kernel


def lu(
    tiles: int = 10,
    tile: int = 1024,
    dtype: str = "float32",
    priorities: bool = True,
    grid: GridOption = None,
) -> TaskGraph:
    """Tiled LU factorisation without pivoting: getrf, trsm_ll, trsm_ru, gemm."""
    tiled = TiledGraph("lu", tiles, tile, dtype, tiles * (tiles + 1) * (2 * tiles + 1) // 6, grid)
    graph = tiled.graph
    prefix = f"starpu_{'s' if dtype == 'float32' else 'd'}lu_lu_model_"
    for codelet in ("getrf", "trsm_ll", "trsm_ru", "gemm"):
        # StarPU's example adds the name of the BLAS that it was built with.
        graph.model_names[codelet] = tuple(
            prefix + codelet + blas for blas in ("", "_openblas", "_atlas", "_goto")
        )
    a = tiled.matrix("A")
    cube = float(tile) ** 3
    getrf = Kernel("getrf", flops=2 * cube / 3, blocking=True)
    trsm_ll = Kernel("trsm_ll", flops=cube)
    trsm_ru = Kernel("trsm_ru", flops=cube)
    gemm = Kernel("gemm", flops=2 * cube)
    two: tuple[int, ...] = (READ, READ_WRITE)
    three: tuple[int, ...] = (READ, READ, READ_WRITE)
    graded = int(priorities)
    for k in range(tiles):
        urgency = 3 * tiles - k
        rest = range(k + 1, tiles)
        graph.steps.add_task(getrf, (a[k][k],), (READ_WRITE,), graded * (urgency - 2 * k))
        for i in rest:
            graph.steps.add_task(trsm_ll, (a[k][k], a[k][i]), two, graded * (urgency - k - i))
            graph.steps.add_task(trsm_ru, (a[k][k], a[i][k]), two, graded * (urgency - k - i))
        tiled.release(a[k][k])
        for i in rest:
            for j in rest:
                operands = (a[i][k], a[k][j], a[i][j])
                graph.steps.add_task(gemm, operands, three, graded * (urgency - i - j))
        for i in rest:
            tiled.release(a[i][k])
            tiled.release(a[k][i])
    return graph
