"""How the cost of a task changes with the size of a run.

python benchmarks/scaling.py ../shared/starpu/sampling [--largest TILES] [--skip CASE]...

Each case builds its graph, simulates it and computes its lower bound, in a process of its own.
The ratios are to the smallest size, first without the process's start-up and then with it.
"""

import argparse
import gc
import os
import resource
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from hetsim.apps import build_app
from hetsim.core.graph import TaskGraph
from hetsim.core.parameters import RuntimeChoice
from hetsim.core.platform import Use
from hetsim.core.program import READ_WRITE, Datum, Kernel, Task
from hetsim.core.scenario import Scenario, SchedulerChoice
from hetsim.formats.starpu.sampling import import_platform
from hetsim.study.run import run_scenario


@dataclass(frozen=True)
class Case:
    label: str
    sizes: tuple[int, ...]  # tiles of a Cholesky, or independent tasks
    schedulers: tuple[str, ...] = ("eager", "dmda", "dmdas", "lws")
    machine: str = "mirage"
    use: Use = field(default_factory=Use)
    independent: bool = False


def all_ready(count: int) -> TaskGraph:
    graph = TaskGraph()
    kernel = Kernel("k", {"cpu": 80e-3, "gpu": 3e-3})
    for index in range(count):
        datum = graph.declare(Datum(f"d{index}", 3_686_400))
        graph.append(Task(kernel, (datum,), (READ_WRITE,)))
    return graph


@dataclass(frozen=True)
class Cost:
    tasks: int
    seconds: float  # of CPU, a task
    with_start_up: float
    copies: float  # a task
    peak: int  # bytes


def measure(sampling: Path, case: Case, size: int, scheduler: str) -> Cost:
    warnings.simplefilter("ignore")
    gc.set_threshold(1_000_000)  # as the command does
    platform = import_platform(sampling, case.machine)

    def run(size: int) -> tuple[int, int]:
        options = {"tiles": size, "tile": 960}
        scenario = Scenario(
            platform=platform,
            graph=all_ready(size) if case.independent else build_app("cholesky", options),
            use=case.use,
            runtime=RuntimeChoice("starpu-simgrid"),
            schedulers=(SchedulerChoice(scheduler),),
        )
        result = run_scenario(scenario).best
        return result.summary()["tasks"], len(result.timeline.copies.end)

    run(4)  # the imports
    start = time.process_time()
    tasks, copies = run(size)
    end = time.process_time()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return Cost(tasks, (end - start) / tasks, end / tasks, copies / tasks, peak)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sampling", type=Path, help="StarPU's sample calibrations")
    parser.add_argument("--largest", type=int, default=180, help="tiles of the largest Cholesky")
    parser.add_argument("--skip", action="append", default=[], help="a case to leave out")
    arguments = parser.parse_args()
    cases = [
        Case("ten million", (40, 180, 390), ("dmda",)),
        Case("9 CPUs, 3 GPUs", tuple(sorted({40, 100, arguments.largest}))),
        Case("256 MiB a GPU", (40, arguments.largest), use=Use(gpu_memory=256 * 2**20)),
        Case(
            "all ready at once",
            (11_480, 100_000),
            ("eager", "dmda", "dmdar", "lws"),
            independent=True,
        ),
        Case("128 CPUs, 8 GPUs", (40, 100), machine="idgraf", use=Use(cpu_workers=128)),
    ]
    heads = "tasks | µs a task | ratio | with start-up | copies a task | µs a task or copy | MB"
    print(f"| case | scheduler | {heads} |\n{'|---' * 9}|")
    os.environ["OPENBLAS_THREAD_TIMEOUT"] = "4"  # as the command does
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for case in [case for case in cases if case.label not in arguments.skip]:
            for scheduler in case.schedulers:
                rows = [
                    pool.submit(measure, arguments.sampling, case, size, scheduler).result()
                    for size in case.sizes
                ]
                columns = (
                    [f"{row.tasks:,}" for row in rows],
                    [f"{row.seconds * 1e6:.0f}" for row in rows],
                    [f"{row.seconds / rows[0].seconds:.1f}" for row in rows[1:]],
                    [f"{row.with_start_up / rows[0].with_start_up:.1f}" for row in rows[1:]],
                    [f"{row.copies:.1f}" for row in rows],
                    [f"{row.seconds / (1 + row.copies) * 1e6:.1f}" for row in rows],
                    [f"{rows[-1].peak / 1e6:.0f}"],
                )
                cells = " | ".join(" / ".join(column) for column in columns)
                print(f"| {case.label} | {scheduler} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
