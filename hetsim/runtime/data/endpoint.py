"""The thread of one rank that sends and receives its messages, as StarPU-MPI's does."""

from __future__ import annotations

from librt.vecs import append

from hetsim.core.parameters import RuntimeParameters
from hetsim.core.queues import Fifo, PriorityQueue
from hetsim.runtime.data.coherence import DEMAND
from hetsim.runtime.data.receive_buffers import ReceiveBuffers
from hetsim.runtime.data.replicas import Access, Handle, Issuer, Replica, Request
from hetsim.runtime.machine import Machine, Thread


class Message(Request):
    """It has no handle, since it is of one at its source and of another where it ends."""

    def __init__(self, origin: Replica, target: Replica, access: Access, to: Endpoint) -> None:
        super().__init__(None, target.node, origin.handle.size, DEMAND, access.step)
        self.datum = origin.handle.index
        self.source = origin.node
        self.priority = access.priority
        self.is_message = True
        self.waiters = append(self.waiters, access)
        self.origin = origin
        self.target = target
        self.receiver = to
        self.was_early = False  # it came before its buffer was there, and has a second one


class _Buffer(Access):
    """The allocation of a local copy's buffer, and the steps that wait for it."""

    def __init__(self, endpoint: Endpoint, access: Access) -> None:
        super().__init__(access.step, access.priority, 0, 0)
        self.waiters = [access]
        self.is_matched = False  # its first message has begun to flow
        self._endpoint = endpoint

    def granted(self, by: Thread) -> None:
        for access in self.waiters:
            access.arrived(by)
        self._endpoint.unmatched += not self.is_matched
        self._endpoint.run()


class _SecondBuffer(Access):
    """The allocation for a message that is early. It has the default priority."""

    def __init__(self, endpoint: Endpoint, message: Message) -> None:
        super().__init__(message.step, 0, 0, 0)
        self._endpoint = endpoint
        self._message = message

    def granted(self, by: Thread) -> None:
        by.machine.start_copy(self._message)
        self._endpoint.is_blocked = False
        self._endpoint.run()


class Endpoint(Issuer):
    """Messages leave by priority and then by age, and only so many are under way at once.

    One flows when its receiver has accepted it. If its buffer is not there yet, the receiver
    asks for a second one, and does nothing else until it has that.
    """

    def __init__(
        self, machine: Machine, parameters: RuntimeParameters, engines: list[Issuer]
    ) -> None:
        self.buffers = ReceiveBuffers(parameters)
        self.is_blocked = False
        self.unmatched = 0  # the buffers that are there, and await their first message
        self._machine = machine
        self._engines = engines  # by node, what notices the copies that arrive there
        self._room = parameters.sends_in_flight
        self._unsent: PriorityQueue[Message] = PriorityQueue()
        self._offered: Fifo[Message] = Fifo()
        self._arrived: Fifo[Message] = Fifo()
        self._buffer_of: dict[int, _Buffer] = {}  # by local copy

    def allocate(self, handle: Handle, access: Access) -> None:
        access.missing += 1
        buffer = self._buffer_of[handle.index] = _Buffer(self, access)
        self.buffers.request(handle.allocation, buffer)

    def await_buffer(self, handle: Handle, access: Access) -> None:
        buffer = self._buffer_of.get(handle.index)
        if buffer is not None and buffer.missing:
            access.missing += 1
            buffer.waiters.append(access)

    def free(self, handle: Handle) -> None:
        if self._buffer_of.pop(handle.index, None) is not None:
            self.buffers.free(handle.allocation)

    def post(self, message: Message) -> None:
        self._unsent.add(message, message.priority)
        self.run()

    def copy_ended(self, request: Request) -> None:
        """One of this rank's own messages has arrived."""
        assert isinstance(request, Message)
        self._room += 1
        request.receiver._arrived.add(request)
        request.receiver.run()
        self.run()

    def run(self) -> None:
        while not self.is_blocked:
            offered = self._offered.first
            if self._arrived.first is not None:
                message = self._arrived.take()
                self._engines[message.destination].copy_ended(message)
            elif self._room and self._unsent.length:
                self._room -= 1
                message = self._unsent.take()
                message.issuer = self
                message.receiver._offered.add(message)
                message.receiver.run()
            elif offered is None or not self._accept(offered.item):
                return

    def _accept(self, message: Message) -> bool:
        """A rank looks for messages only while it has a buffer waiting for one."""
        buffer = self._buffer_of.get(message.target.handle.index)
        message.was_early = buffer is not None and buffer.missing > 0
        if message.was_early and not self.unmatched:
            return False
        self._offered.take()
        if buffer is not None and not buffer.is_matched:
            buffer.is_matched = True
            self.unmatched -= not message.was_early
        if message.was_early:
            self.is_blocked = True
            self.buffers.request(message.target.handle.allocation, _SecondBuffer(self, message))
        else:
            self._machine.start_copy(message)
        return True
