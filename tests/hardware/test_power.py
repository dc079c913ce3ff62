"""Reading energy from a counter that moves in steps."""

from time import perf_counter, sleep

import pytest

from hetsim.core.errors import RunError
from hetsim.hardware import power
from hetsim.hardware.power import EnergyMeter, RunMeter, device_power, mean_watts, open_meter
from tests.real_runs import this_machine


class Gpu:
    """It draws 100 W, or 500 W during its run, and publishes its energy every 100 ms."""

    def __init__(self):
        self.now = 0.123
        self.run = (0.0, 0.0)

    def sleep(self, seconds):
        self.now += seconds

    def joules(self):
        published = self.now // 0.1 * 0.1
        start, end = self.run
        return 100 * published + 400 * max(min(published, end) - start, 0)


@pytest.fixture
def gpu(monkeypatch):
    gpu = Gpu()
    monkeypatch.setattr(power, "perf_counter", lambda: gpu.now)
    monkeypatch.setattr(power, "sleep", gpu.sleep)
    return gpu


def test_a_window_begins_and_ends_on_a_step(gpu):
    first, last = EnergyMeter(gpu.joules).window(0.15)
    assert last.time - first.time == pytest.approx(0.2, abs=0.002)
    assert mean_watts(first, last) == pytest.approx(100, rel=0.01)


@pytest.mark.parametrize("duration", [0.51, 0.77, 1.3])
def test_a_run_is_charged_nothing_of_the_idle_time_around_it(gpu, duration):
    meter = RunMeter([EnergyMeter(gpu.joules)])
    meter.start()
    gpu.run = (gpu.now + 0.04, gpu.now + 0.04 + duration)
    gpu.sleep(duration + 0.3)
    assert meter.joules(duration) == pytest.approx(500 * duration, rel=0.005)


def test_a_stuck_counter_is_an_error(gpu):
    with pytest.raises(RunError, match="has not moved"):
        EnergyMeter(lambda: 1.0).next_reading()


def test_work_is_repeated_until_the_window_is_over():
    calls = []
    meter = EnergyMeter(lambda: perf_counter() // 0.01)
    start = perf_counter()
    _, period = meter.under_load(lambda: calls.append(sleep(0.002)), 0.02)
    assert 0.002 <= period <= perf_counter() - start
    assert perf_counter() - start > 0.07 and calls


@pytest.mark.gpu
def test_a_busy_gpu_draws_more_than_an_idle_one():
    this_machine(gpu=True)
    found = device_power(open_meter(0), "this")
    assert 0 < 1.5 * found.idle < found.busy < 2000
