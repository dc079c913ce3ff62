"""One scenario under one scheduler, on the simulated machine or on any other."""

import gc
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from hetsim.core.errors import HetsimError, RunError
from hetsim.core.scenario import Scenario, SchedulerChoice
from hetsim.core.timeline import Timeline
from hetsim.planning.plan import Plan
from hetsim.planning.planner import make_plan
from hetsim.runtime.execution import Execution
from hetsim.runtime.machine import Machine
from hetsim.schedulers import find_scheduler, with_options
from hetsim.simulation.machine import SimulatedMachine

Progress = Callable[[int, int], None]


def simulate(
    scenario: Scenario, scheduler: SchedulerChoice, progress: Progress | None = None
) -> Timeline:
    return run_on(SimulatedMachine, scenario, scheduler, progress)


def run_on(
    make_machine: Callable[[Plan], Machine],
    scenario: Scenario,
    scheduler: SchedulerChoice,
    progress: Progress | None = None,
) -> Timeline:
    policy = find_scheduler(scheduler)
    build = with_options(policy, scheduler)
    label = scheduler.label or (scheduler.name if ":" in scheduler.name else scheduler.name.lower())
    with _collector_paused():
        plan = make_plan(scenario, fastest_implementations=policy.picks_implementation())
        try:
            execution = Execution(plan, make_machine(plan), build, progress)
            execution.machine.run()
            return execution.timeline(label)
        except HetsimError:
            raise
        except Exception as error:
            if policy.__module__.startswith("hetsim."):
                raise
            raise RunError(f"scheduler '{label}' failed{_user_frame(error)}: {error!r}") from error


def check(scenario: Scenario) -> None:
    """Raises the InputError that a run would begin with, and runs nothing."""
    for scheduler in scenario.schedulers:
        with_options(find_scheduler(scheduler), scheduler)
    with _collector_paused():
        make_plan(scenario, fastest_implementations=False)


@contextmanager
def _collector_paused() -> Iterator[None]:
    """A run makes millions of objects and no garbage, so collections would only rescan them."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _user_frame(error: Exception) -> str:
    """The innermost line of the traceback that lies outside hetsim's own package."""
    package = Path(__file__).resolve().parents[1]
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        file = Path(frame.filename)
        # A compiled module names its source from the package down, and not by a real path.
        is_compiled = file.parts[0] == package.name and not file.exists()
        if not is_compiled and not file.resolve().is_relative_to(package):
            return f" at {frame.filename}:{frame.lineno}"
    return ""
