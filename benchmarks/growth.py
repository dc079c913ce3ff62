"""Runs every feature of a graph at two sizes, ten times apart, and compares their costs.

    python benchmarks/growth.py [--size 5000] [--schedulers eager,dmdas] [--report] [FEATURE ...]

Each run is a whole `hetsim run`, from reading the file to its output, in a forked process that has
imported everything already. Its cost is its CPU time, and the growth of its peak memory, less those
of a tiny graph, which would otherwise flatter the ratio. The exit status is
1 if ten times the size costs over 15 times as much of either. It needs Linux.
"""

import argparse
import json
import re
import resource
import sys
import time
from contextlib import redirect_stderr, redirect_stdout
from ctypes import CDLL
from multiprocessing import get_context
from multiprocessing.connection import Connection
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from growth_graphs import FEATURES

from hetsim.cli.main import main as hetsim

MOST_GROWTH = 15
_TINY = 20  # tasks
_MOST_TRIES = 3  # Other processes can slow a run, so a near miss is measured again.
_LONGEST_RUN = 120  # CPU seconds
_MOST_MEMORY = 6 * 2**30


def _memory(field: str) -> int:
    match = re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    assert match is not None
    return int(match[1]) * 1024


def _write(feature: str, size: int, folder: Path, schedulers: list[str]) -> None:
    text, settings = FEATURES[feature](size)
    (folder / "graph").write_text(text)
    scenario = {"platform": "h100x4-pcie", "workload": {"trace": "graph"}, "schedulers": schedulers}
    (folder / "scenario.json").write_text(json.dumps(scenario | settings))


def _run(folder: Path, report: bool) -> None:
    output = ["--no-what-if", "-o", str(folder / "page.html")] if report else ["--no-report"]
    with (folder / "log").open("w") as log, redirect_stdout(log), redirect_stderr(log):
        status = hetsim(["run", str(folder / "scenario.json"), "--json", *output])
    if status:
        sys.exit((folder / "log").read_text()[-500:])


def _measure(folder: Path, report: bool, answer: Connection) -> None:
    resource.setrlimit(resource.RLIMIT_CPU, (_LONGEST_RUN, _LONGEST_RUN))
    resource.setrlimit(resource.RLIMIT_DATA, (_MOST_MEMORY, _MOST_MEMORY))
    CDLL(None).malloc_trim(0)  # Free pages that the process has kept would hide a small run.
    Path("/proc/self/clear_refs").write_text("5")  # This resets the peak.
    before, start = _memory("VmRSS"), time.process_time()
    _run(folder, report)
    answer.send((time.process_time() - start, _memory("VmHWM") - before))


def cost(feature: str, size: int, schedulers: list[str], report: bool) -> tuple[float, float]:
    """CPU seconds and bytes. Both are infinite if the run fails or passes a limit."""
    context = get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    with TemporaryDirectory() as name:
        # The file is written in a process of its own, so that this one stays small.
        for process in (
            context.Process(target=_write, args=(feature, size, Path(name), schedulers)),
            context.Process(target=_measure, args=(Path(name), report, sender)),
        ):
            process.start()
            process.join()
    return receiver.recv() if receiver.poll() else (float("inf"), float("inf"))


def main() -> int:
    parser = argparse.ArgumentParser(description=(__doc__ or "").splitlines()[0])
    parser.add_argument("features", nargs="*", metavar="FEATURE", help="part of a feature's name")
    parser.add_argument("--size", type=int, default=5000, help="tasks in the smaller graph")
    parser.add_argument("--schedulers", default="eager,dmdas")
    parser.add_argument("--report", action="store_true", help="write the page too")
    options = parser.parse_args()
    schedulers = options.schedulers.split(",")
    chosen = [f for f in FEATURES if any(word in f for word in options.features or [""])]
    print(f"{'':34}{'CPU seconds':>18}{'times':>7}{'MB':>16}{'times':>7}")
    too_steep = []
    for feature in chosen:
        with TemporaryDirectory() as name:  # A tiny run imports what this feature needs.
            _write(feature, _TINY, Path(name), schedulers)
            _run(Path(name), options.report)
        sizes = (_TINY, options.size, 10 * options.size)
        tries: list[list[tuple[float, float]]] = []
        for _ in range(_MOST_TRIES):
            tries.append([cost(feature, size, schedulers, options.report) for size in sizes])
            fixed, *costs = np.min(tries, axis=0)
            small, large = np.maximum(np.array(costs) - fixed, 1e-9)
            slower, larger = large / small
            if max(slower, larger) <= MOST_GROWTH or slower > 2 * MOST_GROWTH:
                break
        if not (slower <= MOST_GROWTH and larger <= MOST_GROWTH):
            too_steep.append(feature)
        print(
            f"{feature:34}{small[0]:9.2f}{large[0]:9.2f}{slower:7.1f}"
            f"{small[1] / 1e6:8.1f}{large[1] / 1e6:8.1f}{larger:7.1f}",
            flush=True,
        )
    print(f"Over {MOST_GROWTH} times: {', '.join(too_steep) or 'none'}.")
    return int(bool(too_steep))


if __name__ == "__main__":
    sys.exit(main())
