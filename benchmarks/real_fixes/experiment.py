"""Profiles the programs, writes hetsim's predictions down, and only then times the fixes.

usage: python benchmarks/real_fixes/experiment.py FOLDER

It needs a GPU, PyTorch and CuPy. benchmarks/profile_accuracy.py reads the folder that it fills.
Each stage has a process of its own, so that no timing is made after a profiler has been attached.
"""

import csv
import json
import statistics
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path

ROUNDS = 11


def variants() -> Iterator[tuple[str, dict[str, Callable[[], object]]]]:
    from programs import PROGRAMS

    for make in PROGRAMS:
        try:
            found = make()
            for work in [*found.values()] * 3:
                timed(work)
        except Exception:  # One broken program should not cost the measurements of the others.
            traceback.print_exc()
        else:
            yield make.__name__, found


def timed(work: Callable[[], object]) -> float:
    import torch

    torch.cuda.synchronize()
    start = time.perf_counter()
    work()
    torch.cuda.synchronize()
    return time.perf_counter() - start


def record(folder: Path) -> None:
    from torch.profiler import ProfilerActivity, profile, record_function

    both = [ProfilerActivity.CPU, ProfilerActivity.CUDA]
    for name, found in variants():
        wanted = [("base.cuda-only", both[1:]), *((variant, both) for variant in found)]
        for label, activities in wanted:
            for _ in range(2):  # The first profile pays for setting the profiler up.
                with profile(activities=activities) as profiler, record_function("work"):
                    timed(found[label.partition(".")[0]])
            profiler.export_chrome_trace(str(folder / f"{name}.{label}.json.gz"))


def predict(folder: Path) -> None:
    import hetsim

    predictions = {
        path.name.partition(".")[0]: hetsim.run(path, {"workload.range": "work"}, what_if=True)
        for path in sorted(folder.glob("*.base.json.gz"))
    }
    summaries = {name: result.summary() for name, result in predictions.items()}
    (folder / "predictions.json").write_text(json.dumps(summaries, indent=1))
    for name, result in predictions.items():
        fixes = ", ".join(f"{each.id} {each.completion * 1e3:.2f}" for each in result.what_ifs[:4])
        print(f"predicted, ms: {name} {result.best.completion * 1e3:.2f}; {fixes}", flush=True)


def measure(folder: Path) -> None:
    with (folder / "measured.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["program", "variant", "median_s", "min_s", "max_s"])
        for name, found in variants():
            rounds = [[timed(work) for work in found.values()] for _ in range(ROUNDS)]
            for variant, times in zip(found, zip(*rounds, strict=True), strict=True):
                median = statistics.median(times)
                table.writerow([name, variant, median, min(times), max(times)])
                print(f"measured, ms: {name} {variant} {median * 1e3:.2f}", flush=True)


if __name__ == "__main__":
    stages = {stage.__name__: stage for stage in (record, predict, measure)}
    Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
    if sys.argv[2:]:
        stages[sys.argv[2]](Path(sys.argv[1]))
    else:
        for stage in stages:
            subprocess.run([sys.executable, __file__, sys.argv[1], stage], check=True)
