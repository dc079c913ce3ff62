"""Queues whose operations do not slow down as they fill, and stay native in the compiled build."""

from __future__ import annotations

from typing import Generic, TypeVar

from librt.vecs import append, pop, vec
from mypy_extensions import i64, mypyc_attr

Item = TypeVar("Item")


@mypyc_attr(free_list_len=1)
class Entry(Generic[Item]):
    """An item's place in a queue. `next` is the following item of the same priority."""

    def __init__(self, item: Item, queue: Fifo[Item]) -> None:
        self.item = item
        self.queue = queue
        self.previous: Entry[Item] | None = queue.last
        self.next: Entry[Item] | None = None
        self.ticket = 0  # free for the queue's owner, to order the entries of several queues


@mypyc_attr(free_list_len=1)
class Fifo(Generic[Item]):
    """First in, first out. Any entry can also be removed at once."""

    def __init__(self, priority: int = 0) -> None:
        self.priority = priority
        self.first: Entry[Item] | None = None
        self.last: Entry[Item] | None = None

    def add(self, item: Item) -> Entry[Item]:
        entry = Entry(item, self)
        if self.last is None:
            self.first = entry
        else:
            self.last.next = entry
        self.last = entry
        return entry

    def take(self) -> Item:
        assert self.first is not None
        return self.remove(self.first)

    def remove(self, entry: Entry[Item]) -> Item:
        previous, following = entry.previous, entry.next
        if previous is None:
            self.first = following
        else:
            previous.next = following
        if following is None:
            self.last = previous
        else:
            following.previous = previous
        entry.previous = entry.next = None
        return entry.item


class PriorityQueue(Generic[Item]):
    """The highest priority first, and the oldest first among equals."""

    def __init__(self) -> None:
        self.length = 0
        self.top: Fifo[Item] | None = None  # the items of the highest priority
        self._levels: dict[int, Fifo[Item]] = {}
        self._order = KeyHeap()  # of the levels' priorities, inverted so that the highest is least
        self._spare: Fifo[Item] | None = None  # the last level, kept while the queue is empty

    def add(self, item: Item, priority: int = 0) -> Entry[Item]:
        level = self.top or self._spare
        if level is None or level.priority != priority:
            level = self._levels.get(priority)
        if level is None:
            level = self._levels[priority] = Fifo(priority)
            self._order.push(~priority)
        if self.top is None or priority > self.top.priority:
            self.top = level
        self.length += 1
        return level.add(item)

    def first(self) -> Entry[Item] | None:
        return None if self.top is None else self.top.first

    def take(self) -> Item:
        entry = self.first()
        assert entry is not None
        return self.remove(entry)

    def remove(self, entry: Entry[Item]) -> Item:
        level = entry.queue
        item = level.remove(entry)
        self.length -= 1
        if level is self.top and level.first is None:
            self._find_top(level)
        return item

    def entries(self) -> list[Entry[Item]]:
        """All of them, in no particular order of priority."""
        found = []
        for level in self._levels.values():
            entry = level.first
            while entry is not None:
                found.append(entry)
                entry = entry.next
        return found

    def _find_top(self, emptied: Fifo[Item]) -> None:
        self.top = self._spare = None
        if self.length == 0 and len(self._order.keys) == 1:
            self._spare = emptied
            return
        while len(self._order.keys):
            level = self._levels[~self._order.keys[0]]
            if level.first is not None:
                self.top = level
                return
            del self._levels[level.priority]
            self._order.pop()


class KeyHeap:
    """A binary heap whose least key is `keys[0]`. `heapq` would box them, which is slow."""

    def __init__(self) -> None:
        self.keys = vec[i64]()

    def push(self, key: i64) -> None:
        keys = self.keys = append(self.keys, key)
        position: i64 = len(keys) - 1
        while position > 0 and key < keys[(position - 1) >> 1]:
            keys[position] = keys[(position - 1) >> 1]
            position = (position - 1) >> 1
        keys[position] = key

    def pop(self) -> None:
        keys, key = pop(self.keys)
        self.keys = keys
        position: i64 = 0
        child: i64 = 1
        while child < len(keys):
            if child + 1 < len(keys) and keys[child + 1] < keys[child]:
                child += 1
            if key <= keys[child]:
                break
            keys[position] = keys[child]
            position, child = child, 2 * child + 1
        if len(keys):
            keys[position] = key
