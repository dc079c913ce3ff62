"""Why the GPUs of a program with streams ran no kernel."""

import numpy as np

from hetsim.core.profile import Kind
from hetsim.core.program import Action
from hetsim.core.timeline import Floats, Timeline
from hetsim.planning.profiles.streams import previous_in_group

Intervals = tuple[Floats, Floats]


def idle_causes(timeline: Timeline) -> dict[str, float]:
    """Seconds of an average GPU in use, by the first of these that was going on.

    `copies`: a copy to or from it. `waits`: the host's work after a synchronisation, for as long
    as that had held it, since it could otherwise have been done meanwhile. `launches`: a launch
    call, or the latency of launched work. `host code`: the program's own. What is left is the
    host waiting for something else, and counts as `waits` too.
    """
    steps, copies = timeline.steps, timeline.copies
    node = np.array([worker.node for worker in timeline.workers] + [-1])[steps.worker]
    runs = np.isin(steps.action, (Action.TASK, Action.MEMSET))
    held = np.array([name == Kind.SYNCHRONISATION.label for name in steps.name], bool)
    previous = previous_in_group(steps.thread)
    resumes = np.flatnonzero(np.append(held, False)[previous])
    wait = previous[resumes]
    head_start = (steps.end - steps.submitted)[wait]
    next_launch = np.minimum.accumulate(np.where(runs, steps.start, timeline.completion)[::-1])[
        ::-1
    ]
    blocking = steps.blocking > 0
    launch_from = steps.submitted - steps.launch_time
    by_host: list[tuple[str, Intervals]] = [
        ("waits", (steps.end[wait], np.minimum(steps.end[wait] + head_start, next_launch[wait]))),
        ("launches", (launch_from, steps.submitted)),
        ("launches", ((steps.ready - steps.delay)[~blocking], steps.ready[~blocking])),
        ("host code", (steps.submitted - steps.host_time, launch_from)),
        ("waits", (steps.submitted[blocking], steps.end[blocking])),
    ]
    totals = dict.fromkeys(("host code", "launches", "waits", "copies"), 0.0)
    gpus = [
        n
        for n in np.unique([*node[runs], *copies.source, *copies.destination])
        if timeline.nodes[n].is_gpu
    ]
    for gpu in gpus:
        busy, copying = runs & (node == gpu), (copies.source == gpu) | (copies.destination == gpu)
        covered = _union((steps.start[busy], steps.end[busy]))
        for cause, more in [("copies", (copies.start[copying], copies.end[copying])), *by_host]:
            before = _length(covered)
            covered = _union((np.append(covered[0], more[0]), np.append(covered[1], more[1])))
            totals[cause] += max(_length(covered) - before, 0) / len(gpus)
    return totals


def _union(intervals: Intervals) -> Intervals:
    """The same time as intervals that do not overlap."""
    order = np.argsort(intervals[0], kind="stable")
    start, reached = intervals[0][order], np.maximum.accumulate(intervals[1][order])
    start = np.maximum(start, np.append(0, reached[:-1])[: len(start)])
    return start[reached > start], reached[reached > start]


def _length(intervals: Intervals) -> float:
    return float((intervals[1] - intervals[0]).sum())
