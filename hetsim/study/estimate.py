"""The range around a prediction whose times were carried from another GPU."""

from dataclasses import replace

from hetsim.core.scenario import Scenario, SchedulerChoice
from hetsim.core.timeline import Timeline
from hetsim.study.simulate import simulate

# A prediction is about this far off even from a fresh calibration, so no range is narrower.
_OWN_ERROR = 0.05


def estimate_range(
    scenario: Scenario, choice: SchedulerChoice, timeline: Timeline
) -> tuple[float, float] | None:
    """The completion times with every carried time at the low end of its range, and at the high.

    Shorter kernels can give a worse schedule, so the range is made to hold all three runs.
    """
    if not any("carried" in task_class.basis for task_class in timeline.classes):
        return None
    completions = [timeline.completion * (1 + sign * _OWN_ERROR) for sign in (-1, 1)]
    for platform in (replace(scenario.platform, carry=end) for end in ("low", "high")):
        completions.append(simulate(replace(scenario, platform=platform), choice).completion)
    return min(completions), max(completions)
