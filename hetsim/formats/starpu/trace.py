"""A recorded `tasks.rec`, as a program that any scheduler can run again on any platform."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from statistics import fmean, median

from hetsim.core.dependencies import AccessHistory, predecessors
from hetsim.core.errors import InputError, suggest, warn
from hetsim.core.graph import TaskGraph
from hetsim.core.program import SCRATCH, Action, Directive, Kernel, Step, Task
from hetsim.formats.ordering import dependency_order
from hetsim.formats.starpu.handles import Handles
from hetsim.formats.starpu.jobs import Execution, Job, gpu_nodes, read_jobs, read_registrations

DURATIONS = ("models", "trace")
# A pause in submission counts as a wait only if it is this many times the usual gap.
_PAUSE_FACTOR = 20
_EMPTY_KERNEL = 1e-6  # seconds; no real kernel is stamped as quicker

KernelKey = tuple[str, str, tuple[int, ...]]


@dataclass(frozen=True)
class Recording:
    graph: TaskGraph
    jobs: list[Job | None]  # by step; a wait has no record
    gpu_nodes: set[int]
    remarks: list[str]  # what a replay has to guess

    def runs(self) -> Iterator[tuple[int, Job, Execution]]:
        """The kernels, each with its step."""
        for step, job in enumerate(self.jobs):
            if job is not None and job.execution is not None:
                yield step, job, job.execution

    def ready_times(self) -> list[float]:
        """By step: when it had been submitted and all that it waits for had ended."""
        ready: list[float] = []
        ends: list[float] = []
        last_end = 0.0
        for job, earlier in zip(self.jobs, predecessors(self.graph), strict=True):
            time = max([(job.submitted or 0.0) if job else last_end, *(ends[e] for e in earlier)])
            run = job.execution if job else None
            ready.append(min(time, run.start) if run else time)
            ends.append(run.end if run else time)
            last_end = max(last_end, ends[-1])
        return ready

    def family(self, run: Execution) -> str:
        return "gpu" if run.node in self.gpu_nodes else "cpu"


def kernel_key(run: Execution) -> KernelKey:
    return run.model, run.footprint, run.sizes


def read_trace(path: Path, durations: str = "models") -> TaskGraph:
    """With `durations="trace"` each task lasts what it did; else the platform's models decide."""
    if durations not in DURATIONS:
        raise InputError(f"unknown durations '{durations}'", fix=suggest(durations, DURATIONS))
    recording = read_recording(path)
    for remark in recording.remarks:
        warn(f"{path}: {remark}")
    if durations == "trace":
        for (step, _, run), task in zip(recording.runs(), recording.graph.tasks(), strict=True):
            time = task.kernel.recorded_time | {recording.family(run): run.end - run.start}
            task.kernel = replace(task.kernel, time=time)
            recording.graph.steps[step] = task
    return recording.graph


def read_recording(path: Path) -> Recording:
    jobs = read_jobs(path)
    graph = TaskGraph(path.resolve().parent.name if path.name.startswith("tasks.") else path.name)
    graph.file = str(path)
    recording = Recording(graph, [], gpu_nodes(jobs), [])
    handles = Handles(graph, read_registrations(path))
    kernels = _kernels(jobs, recording)
    program = _program_order(jobs, graph.file)
    waits = _waits(program)
    # By a job's line: the step that stands for it, unless it orders nothing.
    step_of: dict[int, int] = {}
    for job in program:
        if job.line in waits:
            graph.append(Directive(Action.WAIT))
            recording.jobs.append(None)
        after = tuple(dict.fromkeys(step_of[j.line] for j in job.after if j.line in step_of))
        step: Step
        if run := job.execution:
            operands = handles.operands(job, run)
            step = Task(kernels[kernel_key(run)], operands, run.modes, job.priority)
            step.name = f"{run.model}#{job.id}"
        elif job.is_hint:
            data = [handles.current(address) for address in job.handles]
            if not data or None in data:
                continue  # no task has used it, so there is nothing to release
            step = Directive(Action.HINT, tuple(datum for datum in data if datum is not None))
        elif len(after) > 1:
            step = Directive(Action.SYNC)
        else:
            if after:
                step_of[job.line] = after[0]
            continue
        step.after, step.line = after, job.line
        step_of[job.line] = graph.append(step)
        recording.jobs.append(job)
    recording.remarks.extend(_remarks(program, handles.unordered, len(waits)))
    return recording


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


def _program_order(jobs: list[Job], file: str) -> list[Job]:
    """Submission order, except that whatever a job had to wait for comes before it.

    That includes tasks that used its data first without any recorded edge, as under tags.
    Dependencies inferred from this order then agree with the run. StarPU's own jobs appear
    only where a kernel waits for them.
    """
    submitted = [job for job in jobs if job.execution or job.is_hint]
    if all(job.order is not None for job in submitted):
        submitted.sort(key=lambda job: job.order or 0)
    else:
        submitted.sort(key=lambda job: job.submitted or 0.0)
    ordered = submitted + [job for job in jobs if not (job.execution or job.is_hint)]
    position = {job.line: index for index, job in enumerate(ordered)}
    earlier = [[position[other.line] for other in job.after] for job in ordered]
    runs = [(job.execution, index) for index, job in enumerate(submitted) if job.execution]
    histories: dict[int, AccessHistory] = {}
    for run, index in sorted(runs, key=lambda pair: (pair[0].start, pair[0].end)):
        for address, mode in zip(ordered[index].handles, run.modes, strict=True):
            if mode != SCRATCH:
                first = histories.setdefault(address, AccessHistory()).access(index, mode)
                earlier[index].extend(other for other in first if other > index)
    names, lines = (f"job {job.id}" for job in ordered), (job.line for job in ordered)
    order = dependency_order(file, zip(names, lines, earlier, strict=True))
    while order[-1] >= len(submitted):
        order.pop()
    return [ordered[index] for index in order]


def _waits(program: list[Job]) -> set[int]:
    """The lines of the kernels before which the program evidently waited for all earlier ones.

    It had tasks running, fell silent until the last of them ended, and only then went on.
    """
    kernels = [(job.submitted or 0.0, job.line, job.execution) for job in program if job.execution]
    if len(kernels) < 3:
        return set()
    usual_gap = median(abs(later[0] - earlier[0]) for earlier, later in pairwise(kernels))
    waits = set()
    last_end = next_to_last_end = 0.0
    for (before, _, run), (submitted, line, _) in pairwise(kernels):
        next_to_last_end, last_end = sorted((next_to_last_end, last_end, run.end))[1:]
        silent = submitted - before > _PAUSE_FACTOR * usual_gap > 0
        if silent and before < next_to_last_end and last_end <= submitted:
            waits.add(line)
    return waits


def _remarks(program: list[Job], unordered: list[Job], waits: int) -> Iterator[str]:
    kernels = [job for job in program if job.execution]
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
    if waits:
        yield (
            f"at {waits:,} points the program submitted nothing until all its tasks had ended. "
            "A trace records no waits; the replay takes these to be waits for all tasks."
        )
