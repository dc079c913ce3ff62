"""One real GPU: its streams, the events that time them, and its pool of buffers."""

from collections import deque
from contextlib import suppress
from time import perf_counter
from typing import Any

from hetsim.hardware.codelet import Array

_NOT_READY = 600  # cudaErrorNotReady
_GRANULE = 512  # CuPy's pool rounds buffers up to this
_MOST_OF_FREE = 0.95  # the rest is left for the libraries' workspaces
_SPARE_EVENTS = 16


class RealGpu:
    """Its methods, and its lanes', need it to be the current device."""

    def __init__(self, number: int) -> None:
        import cupy

        self._cupy = cupy
        self.device = cupy.cuda.Device(number)
        self.device.use()
        self._pool = cupy.cuda.MemoryPool()
        self._reserved = 0
        self._lanes: dict[tuple[int, int], Lane] = {}
        self.epoch = cupy.cuda.Event()
        self.epoch_time = 0.0  # when it happened, by perf_counter
        self.kernels = Lane(self)
        self._earlier_stream = cupy.cuda.get_current_stream()
        self.kernels.stream.use()

    def lane(self, source: int, destination: int) -> "Lane":
        if (source, destination) not in self._lanes:
            self._lanes[source, destination] = Lane(self)
        return self._lanes[source, destination]

    def reserve(self, size: int, buffers: int) -> int:
        """Obtains memory ahead, since cudaMalloc is slow and waits for the device.

        It is filled with NaNs, so that a copy that was left out cannot go unnoticed. Returns the
        bytes that the buffers can have.
        """
        size += buffers * _GRANULE
        if size > self._reserved:
            self._pool.free_all_blocks()
            self._reserved = min(size, int(self.device.mem_info[0] * _MOST_OF_FREE))
        self._pool.malloc(self._reserved).memset_async(0xFF, self._reserved)
        return self._reserved - buffers * _GRANULE

    def array(self, size: int, shape: tuple[int, ...], dtype: Any) -> Array:
        """An array over `size` bytes of the pool, to which they return when it is dropped."""
        with self.device:
            return self._cupy.ndarray(shape, dtype, self._pool.malloc(size))

    def set_clock(self) -> None:
        """Finds one moment on both the host's clock and the device's."""
        self.device.synchronize()
        self.epoch.record()
        self.epoch.synchronize()
        self.epoch_time = perf_counter()

    def close(self) -> None:
        # After a kernel's fault every call fails again, and would hide the first report.
        with suppress(RuntimeError):
            self.device.use()
            self._earlier_stream.use()
            self.device.synchronize()
            self._pool.free_all_blocks()


class Lane:
    """A stream, and what has been queued on it and not yet been seen to end."""

    def __init__(self, gpu: RealGpu) -> None:
        import cupy

        self.gpu = gpu
        self.stream = cupy.cuda.Stream(non_blocking=True)
        self.pointer: int = self.stream.ptr
        # Each has its subject, the host's time of queueing, and its events. One that had to wait
        # has no first event, for it starts when the one before it ends.
        self.pending: deque[tuple[Any, float, Any, Any]] = deque()
        self._event = cupy.cuda.Event
        self._runtime = cupy.cuda.runtime
        self._spare = [self._event() for _ in range(_SPARE_EVENTS)]
        self._opened: tuple[float, Any] = (0.0, None)
        self._last_stamp = self._last_end = 0.0

    def open(self) -> None:
        """Comes before the calls that queue one kernel or copy."""
        waits = self.pending and self._runtime.eventQuery(self.pending[-1][3].ptr) == _NOT_READY
        self._opened = (perf_counter(), None if waits else self._record())

    def close(self, subject: Any) -> None:
        self.pending.append((subject, *self._opened, self._record()))

    def _record(self) -> Any:
        event = self._spare.pop() if self._spare else self._event()
        self._runtime.eventRecord(event.ptr, self.pointer)
        return event

    def ended(self) -> tuple[Any, float, float] | None:
        """The oldest subject, if it has ended, with its start and end by perf_counter."""
        subject, queued, first, last = self.pending[0]
        status = self._runtime.eventQuery(last.ptr)
        if status == _NOT_READY:
            return None
        if status:
            last.synchronize()  # raises the device's error
        self.pending.popleft()
        start = self._last_stamp if first is None else self._stamp(first)
        self._last_stamp = self._stamp(last)
        duration = max(self._last_stamp - start, 0.0)
        # The two clocks drift apart, so the span is moved back between what the host has seen.
        earliest, now = max(queued, self._last_end), perf_counter()
        start = max(min(start, now - duration), earliest)
        self._last_end = min(start + duration, now)
        return subject, start, self._last_end

    def _stamp(self, event: Any) -> float:
        self._spare.append(event)
        milliseconds: float = self._runtime.eventElapsedTime(self.gpu.epoch.ptr, event.ptr)
        return self.gpu.epoch_time + milliseconds / 1e3
