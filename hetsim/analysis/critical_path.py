"""The chain of steps that set the makespan, and what its time went on."""

import math
from dataclasses import dataclass

import numpy as np

from hetsim.analysis.activity import activities, lock_holders
from hetsim.analysis.host_threads import last_stops
from hetsim.core.program import Action
from hetsim.core.timeline import Ints, Timeline

_MOVES_DATA = (
    Action.UPLOAD,
    Action.DOWNLOAD,
    Action.MERGE,
    Action.FREE,
    Action.SEND,
    Action.RECEIVE,
)


@dataclass(frozen=True, eq=False)
class CriticalPath:
    """Each step is the last one that the next waited for. The seconds add up to the makespan."""

    steps: Ints
    compute: float  # the path's own kernels
    data: float  # copies, also those that its workers awaited for tasks queued ahead
    worker: float  # a task was ready, and its worker was running others
    overhead: float  # submission, scheduling and launches


def critical_path(timeline: Timeline) -> CriticalPath:
    steps = timeline.steps
    if not len(timeline.tasks):
        return CriticalPath(np.zeros(0, dtype=np.int64), 0.0, 0.0, 0.0, 0.0)
    holders, free_from = lock_holders(timeline)
    path = _walk_back(timeline, holders)
    # Each step of the path accounts for the time from its own readiness to that of the next.
    until = np.append(free_from[path[1:]], timeline.makespan)
    until = np.minimum.accumulate(until[::-1])[::-1]  # a real run's clocks can disagree a little
    ready, start, end = (np.minimum(t[path], until) for t in (free_from, steps.start, steps.end))
    released = np.clip(steps.released[path], end, until)
    computing = np.minimum(start + steps.stall[path], end)
    is_task = steps.action[path] == Action.TASK
    moves_data = np.isin(steps.action[path], _MOVES_DATA)

    data = [(computing - start)[is_task], (released - ready)[moves_data]]
    overhead = [ready[:1], until - released, (released - ready)[~is_task & ~moves_data]]
    worker = []
    for number, activity in enumerate(activities(timeline)):
        own = is_task & (steps.worker[path] == number)
        before, after = (ready[own], start[own]), (end[own], released[own])
        occupied = (activity.kernels, activity.idle)
        data += [activity.data.within(*before), activity.data.within(*after)]
        worker += [cover.within(*before) for cover in occupied]
        overhead.append(activity.overhead.within(*before))
        # Until the runtime has noticed a task's end, its successors wait, whatever else runs.
        overhead += [cover.within(*after) for cover in (activity.overhead, *occupied)]
    compute = [(end - computing)[is_task]]
    parts = [math.fsum(np.concatenate(part)) for part in (compute, data, worker, overhead)]
    # A part this small is rounding error, and must not be shown as a cause.
    return CriticalPath(path, *(p if p > 1e-12 * timeline.makespan else 0.0 for p in parts))


def _walk_back(timeline: Timeline, holders: Ints) -> Ints:
    steps, tasks = timeline.steps, timeline.tasks
    offsets, released = steps.predecessor_offsets, steps.released
    held_by = last_stops(timeline)
    step = int(tasks[len(tasks) - 1 - np.argmax(steps.end[tasks][::-1])])
    path: list[int] = []
    while step >= 0 and len(path) < len(released):
        path.append(step)
        if holders[step] >= 0:
            step = int(holders[step])
            continue
        candidates = steps.predecessors[offsets[step] : offsets[step + 1]]
        last = int(candidates[released[candidates].argmax()]) if len(candidates) else -1
        on_time = last >= 0 and released[last] >= steps.submitted[step]
        step = last if on_time else int(held_by[step])
    return np.array(path[::-1], dtype=np.int64)
