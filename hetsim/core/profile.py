"""What a profiler recorded of a GPU program, whichever tool it was.

Tables are NumPy record arrays, sorted by start. Times are seconds, and an index of -1 means none.
"""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hetsim.core.gpu_figures import GpuFigures

Table = NDArray[np.void]

HOST = -1  # in place of a GPU's number, as one end of a copy

SPAN = np.dtype([("start", "f8"), ("end", "f8"), ("thread", "i4"), ("name", "i4")])
CALL = np.dtype(
    [
        *SPAN.descr,
        ("correlation", "i8"),  # CUDA's count of the calls of this process, unrecorded ones too
        ("stream", "i4"),  # the stream that the call waits for, or records on, or makes wait
        ("record", "i4"),  # the call that recorded the event which this one waits for
        ("site", "i4"),
    ]
)
ACTIVITY = np.dtype(
    [
        ("start", "f8"),
        ("end", "f8"),
        ("kind", "i1"),
        ("name", "i4"),
        ("call", "i4"),
        ("stream", "i4"),
        ("source", "i2"),
        ("device", "i2"),  # where a kernel or a memset runs, or a copy's destination
        ("size", "i8"),
        ("memory", "i1"),
        ("blocks", "i8"),
        ("threads", "i4"),  # `threads`, `registers` and `shared_memory` are those of one block
        ("registers", "i4"),
        ("shared_memory", "i4"),
    ]
)


class Kind(IntEnum):
    """What a step of a recorded program is. The first three are a profile's GPU activities."""

    KERNEL = 0
    MEMSET = 1
    COPY = 2
    BACKLOG = 3  # what a stream still had to do when the range began
    MARKER = 4  # a point in a thread's or a stream's order, which does nothing
    # In the rest, a host thread waits.
    SYNCHRONISATION = 5
    BLOCKING_COPY = 6
    IMPLICIT_WAIT = 7  # in a call that is there for another purpose, such as cudaFree
    LAUNCH_QUEUE = 8
    THREAD = 9  # for another host thread

    @property
    def label(self) -> str:
        return self.name.lower().replace("_", " ")


class HostMemory(IntEnum):
    """The kind of memory at a copy's end on the host."""

    PINNED = 0  # also where the profile does not say, or the copy has no end on the host
    PAGEABLE = 1
    MANAGED = 2  # a migration of unified memory


class StreamKind(IntEnum):
    """The numbers are CUPTI's."""

    UNKNOWN = 0
    BLOCKING = 1  # it takes turns with the legacy default stream
    NON_BLOCKING = 2
    LEGACY = 3


class Thread(NamedTuple):
    process: int
    name: str


class Stream(NamedTuple):
    process: int
    device: int
    name: str
    kind: StreamKind = StreamKind.UNKNOWN


class Site(NamedTuple):
    """Where an OpenACC construct made a call."""

    file: str
    line: int
    variable: str = ""


@dataclass(frozen=True)
class RecordedGpu:
    """A limit of 0 is not known."""

    product: str
    figures: GpuFigures
    registers: int = 0  # of one multiprocessor
    shared_memory: int = 0  # of one multiprocessor
    warp_size: int = 32


@dataclass(frozen=True, eq=False)
class Profile:
    file: str
    tool: str
    gpus: tuple[RecordedGpu, ...]  # only those that did something
    threads: tuple[Thread, ...]
    streams: tuple[Stream, ...]
    names: tuple[str, ...]
    calls: Table
    activities: Table
    ranges: Table  # annotations and NVTX ranges
    operators: Table
    frames: Table  # Python's calls, where the profile has stacks
    overheads: Table  # the profiler's own work, on a thread that may be unknown
    sites: tuple[Site, ...] = ()
    untimed: int = 0  # how many GPU activities were left out because they have no valid times


def table(dtype: np.dtype[np.void], count: int, **columns: Any) -> Table:
    """A table with these columns, each an array or one value for all rows. The rest are 0."""
    rows = np.zeros(count, dtype)
    for name, values in columns.items():
        rows[name] = values
    return rows
