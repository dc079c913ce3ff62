"""A trace as a graph, with the record that each of its steps came from."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from hetsim.core.dependencies import AccessHistory
from hetsim.core.graph import TaskGraph
from hetsim.core.program import SCRATCH, Action, Directive, Step
from hetsim.formats.starpu.jobs import Execution, Job, Message

KernelKey = tuple[str, str, tuple[int, ...]]
# Of a larger group of accesses to a datum, later steps list only the one that ended last. The
# edges between two groups would otherwise number the product of their sizes.
_LARGEST_LISTED = 64


def kernel_key(run: Execution) -> KernelKey:
    return run.model, run.footprint, run.sizes


@dataclass
class Recording:
    graph: TaskGraph
    gpu_nodes: set[tuple[int, int]]  # each with its rank
    rank_count: int = 1
    # These two have an entry for each step. The steps that stand for a pause have no job.
    jobs: list[Job | None] = field(default_factory=list)
    submitted: list[float] = field(default_factory=list)
    waits: set[int] = field(default_factory=set)  # the steps that wait for all earlier ones
    sent: dict[Message, int] = field(default_factory=dict)  # the datum that each one carried
    remarks: list[str] = field(default_factory=list)  # on what a replay has to guess

    def append(self, step: Step, job: Job | None, submitted: float) -> int:
        self.jobs.append(job)
        self.submitted.append(submitted)
        index = self.graph.append(step)
        if isinstance(step, Directive) and step.action == Action.WAIT:
            self.waits.add(index)
        return index

    def runs(self) -> Iterator[tuple[int, Job, Execution]]:
        """The kernels, each with its step."""
        for step, job in enumerate(self.jobs):
            if job is not None and job.execution is not None:
                yield step, job, job.execution

    @cached_property
    def origin(self) -> float:
        """When the first kernel was submitted."""
        return min(min(job.submitted or run.start, run.start) for _, job, run in self.runs())

    @cached_property
    def predecessors(self) -> list[list[int]]:
        """For each step, those that it waited for. Each rank has its own copy of a datum."""
        step_of = {job.line: step for step, job, _ in self.runs()}
        histories: dict[tuple[int, int], AccessHistory] = {}
        found = []
        for index, (step, job) in enumerate(zip(self.graph.steps, self.jobs, strict=True)):
            earlier = list(step.after)
            for datum, mode in zip(step.data, step.modes, strict=True):
                if job and mode != SCRATCH:
                    history = histories.setdefault((job.rank, datum), AccessHistory())
                    group = history.access(index, mode)
                    if len(group) > _LARGEST_LISTED:
                        group = history.previous = type(group)([max(group, key=self._end)])
                    earlier += group
            for message in job.received.values() if job else ():
                earlier += [step_of[message.writer.line]] if message.writer else []
            found.append([other for other in dict.fromkeys(earlier) if other < index])
        return found

    def _end(self, step: int) -> float:
        job = self.jobs[step]
        return job.execution.end if job and job.execution else 0.0

    def ready_times(self) -> list[float]:
        """For each step, when it had been submitted and all that it waits for had ended."""
        ready: list[float] = []
        ends: list[float] = []
        last_end, delays = 0.0, self.graph.steps.details.delay
        for step, (job, earlier) in enumerate(zip(self.jobs, self.predecessors, strict=True)):
            time = max([self.submitted[step], *(ends[other] for other in earlier)])
            time = max(time, last_end) if step in self.waits else time + delays.get(step)
            run = job.execution if job else None
            ready.append(min(time, run.start) if run else time)
            ends.append(run.end if run else time)
            last_end = max(last_end, ends[-1])
        return ready

    def family(self, job: Job) -> str:
        return "gpu" if (job.rank, job.run.node) in self.gpu_nodes else "cpu"
