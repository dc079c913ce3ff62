"""The hooks that make a scheduling policy, and what a policy may know."""

from __future__ import annotations

from random import Random
from typing import NamedTuple

import numpy as np
from mypy_extensions import mypyc_attr

from hetsim.core.program import TASK
from hetsim.planning.plan import Plan
from hetsim.runtime.data.manager import DataManager
from hetsim.runtime.machine import Machine
from hetsim.runtime.tasks import READY, Task, TaskTable, Worker


class Memory(NamedTuple):
    node: int
    name: str
    is_gpu: bool
    capacity: int  # usable bytes; 0 is unlimited
    used: int  # by the buffers of a GPU at this moment


class SchedulerContext:
    """A scheduler's view of a run. It holds predictions, never what will really happen."""

    def __init__(self, plan: Plan, machine: Machine, data: DataManager) -> None:
        races = Random(f"races {plan.seed}")
        self.workers = [  # GPUs, then CPUs
            Worker(index, info.name, info.node, info.node >= plan.host_count, races)
            for index, info in enumerate(plan.workers)
        ]
        self.parameters = plan.parameters
        self.random = Random(f"scheduler {plan.seed}")
        self._plan = plan
        self._machine = machine
        self._data = data
        self._table = TaskTable(plan, data)
        self._owed = 0.0  # seconds that the scheduler's work in the current push or pop takes
        self._placement_overhead = plan.parameters.placement_overhead
        self._candidate_overhead = plan.parameters.candidate_overhead
        self._scan_overhead = plan.parameters.scan_overhead

    @property
    def now(self) -> float:
        return self._machine.now

    def tasks(self) -> list[Task]:
        """Every task of the program, ready or not, each after those that it depends on."""
        return [step for step in self.steps() if step.is_task]

    def steps(self) -> list[Task]:
        """The tasks, and the steps between them that run nothing, each at its own `index`."""
        return [self._table.task(step) for step in range(self._plan.step_count)]

    def priorities(self) -> list[int]:
        """The distinct priorities of the program's tasks, in rising order."""
        program = self._plan.program
        of_tasks = np.asarray(program.priority)[np.asarray(program.action) == TASK]
        distinct: list[int] = np.unique(of_tasks).tolist()
        return distinct

    def memories(self) -> list[Memory]:
        """Hosts, then GPUs."""
        return [
            Memory(node, info.name, info.is_gpu, info.capacity, self._data.bytes_used(node))
            for node, info in enumerate(self._plan.nodes)
        ]

    def predicted_transfer(self, task: Task, worker: Worker) -> float:
        """Seconds to bring the inputs that are neither in the worker's memory nor on their way."""
        return self._data.predicted_transfer(task._access, worker.node)

    def predicted_copy(self, size: int, source: int, destination: int) -> float:
        """Seconds to copy this many bytes between two nodes."""
        return self._plan.copy_estimates.seconds(source, destination, size)

    def missing_bytes(self, task: Task, worker: Worker) -> tuple[int, int, int]:
        """Bytes that are not valid in the worker's memory, not under way, and not allocated."""
        access = task._access
        self._owed += self._scan_overhead * (access.end - access.first)
        return self._data.missing_bytes(access, worker.node)

    def weighed(self, workers: int) -> None:
        """Charges the pushing thread for having compared this many workers for a task."""
        self._owed += self._placement_overhead + self._candidate_overhead * workers

    def prefetch(self, task: Task, worker: Worker) -> None:
        """Starts bringing a ready task's inputs to a worker. Only a task's first call counts."""
        if task._state == READY:
            self._data.prefetch(task._access, worker.node)

    def send(self, datum: int, task: Task, worker: Worker) -> None:
        """Starts bringing one input of a task that may not be ready yet, if there is room."""
        self._data.send(datum, task._access, worker.node)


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

    def push(self, task: Task) -> None:
        """Takes charge of a task that has become ready."""
        raise NotImplementedError

    def pop(self, worker: Worker) -> Task | None:
        """The next task for a worker that has room, or None to let it sleep until it is called."""
        raise NotImplementedError

    def wake_for(self, task: Task) -> None:
        """Follows each push. Calling fewer workers than this default does makes a run quicker."""
        for worker in self.workers:
            worker.call()

    def task_started(self, task: Task, worker: Worker) -> None:
        """The worker's earlier kernels have ended, and this one is launched."""

    def task_ended(self, task: Task, worker: Worker) -> None:
        """Is called before the task's successors are pushed."""
