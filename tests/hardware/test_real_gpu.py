"""The real machine's handling of a GPU, against a stand-in for CuPy."""

import sys
from random import Random

import pytest

from hetsim.core.errors import HetsimWarning, RunError
from hetsim.core.platform import Gpu
from hetsim.core.program import Datum
from hetsim.hardware.probe import FoundGpu
from hetsim.hardware.real.buffers import GpuBuffers
from hetsim.hardware.real.gpu import RealGpu
from tests import real_runs
from tests.hardware import stand_in_cupy
from tests.real_runs import quietly, this_machine, validated, write_scenario

pytestmark = quietly


@pytest.fixture(autouse=True)
def stand_in(monkeypatch):
    found = ([FoundGpu(Gpu(name="gpu0", kind="stand-in", memory=2**30), -1)], "")
    monkeypatch.setitem(sys.modules, "cupy", stand_in_cupy)
    monkeypatch.setattr("hetsim.hardware.real.match.find_gpus", lambda: found)
    monkeypatch.setattr("hetsim.study.validate.find_drift", lambda *_: "")
    monkeypatch.setattr(real_runs, "find_gpus", lambda: found)


@pytest.mark.parametrize("cpus", [0, 1])
@pytest.mark.parametrize("policy", ["cached", "copy-every-kernel"])
def test_data_of_two_sizes_come_out_right_under_eviction(tmp_path, cpus, policy):
    (tmp_path / "k.py").write_text("def mix(x, y):\n    y *= 0.5\n    y += x.mean()\n")
    data = {f"d{n}": {"shape": [64 << n % 2], "dtype": "float64"} for n in range(12)}
    random = Random(1)
    pairs = [random.sample(list(data), 2) for _ in range(60)]
    time = {"cpu": "20 us", "gpu": "10 us"}
    tasks = [{"codelet": "mix", "reads": pair, "writes": pair[1:], "time": time} for pair in pairs]
    path = write_scenario(
        tmp_path,
        platform=this_machine(gpu=True),
        workload={"trace": real_runs.write_graph(tmp_path, data=data, tasks=tasks)},
        codelets={"mix": {"cpu": "k.py:mix", "gpu": "k.py:mix"}},
        use={"cpu_workers": cpus, "gpu_memory": "4 KiB"},
        data=policy,
        schedulers=["eager", "dmdas", "ws"],
    )
    for each in validated(path, runs=2):
        assert each.residual == 0
        assert cpus or (each.typical.timeline.allocations.size < 0).any()


def test_a_freed_buffer_goes_to_the_next_datum_of_its_form():
    data = [Datum("a", 64), Datum("b", 64), Datum("c", 32)]
    buffers = GpuBuffers(RealGpu(0), data, capacity=100)
    buffers.allocate(0)
    buffers.free(0)
    buffers.allocate(1)
    buffers.allocate(2)
    assert buffers.addresses[1] == buffers.addresses[0] != buffers.addresses[2]
    assert buffers.arrays[0] is None
    assert [array.nbytes for array in buffers.arrays[1:]] == [64, 32]


def test_a_gpu_that_runs_out_names_the_datum(monkeypatch):
    def refuse(self, size):
        raise MemoryError

    monkeypatch.setattr(stand_in_cupy.Device, "mem_info", (2000, 2000))
    buffers = GpuBuffers(RealGpu(0), [Datum("a", 800), Datum("b", 800)], capacity=0)
    monkeypatch.setattr(stand_in_cupy.MemoryPool, "malloc", refuse)
    buffers.allocate(0)
    with pytest.raises(RunError, match="no room for 'b' beside the 800 B in use"):
        buffers.allocate(1)


def test_a_result_that_the_program_frees_is_not_checked(tmp_path):
    (tmp_path / "k.py").write_text("def halve(x):\n    x *= 0.5\n")
    task = {"codelet": "halve", "reads": "x", "writes": "x", "time": {"gpu": "10 us"}}
    data = {"x": {"shape": [64], "dtype": "float64"}}
    path = write_scenario(
        tmp_path,
        platform=this_machine(gpu=True),
        workload={"trace": real_runs.write_graph(tmp_path, data=data, tasks=[task, {"free": "x"}])},
        codelets={"halve": {"gpu": "k.py:halve", "reference": "k.py:halve"}},
    )
    with pytest.warns(HetsimWarning, match="the program frees 'x', so no result is checked"):
        assert validated(path)[0].residual is None
