"""A machine: memories with their workers, and what joins them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace

from hetsim.core.errors import InputError, Place
from hetsim.core.gpu_figures import GpuFigures
from hetsim.core.limits import MAX_MEMORIES, MAX_WORKERS, check_limit
from hetsim.core.models import ModelSet
from hetsim.core.parameters import RuntimeChoice


@dataclass(frozen=True, kw_only=True)
class Device:
    """One memory and the processors that work in it."""

    name: str
    kind: str
    memory: int  # bytes; 0 is unlimited
    # Peak rates of one worker, for roofline estimates. Flop/s are by dtype, or under "" for any.
    flop_rates: Mapping[str, float] = field(default_factory=dict)
    memory_bandwidth: float = 0.0
    source: str = ""  # where the figures came from: measured, published, fitted or assumed
    place: Place | None = field(default=None, compare=False)

    @property
    def family(self) -> str:
        return "gpu" if isinstance(self, Gpu) else "cpu"

    @property
    def labels(self) -> tuple[str, str, str]:
        """What `time`, `device` and models may call this device, most specific first."""
        return (self.name, self.kind, self.family)


@dataclass(frozen=True, kw_only=True)
class Host(Device):
    workers: int
    cores_per_worker: int = 1  # a platform's file counts cores, and only `Use` groups them

    @property
    def cores(self) -> int:
        return self.workers * self.cores_per_worker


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


@dataclass(frozen=True)
class Use:
    """The part of a platform that a scenario uses. None leaves a figure as it is."""

    cpu_workers: int | None = None  # counted before `cores_per_worker` groups them
    gpus: int | None = None
    gpu_memory: int | None = None  # usable bytes of each GPU
    cores_per_worker: int | None = None


@dataclass(frozen=True, kw_only=True)
class Platform:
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
    # Which point of its range a time takes if it is carried from another GPU: low, central or high.
    carry: str = "central"
    overheads_build: str = ""  # the Python and engine that `runtime` was measured with, if any
    source: str = ""
    place: Place | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        if not self.hosts:
            raise InputError(
                f"platform '{self.name}' has no host memory", self.place, "Add an entry to `cpus`."
            )
        check_limit(len(self.devices), MAX_MEMORIES, "host memories and GPUs", self.place)
        check_limit(self.cpu_workers + len(self.gpus), MAX_WORKERS, "workers", self.place)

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

    def using(self, use: Use) -> "Platform":
        """Keeps the first GPUs, and spreads the CPU workers over the hosts in proportion."""
        hosts, gpus = self.hosts, self.gpus
        if use.gpus is not None:
            if not 0 <= use.gpus <= len(gpus):
                raise InputError(
                    f"{use.gpus} GPUs are asked for, but platform '{self.name}' has {len(gpus)}",
                    fix=f"Set `gpus` to at most {len(gpus)}, or choose another platform.",
                )
            gpus = gpus[: use.gpus]
        if use.cpu_workers is not None:
            if use.cpu_workers < 0:
                raise InputError("`cpu_workers` cannot be negative")
            check_limit(use.cpu_workers + len(gpus), MAX_WORKERS, "workers")
            weights = [host.workers if self.cpu_workers else 1 for host in hosts]
            marks = [
                -(-use.cpu_workers * sum(weights[:n]) // sum(weights))
                for n in range(len(hosts) + 1)
            ]
            hosts = tuple(replace(h, workers=marks[n + 1] - marks[n]) for n, h in enumerate(hosts))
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
    return tuple(replace(h, workers=h.cores // width, cores_per_worker=width) for h in hosts)
