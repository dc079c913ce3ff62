"""A trace as a graph, with the record that each of its steps came from."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from hetsim.core.dependencies import predecessors
from hetsim.core.graph import TaskGraph
from hetsim.core.program import Action, Directive, Step
from hetsim.formats.starpu.jobs import Execution, Job

KernelKey = tuple[str, str, tuple[int, ...]]


def kernel_key(run: Execution) -> KernelKey:
    return run.model, run.footprint, run.sizes


@dataclass
class Recording:
    graph: TaskGraph
    gpu_nodes: set[int]
    # These two have an entry for each step. The steps that stand for a pause have no job.
    jobs: list[Job | None] = field(default_factory=list)
    submitted: list[float] = field(default_factory=list)
    waits: set[int] = field(default_factory=set)  # the steps that wait for all earlier ones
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
        return predecessors(self.graph)

    def ready_times(self) -> list[float]:
        """For each step, when it had been submitted and all that it waits for had ended."""
        ready: list[float] = []
        ends: list[float] = []
        last_end = 0.0
        for step, (job, earlier) in enumerate(zip(self.jobs, self.predecessors, strict=True)):
            time = max([self.submitted[step], *(ends[other] for other in earlier)])
            time = max(time, last_end) if step in self.waits else time
            run = job.execution if job else None
            ready.append(min(time, run.start) if run else time)
            ends.append(run.end if run else time)
            last_end = max(last_end, ends[-1])
        return ready

    def family(self, run: Execution) -> str:
        return "gpu" if run.node in self.gpu_nodes else "cpu"
