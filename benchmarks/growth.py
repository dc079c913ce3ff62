"""Runs every feature of a graph at two sizes, ten times apart, and compares their costs.

    python benchmarks/growth.py [--size 2000] [--schedulers eager,dmdas] [--report] [FEATURE ...]

Each run is a whole `hetsim run`, from reading the file to its output, in a forked process that has
imported everything already. Its cost is its CPU time and the growth of its peak memory, less those
of a tiny graph, which would otherwise flatter the ratio. The exit status is 1 if ten times the
size costs over 15 times as much of either. It needs Linux.
"""

import argparse
import gc
import json
import math
import re
import resource
import sys
import time
from contextlib import redirect_stderr, redirect_stdout
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from growth_graphs import FEATURES

from hetsim.cli.main import main as hetsim

MOST_GROWTH = 15
_TINY = 20  # tasks
_MOST_TRIES = 3  # Other processes can slow a run, so a near miss is measured again.
_HOPELESS = 40  # The larger run is stopped once it has taken this many times the smaller one.
_LEAST_MEMORY = 1e6  # Python takes memory from the system in pieces of about this size.
_LONGEST_RUN = 300  # CPU seconds


def _write(feature: str, folder: Path, schedulers: list[str]) -> None:
    """The folder's name is the graph's size."""
    text, settings = FEATURES[feature](int(folder.name))
    folder.mkdir()
    (folder / "graph").write_text(text)
    scenario = {"platform": "h100x4-pcie", "workload": {"trace": "graph"}, "schedulers": schedulers}
    (folder / "scenario.json").write_text(json.dumps(scenario | settings))


def _run(folder: Path, report: bool) -> None:
    output = ["--no-what-if", "-o", str(folder / "page.html")] if report else ["--no-report"]
    with (folder / "log").open("w") as log, redirect_stdout(log), redirect_stderr(log):
        status = hetsim(["run", str(folder / "scenario.json"), "--json", *output])
    if status:
        sys.exit((folder / "log").read_text()[-500:])


def _memory(field: str) -> int:
    match = re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    assert match is not None
    return int(match[1]) * 1024


def _cost(folder: Path, report: bool, limit: float = _LONGEST_RUN) -> tuple[float, float]:
    """CPU seconds and bytes. Both are infinite if the run fails or takes over `limit` seconds."""
    context = get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def measure() -> None:
        resource.setrlimit(resource.RLIMIT_CPU, (math.ceil(limit) + 1,) * 2)
        # A small run would fit unseen in the free space that the allocators have kept.
        ballast = [b"x" * size for size in range(16, 2048, 16) for _ in range(200_000 // size)]
        Path("/proc/self/clear_refs").write_text("5")  # This resets the peak.
        before, start = _memory("VmRSS"), time.process_time()
        _run(folder, report)
        sender.send((time.process_time() - start, _memory("VmHWM") - before))
        del ballast

    process = context.Process(target=measure)
    process.start()
    process.join()
    return receiver.recv() if receiver.poll() else (math.inf, math.inf)


def _costs(folders: list[Path], report: bool) -> Any:
    """A row for the smaller size and one for the larger, of seconds and bytes."""
    least = np.full((3, 2), math.inf)
    for _ in range(_MOST_TRIES):
        tiny, small = (_cost(folder, report) for folder in folders[:2])
        large = _cost(folders[2], report, min(_HOPELESS * small[0], _LONGEST_RUN))
        least = np.minimum(least, [tiny, small, large])
        net = np.maximum(least[1:] - least[0], [0.0, _LEAST_MEMORY])
        if not MOST_GROWTH < net[1, 0] / net[0, 0] < 2 * MOST_GROWTH:
            break
    return net


def main() -> int:
    parser = argparse.ArgumentParser(description=(__doc__ or "").splitlines()[0])
    parser.add_argument("features", nargs="*", metavar="FEATURE", help="part of a feature's name")
    parser.add_argument("--size", type=int, default=2000, help="tasks in the smaller graph")
    parser.add_argument("--schedulers", default="eager,dmdas")
    parser.add_argument(
        "--report",
        action="store_true",
        help="write the page too; its own peak hides the memory of a small size",
    )
    options = parser.parse_args()
    gc.set_threshold(1_000_000)  # as the command does
    chosen = [f for f in FEATURES if any(word in f for word in options.features or [""])]
    print(f"{'':34}{'CPU seconds':>18}{'times':>7}{'MB':>16}{'times':>7}")
    too_steep = []
    for feature in chosen:
        with TemporaryDirectory() as name:
            sizes, schedulers = (_TINY, options.size, 10 * options.size), options.schedulers
            folders = [Path(name, str(size)) for size in sizes]
            with get_context("fork").Pool(1) as writer:  # so that this process stays small
                writer.starmap(_write, [(feature, f, schedulers.split(",")) for f in folders])
            _run(folders[0], options.report)  # This imports what the feature needs.
            gc.collect()
            small, large = _costs(folders, options.report)
        slower, larger = large / small
        print(
            f"{feature:34}{small[0]:9.2f}{large[0]:9.2f}{slower:7.1f}"
            f"{small[1] / 1e6:8.1f}{large[1] / 1e6:8.1f}{larger:7.1f}",
            flush=True,
        )
        if not (slower <= MOST_GROWTH and larger <= MOST_GROWTH):
            too_steep.append(feature)
    print(f"Over {MOST_GROWTH} times: {', '.join(too_steep) or 'none'}.")
    return int(bool(too_steep))


if __name__ == "__main__":
    sys.exit(main())
