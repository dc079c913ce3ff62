"""Reads and writes platform files."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import msgspec

from hetsim.core.errors import InputError, suggest
from hetsim.core.graph import ELEMENT_SIZES
from hetsim.core.models import ModelSet
from hetsim.core.network import build_network
from hetsim.core.platform import Device, Gpu, Host, Link, Platform, Route
from hetsim.formats.document import fields
from hetsim.formats.document.fields import (
    Bandwidth,
    Count,
    FlopRate,
    Name,
    Positive,
    Scalar,
    Size,
    Switch,
    Text,
    Time,
)
from hetsim.formats.document.layout import write_document
from hetsim.formats.document.node import FORMAT, Node, check_format, read_document
from hetsim.formats.document.validation import (
    Entry,
    FileEntry,
    parse,
    parse_all,
    parse_each,
    scalars,
    validate_file,
    written,
)
from hetsim.formats.native.models_file import ModelEntry, models_listed, read_models, write_models
from hetsim.formats.native.runtime_entry import RuntimeEntry, read_runtime, runtime_entry

# Bytes per second each way, by generation. A PCIe lane's is its signalling rate less the line
# code: 8b/10b, then 128b/130b, then 242 of a flit's 256 bytes. NVLink's are NVIDIA's, per link.
_PCIE_LANE = {1: 0.25e9, 2: 0.5e9, 3: 1e9 * 128 / 130, 4: 2e9 * 128 / 130, 5: 4e9 * 128 / 130}
_PCIE_LANE[6] = 8e9 * 242 / 256
_NVLINK = {1: 20e9, 2: 25e9, 3: 25e9, 4: 25e9, 5: 50e9}
_BUS = re.compile(r"(?:pcie|nvlink)?[ -]*(?:gen|v)? *(\d)(?:\.0)?[ ,-]*[x×] *([1-9]\d?)")


def _bus(rates: Mapping[int, float], example: str) -> Scalar:
    expected = f"a generation from 1 to {max(rates)} and a width, as in '{example}'"

    def bandwidth(text: str) -> float:
        match = _BUS.fullmatch(" ".join(text.lower().split()))
        if match is None or int(match[1]) not in rates:
            raise InputError(f"'{text}' is not understood", fix=f"Give {expected}.")
        return rates[int(match[1])] * int(match[2])

    return Scalar(expected, bandwidth)


def _parse_capacity(value: str | float) -> int:
    if str(value).strip().lower() == "unlimited":
        return 0
    return fields.parse_memory(value)


_CAPACITY = Scalar(
    "a size, such as 12 GiB, or `unlimited`",
    _parse_capacity,
    lambda size: fields.SIZE.write(size) if size else "unlimited",
)
Capacity = Annotated[str | int | float, _CAPACITY, msgspec.Meta(description=_CAPACITY.expected)]
_PCIE = _bus(_PCIE_LANE, "gen3 x16")
_NV = _bus(_NVLINK, "gen4 x18")
_DUPLEX = Scalar("full or half", lambda text: fields.parse_choice(text, "duplex", ("full", "half")))


class DeviceEntry(Entry, kw_only=True):
    name: Name
    kind: Name | None = None


class HostEntry(DeviceEntry, kw_only=True):
    """One host memory (a NUMA node) and its CPU workers. Rates are those of one worker."""

    workers: Count
    memory: Capacity | None = None
    flop_rate: FlopRate | dict[str, FlopRate] | None = None
    memory_bandwidth: Bandwidth | None = None
    source: Text | None = None


class GpuEntry(DeviceEntry, kw_only=True):
    """One GPU and its memory."""

    memory: Capacity
    flop_rate: FlopRate | dict[str, FlopRate] | None = None
    memory_bandwidth: Bandwidth | None = None
    staging_upload: Bandwidth | None = None
    staging_download: Bandwidth | None = None
    staging_piece: Size | None = None
    page_size: Size | None = None
    fault_cost: Time | None = None
    source: Text | None = None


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
    hosts = tuple(Host(**_device(node, HostEntry, "cpu")) for node in document["cpus"])
    gpus = tuple(Gpu(**_device(node, GpuEntry, "gpu")) for node in document["gpus"])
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
    build_network(platform)  # refuses an unreachable memory
    return platform


def _device(node: Node, entry: type[DeviceEntry], family: str) -> dict[str, Any]:
    values = scalars(node, entry)
    for key in ("page_size", "staging_piece"):
        if values.get(key) == 0:
            raise node[key].error(f"`{key}` cannot be 0", "Give a size, such as 2 MiB.")
    rates = node["flop_rate"]
    if isinstance(rates.value, dict):
        for rate in rates:
            if rate.key not in (*ELEMENT_SIZES, "*"):
                raise rate.error(
                    f"unknown dtype '{rate.key}'", suggest(str(rate.key), [*ELEMENT_SIZES, "*"])
                )
        by_dtype = parse_each(rates, fields.FLOP_RATE)
        values["flop_rates"] = {dtype.strip("*"): rate for dtype, rate in by_dtype.items()}
    elif rates.value is not None:
        values["flop_rates"] = {"": parse(rates, fields.FLOP_RATE)}
    return {"kind": family, "memory": 0, "place": node.place} | values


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
        "cpus": [_device_entry(host, HostEntry) for host in platform.hosts],
        "gpus": [_device_entry(gpu, GpuEntry) for gpu in platform.gpus],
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


def _device_entry(device: Device, entry: type[DeviceEntry]) -> dict[str, Any]:
    values = written(device, entry)
    rates = {key or "*": fields.FLOP_RATE.write(rate) for key, rate in device.flop_rates.items()}
    if rates:
        values["flop_rate"] = rates["*"] if list(rates) == ["*"] else rates
    if "source" in values:
        values["source"] = values.pop("source")  # last, since it is long
    return values
