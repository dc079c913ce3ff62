"""Why the GPUs of a profile's run had no kernel to run."""

import numpy as np

from hetsim.analysis.columns import Cover, Flags, gpu_nodes, step_nodes
from hetsim.core.program import Action
from hetsim.core.timeline import Floats, Timeline

# A moment counts for the first of these that applies.
IDLE_CAUSES = {
    "copies": "A copy to or from the GPU was under way.",
    "page faults": "Unified memory was between two migrations.",
    "waits": "The host was catching up on work that it could have done while it waited.",
    "launches": "The host was in a launch call, or launched work had yet to start.",
    "host code": "The host ran the program's own code.",
}


def idle_causes(timeline: Timeline, is_synchronisation: Flags, migrates: Flags) -> dict[str, float]:
    """Seconds of an average GPU in use, by cause. With its busy time, they add up to the run.

    After a synchronisation the host's work counts as `waits` until the next kernel starts, for at
    most as long as the wait had held it. So does any time in which the host itself still waits.
    """
    steps, copies, node = timeline.steps, timeline.copies, step_nodes(timeline)
    runs = np.isin(steps.action, (Action.TASK, Action.MEMSET))
    starts = np.where(runs, steps.start, timeline.completion)
    next_start = np.minimum.accumulate(starts[::-1])[::-1]
    caught_up = np.minimum(2 * steps.end - steps.submitted, next_start)
    launched, issued = steps.submitted - steps.launch_time, steps.stream >= 0
    by_host: list[tuple[str, Floats, Floats]] = [
        ("page faults", (steps.ready - steps.delay)[migrates], steps.ready[migrates]),
        ("waits", steps.end[is_synchronisation], caught_up[is_synchronisation]),
        ("launches", launched, steps.submitted),
        ("launches", (steps.ready - steps.delay)[issued], steps.ready[issued]),
        ("host code", steps.submitted - steps.host_time, launched),
        ("waits", np.zeros(1), np.full(1, timeline.completion)),
    ]
    used = np.unique(np.concatenate([node[runs], copies.source, copies.destination]))
    gpus = used[gpu_nodes(timeline)[used]]
    totals = dict.fromkeys(IDLE_CAUSES, 0.0)
    for gpu in gpus:
        busy, own = runs & (node == gpu), (copies.source == gpu) | (copies.destination == gpu)
        covered = Cover(steps.start[busy], steps.end[busy])
        for cause, start, end in [("copies", copies.start[own], copies.end[own]), *by_host]:
            before = covered.length
            covered = Cover.of([covered.pieces, (start, end)])
            totals[cause] += max(float(covered.length - before), 0.0) / len(gpus)
    return totals
