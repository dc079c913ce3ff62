"""A machine: memories with their workers, and what joins them."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path

from hetsim.core.bundle import bundled_folder
from hetsim.core.errors import InputError, Place
from hetsim.core.gpu_figures import GpuFigures
from hetsim.core.limits import MAX_MEMORIES, MAX_WORKERS, check_limit
from hetsim.core.models import ModelSet
from hetsim.core.parameters import RuntimeChoice
from hetsim.core.power import Power

# Where a platform gives no staging rate, this stands in. It is about what one core can copy.
ASSUMED_STAGING_RATE = 10e9


def wide_label(label: str, cores: int) -> str:
    """What `time` and models call CPU workers of several cores, as in `cpu-4-cores`."""
    return f"{label}-{cores}-cores" if cores > 1 else label


@dataclass(frozen=True, kw_only=True)
class Device:
    """One memory and the processors that work in it."""

    name: str
    kind: str
    memory: int  # bytes; 0 is unlimited
    # Peak rates of one worker, for roofline estimates. Flop/s are by dtype, or under "" for any.
    flop_rates: Mapping[str, float] = field(default_factory=dict)
    memory_bandwidth: float = 0.0
    power: Power | None = None
    source: str = ""  # where the figures came from: measured, published, fitted or assumed
    place: Place | None = field(default=None, compare=False)
    rank: int = 0  # which node of a cluster it is in, once the cluster is assembled

    @property
    def family(self) -> str:
        return "gpu" if isinstance(self, Gpu) else "cpu"

    @property
    def labels(self) -> tuple[str, ...]:
        """What `time`, `device` and models may call this device, most specific first."""
        within_node = self.name.removeprefix(f"node{self.rank}/")
        names = (self.name,) if within_node == self.name else (self.name, within_node)
        return (*names, self.kind, self.family)


@dataclass(frozen=True, kw_only=True)
class Host(Device):
    workers: int
    cores_per_worker: int = 1  # a platform's file counts cores, and only `Use` groups them
    spare_cores: int = 0  # those that `Use` has left without a worker
    added_cores: int = 0  # those that `Use` has asked for beyond the host's own

    @property
    def cores(self) -> int:
        return self.workers * self.cores_per_worker

    @property
    def wide_labels(self) -> tuple[str, ...]:
        """The labels that hold only at the width of its workers, if that is several cores."""
        width = self.cores_per_worker
        return tuple(wide_label(label, width) for label in super().labels if width > 1)

    @property
    def labels(self) -> tuple[str, ...]:
        return (*self.wide_labels, *super().labels)

    @property
    def own_cores(self) -> int:
        """As the platform gives them."""
        return self.cores + self.spare_cores - self.added_cores

    @property
    def growth(self) -> float:
        """How many such hosts the cores in use would fill, from 1. Infinite if it has none."""
        if not self.added_cores:
            return 1.0
        return 1 + self.added_cores / self.own_cores if self.own_cores else math.inf

    def staffed(self, workers: int, cores_per_worker: int = 1) -> "Host":
        cores = workers * cores_per_worker
        return replace(
            self,
            workers=workers,
            cores_per_worker=cores_per_worker,
            spare_cores=max(self.own_cores - cores, 0),
            added_cores=max(cores - self.own_cores, 0),
        )


@dataclass(frozen=True, kw_only=True)
class Gpu(Device):
    # These four are as in GpuFigures.
    architecture: str = ""
    multiprocessors: int = 0
    clock: float = 0.0
    tensor_rates: Mapping[str, float] = field(default_factory=dict)
    # Pageable memory goes through a pinned buffer a piece at a time, with no overlap.
    # The rates are those of that host-side copy; 0 means that the platform does not say.
    staging_upload: float = 0.0
    staging_download: float = 0.0
    staging_piece: int = 16 * 2**20
    # Unified memory. These defaults are assumed: a 2 MiB migration unit, 30 us to serve a fault.
    page_size: int = 2 * 2**20
    fault_cost: float = 30e-6

    @property
    def figures(self) -> GpuFigures:
        return GpuFigures(**{each.name: getattr(self, each.name) for each in fields(GpuFigures)})


@dataclass(frozen=True, kw_only=True)
class Link:
    start: str
    end: str
    bandwidth: float  # from start to end
    latency: float = 0.0
    reverse_bandwidth: float | None = None  # by default as forwards
    reverse_latency: float | None = None
    total_bandwidth: float | None = None  # both directions together; half duplex if = bandwidth
    total_share: float = 0.5  # of that total, what goes from start to end when both ways are busy
    source: str = ""


@dataclass(frozen=True, kw_only=True)
class Route:
    """How a copy gets from one memory to another: it waits out the latency, then flows."""

    resources: tuple[str, ...]  # one that is listed twice is charged twice
    latency: float = 0.0
    weight: float = 1.0  # its share of a contended resource, relative to other copies
    # What schedulers assume, where that differs from what happens.
    assumed_bandwidth: float | None = None
    assumed_latency: float | None = None


@dataclass(frozen=True, kw_only=True)
class Fabric:
    """The network between the nodes of a cluster. Its links call them node0, node1 and so on."""

    bandwidth: float | None = None  # of each node's full-duplex link to its switch
    latency: float = 0.0  # from end to end
    nodes_per_switch: int = 0  # 0: all nodes are on one switch
    uplink_bandwidth: float | None = None  # of each switch; by default the sum of its nodes' links
    # If not 0, a node's link is so many equal ports, which GPUs reach without crossing the host.
    ports: int = 0
    direct_gpu_copies: bool = False  # false: copies between nodes go from host to host
    switches: tuple[str, ...] = ()
    links: tuple[Link, ...] = ()
    source: str = ""
    place: Place | None = field(default=None, compare=False)


@dataclass(frozen=True, kw_only=True)
class CollectiveFigures:
    """What NCCL makes of a platform's links. The defaults are from its own model."""

    # Where the figures within a node, and those between nodes, came from: measured or published.
    basis: str = "published"
    network_basis: str = "published"
    latency: float = 6.6e-6  # of any collective, besides that of its hops
    tree_correction: float = 0.5  # the share of its bandwidth that a tree gets at middling sizes
    # The next five are shares of a bandwidth. At 0, NCCL never works in that way.
    nvls_efficiency: float = 0.0  # of the links within a node, where their switch can reduce
    tree_efficiency: float = 1.0  # this and the rest are of the network
    ll_efficiency: float = 0.2
    ll128_efficiency: float = 0.92
    send_receive_efficiency: float = 1.0
    source: str = ""


@dataclass(frozen=True)
class Use:
    """The part of each node that a scenario uses. None leaves a figure as it is."""

    cpu_workers: int | None = None  # counted before `cores_per_worker` groups them
    gpus: int | None = None
    gpu_memory: int | None = None  # usable bytes of each GPU
    cores_per_worker: int | None = None
    nodes: int | None = None  # No file gives this. A replay keeps only the nodes that it needs.


@dataclass(frozen=True, kw_only=True)
class Platform:
    """One machine, and how many of it there are. `cluster.assembled` lists the devices of all."""

    name: str
    hosts: tuple[Host, ...]
    gpus: tuple[Gpu, ...] = ()
    switches: tuple[str, ...] = ()
    links: tuple[Link, ...] = ()
    # Bandwidths of shared resources besides those of the links, for `routes` to name.
    resources: Mapping[str, float] = field(default_factory=dict)
    # By the names of their ends. Other pairs of memories follow the links.
    routes: Mapping[tuple[str, str], Route] = field(default_factory=dict)
    peer_copies: bool = True  # false: GPU to GPU is two copies, through host memory
    models: ModelSet = field(default_factory=ModelSet)
    runtime: RuntimeChoice = field(default_factory=RuntimeChoice)
    overheads_build: str = ""  # the Python and engine that `runtime` was measured with, if any
    # The deviation of the logarithm of a short run's time, while `runtime` was measured.
    unsteadiness: float | None = None
    price_per_hour: float | None = None  # of one node, in any currency
    nodes: int = 1
    # Unlike machines, whose nodes come after this one's. They share its `runtime` and `network`.
    other_nodes: tuple["Platform", ...] = ()
    network: Fabric | None = None
    collectives: CollectiveFigures | None = None  # without them, a collective is a plain ring
    source: str = ""
    place: Place | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        if not self.hosts:
            raise InputError(
                f"platform '{self.name}' has no host memory", self.place, "Add an entry to `cpus`."
            )
        memories = sum(each.nodes * len(each.devices) for each in self.machines)
        workers = sum(each.nodes * (each.cpu_workers + len(each.gpus)) for each in self.machines)
        check_limit(memories, MAX_MEMORIES, "host memories and GPUs", self.place)
        check_limit(workers, MAX_WORKERS, "workers", self.place)

    @property
    def machines(self) -> tuple["Platform", ...]:
        """Each sort of node, in the order of the ranks."""
        return (self, *self.other_nodes)

    @property
    def is_calibrated(self) -> bool:
        return bool(self.overheads_build)

    @property
    def rank_count(self) -> int:
        """The nodes of the cluster, whether or not it has been assembled."""
        return self.hosts[-1].rank + sum(machine.nodes for machine in self.machines)

    @property
    def in_each_node(self) -> str:
        """Words to follow a count of parts, on a cluster."""
        return " in each node" if self.rank_count > 1 else ""

    @property
    def total_price(self) -> float | None:
        """Of all nodes for an hour, before the cluster is assembled. None if any has no price.

        A node that is used with more cores than it has costs more, in proportion.
        """
        total = 0.0
        for machine in self.machines:
            own = sum(host.own_cores for host in machine.hosts)
            if machine.price_per_hour is None or (machine.cpu_cores and not own):
                return None
            total += machine.nodes * machine.price_per_hour * max(machine.cpu_cores / (own or 1), 1)
        return total

    def on_each_machine(self, change: Callable[["Platform"], "Platform"]) -> "Platform":
        first = change(replace(self, other_nodes=()))
        return replace(first, other_nodes=tuple(map(change, self.other_nodes)))

    @property
    def devices(self) -> tuple[Device, ...]:
        """Hosts, then GPUs. A position here is a node's number in a run."""
        return (*self.hosts, *self.gpus)

    @property
    def cpu_workers(self) -> int:
        return sum(host.workers for host in self.hosts)

    @property
    def cpu_cores(self) -> int:
        return sum(host.cores for host in self.hosts)

    @property
    def is_bundled(self) -> bool:
        """Such a platform, and one that extends it, stands for a kind of machine."""
        place = self.hosts[0].place
        return place is not None and Path(place.file).parent == bundled_folder("platforms")

    def using(self, use: Use) -> "Platform":
        """Keeps the first GPUs, and spreads the CPU workers over the hosts in proportion."""
        most = max(len(machine.gpus) for machine in self.machines)
        if not 0 <= (use.gpus or 0) <= most:
            per_node = " a node" if self.rank_count > 1 else ""
            raise InputError(
                f"{use.gpus} GPUs{per_node} are asked for, but platform '{self.name}' has {most}",
                fix=f"Set `gpus` to at most {most}, or choose another platform.",
            )
        kept = replace(self, nodes=min(use.nodes, self.nodes)) if use.nodes else self
        return kept.on_each_machine(lambda machine: machine._part(use))

    def _part(self, use: Use) -> "Platform":
        hosts, gpus = self.hosts, self.gpus[: use.gpus]
        if use.cpu_workers is not None:
            if use.cpu_workers < 0:
                raise InputError("`cpu_workers` cannot be negative")
            check_limit(use.cpu_workers + len(gpus), MAX_WORKERS, "workers")
            weights = [host.workers if self.cpu_workers else 1 for host in hosts]
            marks = [
                -(-use.cpu_workers * sum(weights[:n]) // sum(weights))
                for n in range(len(hosts) + 1)
            ]
            hosts = tuple(h.staffed(marks[n + 1] - marks[n]) for n, h in enumerate(hosts))
        if use.cores_per_worker is not None:
            hosts = _grouped(hosts, use.cores_per_worker)
        return replace(self, hosts=hosts, gpus=gpus)


def _grouped(hosts: tuple[Host, ...], width: int) -> tuple[Host, ...]:
    """Each host's cores as workers of this many. Cores that are left over get no worker."""
    most = max(host.cores for host in hosts)
    if width < 1:
        raise InputError(f"a worker cannot have {width} cores", fix="Give 1 or more.")
    if 0 < most < width:
        raise InputError(
            f"`cores_per_worker` is {width}, but no host has more than {most} in use",
            fix=f"Set it to at most {most}, or raise `cpu_workers`, which counts the cores "
            "that are grouped.",
        )
    return tuple(host.staffed(host.cores // width, width) for host in hosts)
