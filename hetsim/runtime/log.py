"""What happens in a run, written down in narrow columns so that millions of rows stay small."""

from typing import Any, Final

import numpy as np
from librt.vecs import append, vec
from mypy_extensions import i16, i32, u8

from hetsim.core.details import OptionalColumn
from hetsim.core.timeline import Allocations, Copies, CoWorkers, Floats, Ints
from hetsim.runtime.machine import Copy

# The moments of a step's life, as `Steps` describes them.
SUBMITTED: Final = 0
READY: Final = 1
TAKEN: Final = 2
FETCHED: Final = 3
START: Final = 4
END: Final = 5
RELEASED: Final = 6
_MOMENTS: Final = 7

_LARGEST_NARROW: Final = 2**31 - 1


class StepLog:
    """A step's moments lie side by side, so that writing them touches little memory."""

    def __init__(self, count: int) -> None:
        self._times = vec[float]([0.0] * (count * _MOMENTS))
        self.worker = vec[i16]([-1] * count)
        self.stalls: dict[int, float] = {}
        self._co_workers = vec[i32]()  # pairs of a step and a worker
        self.duration = OptionalColumn("duration", 0.0)  # of a stream's task, had it been alone

    def mark(self, step: int, moment: int, time: float) -> None:
        self._times[step * _MOMENTS + moment] = time

    def time(self, step: int, moment: int) -> float:
        return self._times[step * _MOMENTS + moment]

    def add_co_workers(self, step: int, workers: list[int]) -> None:
        for worker in workers:
            self._co_workers = append(append(self._co_workers, step), worker)

    def co_workers(self) -> CoWorkers:
        pairs = np.asarray(self._co_workers)
        return CoWorkers(pairs[::2], pairs[1::2])

    def column(self, moment: int) -> Floats:
        return np.asarray(self._times)[moment::_MOMENTS]


class _Sizes:
    """A column of byte counts, which stays 32 bits wide unless one of them needs more."""

    def __init__(self) -> None:
        self._narrow = vec[i32]()
        self._large: dict[int, int] = {}

    def add(self, size: int) -> None:
        if not -_LARGEST_NARROW <= size <= _LARGEST_NARROW:
            self._large[len(self._narrow)] = size
            size = 0
        self._narrow = append(self._narrow, size)

    def column(self) -> Ints:
        narrow = np.asarray(self._narrow)
        return patched(narrow.astype(np.int64), self._large) if self._large else narrow


class CopyLog:
    def __init__(self) -> None:
        self._reset()
        self._staging: dict[int, float] = {}
        self._pieces: dict[int, int] = {}

    def _reset(self) -> None:
        self._datum = vec[i32]()
        self._source = vec[i16]()
        self._destination = vec[i16]()
        self._size = _Sizes()
        self._cause = vec[u8]()
        self._step = vec[i32]()
        self._requested = vec[float]()
        self._start = vec[float]()
        self._end = vec[float]()

    def add(self, copy: Copy) -> None:
        if copy.staging or copy.pieces != 1:
            self._staging[len(self._end)] = copy.staging
            self._pieces[len(self._end)] = copy.pieces
        self._datum = append(self._datum, copy.datum)
        self._source = append(self._source, copy.source)
        self._destination = append(self._destination, copy.destination)
        self._size.add(copy.size)
        self._cause = append(self._cause, copy.cause)
        self._step = append(self._step, copy.step)
        self._requested = append(self._requested, copy.requested)
        self._start = append(self._start, copy.start)
        self._end = append(self._end, copy.end)

    def take_table(self) -> Copies:
        """Empties the log, and gives its rows in the order in which the copies ended."""
        count = len(self._end)
        columns: list[Any] = [
            np.asarray(self._datum),
            np.asarray(self._source),
            np.asarray(self._destination),
            self._size.column(),
            np.asarray(self._cause).view(np.int8),
            np.asarray(self._step),
            np.asarray(self._requested),
            np.asarray(self._start),
            np.asarray(self._end),
            mostly(0.0, count, self._staging),
            mostly(1, count, self._pieces),
        ]
        rows, order = _misplaced_rows(columns[8])
        self._reset()
        for number in range(len(columns) if len(rows) else 0):
            if columns[number].strides[0]:
                column = columns[number] = columns[number].copy()
                column[rows] = column[order]
        return Copies(*columns)


def _misplaced_rows(ends: Floats) -> tuple[Ints, Ints]:
    """The rows that are out of order, as they stand and as they should.

    A busy driver notices ends late. Sorting only those rows takes far less memory than all would.
    """
    misplaced = ends < np.maximum.accumulate(ends)
    misplaced |= ends > np.minimum.accumulate(ends[::-1])[::-1]
    rows = np.flatnonzero(misplaced)
    return rows, rows[np.argsort(ends[rows], kind="stable")]


class BufferLog:
    def __init__(self) -> None:
        self._time = vec[float]()
        self._node = vec[i16]()
        self._datum = vec[i32]()
        self._size = _Sizes()

    def add(self, time: float, node: int, datum: int, size: int) -> None:
        self._time = append(self._time, time)
        self._node = append(self._node, node)
        self._datum = append(self._datum, datum)
        self._size.add(size)

    def table(self) -> Allocations:
        time, node, datum = np.asarray(self._time), np.asarray(self._node), np.asarray(self._datum)
        return Allocations(time, node, datum, self._size.column())


def mostly(usual: object, count: int, exceptions: dict[int, Any]) -> Any:
    """A column that holds the usual value but in a few rows. With none, it takes no memory."""
    column = np.broadcast_to(np.asarray(usual), count)
    return patched(column.copy(), exceptions) if exceptions else column


def patched(column: Any, values: dict[int, Any]) -> Any:
    column[list(values)] = list(values.values())
    return column
