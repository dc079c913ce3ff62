"""The changes that are worth trying on a run."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from hetsim.analysis.columns import class_seconds, gpu_nodes, step_codelets, totals
from hetsim.analysis.run import Run
from hetsim.analysis.series import ready_tasks
from hetsim.core.limits import MAX_MEMORIES, MAX_WORKERS
from hetsim.core.program import Policy
from hetsim.core.scenario import Scenario, SchedulerChoice
from hetsim.core.timeline import Timeline
from hetsim.schedulers import available
from hetsim.study.changes import Change
from hetsim.study.cluster_changes import cluster_changes
from hetsim.study.platform_changes import with_another_gpu, with_faster_links, with_more_memory
from hetsim.study.profile_changes import profile_changes
from hetsim.study.program_changes import (
    has_waits,
    with_overlapped_copies,
    with_pinned_memory,
    without_overhead,
    without_waits,
)

# The schedulers that are tried: one of each family that a running system could switch to.
_RIVALS = ("dmda", "dmdas", "dmdar", "heteroprio", "lws", "eager")
_MOST_CODELETS = 8
# Memory "for all the data" includes room for the ends of slabs and for partial reductions.
_MEMORY_MARGIN = 1.25
_COMPLETE = "The tasks' data and `after` give every order that the program needs."


def candidates(scenario: Scenario, run: Run, offload_speedup: float) -> list[Change]:
    """Those that are easier to make come first."""
    if scenario.replay:
        return [*profile_changes(scenario), *_faster_codelets(run)]
    return [
        *_schedulers(scenario, run.timeline),
        *_data_rules(run.timeline),
        *_waits(scenario, run.timeline),
        *_hardware(scenario, run.timeline),
        *cluster_changes(scenario),
        *_ports(scenario, run, offload_speedup),
        *_faster_codelets(run),
        *_overhead(run),
    ]


def _overhead(run: Run) -> Iterator[Change]:
    """Nobody can make this change whole, so it is tried only where overhead may be the limit."""
    savings = run.chain.savings
    if savings.get("overhead", 0.0) > max(savings.values()) / 2 and not run.is_own_schedule:
        words = "no overhead in the runtime"
        how = "Fewer and larger tasks come closest to this."
        yield Change("overhead", "no_overhead", words, without_overhead, how=how)


def _schedulers(scenario: Scenario, timeline: Timeline) -> Iterator[Change]:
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
            switch = partial(_with_scheduler, name)
            yield Change("scheduler", f"scheduler:{name}", f"the scheduler {name}", switch)


def _data_rules(timeline: Timeline) -> Iterator[Change]:
    is_cached = all(datum.policy == Policy.CACHED for datum in timeline.data)
    if is_cached and not len(timeline.copies.end):
        return
    if is_cached:
        policy, words = Policy.UNIFIED, "unified memory (policy unified)"
    else:
        policy, words = Policy.CACHED, "keeping data on the GPU between kernels (policy cached)"
    yield Change("policy", policy.value, words, partial(_with_policy, policy))
    if not all(datum.pinned for datum in timeline.data):
        yield Change("pinned", "pinned", "pinned host memory", with_pinned_memory)


def _waits(scenario: Scenario, timeline: Timeline) -> Iterator[Change]:
    waits, parameters = has_waits(scenario), scenario.parameters()
    if waits:
        yield Change("waits", "drop_waits", "no needless waits", without_waits, _COMPLETE)
    needs = {
        "pinned memory": not all(datum.pinned for datum in timeline.data),
        "no needless waits": waits,
        "prefetching": not parameters.prefetch or parameters.pipeline_depth < 2,
    }
    if len(timeline.copies.end) and any(needs.values()):
        words = f"copies overlapped with kernels ({', '.join(k for k in needs if needs[k])})"
        yield Change("overlap", "overlap_copies", words, with_overlapped_copies, _COMPLETE * waits)


def _hardware(scenario: Scenario, timeline: Timeline) -> Iterator[Change]:
    platform, use = scenario.platform, scenario.use
    each = " in each node" * (platform.rank_count > 1)
    cores = platform.using(use).cpu_cores
    more = min(2 * cores or platform.cpu_workers, MAX_WORKERS - len(platform.gpus) - 1)
    if cores < platform.cpu_workers:
        more = min(more, platform.cpu_workers)
    width = use.cores_per_worker or 1
    more -= more % width
    is_used = np.isfinite(class_seconds(timeline)[:, ~gpu_nodes(timeline)]).any()
    if more > cores and (is_used or not cores):
        beyond = f" (the platform has {platform.cpu_workers})" * (more > platform.cpu_workers)
        unit = "core" if width > 1 else "worker"
        words = f"{more} CPU {unit}{'s' * (more > 1)}{each} instead of {cores}{beyond}"
        yield Change("cpu", "more_cpu_workers", words, partial(_using, cpu_workers=more))
    if len(timeline.nodes) > platform.rank_count:
        yield Change("links", "faster_links", f"links{each} twice as fast", _with_faster_links)
    capacities = [node.capacity for node in timeline.nodes if node.is_gpu and node.capacity]
    if capacities:
        twice = partial(with_more_memory, factor=2)
        yield Change("memory", "more_memory", "twice the GPU memory", twice)
        factor = math.ceil(_MEMORY_MARGIN * sum(d.size for d in timeline.data) / min(capacities))
        if factor > 2:
            words = f"GPU memory for all the data ({factor} times as much)"
            yield Change("memory", "enough_memory", words, partial(with_more_memory, factor=factor))
    if use.gpus is not None and use.gpus < len(platform.gpus):
        words = f"one more GPU{each} ({platform.gpus[use.gpus].name})"
        yield Change("gpu", "another_gpu", words, partial(_using, gpus=use.gpus + 1))
    elif platform.gpus and len(platform.devices) < MAX_MEMORIES:
        last = platform.gpus[-1].name
        linked = f"sharing {last}'s link" if len(platform.gpus) == 1 else f"linked as {last} is"
        yield Change("gpu", "another_gpu", f"one more GPU{each} ({linked})", _with_another_gpu)


def _ports(scenario: Scenario, run: Run, speedup: float) -> Iterator[Change]:
    timeline, on_gpu = run.timeline, gpu_nodes(run.timeline)
    has_gpu_version = np.isfinite(class_seconds(timeline)[:, on_gpu]).any(axis=1)
    unported = {timeline.classes[index].codelet for index in np.flatnonzero(~has_gpu_version)}
    if not unported or not on_gpu.any():
        return
    unported &= {task.kernel.codelet for task in scenario.graph.tasks() if not task.kernel.device}
    for codelet in [name for name in _costliest_codelets(run) if name in unported][:_MOST_CODELETS]:
        words = f"{codelet} ported to the GPU, if {speedup:g} times as fast as on one core"
        yield Change("offload", f"offload:{codelet}", words, partial(_ported, codelet, speedup))


def _faster_codelets(run: Run) -> Iterator[Change]:
    for codelet in _costliest_codelets(run)[:_MOST_CODELETS]:
        words = f"{codelet} twice as fast"
        yield Change("codelet", f"faster:{codelet}", words, partial(_twice_as_fast, codelet))


def _costliest_codelets(run: Run) -> list[str]:
    """By their time on the run's chain, plus their share of an average worker's."""
    timeline, steps = run.timeline, run.timeline.steps
    names, codelet = step_codelets(timeline)
    weights = np.full(len(codelet), 1 / max(len(timeline.workers), 1))
    weights[run.chain.tasks] += 1
    tasks = timeline.tasks
    costs = totals(codelet[tasks], ((steps.end - steps.start) * weights)[tasks], len(names))
    return [names[index] for index in np.argsort(-costs, kind="stable") if costs[index] > 0]


def _with_scheduler(name: str, scenario: Scenario) -> Scenario:
    return replace(scenario, schedulers=(SchedulerChoice(name),))


def _with_policy(policy: Policy, scenario: Scenario) -> Scenario:
    rules = replace(scenario.data, policy=policy, regions=(), policy_of={"*": policy})
    return replace(scenario, data=rules)


def _using(scenario: Scenario, **counts: int | None) -> Scenario:
    return replace(scenario, use=replace(scenario.use, **counts))


def _with_faster_links(scenario: Scenario) -> Scenario:
    return replace(scenario, platform=with_faster_links(scenario.platform, 2.0))


def _with_another_gpu(scenario: Scenario) -> Scenario:
    return _using(replace(scenario, platform=with_another_gpu(scenario.platform)), gpus=None)


def _ported(codelet: str, speedup: float, scenario: Scenario) -> Scenario:
    return replace(scenario, gpu_speedups={**scenario.gpu_speedups, codelet: speedup})


def _twice_as_fast(codelet: str, scenario: Scenario) -> Scenario:
    present = scenario.speedups.get(codelet, scenario.speedups.get("*", 1.0))
    return replace(scenario, speedups={**scenario.speedups, codelet: 2 * present})
