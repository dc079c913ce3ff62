import numpy as np
import pytest

import hetsim
from hetsim.formats.dask_recorder import record_dask

dask = pytest.importorskip("dask")


def test_a_recording_has_the_computations_times_sizes_and_order(tmp_path, monkeypatch):
    clock = [0.0]
    monkeypatch.setattr("hetsim.formats.dask_recorder.perf_counter", lambda: clock[0])

    @dask.delayed
    def work(seconds, *inputs):
        clock[0] += seconds
        return np.zeros(1000 * seconds, np.uint8)

    with record_dask(tmp_path / "graph.json") as graph:
        source = work(1)
        assert len(work(4, work(2, source), work(3, source)).compute(num_workers=1)) == 4000
        clock[0] += 10
        work(5).compute(scheduler="synchronous")
    sizes = sorted((datum.size, datum.temporary) for datum in graph.data)
    assert sizes == [(1000, True), (2000, True), (3000, True), (4000, False), (5000, False)]
    assert {task.kernel.codelet for task in graph.tasks()} == {"work"}
    for workers, seconds in ((1, 25), (2, 23)):
        platform = {"cpus": [{"name": "host", "workers": workers}]}
        scenario = {"platform": platform, "workload": {"trace": tmp_path / "graph.json"}}
        assert hetsim.run(scenario).best.makespan == seconds


def test_a_block_without_a_computation_writes_nothing(tmp_path):
    with pytest.raises(hetsim.InputError, match="no task"), record_dask(tmp_path / "graph.json"):
        pass
    assert not list(tmp_path.iterdir())
