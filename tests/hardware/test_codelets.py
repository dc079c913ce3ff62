"""The built-in apps' real codelets, against their references and against SciPy."""

import sys
import threading
from dataclasses import replace

import numpy as np
import pytest
import scipy.linalg

from hetsim.core.errors import RunError
from hetsim.core.program import Datum, Kernel
from hetsim.hardware.builtin import REAL_APPS, app_workload
from hetsim.hardware.builtin.gemm import GEMM
from hetsim.hardware.calibration import using_gpu
from hetsim.hardware.codelet import Codelet
from hetsim.hardware.probe import find_gpus
from hetsim.hardware.serial import SerialRun

DTYPES = ("float32", "float64")


def small(app, tile, dtype="float64"):
    if app == "jacobi":
        options = {"size": tile, "blocks": min(tile, 3), "iterations": 5}
    else:
        options = {"tile": tile, "tiles": 3}
    return app_workload(app, options | {"dtype": dtype})


def with_codelet(workload, name, codelet):
    return replace(workload, codelets={**workload.codelets, name: codelet})


class Spy:
    """A problem that keeps the first and last values of another."""

    def __init__(self, problem):
        self.problem = problem
        self.first = {}

    def fill(self, datum, out):
        self.problem.fill(datum, out)
        self.first[datum] = out.copy()

    def residual(self, values):
        self.last = values


def spied(workload):
    spy = Spy(workload.problem)
    SerialRun(replace(workload, problem=spy), "cpu").run()
    return spy


def assemble(graph, values):
    names = {datum.name: index for index, datum in enumerate(graph.data)}
    zero = np.zeros(graph.data[0].shape)
    rows = [[names.get(f"A[{i},{j}]") for j in range(3)] for i in range(3)]
    return np.block([[zero if n is None else values[n].T for n in row] for row in rows])


@pytest.fixture
def gpu():
    found, absence = find_gpus()
    if not found:
        pytest.skip(absence)
    with using_gpu(0):
        yield


@pytest.mark.parametrize("tile", [1, 5, 150])
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("app", REAL_APPS)
def test_cpu_codelets_are_right_to_rounding(app, dtype, tile):
    assert SerialRun(small(app, tile, dtype), "cpu").run() < 200 * np.finfo(dtype).eps


@pytest.mark.gpu
@pytest.mark.parametrize("variant", [0, 1])
@pytest.mark.parametrize("tile", [1, 5, 300])
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("app", REAL_APPS)
def test_gpu_codelets_are_right_to_rounding(gpu, app, dtype, tile, variant):
    assert SerialRun(small(app, tile, dtype), "gpu", variant).run() < 400 * np.finfo(dtype).eps


@pytest.mark.gpu
@pytest.mark.parametrize("app", REAL_APPS)
def test_any_codelet_can_run_on_the_other_family(gpu, app):
    workload = small(app, 300)
    for name, codelet in workload.codelets.items():
        for family, alone in (("gpu", Codelet(cpu=codelet.cpu)), ("cpu", Codelet(gpu=codelet.gpu))):
            assert SerialRun(with_codelet(workload, name, alone), family).run() < 1e-12


@pytest.mark.parametrize("app", REAL_APPS)
def test_one_skipped_task_fails_the_check_even_in_float32(app):
    workload = small(app, 64, "float32")
    for name, codelet in workload.codelets.items():
        # Jacobi's earlier reductions leave no trace in the result.
        skips = [None] * (15 if name == "reduce" else 1)

        def prepare(kernel, data, right=codelet.cpu[""], skips=skips):
            call = right(kernel, data)
            return lambda operands: skips.pop() if skips else call(operands)

        with np.errstate(all="ignore"), pytest.raises(RunError, match=f"'{name}'.*wrong result"):
            SerialRun(with_codelet(workload, name, Codelet(cpu={"": prepare})), "cpu").run()


def test_factors_equal_scipys():
    def factored(app):
        workload = small(app, 140)
        spy = spied(workload)
        return assemble(workload.graph, spy.first), assemble(workload.graph, spy.last)

    a, result = factored("cholesky")
    np.testing.assert_allclose(np.tril(result), scipy.linalg.cholesky(a, lower=True), atol=1e-12)
    a, result = factored("lu")
    np.testing.assert_allclose(result, scipy.linalg.lu_factor(a)[0], atol=1e-12)
    a, result = factored("qr")
    np.testing.assert_allclose(abs(np.triu(result)), abs(scipy.linalg.qr(a)[1]), atol=1e-11)


def test_jacobi_equals_the_plain_loop():
    workload = app_workload("jacobi", {"size": 9, "iterations": 4, "dtype": "float64"})
    spy, graph = spied(workload), workload.graph
    mesh = spy.first[graph.index_of("A")]
    for _ in range(4):
        old, mesh = mesh, mesh.copy()
        for i in range(1, 8):
            for j in range(1, 8):
                mesh[i, j] = (old[i - 1, j] + old[i + 1, j] + old[i, j - 1] + old[i, j + 1]) / 4
    np.testing.assert_allclose(spy.last[graph.index_of("A")], mesh, atol=1e-14)
    assert spy.last[graph.index_of("error")][0] == pytest.approx(abs(mesh - old).max())


def test_blackscholes_gives_the_known_price_at_the_money():
    """Spot and strike 100, a year, 5% and 20%: the call is 10.4506 and the put 5.5735."""
    workload = app_workload("blackscholes", {"tiles": 1, "tile": 1, "dtype": "float64"})
    kernel = Kernel("blackscholes", arguments=(0.05, 0.2))
    prices = np.empty((2, 1))
    call = workload.codelets["blackscholes"].cpu[""](kernel, workload.graph.data)
    call([np.array([[100.0], [100.0], [1.0]]), prices])
    np.testing.assert_allclose(prices.ravel(), [10.4506, 5.5735], atol=1e-4)


def test_compact_keeps_what_its_graph_declares():
    workload = app_workload("compact", {"tiles": 1, "tile": 10, "keep": 0.37})
    kept = workload.graph.index_of("kept[0]")
    assert spied(workload).last[kept].nbytes == workload.graph.steps[0].kernel.resizes[kept] == 148


def test_a_size_past_the_allocation_is_refused():
    greedy = Codelet(cpu={"": lambda kernel, data: lambda operands: {1: 10**6}})
    with pytest.raises(RunError, match=r"'filter' gave 'kept\[0\]' a size of 1,000,000 bytes"):
        SerialRun(with_codelet(small("compact", 4), "filter", greedy), "cpu").run()


def test_blas_calls_release_the_gil():
    """With forced switches off, this thread can only run while the other's call lets it."""
    call = GEMM.cpu[""](Kernel("gemm"), [Datum("a", 0, (700, 700), "float64")])
    operands, order = np.zeros((3, 700, 700)), []

    def work():
        for _ in range(20):
            if not order:
                call(operands)
        order.append("worker")

    interval, thread = sys.getswitchinterval(), threading.Thread(target=work)
    sys.setswitchinterval(100)
    try:
        thread.start()
        order.append("main")
        thread.join()
    finally:
        sys.setswitchinterval(interval)
    assert order == ["main", "worker"]
