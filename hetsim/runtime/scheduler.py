"""The hooks that make a scheduling policy, and what a policy may know."""

from __future__ import annotations

from random import Random

from mypy_extensions import mypyc_attr

from hetsim.core.program import READ
from hetsim.planning.plan import Plan
from hetsim.runtime.dispatcher import Dispatcher
from hetsim.runtime.job import TASK, Job
from hetsim.runtime.worker import Worker


class SchedulerContext:
    """A scheduler's view of a run. It holds predictions, never what will really happen."""

    def __init__(self, plan: Plan, dispatcher: Dispatcher) -> None:
        self.plan = plan
        self.workers = dispatcher.workers  # GPUs, then CPUs
        self.random = Random(f"scheduler {plan.seed}")
        self._data = dispatcher.data
        self._machine = dispatcher.machine
        self._dispatcher = dispatcher
        self._placement_overhead = plan.parameters.placement_overhead
        self._candidate_overhead = plan.parameters.candidate_overhead
        self._scan_overhead = plan.parameters.scan_overhead

    @property
    def now(self) -> float:
        return self._machine.now

    def tasks(self) -> list[Job]:
        """Every task of the program, ready or not, each after those that it depends on."""
        return [job for job in self.plan.jobs if job.action == TASK]

    def predicted_transfer(self, task: Job, worker: Worker) -> float:
        """Seconds to bring the inputs that are neither in the worker's memory nor on their way."""
        return self._data.predicted_transfer(task, worker.node)

    def predicted_copy(self, size: int, source: int, destination: int) -> float:
        """Seconds to copy this many bytes between two nodes."""
        return self._data.predicted_copy(source, destination, size)

    def missing_bytes(self, task: Job, worker: Worker) -> tuple[int, int, int]:
        """Bytes that are not valid in the worker's memory, not under way, and not allocated."""
        self._dispatcher.owed += self._scan_overhead * len(task.data)
        invalid = not_started = unallocated = 0
        for position in range(len(task.data)):
            handle = self._data.handles[task.data[position]]
            if handle.valid & worker.node_bit or handle.manual:
                continue
            if worker.is_gpu and not handle.allocated & worker.node_bit:
                unallocated += handle.size
            if task.modes[position] & READ:
                invalid += handle.size
                if not handle.under_way & worker.node_bit:
                    not_started += handle.size
        return invalid, not_started, unallocated

    def weighed(self, workers: int) -> None:
        """Charges the pushing thread for having compared this many workers for a task."""
        self._dispatcher.owed += self._placement_overhead + self._candidate_overhead * workers

    def prefetch(self, task: Job, worker: Worker) -> None:
        """Starts bringing a ready task's inputs to a worker. Only a task's first call counts."""
        if task.waiting == 0 and task.worker < 0:
            self._data.prefetcher.prefetch(task, worker.node)

    def send(self, datum: int, task: Job, worker: Worker) -> None:
        """Starts bringing one input of a task that may not be ready yet, if there is room."""
        self._data.prefetcher.send(self._data.handles[datum], task, worker.node)


@mypyc_attr(allow_interpreted_subclasses=True)
class Scheduler:
    """A policy defines `push` and `pop`. Further arguments of `__init__` are its options."""

    def __init__(self, context: SchedulerContext) -> None:
        self.context = context
        self.workers = context.workers
        self.planned_makespan: float | None = None  # for a policy that plans ahead to set

    @classmethod
    def picks_implementation(cls) -> bool:
        """Whether tasks get a codelet's fastest implementation on each device, or its first."""
        return False

    def push(self, task: Job) -> None:
        """Takes charge of a task that has become ready."""
        raise NotImplementedError

    def pop(self, worker: Worker) -> Job | None:
        """The next task for a worker that has room, or None to let it sleep until it is called."""
        raise NotImplementedError

    def wake_for(self, task: Job) -> None:
        """Follows each push. Calling fewer workers than this default does makes a run quicker."""
        for worker in self.workers:
            worker.call()

    def task_started(self, task: Job, worker: Worker) -> None:
        """The worker's earlier kernels have ended, and this one is launched."""

    def task_ended(self, task: Job, worker: Worker) -> None:
        """Comes before its successors are pushed."""
