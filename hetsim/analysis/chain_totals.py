"""Adds up a run's chain by cause, with what relieving each kind of limit would save."""

from dataclasses import dataclass

import numpy as np

from hetsim.analysis.chain import Chain, Spans, chain
from hetsim.analysis.columns import gpu_nodes, inputs_ready, route_numbers, step_nodes, totals
from hetsim.analysis.copy_causes import copy_times
from hetsim.analysis.host_threads import in_streams
from hetsim.analysis.misplacement import misplaced_copies, misplaced_kernels
from hetsim.analysis.pools import pools
from hetsim.analysis.waits import Waits, needless_waits
from hetsim.core.timeline import Floats, Ints, Timeline

# Waste can be taken away, but what a program needs can only become faster. To weigh the two
# against each other, a relief is taken to be twice as fast, as in the what-ifs.
_RELIEVED = 0.5


@dataclass(frozen=True, eq=False)
class ChainTotals:
    observed: dict[str, float]  # seconds by cause, which add up to the completion time
    savings: dict[str, float]  # seconds by kind of limit; they overlap
    misplaced: dict[str, float]  # the scheduler's share of the observed seconds, by cause
    waits: Waits
    tasks: Ints  # the chain's
    copies: Spans
    dependent: bool  # its kernels mostly waited for each other's results, and not for a worker
    route: tuple[int, int] | None  # the one whose copies took longest there


def chain_totals(timeline: Timeline) -> ChainTotals:
    if not len(timeline.steps.action):
        no_copies = Spans(timeline.tasks, np.zeros(0), np.zeros(0))
        nothing = {"cpu": 0.0, "gpu": 0.0}
        return ChainTotals(
            nothing, {"compute": 0.0}, {}, Waits(), timeline.tasks, no_copies, False, None
        )
    groups = pools(timeline)
    path = chain(timeline, groups)
    kernels, copies = path.kernels.seconds, path.copies.seconds
    on_gpu = gpu_nodes(timeline)[step_nodes(timeline)[path.kernels.index]]
    times = copy_times(timeline, path)
    needed = ~times.for_room & ~times.needless
    launching = np.minimum(timeline.steps.launch_time[path.host_work.index], path.host_work.seconds)
    observed = {
        "gpu": kernels[on_gpu].sum(),
        "cpu": kernels[~on_gpu].sum(),
        "link": times.on_link[needed].sum(),
        "memory": copies[times.for_room].sum(),
        "needless": copies[times.needless].sum(),
        "pageable": times.staging[needed].sum(),
        "faults": times.faults[needed].sum(),
        "overhead": path.gaps + launching.sum(),
        "program": (path.host_work.seconds - launching).sum(),
    }
    lost = misplaced_kernels(timeline, groups, path)
    lost_copying = np.minimum(misplaced_copies(timeline, groups, path), times.on_link)
    misplaced = {"gpu": lost[on_gpu], "cpu": lost[~on_gpu], "link": lost_copying[needed]}
    avoidable = times.staging + times.faults + times.on_link * times.blocks_others
    hidden = min(times.late[needed & ~times.blocks_others].sum(), observed["gpu"])
    savings = {
        "compute": _kernel_savings(timeline, path).sum(),
        "link": times.on_link.sum() * _RELIEVED,
        "memory": observed["memory"],
        "data-movement": observed["needless"] + avoidable[~times.needless].sum() + hidden,
        "overhead": observed["overhead"],
        "program": observed["program"] * _RELIEVED,
    }
    by_route = totals(route_numbers(timeline)[path.copies.index], times.on_link)
    return ChainTotals(
        observed={cause: float(seconds) for cause, seconds in observed.items()},
        savings={kind: float(seconds) for kind, seconds in savings.items()},
        misplaced={cause: float(seconds.sum()) for cause, seconds in misplaced.items()},
        waits=needless_waits(timeline, groups, float(observed["overhead"])),
        tasks=path.kernels.index,
        copies=path.copies,
        dependent=_is_dependent(timeline, path),
        route=divmod(int(by_route.argmax()), len(timeline.nodes)) if len(by_route) else None,
    )


def _kernel_savings(timeline: Timeline, path: Chain) -> Floats:
    """However fast a kernel becomes, it cannot end before the call that launches it does."""
    tasks, seconds = path.kernels.index, path.kernels.seconds
    launch = np.zeros((len(timeline.classes), len(timeline.nodes)))
    for number, task_class in enumerate(timeline.classes):
        launch[number] = task_class.launch or 0.0
    launching = launch[timeline.steps.task_class[tasks], step_nodes(timeline)[tasks]]
    return np.clip(seconds - launching, 0.0, seconds * _RELIEVED)


def _is_dependent(timeline: Timeline, path: Chain) -> bool:
    """The order of a stream is a queue, although a timeline lists it as dependencies."""
    steps, tasks, seconds = timeline.steps, path.kernels.index, path.kernels.seconds
    ended = steps.end[tasks[:-1]]
    follows = steps.ready[tasks[1:]] >= ended
    # A task that the program submitted late may still have needed the one before it.
    late = np.flatnonzero(follows & (steps.ready <= steps.submitted)[tasks[1:]])
    follows[late] = inputs_ready(timeline, tasks[1:][late]) >= ended[late]
    follows |= path.is_locked_out[1:]
    # Each kernel counts by how the next one follows it, and the last as the one before it.
    is_dependent = np.append(follows, follows[-1:].all())[: len(tasks)]
    return bool(seconds[is_dependent & ~in_streams(timeline)[tasks]].sum() > seconds.sum() / 2)
