"""What a host thread's time between two steps went on: launches, operators, work, the profiler."""

import re
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from hetsim.core.groups import groups
from hetsim.core.replay import RecordedProgram
from hetsim.core.step_kinds import WORK, HostMemory, Kind, SpanKind, of_kind
from hetsim.core.table import Rows
from hetsim.core.trace import Trace, looked_up
from hetsim.traces.end_to_end import EndToEnd
from hetsim.traces.spans import covered, named, within
from hetsim.traces.stalls import lone_stalls, named_by_their_work
from hetsim.traces.streams import previous_in_group
from hetsim.traces.window import Window

Floats = NDArray[np.float64]

_ENOUGH_LAUNCHES = 100  # to judge how even they are
# CUPTI lists these as overhead, but the program would have them without a profiler too.
_NOT_THE_PROFILER = re.compile(
    "Command Buffer Full|(Module|Function) Loading|^dl(open|close)|JIT|Driver Compiler"
)


def with_host_time_divided(window: Window, program: RecordedProgram) -> RecordedProgram:
    trace, steps, assumed = window.trace, program.steps, program.assumptions
    calls = trace.calls
    issuing = np.zeros(len(calls), bool)
    issuing[steps["call"][of_kind(steps, *WORK) & (steps["call"] >= 0)]] = True
    own = [
        n
        for n in np.unique(trace.overheads["name"])
        if not _NOT_THE_PROFILER.search(trace.names[n])
    ]
    overheads = trace.overheads[np.isin(trace.overheads["name"], own)]
    generated = named(trace, lambda name: name.startswith("triton_"), SpanKind.OPERATOR)
    axis = EndToEnd(steps, [calls, trace.spans, overheads])
    rows, periods = axis.steps, axis.periods
    operators = axis.of(trace.spans_of(SpanKind.OPERATOR))
    made, profiler = axis.of(named_by_their_work(trace)), axis.of(overheads)
    stated, estimated = np.zeros(len(steps)), np.zeros(len(steps))
    steps["launch_time"][rows] = covered(axis.of(calls[issuing]), periods)
    steps["own_work"][rows] = _own_work(
        [made, operators, profiler, axis.extents], periods, assumed.long_stretch
    )
    stated[rows] = covered(profiler, periods)
    stalls, is_first_pass = lone_stalls(operators, made, assumed.long_stretch)
    is_pause = is_first_pass & (stalls["end"] - stalls["start"] < assumed.longest_pause)
    is_pause &= trace.tool == "PyTorch"
    for column, chosen in (("pause", is_pause), ("stall", ~is_pause)):
        steps[column][rows] = np.minimum(covered(stalls[chosen], periods), steps["own_work"][rows])
    estimated[rows] = program.launch_cost * (
        axis.summed(calls, assumed.cost_per_call * _intercepted_calls(trace))
        + axis.summed(trace.spans_of(SpanKind.OPERATOR), assumed.cost_per_operator)
        + axis.summed(trace.spans[generated], assumed.cost_per_triton_kernel)
        + axis.summed(trace.spans_of(SpanKind.FRAME, SpanKind.MODULE), assumed.cost_per_frame)
    )
    # A kernel that was queued in time follows the one before it a little later when it is traced.
    is_queued = steps["submitted"] < looked_up(steps["end"], previous_in_group(steps["stream"]), 0)
    is_queued &= program.of_kind(Kind.KERNEL)
    steps["delay_overhead"][is_queued] = np.minimum(
        steps["delay"][is_queued], assumed.cost_per_kernel
    )
    stated += steps["pause"]
    if window.is_first and trace.tool == "PyTorch":
        stated += _warming_up(window, program)
    stated = np.minimum(stated, steps["host_time"])
    steps["own_work"] = np.maximum(steps["own_work"] - stated, 0)
    rest = steps["host_time"] - stated
    # A loader runs many operators and launches nothing, so its stretch is long and all theirs.
    longest = np.where(
        program.of_kind(Kind.LOADING), np.inf, assumed.longest_dispatch * program.launch_cost
    )
    dispatch = np.clip(rest - steps["own_work"], 0, longest) * ~program.of_kind(Kind.ALLOCATION)
    estimated += _slowdown(program) * dispatch
    # Events that lie close together for long come from a tight loop, where they cost far less.
    most = np.where(rest > assumed.long_stretch, assumed.most_overhead, 1)
    steps["overhead"] = stated + np.minimum(estimated, most * rest)
    is_whole = program.of_kind(Kind.LOADING, Kind.ALLOCATION)
    steps["own_work"][is_whole] = rest[is_whole]
    return replace(program, steps=steps)


def _slowdown(program: RecordedProgram) -> float:
    """The share of the host's dispatching that is due to the profiler's use of its caches.

    It is larger where those caches are often cold, as when threads take turns. Launches then
    take uneven times.
    """
    steps, assumed = program.steps, program.assumptions
    launches = steps["launch_time"][(steps["kind"] == Kind.KERNEL) & (steps["launch_time"] > 0)]
    if len(launches) < _ENOUGH_LAUNCHES:
        return assumed.slowdown
    usual, longest = np.quantile(launches, [0.25, 0.98])
    unevenness = np.minimum(launches, longest).mean() / max(usual, program.launch_cost)
    return float(
        1
        - (1 - assumed.slowdown)
        / max(unevenness / assumed.even_launches, 1) ** assumed.cold_exponent
    )


def _intercepted_calls(trace: Trace) -> Floats:
    """By call: it and the unrecorded ones before it, which show as a jump in correlation ids."""
    calls = trace.calls
    counts = np.ones(len(calls))
    process = np.array([thread.process for thread in trace.threads], int)[calls["thread"]]
    for rows in groups(process).values():
        ids = np.maximum.accumulate(calls["correlation"][rows])
        counts[rows[1:]] = np.clip(np.diff(ids), 1, 200)
    return counts


def _warming_up(window: Window, program: RecordedProgram) -> Floats:
    """PyTorch's profiler is slow the first time that it records a launch, a wait or a range."""
    steps, cost, assumed = program.steps, program.launch_cost, program.assumptions
    excess = np.zeros(len(steps))
    first = np.argmax(of_kind(steps, *WORK) & (steps["call"] >= 0))
    if steps["kind"][0] == Kind.SYNCHRONISATION:
        steps["delay_overhead"][0] = np.clip(steps["delay"][0] - cost, 0, assumed.first_launch)
    excess[first] = np.clip(steps["launch_time"][first] - cost, 0, assumed.first_launch)
    if steps["memory"][first] == HostMemory.PAGEABLE:  # The call blocks, so its cost is a delay.
        steps["delay_overhead"][first] = min(steps["delay"][first], assumed.first_launch)
    if not len(window.trace.spans_of(SpanKind.RANGE)):  # It then also stalls before that launch.
        excess[first] += min(steps["own_work"][first], assumed.first_stall * cost)
    for thread in window.ends:
        excess[np.flatnonzero(steps["thread"] == thread)[[0, -1]]] += assumed.first_range * cost
    return excess


def _own_work(tables: list[Rows], periods: Floats, long_stretch: float) -> Floats:
    stamps = [rows[key] for rows in tables for key in ("start", "end")]
    marks = np.sort(np.concatenate(stamps))
    long = np.flatnonzero(np.diff(marks) > long_stretch)
    return within(marks[long], marks[long + 1], periods)
