"""Reads and writes platform files."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import msgspec

from hetsim.core.errors import InputError, suggest
from hetsim.core.gpu_figures import GpuFigures
from hetsim.core.gpu_table import Card, card_of_kind
from hetsim.core.models import ModelSet
from hetsim.core.network import build_network
from hetsim.core.platform import Gpu, Host, Link, Platform, Route
from hetsim.formats.document import fields
from hetsim.formats.document.fields import (
    Bandwidth,
    Name,
    Positive,
    Scalar,
    Switch,
    Text,
    Time,
)
from hetsim.formats.document.layout import write_document
from hetsim.formats.document.node import FORMAT, Node, check_format, read_document
from hetsim.formats.document.validation import (
    Entry,
    FileEntry,
    parse_all,
    parse_each,
    scalars,
    validate_file,
    written,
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
from hetsim.formats.native.models_file import ModelEntry, models_listed, read_models, write_models
from hetsim.formats.native.runtime_entry import RuntimeEntry, read_runtime, runtime_entry

# Bytes per second each way, by generation. A PCIe lane's is its signalling rate less the line
# code: 8b/10b, then 128b/130b, then 242 of a flit's 256 bytes. NVLink's are NVIDIA's, per link.
_PCIE_LANE = {1: 0.25e9, 2: 0.5e9, 3: 1e9 * 128 / 130, 4: 2e9 * 128 / 130, 5: 4e9 * 128 / 130}
_PCIE_LANE[6] = 8e9 * 242 / 256
_NVLINK = {1: 20e9, 2: 25e9, 3: 25e9, 4: 25e9, 5: 50e9}
# Assumed of a link that nothing has measured. Those of H100s had 0.6 to 0.85, and 3 to 4 us.
_USUAL_LINK, _EFFICIENCY, _LATENCY = "gen4 x16", 0.8, 4e-6
_STAGING_RATE = 10e9  # assumed: about what one core's memcpy reaches
_BUS = re.compile(r"(?:pcie|nvlink)?[ -]*(?:gen|v)? *(\d)(?:\.0)?[ ,-]*[x×] *([1-9]\d?)")


def _bus(rates: Mapping[int, float], example: str) -> Scalar:
    expected = f"a generation from 1 to {max(rates)} and a width, as in '{example}'"

    def bandwidth(text: str) -> float:
        match = _BUS.fullmatch(" ".join(text.lower().split()))
        if match is None or int(match[1]) not in rates:
            raise InputError(f"'{text}' is not understood", fix=f"Give {expected}.")
        return rates[int(match[1])] * int(match[2])

    return Scalar(expected, bandwidth)


_PCIE = _bus(_PCIE_LANE, "gen3 x16")
_NV = _bus(_NVLINK, "gen4 x18")
_DUPLEX = Scalar("full or half", lambda text: fields.parse_choice(text, "duplex", ("full", "half")))


class LinkEntry(Entry, kw_only=True):
    """Joins two memories or switches, in both directions."""

    start: Name = msgspec.field(name="from")
    end: Name = msgspec.field(name="to")
    bandwidth: Bandwidth | None = None
    pcie: Annotated[str, _PCIE] | None = None
    nvlink: Annotated[str, _NV] | None = None
    efficiency: Positive | None = None
    latency: Time | None = None
    reverse_bandwidth: Bandwidth | None = None
    reverse_latency: Time | None = None
    total_bandwidth: Bandwidth | None = None
    total_share: Positive | None = None
    duplex: Annotated[str, _DUPLEX] | None = None
    source: Text | None = None


class RouteEntry(Entry, kw_only=True):
    """The resources that a copy from one memory to another uses, in that direction only."""

    start: Name = msgspec.field(name="from")
    end: Name = msgspec.field(name="to")
    resources: list[Name]
    latency: Time | None = None
    weight: Positive | None = None
    assumed_bandwidth: Bandwidth | None = None
    assumed_latency: Time | None = None


class PlatformFile(FileEntry, kw_only=True):
    """A machine for hetsim."""

    name: Name | None = None
    source: Text | None = None
    cpus: list[HostEntry]
    gpus: list[GpuEntry] | None = None
    switches: list[Name] | None = None
    links: list[LinkEntry] | None = None
    resources: dict[str, Bandwidth] | None = None
    routes: list[RouteEntry] | None = None
    peer_copies: Switch | None = None
    runtime: RuntimeEntry = None
    overheads_build: Text | None = None
    models: str | list[ModelEntry] | None = None


def read_platform(path: str | Path) -> Platform:
    return platform_from(read_document(path))


def platform_from(document: Node) -> Platform:
    check_format(document)
    validate_file(document, PlatformFile)
    hosts = tuple(map(read_host, document["cpus"]))
    gpus = tuple(read_gpu(node, number) for number, node in enumerate(document["gpus"]))
    memories = [device.name for device in (*hosts, *gpus)]
    switches = parse_all(document["switches"], fields.NAME)
    nodes = [*document["cpus"], *document["gpus"], *document["switches"]]
    ends: dict[str, None] = {}
    for name, node in zip([*memories, *switches], nodes, strict=True):
        if name in ends:
            raise node.error(f"the name '{name}' is used twice", "Give each part its own name.")
        ends[name] = None
    links = _links(document["links"], ends)
    resources = parse_each(document["resources"], fields.BANDWIDTH)
    values = scalars(document, PlatformFile)
    values.setdefault("name", Path(document.file).stem)
    runtime = read_runtime(document["runtime"])
    if runtime.values.get("single_host_thread"):  # only a calibration sets this
        values.setdefault("overheads_build", "an earlier release of hetsim")
    platform = Platform(
        **values,
        hosts=hosts,
        gpus=gpus,
        switches=switches,
        links=links,
        resources=resources,
        routes=_routes(document["routes"], dict.fromkeys(memories), resources, links),
        models=_models(document["models"]),
        runtime=runtime,
        place=document.place,
    )
    if not links and not platform.routes:  # each GPU then has the link of its kind
        pairs = zip(gpus, map(card_of, document["gpus"]), strict=True)
        links = tuple(_host_link(hosts[0].name, gpu.name, card) for gpu, card in pairs if card)
        platform = replace(platform, links=links)
    build_network(platform)  # refuses an unreachable memory
    return platform


def _host_link(host: str, gpu: str, card: Card | None) -> Link:
    nominal = card.host_link if card else _USUAL_LINK
    return Link(
        start=host,
        end=gpu,
        bandwidth=_EFFICIENCY
        * (float(nominal) * 1e9 if nominal.isdigit() else _PCIE.parse(nominal)),
        latency=_LATENCY,
        source=f"nominal rate {'published' if card else 'assumed'}; efficiency and latency assumed",
    )


def platform_around(figures: GpuFigures, count: int = 1) -> Platform:
    """A machine of which only the GPUs are known. It has no models and no overheads."""
    card = card_of_kind(figures.kind)
    gpus = tuple(
        Gpu(
            name=f"gpu{number}",
            **vars(figures),
            staging_upload=_STAGING_RATE,
            staging_download=_STAGING_RATE,
            source=f"{describe_card(card) if card else 'As recorded.'} Staging: assumed.",
        )
        for number in range(count)
    )
    host = Host(name="host", kind="cpu", memory=0, workers=1, source="assumed")
    links = tuple(_host_link(host.name, gpu.name, card) for gpu in gpus)
    return Platform(name=figures.kind, hosts=(host,), gpus=gpus, links=links)


def _check_ends(node: Node, known: Mapping[str, None], what: str) -> None:
    for end in (node["from"], node["to"]):
        if str(end.value) not in known:
            raise end.error(f"unknown {what} '{end.value}'", suggest(str(end.value), known))
    if str(node["from"].value) == str(node["to"].value):
        raise node.error(f"this joins '{node['to'].value}' to itself", "Give two different ends.")


def _links(entries: Node, ends: Mapping[str, None]) -> tuple[Link, ...]:
    links: dict[frozenset[str], Link] = {}
    for node in entries:
        values = scalars(node, LinkEntry)
        _check_ends(node, ends, "memory or switch")
        between = f"the link between '{values['start']}' and '{values['end']}'"
        nominal = [values.pop(bus) for bus in ("pcie", "nvlink") if bus in values]
        if len(nominal) > 1 or not (nominal or "bandwidth" in values):
            raise node.error(
                f"{between} needs one speed",
                "Give `bandwidth: 10 GB/s`, `pcie: gen4 x16` or `nvlink: gen4 x18`.",
            )
        if "efficiency" in values and (not nominal or values["efficiency"] > 1):
            raise node["efficiency"].error(
                "`efficiency` is a share of the rate of `pcie` or `nvlink`",
                "Give at most 1, such as 0.8, beside one of these.",
            )
        if values.get("total_share", 0) >= 1:
            problem = "`total_share` must leave the other direction some of the link"
            raise node["total_share"].error(problem, "Give less than 1, such as 0.4.")
        efficiency = values.pop("efficiency", 1.0)
        if "bandwidth" not in values:
            values["bandwidth"] = nominal[0] * efficiency
        if values.pop("duplex", "full") == "half":
            fastest = max(values["bandwidth"], values.get("reverse_bandwidth", 0.0))
            values.setdefault("total_bandwidth", fastest)
        pair = frozenset((values["start"], values["end"]))
        if pair in links:
            fix = "One link serves both directions; give `reverse_bandwidth` if they differ."
            raise node.error(f"{between} is given twice", fix)
        links[pair] = Link(**values)
    return tuple(links.values())


def _routes(
    entries: Node,
    memories: Mapping[str, None],
    resources: Mapping[str, float],
    links: tuple[Link, ...],
) -> dict[tuple[str, str], Route]:
    known = dict.fromkeys(resources)
    for link in links:
        known |= dict.fromkeys([f"{link.start} -> {link.end}", f"{link.end} -> {link.start}"])
        if link.total_bandwidth is not None:
            known[f"{link.start} <-> {link.end}"] = None
    routes: dict[tuple[str, str], Route] = {}
    for node in entries:
        values = scalars(node, RouteEntry)
        _check_ends(node, memories, "memory")
        pair = values.pop("start"), values.pop("end")
        if pair in routes:
            problem = f"the route from '{pair[0]}' to '{pair[1]}' is given twice"
            raise node.error(problem, "Keep one of them.")
        used = parse_all(node["resources"], fields.NAME)
        for name in used:
            if name not in known:
                raise node["resources"].error(f"unknown resource '{name}'", suggest(name, known))
        routes[pair] = Route(resources=used, **values)
    return routes


def _models(node: Node) -> ModelSet:
    if not isinstance(node.value, str):
        return models_listed(node)
    return read_models(node.existing_path("models file"))


def write_platform(platform: Platform, path: str | Path) -> None:
    """The platform's models, if it has any, go beside it in NAME.models.json."""
    document = {"format": FORMAT} | written(platform, PlatformFile)
    sections = {
        "cpus": list(map(host_entry, platform.hosts)),
        "gpus": list(map(gpu_entry, platform.gpus)),
        "switches": list(platform.switches),
        "links": [written(link, LinkEntry) for link in platform.links],
        "resources": {n: fields.BANDWIDTH.write(rate) for n, rate in platform.resources.items()},
        "routes": [
            {"from": start, "to": end, "resources": route.resources} | written(route, RouteEntry)
            for (start, end), route in platform.routes.items()
        ],
        "runtime": runtime_entry(platform.runtime),
        "models": f"{Path(path).stem}.models.json" if platform.models.codelets() else "",
    }
    if sections["models"]:
        write_models(platform.models, Path(path).parent / str(sections["models"]))
    write_document(path, document | {key: value for key, value in sections.items() if value})
