"""Reading a file of any kind, and saying in a few lines what hetsim made of it."""

from pathlib import Path

from hetsim.core.cluster import fabric_routes, rank_name
from hetsim.core.errors import InputError, Place, listing, suggest
from hetsim.core.graph import TaskGraph
from hetsim.core.models import ModelSet
from hetsim.core.network import Network, build_network
from hetsim.core.platform import Platform
from hetsim.core.scenario import Scenario
from hetsim.core.units import format_bandwidth, format_size, format_time
from hetsim.formats.bundled import bundled
from hetsim.formats.document.node import read_document
from hetsim.formats.graphs import document_graph, read_graph, text_format
from hetsim.formats.loading import (
    build_scenario,
    is_profile_workload,
    load_workload,
    scenario_document,
)
from hetsim.formats.native.models_file import models_from
from hetsim.formats.native.platform_file import platform_from
from hetsim.formats.native.scenario_file import check_scenario
from hetsim.formats.profiles.detection import is_profile
from hetsim.formats.profiles.totals import describe_replay
from hetsim.formats.source import is_file
from hetsim.formats.totals import totals_of

Contents = Scenario | Platform | TaskGraph | ModelSet


def read_any(path_or_name: str, *, workload_only: bool = False) -> Contents:
    """A file, or whatever is bundled under that name. Its content says which kind it is.

    With `workload_only` a scenario gives its graph, and only a profile's platform is read.
    """
    path = Path(path_or_name)
    if not is_file(path):
        known = bundled("traces") | bundled("platforms") | bundled("scenarios")
        if path_or_name.casefold() not in known:
            problem = "there is no such file, and nothing is bundled by that name"
            raise InputError(problem, Place(path_or_name), suggest(path_or_name, sorted(known)))
        path = known[path_or_name.casefold()]
    if is_profile(path):
        return _contents(build_scenario(scenario_document(path)), workload_only)
    if text_format(path):
        return read_graph(path)
    document = read_document(path)
    keys = {str(part.key).casefold() for part in document}
    if keys & {"workload", "platform", "schedulers"}:
        check_scenario(document)
        if workload_only and not is_profile_workload(document["workload"]):
            return load_workload(document["workload"])
        return _contents(build_scenario(document), workload_only)
    if keys & {"cpus", "gpus", "links", "extends", "nodes", "network"}:
        return platform_from(document)
    if "models" in keys:
        return models_from(document)
    if keys & {"tasks", "data", "workflow"}:
        return document_graph(document)
    raise InputError(
        "this file is empty" if document.value is None else "this is no file that hetsim reads",
        Place(str(path), 1),
        "A scenario has `workload`, a platform has `cpus`, a graph has `tasks` and a models file "
        "has `models`. Graphs may also be WfFormat, DAX, DOT, STG or StarPU's tasks.rec, and "
        "profiles PyTorch's JSON or Nsight Systems' SQLite.",
    )


def _contents(scenario: Scenario, workload_only: bool) -> Contents:
    return scenario.graph if workload_only else scenario


def describe(contents: Contents) -> list[str]:
    if isinstance(contents, TaskGraph):
        return [f"graph {contents.name}: {totals_of(contents)}"]
    if isinstance(contents, ModelSet):
        return [_models(contents)]
    if isinstance(contents, Platform):
        return _platform(contents)
    schedulers = ", ".join(choice.label or choice.name for choice in contents.schedulers)
    return [
        f"scenario {contents.name}: {schedulers}",
        *([describe_replay(contents.replay)] if contents.replay else describe(contents.graph)),
        *describe(contents.platform.using(contents.use)),
    ]


def _models(models: ModelSet) -> str:
    return f"models of: {listing(models.codelets(), 24) or 'nothing'}"


def _platform(platform: Platform) -> list[str]:
    if platform.network is None:
        return _machine(platform, f"platform {platform.name}")
    lines = [f"platform {platform.name}: {platform.rank_count} nodes"]
    first = 0
    for machine in platform.machines:
        last = first + machine.nodes - 1
        title = rank_name(first) + f" to {rank_name(last)}, each" * (last > first)
        lines += [f"  {line}" for line in _machine(machine, title)]
        first = last + 1
    bandwidths, routes = fabric_routes(platform.network, platform.rank_count)
    if routes:
        route = routes[0, platform.rank_count - 1]
        rate = format_bandwidth(Network(bandwidths, {}).bandwidth(route))
        ends = f"from {rank_name(0)} to {rank_name(platform.rank_count - 1)}"
        lines.append(f"  network: {ends} {rate} after {format_time(route.latency)}")
    return lines


def _machine(platform: Platform, title: str) -> list[str]:
    network = build_network(platform)
    lines = [f"{title}: {platform.cpu_workers} CPU workers, {len(platform.gpus)} GPUs"]
    for number, device in enumerate(platform.devices):
        memory = format_size(device.memory) if device.memory else "unlimited memory"
        line = f"  {device.name} ({device.kind}): {memory}"
        for word, pair in (("from", (0, number)), ("back to", (number, 0))) if number else ():
            route = network.routes[pair]
            rate = format_bandwidth(network.bandwidth(route)) if route.resources else "no limit"
            line += f"; {word} {platform.hosts[0].name} {rate} after {format_time(route.latency)}"
        lines.append(line)
    return [*lines, f"  {_models(platform.models)}"]
