"""Cholesky's codelets. The factor replaces the lower triangle."""

from collections.abc import Sequence

from hetsim.core.program import Datum, Kernel
from hetsim.hardware.builtin.matrices import MatrixProblem, lower, times, transposed
from hetsim.hardware.builtin.routines import (
    STATUS,
    A,
    B,
    C,
    blas_codelet,
    cpu_routine,
    gpu_routine,
    gpu_workspace,
)
from hetsim.hardware.builtin.values import relative_error
from hetsim.hardware.codelet import Call, Codelet, HostArray


def _potrf_on_cpu(kernel: Kernel, data: Sequence[Datum]) -> Call:
    n, dtype = data[0].shape[0], data[0].dtype
    return cpu_routine("potrf", dtype, "L", n, A, n, STATUS)


def _potrf_on_gpu(kernel: Kernel, data: Sequence[Datum]) -> Call:
    n, dtype = data[0].shape[0], data[0].dtype
    work = gpu_workspace("potrf", dtype, "L", n, 0, n)
    return gpu_routine("potrf", dtype, "L", n, A, n, work, work.size, STATUS)


CODELETS = {
    "potrf": Codelet(cpu={"": _potrf_on_cpu}, gpu={"": _potrf_on_gpu}),
    "trsm": blas_codelet("trsm", lambda n: ("R", "L", "T", "N", n, n, 1.0, A, n, B, n)),
    "syrk": blas_codelet("syrk", lambda n: ("L", "N", n, n, -1.0, A, n, 1.0, B, n)),
    "gemm": blas_codelet(
        "gemm", lambda n: ("N", "T", n, n, n, -1.0, A, n, B, n, 1.0, C, n), model="gemm_nt"
    ),
}


class AppProblem(MatrixProblem):
    symmetric = True

    def residual(self, values: Sequence[HostArray]) -> float:
        """L L' x against A x."""
        factor = list(lower(self.final("A", values)))
        found = times(factor, times(transposed(factor), self.probe))
        return relative_error(found, times(self.initial("A"), self.probe))
