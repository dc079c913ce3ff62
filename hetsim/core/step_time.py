"""The steady time of one step of a loop, from the times at which its work was issued and ended."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hetsim.core.step_kinds import COPY_WAITS, WAITS, WORK, Kind

Floats = NDArray[np.float64]

_ONE_OFF = 2.0  # A step that is this many times as long as the usual one is not part of the rhythm.


class Moments(NamedTuple):
    """Columns for the steps of a program, rank by rank, in the order in which they were issued."""

    kind: NDArray[np.integer]
    submitted: Floats
    start: Floats
    end: Floats


class StepTimes(NamedTuple):
    steady: float
    steps: int  # how many the program has
    one_off: float = 0.0  # what unusually long steps took beyond the steady time


def loop_steps(kind: NDArray[np.integer]) -> NDArray[np.int64]:
    """The step of the loop that each row is part of, from 0, or -1 outside the loop."""
    begun = np.cumsum(kind == Kind.LOOP_STEP)
    return np.asarray(begun - np.maximum.accumulate(np.where(kind == Kind.LOOP_END, begun, 0)) - 1)


def steady_steps(kind: NDArray[np.integer]) -> tuple[NDArray[np.bool_], int]:
    """The rows of a loop's steps and how many steps those are. The first counts only if alone."""
    number = loop_steps(kind)
    last = int(number.max())
    return number >= min(last, 1), max(last, 1)


def step_times(moments: Moments) -> StepTimes | None:
    """A step's time is that from the end of one step's GPU work to the end of the next one's.

    So the first step, which the profiler's start and earlier work disturb, counts only if it is
    the only one.
    """
    kind, number = moments.kind, loop_steps(moments.kind)
    work = np.flatnonzero(np.isin(kind, WORK) & (number >= 0))
    if not len(work):
        return None
    work = work[np.argsort(number[work], kind="stable")]
    firsts = np.flatnonzero(np.diff(number[work], prepend=-1))
    issued, ended = (np.maximum.reduceat(t[work], firsts) for t in (moments.submitted, moments.end))
    has_waits = np.isin(kind[number >= 0], (Kind.SYNCHRONISATION, *COPY_WAITS)).any()
    if len(firsts) == 1:
        began = moments.submitted[kind == Kind.LOOP_STEP].max()  # on the last of several ranks
        # The step may find the GPU still at earlier work, and may itself wait for that.
        is_earlier = np.isin(kind, WORK) & (number < 0) & (moments.submitted <= began)
        free = moments.end[is_earlier].max(initial=began)
        held = moments.end.clip(began, free) - moments.submitted.clip(began, free)
        on_host = issued[0] - began - held[np.isin(kind, WAITS)].sum()
        since = free if has_waits else max(began, moments.start[work].min())
        return StepTimes(float(max(ended[0] - since, on_host)), 1)
    ending = _without_one_offs(np.diff(np.maximum.accumulate(ended)))
    # A GPU that is catching up with earlier work ends steps faster than the host issues them.
    issuing = ending if has_waits else _without_one_offs(np.diff(issued))
    steady, one_off = max(ending, issuing)
    return StepTimes(steady, len(firsts), one_off)


def _without_one_offs(lengths: Floats) -> tuple[float, float]:
    """A long step that comes back, as with logging or a loader's bursts, is part of the rhythm."""
    is_long = lengths > _ONE_OFF * np.quantile(lengths, 0.5, method="lower")
    if is_long.sum() != 1:
        return float(lengths.mean()), 0.0
    steady = float(lengths[~is_long].mean())
    return steady, float(lengths[is_long][0]) - steady
