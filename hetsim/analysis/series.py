"""Quantities that change over a run."""

from dataclasses import dataclass

import numpy as np

from hetsim.analysis.columns import route_numbers, stable_order
from hetsim.core.timeline import Floats, Ints, Timeline


@dataclass(frozen=True, eq=False)
class Series:
    """`value[i]` holds from `time[i]` to `time[i + 1]`, the last from then on. Time starts at 0."""

    time: Floats
    value: Floats

    def means(self, edges: Floats) -> Floats:
        """The mean between each two of these increasing times."""
        area = np.append(0.0, np.cumsum(self.value[:-1] * np.diff(self.time)))
        piece = self._pieces(edges)
        until = area[piece] + self.value[piece] * (edges - self.time[piece])
        widths = np.diff(edges)
        means = self.value[piece[:-1]]
        np.divide(np.diff(until), widths, out=means, where=np.diff(piece) > 0)
        return np.maximum(means, 0.0)

    def peaks(self, edges: Floats) -> Floats:
        """The largest value between each two of these increasing times."""
        peaks = self.value[self._pieces(edges[:-1])]
        bins = np.searchsorted(edges, self.time, side="right") - 1
        inside = (bins >= 0) & (bins < len(peaks))
        np.maximum.at(peaks, bins[inside], self.value[inside])
        return peaks

    def _pieces(self, times: Floats) -> Ints:
        return np.maximum(np.searchsorted(self.time, times, side="right") - 1, 0)


def ready_tasks(timeline: Timeline) -> Series:
    """Tasks that are ready and have not started."""
    steps, tasks = timeline.steps, timeline.tasks
    return overlaid(steps.ready[tasks], steps.start[tasks])


def flop_rate(timeline: Timeline, tasks: Ints | None = None) -> Series:
    """Flop/s of these tasks together, by default all; zero for those that give no flops."""
    steps = timeline.steps
    tasks = timeline.tasks if tasks is None else tasks
    flops = np.array([each.flops for each in timeline.classes], dtype=np.float64)
    starts = steps.start[tasks] + steps.stall[tasks]
    return spread(starts, steps.end[tasks], flops[steps.task_class[tasks]])


def gpu_memory(timeline: Timeline) -> dict[str, Series]:
    """Bytes allocated, by GPU."""
    buffers = timeline.allocations
    return {
        node.name: _summed(buffers.time[own], buffers.size[own].astype(np.float64))
        for index, node in enumerate(timeline.nodes)
        if node.is_gpu
        for own in [buffers.node == index]
    }


def link_load(timeline: Timeline) -> dict[str, Series]:
    """The share of its bandwidth in use, for each resource that carried a copy.

    A timeline holds only a copy's ends, so each counts at its mean rate, and sums stop at 1.
    """
    copies, network = timeline.copies, timeline.network
    flowing = copies.start.copy()
    crossing: dict[str, list[Ints]] = {name: [] for name in network.bandwidths}
    for ends, own in copies_by_route(timeline).items():
        if route := network.routes.get(ends):
            flowing[own] += route.latency
            for name in route.resources:
                crossing[name].append(own)
    # A real copy can be over within its route's calibrated latency.
    flowing = np.where(flowing < copies.end, flowing, copies.start)
    loads = {}
    for name, routes in crossing.items():
        if routes:
            own = np.concatenate(routes)
            load = spread(flowing[own], copies.end[own], copies.size[own].astype(np.float64))
            loads[name] = Series(load.time, np.minimum(load.value / network.bandwidths[name], 1.0))
    return loads


def copies_by_route(timeline: Timeline) -> dict[tuple[int, int], Ints]:
    """The copies from each memory to each other, for the pairs that had any."""
    routes = route_numbers(timeline)
    order = stable_order(routes)
    numbers, firsts = np.unique(routes[order], return_index=True)
    pairs = (divmod(number, len(timeline.nodes)) for number in numbers.tolist())
    return dict(zip(pairs, np.split(order, firsts[1:]), strict=False))


def spread(starts: Floats, ends: Floats, amounts: Floats) -> Series:
    """The rate at each instant, if each amount is spread evenly over its interval."""
    lasting = ends > starts
    return overlaid(starts[lasting], ends[lasting], amounts[lasting] / (ends - starts)[lasting])


def overlaid(starts: Floats, ends: Floats, heights: Floats | None = None) -> Series:
    """The sum of the heights of the intervals that cover each instant; by default their number."""
    heights = np.ones(len(starts)) if heights is None else heights
    series = _summed(np.concatenate((starts, ends)), np.concatenate((heights, -heights)))
    residue = 1e-9 * heights.max(initial=0.0)
    return Series(series.time, np.where(series.value > residue, series.value, 0.0))


def _summed(times: Floats, changes: Floats) -> Series:
    times, changes = np.append(0.0, times), np.append(0.0, changes)
    order = np.argsort(times, kind="stable")
    times = times[order]
    last = np.append(np.diff(times) > 0, True)
    return Series(times[last], np.cumsum(changes[order])[last])
