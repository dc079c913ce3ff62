"""A traced run as it happened, to be shown beside its simulation."""

import math
from collections.abc import Iterable
from dataclasses import replace
from itertools import accumulate, chain
from pathlib import Path

import numpy as np

from hetsim.core.cluster import rank_name
from hetsim.core.network import Network
from hetsim.core.program import Action, Datum, Directive, Policy
from hetsim.core.timeline import (
    Allocations,
    Copies,
    Floats,
    Ints,
    NodeInfo,
    Steps,
    TaskClass,
    Timeline,
    WorkerInfo,
)
from hetsim.formats.starpu.recorded_messages import with_messages
from hetsim.formats.starpu.recording import KernelKey, Recording, kernel_key
from hetsim.formats.starpu.trace import checked_recording

_WorkerId = tuple[int, int]  # a rank, and StarPU's id for a worker there
_ClassKey = tuple[int, KernelKey]  # A task can run only on its own rank.


def recorded_timeline(path: Path) -> Timeline:
    """Time 0 is the first submission. A trace holds no worker that stayed idle, and no copies
    but the messages between MPI ranks.

    Nor does it say when a worker took a task, so `taken` and `fetched` equal `start`.
    """
    return timeline_of(checked_recording(path))


def timeline_of(recording: Recording) -> Timeline:
    nodes, workers, worker_numbers = _machine(recording)
    classes, class_numbers = _classes(recording, nodes)
    steps = _steps(recording, worker_numbers, class_numbers)
    makespan = float(steps.end[steps.action == Action.TASK].max())
    data = tuple(_at_home(datum, nodes) for datum in recording.graph.data)
    ints, floats = _ints([]), _floats([])
    timeline = Timeline(
        scheduler="recorded",
        nodes=nodes,
        workers=workers,
        network=Network({}, {}),
        data=data,
        regions=(),
        classes=classes,
        steps=steps,
        copies=Copies(ints, ints, ints, ints, ints, ints, floats, floats, floats, floats, ints),
        allocations=Allocations(floats, ints, ints, ints),
        resizes=(),
        makespan=makespan,
        completion=makespan,
        exact_durations=False,
    )
    return with_messages(timeline, recording)


def _at_home(datum: Datum, nodes: tuple[NodeInfo, ...]) -> Datum:
    home = nodes[max(datum.owner, 0)].name
    return replace(datum, home=home, policy=Policy.CACHED, pinned=True)


def _machine(
    recording: Recording,
) -> tuple[tuple[NodeInfo, ...], tuple[WorkerInfo, ...], dict[_WorkerId, int]]:
    """The nodes, the workers, and the place among them of each of StarPU's worker ids."""
    count = recording.rank_count
    prefixes = [f"{rank_name(rank)}/" for rank in range(count)] if count > 1 else [""]
    gpus = {memory: count + n for n, memory in enumerate(sorted(recording.gpu_nodes))}
    nodes = (
        *(NodeInfo(f"{prefixes[rank]}host", "cpu", False, 0, rank) for rank in range(count)),
        *(NodeInfo(f"{prefixes[rank]}gpu{node - 1}", "gpu", True, 0, rank) for rank, node in gpus),
    )
    node_of = {
        (job.rank, run.worker): gpus.get((job.rank, run.node), job.rank)
        for _, job, run in recording.runs()
    }
    ids = sorted(node_of, key=lambda worker: (node_of[worker] < count, worker))
    workers: list[WorkerInfo] = []
    counts = [0] * len(nodes)
    for node in (node_of[worker] for worker in ids):
        number = counts[node]
        gpu_name = nodes[node].name + (f".{number}" if number else "")
        workers.append(
            WorkerInfo(f"{prefixes[node]}cpu{number}" if node < count else gpu_name, node)
        )
        counts[node] += 1
    return nodes, tuple(workers), {worker: number for number, worker in enumerate(ids)}


def _classes(
    recording: Recording, nodes: tuple[NodeInfo, ...]
) -> tuple[tuple[TaskClass, ...], dict[_ClassKey, int]]:
    kernels = {
        (job.rank, kernel_key(run)): task.kernel
        for (_, job, run), task in zip(recording.runs(), recording.graph.tasks(), strict=True)
    }
    classes = tuple(
        TaskClass(
            kernel.codelet,
            kernel.flops,
            tuple(
                kernel.recorded_time.get(node.kind, math.inf) if node.rank == rank else math.inf
                for node in nodes
            ),
            ("recorded",) * len(nodes),
            ("",) * len(nodes),
        )
        for (rank, _), kernel in kernels.items()
    )
    return classes, {key: number for number, key in enumerate(kernels)}


def _steps(
    recording: Recording, worker_numbers: dict[_WorkerId, int], class_numbers: dict[_ClassKey, int]
) -> Steps:
    steps = recording.graph.steps
    waits_for, origin = recording.predecessors, recording.origin
    ready = np.maximum(_floats(recording.ready_times()) - origin, 0.0)
    submitted = _floats(recording.submitted)
    start, end = ready.copy(), ready.copy()
    worker, task_class = [-1] * len(steps), [-1] * len(steps)
    for step, job, run in recording.runs():
        start[step], end[step] = run.start - origin, run.end - origin
        worker[step] = worker_numbers[job.rank, run.worker]
        task_class[step] = class_numbers[job.rank, kernel_key(run)]
    return Steps(
        action=_ints(s.action if isinstance(s, Directive) else Action.TASK for s in steps),
        name=[step.name for step in steps],
        task_class=_ints(task_class),
        worker=_ints(worker),
        priority=_ints(job.priority if job else 0 for job in recording.jobs),
        region=_ints([-1] * len(steps)),
        submitted=np.clip(submitted - origin, 0.0, ready),
        ready=ready,
        taken=start,
        fetched=start,
        start=start,
        stall=_floats([0.0] * len(steps)),
        end=end,
        released=end,
        operand_offsets=_ints(accumulate((len(step.data) for step in steps), initial=0)),
        operand_datum=_ints(chain.from_iterable(step.data for step in steps)),
        operand_mode=_ints(chain.from_iterable(step.modes for step in steps)),
        predecessor_offsets=_ints(accumulate(map(len, waits_for), initial=0)),
        predecessors=_ints(chain.from_iterable(waits_for)),
        # Callbacks have threads of their own only in a trace of one rank.
        thread=_ints(step.thread + max(step.rank, 0) for step in steps),
        delay=steps.details.delay.array(len(steps)),
        host_time=steps.details.host_time.array(len(steps)),
        blocking=_ints(isinstance(s, Directive) and s.asynchronous is False for s in steps),
    )


def _ints(values: Iterable[int]) -> Ints:
    return np.fromiter(values, np.int64)


def _floats(values: Iterable[float]) -> Floats:
    return np.fromiter(values, np.float64)
