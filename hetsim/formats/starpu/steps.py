"""Turns a trace's jobs and pauses into the steps of a graph."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from heapq import heappop, heappush

from hetsim.core.program import Action, Directive, Kernel, Step, Task
from hetsim.formats.starpu.handles import Handles
from hetsim.formats.starpu.jobs import Job
from hetsim.formats.starpu.pauses import SHORTEST_WAIT, Pause
from hetsim.formats.starpu.recording import KernelKey, Recording, kernel_key

_MOST_CALLBACK_THREADS = 32


@dataclass
class _Submitter:
    """The program's own thread, on one rank."""

    host_time: float = 0.0  # which its next step takes before it is submitted
    resumed: float = 0.0  # when its last pause ended
    kernels: list[int] = field(default_factory=list)  # its steps since it last waited for all


class StepWriter:
    """The program itself is host thread 0. Callbacks that hold data run on further ones."""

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
        # Among several ranks, what holds data without blocking is a message, which is simulated.
        self._is_distributed = recording.rank_count > 1
        self._submitters = [_Submitter() for _ in range(recording.rank_count)]
        self._step_of: dict[int, int] = {}  # by a job's line, unless that job orders nothing
        self._callback_threads: list[tuple[float, int]] = []  # a heap, by when each is free

    def add_pause(self, pause: Pause) -> None:
        rank = max(pause.rank, 0)
        submitter = self._submitters[rank]
        wait = Directive(Action.SYNC, asynchronous=False)
        if pause.awaited and pause.awaited.line in self._step_of:
            wait.after, wait.line = (self._step_of[pause.awaited.line],), pause.awaited.line
            self._append(wait, None, rank, pause.start)
        elif pause.waits_for_all and self._is_distributed and pause.rank >= 0:
            wait.after, submitter.kernels = tuple(submitter.kernels), []
            self._append(wait, None, rank, pause.start)
        elif pause.waits_for_all:
            self._append(Directive(Action.WAIT), None, rank, pause.start)
            for each in self._submitters:
                each.kernels = []
        submitter.host_time += pause.host_time
        submitter.resumed = pause.end

    def add_job(self, job: Job) -> None:
        step_of = self._step_of
        after = tuple(dict.fromkeys(step_of[j.line] for j in job.after if j.line in step_of))
        step: Step
        if run := job.execution:
            after += tuple(self._add_open_holds(job))
            data, modes = self._handles.operands(job, run)
            step = Task(self._kernels[kernel_key(run)], data, modes, job.priority)
            step.name = f"{run.model}#{job.id}"
            self._submitters[job.rank].kernels.append(len(self._recording.jobs))
        elif job.is_hint:
            hinted = [self._handles.current(job.rank, address) for address in job.handles]
            if not hinted or None in hinted:
                return  # No task has used it, so there is nothing to release.
            step = Directive(Action.HINT, tuple(datum for datum in hinted if datum is not None))
        elif job.ends_callback and self._add_hold(job, after):
            return
        elif len(after) > 1:
            step = Directive(Action.SYNC)
        else:
            if after:
                step_of[job.line] = after[0]
            return
        step.after, step.line = after, job.line
        step_of[job.line] = self._append(step, job, job.rank, job.submitted or 0.0)

    def _acquired(self, release: Job) -> float:
        """When a callback got its data, or 0 if that was free, since no request is submitted."""
        return max((self._ends[job.line] for job in release.after if job.submitted), default=0.0)

    def _add_hold(self, release: Job, after: tuple[int, ...]) -> bool:
        """Replays on another thread the time for which a callback held data, if it is long."""
        acquired, released = self._acquired(release), release.submitted or 0.0
        if self._is_distributed or not acquired or released - acquired < SHORTEST_WAIT:
            return False
        threads = self._callback_threads
        is_free = threads and (threads[0][0] <= acquired or len(threads) == _MOST_CALLBACK_THREADS)
        thread = heappop(threads)[1] if is_free else len(threads) + 1
        heappush(threads, (released, thread))
        self._recording.graph.threads = ["main", *(f"callback{n}" for n in range(len(threads)))]
        request, grant, end = (Directive(Action.SYNC, (), "", a) for a in (None, False, None))
        request.after = after
        grant.after = (self._append(request, None, 0, 0.0),)
        grant.thread = end.thread = thread
        end.after = (self._recording.append(grant, None, acquired),)
        end.host_time, end.line = released - acquired, release.line
        self._step_of[release.line] = self._recording.append(end, release, released)
        return True

    def _add_open_holds(self, kernel: Job) -> Iterator[int]:
        """A hold of free data, as for a receive, has no recorded start. A kernel that was
        submitted during one waits for as long as it did."""
        holds = [job for job in kernel.after if job.ends_callback and not self._acquired(job)]
        submitted = kernel.submitted or kernel.run.start
        remaining = max((job.submitted or 0.0 for job in holds), default=0.0) - submitted
        if remaining >= SHORTEST_WAIT and not self._is_distributed:
            hold = Directive(Action.SYNC)
            hold.delay, hold.line = remaining, kernel.line
            yield self._append(hold, None, 0, submitted)

    def _append(self, step: Step, job: Job | None, rank: int, submitted: float) -> int:
        """A job that was submitted before what it waits for comes after that one's pause."""
        submitter = self._submitters[rank]
        step.host_time, submitter.host_time = submitter.host_time, 0.0
        if self._is_distributed:
            step.rank = rank
        return self._recording.append(step, job, max(submitted, submitter.resumed))
