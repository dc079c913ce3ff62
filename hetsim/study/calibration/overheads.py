"""The runtime's own overheads on this machine: those that best explain real micro-graph runs."""

import platform as python
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from importlib.machinery import EXTENSION_SUFFIXES
from statistics import median
from typing import Any

import numpy as np

from hetsim.core.models import ModelSet
from hetsim.core.parameters import RuntimeChoice
from hetsim.core.platform import Platform, Use
from hetsim.core.scenario import Scenario, SchedulerChoice
from hetsim.hardware import micro
from hetsim.hardware.calibration import Calibrator, with_row
from hetsim.hardware.contention import measure_contention
from hetsim.hardware.probe import Processors
from hetsim.hardware.real.bench import Bench
from hetsim.hardware.real.rig import rig_for
from hetsim.hardware.timing import QUICK
from hetsim.runtime import worker
from hetsim.study.simulate import run_on, simulate

# How the real machine works. With a second copy queued, a link does not wait for the host.
RULES: Mapping[str, Any] = {
    "single_host_thread": True,
    "model_launch_costs": True,
    "fetches_in_flight": 4,
    "prefetches_in_flight": 2,
}
# Where each fit starts, and what settles overheads that the runs cannot tell apart.
_SHARED = {
    "submit_overhead": 1e-6,
    "push_overhead": 3e-6,
    "operand_overhead": 1e-6,
    "retire_overhead": 5e-6,
    "placement_overhead": 4e-6,
    "candidate_overhead": 0.5e-6,
}
_GPU = {
    "launch_overhead": 12e-6,
    "copy_overhead": 18e-6,
    "buffer_overhead": 2e-6,
    "eviction_overhead": 2e-6,
    "scan_overhead": 0.6e-6,
    "upload_latency": 8e-6,
    "pageable_latency": 4e-6,
}
_CPU = {"handover_overhead": 60e-6, "cpu_latency": 20e-6}
_PULL = 0.03  # doubling an overhead counts as much as missing one run by this share
_OUTLYING = 0.1  # a run that is missed by more was probably disturbed, and counts for less
_LEAST = 0.05  # of the start; with none at all, a thread would no longer give up its turn
_TOO_SLOW = 10.0  # seconds: what schedulers are told that a GPU's task takes on a CPU


def this_build() -> str:
    compiled = (worker.__file__ or "").endswith(tuple(EXTENSION_SUFFIXES))
    major, minor, _ = python.python_version_tuple()
    return f"Python {major}.{minor} ({'compiled' if compiled else 'plain'} engine)"


@dataclass(frozen=True)
class Observation:
    scenario: Scenario
    makespan: float  # the median of the real runs


def with_overheads(
    platform: Platform, processors: Processors, rounds: int, doing: Callable[[str], None]
) -> Platform:
    """The platform must be this machine. Its other runtime parameters are kept."""
    doing("contention among the CPU workers")
    affinities = processors.affinities(max(platform.cpu_workers, 1))
    rules = {**RULES, **measure_contention(affinities)}
    bare = platform.using(Use(len(affinities), min(len(platform.gpus), 1)))
    bare = replace(bare, runtime=RuntimeChoice(values=rules), models=ModelSet())
    doing("the runtime's overheads")
    if bare.gpus:
        found = fit(observe(bare, processors, micro.ON_GPU, rounds), _SHARED | _GPU, {})
        with_cpus = observe(bare, processors, micro.ON_CPUS + micro.ON_BOTH, rounds)
        found |= fit(with_cpus, _CPU, found)
    else:
        micros = micro.ON_ONE_CPU + micro.ON_CPUS
        found = fit(observe(bare, processors, micros, rounds), _SHARED | _CPU, {})
    measured = {name: float(f"{seconds:.3g}") for name, seconds in found.items()}
    values = {**rules, **platform.runtime.values, **measured}
    runtime = replace(platform.runtime, values=values)
    return replace(platform, runtime=runtime, overheads_build=this_build())


def _models(platform: Platform, processors: Processors, micros: Sequence[micro.Micro]) -> ModelSet:
    """Times the micro-graphs' codelets like any other, so overheads are what models leave out."""
    affinities = processors.affinities(platform.cpu_workers)
    calibrator = Calibrator(processors.kind, affinities, platform.gpus, QUICK)
    models = ModelSet()
    for shape in (each.shape for each in micros):
        small = replace(shape, outputs=1, inputs=max(shape.reads, 1), uploads=0)
        workload = micro.workload_of(small, len(shape.codelets))
        codelets = {n: replace(c, cpu={}) if c.gpu else c for n, c in workload.codelets.items()}
        for timed in calibrator.measure(replace(workload, codelets=codelets)):
            models = with_row(models, timed)
            if timed.device != processors.kind:
                slow = replace(timed.row, mean=_TOO_SLOW, alone=0.0)
                models = with_row(models, replace(timed, device=processors.kind, row=slow))
    return models


def observe(
    platform: Platform, processors: Processors, micros: Sequence[micro.Micro], rounds: int
) -> list[Observation]:
    """Runs the graphs in rounds, so that a slow spell of the machine touches each a little."""
    platform = replace(platform, models=_models(platform, processors, micros))
    few = 0 if platform.gpus else 1
    makespans: list[list[float]] = [[] for _ in micros]
    scenarios = []
    with rig_for(platform, processors) as rig, ExitStack() as stack:
        benches = []
        for each in micros:
            workload = micro.workload_of(each.shape)
            memory = each.buffers and each.buffers * each.shape.datum_size
            scenarios.append(
                Scenario(
                    platform=platform,
                    graph=workload.graph,
                    schedulers=(SchedulerChoice(each.scheduler),),
                    use=Use(
                        None if each.all_workers else few, None if each.uses_gpu else 0, memory
                    ),
                    runtime=RuntimeChoice(values={"synchronous": each.synchronous}),
                    data=each.data,
                )
            )
            benches.append(Bench(rig, workload))
            stack.callback(benches[-1].release)
        for _ in range(1 + rounds):
            for scenario, bench, times in zip(scenarios, benches, makespans, strict=True):
                # Threads take turns where an overhead is due, so the real run needs some too.
                turning = _with_values(scenario, _SHARED | _GPU | _CPU)
                times.append(run_on(bench.machine, turning, scenario.schedulers[0]).makespan)
                bench.release()
    return [
        Observation(s, median(times[1:])) for s, times in zip(scenarios, makespans, strict=True)
    ]


def _with_values(scenario: Scenario, values: Mapping[str, float]) -> Scenario:
    return replace(scenario, runtime=RuntimeChoice(values={**scenario.runtime.values, **values}))


def fit(
    observations: Sequence[Observation], start: Mapping[str, float], fixed: Mapping[str, float]
) -> dict[str, float]:
    """Least squares in the relative errors of the simulated makespans.

    A makespan is close to linear in the overheads, so its slopes are taken once, by doubling each.
    """
    from scipy.optimize import nnls

    def ratios(factors: Sequence[float]) -> Any:
        values = {**fixed, **{n: start[n] * float(f) for n, f in zip(start, factors, strict=True)}}
        runs = [_with_values(each.scenario, values) for each in observations]
        predicted = [simulate(run, run.schedulers[0]).makespan for run in runs]
        return np.array(predicted) / [each.makespan for each in observations]

    ones, identity = np.ones(len(start)), np.identity(len(start))
    at_start = ratios(list(ones))
    slopes = np.transpose([ratios(list(ones + step)) - at_start for step in identity])
    speed = float(np.median(at_start))
    pull = _PULL * speed
    prior = ones / speed  # the start, scaled to this machine's speed
    factors, reached, weights = ones, at_start, np.ones(len(observations))
    for _ in range(4):
        matrix = np.vstack([weights[:, None] * slopes, pull * identity])
        wanted = np.concatenate([weights * (1 - reached + slopes @ factors), pull * prior])
        factors = nnls(matrix, wanted - matrix @ (_LEAST * prior))[0] + _LEAST * prior
        reached = ratios(list(factors))
        weights = _OUTLYING / np.maximum(abs(reached - 1), _OUTLYING)
    return {name: start[name] * float(f) for name, f in zip(start, factors, strict=True)}
