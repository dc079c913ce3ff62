"""The parameters that describe a real machine, by hand calculation, and their fit."""

from dataclasses import replace

import pytest

from hetsim.core.graph import TaskGraph
from hetsim.core.models import Measurement, Model, ModelSet
from hetsim.core.parameters import HETSIM_RULES, RuntimeChoice
from hetsim.core.platform import Gpu, Host, Link, Platform, Use
from hetsim.core.program import Policy
from hetsim.core.scenario import DataRules, Scenario, SchedulerChoice
from hetsim.hardware import contention, micro
from hetsim.hardware.probe import find_processors
from hetsim.hardware.timing import Samples
from hetsim.study.calibration import overheads
from hetsim.study.simulate import simulate

LINK = Link(start="host", end="gpu0", bandwidth=100.0)


def platform(*models, workers=4, link=LINK):
    return Platform(
        name="p",
        hosts=(Host(name="host", kind="x", memory=0, workers=workers),),
        gpus=(Gpu(name="gpu0", kind="g", memory=0, staging_upload=100.0),),
        links=(link,),
        models=ModelSet(models),
    )


def graph_of(*tasks, size=100):
    graph = TaskGraph()
    for name in "abcd":
        graph.add_data(name, size)
    for codelet, keys in tasks:
        graph.add_task(codelet, **keys)
    return graph


def run(machine, graph, scheduler="eager", runtime=None, **fields):
    scenario = Scenario(
        platform=machine, graph=graph, runtime=RuntimeChoice(values=runtime or {}), **fields
    )
    return simulate(scenario, SchedulerChoice(scheduler))


def model(codelet, device, mean, **figures):
    return Model(
        codelet=codelet, device=device, history=(Measurement(size=0, mean=mean, **figures),)
    )


@pytest.mark.parametrize(("busy", "seconds"), [(1, 6), (2, 6), (3, 8), (4, 10), (6, 10)])
def test_cpu_kernels_slow_down_as_workers_get_busy(busy, seconds):
    machine = platform(model("k", "cpu", 10.0, alone=6.0))
    graph, use = graph_of(*[("k", {})] * busy), Use(6, 0)
    assert run(machine, graph, runtime={"uncontended_workers": 2}, use=use).makespan == seconds
    assert run(machine, graph, use=use).makespan == 10


def test_a_kernel_speeds_up_when_its_neighbour_ends():
    """After 4 s it has done 40%, and the rest takes 60% of 5 s."""
    models = model("long", "cpu", 10.0, alone=5.0), model("short", "cpu", 4.0, alone=2.0)
    graph = graph_of(("long", {}), ("short", {}))
    timeline = run(
        platform(*models, workers=2), graph, "eager", {"uncontended_workers": 1}, use=Use(gpus=0)
    )
    assert timeline.steps.end.tolist() == pytest.approx([7, 4])


def test_overheads_grow_while_the_workers_are_busy():
    """Kernels start at 1 s, after the second submission has begun."""
    machine = platform(model("k", "cpu", 10.0, alone=6.0), workers=3)
    runtime = {"uncontended_workers": 1, "crowded_slowdown": 0.5, "submit_overhead": 1.0}
    graph = graph_of(*[("k", {})] * 4)
    assert run(machine, graph, runtime=runtime, use=Use(gpus=0)).steps.submitted.tolist() == [
        1,
        2,
        3.5,
        5,
    ]


def test_only_a_kernel_that_finds_the_gpu_idle_waits_for_its_launch():
    machine = platform(model("k", "gpu", 10.0, launch=1.0, alone=12.0), workers=0)
    runtime = {"model_launch_costs": True}
    assert run(machine, graph_of(("k", {}), ("k", {})), runtime=runtime).makespan == 22


ON_GPU = {"time": {"gpu": 1}}


@pytest.mark.parametrize(
    ("parameter", "times"),
    [("buffer_overhead", 2), ("placement_overhead", 2)],
)
def test_how_often_each_is_paid_by_two_tasks_that_share_one_buffer(parameter, times):
    graph = graph_of(
        ("k", {"reads": ["a"], **ON_GPU}), ("k", {"reads": ["b"], "after": [0], **ON_GPU})
    )
    rules = {"prefetch": False, "single_host_thread": True}
    fields = {"use": Use(gpu_memory=100), "data": DataRules(pinned=False)}
    before = run(platform(), graph, "dmda", rules, **fields).makespan
    after = run(platform(), graph, "dmda", rules | {parameter: 0.25}, **fields).makespan
    assert (before, after) == (6, 6 + 0.25 * times)


def test_a_launch_is_slower_during_an_upload():
    graph = graph_of(("k", ON_GPU), ("k", {"reads": ["a"], **ON_GPU}), size=1000)
    runtime = {"upload_latency": 0.5, "launch_overhead": 0.25}
    assert run(platform(), graph, "dmda", runtime).steps.start.tolist() == [0.75, 10.25]


@pytest.mark.filterwarnings("ignore:.*there is no model")
def test_a_running_cpu_kernel_holds_up_the_next_launch_and_more_so_beside_a_gpu():
    machine, graph = platform(model("k", "cpu", 10.0, launch=1.0)), graph_of(("k", {}), ("k", {}))
    runtime = {**HETSIM_RULES, "cpu_latency": 0.5, "handover_overhead": 0.25}
    assert run(machine, graph, runtime=runtime).steps.start.tolist() == [0.5, 1.75]
    assert run(machine, graph, runtime=runtime, use=Use(gpus=0)).steps.start.tolist() == [0.5, 0.75]


def test_a_scan_is_paid_for_each_operand_that_it_looks_up():
    """The first pop looks at three tasks, the second at two, and the last has no choice."""
    graph = graph_of(*[("k", {"writes": [name], "time": {"gpu": 0}}) for name in "abc"])
    assert run(platform(), graph, "dmdas", {"scan_overhead": 1.0}).makespan == 5


def test_a_links_directions_share_its_total_unevenly():
    """The download gets 75 B/s and ends after 4 s; the upload then has 200 B left."""
    link = replace(LINK, total_bandwidth=100.0, total_share=0.25)
    graph = graph_of(
        ("k", {"writes": ["a"], "time": {"gpu": 0}}),
        ("k", {"reads": ["a"], "time": {"cpu": 0}}),
        ("k", {"reads": ["b"], "after": [0], "time": {"gpu": 0}}),
        size=300,
    )
    assert run(platform(link=link), graph).copies.end.tolist() == pytest.approx([4, 6])


def test_the_fit_finds_known_overheads_despite_one_disturbed_run():
    truth = {"push_overhead": 7e-6, "retire_overhead": 20e-6, "operand_overhead": 2e-6}
    rows = tuple(Measurement(size=256 * n, mean=1e-6) for n in range(1, 14))
    machine = platform(Model(codelet="empty", device="cpu", history=rows))
    observations = []
    for each in micro.ON_CPUS[:4] * 2:
        graph = micro.workload_of(replace(each.shape, tasks=20)).graph
        scenario = Scenario(
            platform=machine,
            graph=graph,
            use=Use(1, 0),
            runtime=RuntimeChoice(values=HETSIM_RULES),
            data=DataRules(policy=Policy.CACHED),
        )
        real = run(
            machine,
            graph,
            "dmda",
            {
                **HETSIM_RULES,
                **truth,
                "submit_overhead": 3.5e-6,
            },
            use=Use(1, 0),
        ).makespan
        observations.append(overheads.Observation(scenario, real * (1 if observations else 3)))
    found = overheads.fit(observations, dict.fromkeys(truth, 4e-6), {})
    assert found == pytest.approx(truth, rel=0.1, abs=0.2e-6)


def test_measuring_keeps_other_parameters_and_records_the_build():
    processors = find_processors()
    host = Host(name="host", kind=processors.kind, memory=0, workers=1)
    mine = RuntimeChoice(values={"pipeline_depth": 3, "push_overhead": 1.0})
    before = Platform(name="p", hosts=(host,), runtime=mine, overheads_build="Python 3.0")
    after = overheads.with_overheads(before, processors, 1, lambda _: None)
    assert after.overheads_build == overheads.this_build()
    assert (
        after.runtime.values["pipeline_depth"] == 3 and after.runtime.values["single_host_thread"]
    )
    assert 0 < after.runtime.values["push_overhead"] < 1
    assert after.unsteadiness is not None


def test_unsteadiness_comes_from_what_nine_in_ten_runs_stay_within():
    """Two graphs of unlike lengths each take from 0.8 to 1.2 of their usual time, evenly."""
    shares = [0.8 + n / 250 for n in range(101)]
    observations = [
        overheads.Observation(None, usual, repeats=[usual * share for share in shares])
        for usual in (1.0, 50.0)
    ]
    # The 5th and the 95th percentile are 0.82 and 1.18, which a normal has 3.29 deviations apart.
    assert overheads.unsteadiness(observations) == 0.111


@pytest.mark.parametrize(("with_half", "onset"), [(10, 8), (12, 6), (15, 1), (21, 1)])
def test_contention_starts_where_the_line_meets_the_time_alone(monkeypatch, with_half, onset):
    times = {1: 10, 8: with_half, 16: 20}
    monkeypatch.setattr(
        contention.CpuTimer, "on_workers", lambda _, job, some, e: Samples([times[len(some)]])
    )
    assert contention.uncontended_workers(find_processors().affinities(16)) == onset


def test_a_call_is_slower_after_a_pause():
    """The first call is fully cold: 0.4 + 0.5 * sqrt(0.4 * 0.1). The second follows it at once."""
    machine = platform(model("k", "gpu", 0.0, launch=0.4), workers=0)
    runtime = {"model_launch_costs": True, "cold_launch": 0.5}
    timeline = run(machine, graph_of(("k", {}), ("k", {})), runtime=runtime)
    assert timeline.steps.end.tolist() == pytest.approx([0.5, 0.9])


def test_cold_launch_is_the_slope_of_the_calls_extra_time():
    calls = [(4e-6, pause, 5e-6 + 0.07 * (4e-6 * pause) ** 0.5) for pause in (1e-5, 1e-3, 0.1)]
    disturbed = [(modelled, pause, 9 * real) for modelled, pause, real in calls]
    observation = overheads.Observation(None, 0.0, [calls, disturbed, calls])
    assert overheads.cold_launch([observation]) == pytest.approx(0.07)
