"""A recorded program as if it had been changed. Each rewrite returns a changed copy.

No step is ever removed: it becomes a marker, which keeps its thread's own time and its place.
"""

from dataclasses import replace
from typing import Final

import numpy as np
from numpy.typing import NDArray

from hetsim.core.profile import HostMemory, Kind, Table
from hetsim.core.replay import SMALL_COPY, RecordedProgram, Rewrite
from hetsim.planning.profiles.cold_caches import warm_after
from hetsim.planning.profiles.editing import as_markers, latest_where, pairs, with_waits
from hetsim.planning.profiles.host_time import GRAPH_LAUNCH
from hetsim.planning.profiles.round_trips import Transfers, round_trips
from hetsim.planning.profiles.streams import Ints, groups, previous_in_group

Mask = NDArray[np.bool_]

# From one kernel of a CUDA graph to the next. Five programs on an H100 gave 0.11 to 0.37 us.
GRAPH_GAP: Final = 0.15e-6
_CAPTURED_PREPARATION = 1e-3  # seconds of operators before a graph's first launch that it replaces
_FIRST_DISPATCH = 10  # launches' time that it also replaces there, for what surrounds an operator
_LIKE_A_TURN = 1.5  # times the usual host time after a wait
# Waking a thread and entering PyTorch's backward pass took up to 0.6 ms, which a graph saves.
_LONGEST_HAND_OVER = 1e-3
_QUEUE_CHECK = 8  # launches from one wait for room in the queue to the next, to keep the waits few


def rewritten(program: RecordedProgram, rewrite: Rewrite) -> RecordedProgram:
    """Waits go before graphs are made, since each wait ends a graph."""
    if rewrite.keep_resident:
        program = _keep_resident(program)
    if rewrite.overlap_copies:
        program = _overlap_copies(program)
    if rewrite.drop_waits:
        program = _drop_waits(program)
    if rewrite.streams:
        program = _deal_over_streams(program, rewrite.streams)
    if rewrite.graphs:
        program = _as_graphs(program)
    return program


def gpu_of(steps: Table) -> Ints:
    return np.asarray(np.maximum(steps["source"], steps["device"]), np.int64)


def round_trip_copies(program: RecordedProgram) -> Mask:
    steps = program.steps
    columns = (steps["size"], gpu_of(steps), steps["stream"], steps["submitted"], steps["end"])
    return round_trips(program.uploads, program.downloads, Transfers(*columns))


def read_backs(program: RecordedProgram) -> Mask:
    return program.downloads & (program.steps["size"] <= SMALL_COPY)


def movable_copies(program: RecordedProgram) -> Mask:
    """A small read-back is there for the host to look at, so it is a wait and not a transfer."""
    return program.uploads | (program.downloads & ~read_backs(program))


def droppable_waits(program: RecordedProgram) -> Mask:
    """The program's end stays. So does a wait after the last launch, unless all that follows it
    is what followed the earlier ones: the rest of one turn of their loop.
    """
    steps = program.steps
    small = program.of_kind(Kind.COPY) & (steps["size"] <= SMALL_COPY)
    waits = program.of_kind(Kind.SYNCHRONISATION) | _waits_for(program, small)
    issued = np.flatnonzero(steps["kind"] <= Kind.COPY)
    last = issued.max(initial=0)
    earlier, trailing = np.flatnonzero(waits[:last]), last + np.flatnonzero(waits[last:])
    waits[trailing] = False
    if len(earlier) > 1 and len(trailing) > 1 and np.ptp(steps["thread"][trailing]) == 0:
        usual = np.median(steps["host_time"][issued[np.searchsorted(issued, earlier)]])
        rest = steps["host_time"][trailing[0] + 1 : trailing[-1] + 1].sum()
        ends_all = steps["kind"][trailing[-1]] == Kind.SYNCHRONISATION
        waits[trailing[:-1]] = ends_all and rest < _LIKE_A_TURN * usual
    return waits


def runs_of_launches(program: RecordedProgram) -> list[Ints]:
    """The steps of a process from one host wait to the next, that one included."""
    ends_run = program.of_kind(Kind.SYNCHRONISATION, Kind.BLOCKING_COPY, Kind.IMPLICIT_WAIT)
    runs = []
    for process, rows in groups(np.array(program.processes)[program.steps["thread"]]).items():
        if process >= 0:
            runs += np.split(rows, np.flatnonzero(ends_run[rows[:-1]]) + 1)
    return runs


def longest_run(program: RecordedProgram, chosen: Mask) -> int:
    """The most of these steps that have a launch of their own between two host waits."""
    launched = chosen & ~program.steps["in_graph"]
    return max((int(launched[run].sum()) for run in runs_of_launches(program)), default=0)


def with_finite_queue(program: RecordedProgram) -> RecordedProgram:
    """A thread cannot run further ahead of a stream than the driver's launch queue is deep."""
    steps, depth = program.steps, program.queue_depth
    launches = np.flatnonzero(
        (steps["kind"] <= Kind.COPY) & ~steps["in_graph"] & (steps["thread"] >= 0)
    )
    streams = [launches[group] for group in groups(steps["stream"][launches]).values()]
    full = [(rows[depth::_QUEUE_CHECK], rows[:-depth:_QUEUE_CHECK]) for rows in streams]
    if not any(len(after) for after, _ in full):
        return program
    after, awaited = (np.concatenate(column) for column in zip(*full, strict=True))
    return with_waits(program, Kind.LAUNCH_QUEUE, after, awaited)


def _waits_for(program: RecordedProgram, copies: Mask) -> Mask:
    """The waits that only finish one of these copies: its call's, and a sync right after it."""
    steps = program.steps
    is_wait = program.of_kind(Kind.BLOCKING_COPY, Kind.SYNCHRONISATION)
    before = latest_where(steps["kind"] <= Kind.COPY, steps["thread"])
    return is_wait & np.append(copies, False)[before]  # type: ignore[no-any-return]


def _drop_waits(program: RecordedProgram) -> RecordedProgram:
    """The read-backs are still made, but the host no longer prepares each one."""
    waits = droppable_waits(program)
    copies = latest_where(program.steps["kind"] <= Kind.COPY, program.steps["thread"])[waits]
    copies = np.intersect1d(copies, np.flatnonzero(read_backs(program)))
    program = as_markers(program, waits)
    steps = program.steps
    saved = np.minimum(steps["launch_time"] + program.launch_cost, steps["host_time"])[copies]
    steps["host_time"][copies] -= saved
    steps["launch_time"][copies] = 0
    return program


def _keep_resident(program: RecordedProgram) -> RecordedProgram:
    copies = round_trip_copies(program)
    program = replace(program, steps=program.steps.copy())
    warm_after(program, copies & (program.steps["memory"] == HostMemory.PAGEABLE))
    return as_markers(program, copies | _waits_for(program, copies))


def _overlap_copies(program: RecordedProgram) -> RecordedProgram:
    moved = movable_copies(program)
    program = as_markers(program, _waits_for(program, moved))
    steps, edges, uploads = program.steps, program.edges, program.uploads
    gpu, rows = gpu_of(steps), np.arange(len(steps))
    stays = (steps["stream"] >= 0) & ~moved
    stream_before = latest_where(stays, steps["stream"])
    downloads, work = moved & ~uploads, stays & (steps["kind"] <= Kind.COPY)
    # A wait for a copy was also a wait for the kernels before it on its stream.
    through = edges[moved[edges[:, 1]] & (steps["kind"][edges[:, 0]] >= Kind.SYNCHRONISATION)]
    edges = np.concatenate(
        [
            edges[~uploads[edges[:, 0]] & ~(downloads[edges[:, 1]] & work[edges[:, 0]])],
            pairs(through[:, 0], stream_before[through[:, 1]]),
            pairs(rows[downloads], stream_before[downloads]),
            pairs(rows[work | downloads], latest_where(uploads, gpu)[work | downloads]),
        ]
    )
    steps["stream"][moved] = len(program.streams) + 2 * gpu[moved] + downloads[moved]
    steps["delay"][moved] = np.minimum(steps["delay"][moved], program.launch_cost)
    added = [f"gpu{n} {way}" for n in range(gpu.max() + 1) for way in ("uploads", "downloads")]
    return replace(program, edges=edges, streams=(*program.streams, *added))


def _deal_over_streams(program: RecordedProgram, count: int) -> RecordedProgram:
    """Kernels no longer wait for each other, but keep their order with copies and host waits.

    A memset goes with the kernel after it, for which it prepares a buffer.
    """
    steps, gpu = program.steps.copy(), gpu_of(program.steps)
    dealt, is_kernel = program.of_kind(Kind.KERNEL, Kind.MEMSET), program.of_kind(Kind.KERNEL)
    rows = np.arange(len(steps))
    on_stream = steps["stream"] >= 0
    edges = np.concatenate(
        [
            program.edges,
            pairs(rows[dealt], latest_where(on_stream & ~dealt, steps["stream"])[dealt]),
            pairs(rows[~dealt], previous_in_group(steps["stream"])[~dealt]),
        ]
    )
    edges = edges[~(dealt[edges[:, 0]] & dealt[edges[:, 1]])]
    found, names = [edges], list(program.streams)
    for number, group in groups(gpu[dealt]).items():
        own = rows[dealt][group]
        kernels = own[is_kernel[own]]
        lanes = min(count, max(len(kernels), 1))
        steps["stream"][own] = len(names) + np.searchsorted(kernels, own) % lanes
        names += [f"gpu{number} new stream {lane + 1}" for lane in range(lanes)]
        # What waited for a kernel now waits for the last one of every stream, and what a kernel
        # waited for holds up the next one of every stream.
        waiting, awaited = (edges[np.isin(edges[:, end], own)] for end in (1, 0))
        padded = np.concatenate([np.full(lanes, -1), kernels, np.full(lanes, -1)])
        last = np.searchsorted(kernels, waiting[:, 1], "right") + lanes - 1
        awaited = awaited[np.unique(awaited[:, 1], return_index=True)[1]]
        first = np.searchsorted(kernels, awaited[:, 0]) + lanes
        for lane in range(lanes):
            found.append(pairs(waiting[:, 0], padded[last - lane]))
            found.append(pairs(padded[first + lane], awaited[:, 1]))
    steps["delay"][dealt] = np.minimum(steps["delay"][dealt], program.launch_cost)
    edges = np.concatenate(found)
    program = replace(
        program, steps=steps, edges=edges[edges[:, 0] > edges[:, 1]], streams=tuple(names)
    )
    return as_markers(program, program.of_kind(Kind.LAUNCH_QUEUE))


def _as_graphs(program: RecordedProgram) -> RecordedProgram:
    """One launch replaces the host's time in a run. Its own long work stays, after that launch."""
    program = as_markers(program, program.of_kind(Kind.LAUNCH_QUEUE))
    steps = program.steps
    issued = steps["kind"] <= Kind.COPY
    host_time, launch_time, own_work = steps["host_time"], steps["launch_time"], steps["own_work"]
    is_woken = np.append(program.of_kind(Kind.THREAD), False)[previous_in_group(steps["thread"])]
    own_work[is_woken & (own_work < _LONGEST_HAND_OVER)] = 0
    launch = GRAPH_LAUNCH * program.launch_cost
    for run in runs_of_launches(program):
        launches = run[issued[run]]
        if np.count_nonzero(~steps["in_graph"][launches]) < 2:
            continue
        first, last = launches[0], launches[-1]
        within = run[(run > first) & (run <= last)]
        captured = min(steps["operator_time"][first], _CAPTURED_PREPARATION)
        captured = max(captured, launch_time[first]) + _FIRST_DISPATCH * program.launch_cost
        left = max(host_time[first] - captured, own_work[first])
        host_time[first], launch_time[first] = left + launch, launch
        host_time[within] = launch_time[within] = 0
        later = run[run > last]
        if len(later):
            host_time[later[0]] += own_work[within].sum()
        else:
            host_time[last] = own_work[within].sum()
        steps["delay"][launches[1:]] = np.minimum(steps["delay"][launches[1:]], GRAPH_GAP)
        steps["in_graph"][launches[1:]] = True
    return program
