"""A traced run as it happened, to be shown beside its simulation."""

import math
from collections.abc import Iterable
from dataclasses import replace
from itertools import accumulate, chain
from pathlib import Path

import numpy as np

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
from hetsim.formats.starpu.recording import KernelKey, Recording, kernel_key
from hetsim.formats.starpu.trace import read_recording


def recorded_timeline(path: Path) -> Timeline:
    """Time 0 is the first submission. A trace holds no copies, and no worker that stayed idle.

    Nor does it say when a worker took a task, so `taken` and `fetched` equal `start`.
    """
    return timeline_of(read_recording(path))


def timeline_of(recording: Recording) -> Timeline:
    nodes, workers, worker_numbers = _machine(recording)
    classes, class_numbers = _classes(recording, nodes)
    steps = _steps(recording, worker_numbers, class_numbers)
    makespan = float(steps.end[steps.action == Action.TASK].max())
    ints, floats = _ints([]), _floats([])
    return Timeline(
        scheduler="recorded",
        nodes=nodes,
        workers=workers,
        network=Network({}, {}),
        data=tuple(_at_home(datum, nodes[0].name) for datum in recording.graph.data),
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


def _at_home(datum: Datum, host: str) -> Datum:
    return replace(datum, home=host, policy=Policy.CACHED, pinned=True)


def _machine(
    recording: Recording,
) -> tuple[tuple[NodeInfo, ...], tuple[WorkerInfo, ...], dict[int, int]]:
    """The nodes, the workers, and the place among them of each of StarPU's worker ids."""
    gpus = sorted(recording.gpu_nodes)
    nodes = (
        NodeInfo("host", "cpu", is_gpu=False, capacity=0),
        *(NodeInfo(f"gpu{node - 1}", "gpu", is_gpu=True, capacity=0) for node in gpus),
    )
    node_of = {
        run.worker: 1 + gpus.index(run.node) if run.node in gpus else 0
        for _, _, run in recording.runs()
    }
    ids = sorted(node_of, key=lambda worker: (node_of[worker] == 0, worker))
    workers: list[WorkerInfo] = []
    for node in (node_of[worker] for worker in ids):
        rank = sum(other.node == node for other in workers)
        gpu_name = nodes[node].name + (f".{rank}" if rank else "")
        workers.append(WorkerInfo(gpu_name if node else f"cpu{rank}", node))
    return nodes, tuple(workers), {worker: number for number, worker in enumerate(ids)}


def _classes(
    recording: Recording, nodes: tuple[NodeInfo, ...]
) -> tuple[tuple[TaskClass, ...], dict[KernelKey, int]]:
    kernels = {
        kernel_key(run): task.kernel
        for (_, _, run), task in zip(recording.runs(), recording.graph.tasks(), strict=True)
    }
    classes = tuple(
        TaskClass(
            kernel.codelet,
            kernel.flops,
            tuple(kernel.recorded_time.get(node.kind, math.inf) for node in nodes),
            ("recorded",) * len(nodes),
            ("",) * len(nodes),
        )
        for kernel in kernels.values()
    )
    return classes, {key: number for number, key in enumerate(kernels)}


def _steps(
    recording: Recording, worker_numbers: dict[int, int], class_numbers: dict[KernelKey, int]
) -> Steps:
    steps = recording.graph.steps
    waits_for, origin = recording.predecessors, recording.origin
    ready = np.maximum(_floats(recording.ready_times()) - origin, 0.0)
    submitted = _floats(recording.submitted)
    start, end = ready.copy(), ready.copy()
    worker, task_class = [-1] * len(steps), [-1] * len(steps)
    for step, _, run in recording.runs():
        start[step], end[step] = run.start - origin, run.end - origin
        worker[step] = worker_numbers[run.worker]
        task_class[step] = class_numbers[kernel_key(run)]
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
        thread=steps.details.thread.array(len(steps)),
        host_time=steps.details.host_time.array(len(steps)),
        blocking=_ints(isinstance(s, Directive) and s.asynchronous is False for s in steps),
    )


def _ints(values: Iterable[int]) -> Ints:
    return np.fromiter(values, np.int64)


def _floats(values: Iterable[float]) -> Floats:
    return np.fromiter(values, np.float64)
