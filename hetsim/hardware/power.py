"""A GPU's energy, from the counter that NVML keeps on Volta and later cards.

The counter moves in steps, ten a second on an H100. A reading is therefore taken just as it
moves, which makes the energy between two readings exact however coarse the steps are.
"""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from time import perf_counter, sleep
from typing import NamedTuple, TypeVar

import numpy as np

from hetsim.core.errors import RunError, warn
from hetsim.core.power import Power
from hetsim.hardware.probe import rounded

_POLL = 1e-3
_PATIENCE = 2.0  # seconds without a step, after which the counter is taken to be stuck
_SETTLING = 0.05  # seconds for the clocks, and then the counter, to follow a change of load
_BATCH = 5e-3  # seconds of kernels that are queued between two waits for the GPU
_PRODUCT_SIDE = 4096  # large enough to fill any GPU
_DEVICE_WINDOW = 0.5  # seconds over which a device's idle and busy power are averaged
_IDLE_WINDOW = 0.15  # the same for the idle power just before a real run

_Read = TypeVar("_Read")


class Reading(NamedTuple):
    time: float  # by perf_counter
    joules: float


class EnergyMeter:
    def __init__(self, joules: Callable[[], float]) -> None:
        self._joules = joules

    def next_reading(self, not_before: float = 0.0) -> Reading:
        """Waits for the counter's first step after that time."""
        sleep(max(not_before - perf_counter(), 0.0))
        first, since = self._joules(), perf_counter()
        while (joules := self._joules()) == first:
            if perf_counter() - since > _PATIENCE:
                raise RunError(f"the GPU's energy counter has not moved for {_PATIENCE:g} s")
            sleep(_POLL)
        return Reading(perf_counter(), joules)

    def window(self, seconds: float) -> tuple[Reading, Reading]:
        """Two readings at least this far apart, once the present load has settled."""
        first = self.next_reading(perf_counter() + _SETTLING)
        return first, self.next_reading(first.time + seconds)

    def under_load(self, work: Callable[[], None], seconds: float) -> tuple[float, float]:
        """The mean watts while `work` is repeated, and the seconds that a repeat then takes."""
        ends = [perf_counter()]
        with ThreadPoolExecutor(1) as watcher:
            readings = watcher.submit(self.window, seconds)
            while not readings.done():
                work()
                ends.append(perf_counter())
        first, last = readings.result()
        repeats = np.diff(np.interp([first.time, last.time], ends, range(len(ends))))[0]
        return mean_watts(first, last), float((last.time - first.time) / repeats)


def mean_watts(first: Reading, last: Reading) -> float:
    return (last.joules - first.joules) / (last.time - first.time)


def open_meter(number: int) -> EnergyMeter | None:
    """The meter of a CUDA device, or None with a warning that says why it has none."""
    import cupy

    try:
        import pynvml
    except ImportError:
        warn("nvidia-ml-py is not installed, so no power is measured (it comes with the extras)")
        return None
    try:
        pynvml.nvmlInit()
        # NVML numbers the GPUs otherwise than CUDA does, and ignores CUDA_VISIBLE_DEVICES.
        handle = pynvml.nvmlDeviceGetHandleByPciBusId(cupy.cuda.Device(number).pci_bus_id)
        meter = EnergyMeter(lambda: pynvml.nvmlDeviceGetTotalEnergyConsumption(handle) / 1e3)
        meter.next_reading()
    except (pynvml.NVMLError, RunError) as error:
        warn(f"GPU {number} has no usable energy counter ({error}), so its power is not measured")
        return None
    return meter


def device_power(meter: EnergyMeter, kind: str) -> Power:
    """Of the current device. Busy is in a large float32 product, and idle is right after it.

    A GPU that a program holds keeps its clocks up, and draws more than one that nobody uses.
    """
    import cupy

    shape = (_PRODUCT_SIDE, _PRODUCT_SIDE)
    matrix = cupy.asarray(np.random.default_rng(0).standard_normal(shape, np.float32))
    product = matrix @ matrix
    stream = cupy.cuda.get_current_stream()

    def multiply() -> None:
        for _ in range(4):
            cupy.matmul(matrix, matrix, out=product)
        stream.synchronize()

    busy, _ = meter.under_load(multiply, _DEVICE_WINDOW)
    idle = mean_watts(*meter.window(_DEVICE_WINDOW))
    return Power(rounded(idle), rounded(max(busy, idle)), kind)


@dataclass(frozen=True)
class PowerGauge:
    """Measures what the current device draws in a kernel."""

    meter: EnergyMeter
    idle: float  # watts

    def busy_watts(self, launch: Callable[[], None], busy: float, window: float) -> float:
        """`launch` queues kernels that a model says take `busy` seconds.

        All the energy above the idle power is put down to those seconds. So a kernel's energy is
        right even if the host leaves gaps between calls, or the GPU slows down under the load.
        """
        import cupy

        stream, count = cupy.cuda.get_current_stream(), math.ceil(_BATCH / max(busy, _BATCH / 20))

        def batch() -> None:
            for _ in range(count):
                launch()
            stream.synchronize()

        watts, period = self.meter.under_load(batch, window)
        return rounded(self.idle + max(watts - self.idle, 0.0) * period / (count * busy))


class RunMeter:
    """The energy of some GPUs over one real run, which begins after `start`."""

    def __init__(self, meters: Sequence[EnergyMeter]) -> None:
        self._meters = meters
        self._before: list[tuple[Reading, Reading]] = []

    def start(self) -> None:
        self._before = self._on_each(partial(EnergyMeter.window, seconds=_IDLE_WINDOW))

    def joules(self, duration: float) -> float:
        """The readings lie outside the run, so the idle time around it is taken off."""
        settled = perf_counter() + _SETTLING
        after = self._on_each(partial(EnergyMeter.next_reading, not_before=settled))
        joules = 0.0
        for (earlier, first), last in zip(self._before, after, strict=True):
            around = last.time - first.time - duration
            joules += last.joules - first.joules - mean_watts(earlier, first) * around
        return joules

    def _on_each(self, read: Callable[[EnergyMeter], _Read]) -> list[_Read]:
        with ThreadPoolExecutor(len(self._meters)) as pool:
            return list(pool.map(read, self._meters))
