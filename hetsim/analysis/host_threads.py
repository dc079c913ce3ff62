"""Where the program's own threads stopped to wait, as the times of a run show it."""

import numpy as np

from hetsim.analysis.columns import Flags, last_where, previous_with_key
from hetsim.core.program import Action
from hetsim.core.timeline import Ints, Timeline


def in_streams(timeline: Timeline) -> Flags:
    return timeline.steps.stream >= 0


def previous_steps(timeline: Timeline) -> Ints:
    """For each step, the one that its thread submitted before it, or -1."""
    return previous_with_key(timeline.steps.thread)


def stops(timeline: Timeline, previous: Ints) -> Ints:
    """For each step, the one whose end its thread waited for just before submitting it, or -1."""
    steps = timeline.steps
    submitted, released = steps.submitted, steps.released
    resumed = submitted - steps.host_time
    before = np.where(previous >= 0, submitted[previous], 0.0)
    if timeline.exact_durations:
        # A step that ends while the next is being submitted did not hold the program up.
        resumed -= max(float((resumed - before).min()), 0.0) * (1 - 1e-6)
    awaited = previous.copy()
    waits = np.flatnonzero(steps.action[1:] == Action.WAIT) + 1
    if len(waits):  # a WAIT is held up by whichever earlier step ended last
        is_latest = released >= np.maximum.accumulate(released)
        awaited[waits] = last_where(is_latest, np.zeros(len(released), dtype=np.int64))[waits]
    ended = released[awaited]
    return np.where(
        (awaited >= 0) & (before < ended) & (ended <= resumed * (1 + 1e-12)), awaited, -1
    )


def last_stops(timeline: Timeline) -> Ints:
    """For each step, the one that its thread last waited for at any time before it, or -1."""
    awaited, thread = stops(timeline, previous_steps(timeline)), timeline.steps.thread
    order = np.argsort(thread, kind="stable")
    earlier = np.append(awaited[order], -1)[last_where(awaited[order] >= 0, thread[order])]
    awaited[order] = np.where(awaited[order] >= 0, awaited[order], earlier)
    return awaited
