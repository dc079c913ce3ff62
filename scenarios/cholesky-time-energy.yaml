description: For `hetsim sweep`; time against energy for a Cholesky of order 32768 on 1 to 8 H100s.
platform: h100x8-nvlink
use: {cpu_workers: 0}
workload: {app: cholesky, tiles: 16, tile: 2048, dtype: float64}
schedulers: [dmdas]
sweep:
  use.gpus: [1, 2, 3, 4, 6, 8]
  # Two keys that move together, so that the matrix keeps its order.
  workload.tile, workload.tiles: [[2048, 16], [4096, 8]]
