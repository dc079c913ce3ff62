"""Results for the report's tests."""

import math
import random

import numpy as np

from hetsim.analysis.sweep import Dimension, Outcome, Role, SweepResult
from hetsim.core.graph import TaskGraph
from hetsim.core.platform import Gpu, Host, Link, Platform
from hetsim.core.scenario import Scenario, SchedulerChoice
from hetsim.study.run import run_scenario

FAILED = math.nan


def dimension(key, values, role=Role.CHOICE):
    return Dimension((key,), tuple((value,) for value in values), role)


def sweep_of(dimensions, times, schedulers=("a", "b"), flops=None, **keys):
    outcomes = [
        Outcome.failure("no")
        if math.isnan(time)
        else Outcome({"completion_s": time, "flops": flops[n] if flops else 0})
        for n, time in enumerate(np.ravel(times).tolist())
    ]
    return SweepResult(
        "study", (*dimensions, dimension("scheduler", schedulers)), tuple(outcomes), **keys
    )


def machine(cpus, gpus):
    """Links of 10 GB/s; more than one GPU sit in pairs behind switches."""
    names = [f"gpu{n}" for n in range(gpus)]
    switches = [f"plx{n}" for n in range(gpus // 2)]
    ends = [("host", switch) for switch in switches]
    ends += [(switches[n // 2] if switches else "host", name) for n, name in enumerate(names)]
    return Platform(
        name="test",
        hosts=(Host(name="host", kind="xeon", memory=0, workers=cpus),),
        gpus=tuple(Gpu(name=name, kind="k40", memory=2**30) for name in names),
        switches=tuple(switches),
        links=tuple(Link(start=start, end=end, bandwidth=1e10) for start, end in ends),
    )


def round_trip():
    """In ms: fill 0-10, upload 10-20, scale 20-30, download 30-40, sum 40-45; aside 10-12."""
    graph = TaskGraph()
    graph.add_data("a", "100 MB")
    first = graph.add_task("fill", writes=["a"], time={"cpu": "10 ms"}, name="fill-it")
    graph.add_task("scale", reads=["a"], writes=["a"], time={"gpu": "10 ms"}, name="scale-it")
    graph.add_task("aside", after=[first], time={"cpu": "2 ms"})
    graph.add_task("sum", reads=["a"], time={"cpu": "5 ms"})
    return run_scenario(Scenario(platform=machine(cpus=1, gpus=1), graph=graph), what_if=True)


def random_result(tasks, cpus, gpus, codelets=3, seed=0):
    rng = random.Random(seed)
    graph = TaskGraph()
    data = [graph.add_data(f"d{n}", "10 MB") for n in range(tasks // 4)]
    for n in range(tasks):
        time = {"cpu": rng.uniform(0.002, 0.01), "gpu": rng.uniform(0.001, 0.003)}
        operands = {"reads": rng.sample(data, 2), "writes": rng.sample(data, 1)}
        graph.add_task(f"codelet{n % codelets}", time=time, **operands)
    schedulers = (SchedulerChoice("eager"), SchedulerChoice("dmda"))
    return run_scenario(Scenario(platform=machine(cpus, gpus), graph=graph, schedulers=schedulers))
