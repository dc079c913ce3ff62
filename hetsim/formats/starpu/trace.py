"""A recorded `tasks.rec`, as a program that any scheduler can run again on any platform."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from heapq import heappop, heappush
from pathlib import Path
from statistics import fmean, median

from hetsim.core.errors import InputError, suggest, warn
from hetsim.core.graph import TaskGraph
from hetsim.core.program import Action, Directive, Kernel, Step, Task
from hetsim.core.units import format_time
from hetsim.formats.starpu.handles import Handles
from hetsim.formats.starpu.jobs import (
    CALLBACK_RELEASE,
    Job,
    gpu_nodes,
    read_jobs,
    read_registrations,
)
from hetsim.formats.starpu.pauses import SHORTEST_WAIT, Pause
from hetsim.formats.starpu.program import program_of
from hetsim.formats.starpu.recording import KernelKey, Recording, kernel_key
from hetsim.formats.starpu.renamed_models import current_name
from hetsim.formats.starpu.replay_check import check_replay

DURATIONS = ("models", "trace")
_EMPTY_KERNEL = 1e-6  # No real kernel is stamped as taking fewer seconds.
_MOST_CALLBACK_THREADS = 32
_NOTABLE_HOST_TIME = 0.05  # of the recorded time


def read_trace(path: Path, durations: str = "models") -> TaskGraph:
    """With `durations="trace"` each task lasts what it did; else the platform's models decide."""
    if durations not in DURATIONS:
        raise InputError(f"unknown durations '{durations}'", fix=suggest(durations, DURATIONS))
    recording = read_recording(path)
    for remark in (*recording.remarks, *check_replay(recording)):
        warn(f"{path}: {remark}")
    if durations == "trace":
        for (step, _, run), task in zip(recording.runs(), recording.graph.tasks(), strict=True):
            time = task.kernel.recorded_time | {recording.family(run): run.end - run.start}
            task.kernel = replace(task.kernel, time=time)
            recording.graph.steps[step] = task
    return recording.graph


def read_recording(path: Path) -> Recording:
    jobs, remarks = read_jobs(path)
    graph = TaskGraph(path.resolve().parent.name if path.name.startswith("tasks.") else path.name)
    graph.file = str(path)
    recording = Recording(graph, gpu_nodes(jobs), remarks=remarks)
    program, ends = program_of(jobs, graph.file)
    handles, kernels = Handles(graph, read_registrations(path)), _kernels(jobs, recording)
    for symbol, _, _ in kernels:
        if current_name(symbol) != symbol:
            graph.model_names[symbol] = symbol, current_name(symbol)
    builder = _Builder(recording, handles, kernels, ends)
    for entry in program:
        if isinstance(entry, Pause):
            builder.add_pause(entry)
        else:
            builder.add_job(entry)
    remarks += _lost_order([job for _, job, _ in recording.runs()], handles.unordered)
    remarks += _inferred_pauses([each for each in program if isinstance(each, Pause)], recording)
    return recording


class _Builder:
    """Turns jobs and pauses into steps. The program itself is host thread 0."""

    def __init__(
        self,
        recording: Recording,
        handles: Handles,
        kernels: Mapping[KernelKey, Kernel],
        ends: Mapping[int, float],
    ) -> None:
        self._recording = recording
        self._handles = handles
        self._kernels = kernels
        self._ends = ends
        self._step_of: dict[int, int] = {}  # by a job's line, unless that job orders nothing
        self._host_time = 0.0  # which the next step takes before it is submitted
        self._resumed = 0.0  # when the last pause ended
        self._callback_threads: list[tuple[float, int]] = []  # a heap, by when each is free

    def add_pause(self, pause: Pause) -> None:
        if pause.waits_for_all:
            self._append(Directive(Action.WAIT), None, pause.start)
        elif pause.awaited and pause.awaited.line in self._step_of:
            step = Directive(Action.SYNC, asynchronous=False)
            step.after, step.line = (self._step_of[pause.awaited.line],), pause.awaited.line
            self._append(step, None, pause.start)
        self._host_time += pause.host_time
        self._resumed = pause.end

    def add_job(self, job: Job) -> None:
        step_of = self._step_of
        after = tuple(dict.fromkeys(step_of[j.line] for j in job.after if j.line in step_of))
        step: Step
        if run := job.execution:
            operands = self._handles.operands(job, run)
            step = Task(self._kernels[kernel_key(run)], operands, run.modes, job.priority)
            step.name = f"{run.model}#{job.id}"
        elif job.is_hint:
            data = [self._handles.current(address) for address in job.handles]
            if not data or None in data:
                return  # No task has used it, so there is nothing to release.
            step = Directive(Action.HINT, tuple(datum for datum in data if datum is not None))
        elif job.name == CALLBACK_RELEASE and self._add_hold(job, after):
            return
        elif len(after) > 1:
            step = Directive(Action.SYNC)
        else:
            if after:
                step_of[job.line] = after[0]
            return
        step.after, step.line = after, job.line
        step_of[job.line] = self._append(step, job, job.submitted or 0.0)

    def _add_hold(self, release: Job, after: tuple[int, ...]) -> bool:
        """Replays on another thread the time for which a callback held data, if it is long."""
        released = release.submitted or 0.0
        # If the data was free, no request is submitted, and the program runs the callback itself.
        acquired = max(
            (self._ends[job.line] for job in release.after if job.submitted), default=0.0
        )
        if not acquired or released - acquired < SHORTEST_WAIT:
            return False
        threads = self._callback_threads
        is_free = threads and (threads[0][0] <= acquired or len(threads) == _MOST_CALLBACK_THREADS)
        thread = heappop(threads)[1] if is_free else len(threads) + 1
        heappush(threads, (released, thread))
        request, grant, end = (Directive(Action.SYNC, (), "", a) for a in (None, False, None))
        request.after = after
        grant.after = (self._append(request, None, 0.0),)
        grant.thread = end.thread = thread
        end.after = (self._recording.append(grant, None, acquired),)
        end.host_time, end.line = released - acquired, release.line
        self._step_of[release.line] = self._recording.append(end, release, released)
        return True

    def _append(self, step: Step, job: Job | None, submitted: float) -> int:
        """A job that was submitted before what it waits for comes after that one's pause."""
        step.host_time, self._host_time = self._host_time, 0.0
        return self._recording.append(step, job, max(submitted, self._resumed))


def _kernels(jobs: list[Job], recording: Recording) -> dict[KernelKey, Kernel]:
    times: dict[KernelKey, dict[str, list[float]]] = {}
    flops: dict[KernelKey, float] = {}
    for run in (job.execution for job in jobs if job.execution):
        key = kernel_key(run)
        times.setdefault(key, {}).setdefault(recording.family(run), []).append(run.end - run.start)
        flops.setdefault(key, run.flops)
    return {
        key: Kernel(key[0], flops=flops[key], footprint=key[1], recorded_time=_means(by_family))
        for key, by_family in times.items()
    }


def _means(by_family: dict[str, list[float]]) -> dict[str, float]:
    """A kernel that does nothing can do so anywhere."""
    means = {family: fmean(seconds) for family, seconds in by_family.items()}
    is_empty = all(median(seconds) < _EMPTY_KERNEL for seconds in by_family.values())
    return {"cpu": 0.0, "gpu": 0.0} | means if is_empty else means


def _lost_order(kernels: list[Job], unordered: list[Job]) -> Iterator[str]:
    no_edges = not any(job.after for job in kernels) and len(kernels) > 1
    if any(job.tagged for job in (kernels if no_edges else unordered)):
        yield (
            "this program uses tags, and tasks.rec does not record dependencies between tags. "
            "Tasks that share data keep the order in which they ran; any other order that "
            "tags imposed is lost, so the replay may be faster than the program can be."
        )
    elif unordered:
        yield (
            f"{len(unordered):,} tasks, such as job {unordered[0].id}, use the data of earlier "
            "ones without a recorded dependency. They keep the order in which they ran."
        )


def _inferred_pauses(pauses: list[Pause], recording: Recording) -> Iterator[str]:
    for_all = sum(pause.waits_for_all for pause in pauses)
    for_one = sum(bool(pause.awaited and pause.awaited.execution) for pause in pauses)
    host_time = sum(pause.host_time for pause in pauses)
    recorded = max(run.end for _, _, run in recording.runs()) - recording.origin
    parts = [
        f"{what} {'once' if count == 1 else f'{count:,} times'}"
        for what, count in (("waits for all tasks", for_all), ("waits for one task", for_one))
        if count
    ]
    if host_time > _NOTABLE_HOST_TIME * recorded:
        parts.append(f"does {format_time(host_time)} of its own work, on any machine")
    if parts:
        yield (
            "a trace does not say why its program paused between submissions. Going by the times, "
            f"in the replay it {', and '.join(parts)}."
        )
