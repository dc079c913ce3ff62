"""The bounds that owners add: each node has its own work, and the messages are always the same."""

import numpy as np

from hetsim.analysis.area_bound import area_bound
from hetsim.analysis.columns import step_nodes, totals, workers_per_node
from hetsim.analysis.transfers import between_ranks
from hetsim.core.timeline import Floats, Timeline


def busiest_rank_bound(timeline: Timeline, work: Floats) -> float:
    """The largest area bound of any one node. `work` is in worker-seconds, by class and memory."""
    tasks, ranks, workers = timeline.tasks, timeline.node_ranks, workers_per_node(timeline)
    cells = ranks[step_nodes(timeline)[tasks]] * np.int64(len(work))
    cells += timeline.steps.task_class[tasks]
    counts = np.bincount(cells, minlength=timeline.rank_count * len(work)).reshape(-1, len(work))
    return max(
        area_bound(work[:, ranks == rank], own, workers[ranks == rank])
        for rank, own in enumerate(counts)
    )


def network_bound(timeline: Timeline) -> float:
    """The time that the network's busiest link needs for the values that tasks read."""
    steps, copies, network = timeline.steps, timeline.copies, timeline.network
    ranks, count = timeline.node_ranks, timeline.rank_count
    sent = np.flatnonzero(between_ranks(timeline) & (copies.step >= 0))
    reader = copies.step[sent]
    # What a task sends back to an owner need not arrive within the makespan.
    sent = sent[(steps.task_class[reader] >= 0) & (copies.end[sent] <= steps.start[reader])]
    pairs = ranks[copies.source[sent]] * np.int64(count) + ranks[copies.destination[sent]]
    sizes = totals(pairs, copies.size[sent])
    # Whichever memories a message joins, it crosses the links between the nodes' first hosts.
    first_hosts = np.unique(ranks, return_index=True)[1].tolist()
    seconds: dict[str, float] = {}
    for pair in np.flatnonzero(sizes).tolist():
        route = network.routes.get((first_hosts[pair // count], first_hosts[pair % count]))
        for name in route.resources if route else ():
            seconds[name] = seconds.get(name, 0.0) + sizes[pair] / network.bandwidths[name]
    return float(max(seconds.values(), default=0.0))
