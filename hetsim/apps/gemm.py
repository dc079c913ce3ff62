"""A tiled matrix product: many independent chains, and much data to reuse."""

from hetsim.apps.tiled import TiledGraph
from hetsim.core.graph import TaskGraph
from hetsim.core.process_grid import GridOption
from hetsim.core.program import READ, READ_WRITE, Kernel


def gemm(
    tiles: int = 10,
    tile: int = 1024,
    dtype: str = "float32",
    priorities: bool = True,
    grid: GridOption = None,
) -> TaskGraph:
    """Tiled matrix product C -= A B: gemm."""
    tiled = TiledGraph("gemm", tiles, tile, dtype, tiles**3, grid)
    graph = tiled.graph
    graph.model_names["gemm"] = (f"starpu_{'s' if dtype == 'float32' else 'd'}gemm_gemm",)
    a, b, c = (tiled.matrix(name) for name in "ABC")
    kernel = Kernel("gemm", flops=2 * float(tile) ** 3)
    modes: tuple[int, ...] = (READ, READ, READ_WRITE)
    for i in range(tiles):
        for j in range(tiles):
            # Earlier chains come first, so that a tile of C is finished while it is resident.
            priority = tiles * tiles - (i * tiles + j) if priorities else 0
            for k in range(tiles):
                graph.steps.add_task(kernel, (a[i][k], b[k][j], c[i][j]), modes, priority)
            tiled.release(c[i][j])
    return graph
