"""Traces of several MPI ranks, against the program that made them and against hand calculations."""

import csv
import gzip
import json
import warnings
from random import Random

import pytest

import hetsim
from hetsim.cli.main import main
from hetsim.formats.starpu.recorded import recorded_timeline
from hetsim.formats.starpu.trace import read_recording
from tests.mpi_runs import SIZE, MpiRun
from tests.starpu_files import damaged, record, task

BESIDE = [(), ("data.rec",), ("comms.rec",), ("data.rec", "comms.rec")]


def replay(trace, run, latency=None, speed=1):
    """Milliseconds, messages and warnings, on a network with no limit but its latency."""
    network = {"bandwidth": "1000 TB/s", "latency": f"{latency or run.latency} ms"}
    platform = {"cpus": [{"name": "host", "workers": 12}], "nodes": run.ranks, "network": network}
    workload = {"trace": trace, "durations": "trace"}
    with warnings.catch_warnings(action="ignore"):
        result = hetsim.run(
            {"platform": platform, "workload": workload, "schedulers": "eager", "speedups": speed}
        )
    messages = result.best.timeline.bytes_moved()["network"] / SIZE
    return result.best.makespan * 1e3, messages, " ".join(result.warnings)


def random_run(seed, latency=2, speed=1):
    rng = Random(seed)
    run = MpiRun(rng.randint(2, 4), latency)
    for datum in range(4):
        run.insert([], datum, 1 / speed)
    for _ in range(30):
        written, *reads = rng.sample(range(8), rng.randint(1, 3))
        run.insert(reads, written, rng.uniform(1, 9) / speed)
    return run


@pytest.mark.parametrize("beside", BESIDE)
def test_a_value_goes_once_to_each_rank_and_its_owner_does_not_wait_for_the_readers(
    tmp_path, beside
):
    run = MpiRun(3, latency=5)
    run.insert([], 0, 10)
    run.insert([0], 1, 40)
    run.insert([0], 4, 1)
    run.insert([0], 2, 1)
    run.insert([], 0, 30)
    trace = run.write(tmp_path, *beside)
    assert replay(trace, run)[:2] == (pytest.approx(10 + 5 + 40, abs=0.05), 2)
    assert replay(trace, run, latency=1, speed=2)[0] == pytest.approx(5 + 1 + 20, abs=0.05)
    assert ("by size and time alone" in replay(trace, run)[2]) == (not beside)


@pytest.mark.parametrize("seed", range(6))
def test_one_trace_predicts_the_program_on_another_cluster(tmp_path, seed):
    run, other = random_run(seed), random_run(seed, latency=7, speed=3)
    trace = run.write(tmp_path, "data.rec", "comms.rec")
    assert replay(trace, run) == (pytest.approx(run.end - 1, rel=0.01), len(run.comms), "")
    assert replay(trace, run, latency=7, speed=3)[0] == pytest.approx(other.end - 1, rel=0.01)


@pytest.mark.parametrize(("beside", "most_wrong"), [*zip(BESIDE, (0.15, 0.01, 0, 0), strict=True)])
def test_tasks_read_what_they_did(tmp_path_factory, beside, most_wrong):
    right = []
    for seed in range(15):
        run = random_run(seed)
        recording = read_recording(run.write(tmp_path_factory.mktemp("run"), *beside))
        for _, job, _ in recording.runs():
            writers = {message.writer and message.writer.id for message in job.received.values()}
            right.append(writers == run.sources[job.id])
    assert right.count(False) <= most_wrong * len(right)


@pytest.mark.parametrize("beside", BESIDE)
def test_a_wait_for_the_slowest_rank_is_not_the_programs_own_work(tmp_path, beside):
    run = MpiRun(2, latency=1)
    run.insert([], 0, 10)
    run.insert([], 1, 100)
    run.barrier(work=20)
    run.insert([], 0, 100)
    run.insert([], 1, 10)
    milliseconds, _, said = replay(run.write(tmp_path, *beside), run, speed=2)
    assert milliseconds == pytest.approx(50 + 20 + 50, abs=0.05)
    assert "waits for all ranks once" in said


def test_a_program_that_sends_its_own_messages(tmp_path):
    """Rank 1 updates its copy of a value and passes it on, while rank 0 goes on with its own."""
    run = MpiRun(3, latency=5)
    run.task(0, [], 0, 10)
    run.send(0, 0, 1, into=1)
    run.task(0, [], 0, 50)
    run.task(1, [], 1, 10)
    run.send(1, 1, 2, into=2)
    run.send(2, 2, 0, into=3)
    run.task(0, [3], 6, 40)
    milliseconds, messages, _ = replay(run.write(tmp_path, "comms.rec"), run)
    # No task of rank 2 uses the value, so it goes straight from rank 1 to rank 0.
    assert (milliseconds, messages) == (pytest.approx(10 + 5 + 10 + 5 + 40, abs=0.05), 2)


def test_a_task_that_reads_two_values_of_one_datum_gets_a_warning(tmp_path):
    run = MpiRun(2, latency=5)
    for buffer in (1, 3):
        run.task(0, [], 0, 10)
        run.send(0, 0, 1, into=buffer)
    run.task(1, [1, 3], 5, 10)
    assert "a later value" in replay(run.write(tmp_path, "comms.rec"), run)[2]


def test_the_recorded_run_has_its_nodes_and_messages(tmp_path, monkeypatch, capsys):
    run = MpiRun(2, latency=50)
    run.insert([], 0, 10)
    run.insert([0], 1, 10)
    timeline = recorded_timeline(run.write(tmp_path, "data.rec"))
    assert [worker.name for worker in timeline.workers] == ["node0/cpu0", "node1/cpu0"]
    assert timeline.bytes_moved()["network"] == SIZE
    assert timeline.copies.end - timeline.copies.start == pytest.approx([0.05])
    monkeypatch.chdir(tmp_path)
    assert main(["report", "tasks.rec", "--json", "-o", "page.html"]) == 0
    assert json.loads(capsys.readouterr().out)["limit"]["kind"] == "link"


def test_starvzs_tables_read_as_the_files_that_they_were_made_from(tmp_path):
    run = random_run(0)
    expected = replay(run.write(tmp_path, "data.rec"), run)
    for name, table in (("tasks.rec", "rec.tasks"), ("data.rec", "rec.data_handles")):
        paragraphs = (tmp_path / name).read_text().strip().split("\n\n")
        rows = [dict(line.split(": ") for line in each.split("\n")) for each in paragraphs]
        with gzip.open(tmp_path / f"{table}.csv.gz", "wt", newline="") as file:
            writer = csv.DictWriter(file, {key: None for row in rows for key in row})
            writer.writeheader()
            writer.writerows(rows)
        (tmp_path / name).unlink()
    assert replay(tmp_path / "rec.tasks.csv.gz", run) == expected


def test_a_platform_with_too_few_nodes_is_refused(tmp_path):
    run = random_run(0)
    trace, run.ranks = run.write(tmp_path, "data.rec"), 1
    with pytest.raises(hetsim.InputError, match="nodes"):
        replay(trace, run)


@pytest.mark.parametrize("release", ["release", "post"])
def test_one_rank_alone_waits_for_its_messages_as_it_did(tmp_path, release):
    name = f"_starpu_data_acquire_cb_{release}"
    (tmp_path / "tasks.rec").write_text(
        task(1, 0, 1, "a:RW")
        + record(JobId=2, MPIRank=-1)
        + record(Name=name, JobId=3, DependsOn=2, SubmitTime=30, MPIRank=-1)
        + task(4, 30, 40, "b:R", DependsOn=3)
    )
    milliseconds, _, said = replay(tmp_path / "tasks.rec", MpiRun(1, latency=1), speed=2)
    assert (milliseconds, said) == (pytest.approx(35, abs=0.05), "")


def test_random_damage_is_refused_or_replays(tmp_path):
    rng, run, refused = Random(0), MpiRun(2, latency=2), 0
    for step in range(5):
        run.insert([step % 2], 1 - step % 2, 3)
    for _ in range(150):
        trace = run.write(tmp_path, "data.rec", *["comms.rec"] * rng.randrange(2))
        victim = rng.choice(sorted(tmp_path.iterdir()))
        victim.write_text(damaged(victim.read_text(), rng))
        try:
            assert replay(trace, run)[0] >= 0
        except hetsim.InputError:
            refused += 1
        (tmp_path / "comms.rec").unlink(missing_ok=True)
    assert 20 < refused < 130


def test_a_converted_trace_is_the_same_program(tmp_path):
    run = random_run(1)
    run.barrier(work=3)
    run.insert([0], 1, 5)
    with warnings.catch_warnings(action="ignore"):
        graph = hetsim.read_graph(run.write(tmp_path, "comms.rec"), durations="trace")
    hetsim.write_graph(graph, tmp_path / "graph.json")
    assert hetsim.read_graph(tmp_path / "graph.json") == graph
    with pytest.raises(hetsim.InputError, match=f"laid out over {run.ranks} nodes"):
        hetsim.run({"platform": "h100", "workload": {"trace": tmp_path / "graph.json"}})
