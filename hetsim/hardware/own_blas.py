"""A BLAS of its own for each worker of several cores.

OpenBLAS on plain threads has one pool for the whole process, and lets only one threaded matrix
product run at a time: three workers of four cores would do the work of one. So each worker loads
a copy of the library, whose threads then also inherit that worker's cores.
"""

import ctypes
import shutil
import tempfile
import threading
from functools import cache
from pathlib import Path

from hetsim.hardware.probe import Affinity

_PREFIXES = ("scipy_", "")  # SciPy's wheels rename the library's symbols
_thread = threading.local()


def use_own_blas(worker: int, affinity: Affinity, threads: int) -> None:
    """For the routines that the calling thread, which is bound already, prepares from now on."""
    _thread.library = _copy_for(worker, affinity, threads) if threads > 1 else None


def own_routine(name: str) -> int | None:
    """The address of a routine such as `sgemm`, if the calling thread has a BLAS of its own."""
    library = getattr(_thread, "library", None)
    return _address(library, f"{name}_") if library else None


@cache  # A library that has started threads cannot be unloaded, so it is used again.
def _copy_for(worker: int, affinity: Affinity, threads: int) -> ctypes.CDLL | None:
    original = _shared_library()
    if original is None:
        return None
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        # The loader takes a file elsewhere for another library. Under this name, threadpoolctl
        # does not know it, and leaves its number of threads alone.
        library = ctypes.CDLL(str(shutil.copy(original, Path(folder, f"worker{worker}.so"))))
    set_threads = _address(library, "openblas_set_num_threads")
    assert set_threads is not None
    ctypes.CFUNCTYPE(None, ctypes.c_int)(set_threads)(threads)
    return library


@cache
def _shared_library() -> str | None:
    """The file of SciPy's BLAS, if it is such an OpenBLAS. NumPy's may be another file."""
    from scipy.linalg import cython_blas
    from threadpoolctl import threadpool_info

    in_use = _address(ctypes.CDLL(cython_blas.__file__), "sgemm_")
    for pool in threadpool_info():
        is_shared = (pool["internal_api"], pool.get("threading_layer")) == ("openblas", "pthreads")
        if in_use and is_shared and _address(ctypes.CDLL(pool["filepath"]), "sgemm_") == in_use:
            return str(pool["filepath"])
    return None


def _address(library: ctypes.CDLL, symbol: str) -> int | None:
    for prefix in _PREFIXES:
        if hasattr(library, prefix + symbol):
            return ctypes.cast(getattr(library, prefix + symbol), ctypes.c_void_p).value
    return None
