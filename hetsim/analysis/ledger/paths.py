"""The ledger's rows, grouped so as to tell how a run's time moves with the speed of each part.

A run takes as long as its longest path. What it waited for is one path, and all the work of one
resource is another, which takes over if that resource slows down enough.
"""

import numpy as np

from hetsim.analysis.columns import (
    Cover,
    gpu_nodes,
    kernel_seconds,
    route_numbers,
    task_nodes,
    totals,
)
from hetsim.analysis.data.transfers import between_ranks
from hetsim.analysis.ledger.ledger import Ledger
from hetsim.analysis.steps import steady_part
from hetsim.core.parameters import RuntimeParameters
from hetsim.core.timeline import Cause, Floats, Ints, Timeline

# Seconds by part. A kernel's part is its family and its basis, as in `gpu measured`. The others
# are `overhead`, the program's own `host` code, and the causes below.
Path = dict[str, float]

_OWN_PARTS = ("overhead", "link", "pageable", "faults", "network", "communication")
_OTHER_COPIES = ("memory", "needless")


def paths(ledger: Ledger, parameters: RuntimeParameters, step: float | None = None) -> list[Path]:
    """Those of the whole run or, given its time, of one steady step. The longest comes first."""
    timeline = ledger.timeline
    chosen, count, start, end = steady_part(timeline, of_step=step is not None)
    length = timeline.completion if step is None else step
    waited = _waited(ledger, start, end)
    busy = (
        _of_host(timeline, np.flatnonzero(chosen), parameters),
        _of_workers(timeline, timeline.tasks[chosen[timeline.tasks]]),
        _of_link(timeline, np.flatnonzero(chosen[timeline.copies.step])),
    )
    return [
        *(_lasting(each, length) for each in waited),
        *(_lasting(each, min(sum(each.values()) / count, length)) for each in busy),
    ]


def _lasting(path: Path, seconds: float) -> Path:
    total = sum(path.values())
    return {part: own * seconds / total for part, own in path.items() if own > 0}


def _waited(ledger: Ledger, start: float, end: float) -> tuple[Path, Path]:
    """A library's call launches many kernels, so the GPU works while the host is still in it.

    That time grows if either of them slows down. So one path gives it to the GPU, unless the call
    outlasts its kernels, and the other to the host.
    """
    timeline, both = ledger.timeline, (Path(), Path())
    for cause, rows, _ in ledger.entries:
        seconds = rows.end.clip(start, end) - rows.start.clip(start, end)
        if cause == "gpu":
            launches = _launches(timeline, rows.index)
            share = launches / np.maximum(kernel_seconds(timeline, rows.index), 1e-300)
            for path, on_host in zip(both, (share >= 1, share.clip(0, 1)), strict=True):
                _add(path, _by_basis(timeline, rows.index, seconds * (1 - on_host)))
                _add(path, {"overhead": float(seconds @ on_host)})
            continue
        if cause == "cpu":
            found = _by_basis(timeline, rows.index, seconds)
        elif cause in _OTHER_COPIES:
            copies = timeline.copies
            lengths = np.maximum(copies.end - copies.start, 1e-300)[rows.index]
            staged = float((seconds * copies.staging[rows.index] / lengths).sum())
            found = {"pageable": staged, "link": float(seconds.sum()) - staged}
        else:
            part = "communication" if cause == "straggler" else cause
            found = {part if part in _OWN_PARTS else "host": float(seconds.sum())}
        for path in both:
            _add(path, found)
    return both


def _add(path: Path, more: Path) -> None:
    for part, own in more.items():
        path[part] = path.get(part, 0.0) + own


def _launches(timeline: Timeline, tasks: Ints) -> Floats:
    """What each task's call takes from the host thread. A recorded memset has no class."""
    none = (0.0,) * len(timeline.nodes)
    by_class = np.array([*(each.launch or none for each in timeline.classes), none])
    return np.asarray(by_class[timeline.steps.task_class[tasks], task_nodes(timeline, tasks)])


def _by_basis(timeline: Timeline, tasks: Ints, seconds: Floats) -> Path:
    count, path = len(timeline.nodes), Path()
    pairs = timeline.steps.task_class[tasks].astype(np.int64) * count + task_nodes(timeline, tasks)
    pairs, pair = np.unique(pairs, return_inverse=True)
    for number, own in zip(pairs.tolist(), totals(pair, seconds).tolist(), strict=True):
        task_class, node = divmod(number, count)
        family = "gpu" if timeline.nodes[node].is_gpu else "cpu"
        # A recorded memset has a worker and no class.
        part = f"{family} {timeline.classes[task_class].basis[node] if number >= 0 else 'given'}"
        path[part] = path.get(part, 0.0) + own
    return path


def _of_host(timeline: Timeline, chosen: Ints, parameters: RuntimeParameters) -> Path:
    """The busiest thread of the program, and the runtime's overheads if they share it."""
    steps, overhead = timeline.steps, 0.0
    if parameters.single_host_thread and timeline.rank_count == 1:
        tasks = timeline.tasks
        overhead = (
            _launches(timeline, tasks).sum()
            + parameters.launch_overhead * gpu_nodes(timeline)[task_nodes(timeline, tasks)].sum()
            + (parameters.submit_overhead + parameters.push_overhead) * len(tasks)
            + parameters.copy_overhead * len(timeline.copies.end)
        )
    own = totals(steps.thread[chosen], steps.host_time[chosen]).max(initial=0)
    return {"host": float(own), "overhead": float(overhead)}


def _of_workers(timeline: Timeline, tasks: Ints) -> Path:
    """The busiest GPU, or else CPU worker. Slow CPUs leave their work to a GPU that is in use."""
    on_gpu = gpu_nodes(timeline)[task_nodes(timeline, tasks)]
    tasks = tasks[on_gpu] if on_gpu.any() else tasks
    if not len(tasks):
        return {}
    steps, seconds = timeline.steps, kernel_seconds(timeline, tasks)
    own = steps.worker[tasks] == totals(steps.worker[tasks], seconds).argmax()
    busy = Cover(steps.start[tasks[own]], steps.end[tasks[own]]).length
    return _lasting(_by_basis(timeline, tasks[own], seconds[own]), busy)


def _of_link(timeline: Timeline, chosen: Ints) -> Path:
    """The busiest route."""
    copies = timeline.copies
    chosen = chosen[copies.source[chosen] != copies.destination[chosen]]
    if not len(chosen):
        return {}
    seconds = (copies.end - copies.start)[chosen]
    route = np.unique(route_numbers(timeline)[chosen], return_inverse=True)[1]
    own = chosen[route == totals(route, seconds).argmax()]
    staged = float(copies.staging[own].sum())
    part = "network" if between_ranks(timeline)[own[0]] else "link"
    part = "communication" if copies.cause[own[0]] == Cause.COLLECTIVE else part
    path = {"pageable": staged, part: float((copies.end - copies.start)[own].sum()) - staged}
    return _lasting(path, Cover(copies.start[own], copies.end[own]).length)
