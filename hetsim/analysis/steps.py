"""The steps of a run's loop, such as those of training."""

from typing import NamedTuple

import numpy as np

from hetsim.analysis.columns import Flags
from hetsim.core.program import Action
from hetsim.core.step_kinds import Kind
from hetsim.core.step_time import Moments, StepTimes, steady_steps, step_times
from hetsim.core.timeline import Timeline

_KINDS = {Action.TASK: Kind.KERNEL, Action.COPY: Kind.COPY, Action.MEMSET: Kind.MEMSET}
_KINDS |= {Action.COLLECTIVE: Kind.COLLECTIVE}


def step_times_of(timeline: Timeline) -> StepTimes | None:
    steps = timeline.steps
    if not timeline.streams or Kind.LOOP_STEP not in steps.kind:
        return None
    kind = np.select(
        [steps.action == action for action in _KINDS], list(_KINDS.values()), steps.kind
    )
    return step_times(Moments(kind, steps.submitted, steps.start, steps.end))


class Steady(NamedTuple):
    """The part of a run that its figure stands for: all of it, or its steady steps."""

    rows: Flags  # of the timeline's steps
    steps: int  # of the loop
    start: float
    end: float


def steady_part(timeline: Timeline, *, of_step: bool) -> Steady:
    if not of_step:
        return Steady(np.ones(len(timeline.steps.action), bool), 1, 0.0, timeline.completion)
    rows, count = steady_steps(timeline.steps.kind)
    before = np.arange(len(rows)) < np.argmax(rows)  # on the first rank
    start, end = (float(timeline.steps.end[each].max(initial=0)) for each in (before, rows))
    return Steady(rows, count, start if start < end else 0.0, end)
