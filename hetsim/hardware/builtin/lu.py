"""LU's codelets. L has a unit diagonal, which is not stored."""

from collections.abc import Sequence

import numpy as np

from hetsim.core.program import Datum, Kernel
from hetsim.hardware.builtin.gemm import GEMM
from hetsim.hardware.builtin.matrices import MatrixProblem, lower, times, upper
from hetsim.hardware.builtin.routines import (
    STATUS,
    A,
    B,
    blas_codelet,
    cpu_routine,
    gpu_routine,
    gpu_workspace,
)
from hetsim.hardware.builtin.values import relative_error
from hetsim.hardware.codelet import Call, Codelet, HostArray


def _getrf_on_cpu(kernel: Kernel, data: Sequence[Datum]) -> Call:
    """LAPACK always looks for pivots. On this matrix it finds each on the diagonal."""
    n, dtype = data[0].shape[0], data[0].dtype
    return cpu_routine("getrf", dtype, n, n, A, n, np.empty(n, "intc"), STATUS)


def _getrf_on_gpu(kernel: Kernel, data: Sequence[Datum]) -> Call:
    n, dtype = data[0].shape[0], data[0].dtype
    work = gpu_workspace("getrf", dtype, n, n, 0, n)
    no_pivots = 0
    return gpu_routine("getrf", dtype, n, n, A, n, work, no_pivots, STATUS)


CODELETS = {
    "getrf": Codelet(cpu={"": _getrf_on_cpu}, gpu={"": _getrf_on_gpu}),
    "trsm_ll": blas_codelet("trsm", lambda n: ("L", "L", "N", "U", n, n, 1.0, A, n, B, n)),
    "trsm_ru": blas_codelet("trsm", lambda n: ("R", "U", "N", "N", n, n, 1.0, A, n, B, n)),
    "gemm": GEMM,
}


class AppProblem(MatrixProblem):
    def residual(self, values: Sequence[HostArray]) -> float:
        """L U x against A x."""
        half = times(upper(self.final("A", values)), self.probe)
        found = half + times(lower(self.final("A", values), strictly=True), half)
        return relative_error(found, times(self.initial("A"), self.probe))
