"""What a profiler recorded of a GPU program, whichever tool it was.

Tables are sorted by start. Times are seconds, and an index of -1 means none.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hetsim.core.constructs import OPENACC, OPENMP, read_construct
from hetsim.core.gpu_figures import GpuFigures
from hetsim.core.kernel_names import Reading, read_name
from hetsim.core.operator_inputs import Inputs
from hetsim.core.step_kinds import Kind, SpanKind
from hetsim.core.table import Rows

Mask = NDArray[np.bool_]

HOST = -1  # in place of a GPU's number, as one end of a copy

INTERVAL = np.dtype([("start", "f8"), ("end", "f8"), ("thread", "i4"), ("name", "i4")])
SPAN = np.dtype(
    [
        *INTERVAL.descr,
        ("kind", "i1"),  # a SpanKind
        ("inputs", "i4"),  # of an operator
        # Autograd gives an operator and its backward pass the same number.
        ("sequence", "i8"),
        ("is_backward", "?"),
        ("site", "i4"),
        ("parent", "i4"),  # the innermost span of its thread that it lies in
    ]
)
CALL = np.dtype(
    [
        *INTERVAL.descr,
        ("correlation", "i8"),  # CUDA's count of the calls of this process, unrecorded ones too
        ("stream", "i4"),  # the stream that the call waits for, or records on, or makes wait
        # For a device synchronisation, `stream` is any of that device's.
        ("record", "i4"),  # the call that recorded the event which this one waits for
        ("site", "i4"),
        ("parent", "i4"),  # as in a span; calls are the leaves of the tree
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
        ("graph_node", "i4"),  # its number in `graph_edges`, from 1, or else 0
        ("stated", "i4"),  # its number in `stated_collectives`, likewise
        ("meeting", "i4"),  # once ranks are matched, the same for the members of one collective
    ]
)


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
    """The source line of a Python frame or of an OpenACC construct."""

    file: str
    line: int
    variable: str = ""  # as written, with any bounds
    is_update: bool = False  # the program asks for this copy, and no data clause makes it


class StatedCollective(NamedTuple):
    """What a profiler says of a collective's kernel. Bytes of 0, or no ranks, are not known."""

    name: str
    sent: int = 0
    received: int = 0
    ranks: tuple[int, ...] = ()
    group_name: str = ""


@dataclass(frozen=True)
class RecordedGpu:
    """A limit of 0 is not known."""

    product: str
    figures: GpuFigures
    registers: int = 0  # of one multiprocessor
    shared_memory: int = 0  # of one multiprocessor
    warp_size: int = 32


@dataclass(frozen=True)
class Measured:
    """What is known of a program besides its events. A figure of 0 is not known."""

    unprofiled_step: float = 0.0
    loading: float = 0.0  # the part of that step in which the loop's own thread made batches
    peak_memory: int = 0  # the most that PyTorch had allocated on a GPU
    steady_memory: int = 0  # and the least, between steps
    loader_workers: int = 0
    cpus: int = 0


@dataclass(frozen=True, eq=False)
class Trace:
    file: str
    tool: str
    gpus: tuple[RecordedGpu, ...]  # only those that did something
    threads: tuple[Thread, ...]
    streams: tuple[Stream, ...]
    names: tuple[str, ...]
    calls: Rows
    activities: Rows
    spans: Rows
    overheads: Rows  # intervals of the profiler's own work, on a thread that may be unknown
    sites: tuple[Site, ...] = ()
    inputs: tuple[Inputs, ...] = ()
    measured: Measured = Measured()
    untimed: int = 0  # how many GPU activities were left out because they have no valid times
    rank: int | None = None  # of a distributed job, where the file says
    world_size: int = 0  # this and the next are 0 where it does not
    gpus_in_node: int = 0
    origin: float = 0.0  # what its host's clock read at time 0
    stated_collectives: tuple[StatedCollective, ...] = ()
    # Rows of a node of a CUDA graph and a node that it waits for, where the file has them.
    graph_edges: NDArray[np.int64] | None = None
    # A timing text's own words for a launch's shape, by the kernel's name and its blocks.
    shapes: Mapping[tuple[int, int], str] = field(default_factory=dict)

    def spans_of(self, *kinds: SpanKind) -> Rows:
        return self.spans[np.isin(self.spans["kind"], kinds)]

    @cached_property
    def framework(self) -> str:
        """What the program is written with, if the profile tells."""
        # A CUDA graph hides its operators, and so does a profile of the GPU alone.
        has_its_kernels = any("at::native::" in self.names[name] for name in self.work)
        if has_its_kernels or len(self.spans_of(SpanKind.OPERATOR)):
            return "PyTorch"
        models = {read_construct(self.names[name]).model for name in self.work}
        if OPENMP in models:  # NVIDIA's compilers give both the same runtime.
            return OPENMP
        return OPENACC if OPENACC in models or (self.calls["site"] >= 0).any() else ""

    @cached_property
    def work(self) -> dict[int, Reading]:
        """What each kernel does, as far as its name tells, by that name's index."""
        kernels = self.activities["name"][self.activities["kind"] == Kind.KERNEL]
        return {name: read_name(self.names[name]) for name in np.unique(kernels).tolist()}


def looked_up(values: NDArray[Any], indices: NDArray[np.integer], missing: Any) -> NDArray[Any]:
    """`values[indices]`, with `missing` wherever the index is -1, which means none."""
    return np.take(np.append(values, missing), indices)
