"""One queue that every worker draws from."""

from typing import Final

from mypy_extensions import mypyc_attr

from hetsim.scheduling import (
    Scheduler,
    SchedulerContext,
    Task,
    TaskQueue,
    Worker,
)

# At most this many idle workers race for a task. Waking all is slow on a wide machine.
RACERS: Final = 32


@mypyc_attr(allow_interpreted_subclasses=True)
class Eager(Scheduler):
    def __init__(self, context: SchedulerContext) -> None:
        super().__init__(context)
        self.queue = TaskQueue(by_priority=False)
        self.called_per_push = RACERS if context.parameters.idle_backoff else 1

    def push(self, task: Task) -> None:
        self.queue.add(task)

    def pop(self, worker: Worker) -> Task | None:
        return self.queue.take_oldest(worker)

    def wake_for(self, task: Task) -> None:
        to_call = self.called_per_push
        for worker in self.workers:
            if worker.idle and task.can_run_on(worker):
                worker.call()
                to_call -= 1
                if to_call == 0:
                    return


@mypyc_attr(allow_interpreted_subclasses=True)
class Prio(Eager):
    def __init__(self, context: SchedulerContext) -> None:
        super().__init__(context)
        self.queue = TaskQueue(by_priority=True)
