description: For `hetsim sweep`; how one Cholesky factorisation scales from 1 to 16 nodes.
platform: h100-cluster
use: {cpu_workers: 0}
workload: {app: cholesky, tiles: 32, tile: 4096, dtype: float64, grid: auto}
schedulers: [dmdas]
sweep:
  nodes: [1, 2, 4, 8, 16]
  platform.network.bandwidth: [12.5 GB/s, 50 GB/s]
