"""The pinned host memory that a rank with GPUs allocates for the values that it receives.

As in StarPU, the workers allocate it between their tasks, a slab at a time and under one lock.
A program posts all its receives as it is submitted, so this holds the workers at its start.
"""

from __future__ import annotations

from heapq import heappop, heappush
from typing import Final

from hetsim.core.parameters import RuntimeParameters
from hetsim.planning.plan import charged_size
from hetsim.runtime.data.replicas import Access, Handle
from hetsim.runtime.machine import Thread

_MIB: Final = 2**20

# The negated priority and the step, which give the order, and then what is asked for and by whom.
Wanted = tuple[int, int, Handle, Access]


class ReceiveBuffers:
    """Those of one rank."""

    def __init__(self, parameters: RuntimeParameters) -> None:
        self.workers: list[Thread] = []
        self.wanted: list[Wanted] = []  # a heap
        self._batch = parameters.fetches_in_flight
        self._time_per_byte = parameters.pinning_overhead / _MIB
        self._slab_size = parameters.slab_size
        self._unused = 0  # bytes of the latest slab
        self._locked_until = 0.0
        self._in_hand: dict[Thread, list[Wanted]] = {}  # by worker, while it waits for the first
        self._held: set[int] = set()  # the data that have a buffer
        self._freed: dict[int, int] = {}  # by size, how many buffers can be used again

    def request(self, handle: Handle, access: Access) -> None:
        access.missing += 1
        self._offer((-access.priority, access.step, handle, access))

    def begin_turn(self, worker: Thread) -> float:
        """A worker takes a batch of requests, and serves them until one takes time.

        Returns that time. No other worker can have the rest of the batch until `end_turn`.
        """
        batch = [heappop(self.wanted) for _ in range(min(self._batch, len(self.wanted)))]
        for position, (_, _, handle, access) in enumerate(batch):
            seconds = self._allocate(handle, worker.machine.now)
            if seconds > 0:
                self._in_hand[worker] = batch[position:]
                return seconds
            access.arrived(worker)
        return 0.0

    def end_turn(self, worker: Thread) -> None:
        for position, wanted in enumerate(self._in_hand.pop(worker, [])):
            if position:
                self._offer(wanted)
            else:
                wanted[3].arrived(worker)
        worker.alerted = worker.alerted or bool(self.wanted)

    def free(self, handle: Handle) -> None:
        if handle.index in self._held:
            self._held.remove(handle.index)
            self._freed[handle.allocation] = self._freed.get(handle.allocation, 0) + 1

    def _offer(self, wanted: Wanted) -> None:
        heappush(self.wanted, wanted)
        if len(self.wanted) == 1:
            for worker in self.workers:
                worker.wake()

    def _allocate(self, handle: Handle, now: float) -> float:
        """Returns the time that it takes, which includes the wait for the lock."""
        size = handle.allocation
        self._held.add(handle.index)
        if self._freed.get(size, 0):
            self._freed[size] -= 1
            return 0.0
        pinned, charged = size, charged_size(size, self._slab_size)
        if size * 8 <= self._slab_size:
            pinned = 0 if charged <= self._unused else self._slab_size
            self._unused = (pinned or self._unused) - charged
        self._locked_until = max(self._locked_until, now) + pinned * self._time_per_byte
        return self._locked_until - now
