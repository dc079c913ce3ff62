"""A traced program's pauses, against real runs of StarPU and against hand calculations."""

import csv
import warnings
from pathlib import Path
from random import Random

import pytest

import hetsim
from hetsim.formats.starpu.recorded import recorded_timeline
from tests.formats.test_starpu_trace import IGNORE_WARNINGS, write
from tests.starpu_files import record, task

PROGRAMS = Path(__file__).with_name("starpu_programs")
REAL = {row["program"]: row for row in csv.DictReader((PROGRAMS / "times.csv").read_text().split())}
FAR = "far from the recorded"
LOSSES = {
    "regenerate": "ran 5 times",
    "resubmit": "ran 4 times",
    "tags": "uses tags",
    "paused-runtime": "a paused runtime",
}


def replay(trace, speed=1, workers=2):
    """Milliseconds, and the warnings."""
    scenario = {
        "platform": {"cpus": [{"name": "host", "workers": workers}]},
        "workload": {"trace": trace, "durations": "trace"},
        "schedulers": "eager",
        "speedups": speed,
    }
    with warnings.catch_warnings(action="ignore"):
        result = hetsim.run(scenario)
    return result.runs[0].makespan * 1e3, " ".join(result.warnings)


@pytest.mark.parametrize("name", sorted(REAL.keys() - LOSSES.keys()))
def test_one_trace_predicts_real_runs_with_faster_and_slower_kernels(name):
    for speed in (1, 2, 0.5):
        predicted, said = replay(PROGRAMS / f"{name}.rec", speed)
        assert predicted == pytest.approx(float(REAL[name][f"ms_at_speed_{speed}"]), rel=0.1), speed
        assert FAR not in said


@pytest.mark.parametrize("name", LOSSES)
def test_what_a_replay_loses_gets_a_warning(name):
    said = replay(PROGRAMS / f"{name}.rec")[1]
    assert LOSSES[name] in said
    assert (FAR in said) == (name in ("regenerate", "paused-runtime"))


def simulated_program(rng, speed):
    """A random program on a worker for each task: its records, and when its last task ends."""
    records, ends, now = [], [], 1.0
    for job in range(1, 13):
        ends.append(now + rng.uniform(5, 50) / speed)
        records.append(task(job, now, ends[-1], f"{job}:RW", WorkerId=job, SubmitTime=now))
        kind, work = rng.choice(["go on", "go on", "task", "all", "data"]), rng.uniform(1, 9)
        now += 0.001
        if kind == "data":
            owner, pre = rng.randint(1, job), {"JobId": 100 + job, "MPIRank": -1}
            name = "_starpu_data_acquire_pre"
            records.append(record(Name=name, DependsOn=owner, SubmitTime=now, **pre))
            now = max(now, ends[owner - 1]) + work
            post = {"JobId": 200 + job, "DependsOn": 100 + job, "MPIRank": -1}
            records.append(record(Name="_starpu_data_acquire_post", SubmitTime=now, **post))
        elif kind != "go on":
            now = (max(ends) if kind == "all" else ends[-1]) + 0.001
    return records, max(ends) - 1


@IGNORE_WARNINGS
def test_random_programs_replay_as_they_ran_and_answer_to_a_faster_machine(tmp_path):
    errors = []
    for seed in range(25):
        records, recorded = simulated_program(Random(seed), 1)
        trace = write(tmp_path, *records)
        assert replay(trace, workers=12)[0] == pytest.approx(recorded, abs=0.1)
        assert recorded_timeline(trace).makespan * 1e3 == pytest.approx(recorded)
        errors.append(abs(replay(trace, 2, 12)[0] / simulated_program(Random(seed), 2)[1] - 1))
    assert max(errors) < 0.1
    assert sorted(errors)[12] < 0.005


def test_the_recorded_timeline_holds_the_programs_own_time():
    with pytest.warns(hetsim.HetsimWarning, match="waits for one task 4 times"):
        steps = recorded_timeline(PROGRAMS / "wait-then-compute.rec").steps
    assert steps.host_time.sum() == pytest.approx(4 * 0.020, rel=0.1)


def test_end_dependencies_nest_and_go_without_the_ranks_prefix(tmp_path):
    def ranked(job, start, end, handle, **fields):
        fields = {"JobId": f"0_{job}", "WorkerId": job, "SubmitTime": 1} | fields
        return task(job, start, end, f"{handle}:RW", **fields)

    trace = write(
        tmp_path,
        ranked(1, 1, 11, "a", EndDependencies="1, 3 ").replace("3 \nMPIRank: -1\n\n", "3 \n"),
        ranked(2, 71, 81, "a", DependsOn="0_1"),
        ranked(3, 1, 21, "b", EndDependencies=4).replace(": 4\nMPIRank: -1\n\n", ": 4\n"),
        ranked(4, 1, 71, "c"),
    )
    assert replay(trace, workers=4) == (pytest.approx(80), "")


@pytest.mark.parametrize(
    ("records", "words"),
    [
        ([task(1, 0, 1, Energy=3)], "does not know `Energy`"),
        ([record(Control="Prefetch"), task(1, 0, 1)], "does not know `Control: Prefetch`"),
        ([task(1, 0, 1).replace("Rank: -1", "Rank: 2")], "one rank of an MPI run"),
        ([task(1, 0, 1), record(JobId=2, SubmitOrder=2, MPIRank=-1)], "had not run"),
        ([task(1, 0, 1), task(2, 1, 2, ParentBubble=1)], "hierarchical"),
        ([task(1, 0, 0, gpu=True), record(Name="unpartition", JobId=2, MPIRank=-1)], "partitions"),
        ([task(1, 0, 10), task(2, 50, 60)], "takes 20.2 ms, far from the recorded 60 ms"),
        ([task(1, 0, 10, "a:RW"), task(2, 0, 10, "a:RW", WorkerId=2)], "did not obey"),
    ],
)
def test_what_the_reader_cannot_use_gets_a_warning(tmp_path, records, words):
    assert words in replay(write(tmp_path, *records))[1]


def test_labels_change_nothing(tmp_path):
    labels = {"File": "a.c", "Line": 3, "Iteration": "1 2", "NumaNodes": -1, "ReadyTime": 0}
    labels |= {"EstimatedTime": "9 inf", "Bubble": 0, "ParentBubble": 0, "DepLabels": "ghost"}
    trace = write(tmp_path, task(1, 0, 1), task(2, 1, 3, DependsOn=1, **labels))
    assert replay(trace) == (pytest.approx(3), "")
