"""Adds up a run's chain by cause, with what relieving each kind of limit would save."""

from typing import NamedTuple

import numpy as np

from hetsim.analysis.chain import Chain, Spans, chain
from hetsim.analysis.columns import (
    Flags,
    gpu_nodes,
    inputs_ready,
    route_numbers,
    task_nodes,
    totals,
)
from hetsim.analysis.copy_causes import copy_times
from hetsim.analysis.host_causes import host_causes
from hetsim.analysis.host_threads import in_streams, is_own_schedule
from hetsim.analysis.misplacement import misplaced_copies, misplaced_kernels
from hetsim.analysis.pools import Pool, pools
from hetsim.analysis.transfers import between_ranks
from hetsim.analysis.waits import Waits, needless_waits
from hetsim.core.timeline import Floats, Ints, Timeline

# Waste can be taken away, but what a program needs can only become faster. To weigh the two
# against each other, a relief is taken to be twice as fast, as in the what-ifs.
_RELIEVED = 0.5
_MOST = 2 / 3


class ChainTotals(NamedTuple):
    observed: dict[str, float]  # seconds by cause, which add up to the completion time
    savings: dict[str, float]  # seconds by kind of limit; they overlap
    misplaced: dict[str, float]  # the scheduler's share of the observed seconds, by cause
    waits: Waits
    tasks: Ints  # the chain's
    copies: Spans
    dependent: bool  # its kernels mostly waited for each other's results, and not for a worker
    route: tuple[int, int] | None  # of those within a rank, the one whose copies took longest
    slow_launch: str = ""  # the kernel whose one launch was most of the overhead, if any
    # The nodes of one pool, if it ran most of the chain's kernels on its family of devices.
    busiest: tuple[int, ...] = ()


def chain_totals(timeline: Timeline) -> ChainTotals:
    if not len(timeline.steps.action):
        no_copies = Spans(timeline.tasks, np.zeros(0), np.zeros(0))
        nothing = {"cpu": 0.0, "gpu": 0.0}
        return ChainTotals(
            nothing, {"compute": 0.0}, {}, Waits(), timeline.tasks, no_copies, False, None
        )
    groups = pools(timeline)
    path = chain(timeline, groups)
    copies = path.copies.seconds
    times = copy_times(timeline, path)
    needed = ~times.for_room & ~times.needless
    is_message = between_ranks(timeline)[path.copies.index]
    on_gpu = gpu_nodes(timeline)[task_nodes(timeline, path.kernels.index)]
    host = host_causes(timeline, path)
    busiest = _busiest(timeline, groups, path)
    observed = _by_device(path.kernels.seconds, on_gpu) | {
        "link": times.on_link[needed & ~is_message].sum(),
        "network": times.on_link[needed & is_message].sum(),
        "memory": copies[times.for_room].sum(),
        "needless": copies[times.needless].sum(),
        "pageable": times.staging[needed].sum(),
        "faults": times.faults[needed].sum() + host.faults,
        "overhead": host.overhead,
        "dispatch": host.dispatch,
        "program": host.program,
    }
    lost_copying = np.minimum(misplaced_copies(timeline, groups, path), times.on_link)
    misplaced = _by_device(misplaced_kernels(timeline, groups, path), on_gpu)
    # Pinning lets other work pass a copy, but a task still waits for the room that one makes.
    avoidable = times.staging + times.faults + times.on_link * (times.blocks_others & needed)
    hidden = min(times.late[needed & ~times.blocks_others].sum(), observed["gpu"])
    wasted = observed["needless"] + avoidable[~times.needless].sum() + host.faults
    savings = {
        "compute": _kernel_savings(timeline, path),
        "link": times.on_link.sum() * _RELIEVED,
        "memory": observed["memory"],
        "data-movement": wasted + hidden,
        "overhead": host.overhead + host.dispatch,
        "program": host.program * _RELIEVED,
    }
    misplaced["link"] = float(lost_copying[needed & ~is_message].sum())
    misplaced["network"] = float(lost_copying[needed & is_message].sum())
    by_route = totals(route_numbers(timeline)[path.copies.index], times.on_link * ~is_message)
    tasks, awaited, dependent = path.kernels.index, path.copies, _is_dependent(timeline, path)
    del path  # What follows needs as much memory again.
    if is_own_schedule(timeline):
        from hetsim.analysis.stream_waits import stream_waits

        waits = stream_waits(timeline)
    else:
        waits = needless_waits(timeline, groups, host.overhead + host.dispatch + host.program)
    return ChainTotals(
        observed={cause: float(seconds) for cause, seconds in observed.items()},
        savings={kind: float(seconds) for kind, seconds in savings.items()},
        misplaced=misplaced,
        waits=waits,
        tasks=tasks,
        copies=awaited,
        dependent=dependent,
        route=divmod(int(by_route.argmax()), len(timeline.nodes)) if len(by_route) else None,
        slow_launch=host.slow_launch,
        busiest=busiest,
    )


def _by_device(seconds: Floats, on_gpu: Flags) -> dict[str, float]:
    return {"gpu": float(seconds.sum(where=on_gpu)), "cpu": float(seconds.sum(where=~on_gpu))}


def _busiest(timeline: Timeline, groups: list[Pool], path: Chain) -> tuple[int, ...]:
    """Unlike GPUs, tasks that are pinned to one, and the nodes of a cluster make several pools."""
    is_gpu = gpu_nodes(timeline)
    by_node = totals(task_nodes(timeline, path.kernels.index), path.kernels.seconds, len(is_gpu))
    first = max(groups, key=lambda pool: by_node[pool.nodes].sum())
    is_alone = sum(pool.is_gpu == first.is_gpu for pool in groups) == 1
    has_most = by_node[first.nodes].sum() > _MOST * by_node[is_gpu == first.is_gpu].sum()
    return tuple(first.nodes) if has_most and not is_alone else ()


def _kernel_savings(timeline: Timeline, path: Chain) -> float:
    """However fast a kernel becomes, it cannot end before the call that launches it does."""
    tasks, seconds = path.kernels.index, path.kernels.seconds
    launch = np.zeros((len(timeline.classes), len(timeline.nodes)))
    for number, task_class in enumerate(timeline.classes):
        launch[number] = task_class.launch or 0.0
    saved = launch[timeline.steps.task_class[tasks], task_nodes(timeline, tasks)]
    np.subtract(seconds, saved, out=saved)
    seconds *= _RELIEVED
    return float(np.clip(saved, 0.0, seconds, out=saved).sum())


def _is_dependent(timeline: Timeline, path: Chain) -> bool:
    """The order of a stream is a queue, although a timeline lists it as dependencies."""
    steps, tasks = timeline.steps, path.kernels.index
    ended = steps.end[tasks[:-1]]
    follows = steps.ready[tasks[1:]] >= ended
    # A task that the program submitted late may still have needed the one before it.
    late = np.flatnonzero(follows & (steps.ready <= steps.submitted)[tasks[1:]])
    follows[late] = inputs_ready(timeline, tasks[1:][late]) >= ended[late]
    follows |= path.is_locked_out[1:]
    del ended
    # Each kernel counts by how the next one follows it, and the last as the one before it.
    is_dependent = np.append(follows, follows[-1:].all())[: len(tasks)]
    seconds = path.kernels.seconds
    return bool(seconds.sum(where=is_dependent & ~in_streams(timeline)[tasks]) > seconds.sum() / 2)
