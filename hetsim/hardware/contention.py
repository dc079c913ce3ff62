"""How much CPU workers slow each other down, and how many can be busy before they do."""

from collections.abc import Sequence
from statistics import median

from hetsim.hardware.builtin import app_workload
from hetsim.hardware.probe import Affinity
from hetsim.hardware.serial import SampleTasks, SerialRun
from hetsim.hardware.timing import CpuTimer, Effort, wait_until_idle

# Threads that have just woken share cores for a while, until the system has spread them out.
_EFFORT = Effort(samples=8, seconds=0.15, budget=0.25, warm_up=0.06)
_ROUNDS = 5


def measure_contention(affinities: Sequence[Affinity]) -> dict[str, float]:
    """Times a matrix product on one worker, on half and on all, and returns runtime parameters.

    Contention sets in where a line through the last two times meets the first: near half where
    workers pair up on cores, and near 1 where they share only the memory. The event loop is taken
    to suffer as the product does.
    """
    everyone, half = len(affinities), len(affinities) // 2
    if half < 2:
        return {"uncontended_workers": 1}
    sample_tasks: SampleTasks = {}
    SerialRun(app_workload("gemm", {"tiles": 1, "tile": 512}), "cpu").run(sample_tasks)
    (sample,) = sample_tasks.values()
    wait_until_idle()
    timer = CpuTimer(affinities, _EFFORT)

    def seconds(workers: int) -> float:
        return median(timer.on_workers(sample, sample.codelet.cpu[""], workers, _EFFORT).durations)

    rounds = [[seconds(workers) for workers in (1, everyone, half)] for _ in range(_ROUNDS)]
    times_alone, times_with_all, times_with_half = zip(*rounds, strict=True)
    # Fewer workers than cores share one only by bad luck, so their quickest round counts.
    alone, with_half, with_all = min(times_alone), min(times_with_half), median(times_with_all)
    onset = 1.0
    if with_all > with_half:
        onset = half - (everyone - half) * (with_half - alone) / (with_all - with_half)
    return {
        "uncontended_workers": min(max(round(onset), 1), half),
        "crowded_slowdown": round(max(with_all / alone - 1, 0.0), 2),
    }
