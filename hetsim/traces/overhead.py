"""Taking the profiler's own cost out of a recorded program."""

from collections.abc import Generator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hetsim.core.errors import warn
from hetsim.core.replay import RecordedProgram
from hetsim.core.step_kinds import WAITS, HostMemory, Kind, of_kind
from hetsim.core.step_time import Moments, steady_steps, step_times
from hetsim.core.units import format_time
from hetsim.traces.streams import previous_in_group

Floats = NDArray[np.float64]

# The assumptions that `unprofiled` fits, and the most by which it may multiply or divide each.
_FITTED = {
    "overhead_factor": 20,
    "pageable_factor": 3,
    "host_factor": 10,
    "gpu_factor": 1.25,
    "stall_factor": 100,
}
_MOST_ADJUSTMENT = np.log(list(_FITTED.values()))
# A step that keeps less than this share of its time is mostly the profiler's own, stated events.
_ALL_BUT_OVERHEAD = 0.2


def corrected(program: RecordedProgram, factors: Floats | float = 1.0) -> RecordedProgram:
    """The program without its overhead. `factors` multiply the assumptions in `_FITTED`."""
    _, pageable, host, gpu, stalls = _factors(program) * factors
    steps = program.steps.copy("host_time", "launch_time", "own_work", "delay", "duration", "end")
    steps["host_time"], kept = corrected_host_time(program, factors)
    steps["launch_time"] *= kept
    steps["own_work"] -= np.minimum(steps["stall"], steps["own_work"]) * (1 - stalls)
    steps["own_work"] = np.minimum(host * steps["own_work"], steps["host_time"])
    steps["delay"] -= steps["delay_overhead"]
    scale = np.where(steps["memory"] == HostMemory.PAGEABLE, pageable, gpu)
    steps["duration"] *= scale
    # The length of an activity as recorded is read only by `length_of`.
    steps["end"] = steps["start"] + (steps["end"] - steps["start"]) * scale
    return replace(program, steps=steps)


def corrected_host_time(
    program: RecordedProgram, factors: Floats | float = 1.0
) -> tuple[Floats, Floats]:
    """That column of `corrected`, and what each step keeps of the time that is no stall."""
    overhead, _, host, _, stalls = _factors(program) * factors
    steps = program.steps
    recorded = steps["host_time"] - np.minimum(steps["stall"], steps["own_work"]) * (1 - stalls)
    # Scaling the overhead up approaches all of a step's host time, and never passes it.
    kept = (1 - steps["overhead"] / np.maximum(recorded, 1e-12)).clip(0, 1)
    kept = host * np.where(kept > _ALL_BUT_OVERHEAD, kept**overhead, kept)
    return recorded * kept, kept


def _factors(program: RecordedProgram) -> Floats:
    return np.array([getattr(program.assumptions, name) for name in _FITTED])


def length_of(*programs: RecordedProgram, starts: Sequence[float] = (0.0,)) -> float:
    """Of one program, or of a job's ranks, each of which begins at one of `starts`."""
    return max(float(end.max(initial=0)) for _, end in earliest_times(programs, starts))


def step_of(*programs: RecordedProgram, starts: Sequence[float] = (0.0,)) -> float:
    """Likewise, the steady time of a step of its loop, or 0 if it has none."""
    submitted, end = map(np.concatenate, zip(*earliest_times(programs, starts), strict=True))
    kind = np.concatenate([each.steps["kind"] for each in programs])
    lengths = np.concatenate([each.steps["end"] - each.steps["start"] for each in programs])
    times = step_times(Moments(kind, submitted, end - lengths, end))
    return times.steady if times else 0.0


def earliest_times(
    programs: Sequence[RecordedProgram], starts: Sequence[float] = (0.0,)
) -> list[tuple[Floats, Floats]]:
    """When each step is submitted and ends, if each lasts as it did. It needs no platform.

    Each rank is followed up to its next collective, and goes on once all have arrived there.
    """
    is_job = len(programs) > 1
    meetings = np.concatenate([each.steps["meeting"] for each in programs])
    missing = np.bincount(meetings).tolist()
    found: list[tuple[Floats, Floats]] = [(np.zeros(0), np.zeros(0))] * len(programs)
    walks = [_walk(each, start, is_job) for each, start in zip(programs, starts, strict=True)]
    arrived: dict[int, dict[int, float]] = {}  # by meeting and rank
    going: dict[int, Any] = dict.fromkeys(range(len(walks)))  # by rank, when it may go on
    while going or arrived:
        if not going:  # Ranks may issue collectives to two streams in different orders.
            going = arrived.pop(next(iter(arrived)))
        rank, time = going.popitem()
        try:
            meeting, time = walks[rank].send(time)
        except StopIteration as stop:
            found[rank] = stop.value
            continue
        arrived.setdefault(meeting, {})[rank] = time
        missing[meeting] -= 1
        if not missing[meeting]:
            going |= dict.fromkeys(arrived[meeting], max(arrived.pop(meeting).values()))
    return found


def _walk(
    program: RecordedProgram, start: float, is_job: bool
) -> Generator[tuple[int, float], float, tuple[Floats, Floats]]:
    """Yields each collective's meeting with its arrival there, and is sent the last rank's."""
    steps, edges = program.steps, program.edges
    edges = edges[np.argsort(edges[:, 0], kind="stable")]
    stops = np.searchsorted(edges[:, 0], np.arange(len(steps)), "right")
    earlier = edges[:, 1].tolist()
    meets = program.of_kind(Kind.COLLECTIVE) & is_job
    lengths = np.where(
        meets, steps["others_late"] + steps["duration"], steps["end"] - steps["start"]
    )
    columns = (
        steps["thread"],
        steps["host_time"],
        previous_in_group(steps["stream"]),
        steps["delay"],
        lengths,
        of_kind(steps, *WAITS),
        steps["meeting"] * meets,
        stops,
    )
    free, ends, edge = [start] * len(program.threads), [0.0] * (len(steps) + 1), 0
    submitted = [0.0] * len(steps)
    rows = zip(*(column.copy().data for column in columns), strict=True)
    for step, (thread, host_time, previous, delay, length, blocks, meeting, stop) in enumerate(
        rows
    ):
        ready = free[thread] = submitted[step] = free[thread] + host_time
        if ends[previous] > ready:
            ready = ends[previous]
        while edge < stop:
            ready = max(ready, ends[earlier[edge]])
            edge += 1
        ends[step] = length + ((yield meeting, ready + delay) if meeting else ready + delay)
        if blocks:
            free[thread] = ends[step]
    return np.array(submitted), np.array(ends[:-1])


def _with_loading(program: RecordedProgram, seconds: float) -> RecordedProgram:
    """Scales the loading of batches in place, so that a steady step has so many seconds of it."""
    if not seconds:
        return program
    steps, loading = program.steps, program.of_kind(Kind.LOADING)
    is_steady, count = steady_steps(steps["kind"])
    if total := steps["host_time"][loading & is_steady].sum():
        steps["host_time"][loading] *= seconds * count / total
        steps["own_work"][loading] = steps["host_time"][loading]
    return program


def settled(
    programs: Sequence[RecordedProgram],
    starts: Sequence[float],
    unprofiled: float,
    *,
    is_step: bool,
    loading: Sequence[float],
) -> list[RecordedProgram]:
    """The one correction of all ranks under which the job, or a step of it, takes `unprofiled`.

    The estimate's error is spread as a least-squares fit would: most goes to what is least
    certain, among the things that the program's time depends on. `loading` gives each rank's
    measured time a step in its DataLoader, or 0.
    """

    measure, key, what = (
        (step_of, "unprofiled_step", "step") if is_step else (length_of, "unprofiled", "range")
    )

    def adjusted(logs: Floats) -> list[RecordedProgram]:
        factors = np.exp(logs.clip(-_MOST_ADJUSTMENT, _MOST_ADJUSTMENT))
        return [
            _with_loading(corrected(each, factors), seconds)
            for each, seconds in zip(programs, loading, strict=True)
        ]

    def length(logs: Floats) -> float:
        return measure(*adjusted(logs), starts=starts)

    spread = {each.name: each.spread for each in programs[0].assumptions.listed()}
    variances = np.array([spread[name] for name in _FITTED]) ** 2
    logs, nudge = np.zeros(len(_FITTED)), 0.05
    for _ in range(24):
        now = length(logs)
        if abs(now - unprofiled) <= 1e-3 * unprofiled:
            break
        slopes = np.array([length(logs + nudge * unit) - now for unit in np.eye(len(logs))]) / nudge
        slopes[np.abs(logs) >= _MOST_ADJUSTMENT] = 0
        direction = variances * slopes
        if not direction.any():
            break
        change = direction * (unprofiled - now) / (direction @ slopes)
        change /= max(1, 2 * np.abs(change).max())  # The slopes hold only nearby.
        logs = (logs + change).clip(-_MOST_ADJUSTMENT, _MOST_ADJUSTMENT)
    result = adjusted(logs)
    if abs((reached := measure(*result, starts=starts)) - unprofiled) > 0.02 * unprofiled:
        warn(
            f"no cost of the profiler explains `{key}: {format_time(unprofiled)}`, and the "
            f"nearest is {format_time(reached)}; check that it is the time of the same {what}"
        )
    return result
