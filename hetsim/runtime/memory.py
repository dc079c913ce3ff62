"""One GPU's buffers: how many fit, and which goes first."""

from __future__ import annotations

from heapq import heappop, heappush
from typing import TYPE_CHECKING, Final

from hetsim.runtime.machine import Thread
from hetsim.runtime.replicas import Replica

if TYPE_CHECKING:
    from hetsim.planning.plan import Plan
    from hetsim.runtime.log import Log

# Evictable buffers are kept in four heaps, by these two bits; dirty ones also in a fifth.
_WANTED: Final = 1
_SOLE_COPY: Final = 2
_DIRTY: Final = 4
# An entry is one integer, a stamp and then a datum, since tuples are slow to compare.
_DATUM_BITS: Final = 24


def charged_size(size: int, slab_size: int) -> int:
    """What a buffer takes of the capacity, with its share of what a slab cannot use."""
    return slab_size // (slab_size // size) if 0 < size * 8 <= slab_size else size


class GpuMemory:
    """Least recently used first, without a scan.

    A use only stamps the buffer. Heap entries are checked when they reach the top, and no
    eviction heap is kept at all until the memory first fills up.
    """

    def __init__(self, plan: Plan, node: int, driver: Thread, log: Log) -> None:
        parameters = plan.parameters
        self.replicas: list[Replica | None] = [None] * len(plan.handles)  # ever allocated here
        self.node = node
        self.capacity = plan.nodes[node].capacity
        self.driver = driver
        self.log = log
        self.slab_size = parameters.slab_size
        self.allocation_overhead = parameters.allocation_overhead
        self.clean_first = parameters.evict_clean_first
        self.clean_minimum = parameters.clean_minimum
        self.clean_target = parameters.clean_target
        self.used = 0
        self.reserved = 0  # obtained from the device; freed buffers are reused at no cost
        self.buffer_count = 0
        self.dirty_count = 0
        self.starved = False  # the driver waits for a buffer to become evictable
        self._clock = 0
        self._has_filled = False
        self._heaps: list[list[int]] = [[] for _ in range(_DIRTY + 1)]

    def buffers(self) -> list[Replica]:
        return [replica for replica in self.replicas if replica is not None and replica.allocated]

    def fits(self, replica: Replica) -> bool:
        size = charged_size(replica.handle.allocation, self.slab_size)
        return self.capacity == 0 or self.used + size <= self.capacity

    def allocate(self, replica: Replica) -> float:
        """Returns the time that it takes the driver."""
        size = replica.handle.allocation
        self.used += charged_size(size, self.slab_size)
        self.buffer_count += 1
        self.replicas[replica.handle.index] = replica
        replica.handle.allocated |= replica.bit
        self.touch(replica)
        self.driver.machine.allocate(replica)
        self.log.buffer(self.driver.machine.now, replica, size)
        if self.used <= self.reserved:
            return 0.0
        self.reserved += self.slab_size if size * 8 <= self.slab_size else size
        return self.allocation_overhead

    def free(self, replica: Replica) -> None:
        handle = replica.handle
        self.used -= charged_size(handle.allocation, self.slab_size)
        self.buffer_count -= 1
        self.mark_clean(replica)
        handle.allocated &= ~replica.bit
        handle.valid &= ~replica.bit
        self.driver.machine.free(replica)
        self.log.buffer(self.driver.machine.now, replica, -handle.allocation)
        self._relieve()

    def touch(self, replica: Replica) -> None:
        self._clock += 2  # leaves a stamp free between any two, for `demote`
        replica.last_use = self._clock

    def demote(self, replica: Replica) -> None:
        """Moves a buffer that will not be needed ahead of all the dirty ones."""
        self.mark_clean(replica)
        oldest_dirty = self._oldest(_DIRTY)
        if oldest_dirty is not None and oldest_dirty.last_use < replica.last_use:
            replica.last_use = oldest_dirty.last_use - 1
            replica.listed = 0
            self.reconsider(replica)

    def mark_dirty(self, replica: Replica) -> None:
        if not replica.dirty:
            replica.dirty = True
            self.dirty_count += 1
            self._list(replica, _DIRTY)

    def mark_clean(self, replica: Replica) -> None:
        if replica.dirty:
            replica.dirty = False
            self.dirty_count -= 1

    def needs_cleaning(self) -> bool:
        return self.buffer_count - self.dirty_count < int(self.buffer_count * self.clean_minimum)

    def clean(self) -> list[Replica]:
        """Marks the oldest dirty buffers clean, and returns them to be written back."""
        cleaned: list[Replica] = []
        in_use: list[Replica] = []
        while self.buffer_count - self.dirty_count < int(self.buffer_count * self.clean_target):
            replica = self._oldest(_DIRTY)
            if replica is None:
                break
            self._unlist_top(_DIRTY, replica)
            if replica.handle.writers:
                in_use.append(replica)
            else:
                self.mark_clean(replica)
                cleaned.append(replica)
        for replica in in_use:
            self._list(replica, _DIRTY)
        return cleaned

    def reconsider(self, replica: Replica) -> None:
        """To be called when a buffer may have become easier to evict."""
        if self._has_filled and replica.allocated and replica.pins == 0:
            self._list(replica, self._heap_of(replica))
            self._relieve()

    def victim(self, demanded: bool) -> Replica | None:
        """The next buffer to evict. Only a demand may displace what was prefetched for a task."""
        if not self._has_filled:
            self._has_filled = True
            for replica in self.buffers():
                self.reconsider(replica)
        # In this order, because looking into a heap can move a buffer to a later one.
        shared = self._oldest(0)
        shared_wanted = self._oldest(_WANTED) if demanded else None
        sole = self._oldest(_SOLE_COPY)
        sole_wanted = self._oldest(_SOLE_COPY | _WANTED) if demanded else None
        if self.clean_first:
            first, second = _older(shared, shared_wanted), _older(sole, sole_wanted)
        else:
            first, second = _older(shared, sole), _older(shared_wanted, sole_wanted)
        self.starved = first is None and second is None
        return second if first is None else first

    def _relieve(self) -> None:
        if self.starved:
            self.starved = False
            self.driver.wake()

    def _heap_of(self, replica: Replica) -> int:
        sole = _SOLE_COPY if replica.handle.valid == replica.bit else 0
        return sole | _WANTED if replica.wanted else sole

    def _list(self, replica: Replica, heap: int) -> None:
        if not replica.listed & (1 << heap):
            replica.listed |= 1 << heap
            heappush(self._heaps[heap], replica.last_use << _DATUM_BITS | replica.handle.index)

    def _unlist_top(self, heap: int, replica: Replica) -> None:
        heappop(self._heaps[heap])
        replica.listed &= ~(1 << heap)

    def _oldest(self, heap: int) -> Replica | None:
        entries = self._heaps[heap]
        while entries:
            stamp = entries[0] >> _DATUM_BITS
            replica = self.replicas[entries[0] & ((1 << _DATUM_BITS) - 1)]
            assert replica is not None
            if heap == _DIRTY:
                belongs_in = _DIRTY if replica.dirty else -1
            else:
                evictable = replica.allocated and replica.pins == 0
                belongs_in = self._heap_of(replica) if evictable else -1
            if belongs_in == heap and stamp == replica.last_use:
                return replica
            self._unlist_top(heap, replica)
            if belongs_in >= 0:
                self._list(replica, belongs_in)
        return None


def _older(one: Replica | None, other: Replica | None) -> Replica | None:
    if one is None or (other is not None and other.last_use < one.last_use):
        return other
    return one
