"""Simulates a result's best run again with one change at a time, and ranks the changes."""

import math
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from hetsim.analysis.columns import class_seconds, gpu_nodes, step_codelets, totals
from hetsim.analysis.result import Result, Run, WhatIf
from hetsim.analysis.series import ready_tasks
from hetsim.core.errors import HetsimWarning, InputError, RunError, warn
from hetsim.core.limits import MAX_MEMORIES
from hetsim.core.program import Policy
from hetsim.core.scenario import Scenario, SchedulerChoice
from hetsim.core.timeline import Timeline
from hetsim.schedulers import available
from hetsim.study.platform_changes import with_another_gpu, with_faster_links, with_more_memory
from hetsim.study.simulate import simulate

# The schedulers that are tried: one of each family that a running system could switch to.
_RIVALS = ("dmda", "dmdas", "dmdar", "heteroprio", "lws", "eager")
_MOST_CODELETS = 8
# Memory "for all the data" includes room for the ends of slabs and for partial reductions.
_MEMORY_MARGIN = 1.25


@dataclass(frozen=True)
class _Change:
    kind: str
    description: str
    scenario: Scenario  # with one scheduler


def what_ifs(
    scenario: Scenario,
    result: Result,
    offload_speedup: float,
    progress: Callable[[str, int, int], None] | None = None,
) -> tuple[WhatIf, ...]:
    """Of changes that save as much, the one that is easier to make comes first.

    Only the best of the other schedulers is listed.
    """
    run = result.best
    base = replace(scenario, schedulers=(scenario.schedulers[result.runs.index(run)],))
    changes = [
        *_schedulers(scenario, run.timeline),
        *_data_rules(base, run.timeline),
        *_hardware(base, run),
        *_codelets(base, run, offload_speedup),
    ]
    found = []
    for done, change in enumerate(changes):
        if progress:
            progress("what-ifs", done, len(changes))
        timeline = _try(change)
        if timeline is not None:
            saved = run.completion - timeline.completion
            saved = saved if abs(saved) > 1e-9 * run.completion else 0.0
            times = timeline.makespan, timeline.completion, saved
            found.append(WhatIf(change.kind, change.description, *times))
    found.sort(key=lambda each: -round(each.saved / (run.completion or 1.0), 9))
    rival = next((each for each in found if each.kind == "scheduler"), None)
    return tuple(each for each in found if each.kind != "scheduler" or each is rival)


def _try(change: _Change) -> Timeline | None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", HetsimWarning)
            return simulate(change.scenario, change.scenario.schedulers[0])
    except InputError:
        return None  # the change does not apply, as when a ported kernel's data fits no GPU
    except RunError as error:
        warn(f"the what-if '{change.description}' is left out, since its run failed: {error}")
        return None


def _schedulers(scenario: Scenario, timeline: Timeline) -> Iterator[_Change]:
    if (
        len(timeline.workers) == 1
        and scenario.parameters().synchronous
        and ready_tasks(timeline).value.max() <= 1
    ):
        return  # there is nothing to decide
    tried = [choice.name.casefold() for choice in scenario.schedulers if not choice.options]
    known = available()
    for name in _RIVALS:
        if name in known and name not in tried:
            changed = replace(scenario, schedulers=(SchedulerChoice(name),))
            yield _Change("scheduler", f"the scheduler {name}", changed)


def _data_rules(scenario: Scenario, timeline: Timeline) -> Iterator[_Change]:
    if not len(timeline.copies.end) and all(d.policy == Policy.CACHED for d in timeline.data):
        return
    if all(datum.policy == Policy.CACHED for datum in timeline.data):
        policy, words = Policy.UNIFIED, "unified memory (policy unified)"
    else:
        policy, words = Policy.CACHED, "keeping data on the GPU between kernels (policy cached)"
    rules = replace(scenario.data, policy=policy, regions=(), policy_of={"*": policy})
    yield _Change("policy", words, replace(scenario, data=rules))
    if not all(datum.pinned for datum in timeline.data):
        rules = replace(scenario.data, pinned=True, pinned_of={"*": True})
        yield _Change("pinned", "pinned host memory", replace(scenario, data=rules))


def _hardware(scenario: Scenario, run: Run) -> Iterator[_Change]:
    timeline, platform, use = run.timeline, scenario.platform, scenario.use
    if len(timeline.nodes) > 1:
        faster = replace(scenario, platform=with_faster_links(platform, 2.0))
        yield _Change("links", "links twice as fast", faster)
    capacities = [node.capacity for node in timeline.nodes if node.is_gpu and node.capacity]
    if capacities:
        yield _Change("memory", "twice the GPU memory", with_more_memory(scenario, 2))
        data = sum(datum.size for datum in timeline.data)
        factor = math.ceil(_MEMORY_MARGIN * data / min(capacities))
        if factor > 2:
            words = f"GPU memory for all the data ({factor} times as much)"
            yield _Change("memory", words, with_more_memory(scenario, factor))
    if use.gpus is not None and use.gpus < len(platform.gpus):
        words = f"one more GPU ({platform.gpus[use.gpus].name})"
        yield _Change("gpu", words, replace(scenario, use=replace(use, gpus=use.gpus + 1)))
    elif platform.gpus and len(platform.devices) < MAX_MEMORIES:
        larger = replace(scenario, platform=with_another_gpu(platform), use=replace(use, gpus=None))
        last = platform.gpus[-1].name
        linked = f"sharing {last}'s link" if len(platform.gpus) == 1 else f"linked as {last} is"
        yield _Change("gpu", f"one more GPU ({linked})", larger)


def _codelets(scenario: Scenario, run: Run, offload_speedup: float) -> Iterator[_Change]:
    timeline = run.timeline
    ranked = _costliest_codelets(run)
    on_gpu = gpu_nodes(timeline)
    has_gpu_version = np.isfinite(class_seconds(timeline)[:, on_gpu]).any(axis=1)
    unported = {timeline.classes[index].codelet for index in np.flatnonzero(~has_gpu_version)}
    unported &= {task.kernel.codelet for task in scenario.graph.tasks() if not task.kernel.device}
    for codelet in [name for name in ranked if name in unported and on_gpu.any()][:_MOST_CODELETS]:
        ported = replace(scenario, gpu_speedups={**scenario.gpu_speedups, codelet: offload_speedup})
        words = f"{codelet} ported to the GPU, if {offload_speedup:g} times as fast as on one core"
        yield _Change("offload", words, ported)
    for codelet in ranked[:_MOST_CODELETS]:
        present = scenario.speedups.get(codelet, scenario.speedups.get("*", 1.0))
        tuned = replace(scenario, speedups={**scenario.speedups, codelet: 2 * present})
        yield _Change("codelet", f"{codelet} twice as fast", tuned)


def _costliest_codelets(run: Run) -> list[str]:
    """By their time on the critical path, plus their share of an average worker's."""
    timeline, steps = run.timeline, run.timeline.steps
    names, codelet = step_codelets(timeline)
    weights = np.full(len(codelet), 1 / max(len(timeline.workers), 1))
    weights[run.critical_path.steps] += 1
    tasks = timeline.tasks
    costs = totals(codelet[tasks], ((steps.end - steps.start) * weights)[tasks], len(names))
    return [names[index] for index in np.argsort(-costs, kind="stable") if costs[index] > 0]
