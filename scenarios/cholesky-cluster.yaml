description: A Cholesky factorisation over eight nodes of four H100s, as StarPU-MPI runs it.
platform: h100-cluster
use: {cpu_workers: 0}
workload: {app: cholesky, tiles: 32, tile: 4096, dtype: float64, grid: {rows: 2, columns: 4}}
schedulers: [dmda, dmdas]
