"""Every uncertain figure on which a range, or the replay of a profile, rests.

A scenario can set each.
"""

from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple

from hetsim.core.errors import InputError

_FITTED = "fitted on PyTorch programs on H100 and H200 hosts"
_APPLICATIONS = "fitted on fifteen PyTorch applications on H200 hosts"
_SEEN = "seen in profiles on three hosts"
_RUNS = "chosen by judgement, and checked against profiled programs on H100 and H200 hosts"
_GRAPHS = "fitted to real runs of task graphs, on one quiet and five busy H200 hosts"
_NOISY = "fitted to 110 tiled graphs, simulated with the noise of their calibrations"
_HOSTS = "seen among calibrations of up to eight H100 and H200 hosts"
_DDP = "the default of PyTorch's DistributedDataParallel"
_CHOSEN = "a threshold, chosen by judgement"
_AS_FOUND = "1 takes it as found; `unprofiled` fits it"


class Assumption(NamedTuple):
    name: str
    value: float
    unit: str  # time, size, count, fraction or factor
    spread: float  # its relative standard deviation; 0 for a threshold
    meaning: str
    source: str


def _assumed(value: float, unit: str, meaning: str, source: str, spread: float = 0.0) -> Any:
    described = {"unit": unit, "spread": spread, "meaning": meaning, "source": source}
    return field(default=value, metadata=described)


def _spread(value: float, meaning: str, source: str) -> Any:
    return _assumed(value, "fraction", meaning, source)


@dataclass(frozen=True)
class Spreads:
    """What ranges are drawn from. Each is the standard deviation of the logarithm of a time."""

    # Between a measurement and a later run on the same machine.
    gpu_drift: float = _spread(0.015, "of a GPU's kernels", _RUNS)
    cpu_drift: float = _spread(0.08, "of kernels on CPUs, towards longer times", _GRAPHS)
    overhead_drift: float = _spread(0.12, "of overheads, likewise, with no `unsteadiness`", _GRAPHS)
    drift_skew: float = _spread(0.3, "the share of those two towards shorter times", _GRAPHS)
    drift_factor: float = _assumed(1.2, "factor", "that drift, over an `unsteadiness`", _GRAPHS)
    overhead_spread: float = _spread(0.04, "of a task graph's overheads, on any host", _GRAPHS)
    link_unsteadiness: float = _spread(0.25, "the share of a host's that copies feel", _GRAPHS)
    host_drift: float = _spread(0.08, "of launches, overheads and host code", _RUNS)
    host_sample: float = _spread(0.1, "of the host, within the moment that is profiled", _RUNS)
    link_drift: float = _spread(0.04, "of copies", _GRAPHS)
    staging_drift: float = _spread(
        0.08, "of the staging of pageable memory", "seen on one host, measured five times"
    )
    collective_drift: float = _spread(0.15, "of collectives, where fitted", "nccl-tests' logs")
    power_drift: float = _spread(0.04, "of a measured power", "the errors of nine runs on an H100")
    # Between machines of one kind, where a platform is bundled or its figures are published.
    gpu_spread: float = _spread(0.02, "of a GPU's kernels", _HOSTS)
    cpu_spread: float = _spread(0.3, "of kernels on CPUs", _GRAPHS)
    host_spread: float = _spread(0.3, "of launches, overheads and host code", _HOSTS)
    link_spread: float = _spread(0.17, "of copies", _HOSTS)
    staging_spread: float = _spread(0.3, "of the staging of pageable memory", _HOSTS)
    collective_spread: float = _spread(0.35, "of collectives", "nccl-tests' logs")
    fault_spread: float = _spread(0.4, "of page faults", "assumed")
    # What was never measured.
    interpolated_spread: float = _spread(0.06, "of a kernel between measured sizes", "assumed")
    extrapolated_spread: float = _spread(0.2, "of one beyond them", "assumed")
    scaled_spread: float = _spread(0.2, "of one that is scaled from one core", "assumed")
    roofline_spread: float = _spread(0.5, "of one that comes from a roofline", "assumed")
    change_spread: float = _spread(0.1, "of what a change does, by the log of its effect", _RUNS)
    schedule_spread: float = _spread(0.03, "of a run with several workers, at least", _GRAPHS)
    luck_spread: float = _spread(0.22, "of a schedule, for each unit of its luck", _NOISY)
    luck_cost: float = _spread(0.08, "how much longer luck makes it on average, likewise", _NOISY)
    model_spread: float = _spread(0.01, "of any prediction", _RUNS)


@dataclass(frozen=True)
class Assumptions(Spreads):
    """Hosts differ, so a host's cost is mostly counted in launches: in the time of one ordinary
    launch call in the same profile.
    """

    # What the profiler costs the host.
    cost_per_call: float = _assumed(
        0.02, "factor", "launches per CUDA call, also those that are not recorded", _FITTED, 0.4
    )
    cost_per_operator: float = _assumed(0.22, "factor", "launches per operator", _FITTED, 0.4)
    cost_per_frame: float = _assumed(0.18, "factor", "launches per Python frame", _FITTED, 0.4)
    slowdown: float = _assumed(
        0.25, "fraction", "the profiler's share of the host's time between calls", _FITTED, 0.4
    )
    most_overhead: float = _assumed(
        0.6, "fraction", "the most that all these take of a long stretch of host time", _CHOSEN
    )
    cost_per_triton_kernel: float = _assumed(
        2, "factor", "launches more for a kernel of torch.compile", _APPLICATIONS, 0.4
    )
    cost_per_kernel: float = _assumed(
        0.7e-6, "time", "on the GPU, between two kernels in a queue", _APPLICATIONS, 0.4
    )
    even_launches: float = _assumed(
        1.15, "factor", "the mean launch over the lower quartile, with warm caches", _SEEN
    )
    cold_exponent: float = _assumed(
        0.5, "factor", "how fast `slowdown` grows with launches more uneven than that", _FITTED, 0.4
    )
    longest_dispatch: float = _assumed(
        50, "factor", "launches before one step; any more time is not its dispatch", _CHOSEN
    )
    first_launch: float = _assumed(
        2e-3, "time", "the most that PyTorch's profiler adds to the first launch", _SEEN
    )
    first_range: float = _assumed(
        20, "factor", "launches that opening the first range costs, and closing it", _SEEN, 0.4
    )
    first_stall: float = _assumed(
        100, "factor", "launches lost before the first one, where there is no range", _SEEN, 0.4
    )
    longest_pause: float = _assumed(
        0.025, "time", "the longest early stall that is taken for a garbage collection", _SEEN
    )
    # How far one profile may misstate each part of the time.
    overhead_factor: float = _assumed(1, "factor", "on the profiler's cost", _AS_FOUND, 0.4)
    pageable_factor: float = _assumed(1, "factor", "on copies of pageable memory", _AS_FOUND, 0.15)
    host_factor: float = _assumed(1, "factor", "on the rest of the host's time", _AS_FOUND, 0.05)
    gpu_factor: float = _assumed(1, "factor", "on the rest of the GPU's time", _AS_FOUND, 0.005)
    stall_factor: float = _assumed(1, "factor", "on the host's one-off stalls", _AS_FOUND, 3.0)
    # How dependencies are read from recorded times.
    clock_error: float = _assumed(
        2e-6, "time", "how far a stamp may be off", "some profiles round to a microsecond"
    )
    prompt_start: float = _assumed(
        10e-6, "time", "work that starts this soon after it could have was not held up", _CHOSEN
    )
    least_latency: float = _assumed(
        1e-6, "time", "from submitting work to an idle GPU until it starts", _CHOSEN
    )
    wake_up: float = _assumed(
        50e-6, "time", "a waiting call returns this soon after its work has ended", _CHOSEN
    )
    long_call: float = _assumed(
        100e-6, "time", "a longer call that issues nothing may have waited for the GPU", _CHOSEN
    )
    long_stretch: float = _assumed(
        500e-6, "time", "a longer time with no call or operator is the program's own work", _CHOSEN
    )
    longest_gap: float = _assumed(
        100e-6, "time", "a longer gap before work that was already queued is unexplained", _CHOSEN
    )
    longest_latency: float = _assumed(
        500e-6, "time", "and so is a longer one after a launch, or before a wait returns", _CHOSEN
    )
    overrun: float = _assumed(
        500e-6, "time", "work that outlasts what had to follow it by more is cut short", _CHOSEN
    )
    largest_drift: float = _assumed(
        0.1, "time", "work that is further out of order has an impossible time", _CHOSEN
    )
    farthest_activity: float = _assumed(
        3600, "time", "and so has work that is further from all the host's calls", _CHOSEN
    )
    staging_tail: float = _assumed(
        200e-6, "time", "a pageable upload ends at most this long after its call", _SEEN
    )
    usual_launch: float = _assumed(
        5e-6, "time", "one launch, where the profile has none to measure", _SEEN, 0.4
    )
    queue_depth: int = _assumed(
        1024, "count", "launches that a stream holds", "on an H100, the 1,023rd began to wait"
    )
    deep_queue: int = _assumed(
        256, "count", "with this much pending, a slow launch waited for room", _CHOSEN
    )
    saturating_warps: int = _assumed(
        16,
        "count",
        "warps that fill a multiprocessor",
        "CUDA's Programming Guide: four schedulers, each with four cycles to hide",
    )
    end_skew: float = _assumed(
        100e-6,
        "time",
        "how far apart the ranks may end a short collective",
        "30 us on eight A100s of one node",
    )
    clock_skew: float = _assumed(
        600, "time", "ranks whose clocks lie further apart are of different runs", _CHOSEN
    )
    # What an offloading runtime and unified memory do out of the profiler's sight.
    usual_staging: float = _assumed(
        170e-6, "time", "a host takes to stage a megabyte", "seen in four public timing texts"
    )
    slowest_staging: float = _assumed(
        500e-6, "time", "and at most; any more time is the program's own", _CHOSEN
    )
    fastest_staging: float = _assumed(
        20e-6, "time", "and at least; a copy that is issued sooner was not staged", _CHOSEN
    )
    timed_operation: float = _assumed(
        10e-6, "time", "of the host, for each launch or transfer of a timing text", "assumed"
    )
    timed_launch: float = _assumed(
        15e-6, "time", "a kernel's elapsed time over its own", "seen in public timing texts"
    )
    timed_scalar: float = _assumed(
        30e-6, "time", "a shorter transfer in a timing text may be a scalar's", _CHOSEN
    )
    timed_megabyte: float = _assumed(
        85e-6, "time", "on the link, where a timing text does not show it", "PCIe 3.0 x16"
    )
    hidden_host: float = _assumed(
        0.02, "fraction", "of what is taken for staging may be the program's own work", _CHOSEN
    )
    usual_fault: float = _assumed(50e-6, "time", "from a page fault to its migration", "assumed")
    longest_fault: float = _assumed(
        10e-3, "time", "a longer gap between two migrations is no page fault", _CHOSEN
    )
    prefetch_efficiency: float = _assumed(
        0.6, "fraction", "of the link's rate, if the profile has no prefetch", "assumed", 0.3
    )
    # What changes do.
    first_bucket: int = _assumed(2**20, "size", "of gradients under DDP", _DDP)
    bucket: int = _assumed(25 * 2**20, "size", "and each later one", _DDP)
    gradient_dispatch: float = _assumed(
        2, "factor", "launches that DDP takes to copy a gradient", "seen in profiles of DDP", 0.4
    )
    bucket_dispatch: float = _assumed(
        10, "factor", "and to issue an all-reduce", "seen in profiles of DDP", 0.4
    )
    same_staging: float = _assumed(
        1.25, "factor", "a calibrated staging rate this near the profile's is the same host", _SEEN
    )
    host_cache: int = _assumed(
        2**23, "size", "staging a copy of this size empties the host's caches", _CHOSEN
    )
    warm_first: float = _assumed(
        0.25, "fraction", "with warm caches, the host's time up to the next launch", _SEEN, 0.5
    )
    warm_next: float = _assumed(0.5, "fraction", "and up to each of the seven after", _SEEN, 0.2)
    gap_spread: float = _assumed(
        0.25e-6, "time", "how far the gap between two queued kernels may be off", _SEEN
    )
    empty_launch: float = _assumed(
        0.05, "fraction", "a kernel that fills less of its GPU leaves it empty", _CHOSEN
    )
    shortest_kernel: float = _assumed(
        3e-6, "time", "what a kernel takes however well it is spread", _SEEN
    )
    usual_multiprocessors: int = _assumed(
        80, "count", "of a GPU that the profile does not name", "a V100's"
    )
    graph_launch: float = _assumed(
        2.0, "factor", "launches that one launch of a CUDA graph costs", "assumed", 0.4
    )
    graph_gap: float = _assumed(0.15e-6, "time", "between the kernels of a CUDA graph", _SEEN, 0.5)
    longest_hand_over: float = _assumed(
        1e-3, "time", "the longest wake-up of a thread that a CUDA graph saves", _CHOSEN
    )
    cast_dispatch: float = _assumed(
        0.5,
        "factor",
        "a cast by autocast, in the host's usual time for a kernel",
        _APPLICATIONS,
        0.3,
    )
    layout_copy: float = _assumed(
        2.3,
        "factor",
        "a copy that changes an image's layout, over a plain one in float32",
        "fitted on five kinds of layer on an H200, with what mixed layouts cost their neighbours",
        0.25,
    )
    compiled_launch: float = _assumed(
        4, "factor", "launches that compiled code takes for a kernel", _APPLICATIONS, 0.25
    )
    compiled_call: float = _assumed(
        8, "factor", "launches that entering compiled code takes", _APPLICATIONS, 0.5
    )
    fused_efficiency: float = _assumed(
        0.7, "fraction", "of the memory's bandwidth, in a fused kernel", _APPLICATIONS, 0.2
    )
    fused_traffic: float = _assumed(
        0.3,
        "factor",
        "more tensors that a fused kernel moves, by the root of its operators",
        _APPLICATIONS,
        0.5,
    )
    largest_fusion: int = _assumed(
        64,
        "count",
        "operators in one fused kernel",
        "the default `max_fusion_size` of PyTorch's Inductor",
    )
    small_operator: float = _assumed(
        100e-6, "time", "a shorter product may be slow only for want of work", _CHOSEN
    )
    worker_time: float = _assumed(
        1,
        "factor",
        "a loader's worker makes a batch in this many times the loop's own time for one",
        "seen on two hosts, where workers were as fast and 30% slower",
        0.15,
    )
    batch_hand_over: float = _assumed(
        1,
        "factor",
        "passing a batch through shared memory, in the time of staging it",
        "assumed",
        0.5,
    )

    def __post_init__(self) -> None:
        for each in self.listed():
            is_divisor = each.unit == "count" or each.name in ("even_launches", "same_staging")
            least, most = int(is_divisor), 1 if each.unit == "fraction" else 1e12
            if not least <= each.value <= most:
                raise InputError(
                    f"the assumption '{each.name}' cannot be {each.value:g}",
                    fix=f"Give at least {least}" + (" and at most 1." if most == 1 else "."),
                )

    def scaled(self, name: str, factor: float) -> "Assumptions":
        return replace(self, **{name: getattr(self, name) * factor})

    def listed(self) -> list[Assumption]:
        return [Assumption(f.name, getattr(self, f.name), **f.metadata) for f in fields(self)]
