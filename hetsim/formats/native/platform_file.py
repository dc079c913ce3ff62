"""Reads and writes platform files."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from hetsim.core.errors import InputError, warn
from hetsim.core.gpu_figures import GpuFigures
from hetsim.core.gpu_table import card_of_kind
from hetsim.core.models import ModelSet
from hetsim.core.network import build_network
from hetsim.core.parameters import RuntimeChoice
from hetsim.core.platform import Gpu, Host, Platform
from hetsim.formats.bundled import find
from hetsim.formats.document import fields
from hetsim.formats.document.fields import (
    Bandwidth,
    Count,
    Name,
    Number,
    Switch,
    Text,
)
from hetsim.formats.document.layout import write_document
from hetsim.formats.document.node import FORMAT, Node, check_format, read_document
from hetsim.formats.document.validation import (
    FileEntry,
    parse,
    parse_all,
    parse_each,
    scalars,
    validate_file,
    written,
)
from hetsim.formats.migration import migrated_platform
from hetsim.formats.native.collectives_entry import (
    CollectivesEntry,
    collectives_entry,
    read_collectives,
)
from hetsim.formats.native.device_entry import (
    GpuEntry,
    HostEntry,
    card_of,
    describe_card,
    gpu_entry,
    host_entry,
    read_gpu,
    read_host,
)
from hetsim.formats.native.link_entry import (
    LinkEntry,
    RouteEntry,
    host_link,
    link_entries,
    read_links,
    read_routes,
    route_entries,
)
from hetsim.formats.native.models_file import ModelEntry, models_listed, read_models, write_models
from hetsim.formats.native.network_entry import NetworkEntry, network_entry, read_network
from hetsim.formats.native.platform_extension import extended, inheriting
from hetsim.formats.native.runtime_entry import RuntimeEntry, read_runtime, runtime_entry

_OF_THE_CLUSTER = ("nodes", "network")


class MachineEntry(FileEntry, kw_only=True):
    extends: str | None = None
    name: Name | None = None
    source: Text | None = None
    cpus: list[HostEntry] | None = None
    gpus: list[GpuEntry] | None = None
    switches: list[Name] | None = None
    links: list[LinkEntry] | None = None
    resources: dict[str, Bandwidth] | None = None
    routes: list[RouteEntry] | None = None
    peer_copies: Switch | None = None
    collectives: CollectivesEntry | None = None
    price_per_hour: Number | None = None
    runtime: RuntimeEntry = None
    overheads_build: Text | None = None
    unsteadiness: Number | None = None
    models: str | list[ModelEntry] | None = None


class NodesEntry(MachineEntry, kw_only=True):
    """`count` nodes of one sort. Without `cpus` or `extends`, it extends the file's own machine."""

    count: Count | None = None


class PlatformFile(MachineEntry, kw_only=True):
    """A machine or a cluster for hetsim. It needs `cpus`, unless it `extends` one that has them."""

    nodes: Count | list[NodesEntry] | None = None
    network: NetworkEntry | None = None


def read_platform(path: str | Path) -> Platform:
    return platform_from(read_document(path))


def platform_from(document: Node) -> Platform:
    check_format(document)
    document = extended(document)
    check_platform(document)
    if isinstance(document["nodes"].value, list):
        platform = _unlike_nodes(document)
    else:
        platform = _nodes(_machine(document), document["nodes"])
    network = read_network(document, platform.rank_count)
    return platform if network is None else replace(platform, network=network)


def check_platform(document: Node) -> None:
    """Checks the keys and types of a document that has been `extended`."""
    for entry in document["nodes"] if isinstance(document["nodes"].value, list) else ():
        if any(entry[key].value is not None for key in _OF_THE_CLUSTER):
            raise entry.error(
                "an entry of `nodes` is one machine, so it can have no `nodes` or `network`",
                "Extend a single machine, give its `count` here, and put `network` at the top.",
            )
    validate_file(document, PlatformFile)


def _nodes(machine: Platform, count: Node) -> Platform:
    if count.value is None:
        return machine
    nodes = parse(count, fields.COUNT)
    if nodes == 0:
        raise count.error(f"{count.title} cannot be 0", "Give 1 or more.")
    try:
        return replace(machine, nodes=nodes)
    except InputError as error:
        raise count.error(f"with {nodes:,} nodes, {error.problem}", "Use fewer nodes.") from None


def _unlike_nodes(document: Node) -> Platform:
    machines = []
    for entry in document["nodes"]:
        if entry["cpus"].value is None:
            entry = inheriting(entry, document, but=_OF_THE_CLUSTER)
        machines.append(_nodes(_machine(entry), entry["count"]))
    if not machines:
        raise document["nodes"].error("`nodes` is empty", "Give a number, or list some machines.")
    first, *others = machines
    runtime = first.runtime
    if document["runtime"].value:
        runtime = migrated_platform(
            replace(first, runtime=read_runtime(document["runtime"]))
        ).runtime
    if any(machine.runtime not in (runtime, RuntimeChoice()) for machine in machines):
        whose = "the file's own" if document["runtime"].value else "that of the first"
        warn(f"{document.place}: the nodes differ in their `runtime`, and all get {whose}")
    named = {"name": Path(document.file).stem} | scalars(document, MachineEntry)
    return replace(
        first,
        name=named["name"],
        source=named.get("source", first.source),
        runtime=runtime,
        collectives=read_collectives(document["collectives"]) or first.collectives,
        other_nodes=tuple(replace(machine, runtime=RuntimeChoice()) for machine in others),
        place=document.place,
    )


def _machine(document: Node) -> Platform:
    if document["cpus"].value is None:
        raise document.error(
            f"{document.title} lacks the key 'cpus'",
            "Add `cpus`: a list. Or name a platform that has them, with `extends`.",
        )
    hosts = tuple(map(read_host, document["cpus"]))
    models = _models(document["models"])
    gpus = tuple(read_gpu(node, number, models) for number, node in enumerate(document["gpus"]))
    memories = [device.name for device in (*hosts, *gpus)]
    switches = parse_all(document["switches"], fields.NAME)
    nodes = [*document["cpus"], *document["gpus"], *document["switches"]]
    ends: dict[str, None] = {}
    for name, node in zip([*memories, *switches], nodes, strict=True):
        if name in ends:
            raise node.error(f"the name '{name}' is used twice", "Give each part its own name.")
        ends[name] = None
    links = read_links(document["links"], ends, "memory or switch")
    resources = parse_each(document["resources"], fields.BANDWIDTH)
    values = scalars(document, MachineEntry)
    if values.get("unsteadiness", 0) > 1:
        problem = f"`unsteadiness` is a share, so it cannot be {values['unsteadiness']:g}"
        raise document["unsteadiness"].error(problem, "Give a number up to 1, such as 0.15.")
    values.setdefault("name", Path(document.file).stem)
    platform = Platform(
        **values,
        hosts=hosts,
        gpus=gpus,
        switches=switches,
        links=links,
        resources=resources,
        routes=read_routes(document["routes"], dict.fromkeys(memories), resources, links),
        models=models,
        collectives=read_collectives(document["collectives"]),
        runtime=read_runtime(document["runtime"]),
        place=document.place,
    )
    if not links and not platform.routes:  # each GPU then has the link of its kind
        pairs = zip(gpus, map(card_of, document["gpus"]), strict=True)
        links = tuple(host_link(hosts[0].name, gpu.name, card) for gpu, card in pairs if card)
        platform = replace(platform, links=links)
    build_network(platform)  # refuses an unreachable memory
    return migrated_platform(platform)


def platform_around(figures: GpuFigures, count: int = 1) -> Platform:
    """A machine of which only the GPUs are known. It has no models and no overheads."""
    card = card_of_kind(figures.kind)
    gpus = tuple(
        Gpu(
            name=f"gpu{number}",
            **vars(figures),
            source=describe_card(card) if card else "As recorded.",
        )
        for number in range(count)
    )
    host = Host(name="host", kind="cpu", memory=0, workers=1, source="assumed")
    links = tuple(host_link(host.name, gpu.name, card) for gpu in gpus)
    return Platform(name=figures.kind, hosts=(host,), gpus=gpus, links=links)


def _models(node: Node) -> ModelSet:
    if not isinstance(node.value, str):
        return models_listed(node)
    if (platform := lender_of_models(node)) is not None:
        return read_platform(platform).models
    return read_models(node.existing_path("models file"))


def lender_of_models(node: Node) -> Path | None:
    """The bundled platform that `models` names, unless it names a file."""
    name = str(node.value)
    if Path(name).suffix or len(Path(name).parts) != 1:
        return None
    path = find("platforms", name, node.path(name), node.place)
    return None if path == node.path(name) else path


def write_platform(platform: Platform, path: str | Path) -> None:
    """The platform's models, if it has any, go beside it in NAME.models.json."""
    document: dict[str, Any] = {"format": FORMAT, **platform_entry(platform)}
    entries = document["nodes"] if platform.other_nodes else [document]
    for number, (machine, entry) in enumerate(zip(platform.machines, entries, strict=True)):
        if machine.models.codelets():
            entry["models"] = models_path(Path(path), number).name
            write_models(machine.models, models_path(Path(path), number))
    write_document(path, document)


def models_path(platform: Path, machine: int = 0) -> Path:
    """Where the models go, for each sort of node."""
    number = f"-{machine}" if machine else ""
    return platform.with_name(f"{platform.stem}{number}.models.json")


def platform_entry(platform: Platform) -> dict[str, Any]:
    """What a file would say of the platform, apart from its models."""
    entry = _machine_entry(platform)
    if platform.other_nodes:
        entry = {key: entry[key] for key in ("name", "source", "runtime") if key in entry}
        entry["nodes"] = [
            {"count": machine.nodes} | _machine_entry(replace(machine, runtime=RuntimeChoice()))
            for machine in platform.machines
        ]
    elif platform.nodes > 1 or platform.network:
        entry["nodes"] = platform.nodes
    return entry | ({"network": network_entry(platform.network)} if platform.network else {})


def _machine_entry(machine: Platform) -> dict[str, Any]:
    sections = {
        "cpus": list(map(host_entry, machine.hosts)),
        "gpus": list(map(gpu_entry, machine.gpus)),
        "switches": list(machine.switches),
        "links": link_entries(machine.links),
        "resources": {n: fields.BANDWIDTH.write(rate) for n, rate in machine.resources.items()},
        "routes": route_entries(machine.routes),
        "collectives": machine.collectives and collectives_entry(machine.collectives),
        "runtime": runtime_entry(machine.runtime),
    }
    return written(machine, MachineEntry) | {key: value for key, value in sections.items() if value}
