import csv
import gzip
import random
import warnings
from dataclasses import replace

import pytest

from hetsim.apps.cholesky import cholesky
from hetsim.core.dependencies import predecessors
from hetsim.core.errors import HetsimWarning, InputError
from hetsim.core.models import Measurement, Model, ModelSet
from hetsim.core.parameters import RuntimeChoice
from hetsim.core.platform import Gpu, Host, Link, Platform, Use
from hetsim.core.program import COMMUTE, READ, READ_WRITE, REDUCE, SCRATCH, Action, Task
from hetsim.core.scenario import Scenario, SchedulerChoice
from hetsim.formats.starpu.recorded import recorded_timeline
from hetsim.formats.starpu.sampling import import_platform
from hetsim.formats.starpu.trace import read_trace
from hetsim.study.simulate import simulate
from tests.starpu_files import damaged, record, task

IGNORE_WARNINGS = pytest.mark.filterwarnings("ignore::hetsim.core.errors.HetsimWarning")

BOX = Platform(
    name="box",
    hosts=(Host(name="host", kind="xeon", memory=0, workers=4),),
    gpus=(Gpu(name="gpu0", kind="k40", memory=0),),
    links=(Link(start="host", end="gpu0", bandwidth=1e6),),
)
MIXED = [
    record(Control="WontUse", JobId=20, SubmitOrder=20, SubmitTime=0.02, Handles="a", MPIRank=-1),
    task(1, 0, 1, "a:W f:S", gpu=True, Footprint="17e5fe6", Parameters="M25x10x4 v1000"),
    task(2, 2, 3, "a:R b:RWC", DependsOn=1),
    task(3, 1, 2, "a:R b:RWC", DependsOn="1 1", Priority=-3),
    task(4, 1, 2, "a:R c:X", DependsOn=1, WorkerId=2),
    task(5, 1, 4, "a:R a:R c:X", DependsOn=1, WorkerId=3),
    record(Name="_starpu_sync_task_redux", JobId=6, DependsOn="4 5", MPIRank=-1),
    task(7, 4, 5, "d:RW e:R", DependsOn=6, model="redux_task_between_replicates"),
    task(8, 5, 6, "b:R c:R", DependsOn="7 2 3"),
]


def write(folder, *records):
    path = folder / "tasks.rec"
    path.write_text("".join(records))
    return path


def replay(graph, platform=BOX, scheduler="eager"):
    return simulate(Scenario(platform=platform, graph=graph), SchedulerChoice(scheduler))


@pytest.mark.filterwarnings("error")
def test_modes_hints_and_sync_tasks(tmp_path):
    graph = read_trace(write(tmp_path, *MIXED), durations="trace")
    first, second, third, fourth, _, sync, merge, _, hint = graph.steps
    assert first.modes[1] == SCRATCH
    assert (first.kernel.footprint, graph.data[0].shape) == ("017e5fe6", (25, 10))
    assert (second.modes, third.priority) == ((READ, COMMUTE), -3)
    assert (fourth.modes, merge.modes) == ((READ, REDUCE), (READ_WRITE, READ))
    assert (sync.action, sync.after, merge.after) == (Action.SYNC, (3, 4), (5,))
    assert (hint.action, hint.data) == (Action.HINT, (0,))
    # 1 ms on the GPU and 1 ms to download `a`; then jobs 5, 7 and 8 in turn.
    assert replay(graph).makespan == pytest.approx(7e-3)


def test_a_task_keeps_its_own_time_and_takes_the_mean_elsewhere(tmp_path):
    path = write(tmp_path, task(1, 0, 1, gpu=True), task(2, 0, 10), task(3, 10, 30))
    times = [task.kernel.time for task in read_trace(path, durations="trace").tasks()]
    expected = [{"gpu": 1e-3, "cpu": 15e-3}, {"gpu": 1e-3, "cpu": 0.01}, {"gpu": 1e-3, "cpu": 0.02}]
    assert times == [pytest.approx(time) for time in expected]


def test_a_codelet_without_a_model_lasts_its_recorded_mean(tmp_path):
    path = write(tmp_path, task(1, 0, 1, "a:RW"), task(2, 1, 4, "a:RW", DependsOn=1))
    with pytest.warns(HetsimWarning, match="work"):
        assert replay(read_trace(path)).makespan == pytest.approx(4e-3)


def test_on_a_family_that_the_trace_never_used_the_models_decide(tmp_path):
    graph = read_trace(write(tmp_path, task(1, 0, 1, "a:R", gpu=True)), durations="trace")
    model = Model(codelet="work", device="cpu", history=(Measurement(size=1000, mean=0.5),))
    assert replay(graph, replace(BOX, gpus=(), links=(), models=ModelSet([model]))).makespan == 0.5


def test_an_empty_kernel_runs_anywhere(tmp_path):
    graph = read_trace(write(tmp_path, task(1, 0.1, 0.1, gpu=True)), durations="trace")
    assert replay(graph, replace(BOX, gpus=(), links=())).tasks_on() == {"cpu": 1, "gpu": 0}


def test_under_tags_tasks_that_share_data_keep_the_order_of_the_run(tmp_path):
    path = write(tmp_path, task(1, 1, 2, "a:R", Tag="b1"), task(2, 0, 1, "a:RW", Tag="b2"))
    with pytest.warns(HetsimWarning, match="does not record dependencies between tags"):
        graph = read_trace(path)
    assert [step.name for step in graph.steps] == ["work#2", "work#1"]
    assert predecessors(graph) == [[], [0]]


def test_an_address_registered_again_is_another_datum(tmp_path):
    path = write(
        tmp_path, task(1, 0, 1, "a:W"), task(2, 1, 2, "a:R", DependsOn=1), task(3, 2, 3, "a:W")
    )
    life = record(Handle="a", HomeNode=-1, Name="tmp", Size=1000, Coordinates="1 2")
    (tmp_path / "data.rec").write_text(life * 2)
    graph = read_trace(path)
    assert [(datum.name, datum.temporary) for datum in graph.data] == [
        ("tmp[1,2]", True),
        ("tmp[1,2]#2", True),
    ]
    assert predecessors(graph) == [[], [0], []]


def test_a_pause_until_all_tasks_have_ended_is_a_wait(tmp_path):
    first = [task(job, 1, 5, WorkerId=job) for job in (1, 2)]
    second = [task(job, 6, 10, WorkerId=job, SubmitTime=5 + job / 1000) for job in (3, 4)]
    with pytest.warns(HetsimWarning, match="waits for all tasks"):
        graph = read_trace(write(tmp_path, *first, *second), durations="trace")
    assert replay(graph).makespan == pytest.approx(8e-3, rel=1e-3)


def test_gzip_windows_line_ends_and_the_missing_blank_line(tmp_path):
    text = task(1, 0, 1).rstrip() + "\nEndDependencies: 2\n" + task(2, 1, 2).rstrip()
    path = tmp_path / "tasks.rec.gz"
    path.write_bytes(gzip.compress(text.replace("\n", "\r\n").encode("utf-8-sig")))
    assert len(read_trace(path).steps) == 2
    path.write_bytes(path.read_bytes()[:-12])
    with pytest.raises(InputError, match="cut short"):
        read_trace(path)


@pytest.mark.parametrize(
    ("records", "line", "message"),
    [
        ([task(1, "soon", 1)], 7, "`StartTime` holds 'soon'"),
        ([task(1, 2, 1)], 8, "ends before it starts"),
        ([task(1, 0, 1, "a:Q")], 10, "'Q' is not an access mode"),
        ([task(1, 0, 1, "a:R", Sizes="1 2")], 11, "`Sizes` has 2 entries"),
        ([task(1, 0, 1, DependsOn=9)], 1, "depends on job 9"),
        ([task(1, 0, 1), task(1, 0, 1)], 12, "job 1 is also on line 1"),
        ([task(1, 0, 1, DependsOn=2), task(2, 0, 1, DependsOn=1)], 1, "job 1 -> job 2 -> job 1"),
        ([task(1, 0, 1), "Model: work\nJobId: 2\n"], 11, "ends in the middle"),
        ([task(1, 0, 1), task(2, 0, 1, DependsOn=1).replace(": -1", ": 1")], 11, "another MPI"),
        ([record(Handle="a", HomeNode=0)], 0, "data.rec"),
        ([], 0, "no task"),
    ],
)
def test_damage_is_named_with_its_line(tmp_path, records, line, message):
    with pytest.raises(InputError) as caught:
        read_trace(write(tmp_path, *records))
    assert message in caught.value.problem
    assert caught.value.place.line == line


@IGNORE_WARNINGS
def test_random_damage_is_refused_or_replays(tmp_path):
    rng = random.Random(0)
    refused = 0
    for _ in range(500):
        path = write(tmp_path, damaged("".join(MIXED), rng))
        try:
            with warnings.catch_warnings(action="ignore"):
                graph = read_trace(path, durations="trace")
        except InputError as error:
            assert error.place.file == str(path)
            refused += 1
        else:
            assert len(replay(graph).tasks) == len(recorded_timeline(path).tasks)
    assert 100 < refused < 450


@IGNORE_WARNINGS
def test_the_recorded_timeline_is_the_run_as_it_happened(tmp_path):
    timeline = recorded_timeline(write(tmp_path, task(1, 1.001, 2.001, gpu=True), task(2, 2, 6)))
    assert [worker.name for worker in timeline.workers] == ["gpu0", "cpu0"]
    assert timeline.steps.start == pytest.approx([1e-3, 1.999e-3])
    assert timeline.makespan == pytest.approx(5.999e-3)
    assert timeline.tasks_on() == {"cpu": 1, "gpu": 1}


def kernel_graph(graph):
    """Each task's operands and the tasks that it waits for, by the order of first use."""
    tasks = [index for index, step in enumerate(graph.steps) if isinstance(step, Task)]
    numbers, waits_for = {}, predecessors(graph)
    return [
        (
            [numbers.setdefault(datum, len(numbers)) for datum in graph.steps[index].data],
            graph.steps[index].modes,
            graph.steps[index].priority,
            sorted(tasks.index(other) for other in waits_for[index]),
        )
        for index in tasks
    ]


@pytest.mark.filterwarnings("error")
def test_the_trace_of_a_cholesky_is_the_cholesky_app(shared):
    graph = read_trace(shared / "starpu/simgrid/traces/cholesky_implicit_10_mirage_dmdas/tasks.rec")
    assert kernel_graph(graph) == kernel_graph(cholesky(10, 960))
    assert len(graph.steps) == len(cholesky(10, 960).steps)


def index_rows(folder):
    with (folder / "index.csv").open() as file:
        return list(csv.DictReader(file))


@IGNORE_WARNINGS
def test_every_simgrid_trace_replays_on_its_machine(shared):
    folder = shared / "starpu/simgrid/traces"
    rows = index_rows(folder)
    hosts = dict.fromkeys(row["machine"] for row in rows)
    platforms = {host: import_platform(shared / "starpu/sampling", host) for host in hosts}
    for row in rows:
        graph = read_trace(next((folder / row["trace"]).glob("tasks.rec*")))
        timeline = replay(graph, platforms[row["machine"]], row["scheduler"])
        assert len(timeline.tasks) == int(row["kernel_tasks"]), row["trace"]


@IGNORE_WARNINGS
def test_every_h100_trace_replays_with_its_own_durations(shared):
    folder = shared / "starpu/h100/traces"
    for row in index_rows(folder):
        path = folder / row["folder"] / "tasks.rec.gz"
        placed = {"cpu": int(row["tasks_cpu"]), "gpu": int(row["tasks_gpu"])}
        recorded = recorded_timeline(path)
        assert recorded.tasks_on() == placed
        assert recorded.makespan * 1e3 == pytest.approx(float(row["ms"]), abs=1)
        assert len(replay(read_trace(path, durations="trace")).tasks) == sum(placed.values())


def test_a_dead_temporary_is_written_back_as_starpu_would(tmp_path):
    writers = [task(job, job - 1, job, f"{job}:W", gpu=True) for job in (1, 2, 3)]
    temporaries = (record(Handle=job, HomeNode=-1, Size=1000) for job in (1, 2, 3))
    (tmp_path / "data.rec").write_text("".join(temporaries))
    graph = read_trace(write(tmp_path, *writers), durations="trace")
    scenario = Scenario(platform=BOX, graph=graph, use=Use(gpu_memory=1000))
    for values, written_back in (({}, 2000), ({"drop_dead_temporaries": True}, 0)):
        chosen = replace(scenario, runtime=RuntimeChoice(values=values))
        assert simulate(chosen, SchedulerChoice("eager")).bytes_moved()["d2h"] == written_back
