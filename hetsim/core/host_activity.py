"""What the host threads of a program with streams did, from moment to moment."""

from dataclasses import dataclass

import numpy as np

from hetsim.core.timeline import Floats, Ints, Timeline

HOST_STATES = ("host code", "launching", "waiting")


@dataclass(frozen=True, eq=False)
class HostSpans:
    """A row for each stretch of a thread's time. Those of one thread do not overlap."""

    thread: Ints
    state: Ints  # a position in HOST_STATES
    step: Ints  # the step that the thread prepared, launched or waited for
    start: Floats
    end: Floats


def host_spans(timeline: Timeline) -> HostSpans:
    steps = timeline.steps
    launched = steps.submitted - steps.launch_time
    resumed = np.where(steps.blocking, steps.end, steps.submitted)
    moments = np.stack([steps.submitted - steps.host_time, launched, steps.submitted, resumed])
    state, step = np.nonzero(moments[1:] > moments[:-1])
    return HostSpans(
        steps.thread[step], state, step, moments[state, step], moments[state + 1, step]
    )
