"""The unbroken chain of kernels, copies and host work that set a run's completion time.

It is found backwards from the last event. Each event leads to the last thing that it waited for:
a predecessor, a copy, its worker's or its link's previous job, or the thread that submitted it.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hetsim.analysis.activity import drivers, holds_driver, lock_holders
from hetsim.analysis.columns import (
    Flags,
    gpu_nodes,
    latest,
    operands_of,
    route_numbers,
    step_nodes,
    totals,
)
from hetsim.analysis.host_threads import host_times, previous_steps, stops
from hetsim.analysis.pools import Pool
from hetsim.core.timeline import Floats, Ints, Timeline

# Workers count as occupied if they were idle for less than this share of the time.
_IDLE = 0.5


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
    events = _Events(timeline)
    events.link_submissions()
    events.link_copies()
    events.link_steps()
    events.follow_faster_pools(pools)
    path = events.walk_back()
    # The clocks of a real run can disagree a little, so the times are made monotonic.
    end = np.minimum.accumulate(events.time[path][::-1])[::-1]
    since = np.append(0.0, end[:-1])
    count, steps = events.count, timeline.steps
    begin = end.copy()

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
        host_work=spans(path // count == 1, count, steps.submitted - host_times(timeline)),
        gaps=float((begin - since).sum()),
    )


def _holds_up_others(timeline: Timeline, chosen: Ints, next_event: Ints) -> Flags:
    """Whether each copy was followed by a task that does not use its datum, or by a copy of
    another datum that could have taken another route meanwhile."""
    steps, copies, count = timeline.steps, timeline.copies, len(timeline.steps.action)
    unrelated = np.zeros(len(chosen), dtype=bool)
    by_copy = next_event >= 2 * count
    first, second, route = chosen[by_copy], next_event[by_copy] - 2 * count, route_numbers(timeline)
    unrelated[by_copy] = (route[first] != route[second]) & (
        copies.datum[first] != copies.datum[second]
    )
    unrelated[by_copy] &= copies.requested[second] <= (copies.start + copies.end)[first] / 2
    by_step = np.flatnonzero((next_event >= 0) & (next_event < count))
    by_step = by_step[steps.task_class[next_event[by_step]] >= 0]
    owner, operand = operands_of(timeline, next_event[by_step])
    uses = steps.operand_datum[operand] == copies.datum[chosen[by_step]][owner]
    unrelated[by_step] = (totals(owner, uses, len(by_step)) == 0) & (
        copies.datum[chosen[by_step]] >= 0
    )
    return unrelated


class _Ended:
    """Finds the last of some events that had ended by a given time, among those with a key."""

    def __init__(self, events: Ints, keys: Ints, ends: Floats) -> None:
        order = np.argsort(ends, kind="stable")
        self._events = np.append(events[order], -1)
        self._keys, self._ends = keys[order], ends[order]

    def last(self, keys: Ints, by: Floats) -> Ints:
        return self._events[latest(self._keys, self._ends, keys, by * (1 + 1e-12))]


class _Events:
    """Numbers the ends of the steps, then their submissions, then the ends of the copies.

    Event -1 is the start of the run. Only a kernel or a copy that takes time can be waited for as
    the user of a resource, so no parent ever leads back to its own event.
    """

    def __init__(self, timeline: Timeline) -> None:
        steps, copies = timeline.steps, timeline.copies
        self.timeline = timeline
        self.count = len(steps.action)
        self.time = np.concatenate((steps.end, steps.submitted, copies.end, [0.0]))
        self.parent = np.full(len(self.time), -1, dtype=np.int32)
        self.queued = np.zeros(self.count, dtype=bool)
        self.launch_bound = np.zeros(self.count, dtype=bool)  # its parent ran during its launch
        self.node = step_nodes(timeline)
        self.kernels = np.flatnonzero(
            (steps.task_class >= 0) & (steps.end > steps.start + steps.stall)
        )
        self.copies = np.flatnonzero(copies.end > copies.start)
        self.own_copies = self._copies_by(self.copies, copies.step)
        self.copies_at = self._copies_by(self.copies, copies.source, copies.destination)
        held = self.copies[holds_driver(timeline)[self.copies]]
        self.driver_copies = self._copies_by(held, drivers(timeline))
        self.release = self._releases()
        self.readiness, self.ready_at = self._readiness()

    def link_submissions(self) -> None:
        previous = previous_steps(self.timeline)
        awaited = stops(self.timeline, previous)
        before = np.where(previous >= 0, self.count + previous, -1)
        self.parent[self.count : 2 * self.count] = np.where(
            awaited >= 0, self.release[awaited], before
        )

    def link_copies(self) -> None:
        copies, end = self.timeline.copies, self.timeline.steps.end
        start, is_gpu = copies.start, gpu_nodes(self.timeline)
        route = route_numbers(self.timeline)
        parent = self._copies_by(self.copies, route).last(route, start)
        # The rest did not start the moment that their route was free.
        rest = np.flatnonzero((self.time[parent] < start) | (parent < 0))
        step, start, best = copies.step[rest], start[rest], parent[rest]
        kernels_at = _Ended(self.kernels, self.node[self.kernels], end[self.kernels])
        candidates = [
            np.where(step >= 0, self.readiness[step], -1),
            self._coinciding(copies.requested[rest]),
            self._coinciding(start),
            self._copies_by(self.copies, copies.datum).last(copies.datum[rest], start),
            kernels_at.last(copies.destination[rest], start),
        ]
        for node in (copies.destination[rest], copies.source[rest]):
            gpu = np.where(is_gpu[node], node, -1)
            candidates += [self.copies_at.last(gpu, start), kernels_at.last(gpu, start)]
        for event in candidates:
            time = self.time[event]
            best = np.where((time > self.time[best]) & (time <= start * (1 + 1e-12)), event, best)
        parent[rest] = best
        self.parent[2 * self.count : -1] = parent

    def link_steps(self) -> None:
        steps, kernels = self.timeline.steps, self.kernels
        is_task = steps.task_class >= 0
        begin = np.where(is_task, steps.start + steps.stall, steps.end)
        parent, waited_until = self.readiness.copy(), self.ready_at.copy()

        def consider(chosen: Ints, events: Ints, times: Floats | None = None) -> Flags:
            times = self.time[events] if times is None else times
            is_later: Flags = times > waited_until[chosen]
            chosen = chosen[is_later]
            parent[chosen], waited_until[chosen] = events[is_later], times[is_later]
            self.queued[chosen] = self.launch_bound[chosen] = False
            return is_later

        tasks = np.flatnonzero(is_task)
        on_worker = _Ended(kernels, steps.worker[kernels], steps.end[kernels])
        ahead = on_worker.last(steps.worker[tasks], steps.start[tasks])
        is_hidden = self._hidden_by_launch(tasks, ahead)
        behind = consider(tasks, ahead, np.where(is_hidden, steps.start[ahead], self.time[ahead]))
        self.queued[tasks], self.launch_bound[tasks] = behind, behind & is_hidden
        late = np.flatnonzero(begin > waited_until)
        consider(late, self.own_copies.last(late, begin[late]))
        consider(late, self.driver_copies.last(self.node[late], begin[late]))
        for moment in (begin, steps.fetched):
            consider(late, self._coinciding(moment[late]))
        fetched = np.where(steps.stall > 0, begin, steps.fetched)
        late = late[fetched[late] > steps.taken[late]]
        consider(late, self.copies_at.last(self.node[late], fetched[late]))
        self.parent[: self.count] = parent

    def follow_faster_pools(self, pools: list[Pool]) -> None:
        """A task that ran on a slow device while a fast one was occupied leads to the fast one."""
        steps = self.timeline.steps
        for fast in (pool for pool in pools if len(pool.tasks)):
            ends = steps.end[fast.tasks]
            for slow in pools:
                is_better = fast.seconds / fast.workers < slow.seconds / slow.workers
                if not is_better.any():
                    continue
                tasks = slow.tasks[is_better[steps.task_class[slow.tasks]]]
                last = np.searchsorted(ends, steps.end[tasks] * (1 - 1e-9)) - 1
                overlaps = (last >= 0) & (ends[last] > steps.start[tasks] + steps.stall[tasks])
                tasks, last = tasks[overlaps], last[overlaps]
                if len(tasks):
                    occupied = fast.idle_share(steps.start[tasks], ends[last]) < _IDLE
                    self.parent[tasks[occupied]] = fast.tasks[last[occupied]]
                    self.queued[tasks[occupied]] = self.launch_bound[tasks[occupied]] = False

    def walk_back(self) -> Ints:
        parent, path = self.parent.data, np.empty_like(self.parent)
        visited, length = path.data, 0
        event = int(np.argmax(self.time))
        while event >= 0 and length < len(visited):
            visited[length] = event
            length += 1
            event = parent[event]
        return path[:length][::-1].astype(np.int64)

    def _coinciding(self, times: Floats) -> Ints:
        """The release of a kernel or the end of a copy at each very instant, or -1.

        What happens at the instant at which something else ends was set off by it.
        """
        events, instants = self._instants
        position = np.searchsorted(instants, times)
        return np.where(instants[position] == times, events[position], -1)

    @cached_property
    def _instants(self) -> tuple[Ints, Floats]:
        steps, copies = self.timeline.steps, self.timeline.copies
        events = np.concatenate((self.release[self.kernels], 2 * self.count + self.copies, [-1]))
        instants = np.concatenate((steps.released[self.kernels], copies.end[self.copies], [np.inf]))
        order = np.argsort(instants, kind="stable")
        return events[order], instants[order]

    def _hidden_by_launch(self, tasks: Ints, ahead: Ints) -> Flags:
        """Whether the kernel ahead of each task ran, and ended, while that task was launched."""
        steps = self.timeline.steps
        on_gpu = gpu_nodes(self.timeline)[self.node[tasks]] & (ahead >= 0)
        start = steps.start[tasks]
        quickest = (start - steps.fetched[tasks])[on_gpu].min(initial=np.inf)
        gap, shorter = start - steps.end[ahead], (steps.end - steps.start)[ahead]
        is_hidden: Flags = on_gpu & (gap > 0) & (gap < quickest * (1 - 1e-6))
        return is_hidden & (shorter <= start - steps.taken[tasks])

    def _copies_by(self, chosen: Ints, *keys: Ints) -> _Ended:
        events = np.tile(2 * self.count + chosen, len(keys))
        return _Ended(events, np.concatenate([key[chosen] for key in keys]), self.time[events])

    def _releases(self) -> Ints:
        """For each step, the last event before its successors could go: its end, or a copy's."""
        steps = self.timeline.steps
        release: Ints = np.arange(self.count)
        late = np.flatnonzero(steps.released > steps.end)
        copy = self.driver_copies.last(self.node[late], steps.released[late])
        release[late] = np.where(self.time[copy] > steps.end[late], copy, late)
        return release

    def _readiness(self) -> tuple[Ints, Floats]:
        """For each step, the event that made it ready, and when it was ready."""
        steps = self.timeline.steps
        holder, ready_at = lock_holders(self.timeline)
        last = np.where(holder >= 0, holder, last_predecessors(self.timeline))
        on_time = (last >= 0) & (steps.released[last] >= steps.submitted)
        submission = self.count + np.arange(self.count, dtype=np.int32)
        return np.where(on_time, self.release[last], submission), ready_at


def last_predecessors(timeline: Timeline) -> Ints:
    """For each step, the predecessor that was released last, or -1."""
    steps = timeline.steps
    order = np.argsort(steps.released, kind="stable")
    rank = np.empty(len(order), dtype=np.int32)
    rank[order] = np.arange(len(order))
    last = np.full(len(order), -1, dtype=np.int64)
    waiting = np.flatnonzero(np.diff(steps.predecessor_offsets))
    if len(waiting):
        ranks = np.maximum.reduceat(rank[steps.predecessors], steps.predecessor_offsets[waiting])
        last[waiting] = order[ranks]
    return last
