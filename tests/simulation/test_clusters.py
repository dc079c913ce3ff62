"""Runs on several nodes, worked out by hand. Every link moves 1 MB in 1 ms unless stated."""

from dataclasses import replace

import pytest

from hetsim.analysis.checker import check_schedule
from hetsim.analysis.run import Run
from hetsim.core.graph import TaskGraph
from hetsim.core.platform import Fabric
from hetsim.core.program import Action, Directive
from hetsim.core.scenario import SchedulerChoice
from hetsim.schedulers import available
from hetsim.study.simulate import simulate
from tests.clusters import cluster, messages, owned_graph, random_cluster_scenario
from tests.small_cases import MB, MS, machine, run_of

CPU, GPU = {"cpu": 1}, {"gpu": 1}


def checked(graph, platform, **more):
    run = run_of(graph, platform, **more)
    assert check_schedule(run.timeline, graph) == []
    return run


def arrivals(run):
    """When each copy between nodes ended, in milliseconds."""
    table = run.copy_table()
    rows = zip(table["direction"], table["end_s"], strict=True)
    return pytest.approx(sorted(end / MS for direction, end in rows if direction == "network"))


def test_a_message_takes_the_latency_once_and_its_size_over_the_bandwidth():
    run = checked(messages((0, 1, 10)), cluster(2, latency=0.5 * MS))
    assert run.makespan == pytest.approx(11.5 * MS)
    assert run.summary()["bytes"] == {"h2d": 0, "d2h": 0, "d2d": 0, "network": 10 * MB}


@pytest.mark.parametrize(
    ("sends", "ends"),
    [
        # Both get half of the shared link for 20 ms, and the longer then has it alone.
        ([(0, 1, 10), (0, 2, 30)], [20, 40]),
        ([(1, 0, 10), (2, 0, 30)], [20, 40]),
        # A link is full duplex, and the switch is no limit.
        ([(0, 1, 10), (1, 0, 30)], [10, 30]),
        ([(0, 1, 10), (2, 3, 30)], [10, 30]),
        # Three get a third of node 0's link each, which leaves the fourth two thirds of node 1's.
        ([(0, 1, 10), (0, 2, 10), (0, 3, 10), (2, 1, 10)], [15, 30, 30, 30]),
    ],
)
def test_messages_share_the_links_of_their_nodes(sends, ends):
    assert ends == arrivals(checked(messages(*sends), cluster(4)))


def test_an_oversubscribed_uplink_slows_only_what_crosses_it():
    tree = cluster(4, nodes_per_switch=2, uplink_bandwidth=5e8)
    assert arrivals(checked(messages((0, 2, 10), (1, 3, 10)), tree)) == [40, 40]
    assert arrivals(checked(messages((0, 2, 10), (1, 0, 10)), tree)) == [10, 20]


def test_a_value_travels_once_to_each_node_that_reads_it():
    data = {"a": (10, 0), "x": (0, 1), "y": (0, 1), "z": (0, 2)}
    readers = [("read", "a", each, CPU) for each in "xyz"]
    run = checked(owned_graph(data, *readers, ("write", "", "a", CPU), readers[0]), cluster(3))
    assert run.summary()["bytes"]["network"] == 30 * MB
    assert run.task_table()["node"] == [1, 1, 2, 0, 1]


def test_a_hint_frees_another_nodes_copy_after_its_last_use():
    graph = owned_graph({"a": (10, 0), "x": (0, 1)}, ("read", "a", "x", GPU))
    graph.append(Directive(Action.HINT, (0,)))
    graph.add_task("read", reads="a", writes="x", time={"gpu": MS})
    run = checked(graph, cluster(2, machine()))
    buffers = run.timeline.allocations
    assert run.summary()["bytes"]["network"] == 10 * MB
    assert buffers.time[buffers.size < 0].tolist() == pytest.approx([22 * MS])


def test_a_node_sends_only_so_many_messages_at_once_and_the_urgent_first():
    graph = owned_graph(dict.fromkeys("abc", (10, 0)) | {"x": (0, 1)}, ("make", "", "abc", CPU))
    for priority, name in enumerate("abc"):
        graph.add_task("read", reads=name, writes="x", time={"cpu": MS}, priority=priority)
    assert arrivals(checked(graph, cluster(2))) == [31, 31, 31]
    run = checked(graph, cluster(2), runtime={"sends_in_flight": 1})
    assert arrivals(run) == [11, 21, 31]
    assert run.copy_table()["datum"] == ["a", "c", "b"]  # the first found the link free


def test_workers_pin_the_buffers_for_what_a_node_with_gpus_receives():
    """Two buffers of 4 MiB take 8 ms each under one lock, and each message then follows."""
    size, runtime = 4 * 2**20 / MB, {"pinning_overhead": 2 * MS}
    graph = messages((0, 1, size), (0, 1, size))
    run = checked(graph, cluster(2, machine(cpus=1)), runtime=runtime)
    assert arrivals(run) == [8 + size, 16 + size]
    assert arrivals(checked(graph, cluster(2), runtime=runtime)) == [2 * size, 2 * size]


@pytest.mark.parametrize(
    ("direct", "milliseconds", "through_hosts"), [(False, 32, 10), (True, 12, 0)]
)
def test_gpus_of_two_nodes_copy_through_their_hosts_unless_direct(
    direct, milliseconds, through_hosts
):
    graph = owned_graph({"a": (10, 0), "x": (0, 1)}, ("make", "", "a", GPU), ("use", "a", "x", GPU))
    run = checked(graph, cluster(2, machine(), direct_gpu_copies=direct))
    assert run.makespan == pytest.approx(milliseconds * MS)
    moved = run.summary()["bytes"]
    assert (moved["network"], moved["h2d"]) == (10 * MB, through_hosts * MB)


def test_each_node_has_its_own_submitter():
    data = {f"d{n}": (0, n % 2) for n in range(8)}
    graph = owned_graph(data, *(("k", [], [name], CPU) for name in data))
    run = checked(graph, cluster(2), runtime={"submit_overhead": 5 * MS})
    assert run.makespan == pytest.approx(21 * MS)


@pytest.mark.parametrize("scheduler", ["dmda", "heft"])
@pytest.mark.parametrize(("megabytes", "milliseconds"), [(2, 12), (30, 20)])
def test_without_owners_one_scheduler_weighs_the_network(scheduler, megabytes, milliseconds):
    """The second task moves to the other node only if the copy costs less than the wait."""
    graph = TaskGraph()
    graph.add_data("a", megabytes * MB)
    for _ in range(2):
        graph.add_task("k", reads="a", time={"cpu": 10 * MS})
    run = checked(graph, cluster(2), scheduler=scheduler)
    assert run.makespan == pytest.approx(milliseconds * MS)


def test_unlike_nodes_run_their_own_tasks_at_their_own_pace():
    platform = replace(machine(1, 0), other_nodes=(machine(),), network=Fabric(bandwidth=1e9))
    times = {"cpu": 8, "gpu": 2}
    graph = owned_graph({"a": (0, 0), "b": (0, 1)}, ("k", "", "a", times), ("k", "", "b", times))
    table = checked(graph, platform).task_table()
    assert table["worker"] == ["node0/cpu0", "node1/gpu0"]
    assert table["end_s"] == pytest.approx([8 * MS, 2 * MS])


@pytest.mark.filterwarnings("ignore::hetsim.core.errors.HetsimWarning")
@pytest.mark.parametrize("scheduler", available())
def test_random_schedules_on_clusters_are_valid(scheduler):
    first = 8 * list(available()).index(scheduler)
    for seed in range(first, first + 8):
        scenario = random_cluster_scenario(seed)
        run = Run(simulate(scenario, SchedulerChoice(scheduler)))
        assert check_schedule(run.timeline, scenario.graph) == [], f"seed {seed}"
        assert run.bounds.largest <= run.makespan, f"seed {seed}"
        assert sum(part.seconds for part in run.account.parts) == pytest.approx(run.completion)
