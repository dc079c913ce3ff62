"""The changes to a cluster's network and to its number of nodes that are worth trying."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from hetsim.apps import build_app
from hetsim.core.platform import Platform
from hetsim.core.process_grid import grid_from, squarest_grid
from hetsim.core.scenario import Scenario
from hetsim.study.changes import Change
from hetsim.study.platform_changes import with_faster_network


def cluster_changes(scenario: Scenario) -> Iterator[Change]:
    platform, fabric = scenario.platform, scenario.platform.network
    if fabric is None:
        return
    count = platform.rank_count
    grid = grid_from(scenario.workload.get("grid"))
    if grid and (squarest := squarest_grid(count))["rows"] != grid.rows:
        words = f"a grid of {squarest['rows']} x {squarest['columns']} nodes"
        yield Change("grid", "square_grid", words, _with_squarest_grid)
    if count > 1:
        yield from _network_changes(platform)
    # The program says where data with owners live, unless an app can deal them out again.
    is_laid_out = scenario.graph.rank_count or any(d.owner >= 0 for d in scenario.graph.data)
    if fabric.bandwidth is not None and (grid or not is_laid_out):
        words = f"{2 * count} nodes instead of {count}"
        yield Change("nodes", "more_nodes", words, partial(_with_nodes, 2.0))
        if all(machine.nodes % 2 == 0 for machine in platform.machines):
            words = f"{count // 2} node{'s' * (count > 2)} instead of {count}"
            yield Change("nodes", "fewer_nodes", words, partial(_with_nodes, 0.5))


def _network_changes(platform: Platform) -> Iterator[Change]:
    fabric = platform.network
    assert fabric is not None
    yield Change("network", "faster_network", "a network twice as fast", _with_faster_network)
    needed = (fabric.bandwidth or 0.0) * fabric.nodes_per_switch
    if (fabric.uplink_bandwidth or needed) < needed:
        words = "uplinks that are not oversubscribed"
        yield Change("uplinks", "full_uplinks", words, partial(_with, uplink_bandwidth=None))
    if not fabric.direct_gpu_copies and any(machine.gpus for machine in platform.machines):
        words = "direct copies between the GPUs of different nodes"
        yield Change("direct", "direct_gpu_copies", words, partial(_with, direct_gpu_copies=True))


def _with(scenario: Scenario, **figures: Any) -> Scenario:
    platform = scenario.platform
    assert platform.network is not None
    return replace(
        scenario, platform=replace(platform, network=replace(platform.network, **figures))
    )


def _with_faster_network(scenario: Scenario) -> Scenario:
    return replace(scenario, platform=with_faster_network(scenario.platform, 2.0))


def _with_nodes(factor: float, scenario: Scenario) -> Scenario:
    platform = scenario.platform.on_each_machine(lambda m: replace(m, nodes=int(m.nodes * factor)))
    scenario = replace(scenario, platform=platform)
    return _with_squarest_grid(scenario) if scenario.workload.get("grid") else scenario


def _with_squarest_grid(scenario: Scenario) -> Scenario:
    workload = {**scenario.workload, "grid": squarest_grid(scenario.platform.rank_count)}
    options = {key: value for key, value in workload.items() if key != "app"}
    return replace(scenario, workload=workload, graph=build_app(workload["app"], options))
