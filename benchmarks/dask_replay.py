"""Records Dask array computations with one thread, and predicts their real times with two.

    python benchmarks/dask_replay.py

It needs two idle cores. Each figure is the least of five runs, since other processes only add time.
"""

import time
from collections.abc import Callable
from typing import Any

import dask.array as da
from threadpoolctl import threadpool_limits

import hetsim
from hetsim.formats.dask_recorder import record_dask

_RUNS = 5


def _matrix(rows: int, columns: int, chunks: Any) -> Any:
    return da.random.default_rng(0).random((rows, columns), chunks=chunks)


COMPUTATIONS: dict[str, Callable[[], Any]] = {
    "matrix product": lambda: (_matrix(2000, 2000, 500) @ _matrix(2000, 2000, 500).T).sum(),
    "element-wise and a reduction": lambda: da.sin(da.exp(_matrix(4000, 4000, 500))).std(axis=0),
    "tall QR": lambda: da.linalg.qr(_matrix(40_000, 200, (4000, 200)))[1],
    "three chunks": lambda: da.sin(da.exp(_matrix(3000, 5000, (1000, 5000)))).sum(),
}


def predicted(computation: Any) -> tuple[float, float]:
    """The real time with one thread, and the time that its recording predicts for two."""
    start = time.perf_counter()
    with record_dask() as graph:
        computation.compute(num_workers=1)
    alone = time.perf_counter() - start
    platform = {"cpus": [{"name": "host", "workers": 2}]}
    result = hetsim.run({"platform": platform, "workload": graph, "schedulers": "prio"})
    return alone, result.best.makespan


def real(computation: Any) -> float:
    start = time.perf_counter()
    computation.compute(num_workers=2)
    return time.perf_counter() - start


def main() -> None:
    print(f"{'':30}{'one thread':>12}{'predicted':>12}{'two threads':>12}{'error':>8}")
    with threadpool_limits(1):
        for name, build in COMPUTATIONS.items():
            runs = [(predicted(build()), real(build())) for _ in range(_RUNS)]
            (alone, guess), truth = map(min, zip(*runs, strict=True))
            print(
                f"{name:30}{alone:10.3f} s{guess:10.3f} s{truth:10.3f} s{guess / truth - 1:+8.1%}"
            )


if __name__ == "__main__":
    main()
