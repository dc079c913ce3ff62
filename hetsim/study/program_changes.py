"""Programs that differ from a given one in when they wait, and in what their runtime costs."""

from copy import copy
from dataclasses import fields, replace
from typing import Any

from hetsim.core.graph import TaskGraph
from hetsim.core.parameters import RuntimeParameters
from hetsim.core.program import Action, Directive, Step, Task
from hetsim.core.scenario import Scenario


def with_runtime(scenario: Scenario, **values: Any) -> Scenario:
    runtime = scenario.runtime
    return replace(scenario, runtime=replace(runtime, values={**runtime.values, **values}))


def with_pinned_memory(scenario: Scenario) -> Scenario:
    return replace(scenario, data=replace(scenario.data, pinned=True, pinned_of={"*": True}))


def without_overhead(scenario: Scenario) -> Scenario:
    """The runtime keeps its rules, but nothing that it does takes any time."""
    costs = [each.name for each in fields(RuntimeParameters) if each.metadata["unit"] == "time"]
    return with_runtime(scenario, **dict.fromkeys(costs, 0.0), model_launch_costs=False)


def has_waits(scenario: Scenario) -> bool:
    return scenario.parameters().synchronous or any(map(_waits, scenario.graph.steps))


def without_waits(scenario: Scenario) -> Scenario:
    """Only dependencies order the steps. A blocking SYNC stays: it is a wait for data."""
    graph = scenario.graph
    if any(map(_waits, graph.steps)):
        steps = TaskGraph().steps
        for step in graph.steps:
            steps.append(_not_waiting(step) if _waits(step) else step)
        graph = copy(graph)
        graph.steps = steps
    return with_runtime(replace(scenario, graph=graph), synchronous=False)


def with_overlapped_copies(scenario: Scenario) -> Scenario:
    """All that a copy needs in order to run beside a kernel."""
    depth = max(scenario.parameters().pipeline_depth, 2)
    free = without_waits(with_pinned_memory(scenario))
    return with_runtime(free, prefetch=True, pipeline_depth=depth)


def _waits(step: Step) -> bool:
    if isinstance(step, Task):
        return step.kernel.asynchronous is False
    assert isinstance(step, Directive)
    return step.action is Action.WAIT or (
        step.asynchronous is False and step.action is not Action.SYNC
    )


def _not_waiting(step: Step) -> Step:
    step = copy(step)
    if isinstance(step, Task):
        step.kernel = replace(step.kernel, asynchronous=None)
    elif isinstance(step, Directive):
        step.asynchronous = None
        if step.action is Action.WAIT:  # it keeps its place, since `after` may name it
            step.action = Action.SYNC
    return step
