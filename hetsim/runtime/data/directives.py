"""What the steps that are not tasks do to data."""

from typing import Final

from hetsim.core.program import Action
from hetsim.core.timeline import Cause
from hetsim.planning.plan import Move
from hetsim.runtime.data.coherence import DEMAND, Coherence
from hetsim.runtime.data.replicas import Access, Handle, Request

_ALLOCATE: Final = int(Action.ALLOCATE)
_UPLOAD: Final = int(Action.UPLOAD)
_FREE: Final = int(Action.FREE)


def move(coherence: Coherence, handle: Handle, action: int, what: Move, access: Access) -> None:
    """Allocates, copies or frees a datum that the program moves itself."""
    replica = handle.on(what.node)
    if action == _ALLOCATE:
        replica.pins += 1  # until it is freed
        coherence.channels.drivers[what.node].reserve(replica, access)
    elif action == _FREE:
        memory = coherence.memories[what.node]
        assert memory is not None
        replica.pins -= 1
        memory.free(replica)
    else:
        ends = (handle.home, what.node) if action == _UPLOAD else (what.node, handle.home)
        request = Request(handle, ends[1], what.size, what.cause, access.step)
        coherence.force(request, ends[0], access)


def hint(coherence: Coherence, handle: Handle, step: int) -> None:
    """The datum will not be used on a GPU soon, so its buffers go first and its value goes home."""
    if not handle.cached:
        return
    for replica in handle.replicas():
        memory = coherence.memories[replica.node]
        if memory is not None and replica.allocated:
            memory.demote(replica)
    if not handle.temporary:
        coherence.write_back(handle, step)


def begin_merge(coherence: Coherence, handle: Handle, access: Access) -> None:
    """Sends home each part of a reduction, and the value from before it if no part has that."""
    home = handle.on(handle.home)
    parts = [replica for replica in handle.replicas() if replica.partial and replica is not home]
    if handle.valid_count and not [replica for replica in [home, *parts] if replica.valid]:
        coherence.demand(home, 0, DEMAND, access)
    for replica in parts:
        request = Request(handle, home.node, handle.size, int(Cause.REDUCTION), access.step)
        coherence.force(request, replica.node, access)


def end_merge(coherence: Coherence, handle: Handle) -> None:
    handle.written = True
    handle.reducing = False
    coherence.make_sole(handle.on(handle.home))
    for replica in handle.replicas():
        if replica.partial:
            replica.partial = False
            coherence.unpin(replica)
        else:
            coherence.reconsider(replica)
