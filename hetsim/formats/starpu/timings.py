"""What traces say directly of a platform: its kernels' durations and its host's overheads.

A GPU's driver stamps a kernel's start and end when it gets round to them. The recorded duration
thus includes whatever else held the driver: above all the launch of the next kernel, and copies.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import median

from hetsim.core.errors import InputError, Place
from hetsim.core.network import build_network
from hetsim.core.parameters import RuntimeChoice, resolve_runtime
from hetsim.core.platform import Platform
from hetsim.core.program import READ, SCRATCH, WRITE
from hetsim.formats.starpu.jobs import Execution
from hetsim.formats.starpu.lines import MICROSECOND, rounded
from hetsim.formats.starpu.pauses import SHORTEST_PAUSE
from hetsim.formats.starpu.recording import Recording

_FEWEST_FOR_A_MEDIAN = 5
_SLOW = 1.5  # StarPU counts a duration as an outlier at this many times the usual one.
# The median gap between two queued kernels is at most 3 times the first decile of those gaps,
# unless evictions put copies in them, which makes it over 10 times. This lies between the two.
_WIDEST_SPREAD = 6


@dataclass(frozen=True)
class Site:
    """One kernel on one device."""

    codelet: str
    device: str  # as models name it
    footprint: str
    size: int  # bytes of its operands, without working space
    size_with_scratch: int


@dataclass
class Timing:
    samples: list[float] = field(default_factory=list)
    launch: float = 0.0  # This stays zero unless the launch is slow enough to show in a trace.


@dataclass
class _Run:
    site: Site
    seconds: float
    follows: "_Run | None" = None  # the GPU kernel behind which it was queued
    handover: float = 0.0  # the recorded gap between the two
    needed_copy: bool = False  # An operand had to be copied first, even if nothing was evicted.


def site_of(run: Execution, recording: Recording, platform: Platform) -> Site:
    device = platform.hosts[0].kind
    if (0, run.node) in recording.gpu_nodes:
        if run.node > len(platform.gpus):
            raise InputError(
                f"this run used GPU {run.node - 1}, but '{platform.name}' has "
                f"{len(platform.gpus)} GPUs",
                Place(recording.graph.file),
                "Give traces of the same machine, recorded without STARPU_USE_NUMA.",
            )
        device = platform.gpus[run.node - 1].name
    scratch = sum(size for size, mode in zip(run.sizes, run.modes, strict=True) if mode == SCRATCH)
    return Site(run.model, device, run.footprint, sum(run.sizes) - scratch, sum(run.sizes))


def measure(
    platform: Platform, recordings: Sequence[Recording]
) -> tuple[dict[Site, Timing], dict[str, float]]:
    """The kernels' timings, and runtime parameters."""
    by_trace = [list(_runs(recording, platform)) for recording in recordings]
    gaps = {
        "submit_overhead": [_submission_gaps(recording) for recording in recordings],
        "retire_overhead": [_plain_handovers(runs) for runs in by_trace],
    }
    overheads: dict[str, float] = {}
    for name, traces in gaps.items():
        # Each trace has one vote, so that one long run under pressure does not decide.
        if medians := [median(gaps) for gaps in traces if len(gaps) >= _FEWEST_FOR_A_MEDIAN]:
            overheads[name] = rounded(median(medians), 3)
    runs = [run for runs in by_trace for run in runs]
    launches = _return_launch_times(runs)
    timings: dict[Site, Timing] = {}
    for run in runs:
        # A queued kernel is already running while the driver retires the one before it.
        head_start = min(run.handover, overheads.get("retire_overhead", 0.0))
        timing = timings.setdefault(run.site, Timing(launch=launches.get(run.site, 0.0)))
        timing.samples.append(run.seconds + head_start)
    delays = _longest_delays(platform, list(timings))
    for site, timing in timings.items():
        # The runtime charges for copies itself. A sample too slow for them to explain stays.
        usual = median(timing.samples)
        timing.samples = [s for s in timing.samples if not _SLOW * usual < s < usual + delays[site]]
    return timings, overheads


def _submission_gaps(recording: Recording) -> list[float]:
    """The gaps that StarPU needed. The program's own pauses are steps of a replay."""
    times = sorted(job.submitted for _, job, _ in recording.runs() if job.submitted is not None)
    gaps = (later - earlier for earlier, later in pairwise(times))
    return [gap for gap in gaps if gap < SHORTEST_PAUSE]


def _plain_handovers(runs: list[_Run]) -> list[float]:
    """The gaps between queued kernels that hold no copy. A run with evictions gives none."""
    gaps = sorted(run.handover for run in runs if run.follows and not run.needed_copy)
    if gaps and median(gaps) > _WIDEST_SPREAD * max(gaps[len(gaps) // 10], MICROSECOND):
        return []
    return gaps


def _runs(recording: Recording, platform: Platform) -> Iterator[_Run]:
    ready = recording.ready_times()
    latest: dict[int, tuple[Execution, _Run]] = {}
    held_by: dict[int, set[int]] = {}
    for step, job, execution in sorted(recording.runs(), key=lambda entry: entry[2].start):
        run = _Run(site_of(execution, recording, platform), execution.end - execution.start)
        for handle, mode in zip(job.handles, execution.modes, strict=True):
            nodes = held_by.setdefault(handle, {0})
            run.needed_copy |= bool(mode & READ) and execution.node not in nodes
            held_by[handle] = {execution.node} if mode & WRITE else nodes | {execution.node}
        if recording.family(job) == "gpu":
            before = latest.get(execution.worker)
            if before and ready[step] <= before[0].start:
                run.follows = before[1]
                run.handover = max(execution.start - before[0].end, 0.0)
            latest[execution.worker] = (execution, run)
        yield run


def _return_launch_times(runs: list[_Run]) -> dict[Site, float]:
    """Finds the slow launches, and moves their time from the kernels before them to their own.

    No kernel seems shorter than the launch behind it. So a launch shows where everything
    ahead of it lasts at least so long, even a kernel that is otherwise much shorter.
    """
    durations: dict[tuple[Site, Site], list[float]] = {}
    for run in runs:
        if run.follows:
            durations.setdefault((run.follows.site, run.site), []).append(run.follows.seconds)
    typical = {pair: median(s) for pair, s in durations.items() if len(s) >= _FEWEST_FOR_A_MEDIAN}
    alone: dict[Site, float] = {}
    bounds: dict[Site, float] = {}
    for (ahead, behind), seconds in typical.items():
        alone[ahead] = min(seconds, alone.get(ahead, seconds))
        bounds[behind] = min(seconds, bounds.get(behind, seconds))
    launches = {
        behind: bounds[behind] for ahead, behind in typical if bounds[behind] > _SLOW * alone[ahead]
    }
    moves = [
        (held, run, max(held.seconds - alone[held.site], 0.0))
        for run in runs
        if (held := run.follows) and alone.get(held.site, math.inf) < launches.get(run.site, 0.0)
    ]
    for held, launched, seconds in moves:
        held.seconds -= seconds
        launched.seconds += seconds
    return launches


def _longest_delays(platform: Platform, sites: list[Site]) -> dict[Site, float]:
    """How late a driver can stamp a kernel's end, after issuing all the copies that it may."""
    parameters = resolve_runtime(platform.runtime, RuntimeChoice())
    copies = parameters.fetches_in_flight + parameters.prefetches_in_flight
    network = build_network(platform)
    uploads = {gpu.name: network.routes[0, 1 + n] for n, gpu in enumerate(platform.gpus)}
    return {
        site: copies * site.size / network.bandwidth(uploads[site.device])
        if site.device in uploads
        else 0.0
        for site in sites
    }
