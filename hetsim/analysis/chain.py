"""The unbroken chain of kernels, copies and host work that set a run's completion time.

It is found backwards from the last event. Each event leads to the last thing that it waited for:
a predecessor, a copy, its worker's or its link's previous job, or the thread that submitted it.
"""

from dataclasses import dataclass

import numpy as np

from hetsim.analysis.columns import (
    Flags,
    ragged,
    route_numbers,
    totals,
)
from hetsim.analysis.events import Events
from hetsim.analysis.pools import Pool
from hetsim.core.timeline import Floats, Ints, Timeline


@dataclass(frozen=True, eq=False)
class Spans:
    """Steps or copies, in order of time, each with the part of it that lies on the chain."""

    index: Ints
    start: Floats
    end: Floats

    @property
    def seconds(self) -> Floats:
        return self.end - self.start


@dataclass(frozen=True, eq=False)
class Chain:
    kernels: Spans
    follower: Ints  # for each kernel, the task that only queued behind it, or -1
    is_locked_out: Flags  # for each kernel, whether it waited for a task that commutes with it
    copies: Spans
    holds_up_others: Flags  # for each copy, whether the next event waited for it, but not its data
    host_work: Spans  # the program's own work before it submits each of these steps
    gaps: float  # the seconds between all these, in which the runtime was at work


def chain(timeline: Timeline, pools: list[Pool]) -> Chain:
    events = Events(timeline, pools)
    path, count, steps = events.walk_back(), events.count, timeline.steps
    end = np.empty(len(path))
    for number, times in enumerate((steps.end, steps.submitted, timeline.copies.end)):
        own = np.minimum(path // count, 2) == number
        end[own] = times[path[own] - number * count]
    # The clocks of a real run can disagree a little, so the times are made monotonic.
    end = np.minimum.accumulate(end[::-1])[::-1]
    since, begin = np.append(0.0, end[:-1]), end.copy()

    def spans(chosen: Flags, first: int, starts: Floats) -> Spans:
        index = path[chosen] - first
        begin[chosen] = np.clip(starts[index], since[chosen], end[chosen])
        return Spans(index, begin[chosen], end[chosen])

    is_kernel = path < count
    is_kernel[is_kernel] = steps.task_class[path[is_kernel]] >= 0
    is_copy, next_event = path >= 2 * count, np.append(path[1:], -1)
    is_kernel &= ~np.append(events.launch_bound, False)[np.minimum(next_event, count)]
    following = next_event[is_kernel]
    is_queued = np.append(events.queued, False)[np.minimum(following, count)]
    return Chain(
        kernels=spans(is_kernel, 0, steps.start + steps.stall),
        follower=np.where(is_queued, following, -1),
        is_locked_out=(events.ready_at > steps.ready)[path[is_kernel]],
        copies=spans(is_copy, 2 * count, timeline.copies.start),
        holds_up_others=_holds_up_others(timeline, path[is_copy] - 2 * count, next_event[is_copy]),
        host_work=spans(path // count == 1, count, steps.submitted - steps.host_time),
        gaps=float((begin - since).sum()),
    )


def _holds_up_others(timeline: Timeline, chosen: Ints, next_event: Ints) -> Flags:
    """Whether each copy was followed by a task that does not use its datum, or by a copy of
    another datum that could have taken another route meanwhile."""
    steps, copies, count = timeline.steps, timeline.copies, len(timeline.steps.action)
    unrelated = np.zeros(len(chosen), dtype=bool)
    if not copies.staging[chosen].any():  # only pageable memory makes a copy hold the driver
        return unrelated
    by_copy = next_event >= 2 * count
    first, second, route = chosen[by_copy], next_event[by_copy] - 2 * count, route_numbers(timeline)
    unrelated[by_copy] = (route[first] != route[second]) & (
        copies.datum[first] != copies.datum[second]
    )
    unrelated[by_copy] &= copies.requested[second] <= (copies.start + copies.end)[first] / 2
    by_step = np.flatnonzero((next_event >= 0) & (next_event < count))
    by_step = by_step[steps.task_class[next_event[by_step]] >= 0]
    owner, operand = ragged(steps.operand_offsets, next_event[by_step])
    uses = steps.operand_datum[operand] == copies.datum[chosen[by_step]][owner]
    unrelated[by_step] = (totals(owner, uses, len(by_step)) == 0) & (
        copies.datum[chosen[by_step]] >= 0
    )
    return unrelated
