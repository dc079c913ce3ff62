"""Dependencies: submits the program, and hands each step on once nothing holds it back."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from heapq import heappop, heappush
from random import Random
from typing import TYPE_CHECKING, Final

from hetsim.core.parameters import RuntimeParameters
from hetsim.core.program import ANY_ORDER, Action
from hetsim.planning.plan import Plan
from hetsim.runtime.data import DataManager
from hetsim.runtime.directives import begin_directive, end_directive
from hetsim.runtime.job import TASK, Job
from hetsim.runtime.machine import Machine, Thread

if TYPE_CHECKING:
    from hetsim.runtime.scheduler import Scheduler
    from hetsim.runtime.worker import Worker

_WAIT: Final = int(Action.WAIT)
_PROGRESS_EVERY: Final = 4096


class Releaser(Thread):
    """A thread that can make steps ready. It then pushes them itself, one at a time."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        super().__init__(dispatcher.machine)
        self.dispatcher = dispatcher
        self.push_overhead = dispatcher.parameters.push_overhead
        self.outbox: deque[Job] = deque()
        self.unpushed = 0
        self._push_paid = False

    def as_worker(self) -> Worker | None:
        return None

    def push_next(self) -> float:
        """Pays for the next push, or makes the one that is paid for."""
        self._push_paid = not self._push_paid
        if self._push_paid:
            return self.push_overhead
        self.unpushed -= 1
        self.dispatcher.push(self.outbox.popleft(), self)
        return self.dispatcher.settle()


class Submitter(Releaser):
    """The program's own thread."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        super().__init__(dispatcher)
        self.submit_overhead = dispatcher.parameters.submit_overhead
        self.submitted = 0
        self.blocked_on: Job | None = None
        self._paid = False

    def advance(self) -> float:
        dispatcher = self.dispatcher
        cost = 0.0
        while cost == 0.0:
            if self.unpushed:
                cost = self.push_next()
                continue
            if self.submitted == len(dispatcher.jobs) or self.blocked_on is not None:
                return self.sleep()
            job = dispatcher.jobs[self.submitted]
            if job.action == _WAIT and dispatcher.released < self.submitted:
                return self.sleep()
            self._paid = not self._paid
            if self._paid:
                cost = self.submit_overhead
                continue
            self.submitted += 1
            job.submitted = self.machine.now
            if job.synchronous:
                self.blocked_on = job
            dispatcher.satisfy(job, self)
        return cost


class Dispatcher:
    scheduler: Scheduler

    def __init__(self, plan: Plan, machine: Machine) -> None:
        self.machine = machine
        self.parameters: RuntimeParameters = plan.parameters
        self.jobs = plan.jobs
        self.released = 0
        self.races = Random(f"races {plan.seed}")
        self.progress: Callable[[int, int], None] | None = None
        self.workers: list[Worker] = []
        self.data = DataManager(self, plan.handles, len(plan.platform.hosts), len(plan.nodes))
        self.submitter = Submitter(self)
        # For each datum that a commuting task holds, the tasks that wait for it.
        self._locks: dict[int, list[tuple[int, int, Job]]] = {}
        self._lock_waits = 0
        self.owed = 0.0  # the scheduler's work in the current push or pop, in seconds

    def settle(self) -> float:
        owed = self.owed
        self.owed = 0.0
        return owed

    def satisfy(self, job: Job, by: Releaser) -> None:
        job.waiting -= 1
        if job.waiting == 0:
            job.ready = self.machine.now
            self._admit(job, by)

    def _admit(self, job: Job, by: Releaser) -> None:
        if not job.commutes or self._lock(job):
            by.outbox.append(job)
            by.unpushed += 1

    def push(self, job: Job, by: Releaser) -> None:
        if job.action == TASK:
            job.released_by = by.as_worker()
            if job.cost.sole_node >= 0:
                self.data.prefetcher.prefetch(job, job.cost.sole_node)
            self.scheduler.push(job)
            self.scheduler.wake_for(job)
            return
        job.taken = job.fetched = job.start = job.ready
        begin_directive(self.data, job)
        if job.missing == 0:
            self.directive_done(job, by)

    def directive_done(self, job: Job, by: Thread) -> None:
        assert isinstance(by, Releaser)
        end_directive(self.data, job)
        job.end = self.machine.now
        self.release(job, by)

    def release(self, job: Job, by: Releaser) -> None:
        job.done = True
        job.released = self.machine.now
        self.released += 1
        if job.commutes:
            self._unlock(job, by)
        for successor in job.successors:
            self.satisfy(successor, by)
        job.successors.clear()  # lets each job be freed alone, once it is recorded
        submitter = self.submitter
        if submitter.blocked_on is job:
            submitter.blocked_on = None
            submitter.wake()
        elif self.released == submitter.submitted:
            submitter.wake()
        if self.released == len(self.jobs):
            for handle in self.data.handles:
                if handle.written and not handle.temporary:
                    self.data.write_back(handle, -1)
        if self.released % _PROGRESS_EVERY == 0 and self.progress is not None:
            self.progress(self.released, len(self.jobs))

    def _lock(self, job: Job) -> bool:
        """Takes all the data that the task commutes on, or none, so that no two can deadlock."""
        needed = _commuting_data(job)
        for datum in needed:
            if datum in self._locks:
                self._lock_waits += 1
                heappush(self._locks[datum], (-job.priority, self._lock_waits, job))
                return False
        for datum in needed:
            self._locks[datum] = []
        return True

    def _unlock(self, job: Job, by: Releaser) -> None:
        for datum in _commuting_data(job):
            waiting = self._locks.pop(datum)
            while waiting and datum not in self._locks:
                self._admit(heappop(waiting)[2], by)
            if waiting:
                self._locks[datum] = waiting


def _commuting_data(job: Job) -> list[int]:
    pairs = zip(job.data, job.modes, strict=True)
    return list(dict.fromkeys([datum for datum, mode in pairs if mode & ANY_ORDER]))
