"""The runtime's own overheads on this machine: those that best explain real micro-graph runs."""

import math
import platform as python
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib.machinery import EXTENSION_SUFFIXES
from statistics import median
from time import perf_counter
from typing import Any

import numpy as np

from hetsim.analysis.columns import gpu_nodes, step_nodes
from hetsim.core.models import Measurement, ModelSet
from hetsim.core.parameters import HETSIM_RULES, RuntimeChoice
from hetsim.core.platform import Platform, Use
from hetsim.core.program import Datum, Kernel
from hetsim.core.ranges import END_OF_RANGE, Range
from hetsim.core.scenario import Scenario, SchedulerChoice
from hetsim.core.timeline import Timeline
from hetsim.hardware import micro
from hetsim.hardware.calibration import Calibrator, with_row
from hetsim.hardware.codelet import Array, Call, Prepare, Workload
from hetsim.hardware.contention import uncontended_workers
from hetsim.hardware.probe import Processors
from hetsim.hardware.real.bench import Bench
from hetsim.hardware.real.machine import RealMachine
from hetsim.hardware.real.rig import rig_for
from hetsim.hardware.timing import QUICK, typical
from hetsim.planning.plan import Plan
from hetsim.planning.planner import make_plan
from hetsim.runtime import worker
from hetsim.simulation.machine import FULLY_COLD
from hetsim.study.simulate import run_on, simulate

# Where each fit starts. A parameter is here only if some micro-graph's time hangs on it.
_SHARED = {"push_overhead": 2e-6, "placement_overhead": 4e-6, "operand_overhead": 0.2e-6}
_GPU = {
    "launch_overhead": 18e-6,
    "copy_overhead": 20e-6,
    "buffer_overhead": 4e-6,
    "scan_overhead": 0.1e-6,
    "upload_latency": 12e-6,
}
_CPU = {"handover_overhead": 10e-6}
_BOTH = {"crowded_slowdown": 0.15}
# A submission always comes with a push, so no run's time can tell the two apart. This ratio is that
# of the event loop's turns, timed one by one with the compiled engine.
_SUBMISSIONS_PER_PUSH = 0.5
_OWN_CACHES = 64 * 2**20  # bytes; more than a core keeps in its caches and its table of pages
# The fit counts these within the others, or finds them anew, so a stated value is dropped.
_WITHIN_THE_FIT = {"poll_overhead", "retire_overhead", *_BOTH}
_REVISION = 4  # raised when the real machine or the model of its overheads changes
_PULL = 0.02  # doubling an overhead counts as much as missing one run by this share
_OUTLYING = 0.1  # a run that is missed by more was probably disturbed, and counts for less
_LEAST = 0.05  # of the start; with none at all, a thread would no longer give up its turn
_TIMES = ("mean", "alone", "launch")  # of a measurement
_TOO_SLOW = 10.0  # seconds: what schedulers are told that a GPU's task takes on a CPU


_LoggedCall = tuple[str, float, float]  # its codelet, the pause before it and its time


def this_build() -> str:
    compiled = (worker.__file__ or "").endswith(tuple(EXTENSION_SUFFIXES))
    major, minor, _ = python.python_version_tuple()
    engine = "compiled" if compiled else "plain"
    return f"Python {major}.{minor} ({engine} engine, revision {_REVISION})"


@dataclass(frozen=True)
class Observation:
    scenario: Scenario
    makespan: float  # of the typical real run
    # For each run, every call to the GPU: its modelled time, the pause before it and its real time.
    calls: Sequence[Sequence[tuple[float, float, float]]] = ()
    repeats: Sequence[float] = ()  # the makespans of all the real runs
    wake_ups: Sequence[float] = ()  # of every CPU task: from having its operands until it started


def with_overheads(
    platform: Platform, processors: Processors, rounds: int, doing: Callable[[str], None]
) -> Platform:
    """The platform must be this machine. Its other runtime parameters are kept."""
    doing("contention among the CPU workers")
    affinities = processors.affinities(max(platform.cpu_workers, 1))
    rules = {**HETSIM_RULES, "uncontended_workers": uncontended_workers(affinities)}
    bare = platform.using(Use(len(affinities), min(len(platform.gpus), 1)))
    bare = replace(bare, runtime=RuntimeChoice(values=rules), models=ModelSet())
    doing("the runtime's overheads")
    if bare.gpus:
        observations = observe(bare, processors, micro.ON_GPU + micro.ON_BOTH, rounds)
        on_gpu, on_both = observations[: len(micro.ON_GPU)], observations[len(micro.ON_GPU) :]
        found = {"cold_launch": cold_launch(on_gpu), "cpu_latency": cpu_latency(on_both)}
        found |= fit(on_gpu, _SHARED | _GPU, found)
        found |= fit(on_both, _CPU | _BOTH, found)
    else:
        observations = observe(bare, processors, micro.ON_CPUS, rounds)
        found = {"cpu_latency": cpu_latency(observations)}
        found |= fit(observations, _SHARED | _CPU, found)
    measured = {name: float(f"{value:.3g}") for name, value in _with_derived(found).items()}
    kept = {k: v for k, v in platform.runtime.values.items() if k not in _WITHIN_THE_FIT}
    values = {**rules, **kept, **measured}
    runtime = replace(platform.runtime, values=values)
    swings = unsteadiness(observations)
    return replace(platform, runtime=runtime, overheads_build=this_build(), unsteadiness=swings)


def unsteadiness(observations: Sequence[Observation]) -> float:
    """The deviation of the logarithm of a run's time, from percentiles, so stalls count little.

    The cores of a shared host switch between a quick speed and a far slower one. A calibration
    meets one mix of the two, and a later run may meet another.
    """
    seen = Range.of([run / each.makespan for each in observations for run in each.repeats])
    return min(round(math.log(seen.high / seen.low) / (2 * END_OF_RANGE), 3), 1.0)


def _models(platform: Platform, processors: Processors, micros: Sequence[micro.Micro]) -> ModelSet:
    """Times the micro-graphs' codelets like any other, so overheads are what models leave out."""
    affinities = processors.affinities(platform.cpu_workers)
    calibrator = Calibrator(processors.kind, affinities, platform.gpus, QUICK)
    models = ModelSet()
    for shape in (each.shape for each in micros):
        small = replace(shape, outputs=1, inputs=max(shape.reads, 1), uploads=0)
        workload = micro.workload_of(replace(small, tasks=len(shape.codelets)))
        codelets = {n: replace(c, cpu={}) if c.gpu else c for n, c in workload.codelets.items()}
        for timed in calibrator.measure(replace(workload, codelets=codelets)):
            models = with_row(models, timed)
            if timed.device != processors.kind:
                slow = replace(timed.row, mean=_TOO_SLOW, alone=0.0, launch=0.0)
                models = with_row(models, replace(timed, device=processors.kind, row=slow))
    return models


def observe(
    platform: Platform, processors: Processors, micros: Sequence[micro.Micro], rounds: int
) -> list[Observation]:
    """Runs the graphs in rounds, so that a slow spell of the machine touches each a little."""
    before = _models(platform, processors, micros)
    scenarios = [_scenario(each, replace(platform, models=before)) for each in micros]
    makespans: list[list[float]] = [[] for _ in micros]
    calls: list[list[list[_LoggedCall]]] = [[] for _ in micros]
    wake_ups: list[list[float]] = [[] for _ in micros]
    log = _CallLog()
    ballast = np.ones(_OWN_CACHES, np.uint8)

    def cold_machine(bench: Bench, plan: Plan) -> RealMachine:
        """A real workload's data, or its many tasks, push its plan out of the host's caches."""
        machine = bench.machine(plan)
        with rig.looping():
            ballast.max()
        return machine

    with rig_for(platform, processors) as rig:
        benches = [Bench(rig, log.watching(micro.workload_of(each.shape))) for each in micros]
        for _ in range(1 + rounds):
            for number, (scenario, bench) in enumerate(zip(scenarios, benches, strict=True)):
                # Threads take turns where an overhead is due, so the real run needs some too.
                turning = _with_values(scenario, _SHARED | _GPU | _CPU)
                try:
                    timeline = run_on(partial(cold_machine, bench), turning, scenario.schedulers[0])
                finally:
                    bench.release()
                makespans[number].append(timeline.makespan)
                calls[number].append(log.take())
                wake_ups[number] += _wake_ups(timeline)
    # An error in a launch would go into the overheads, and a host's speed changes within seconds.
    models = _averaged(before, _models(platform, processors, micros)) if platform.gpus else before
    observations = []
    for each, times, runs, waits in zip(micros, makespans, calls, wake_ups, strict=True):
        scenario = _scenario(each, replace(platform, models=models))
        costs = make_plan(scenario, fastest_implementations=False).costs
        launch = {c.kernel.codelet: on_gpu.launch for c in costs if (on_gpu := c.estimates[-1])}
        modelled = [[(launch[name], pause, real) for name, pause, real in run] for run in runs[1:]]
        observations.append(Observation(scenario, typical(times[1:]), modelled, times[1:], waits))
    return observations


def _averaged(first: ModelSet, second: ModelSet) -> ModelSet:
    """Both have the same rows."""

    def mean(a: Measurement, b: Measurement) -> Measurement:
        times = {key: (getattr(a, key) + getattr(b, key)) / 2 for key in _TIMES}
        return replace(a, **times)

    return ModelSet(
        replace(one, history=tuple(map(mean, one.history, other.history)))
        for one, other in zip(first, second, strict=True)
    )


def _wake_ups(timeline: Timeline) -> list[float]:
    tasks = timeline.tasks
    on_cpus = tasks[~gpu_nodes(timeline)[step_nodes(timeline)[tasks]]]
    return [float(wait) for wait in (timeline.steps.start - timeline.steps.fetched)[on_cpus]]


def cpu_latency(observations: Sequence[Observation]) -> float:
    return median(wait for each in observations for wait in each.wake_ups)


def _scenario(each: micro.Micro, platform: Platform) -> Scenario:
    workers = each.cpu_workers and min(each.cpu_workers, platform.cpu_workers)
    memory = each.buffers and each.buffers * each.shape.datum_size
    return Scenario(
        platform=platform,
        graph=micro.workload_of(each.shape).graph,
        schedulers=(SchedulerChoice(each.scheduler),),
        use=Use(workers, None, memory),
        runtime=RuntimeChoice(values={"synchronous": each.synchronous}),
        data=each.data,
    )


class _CallLog:
    """Times the calls that a real run makes to its GPU."""

    def __init__(self) -> None:
        self._calls: list[tuple[str, float, float]] = []  # codelet, start and end

    def watching(self, workload: Workload) -> Workload:
        codelets = {
            name: replace(codelet, gpu={k: self._timed(p) for k, p in codelet.gpu.items()})
            for name, codelet in workload.codelets.items()
        }
        return replace(workload, codelets=codelets)

    def _timed(self, prepare: Prepare) -> Prepare:
        def prepare_timed(kernel: Kernel, data: Sequence[Datum]) -> Call:
            call, name = prepare(kernel, data), kernel.codelet

            def timed(operands: Sequence[Array]) -> None:
                start = perf_counter()
                call(operands)
                self._calls.append((name, start, perf_counter()))

            return timed

        return prepare_timed

    def take(self) -> list[_LoggedCall]:
        """The calls of the run that has just ended."""
        ends: dict[str, float] = {}
        calls = []
        for name, start, end in self._calls:
            pause = min(start - ends.get(name, -math.inf), FULLY_COLD)
            calls.append((name, pause, end - start))
            ends[name] = end
        self._calls.clear()
        return calls


def cold_launch(observations: Sequence[Observation]) -> float:
    """The slope of the calls' extra time against what `cold_launch` multiplies, round by round."""
    slopes = []
    for runs in zip(*(each.calls for each in observations), strict=True):
        modelled, pause, real = np.concatenate(runs).T
        slopes.append(np.polyfit(np.sqrt(modelled * pause), real - modelled, 1)[0])
    return max(float(median(slopes)), 0.0)


def _with_derived(values: Mapping[str, float]) -> dict[str, float]:
    return {**values, "submit_overhead": _SUBMISSIONS_PER_PUSH * values["push_overhead"]}


def _with_values(scenario: Scenario, values: Mapping[str, float]) -> Scenario:
    values = {**scenario.runtime.values, **_with_derived(values)}
    return replace(scenario, runtime=RuntimeChoice(values=values))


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
