"""Many tasks that share data in one way, followed or joined by many that share it in another."""

import pytest

from hetsim.analysis.checker import check_schedule
from hetsim.core.program import COMMUTE, READ, REDUCE, Kernel, Task
from tests.small_cases import MS, graph_of, machine, run_of

KERNEL = Kernel("k", {"cpu": MS})


@pytest.mark.parametrize(
    ("first", "second", "milliseconds"),
    [(READ, REDUCE, 75 + 75), (READ, COMMUTE, 75 + 300), (COMMUTE, READ, 300 + 75)],
)
def test_edges_between_two_groups_grow_as_their_sum(first, second, milliseconds):
    edges = []
    for count in (600, 300):
        graph = graph_of({"a": 1})
        for mode in (first, second):
            for _ in range(count):
                graph.append(Task(KERNEL, (0,), (mode,)))
        timeline = run_of(graph, machine(cpus=4, gpus=0)).timeline
        edges.append(len(timeline.steps.predecessors))
    assert edges[0] < 2.1 * edges[1]
    assert timeline.makespan == pytest.approx(milliseconds * MS)
    assert check_schedule(timeline, graph) == []


@pytest.mark.parametrize(("ring", "at_once"), [(3, 1), (4, 2), (6, 3)])
def test_tasks_that_commute_on_two_data_still_run_side_by_side(ring, at_once):
    graph = graph_of({f"d{n}": 1 for n in range(ring)})
    for n in range(100 * ring):
        graph.append(Task(KERNEL, (n % ring, (n + 1) % ring), (COMMUTE, COMMUTE)))
    timeline = run_of(graph, machine(cpus=4, gpus=0)).timeline
    assert timeline.makespan == pytest.approx(100 * ring / at_once * MS, rel=0.1)
    assert check_schedule(timeline, graph) == []
