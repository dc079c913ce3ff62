import json
import random

import pytest

from hetsim.analysis.checker import check_schedule
from hetsim.core.graph import TaskGraph
from hetsim.core.parameters import RuntimeChoice
from hetsim.core.platform import Gpu, Host, Link, Platform
from hetsim.core.program import COMMUTE, READ, READ_WRITE, REDUCE, Action, Directive, Kernel, Task
from hetsim.core.scenario import Scenario, SchedulerChoice
from hetsim.formats.graphs import read_graph
from hetsim.planning.planner import make_plan
from hetsim.runtime.execution import Execution
from hetsim.schedulers import find_scheduler
from hetsim.schedulers.planning import FreeTime
from hetsim.simulation.machine import SimulatedMachine
from hetsim.study.simulate import simulate

STATIC = ["heft", "cpop", "peft"]


def machine(cpus, gpus=0, memory=0):
    """Every two memories have a link of their own, of a byte per second."""
    devices = [Gpu(name=f"p{n + 1}", kind="gpu", memory=memory) for n in range(gpus)]
    names = ["host", *(device.name for device in devices)]
    links = [Link(start=a, end=b, bandwidth=1.0) for n, a in enumerate(names) for b in names[:n]]
    host = Host(name="host", kind="cpu", memory=0, workers=cpus)
    return Platform(name="test", hosts=(host,), gpus=tuple(devices), links=tuple(links))


def planned_and_run(graph, platform, name):
    plan = make_plan(Scenario(platform=platform, graph=graph), fastest_implementations=True)
    built = []

    def build(context):
        built.append(find_scheduler(SchedulerChoice(name))(context))
        return built[0]

    execution = Execution(plan, SimulatedMachine(plan), build)
    execution.machine.run()
    return built[0].schedule, execution.timeline(name)


def paper_graph(example):
    graph = TaskGraph()
    for source, target, cost in example["edges"]:
        graph.add_data(f"{source}-{target}", cost)
    for task, times in example["computation"].items():
        graph.add_task(
            task,
            reads=[f"{a}-{b}" for a, b, _ in example["edges"] if b == task],
            writes=[f"{a}-{b}" for a, b, _ in example["edges"] if a == task],
            time=dict(zip(example["processors"], times, strict=True)),
        )
    return graph


@pytest.mark.parametrize(
    ("paper", "name", "makespan"),
    [
        ("topcuoglu2002", "heft", 80),
        ("topcuoglu2002", "cpop", 86),
        ("topcuoglu2002", "peft", 85),
        ("arabnejad2014", "peft", 122),
        ("arabnejad2014", "heft", 133),
        ("arabnejad2014", "cpop", 167),  # 170 without insertion
    ],
)
def test_the_papers_examples(shared, paper, name, makespan):
    example = json.loads((shared / f"graphs/heft/{paper}.json").read_text())
    schedule, timeline = planned_and_run(paper_graph(example), machine(0, 3), name)
    assert timeline.planned_makespan == pytest.approx(makespan)
    published = example["recomputed"]["schedule_processor_start_end"][name]
    for step, task in enumerate(example["computation"]):
        processor, start, _ = published[task]
        assert schedule.start[step] == pytest.approx(start)
        assert timeline.workers[timeline.steps.worker[step]].name == processor
        assert timeline.steps.start[step] >= start - 1e-9  # the run's links contend


@pytest.mark.parametrize(
    ("file", "optima"),
    [
        ("50-rand0000", [131, 66, 55, 55]),
        ("50-rand0001", [149, 94, 89, 89]),
        ("100-rand0000", [291, 146, 94, 94]),
        ("100-rand0002", [288, 175, 175, 175]),
    ],
)
def test_heft_is_near_the_optima_of_the_standard_task_graphs(shared, file, optima):
    graph = read_graph(shared / f"graphs/stg/{file}.stg")
    for processors, optimum in zip((2, 4, 8, 16), optima, strict=True):
        schedule, timeline = planned_and_run(graph, machine(processors), "heft")
        assert timeline.makespan == pytest.approx(schedule.makespan)
        assert optimum <= round(timeline.makespan) <= 1.1 * optimum


def test_a_short_task_goes_into_the_first_gap_that_holds_it():
    agenda = FreeTime()
    for start, end in [(1.0, 4.0), (6.0, 9.0)]:
        agenda.book(agenda.find(start, end - start), start, end)
    starts = [agenda.gap_starts[agenda.find(0.0, duration)] for duration in (1.0, 2.0, 2.5)]
    assert starts == [0.0, 4.0, 9.0]


@pytest.mark.parametrize("name", STATIC)
def test_a_result_leaves_while_its_reader_still_waits_for_another(name):
    graph = TaskGraph()
    early, late = graph.add_data("early", 8), graph.add_data("late", 1)
    graph.add_task("a", writes=[early], time={"p1": 1})
    graph.add_task("b", writes=[late], time={"p2": 10})
    graph.add_task("c", reads=[early, late], time={"p3": 2})
    schedule, timeline = planned_and_run(graph, machine(0, 3), name)
    assert [schedule.makespan, timeline.makespan] == pytest.approx([13, 13])


def awkward_program(rng):
    graph = TaskGraph()
    for number in range(6):
        graph.add_data(f"d{number}", rng.randint(0, 3))
    for _ in range(rng.randint(0, 40)):
        data = tuple(rng.sample(range(6), rng.randint(0, 3)))
        if rng.random() < 0.1:
            graph.append(Directive(rng.choice([Action.WAIT, Action.HINT]), data))
            continue
        families = rng.choice([["cpu"], ["gpu"], ["cpu", "gpu"]])
        time = {family: rng.choice([0.0, 1.0, 9 * rng.random()]) for family in families}
        kernel = Kernel("k", time, asynchronous=rng.choice([None, None, None, False]))
        modes = tuple(rng.choice([READ, READ, READ_WRITE, COMMUTE, REDUCE]) for _ in data)
        graph.append(Task(kernel, data, modes, rng.randint(0, 3)))
    return graph


@pytest.mark.parametrize("name", [*STATIC, "heteroprio"])
def test_waits_commuting_tasks_and_zero_durations_never_deadlock(name):
    for seed in range(60):
        rng = random.Random(seed)
        scenario = Scenario(
            platform=machine(rng.randint(1, 3), rng.randint(1, 2), rng.choice([0, 18])),
            graph=awkward_program(rng),
            runtime=RuntimeChoice(values={"push_overhead": rng.choice([0.0, 0.1])}),
        )
        timeline = simulate(scenario, SchedulerChoice(name))
        assert not check_schedule(timeline, scenario.graph), seed


def heteroprio_placement(*classes):
    graph = TaskGraph()
    for codelet, count, on_cpu in classes:
        for _ in range(count):
            graph.add_task(codelet, time={"cpu": on_cpu, "gpu": 1})
    timeline = simulate(
        Scenario(platform=machine(1, 1), graph=graph), SchedulerChoice("heteroprio")
    )
    on_cpu = [timeline.codelet(t) for t in timeline.tasks if timeline.steps.worker[t] == 1]
    return on_cpu, timeline.makespan


def test_heteroprio_leaves_the_cpu_what_the_gpu_speeds_up_least():
    assert heteroprio_placement(("panel", 3, 2), ("update", 8, 30)) == (["panel"] * 3, 8)


def test_heteroprio_keeps_a_cpu_idle_that_would_only_hold_up_the_end():
    assert heteroprio_placement(("update", 8, 30)) == ([], 8)
