"""Clusters and programs with owners: small ones to work out by hand, and seeded random ones."""

from dataclasses import replace
from random import Random

from hetsim.core.cluster import assembled
from hetsim.core.graph import TaskGraph
from hetsim.core.platform import Fabric, Use
from hetsim.core.program import (
    COMMUTE,
    READ,
    READ_WRITE,
    WRITE,
    Action,
    Datum,
    Directive,
    Kernel,
    Task,
)
from hetsim.core.scenario import Scenario
from tests.generators import random_graph, random_platform, random_runtime
from tests.small_cases import MB, MS, machine


def cluster(nodes, node=None, bandwidth=1e9, **network):
    """By default a node has one CPU worker, and its link moves 1 MB in 1 ms."""
    return replace(
        node or machine(1, 0), nodes=nodes, network=Fabric(bandwidth=bandwidth, **network)
    )


def owned_graph(data, *tasks):
    """A datum has its megabytes and its owner. A task is as in `graph_of`."""
    graph = TaskGraph()
    for name, (size, owner) in data.items():
        graph.add_data(name, int(size * MB), owner=owner)
    for codelet, reads, writes, milliseconds in tasks:
        time = {device: value * MS for device, value in milliseconds.items()}
        graph.add_task(codelet, reads=list(reads), writes=list(writes), time=time)
    return graph


def messages(*sends):
    """Each is a sender, a reader and megabytes. The reader runs a task of 1 ms on the message."""
    data = {f"m{n}": (size, sender) for n, (sender, _, size) in enumerate(sends)}
    data |= {f"r{n}": (0, reader) for n, (_, reader, _) in enumerate(sends)}
    return owned_graph(data, *(("k", [f"m{n}"], [f"r{n}"], {"cpu": 1}) for n in range(len(sends))))


def random_cluster_scenario(seed, tasks=40):
    """Like and unlike nodes, uplinks, direct copies and tight memory, with owners and without."""
    rng = Random(seed)
    first, *others = (
        replace(random_platform(rng), nodes=rng.randint(1, 3)) for _ in range(rng.randint(1, 2))
    )
    group = rng.choice([0, 2])
    network = Fabric(
        bandwidth=rng.uniform(5e8, 12e9),
        latency=rng.choice([0.0, 2e-6, 1e-4]),
        nodes_per_switch=group,
        uplink_bandwidth=rng.uniform(5e8, 4e9) if group else None,
        direct_gpu_copies=rng.random() < 0.3,
    )
    platform = replace(first, nodes=first.nodes + 1, other_nodes=tuple(others), network=network)
    has_owners = rng.random() < 0.7
    if has_owners:
        graph = _random_owned_graph(rng, platform.rank_count, tasks)
    else:
        graph = random_graph(rng, assembled(platform), tasks)
    return Scenario(
        name=f"seed {seed}",
        platform=platform,
        graph=graph,
        use=Use(gpu_memory=rng.choice([None, 20 * MB]) if has_owners else None),
        runtime=random_runtime(rng),
        seed=seed,
    )


def _random_owned_graph(rng, rank_count, tasks):
    graph = TaskGraph("random")
    for index in range(rng.randint(4, 14)):
        size, owner = rng.choice([8, MB, 3 * MB, 5 * MB]), rng.randrange(rank_count)
        temporary, pinned = rng.random() < 0.1, rng.random() < 0.8
        graph.declare(Datum(f"d{index}", size, owner=owner, temporary=temporary, pinned=pinned))
    known = [READ] * 6 + [READ_WRITE] * 3 + [WRITE] + rng.choice([[], [COMMUTE] * 3])
    for number in range(tasks):
        data = tuple(rng.sample(range(len(graph.data)), rng.randint(0, 3)))
        time = {"cpu": rng.uniform(1e-4, 8e-3), "gpu": rng.uniform(1e-5, 2e-3)}
        kernel = Kernel(f"k{rng.randrange(4)}", time, blocking=rng.random() < 0.1)
        task = Task(kernel, data, tuple(rng.choice(known) for _ in data), rng.randrange(4))
        task.name = f"t{number}"
        if graph.steps and rng.random() < 0.15:
            task.after = (rng.randrange(len(graph.steps)),)
        graph.append(task)
        luck = rng.random()
        if luck < 0.08:
            graph.append(Directive(Action.HINT, (rng.randrange(len(graph.data)),)))
        elif luck < 0.1:
            graph.append(Directive(Action.WAIT))
    return graph
