"""Times and profiles the PyTorch program that runs in this process."""

import gc
import os
import traceback
import warnings
from itertools import count
from pathlib import Path
from threading import get_ident
from time import perf_counter
from typing import Any

import torch

from hetsim.core.errors import InputError
from hetsim.recording.lines import LineWatcher
from hetsim.recording.loops import guess_length
from hetsim.recording.phases import Loader, Round
from hetsim.recording.trace_file import MARK

_NOT_THE_SCRIPT = tuple(f"{Path(file).parent}{os.sep}" for file in (torch.__file__, __file__))
_decisions = count()  # numbered alike in every rank


def instances(kind: type) -> list[Any]:
    """PyTorch keeps no list of its optimisers or loaders, but Python's collector knows them."""
    # `isinstance` would wake lazy objects, by asking for their `__class__`.
    return [each for each in gc.get_objects() if kind in type(each).__mro__]


def _loader(source: Any) -> Loader:
    """From a DataLoader, or from its iterator, which has private copies of its settings."""

    def setting(name: str) -> Any:
        return getattr(source, name, getattr(source, f"_{name}", None))

    batch_size = getattr(setting("index_sampler"), "batch_size", None)
    workers, is_pinned = int(setting("num_workers") or 0), bool(setting("pin_memory"))
    return Loader(workers, is_pinned, batch_size and int(batch_size), setting("prefetch_factor"))


class _LoadingClock:
    """Times this thread's requests for batches. A profiler can double the time of that code."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self._iterators: Any = torch.utils.data.dataloader._BaseDataLoaderIter
        self._next = self._iterators.__next__
        self._is_loading = False

    def start(self) -> None:
        thread, self.seconds = get_ident(), 0.0

        def timed(iterator: Any) -> Any:
            if self._is_loading or get_ident() != thread:  # A dataset may read another loader.
                return self._next(iterator)
            self._is_loading, start = True, perf_counter()
            try:
                return self._next(iterator)
            finally:
                self._is_loading = False
                self.seconds += perf_counter() - start

        self._iterators.__next__ = timed

    def stop(self) -> None:
        self._iterators.__next__ = self._next


class TorchProbe:
    def __init__(self) -> None:
        self.watcher = LineWatcher()
        self._loading = _LoadingClock()
        self._profiler: Any = None
        self._store: Any = None
        self._gpus: list[int] = []
        self._started = 0.0
        self._is_profiling = False

    def uses_gpu(self) -> bool:
        return bool(torch.cuda.is_initialized())

    def is_capturing(self) -> bool:
        """A step that is captured in a CUDA graph does not run, and a wait would break it."""
        return self.uses_gpu() and bool(torch.cuda.is_current_stream_capturing())

    def loaders(self) -> list[Loader]:
        """Those that are being read, or else all that exist."""
        data = torch.utils.data
        # An iterator outlives its loader, as in `iter(DataLoader(...))`.
        read = instances(data.dataloader._BaseDataLoaderIter)
        return [_loader(each) for each in read or instances(data.DataLoader)]

    def guess_length(self) -> int:
        frames = (frame for frame, _ in traceback.walk_stack(None))
        return guess_length(
            frame for frame in frames if not frame.f_code.co_filename.startswith(_NOT_THE_SCRIPT)
        )

    def agree(self, steps: int) -> int:
        """Ranks must profile and stop at the same step. The first to ask decides, so none waits."""
        distributed, variables = torch.distributed, os.environ
        is_launched = {"RANK", "MASTER_ADDR", "MASTER_PORT"} <= variables.keys()
        if not (is_launched and distributed.is_available() and distributed.is_initialized()):
            return steps
        if self._store is None:
            address = variables["MASTER_ADDR"], int(variables["MASTER_PORT"])
            self._store = distributed.TCPStore(*address, is_master=False)
        key = f"hetsim/{variables.get('TORCHELASTIC_RESTART_COUNT', 0)}/{next(_decisions)}"
        return int(self._store.compare_set(key, "", str(steps)))

    def start_round(self) -> None:
        if self.uses_gpu():
            # Touching a GPU that the script does not use would create a context on it.
            every = range(torch.cuda.device_count())
            self._gpus = [gpu for gpu in every if torch.cuda.memory_reserved(gpu)]
        for gpu in self._gpus:
            torch.cuda.reset_peak_memory_stats(gpu)
        self._loading.start()
        self._started = self._time_when_idle()

    def end_round(self, steps: int) -> Round:
        seconds = self._time_when_idle() - self._started
        self._loading.stop()
        return Round(
            seconds / steps,
            max(map(torch.cuda.max_memory_allocated, self._gpus), default=0),
            max(map(torch.cuda.memory_allocated, self._gpus), default=0),
            self._loading.seconds / steps,
        )

    def _time_when_idle(self) -> float:
        if torch.autograd._profiler_enabled():
            raise InputError(
                "the script runs a profiler of its own",
                fix="Turn that off, or give its trace to `hetsim run`.",
            )
        for gpu in self._gpus:
            torch.cuda.synchronize(gpu)
        return perf_counter()

    def attach_profiler(self) -> None:
        kinds = torch.profiler.ProfilerActivity
        activities = [kinds.CPU, kinds.CUDA] if self.uses_gpu() else [kinds.CPU]
        self._profiler = torch.profiler.profile(
            activities=activities, record_shapes=True, with_stack=True
        )
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*clears events at the end of each cycle")
            self._profiler.prepare_trace()

    def watch_lines(self, *, on: bool) -> None:
        if on:
            self.watcher = LineWatcher()
            self.watcher.start(torch.Tensor, torch.compiler.disable)
        else:
            self.watcher.stop()

    def start_profile(self) -> None:
        self._profiler.start_trace()
        self._is_profiling = True

    def mark(self) -> None:
        """A step ends inside the optimiser's own range, so a range around it would not nest."""
        with torch.profiler.record_function(MARK):
            pass

    def detach_profiler(self, export: Path | None = None) -> None:
        self.watcher.stop()
        self._loading.stop()
        if self._profiler is None:
            return
        if not self._is_profiling:  # PyTorch can only stop a profiler that has started.
            self.start_profile()
        profiler, self._profiler, self._is_profiling = self._profiler, None, False
        profiler.stop_trace()  # It waits for the GPU.
        if export:
            profiler.export_chrome_trace(str(export))
