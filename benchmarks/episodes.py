"""Decisions a CPU second of `hetsim.start`, beside the tasks a second of `eager` in the same run.

python benchmarks/episodes.py [--tiles N]

An episode's time runs from `start` to its `result`, and so includes building and planning the
graph. The exit status is 1 if a case falls short of 20,000 decisions a second.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial

import hetsim

TARGET = 20_000
REPEATS = 3


def cases(tiles: int) -> dict[str, dict]:
    cholesky = {"app": "cholesky", "tiles": tiles, "tile": 1024}
    cores = {"cpus": [{"name": "host", "workers": 8}]}
    wide = hetsim.TaskGraph("wide")
    for number in range(tiles**3 // 6):
        wide.add_task("work", time={"cpu": 1 + number % 7})
    layers = {"app": "random", "layers": tiles**3 // 120, "width": 20}
    return {
        "random layers on 8 cores": {"platform": cores, "workload": layers},
        "independent tasks, all ready at once": {"platform": cores, "workload": wide},
        "Cholesky on h100": {"platform": "h100", "workload": cholesky},
        "Cholesky on h100x4-pcie": {"platform": "h100x4-pcie", "workload": cholesky},
    }


def episode(scenario: dict) -> int:
    run, decisions = hetsim.start(scenario), 0
    while run.decision is not None:
        run.choose(run.decision.tasks[0])
        decisions += 1
    assert run.result.best.makespan > 0
    return decisions


def eager(scenario: dict) -> int:
    return len(hetsim.run(scenario, {"schedulers": ["eager"]}).best.timeline.tasks)


def rate(work: Callable[[], int]) -> float:
    """The best of a few tries, of which the first also pays for imports."""
    rates = []
    for _ in range(REPEATS):
        start = time.process_time()
        rates.append(work() / (time.process_time() - start))
    return max(rates)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiles", type=int, default=40)
    slowest = float("inf")
    print(f"{'case':38} {'decisions/s':>12} {'eager tasks/s':>14} {'ratio':>6}")
    for name, scenario in cases(parser.parse_args().tiles).items():
        decisions, tasks = rate(partial(episode, scenario)), rate(partial(eager, scenario))
        print(f"{name:38} {decisions:12,.0f} {tasks:14,.0f} {decisions / tasks:6.2f}")
        slowest = min(slowest, decisions)
    return int(slowest < TARGET)


if __name__ == "__main__":
    raise SystemExit(main())
