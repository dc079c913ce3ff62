"""Dependencies: submits the program, and hands each step on once nothing holds it back."""

from __future__ import annotations

from collections.abc import Callable
from typing import Final

import numpy as np
from librt.vecs import vec
from mypy_extensions import i32

from hetsim.core.program import ANY_ORDER, TASK, WAIT, Action
from hetsim.core.queues import Fifo, PriorityQueue
from hetsim.planning.plan import COMMUTES, SYNCHRONOUS, Plan
from hetsim.runtime import log
from hetsim.runtime.data.manager import Access
from hetsim.runtime.machine import Thread
from hetsim.runtime.scheduler import Scheduler, SchedulerContext
from hetsim.runtime.tasks import PUSHED, READY, Task, Worker

_PROGRESS_EVERY: Final = 4096
_ENDED: Final = -1
_COPY: Final = int(Action.COPY)  # it and the later actions are plain operations on a stream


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
    """One of the program's own threads."""

    def __init__(self, dispatcher: Dispatcher, steps: vec[i32]) -> None:
        super().__init__(dispatcher, None)
        self.blocked_on = -1
        self._steps = steps  # its own, in order; left empty where it is the only thread
        self._count: int = len(steps) or dispatcher.plan.step_count
        self._submitted = 0
        self._submit_overhead = dispatcher.plan.parameters.submit_overhead
        self._has_worked = False  # it has spent the next step's host time
        self._paid = False

    def advance(self) -> float:
        dispatcher = self.dispatcher
        cost = 0.0
        while cost == 0.0:
            if self.unpushed.first is not None:
                cost = self.push_next()
                continue
            if self._submitted == self._count or self.blocked_on >= 0:
                return self.sleep()
            step: int = self._submitted
            if len(self._steps):
                step = self._steps[self._submitted]
            if step > dispatcher.barrier:
                return self.sleep()
            if not self._has_worked:
                self._has_worked = True
                cost = dispatcher.program.details.host_time.get(step)
            elif step == dispatcher.barrier and dispatcher.released < step:
                return self.sleep()
            elif not self._paid:
                self._paid = True
                cost = self._submit_overhead
            else:
                self._has_worked = self._paid = False
                self._submitted += 1
                dispatcher.submit(step, self)
        return cost


class Unscheduled(Releaser):
    """Carries out the steps that neither a worker nor the data manager does."""

    def delay(self, task: Task, seconds: float) -> None:
        """Calls `make_ready` that much later."""
        raise NotImplementedError

    def begin(self, task: Task) -> None:
        raise NotImplementedError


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
        self.unscheduled = Unscheduled(self, None)  # `Execution` puts the real one in its place
        self._submitted = 0
        # No thread submits a step past a wait before that has been submitted itself.
        waits = np.flatnonzero(np.asarray(plan.program.action) == WAIT)
        self._barriers: list[int] = [plan.step_count, *waits[::-1].tolist()]
        self.barrier = self._barriers.pop()
        self._submitters = self._make_submitters()

    def _make_submitters(self) -> dict[int, Submitter]:
        column = self.program.details.thread
        if not len(column.values):
            return {0: Submitter(self, vec[i32]())}
        threads = column.array(self.plan.step_count)
        order = np.argsort(threads, kind="stable").astype(np.int32)
        numbers, firsts = np.unique(threads[order], return_index=True)
        pairs = zip(numbers.tolist(), np.split(order, firsts[1:]), strict=True)
        return {number: Submitter(self, vec[i32](steps)) for number, steps in pairs}

    def _submitter_of(self, step: int) -> Submitter:
        thread = self.program.details.thread.whole(min(step, self.plan.step_count - 1))
        return self._submitters[thread]

    def start(self, scheduler: Scheduler) -> None:
        self.scheduler = self._context._policy = scheduler
        # A user's policy may hold a task and meet it again after it has ended. A built-in one
        # never does, which saves the memory of an object for each task.
        self._forgets = type(scheduler).__module__.startswith("hetsim.schedulers.")
        for submitter in self._submitters.values():
            submitter.wake()

    def has_ended(self, step: int) -> bool:
        return self._waiting[step] == _ENDED

    def scheduling_time(self) -> float:
        """What the scheduler's work has cost since this was last asked."""
        owed = self._context._owed
        self._context._owed = 0.0
        return owed

    def submit(self, step: int, by: Submitter) -> None:
        self._submitted += 1
        self.log.mark(step, log.SUBMITTED, self.machine.now)
        if self.program.flags[step] & SYNCHRONOUS:
            by.blocked_on = step
        if step == self.barrier:
            self.barrier = self._barriers.pop()
            for submitter in self._submitters.values():
                submitter.wake()
        self._satisfy(step, by)

    def _satisfy(self, step: int, by: Releaser) -> None:
        self._waiting[step] -= 1
        if self._waiting[step] == 0:
            delay = self.program.details.delay.get(step)
            if delay > 0:
                self.unscheduled.delay(self._tasks.task(step), delay)
            else:
                self.make_ready(self._tasks.task(step), by)

    def make_ready(self, task: Task, by: Releaser) -> None:
        self.log.mark(task.index, log.READY, self.machine.now)
        task._state = READY
        self._admit(task, by)

    def push(self, task: Task, by: Releaser) -> None:
        step, access = task.index, task._access
        action: int = self.program.action[step]
        if action >= _COPY or self.plan.stream_node(step) >= 0:
            self.unscheduled.begin(task)
            return
        if action == TASK:
            task._state = PUSHED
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
        program = self.program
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
            self._satisfy(program.successors[edge], by)
        if program.flags[step] & SYNCHRONOUS:
            self._submitter_of(step).blocked_on = -1
            self._submitter_of(step).wake()
        if self.released == self._submitted:
            self._submitter_of(self.barrier).wake()
        if self.released == self.plan.step_count:
            self._tasks.all_ended = True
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
