"""Where the traced program stopped submitting, and why: to wait for something, or to compute.

A trace records a wait for data, as a job of StarPU's own. It records no wait for tasks, so those
are inferred from what ended during each gap between two submissions.
"""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import median
from typing import Final

from hetsim.formats.starpu.jobs import ACQUIRE, RELEASE, Job

# Submitting a task takes StarPU 1 to 10 us. A gap of five times that is the program's own.
SHORTEST_PAUSE: Final = 50e-6
# The operating system can hold a thread up for less than this, which must not pass for a wait.
SHORTEST_WAIT: Final = 200e-6
# A submission follows a task's end closely if the odds of that by chance are below this.
_BY_CHANCE = 0.05
_FEWEST_TO_COMPARE = 4
_FEWEST_TO_COUNT = 20
_CLEARLY = 3  # One spread is clearly less than another if it is this many times smaller.


@dataclass(frozen=True)
class Pause:
    """The program blocks, if it waits for anything, and then computes for `host_time`."""

    following: int  # the position among the submissions of the one that ends the pause
    start: float
    end: float
    awaited: Job | None = None
    waits_for_all: bool = False  # With `awaited`, that job was the only one left.
    host_time: float = 0.0
    rank: int = 0  # -1 for a barrier across all ranks


@dataclass(frozen=True)
class _Gap:
    """A pause during which tasks ended, so that it may be a wait."""

    wait: Pause
    site: tuple[str, str]  # the names of the jobs on either side, which tell like gaps apart
    follows_closely: bool
    latest_task_ended: bool

    @property
    def length(self) -> float:
        return self.wait.end - self.wait.start


def submissions(jobs: Sequence[Job]) -> list[Job]:
    """What the program's own thread submitted, in order, from its first kernel on."""
    own = [job for job in jobs if job.submitted is not None and job.is_by_program]
    own.sort(key=lambda job: (job.submitted, job.order or 0))
    return own[next((n for n, job in enumerate(own) if job.execution), len(own)) :]


def find_pauses(
    events: Sequence[Job], jobs: Sequence[Job], ends: Mapping[int, float]
) -> list[Pause]:
    """`events` are the submissions, and `ends` says by a job's line when it ended."""
    times = [job.submitted or 0.0 for job in events]
    lengths = [later - earlier for earlier, later in pairwise(times)]
    ordinary = [length for length in lengths if length < SHORTEST_PAUSE]
    submission_cost = median(ordinary or [0.0])
    # Where most gaps are pauses, they are the program's habit and no accident.
    shortest_wait = SHORTEST_WAIT if 2 * len(ordinary) > len(lengths) else SHORTEST_PAUSE
    kernels = _Kernels(jobs, ends)
    pauses: list[Pause] = []
    gaps: list[_Gap] = []
    held = 0  # data that the program has acquired and not released
    for following, (before, after) in enumerate(pairwise(events), start=1):
        start, end = times[following - 1], times[following]
        kernels.note_submitted(before, end)
        held = max(held + (before.name == ACQUIRE) - (before.name == RELEASE), 0)
        # A job that ended only after the next submission must have blocked another thread.
        if before.blocks and ends[before.line] <= end:
            pauses.append(Pause(following, start, ends[before.line], awaited=before))
            start = ends[before.line]
        if end - start < SHORTEST_PAUSE:
            continue
        computing = Pause(following, start, end, host_time=end - start)
        site = before.name, after.name
        may_wait = site != (ACQUIRE, RELEASE) and end - start >= shortest_wait
        gap = kernels.gap(computing, site) if may_wait else None
        # A program acquires data to work on it, so only a plain sign makes this a wait.
        if gap and (gap.follows_closely or not held):
            gaps.append(gap)
        else:
            pauses.append(computing)
    pauses += _explained(gaps)
    pauses = [
        replace(pause, host_time=max(pause.host_time - submission_cost, 0.0), rank=jobs[0].rank)
        for pause in pauses
    ]
    return sorted(pauses, key=lambda pause: (pause.following, pause.start, pause.end))


class _Kernels:
    """Follows the submissions, to say what was running during each gap."""

    def __init__(self, jobs: Sequence[Job], ends: Mapping[int, float]) -> None:
        self._ends = ends
        self._by_end = sorted(
            (job for job in jobs if job.execution), key=lambda job: ends[job.line]
        )
        self._end_times = [ends[job.line] for job in self._by_end]
        others = (job for job in self._by_end if job.submitted is None or not job.is_by_program)
        self._by_other_threads = sorted(others, key=lambda job: -(job.submitted or 0.0))
        self._latest: Job | None = None
        self._all_ended = 0.0

    def note_submitted(self, job: Job, until: float) -> None:
        if job.execution:
            self._latest = job
            self._all_ended = max(self._all_ended, job.execution.end)
        while self._by_other_threads and (self._by_other_threads[-1].submitted or 0.0) < until:
            self._all_ended = max(self._all_ended, self._ends[self._by_other_threads.pop().line])

    def gap(self, pause: Pause, site: tuple[str, str]) -> _Gap | None:
        first, after_last = (bisect_right(self._end_times, t) for t in (pause.start, pause.end))
        count = after_last - first
        if not count or self._latest is None:
            return None
        awaited = self._by_end[after_last - 1]
        spacing = (pause.end - pause.start) / count
        closely = pause.end - self._ends[awaited.line] <= _BY_CHANCE * spacing
        latest_ended = pause.start < self._ends[self._latest.line] <= pause.end
        all_ended = self._all_ended <= pause.end
        if latest_ended and not (closely or all_ended):
            awaited = self._latest
        wait = replace(pause, awaited=awaited, host_time=pause.end - self._ends[awaited.line])
        if all_ended:
            wait = replace(wait, awaited=None if count > 1 else awaited, waits_for_all=True)
        return _Gap(wait, site, closely, latest_ended or all_ended)


def _explained(gaps: Sequence[_Gap]) -> Iterator[Pause]:
    """Takes each gap for a wait or for the program's own work.

    It is a wait if the program went on right after a task ended, or if the task that it had
    just submitted ended meanwhile. Like gaps can overrule that: their whole lengths agree if the
    program computed, and their lengths after the task's end agree if it waited.
    """
    by_site: dict[tuple[str, str], list[_Gap]] = {}
    for gap in gaps:
        by_site.setdefault(gap.site, []).append(gap)
    for alike in by_site.values():
        usual, whole = _spread([gap.length for gap in alike])
        _, remainder = _spread([gap.wait.host_time for gap in alike])
        comparable = len(alike) >= _FEWEST_TO_COMPARE and max(whole, remainder) > SHORTEST_PAUSE
        waited = comparable and _CLEARLY * remainder < whole
        close = sum(gap.follows_closely for gap in alike)
        by_chance = len(alike) >= _FEWEST_TO_COUNT and close < 4 * _BY_CHANCE * len(alike)
        for gap in alike:
            is_usual = abs(gap.length - usual) < usual / _CLEARLY
            computed = comparable and is_usual and _CLEARLY * whole < remainder
            evident = gap.latest_task_ended or (gap.follows_closely and not by_chance)
            if waited or (evident and not computed):
                yield gap.wait
            else:
                yield replace(gap.wait, awaited=None, waits_for_all=False, host_time=gap.length)


def _spread(values: Sequence[float]) -> tuple[float, float]:
    """The median, and the median distance from it, which a few late wake-ups do not move."""
    middle = median(values)
    return middle, median(abs(value - middle) for value in values)
