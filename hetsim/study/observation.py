"""A decision as arrays of a fixed shape, with every feature between 0 and 1, for learning."""

from math import inf

import numpy as np
from numpy.typing import NDArray

from hetsim.scheduling import SchedulerContext, Task, Worker
from hetsim.study.episode import Decision

TASK_FEATURES = ("duration", "slowdown", "transfer", "lateness", "path", "priority", "successors")
WORKER_FEATURES = ("is_gpu", "backlog", "memory_used", "idle_workers", "ready_tasks", "progress")


class Observer:
    """Like any scheduler, it knows predictions only."""

    def __init__(self, context: SchedulerContext) -> None:
        self._context = context
        self._one_per_memory = list({worker.node: worker for worker in context.workers}.values())
        tasks = context.tasks()
        self._fastest = {task: self._fastest_time(task) for task in tasks}
        self._path: dict[Task, float] = {}  # from a task's start to the end, at the fastest times
        self._successors: dict[Task, int] = {}
        for task in reversed(tasks):
            later = [self._path.get(successor, 0.0) for successor in task.successors]
            self._path[task] = self._fastest[task] + max(later, default=0.0)
            self._successors[task] = len(later)
        work = sum(self._fastest.values())
        self._longest_path = max(self._path.values()) or 1.0
        self._mean_time = work / len(tasks) or 1.0
        priorities = context.priorities()
        self._urgency = {p: n / max(len(priorities) - 1, 1) for n, p in enumerate(priorities)}
        self.time_scale = max(self._longest_path, work / len(context.workers))

    def _fastest_time(self, task: Task) -> float:
        times = map(task.predicted_time, self._one_per_memory)
        return min([time for time in times if time != inf], default=0.0)

    def tasks(self, decision: Decision, window: int) -> NDArray[np.float32]:
        """A row for each of the oldest tasks, and rows of zeros after those."""
        context, worker = self._context, decision.worker
        own_wait = context.predicted_free(worker) - decision.now
        rivals = self._rivals(decision)
        rows = np.zeros((window, len(TASK_FEATURES)), np.float32)
        for row, task in enumerate(decision.tasks[:window]):
            duration = task.predicted_time(worker)
            transfer = context.predicted_transfer(task, worker)
            elsewhere = [
                max(wait, context.predicted_transfer(task, other)) + task.predicted_time(other)
                for wait, other in rivals
            ]
            rows[row] = (
                _share(duration, self._mean_time),
                _share(duration - self._fastest[task], self._fastest[task]),
                _share(transfer, self._mean_time),
                _share(max(own_wait, transfer) + duration, min(elsewhere, default=inf)),
                self._path[task] / self._longest_path,
                self._urgency[task.priority],
                _share(self._successors[task], 1),
            )
        return rows

    def _rivals(self, decision: Decision) -> list[tuple[float, Worker]]:
        """In each memory, the other worker that is free first, and how long that is from now."""
        first: dict[int, tuple[float, Worker]] = {}
        for worker in self._context.workers:
            if worker is not decision.worker:
                wait = self._context.predicted_free(worker) - decision.now
                if worker.node not in first or wait < first[worker.node][0]:
                    first[worker.node] = wait, worker
        return list(first.values())

    def worker(self, decision: Decision, chosen: int) -> NDArray[np.float32]:
        """`chosen` is how many tasks have been given out so far."""
        context, worker = self._context, decision.worker
        memory = context.memories()[worker.node]
        features = (
            worker.is_gpu,
            _share(context.predicted_free(worker) - decision.now, self._mean_time),
            min(memory.used / memory.capacity, 1) if memory.capacity else 0,
            sum(not other.tasks for other in context.workers) / len(context.workers),
            _share(len(decision.tasks), len(context.workers)),
            min(chosen / len(self._path), 1),
        )
        return np.array(features, np.float32)


def _share(value: float, other: float) -> float:
    """Grows with the value from 0 towards 1, and is a half where the two are equal."""
    return value / (value + other) if value > 0 else 0.0
