"""Checks a run with owners: where each task ran, and what crossed the network."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from hetsim.analysis.columns import step_nodes
from hetsim.analysis.transfers import between_ranks
from hetsim.core.program import READ, REDUCE, WRITE, Action
from hetsim.core.timeline import Timeline


def cluster_violations(timeline: Timeline) -> Iterator[str]:
    if timeline.has_owners:
        yield from _misplaced_tasks(timeline)
        yield from _repeated_messages(timeline)


def _operands(timeline: Timeline, step: int) -> list[tuple[int, int]]:
    steps = timeline.steps
    own = slice(steps.operand_offsets[step], steps.operand_offsets[step + 1])
    return list(zip(steps.operand_datum[own].tolist(), steps.operand_mode[own].tolist(), strict=True))


def _misplaced_tasks(timeline: Timeline) -> Iterator[str]:
    ran_on = timeline.node_ranks[step_nodes(timeline)]
    for step in timeline.tasks.tolist():
        written = [datum for datum, mode in _operands(timeline, step) if mode & WRITE]
        rank = int(timeline.steps.rank[step])
        if rank < 0 and written:
            rank = timeline.data[written[0]].owner
        if rank not in (-1, ran_on[step]):
            yield f"{timeline.step_name(step)} belongs on node {rank}, and ran on {ran_on[step]}"


def _repeated_messages(timeline: Timeline) -> Iterator[str]:
    """Walks the program as each node would, and counts the messages that it calls for."""
    ranks = timeline.node_ranks
    ran_on = ranks[step_nodes(timeline)].tolist()
    homes = {node.name: node.rank for node in timeline.nodes}
    needed: Counter[tuple[int, int]] = Counter()
    holders: dict[int, set[int]] = defaultdict(set)  # besides the owner
    for step, action in enumerate(timeline.steps.action.tolist()):
        for datum, mode in _operands(timeline, step):
            owner, rank = homes[timeline.data[datum].home], ran_on[step]
            if action == Action.HINT:
                holders[datum].clear()
            elif action == Action.TASK:
                if mode & READ and rank != owner and rank not in holders[datum]:
                    holders[datum].add(rank)
                    needed[datum, rank] += 1
                if mode & (WRITE | REDUCE):
                    holders[datum].clear()
                    needed[datum, owner] += rank != owner
    copies, sent = timeline.copies, between_ranks(timeline)
    arrivals = zip(copies.datum[sent].tolist(), ranks[copies.destination[sent]].tolist(), strict=True)
    for (datum, rank), count in Counter(arrivals).items():
        if datum >= 0 and count > needed[datum, rank]:
            name, enough = timeline.data[datum].name, needed[datum, rank]
            yield f"{name} is sent to node {rank} {count} times, and {enough} would do"
