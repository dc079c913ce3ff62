"""Dependencies: submits the program, and hands each step on once nothing holds it back."""

from __future__ import annotations

from collections.abc import Callable
from typing import Final

from librt.vecs import vec
from mypy_extensions import i32

from hetsim.core.program import ANY_ORDER, TASK, WAIT
from hetsim.core.queues import Fifo, PriorityQueue
from hetsim.planning.plan import COMMUTES, SYNCHRONOUS, Plan
from hetsim.runtime import log
from hetsim.runtime.data.manager import Access
from hetsim.runtime.machine import Thread
from hetsim.runtime.scheduler import Scheduler, SchedulerContext
from hetsim.runtime.tasks import READY, Task, Worker

_PROGRESS_EVERY: Final = 4096
_ENDED: Final = -1


class Releaser(Thread):
    """A thread that can make steps ready. It then pushes them itself, one at a time."""

    def __init__(self, dispatcher: Dispatcher, worker: Worker | None) -> None:
        super().__init__(dispatcher.machine)
        self.dispatcher = dispatcher
        self.owner = worker
        self.unpushed: Fifo[Task] = Fifo()
        self._push_overhead = dispatcher.plan.parameters.push_overhead
        self._push_paid = False

    def push_next(self) -> float:
        """Pays for the next push, or makes the one that has been paid for."""
        self._push_paid = not self._push_paid
        if self._push_paid:
            return self._push_overhead
        self.dispatcher.push(self.unpushed.take(), self)
        return self.dispatcher.scheduling_time()


class Submitter(Releaser):
    """The program's own thread."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        super().__init__(dispatcher, None)
        self.submitted = 0
        self.blocked_on = -1
        self._submit_overhead = dispatcher.plan.parameters.submit_overhead
        self._paid = False

    def advance(self) -> float:
        dispatcher = self.dispatcher
        program = dispatcher.program
        cost = 0.0
        while cost == 0.0:
            step = self.submitted
            if self.unpushed.first is not None:
                cost = self.push_next()
                continue
            if step == dispatcher.plan.step_count or self.blocked_on >= 0:
                return self.sleep()
            if program.action[step] == WAIT and dispatcher.released < step:
                return self.sleep()
            self._paid = not self._paid
            if self._paid:
                cost = self._submit_overhead
                continue
            self.submitted += 1
            dispatcher.log.mark(step, log.SUBMITTED, self.machine.now)
            if program.flags[step] & SYNCHRONOUS:
                self.blocked_on = step
            dispatcher.satisfy(step, self)
        return cost


class DirectiveAccess(Access):
    """A directive has no worker, so the thread that provides its last buffer or copy ends it."""

    def granted(self, by: Thread) -> None:
        assert isinstance(by, Releaser)
        by.dispatcher.end_directive(self, by)


class Dispatcher:
    def __init__(self, plan: Plan, context: SchedulerContext) -> None:
        self.plan = plan
        self.program = plan.program
        self.scheduler = Scheduler(context)  # `start` puts the real one in its place
        self.machine = context._machine
        self.data = context._data
        self.log = log.StepLog(plan.step_count)
        self.released = 0
        self.progress: Callable[[int, int], None] | None = None
        self._context = context
        self._tasks = context._table
        self._forgets = False
        # By step: its predecessors that have not ended, plus one until it is submitted.
        self._waiting = vec[i32]([0] * plan.step_count)
        offsets = plan.program.predecessor_offsets
        for step in range(plan.step_count):
            self._waiting[step] = offsets[step + 1] - offsets[step] + 1
        # For each datum that a commuting task holds, the tasks that wait for it.
        self._locks: dict[int, PriorityQueue[Task]] = {}
        self.submitter = Submitter(self)

    def start(self, scheduler: Scheduler) -> None:
        self.scheduler = scheduler
        # A user's policy may hold a task and meet it again after it has ended. A built-in one
        # never does, which saves the memory of an object for each task.
        self._forgets = type(scheduler).__module__.startswith("hetsim.")
        self.submitter.wake()

    def has_ended(self, step: int) -> bool:
        return self._waiting[step] == _ENDED

    def scheduling_time(self) -> float:
        """What the scheduler's work has cost since this was last asked."""
        owed = self._context._owed
        self._context._owed = 0.0
        return owed

    def satisfy(self, step: int, by: Releaser) -> None:
        self._waiting[step] -= 1
        if self._waiting[step] == 0:
            self.log.mark(step, log.READY, self.machine.now)
            task = self._tasks.task(step)
            task._state = READY
            self._admit(task, by)

    def push(self, task: Task, by: Releaser) -> None:
        step, access = task.index, task._access
        action: int = self.program.action[step]
        if action == TASK:
            task.released_by = by.owner
            if task._cost.sole_node >= 0:
                self.data.prefetch(access, task._cost.sole_node)
            self.scheduler.push(task)
            self.scheduler.wake_for(task)
            return
        for moment in range(log.TAKEN, log.END):
            self.log.mark(step, moment, self.log.time(step, log.READY))
        access = task._access = DirectiveAccess(step, 0, access.first, access.end)
        self.data.begin_directive(access, action)
        if access.missing == 0:
            self.end_directive(access, by)

    def end_directive(self, access: Access, by: Releaser) -> None:
        self.data.end_directive(access, self.program.action[access.step])
        self.log.mark(access.step, log.END, self.machine.now)
        self.release(access.step, by)

    def release(self, step: int, by: Releaser) -> None:
        program, submitter = self.program, self.submitter
        self._waiting[step] = _ENDED
        self.log.mark(step, log.RELEASED, self.machine.now)
        self.released += 1
        if self._forgets:
            self._tasks.forget(step)
        if program.flags[step] & COMMUTES:
            self._unlock(step, by)
        first: int = program.successor_offsets[step]
        end: int = program.successor_offsets[step + 1]
        for edge in range(first, end):
            self.satisfy(program.successors[edge], by)
        if submitter.blocked_on == step:
            submitter.blocked_on = -1
            submitter.wake()
        elif self.released == submitter.submitted:
            submitter.wake()
        if self.released == self.plan.step_count:
            self.data.gather_results()
        if self.released % _PROGRESS_EVERY == 0 and self.progress is not None:
            self.progress(self.released, self.plan.step_count)

    def _admit(self, task: Task, by: Releaser) -> None:
        if not self.program.flags[task.index] & COMMUTES or self._lock(task):
            by.unpushed.add(task)

    def _lock(self, task: Task) -> bool:
        """Takes all the data that the task commutes on, or none, so that no two can deadlock."""
        needed = self._commuting_data(task.index)
        for datum in needed:
            if datum in self._locks:
                self._locks[datum].add(task, task.priority)
                return False
        for datum in needed:
            self._locks[datum] = PriorityQueue()
        return True

    def _unlock(self, step: int, by: Releaser) -> None:
        for datum in self._commuting_data(step):
            waiting = self._locks.pop(datum)
            while waiting.length and datum not in self._locks:
                self._admit(waiting.take(), by)
            if waiting.length:
                self._locks[datum] = waiting

    def _commuting_data(self, step: int) -> list[int]:
        operands = self.program.operands(step)
        return list(dict.fromkeys([datum for datum, mode in operands if mode & ANY_ORDER]))
