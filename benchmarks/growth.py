"""Runs every feature of a graph at two sizes, ten times apart, and compares their costs.

    python benchmarks/growth.py [--size 2000] [--schedulers eager,dmdas] [--report] [FEATURE ...]

Each run is a whole `hetsim run`, from reading the file to its output, in a forked process that has
imported everything already. Its cost is its CPU time, less that of a tiny graph, which would
otherwise flatter the ratio; and, in a second run, the peak of the memory that it allocates.
The exit status is 1 if ten times the size costs over 15 times as much of either.
"""

import argparse
import gc
import json
import math
import resource
import sys
import time
import tracemalloc
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

from growth_graphs import FEATURES

from hetsim.cli.main import main as hetsim

MOST_GROWTH = 15
_TINY = 20  # tasks
_MOST_TRIES = 3  # Other processes can slow a run, so a near miss is measured again.
_HOPELESS = 40  # The larger run is stopped once it has taken this many times the smaller one.
_LONGEST_RUN = 300  # CPU seconds


def _write(feature: str, size: int, folder: Path, schedulers: list[str]) -> Path:
    text, settings = FEATURES[feature](size)
    folder.mkdir()
    (folder / "graph").write_text(text)
    scenario = {"platform": "h100x4-pcie", "workload": {"trace": "graph"}, "schedulers": schedulers}
    (folder / "scenario.json").write_text(json.dumps(scenario | settings))
    return folder


def _run(folder: Path, report: bool) -> None:
    output = ["--no-what-if", "-o", str(folder / "page.html")] if report else ["--no-report"]
    with (folder / "log").open("w") as log, redirect_stdout(log), redirect_stderr(log):
        status = hetsim(["run", str(folder / "scenario.json"), "--json", *output])
    if status:
        sys.exit((folder / "log").read_text()[-500:])


def _seconds(folder: Path, report: bool) -> float:
    start = time.process_time()
    _run(folder, report)
    return time.process_time() - start


def _bytes(folder: Path, report: bool) -> float:
    """The process's resident size would not do: a small run fits in pages that it has kept."""
    tracemalloc.start()
    _run(folder, report)
    return tracemalloc.get_traced_memory()[1]


def _forked(
    measure: Callable[[Path, bool], float], folder: Path, report: bool, limit: float = _LONGEST_RUN
) -> float:
    """Infinite if the run fails, or takes more than `limit` seconds."""
    context = get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def child() -> None:
        resource.setrlimit(resource.RLIMIT_CPU, (math.ceil(limit), math.ceil(limit)))
        sender.send(measure(folder, report))

    process = context.Process(target=child)
    process.start()
    process.join()
    return float(receiver.recv()) if receiver.poll() else math.inf


def _times(folders: list[Path], report: bool) -> tuple[float, float]:
    tiny = small = large = math.inf
    for _ in range(_MOST_TRIES):
        tiny = min(tiny, _forked(_seconds, folders[0], report))
        small = min(small, _forked(_seconds, folders[1], report))
        limit = min(_HOPELESS * small, _LONGEST_RUN)
        large = min(large, _forked(_seconds, folders[2], report, limit))
        if not MOST_GROWTH < (large - tiny) / (small - tiny) < 2 * MOST_GROWTH:
            break
    return small - tiny, large - tiny


def main() -> int:
    parser = argparse.ArgumentParser(description=(__doc__ or "").splitlines()[0])
    parser.add_argument("features", nargs="*", metavar="FEATURE", help="part of a feature's name")
    parser.add_argument("--size", type=int, default=2000, help="tasks in the smaller graph")
    parser.add_argument("--schedulers", default="eager,dmdas")
    parser.add_argument("--report", action="store_true", help="write the page too")
    parser.add_argument("--time-only", action="store_true", help="skip the slow runs for memory")
    options = parser.parse_args()
    gc.set_threshold(1_000_000)  # as the command does
    chosen = [f for f in FEATURES if any(word in f for word in options.features or [""])]
    print(f"{'':34}{'CPU seconds':>18}{'times':>7}{'MB':>16}{'times':>7}")
    too_steep = []
    for feature in chosen:
        with TemporaryDirectory() as name:
            folders = [
                _write(feature, size, Path(name, str(size)), options.schedulers.split(","))
                for size in (_TINY, options.size, 10 * options.size)
            ]
            _run(folders[0], options.report)  # This imports what the feature needs.
            gc.collect()
            small, large = _times(folders, options.report)
            ratios = [large / small]
            row = f"{feature:34}{small:9.2f}{large:9.2f}{ratios[0]:7.1f}"
            if large < math.inf and not options.time_only:
                small, large = (_forked(_bytes, each, options.report) for each in folders[1:])
                ratios.append(large / small)
                row += f"{small / 1e6:8.1f}{large / 1e6:8.1f}{ratios[1]:7.1f}"
        print(row, flush=True)
        if not all(ratio <= MOST_GROWTH for ratio in ratios):
            too_steep.append(feature)
    print(f"Over {MOST_GROWTH} times: {', '.join(too_steep) or 'none'}.")
    return int(bool(too_steep))


if __name__ == "__main__":
    sys.exit(main())
