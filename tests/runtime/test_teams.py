"""Tasks that hold several CPU workers, under every scheduler."""

from random import Random

import numpy as np
import pytest

from hetsim.core.graph import TaskGraph
from hetsim.schedulers import available
from tests.small_cases import machine, run_of

EVERY_SCHEDULER = pytest.mark.parametrize("scheduler", list(available()))


def timeline_of(widths, scheduler, cpus=4):
    graph = TaskGraph()
    for cores in widths:
        graph.add_task(f"on{cores}", time={"cpu": 1}, cores=cores)
    return run_of(graph, machine(cpus=cpus, gpus=0), scheduler).timeline


@EVERY_SCHEDULER
def test_tasks_that_cannot_run_together_take_turns(scheduler):
    assert timeline_of([3] * 4, scheduler).makespan == pytest.approx(4)


@pytest.mark.parametrize("scheduler", ["eager", "ws", "dmda", "dmdas", "dmdasd", "heft"])
@pytest.mark.parametrize(("widths", "seconds"), [([3, 1], 1), ([1, 3], 1), ([2] * 6, 3)])
def test_tasks_that_fit_together_run_together(scheduler, widths, seconds):
    assert timeline_of(widths, scheduler).makespan == pytest.approx(seconds)


@pytest.mark.parametrize("scheduler", ["eager", "ws", "dmda", "heft"])
def test_a_wide_task_does_not_starve_among_narrow_ones(scheduler):
    timeline = timeline_of([1, 1, 4] + [1] * 40, scheduler)
    assert timeline.steps.start[2] <= 1


@EVERY_SCHEDULER
@pytest.mark.parametrize("seed", range(4))
def test_each_task_holds_its_own_workers_alone(scheduler, seed):
    rng, graph = Random(seed), TaskGraph()
    widths = [rng.choice([1, 1, 2, 3, 5]) for _ in range(40)]
    for number, cores in enumerate(widths):
        after = rng.sample(range(number), min(number, rng.randrange(3)))
        time = {"cpu": rng.uniform(0.1, 1)}
        graph.add_task("k", time=time, cores=cores, after=after, priority=rng.randrange(3))
    runtime = {"idle_backoff": 1e-3, "push_overhead": 1e-2} if seed % 2 else {}
    timeline = run_of(graph, machine(cpus=5, gpus=0), scheduler, runtime).timeline
    steps = np.concatenate([timeline.tasks, timeline.co_workers.step])
    workers = np.concatenate([timeline.steps.worker, timeline.co_workers.worker])
    assert np.bincount(steps).tolist() == widths
    for worker in range(5):
        own = steps[workers == worker]
        starts, ends = np.sort(timeline.steps.start[own]), np.sort(timeline.steps.end[own])
        assert (starts[1:] >= ends[:-1]).all()
