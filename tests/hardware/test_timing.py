"""What is made of a CPU kernel's samples."""

import pytest

from hetsim.hardware.probe import find_processors
from hetsim.hardware.timing import QUICK, CpuTimer, Samples, typical


@pytest.mark.parametrize(
    ("alone", "off_core", "waiting"),
    [(1, 8, 8), (7, 1, 0), (9.5, 9, 0)],
    ids=["queueing", "noise", "a codelet that sleeps"],
)
def test_only_time_that_workers_cost_each_other_is_waiting(monkeypatch, alone, off_core, waiting):
    def on_workers(self, sample, prepare, workers, effort, first=0):
        return Samples([10e-3], waiting=off_core * 1e-3) if workers > 1 else Samples([alone * 1e-3])

    monkeypatch.setattr(CpuTimer, "on_workers", on_workers)
    samples = CpuTimer(find_processors().affinities(4), QUICK).time(None, None)
    assert (samples.alone, samples.waiting) == pytest.approx((alone * 1e-3, waiting * 1e-3))


def test_a_typical_time_ignores_a_stall_and_lies_between_two_speeds():
    assert typical([2, 2, 2, 3, 3, 900]) == 2.5
