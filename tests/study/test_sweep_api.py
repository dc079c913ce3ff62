"""`hetsim.sweep`, with graphs and scheduler classes that exist only in a script."""

import os
import subprocess
import sys
import threading

import numpy as np
import pytest

import hetsim
from hetsim.cli.main import main
from hetsim.schedulers.eager import Eager
from hetsim.study.sweep.api import sweep
from tests.sweeping import read_rows, write_inputs

TWO_CORES = {"cpus": [{"name": "host", "workers": 2}]}
SCRIPT = """
import sys
import hetsim
from hetsim.schedulers.eager import Eager
from hetsim.study.sweep.api import sweep

LOG = "pushed.txt"

class Mine(Eager):
    note = sys.argv[1]

    def push(self, task):
        with open(LOG, "a") as log:
            log.write(self.note)
        super().push(task)

graph = hetsim.TaskGraph()
graph.add_task("work", time={"cpu": 2})
scenario = {"platform": {"cpus": [{"name": "host", "workers": 2}]}, "workload": graph}
result = sweep(scenario, vary={"schedulers": [Mine]}, output="study", report=False)
print(result.table()["makespan_s"])
"""


def chains(name, *lengths):
    graph = hetsim.TaskGraph(name)
    for chain, length in enumerate(lengths):
        datum = graph.add_data(f"d{chain}", 8)
        for _ in range(length):
            graph.add_task("step", writes=[datum], time={"cpu": 1})
    return graph


def test_its_rows_are_the_commands_on_one_process_and_on_several(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    axes = "sweep: {use.gpus: [1, 3], workload.trace: graphs, seed: 0..1}"
    write_inputs(tmp_path, f"noise: true\nschedulers: [dmda, mine.py:Mine]\n{axes}")
    assert main(["sweep", "study.yaml", "--no-report", "--jobs", "1"]) == 0
    expected = read_rows(tmp_path / "study-sweep.csv")
    assert [row["status"] for row in expected] == ["ok"] * 8 + ["failed"] * 8
    for jobs in (1, 2):
        with pytest.warns(hetsim.HetsimWarning, match="8 of 16 points failed"):
            table = sweep("study.yaml", jobs=jobs).table()
        cells = (["" if cell is None else str(cell) for cell in row] for row in table.values())
        assert [dict(zip(table, row, strict=True)) for row in zip(*cells, strict=True)] == expected
    assert [path.name for path in tmp_path.glob("*.csv")] == ["study-sweep.csv"]


def test_graphs_and_classes_as_values_of_axes():
    class OneWorker(Eager):
        def __init__(self, context, only):
            super().__init__(context)
            self.only = only

        def pop(self, worker):
            return super().pop(worker) if worker.name == self.only else None

    graphs = [chains("<b>", 3, 3), chains("<b>", 4, 1)]
    scenario = {"platform": TWO_CORES, "schedulers": [Eager, {"name": OneWorker, "only": "cpu0"}]}
    scenario["sweep"] = {"workload": graphs, "seed": range(2), "speedups": np.array([1.0])}
    result = sweep(scenario, jobs=1)
    table = result.table()
    assert table["workload"][::4] == ["<b>", "<b> (2)"]
    assert table["makespan_s"] == [3, 6, 3, 6, 4, 5, 4, 5]
    (pair,) = result.comparisons()
    assert (pair.sampled, pair.samples) == ("workloads", 2)
    assert max(pair.ratio, 1 / pair.ratio) == pytest.approx((6 / 3 * 5 / 4) ** 0.5)
    curves = result.figures()["Completion by workload"].data
    assert sorted(list(curve.y) for curve in curves) == pytest.approx(np.array([[3, 4], [6, 5]]))
    shown = result._repr_html_()
    assert "Best: scheduler = eager" in shown
    assert "<b>" not in shown


def test_a_script_needs_no_guard_and_resumes_until_its_class_changes(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    for note in "aab":
        command = [sys.executable, "script.py", note]
        output = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)
        assert output == "[2.0]\n"
    assert (tmp_path / "pushed.txt").read_text() == "ab"


class Locked(Eager):
    lock = threading.Lock()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "nothing to sweep"),
        ({"vary": {"schedulers": [Locked]}}, "'Locked' cannot be sent to another process"),
        ({"vary": {"schedulers": [dict]}}, "not a scheduler class"),
        ({"vary": {("seed", "sede"): [(1, 2)]}}, "vary: unknown key 'sede'"),
        ({"vary": {"seed": [1]}, "jobs": 0}, "`jobs` cannot be 0"),
        ({"vary": {"seed": [1]}, "time_limit": -1}, "the time limit"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(hetsim.InputError, match=message):
        sweep({"platform": TWO_CORES, "workload": chains("one", 1)}, **arguments)
