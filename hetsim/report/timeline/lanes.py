"""A timeline as bars in lanes: one lane per worker, then one per link direction."""

from dataclasses import dataclass

import numpy as np

from hetsim.analysis.columns import step_codelets
from hetsim.core.timeline import Cause, Floats, Ints, Timeline
from hetsim.report.text import arrows

_MOST_IDLE_LINKS = 8  # with more link directions than this, those that carried nothing are left out


@dataclass(frozen=True)
class Lane:
    name: str
    group: str  # gpu, cpu or link


@dataclass(frozen=True)
class Bars:
    """A column for each property of a bar. The bars are sorted by lane, then by start."""

    lane: Ints
    start: Floats
    end: Floats
    key: Ints  # a position in `Lanes.codelets`, or in a link's lane a Cause
    item: Ints  # a step, or in a link's lane a copy; -1 once bars are merged


@dataclass(frozen=True)
class Lanes:
    lanes: list[Lane]
    codelets: list[str]
    causes: list[Cause]
    bars: Bars


def lay_out(timeline: Timeline) -> Lanes:
    steps, copies, tasks = timeline.steps, timeline.copies, timeline.tasks
    lanes = [
        Lane(worker.name, "gpu" if timeline.nodes[worker.node].is_gpu else "cpu")
        for worker in timeline.workers
    ]
    codelets, codelet = step_codelets(timeline)
    lane, item = [steps.worker[tasks]], [tasks]
    start, end = [steps.start[tasks]], [steps.end[tasks]]
    key = [codelet[tasks]]
    for name, carried in _copies_by_link(timeline).items():
        lane.append(np.full(len(carried), len(lanes)))
        lanes.append(Lane(arrows(name), "link"))
        item.append(carried)
        start.append(copies.start[carried])
        end.append(copies.end[carried])
        key.append(copies.cause[carried])
    causes = [Cause(cause) for cause in np.unique(copies.cause).tolist()]
    join = np.concatenate
    bars = _in_order(Bars(join(lane), join(start), join(end), join(key), join(item)))
    return Lanes(lanes, codelets, causes, bars)


def _copies_by_link(timeline: Timeline) -> dict[str, Ints]:
    """A route whose resources are not link directions gets a lane named after its two ends."""
    count = len(timeline.nodes)
    pair_of_copy = timeline.copies.source.astype(np.int64) * count + timeline.copies.destination
    routes = timeline.network.routes
    pairs = {*routes, *(divmod(pair, count) for pair in np.unique(pair_of_copy).tolist())}
    pairs_by_link: dict[str, list[int]] = {}
    for source, destination in sorted(pairs, key=lambda pair: (min(pair), max(pair), pair)):
        route = routes.get((source, destination))
        names = [name for name in (route.resources if route else ()) if " -> " in name]
        ends = f"{timeline.nodes[source].name} -> {timeline.nodes[destination].name}"
        for name in names or [ends]:
            pairs_by_link.setdefault(name, []).append(source * count + destination)
    carried = {
        name: np.flatnonzero(np.isin(pair_of_copy, codes)) for name, codes in pairs_by_link.items()
    }
    few = len(carried) <= _MOST_IDLE_LINKS
    return {name: copies for name, copies in carried.items() if few or len(copies)}


def merge(bars: Bars, span: float, slices: int) -> Bars:
    """One bar per lane, slice of time and key, as long as that key's total time in the slice."""
    edges = np.linspace(0.0, span, slices + 1)
    width = span / slices
    parts = []
    for lane in np.unique(bars.lane).tolist():
        first, last = np.searchsorted(bars.lane, [lane, lane + 1])
        start, end, key = bars.start[first:last], bars.end[first:last], bars.key[first:last]
        keys = np.unique(key)
        busy = np.array([np.diff(_busy_until(edges, start[key == k], end[key == k])) for k in keys])
        busy *= width / np.maximum(busy.sum(axis=0), width)  # copies on one link may overlap
        ends = edges[:-1] + busy.cumsum(axis=0)
        row, column = np.nonzero(busy > width * 1e-4)
        until = ends[row, column]
        parts.append((np.full(len(row), lane), until - busy[row, column], until, keys[row]))
    if not parts:
        return bars
    lanes, starts, finishes, merged_keys = map(np.concatenate, zip(*parts, strict=True))
    return _in_order(Bars(lanes, starts, finishes, merged_keys, np.full(len(lanes), -1)))


def _busy_until(moments: Floats, start: Floats, end: Floats) -> Floats:
    """The total length of these intervals before each moment."""

    def elapsed_since(events: Floats) -> Floats:
        ordered = np.sort(events)
        passed = np.searchsorted(ordered, moments)
        elapsed: Floats = passed * moments - np.concatenate([[0.0], ordered.cumsum()])[passed]
        return elapsed

    return elapsed_since(start) - elapsed_since(end)


def _in_order(bars: Bars) -> Bars:
    order = np.lexsort((bars.end, bars.start, bars.lane))
    return Bars(
        bars.lane[order], bars.start[order], bars.end[order], bars.key[order], bars.item[order]
    )
