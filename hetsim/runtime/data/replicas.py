"""A datum's state in each memory, and the requests that change it."""

from __future__ import annotations

from typing import Final

from librt.vecs import vec
from mypy_extensions import mypyc_attr

from hetsim.core.program import Datum, Policy
from hetsim.core.queues import Entry
from hetsim.runtime.machine import Copy, Thread

# How urgent a request is, the most urgent first.
DEMANDED: Final = 0
PREFETCHED: Final = 1
IDLE: Final = 2


class Replica:
    """One datum in one memory. docs/architecture.md has a table of its states."""

    def __init__(self, handle: Handle, node: int, following: Replica | None) -> None:
        self.next = following  # the datum's replica on the next higher node
        self.node = node
        self.valid = False  # change it only through `set_valid`
        self.allocated = False  # on a GPU; a host's buffers are not counted
        self.arriving = False  # a copy to it has been issued
        self.partial = False  # it holds a part of a reduction
        self.dirty = False  # it was written, and no write-back has been asked for since
        self.incoming: Request | None = None
        self.queued_prefetches = 0  # those that still await their turn on a channel
        self.prefetched_for = 0  # the queued tasks that it is being kept for
        self.pins = 0  # the tasks and copies that are using the buffer
        self.last_use = 0
        self.listed = 0  # the heaps of its memory that hold it, a bit each
        self.handle = handle

    def set_valid(self, valid: bool) -> None:
        if valid != self.valid:
            self.valid = valid
            self.handle.valid_count += 1 if valid else -1

    def is_sole(self) -> bool:
        """Whether no other memory has the value."""
        return self.valid and self.handle.valid_count == 1


class Handle:
    """A datum during a run. It has replicas only in the memories that it has had to do with."""

    def __init__(self, index: int, datum: Datum, home: int) -> None:
        policy = datum.policy
        self.first: Replica | None = None  # its replicas are linked in the order of their nodes
        self.size = datum.size  # a task may shrink it, while buffers keep their `allocation`
        self.cached = policy is Policy.CACHED
        self.unified = policy is Policy.UNIFIED
        self.copied_every_kernel = policy is Policy.COPY_EVERY_KERNEL
        self.manual = policy is Policy.REGIONS or policy is Policy.EXPLICIT
        self.pageable = datum.pinned is False and not self.unified
        self.temporary = datum.temporary
        self.written = False
        self.reducing = False  # some replica holds a part of a reduction
        self.fate = 0  # DROPPED or FREED, if that is to happen once its copies have ended
        self.valid_count = 0
        self.request_count = 0  # its replicas that have an incoming request
        self.writers = 0  # the tasks that a worker has taken and that will write it
        self.index = index
        self.allocation = datum.size
        self.home = home  # the host memory that it is written back to
        self.stalled = vec[Access]()  # the writers that wait for its copies to end

    def find(self, node: int) -> Replica | None:
        replica = self.first
        while replica is not None and replica.node != node:
            replica = replica.next
        return replica

    def on(self, node: int) -> Replica:
        """Makes the replica, as an invalid one, if there is none yet."""
        previous: Replica | None = None
        replica = self.first
        while replica is not None and replica.node < node:
            previous, replica = replica, replica.next
        if replica is not None and replica.node == node:
            return replica
        replica = Replica(self, node, replica)
        if previous is None:
            self.first = replica
        else:
            previous.next = replica
        return replica

    def replicas(self) -> list[Replica]:
        found = []
        replica = self.first
        while replica is not None:
            found.append(replica)
            replica = replica.next
        return found

    def forget_replicas(self) -> None:
        """Lets them go if none has any state, since a cluster's dead copies are many."""
        replica = self.first
        while replica is not None:
            is_held = replica.allocated or replica.pins > 0 or replica.listed != 0
            if is_held or replica.valid or replica.queued_prefetches or replica.incoming:
                return
            replica = replica.next
        self.first = None

    def is_valid_below(self, node: int) -> bool:
        replica = self.first
        while replica is not None and replica.node < node:
            if replica.valid:
                return True
            replica = replica.next
        return False

    def is_changing(self) -> bool:
        return self.writers > 0 or self.reducing


@mypyc_attr(free_list_len=1)
class Access:
    """One step's claim on its operands, from when the step is ready until it has ended."""

    def __init__(self, step: int, priority: int, first: int, end: int) -> None:
        self.first = first  # the range of its operands in the program's columns
        self.end = end
        self.step = step
        self.priority = priority
        self.missing = 0  # the buffers and copies that it waits for
        self.thread: Thread | None = None  # the one to wake when nothing is missing
        self.prefetched_to = -1
        self.prefetches: Prefetch | None = None

    def arrived(self, by: Thread) -> None:
        """Counts one buffer or copy that the thread `by` has provided."""
        self.missing -= 1
        if self.missing == 0:
            self.granted(by)

    def granted(self, by: Thread) -> None:
        assert self.thread is not None
        self.thread.wake()


@mypyc_attr(free_list_len=1)
class Prefetch:
    """An operand that waits on a channel, and becomes a request when its turn comes."""

    def __init__(self, access: Access, replica: Replica, writes: bool) -> None:
        self.replica: Replica | None = replica  # None once it is granted or no longer needed
        self.step = access.step
        self.priority = access.priority
        self.writes = writes
        self.sibling = access.prefetches  # the same task's previous one


@mypyc_attr(free_list_len=1)
class Request(Copy):
    """A copy with all that waits for it. Requests for one replica are merged into one."""

    def __init__(
        self, handle: Handle | None, destination: int, size: int, cause: int, step: int
    ) -> None:
        super().__init__(-1 if handle is None else handle.index, destination, size, cause, step)
        self.handle = handle
        self.pageable = handle is not None and handle.pageable
        self.urgency = DEMANDED
        self.priority = 0
        self.coherent = True  # if false, it is made whatever the replicas' states, and changes none
        self.takes_ownership = False
        self.waiters = vec[Access]()
        self.first_hop: Request | None = None  # where it has to go through the host
        self.second_hops = vec[Request]()
        self.entry: Entry[Request] | None = None  # its place in a channel's queue
        self.issuer: Issuer | None = None  # set once it has been issued

    def ended(self) -> None:
        assert self.issuer is not None
        self.issuer.copy_ended(self)


class Issuer:
    """Issues copies to the machine, and is told when they end."""

    def copy_ended(self, request: Request) -> None:
        raise NotImplementedError
