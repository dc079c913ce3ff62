"""Host threads, streams and plain copies, by hand. A link moves 1 MB in 1 ms."""

import numpy as np
import pytest

from hetsim.analysis.checker import check_schedule
from hetsim.core.graph import TaskGraph
from hetsim.core.program import READ_WRITE, Action, Directive, Kernel, Task
from hetsim.schedulers import available
from hetsim.study.run import run_scenario
from hetsim.study.saved import load_result, save_result
from tests.small_cases import MS, machine, run_of, scenario_of


def program(*steps):
    graph = TaskGraph()
    graph.threads, graph.streams = ["main", "other"], ["a", "b", "c"]
    graph.add_data("x", "2 MB")
    for step, details in steps:
        vars(step).update(details)
        graph.append(step)
    return graph


def kernel(milliseconds, data=(), **details):
    return Task(Kernel("k", {"gpu": milliseconds * MS}), data, (READ_WRITE,) * len(data)), details


def sync(**details):
    return Directive(Action.SYNC, asynchronous=False), details


def ends(graph, **more):
    timeline = run_of(graph, machine(cpus=1, gpus=1), **more).timeline
    assert check_schedule(timeline, graph) == []
    return pytest.approx((timeline.steps.end / MS).tolist())


def test_kernels_that_overfill_a_gpu_slow_each_other():
    # Both run at 2/3 speed until the first ends at 3 ms. The second then has 2 of its 4 ms left.
    graph = program(kernel(2, stream=0, share=0.75), kernel(4, stream=1, share=0.75))
    assert ends(graph) == [3, 5]
    graph = program(kernel(2, stream=0, share=0.5), kernel(4, stream=1, share=0.5))
    assert ends(graph) == [2, 4]
    graph = program(kernel(2, stream=0), kernel(4, stream=1, share=0.0), kernel(1, stream=0))
    assert ends(graph) == [2, 4, 3]


def test_a_thread_works_blocks_and_is_waited_for():
    graph = program(
        kernel(5, stream=0, host_time=1 * MS, delay=0.5 * MS),
        sync(after=(0,), delay=0.5 * MS),
        sync(host_time=2 * MS),
        sync(thread=1, host_time=3 * MS),
        sync(thread=1, after=(2,)),
    )
    assert ends(graph) == [6.5, 7, 9, 3, 9]


def test_a_wait_holds_every_thread():
    wait = (Directive(Action.WAIT), {})
    graph = program(kernel(5, stream=0, thread=1), wait, sync(thread=1, host_time=1 * MS))
    assert ends(graph) == [5, 5, 6]


def test_copies_queue_on_their_route_and_keep_their_size():
    def copy(**details):
        return Directive(Action.COPY, device="gpu0"), {"size": 2 * 10**6, **details}

    within = Directive(Action.COPY, device="gpu0", source="gpu0"), {"size": 5, "duration": MS}
    memset = Directive(Action.MEMSET), {"duration": 3 * MS}
    graph = program(copy(stream=0), copy(stream=1, staging=MS, duration=4 * MS), within, memset)
    assert ends(graph) == [2, 7, 1, 3]
    moved = run_of(graph, machine(cpus=1, gpus=1)).timeline.bytes_moved()
    assert moved == {"h2d": 4 * 10**6, "d2h": 0, "d2d": 5}


@pytest.mark.parametrize("scheduler", available())
def test_scheduled_tasks_share_the_gpu_with_streams(scheduler):
    # The stream's kernel has its datum at 2 ms, when the scheduled one has 1 ms left.
    graph = program(kernel(3), kernel(4, (0,), stream=0), kernel(1, after=(1,)))
    assert ends(graph, scheduler=scheduler) == [4, 7, 8]


def test_a_recorded_duration_answers_to_speedups_and_is_saved(tmp_path):
    graph = program(kernel(2, stream=0, duration=3 * MS), kernel(2, stream=0, duration=1 * MS))
    result = run_scenario(scenario_of(graph, speedups={"k": 2}))
    save_result(result, tmp_path / "saved")
    steps = load_result(tmp_path / "saved").best.timeline.steps
    assert (steps.end / MS).tolist() == pytest.approx([1.5, 2])
    assert np.array_equal(steps.duration, result.best.timeline.steps.duration)
    assert steps.stream.tolist() == [0, 0]
