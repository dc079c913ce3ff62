description: For `hetsim sweep`; time against energy for a Cholesky of order 16384 on 1 to 8 H100s.
platform: h100x8-nvlink
use: {cpu_workers: 0}
workload: {app: cholesky, tiles: 8, tile: 2048, dtype: float32}
schedulers: [dmdas]
sweep:
  use.gpus: [1, 2, 3, 4, 6, 8]
  # Two keys that move together, so that the matrix keeps its order.
  workload.tile, workload.tiles: [[1024, 16], [2048, 8]]
