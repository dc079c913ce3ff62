"""Right-looking tiled Cholesky, in the order and with the priorities of StarPU's example."""

from hetsim.apps.tiled import TiledGraph
from hetsim.core.graph import TaskGraph
from hetsim.core.process_grid import GridOption
from hetsim.core.program import READ, READ_WRITE, Kernel


def cholesky(
    tiles: int = 10,
    tile: int = 1024,
    dtype: str = "float32",
    priorities: bool = True,
    grid: GridOption = None,
) -> TaskGraph:
    """Tiled Cholesky factorisation: potrf, trsm, syrk, gemm."""
    tiled = TiledGraph("cholesky", tiles, tile, dtype, tiles * (tiles + 1) * (tiles + 2) // 6, grid)
    graph = tiled.graph
    graph.model_names = {
        "potrf": ("chol_model_potrf", "chol_model_11"),
        "trsm": ("chol_model_trsm", "chol_model_21"),
        "syrk": ("chol_model_syrk",),
        "gemm": ("gemm_nt", "chol_model_gemm", "chol_model_22"),
    }
    a = tiled.matrix("A", lower=True)
    cube = float(tile) ** 3
    potrf = Kernel("potrf", flops=cube / 3, blocking=True)
    trsm = Kernel("trsm", flops=cube)
    syrk = Kernel("syrk", flops=cube)
    gemm = Kernel("gemm", flops=2 * cube)
    one: tuple[int, ...] = (READ_WRITE,)
    two: tuple[int, ...] = (READ, READ_WRITE)
    three: tuple[int, ...] = (READ, READ, READ_WRITE)
    graded = int(priorities)
    for k in range(tiles):
        urgency = 2 * tiles - 2 * k
        graph.steps.add_task(potrf, (a[k][k],), one, graded * urgency)
        for m in range(k + 1, tiles):
            graph.steps.add_task(trsm, (a[k][k], a[m][k]), two, graded * (urgency - m))
        tiled.release(a[k][k])
        for n in range(k + 1, tiles):
            graph.steps.add_task(syrk, (a[n][k], a[n][n]), two, graded * (urgency - n))
            for m in range(n + 1, tiles):
                operands = (a[m][k], a[n][k], a[m][n])
                graph.steps.add_task(gemm, operands, three, graded * (urgency - m - n))
            tiled.release(a[n][k])
    return graph
